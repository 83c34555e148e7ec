"""Which files an encoder's name stands for. Their digests key the cache, and take no torch to learn."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from service.encoders import DEFAULT, DEMO, check_encoder
from service.settings import Settings

DEMO_FOLDER = Path(__file__).parents[1] / "demo" / "encoder"
DEFAULT_REPOSITORY = "timm/vit_base_patch32_clip_224.openai"
_WEIGHTS = (".safetensors", ".bin", ".pth")
_CONFIGURATION = (".json", ".txt", ".model")


@dataclass(frozen=True)
class Source:
    """open_clip's model name and pretrained tag."""

    model: str
    pretrained: str | None = None

    @classmethod
    def of(cls, name: str, settings: Settings) -> "Source":
        check_encoder(name, settings)
        if configured := settings.encoders.get(name):
            return cls(configured if configured.startswith(("hf-hub:", "local-dir:")) else f"local-dir:{configured}")
        # Without `-quickgelu`, open_clip only warns and then computes wrong embeddings from these weights.
        return {DEFAULT: cls("ViT-B-32-quickgelu", "openai"), DEMO: cls(f"local-dir:{DEMO_FOLDER}")}[name]

    def digests(self) -> dict[str, str]:
        """By file name, with the weights that open_clip prefers first. Empty until there are weights here."""
        try:
            paths = [path for path in self._folder().iterdir() if path.suffix in _WEIGHTS + _CONFIGURATION]
            paths.sort(key=_preference)
            found = {path.name: _sha256(path, _stamp(path)) for path in paths}
        except (OSError, ValueError):
            return {}  # Loading it will fetch the files, or say what is wrong.
        return found if paths and paths[0].suffix in _WEIGHTS else {}

    def _folder(self) -> Path:
        if self.model.startswith("local-dir:"):
            return Path(self.model.removeprefix("local-dir:"))
        from huggingface_hub import try_to_load_from_cache

        repository = DEFAULT_REPOSITORY if self.pretrained else self.model.removeprefix("hf-hub:")
        for name in ("open_clip_model.safetensors", "open_clip_pytorch_model.bin"):
            if isinstance(path := try_to_load_from_cache(repository, name), str):
                return Path(path).parent
        raise FileNotFoundError(repository)


def _preference(path: Path) -> tuple[object, ...]:
    own, usual = path.stem.startswith("open_clip_"), path.stem in ("model", "pytorch_model")
    return path.suffix not in _WEIGHTS, not own, not usual, path.suffix != ".safetensors", path.name


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(256)
def _sha256(path: Path, stamp: tuple[int, ...]) -> str:
    """Read again only when the `stamp` has changed."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
