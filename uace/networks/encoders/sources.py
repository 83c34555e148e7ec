"""Finding the files that an encoder's name stands for. Their digests key the cache, and are computed without torch."""

import hashlib
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

from uace.contract.built_in_encoders import BUILT_IN, CLIP, DEMO
from uace.inputs.admission.encoders import check_encoder
from uace.settings import Settings

DEMO_FOLDER = Path(__file__).parents[2] / "demo" / "encoder"
_hashing = threading.Lock()
OPEN_CLIP_CONFIG = "open_clip_config.json"
_CONFIGURATION = ("*.json", "*.txt", "*.model")
# Each format's weights, in the order that its library prefers them. Transformers' may come in shards.
_TRANSFORMERS_WEIGHTS = ("model.safetensors", "model-*.safetensors", "pytorch_model.bin", "pytorch_model-*.bin")
_OPEN_CLIP_WEIGHTS = (
    *("open_clip_model.safetensors", "open_clip_pytorch_model.safetensors"),
    *("open_clip_pytorch_model.bin", "open_clip_pytorch_model.pth"),
    *("model.safetensors", "pytorch_model.bin", "pytorch_model.pth", "model.pth", "*.safetensors", "*.bin", "*.pth"),
)


@dataclass(frozen=True)
class Digests:
    """SHA-256 digests of every file that determines an encoder's outputs."""

    weights: str
    """The digest of the weights file or, for sharded weights, the digest of the shards' digests in order."""
    configuration: dict[str, str]


@dataclass(frozen=True)
class Source:
    """The place that an encoder's files come from: a folder, or a repository on huggingface.co."""

    path: Path | None = None
    repository: str | None = None
    revision: str | None = None
    is_openai_clip: bool = False
    """Whether this is the built-in CLIP, which open_clip builds by name rather than from a configuration."""

    @classmethod
    def of(cls, name: str, settings: Settings) -> Self:
        check_encoder(name, settings)
        if configured := settings.encoders.get(name):
            return cls.at(configured)
        if name == DEMO:
            return cls(DEMO_FOLDER)
        return cls(None, BUILT_IN[name].repository, BUILT_IN[name].revision, is_openai_clip=name == CLIP)

    @classmethod
    def at(cls, place: str) -> Self:
        """Parse a folder's path, or `hf-hub:repository@revision`."""
        if not place.startswith("hf-hub:"):
            return cls(Path(place.removeprefix("local-dir:")).expanduser())
        repository, _, revision = place.removeprefix("hf-hub:").partition("@")
        return cls(None, repository, revision or None)

    def folder(self) -> Path:
        """Return the local folder of the encoder's files. Raise `OSError` if a repository has not been downloaded."""
        if self.repository is None:
            assert self.path
            return self.path
        from huggingface_hub import try_to_load_from_cache

        for name in (OPEN_CLIP_CONFIG, "config.json", *_OPEN_CLIP_WEIGHTS[:3]):
            if isinstance(path := try_to_load_from_cache(self.repository, name, revision=self.revision), str):
                return Path(path).parent
        raise FileNotFoundError(f"{self.repository} has no {OPEN_CLIP_CONFIG} or config.json here")

    def is_open_clip(self) -> bool:
        """Return whether open_clip runs this encoder, as it does when a repository holds both formats."""
        return self.is_openai_clip or (self.folder() / OPEN_CLIP_CONFIG).exists()

    def _weight_patterns(self) -> tuple[str, ...]:
        return _OPEN_CLIP_WEIGHTS if self.is_open_clip() else _TRANSFORMERS_WEIGHTS

    def weights(self) -> list[Path]:
        """Return the weights files that will be loaded, or an empty list until they are on this machine."""
        try:
            found = (sorted(self.folder().glob(pattern)) for pattern in self._weight_patterns())
            return next(filter(None, found), [])[: 1 if self.is_open_clip() else None]
        except (OSError, ValueError):
            return []

    def digests(self) -> Digests | None:
        """Return the digests of the weights and the configuration, or None if the weights are not on this machine.

        In that case, loading the encoder downloads them or reports what is wrong.
        """
        try:
            weights = [_sha256(path) for path in self.weights()]
            configuration = {path.name: _sha256(path) for kind in _CONFIGURATION for path in self.folder().glob(kind)}
        except (OSError, ValueError):
            return None
        if len(weights) > 1:
            weights = [hashlib.sha256("".join(weights).encode()).hexdigest()]
        return Digests(weights[0], dict(sorted(configuration.items()))) if weights else None

    def digest_meanwhile(self) -> None:
        """Start hashing the weights in a thread. That takes seconds, and loading the classifier leaves a core free."""
        weights = self.weights()

        def read() -> None:
            with suppress(OSError):  # `digests` will hit the same error and handle it.
                for path in weights:
                    _sha256(path)

        threading.Thread(target=read, daemon=True).start()

    def fetch(self, on_progress: Callable[[int, int], None]) -> None:
        """Download what is missing: the configuration, and one copy of the weights. Progress is in megabytes."""
        if self.repository is None:
            return
        from uace.networks.encoders.hub import download

        download(self.repository, self.revision, _CONFIGURATION, lambda *_: None)
        for pattern in self._weight_patterns():
            if self.weights() and not self.weights()[0].match(pattern):
                continue
            download(self.repository, self.revision, [pattern], on_progress)
            if self.weights():
                return


def _sha256(path: Path) -> str:
    status = path.stat()
    with _hashing:
        return _read_sha256(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(256)
def _read_sha256(path: Path, stamp: tuple[int, ...]) -> str:
    """Return the file's SHA-256. The file is read again only when its `stamp` has changed."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
