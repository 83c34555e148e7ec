"""The `UACE_*` environment variables that a job's computation reads."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, Self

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

    data_dir: Path = Field(
        default=Path("uace-data"),
        description="The folder for a service's database, broker and files, where their own URLs are not set.",
    )
    storage_url: str | None = Field(
        default=None,
        description="Where a service keeps files: a folder, or `s3://bucket/prefix` with the usual `AWS_*` variables."
        " For a local S3 server, set `AWS_ENDPOINT_URL` and `AWS_ALLOW_HTTP=true`.",
    )
    retention_days: PositiveFloat | None = Field(
        default=None,
        description="After how many days a service deletes finished jobs, and files and cache entries that nothing "
        "uses. If it is not set, they are kept.",
    )
    reserve_bytes: ByteSize | None = Field(
        None,
        description="How much of a disk uploads, copies and the cache must leave free, so that jobs can still end and "
        "be deleted. If it is not set, the reserve is 5% of the disk, and at most 1 GB.",
    )

    encoders: dict[str, str] = Field(
        default={},
        description='More encoders, as JSON that maps each name to a folder or to `hf-hub:owner/name`: `{"mine": '
        '"/models/clip"}`.',
    )
    default_encoder: str = Field(
        default=SIGLIP,
        description="The encoder for jobs that name none. A job's encoder is fixed when it is submitted.",
    )
    mask_model: str = Field(
        default=MASK_MODEL,
        description="The DINOv2 model that finds each image's subject: `hf-hub:owner/name@revision`, or a folder for "
        "machines with no internet. `none` turns this off.",
    )
    device: str = Field(
        default="auto",
        pattern=r"^(auto|cpu|cuda(:\d+)?)$",
        description="Where the networks run: `cpu`, `cuda`, or one GPU such as `cuda:1`. `auto` takes a GPU if there "
        "is one. On a CPU, `OMP_NUM_THREADS` sets the number of threads.",
    )
    batch_size: PositiveInt | None = Field(
        default=None,
        description="How many images a network gets at once. If it is not set, 32 on a CPU and 128 on a GPU.",
    )
    encoder_precision: Literal["auto", "float32", "bfloat16", "float16"] = Field(
        default="auto",
        description="The precision of the encoder and the mask model: `float32`, `bfloat16` or `float16`. `auto` "
        "takes `bfloat16` for the built-in SigLIP on a CPU with `avx512_bf16` or AMX, and otherwise "
        "`float32`. Your classifier always runs in float32.",
    )
    cache_dir: Path | None = Field(
        default=None,
        description="A folder in which to keep the cache, under `uace/`. If it is not set, a service uses its storage"
        " and a local run uses your user's cache folder.",
    )
    cache_bytes: ByteSize = Field(
        default=ByteSize(10 * GB), description="The size of the cache of embeddings and model outputs. 0 turns it off."
    )
    shard_seconds: NonNegativeFloat = Field(
        default=15,
        description="How long one shard of a job should take. A pass over the images is split among workers if it "
        "would take four shards or more. With 0, no job is split.",
    )
    worker_role: Literal["all", "estimates", "networks"] = Field(
        default="all",
        description="What a worker does: `all`, only the `networks` (for a machine with a GPU), or only the "
        "`estimates`.",
    )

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
