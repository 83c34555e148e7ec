"""The `UACE_*` environment variables of a service, beyond the library's."""

import base64
import hmac
import re
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    ByteSize,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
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
    database_url: str | None = Field(
        None,
        description="The Postgres database, as `postgresql://user:password@host/name`. "
        "Of several hosts (`host1:5432,host2:5432`), it takes the writable one. PgBouncer works in transaction mode. "
        "If it is not set, the service uses SQLite in the data folder.",
    )
    broker_url: str | None = Field(
        None,
        description="The Redis server that wakes the workers, as a `redis://`, `rediss://` or `sentinel://` URL. "
        "For your own certificate authority, add `?ssl_ca_certs=/path/ca.pem`. Separate several Sentinels with `;`. "
        "If it is not set, the service uses a second SQLite file in the data folder.",
    )
    sentinel_master: str = Field("mymaster", description="The name by which Redis Sentinel knows the broker.")
    path_prefix: Annotated[str, AfterValidator(lambda path: path.rstrip("/"))] = Field(
        "",
        pattern=r"^(/[A-Za-z0-9._~-]+)*/?$",
        description="The path under which a reverse proxy serves the API, such as `/uace`.",
    )

    require_keys: bool = Field(
        False, description="Require an API key for every request, even before the first key has been created."
    )
    allow_anonymous: bool = Field(False, description="Answer requests from other machines while there are no API keys.")
    metrics_owner: str = Field(
        "operator", description="The owner whose API keys may read `/metrics`. Other owners' keys are refused there."
    )
    input_prefixes: Annotated[list[str], NoDecode] = Field(
        [], description="The `s3://bucket/folder` prefixes that `options.inputs` may read from, separated by commas."
    )
    input_regions: dict[str, str] = Field(
        {},
        description="The region of each input bucket that is not in `AWS_REGION`, "
        'as JSON: `{"my-bucket": "eu-west-1"}`.',
    )
    webhook_hosts: Annotated[list[str], NoDecode] = Field(
        [],
        description="The hosts that webhooks may be sent to, separated by commas. "
        "Write `host` for ports 80 and 443, or `host:port`.",
    )
    webhook_secret: SecretStr = Field(
        SecretStr(""),
        validate_default=True,
        description="The secret that signs webhooks: `whsec_` followed by the output of `openssl rand -base64 32`. "
        "To rotate it, give the old and the new one, separated by a comma.",
    )
    log_format: Literal["json", "text"] = Field(
        "json", description="The format of the log on stderr. `uace serve` uses `text` unless you set this."
    )

    warm_seconds: NonNegativeFloat = Field(
        3600,
        description="How long an idle worker keeps its job process, with its imports and its last encoder loaded.",
    )
    share_processes: bool = Field(
        False,
        description="Let one job process run the jobs of different owners, one after another. "
        "This saves a few seconds at each change of owner, so turn it on if the owners trust each other.",
    )
    lease_seconds: float = Field(
        15, ge=2, description="How long a worker may be silent before its job or shard is given to another worker."
    )
    max_attempts: PositiveInt = Field(
        3, description="How many times a job, or any one of its shards, may crash before the job fails."
    )
    parallel_reads: PositiveInt = Field(
        3,
        description="How many reports, gates and comparisons one API process computes at once. "
        "One owner may use all but one of these slots.",
    )
    stall_seconds: PositiveFloat = Field(
        60, description="How long a client may send or read nothing before its connection is closed."
    )

    max_queued_jobs: PositiveInt = Field(
        1000, description="How many jobs one owner may have waiting. Jobs that wait for their shards count too."
    )
    max_owner_bytes: ByteSize = Field(
        ByteSize(500 * GB),
        description="The storage quota of each owner. "
        "It covers uploads, the copies of images that split jobs make, and the owner's part of the cache.",
    )
    max_open_reads: PositiveInt = Field(
        32,
        description="How many reports, gates and comparisons one owner may have running or waiting in one API process.",
    )
    max_job_seconds: PositiveFloat = Field(
        12 * 3600,
        description="The time limit of a job. "
        "For a split job it covers all shards, and the current wait for a worker to take one.",
    )
    max_job_memory_bytes: ByteSize = Field(
        ByteSize(16 * GB),
        description="The resident memory that a job may use. Jobs that take turns on one worker share this limit.",
    )
    max_paused_jobs: NonNegativeInt = Field(
        2,
        description="How many long jobs one worker may pause, to give a turn to owners who have no worker. "
        "With 0, a job keeps its worker until it ends or is split.",
    )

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
