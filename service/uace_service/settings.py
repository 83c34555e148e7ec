"""The `UACE_*` environment variables of a service, beyond the library's. `docs/operations.md` describes each."""

import base64
import hmac
import re
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    ByteSize,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import NoDecode

from uace.limits import GB
from uace.settings import Settings


class ServiceSettings(Settings):
    database_url: str | None = None
    broker_url: str | None = None
    sentinel_master: str = "mymaster"
    path_prefix: Annotated[
        str, Field(pattern=r"^(/[A-Za-z0-9._~-]+)*/?$"), AfterValidator(lambda path: path.rstrip("/"))
    ] = ""

    require_keys: bool = False
    allow_anonymous: bool = False
    input_prefixes: Annotated[list[str], NoDecode] = []
    input_regions: dict[str, str] = {}
    webhook_hosts: Annotated[list[str], NoDecode] = []
    webhook_secret: Annotated[SecretStr, Field(validate_default=True)] = SecretStr("")
    log_format: Literal["json", "text"] = "json"

    warm_seconds: NonNegativeFloat = 3600
    lease_seconds: Annotated[float, Field(ge=2)] = 15
    max_attempts: PositiveInt = 3
    parallel_reads: PositiveInt = 3
    stall_seconds: PositiveFloat = 60

    max_queued_jobs: PositiveInt = 1000
    max_open_reads: PositiveInt = 32
    max_job_seconds: PositiveFloat = 12 * 3600
    max_job_memory_bytes: ByteSize = ByteSize(16 * GB)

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
        """Derive an owner's signing keys. They reveal neither the shared keys nor another owner's."""
        return [hmac.digest(key, f"owner {owner}".encode(), "sha256") for key in self.webhook_keys]


def _decode_keys(secrets: SecretStr) -> list[bytes]:
    """Decode the webhook signing keys. There may be several, separated by commas, so that one can be rotated."""
    entries = secrets.get_secret_value().split(",")
    return [base64.b64decode(entry.strip().removeprefix("whsec_"), validate=True) for entry in entries]
