"""The `UACE_*` environment variables that a job's computation reads. `docs/operations.md` describes each."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    ByteSize,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from uace.contract.built_in_encoders import BUILT_IN, MASK_MODEL, SIGLIP
from uace.errors import UaceError, describe_errors, quote_some
from uace.limits import GB, Limits

# Who owns local runs, and the jobs of a service that has no API keys.
ANONYMOUS_OWNER = "local"


class Settings(BaseSettings, Limits):
    model_config = SettingsConfigDict(env_prefix="UACE_", env_ignore_empty=True, frozen=True)

    data_dir: Path = Path("uace-data")
    storage_url: str | None = None
    retention_days: PositiveFloat | None = None

    encoders: dict[str, str] = {}
    default_encoder: str = SIGLIP
    mask_model: str = MASK_MODEL
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    batch_size: PositiveInt | None = None
    encoder_precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    cache_dir: Path | None = None
    cache_bytes: ByteSize = ByteSize(10 * GB)
    shard_seconds: NonNegativeFloat = 15
    worker_role: Literal["all", "estimates", "networks"] = "all"

    @classmethod
    def load(cls) -> Self:
        """Read the environment. A bad value raises `invalid_settings`, with the variable's name."""
        try:
            return cls()
        except ValidationError as error:
            named = [{**entry, "loc": [f"UACE_{entry['loc'][0]}".upper()]} for entry in error.errors()]
            raise UaceError("invalid_settings", describe_errors(named)) from error
        except SettingsError as error:
            detail = 'UACE_ENCODERS must be a JSON object, such as {"mine": "/models/clip"}.'
            if "input_regions" in str(error):
                detail = 'UACE_INPUT_REGIONS must be a JSON object, such as {"my-bucket": "eu-west-1"}.'
            raise UaceError("invalid_settings", detail) from error

    @field_validator("default_encoder")
    @classmethod
    def _is_known(cls, name: str, others: ValidationInfo) -> str:
        if name not in (known := list(BUILT_IN | others.data.get("encoders", {}))):
            raise ValueError(f"give one of {quote_some(known, 20)}, or add {name!r} to UACE_ENCODERS")
        return name

    @field_validator("worker_role")
    @classmethod
    def _can_share(cls, role: str, others: ValidationInfo) -> str:
        if role != "all" and not _can_split(others.data):
            raise ValueError(
                "workers with a role meet in the storage's cache. Leave UACE_CACHE_DIR unset, and keep "
                "UACE_CACHE_BYTES and UACE_SHARD_SECONDS above 0"
            )
        return role

    @property
    def can_split(self) -> bool:
        """Whether jobs can be split into shards, which needs a cache that all workers share."""
        return _can_split(vars(self))

    def images_a_batch(self, device: str) -> int:
        return self.batch_size or (32 if device == "cpu" else 128)


def _can_split(settings: Mapping[str, object]) -> bool:
    return bool(settings.get("shard_seconds") and settings.get("cache_bytes") and not settings.get("cache_dir"))
