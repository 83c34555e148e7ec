"""A zipped timm or Hugging Face model folder: its JSON files and its weights, never its code."""

import json
import posixpath
import re
import zipfile
from typing import IO, Any

from uace.errors import quote_some
from uace_service.formats.checkpoint import invalid, unsafe
from uace_service.formats.zips import DAMAGE

_MAX_JSON_BYTES = 20_000_000
_WEIGHTS = (r"model(-\d+-of-\d+)?\.safetensors", r"pytorch_model(-\d+-of-\d+)?\.bin")


class ModelFolder:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        configs = [name for name in archive.namelist() if posixpath.basename(name) == "config.json"]
        # A trainer leaves its checkpoints in folders under the final model.
        outermost = [name for name in configs if name.count("/") == min(other.count("/") for other in configs)]
        if len(outermost) != 1:
            raise invalid(f"holds several models: {quote_some(outermost)}. Zip one folder.")
        self._root = outermost[0].removesuffix("config.json")
        self.config = self._json("config.json")
        self.preprocessor = self._json("preprocessor_config.json")
        if "auto_map" in self.config | self.preprocessor:
            raise unsafe("a model with code of its own (`auto_map`)")

        names = [name.removeprefix(self._root) for name in archive.namelist() if name.startswith(self._root)]
        by_format = ([name for name in names if re.fullmatch(pattern, name)] for pattern in _WEIGHTS)
        self.weight_files: list[str] = next(filter(None, by_format), [])
        if not self.weight_files:
            raise invalid("is a folder with no model.safetensors or pytorch_model.bin. Add the weights.")

    def open(self, name: str) -> IO[bytes]:
        return self._archive.open(self._root + name)

    def _json(self, name: str) -> dict[str, Any]:
        if self._root + name not in self._archive.namelist():
            return {}
        try:
            with self.open(name) as member:
                parsed = json.loads(member.read(_MAX_JSON_BYTES))
            if not isinstance(parsed, dict):
                raise ValueError("it is not an object")
        except (*DAMAGE, RecursionError) as error:
            raise invalid(f"has a damaged {name} ({error}). Save the model again.") from error
        return parsed
