"""Reading a zipped model folder: its JSON files, weights, adapter or ONNX graph. Code in it is never run."""

import json
import posixpath
import re
import zipfile
from collections.abc import Iterable
from typing import IO, Any

import yaml

from uace.class_names import parse_class_names
from uace.errors import UaceError, quote_some
from uace.inputs.checkpoint import LONE_ADAPTER, WEIGHT_SUFFIXES, invalid, unsafe
from uace.inputs.zips import DAMAGE

_MAX_JSON_BYTES = 20_000_000
_MAX_YAML_BYTES = 200_000
_MOST_NAME_FILES = 10
_WEIGHTS = (r"model(-\d+-of-\d+)?\.safetensors", r"pytorch_model(-\d+-of-\d+)?\.bin")
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_NO_WEIGHTS = re.compile(r"(^|/)(training_args|optimizer|scheduler|scaler|rng_state(_\d+)?)\.\w+$")
# Such as labels.txt, imagenet_classes.txt, class_indices.json, id2label.json and obj.names.
_CLASS_NAMES = re.compile(
    r"(labels?|class|classes|categories|synsets?|names)[_-]?(map|mapping|index|indices|list|words|to_idx|2id)?"
    r"\.(txt|json)$|\.names$",
    re.IGNORECASE,
)


class _PlainLoader(yaml.SafeLoader):  # type: ignore[misc]
    """Reads the Python objects in Lightning's YAML as plain data. It imports and calls nothing."""


def _as_plain_data(loader: yaml.SafeLoader, kind: str, node: yaml.Node) -> Any:
    if kind == "tuple":
        return loader.construct_sequence(node)
    if kind.startswith("object:") and isinstance(node, yaml.MappingNode):  # Such as an `argparse.Namespace`.
        return loader.construct_mapping(node)
    return f"<{kind}>"


_PlainLoader.add_multi_constructor("tag:yaml.org,2002:python/", _as_plain_data)


