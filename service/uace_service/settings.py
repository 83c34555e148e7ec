"""The `UACE_*` environment variables. `docs/operations.md` describes each."""

import base64
import hmac
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    ByteSize,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from uace.errors import UaceError, describe_errors, quote_some
from uace_service.built_in_encoders import BUILT_IN, CLIP

GB = 10**9
# Who owns the jobs of a service that has no API keys.
ANONYMOUS_OWNER = "local"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="UACE_", env_ignore_empty=True, frozen=True)

    data_dir: Path = Path("uace-data")
    database_url: str | None = None
    broker_url: str | None = None
    sentinel_master: str = "mymaster"
    storage_url: str | None = None
    path_prefix: Annotated[
        str, Field(pattern=r"^(/[A-Za-z0-9._~-]+)*/?$"), AfterValidator(lambda path: path.rstrip("/"))
    ] = ""

    encoders: dict[str, str] = {}
    default_encoder: str = CLIP
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    batch_size: PositiveInt | None = None
    encoder_precision: Literal["float32", "float16"] = "float32"
    cache_dir: Path | None = None
    cache_bytes: ByteSize = ByteSize(10 * GB)
    warm_seconds: NonNegativeFloat = 3600
    shard_seconds: NonNegativeFloat = 15
    worker_role: Literal["all", "estimates", "networks"] = "all"

    require_keys: bool = False
    allow_anonymous: bool = False
    input_prefixes: Annotated[list[str], NoDecode] = []
    input_regions: dict[str, str] = {}
    retention_days: PositiveFloat | None = None
    webhook_hosts: Annotated[list[str], NoDecode] = []
    webhook_secret: Annotated[SecretStr, Field(validate_default=True)] = SecretStr("")
    log_format: Literal["json", "text"] = "json"

    lease_seconds: Annotated[float, Field(ge=2)] = 15
    max_attempts: PositiveInt = 3
    parallel_reads: PositiveInt = 3
    stall_seconds: PositiveFloat = 60

    max_upload_bytes: ByteSize = ByteSize(10 * GB)
    max_unpacked_bytes: ByteSize = ByteSize(30 * GB)
    max_activations_bytes: ByteSize = ByteSize(4 * GB)
    max_table_bytes: ByteSize = ByteSize(GB)
    max_images: PositiveInt = 200_000
    max_pixels: PositiveInt = 120_000_000
    max_unreadable_share: Annotated[float, Field(ge=0, le=1)] = 0.1
    max_concepts: PositiveInt = 25_000
    max_importances: PositiveInt = 25_000_000
    max_attribution_images: PositiveInt = 1000
    max_model_calls: PositiveInt = 2_000_000
    max_queued_jobs: PositiveInt = 1000
    max_open_reads: PositiveInt = 32
    max_job_seconds: PositiveFloat = 12 * 3600
    max_job_memory_bytes: ByteSize = ByteSize(16 * GB)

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
        """Whether one worker will find in the cache what another computed."""
        return _can_split(vars(self))

    @field_validator("input_prefixes", mode="before")
    @classmethod
    def _split_prefixes(cls, value: str | list[str]) -> list[str]:
        prefixes = [entry.strip() for entry in value.split(",")] if isinstance(value, str) else value
        if not all(prefix.startswith("s3://") and prefix[5:].strip("/") for prefix in prefixes):
            raise ValueError("give s3://bucket or s3://bucket/folder, separated by commas")
        # With the slash, s3://models does not admit s3://models-private.
        return [prefix.rstrip("/") + "/" for prefix in prefixes]

    @field_validator("webhook_hosts", mode="before")
    @classmethod
    def _split_hosts(cls, value: str | list[str]) -> list[str]:
        hosts = [entry.strip().lower() for entry in (value.split(",") if isinstance(value, str) else value)]
        if not all(re.fullmatch(r"([a-z0-9._-]+|\[[0-9a-f:]+\])(:\d+)?", host) for host in hosts):
            raise ValueError("give host or host:port, with no scheme or path, separated by commas")
        return hosts

    @field_validator("webhook_secret")
    @classmethod
    def _can_sign(cls, secret: SecretStr, others: ValidationInfo) -> SecretStr:
        if others.data.get("webhook_hosts") and min(map(len, _decode_keys(secret))) < 24:
            raise ValueError("webhooks need a secret: whsec_ and then the output of `openssl rand -base64 32`")
        return secret

    @property
    def webhook_keys(self) -> list[bytes]:
        return _decode_keys(self.webhook_secret)

    def webhook_keys_of(self, owner: str) -> list[bytes]:
        """Derive an owner's own keys, from which neither the shared ones nor another owner's can be told."""
        return [hmac.digest(key, f"owner {owner}".encode(), "sha256") for key in self.webhook_keys]

    def images_a_batch(self, device: str) -> int:
        return self.batch_size or (32 if device == "cpu" else 128)

    def check_limit(self, setting: str, amount: float, what: str, part: str) -> None:
        """Refuse `amount` of `what` (a plural) if it is over the limit that `setting` names."""
        limit = getattr(self, setting)
        if amount > limit:
            raise UaceError(
                "limit_exceeded",
                f"The `{part}` part needs {amount:,} {what}, and the limit is {limit:,}. "
                f"Send less, or ask the operator to raise UACE_{setting.upper()}.",
                part,
            )


def _can_split(settings: Mapping[str, object]) -> bool:
    return bool(settings.get("shard_seconds") and settings.get("cache_bytes") and not settings.get("cache_dir"))


def _decode_keys(secrets: SecretStr) -> list[bytes]:
    """Decode the webhook signing keys. There may be several, separated by commas, so that one can be rotated."""
    entries = secrets.get_secret_value().split(",")
    return [base64.b64decode(entry.strip().removeprefix("whsec_"), validate=True) for entry in entries]


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        named = [{**entry, "loc": [f"UACE_{entry['loc'][0]}".upper()]} for entry in error.errors()]
        raise UaceError("invalid_settings", describe_errors(named)) from error
    except SettingsError as error:
        detail = 'UACE_ENCODERS must be a JSON object, such as {"mine": "/models/clip"}.'
        if "input_regions" in str(error):
            detail = 'UACE_INPUT_REGIONS must be a JSON object, such as {"my-bucket": "eu-west-1"}.'
        raise UaceError("invalid_settings", detail) from error