class ModelFolder:
    """The contents of a zipped model folder. Files are identified by their paths in the zip."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._names = [name for name in archive.namelist() if not re.search(r"(^|/)(\._|__MACOSX/)", name)]
        self._check_flavour()
        config = self._outermost("config.json")
        root = config.removesuffix("config.json")
        stated = self._json(config)
        self.preprocessor = self._preprocessor(root)
        self.config = stated if stated.keys() & {"model_type", "architecture"} else {}
        """The config, if it is timm's or transformers'."""
        if "auto_map" in stated | self.preprocessor:
            raise unsafe("a model with code of its own (`auto_map`)")

        weights = [name for name in self._names if name.endswith(WEIGHT_SUFFIXES) and not _NO_WEIGHTS.search(name)]
        by_format = ([name for name in weights if re.fullmatch(re.escape(root) + form, name)] for form in _WEIGHTS)
        self.weight_files: list[str] = next(filter(None, by_format), []) if self.config else []
        self.adapter_config, self.adapter_file = self._adapter(root)
        self.is_adapter_beside_config = posixpath.dirname(self.adapter_file) == posixpath.dirname(config)
        graphs = [] if self.weight_files else [name for name in weights if name.endswith(".onnx")]
        self.graph = _only(graphs, "holds several ONNX graphs: {}. Zip one, with its data.")
        self.settings = self._other_settings() | stated
        """All settings from the JSON and YAML files, for a model that has no timm or transformers config."""
        if not (self.weight_files or self.graph):
            if self.config or not weights:
                raise invalid("is a folder with no model.safetensors or pytorch_model.bin. Add the weights.")
            # Plain state dicts, such as a backbone's and a head's.
            self.weight_files = weights
        self.unused = [name for name in weights if name not in (*self.weight_files, self.adapter_file, self.graph)]

    @property
    def is_multi_label(self) -> bool:
        return self.settings.get("problem_type") == "multi_label_classification"

    def open(self, name: str) -> IO[bytes]:
        return self._archive.open(name)

    def size(self, name: str) -> int | None:
        return self._archive.getinfo(name).file_size if name in self._names else None

    def class_name_files(self) -> dict[str, list[str] | None]:
        """Return the names in each file that is called like a list of classes, or None if it holds no such list."""
        found: dict[str, list[str] | None] = {}
        for name in [name for name in self._names if _CLASS_NAMES.search(name)][:_MOST_NAME_FILES]:
            try:
                with self.open(name) as member:
                    content = member.read(_MAX_JSON_BYTES)
                found[name] = parse_class_names(content.decode(json.detect_encoding(content)), name)
            except (*DAMAGE, UaceError):
                found[name] = None
        return found

    def _called(self, file_name: str) -> list[str]:
        return [name for name in self._names if posixpath.basename(name) == file_name]

    def _outermost(self, file_name: str) -> str:
        """Return the shallowest path with this file name, or "". Trainers save older checkpoints in subfolders."""
        return _only(self._called(file_name), "holds several models: {}. Zip one folder.")

    def _preprocessor(self, root: str) -> dict[str, Any]:
        """Read the image processor's config: beside the adapter, else beside the model, else where MLflow puts it."""
        adapter = self._outermost("adapter_config.json").removesuffix("adapter_config.json") or root
        folders = [adapter, root]
        for name in [*self._called("processor_config.json"), *self._called("preprocessor_config.json")]:
            if "components/" in name or not self._called("config.json"):
                folders.append(name.removesuffix(posixpath.basename(name)))
        for folder in folders:
            # As in transformers, the section in a whole processor's config comes first.
            nested = self._json(f"{folder}processor_config.json").get("image_processor")
            if config := nested if isinstance(nested, dict) else self._json(f"{folder}preprocessor_config.json"):
                return config
        return {}

    def _other_settings(self) -> dict[str, Any]:
        """Read the image processor's mean, std and size, and the YAML that timm and Lightning save with checkpoints."""
        found = {key: self.preprocessor.get(key) for key in ("image_mean", "image_std")}
        found["image_size"] = self.preprocessor.get("size")
        if not self.config:
            for name in [*self._called("args.yaml"), *self._called("hparams.yaml")][:2]:
                found[posixpath.basename(name)] = self._yaml(name)
        return found

    def _yaml(self, name: str) -> Any:
        try:
            with self.open(name) as member:
                return yaml.load(member.read(_MAX_YAML_BYTES), _PlainLoader)
        except (*DAMAGE, yaml.YAMLError, RecursionError, KeyError, TypeError, AttributeError) as error:
            raise invalid(f"has a {posixpath.basename(name)} that is not plain YAML. Save or remove it.") from error

    def _adapter(self, root: str) -> tuple[dict[str, Any], str]:
        if not (path := self._outermost("adapter_config.json")):
            return {}, ""
        config = self._json(path)
        folder = path.removesuffix("adapter_config.json")
        if not self.weight_files:
            raise invalid(
                LONE_ADAPTER.format(base=f"{str(config.get('base_model_name_or_path') or 'its base')[:200]!r}")
            )
        if folder != root and folder.startswith(root):
            raise invalid(
                f"has an adapter in {folder!r}, which may be merged into the model already. Remove it or, to have it "
                "applied, put its files beside the model's."
            )
        if not (file := next((folder + name for name in _ADAPTER_WEIGHTS if folder + name in self._names), "")):
            raise invalid("has adapter_config.json but no adapter_model.safetensors. Add it.")
        return config, file

    def _check_flavour(self) -> None:
        if not (path := self._outermost("MLmodel")):
            return
        listed = described.get("flavors") if isinstance(described := self._yaml(path), dict) else None
        if not isinstance(listed, dict):
            raise invalid("has a damaged MLmodel. Log the model again.")
        flavours = list(map(str, listed))
        if not {"onnx", "transformers"} & set(flavours):
            raise unsafe(f"an MLflow model of the flavours {quote_some(flavours)}, not `onnx` or `transformers`")

    def _json(self, name: str) -> dict[str, Any]:
        if name not in self._names:
            return {}
        try:
            with self.open(name) as member:
                parsed = json.loads(member.read(_MAX_JSON_BYTES))
            if not isinstance(parsed, dict):
                raise ValueError("it is not an object")
        except (*DAMAGE, RecursionError) as error:
            raise invalid(f"has a damaged {posixpath.basename(name)} ({error}). Save the model again.") from error
        return parsed


def _only(paths: Iterable[str], problem: str) -> str:
    """Return the shallowest path, or "" if there are none. Raise `problem` if two are equally shallow."""
    depths = {path: path.count("/") for path in paths}
    least = min(depths.values(), default=0)
    if len(outermost := [path for path, depth in depths.items() if depth == least]) > 1:
        raise invalid(problem.format(quote_some(outermost)))
    return next(iter(outermost), "")
