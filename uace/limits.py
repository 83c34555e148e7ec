"""How large a job and its files may be. Each limit is a `UACE_MAX_*` environment variable."""

from pydantic import BaseModel, ByteSize, Field, PositiveInt

from uace.errors import UaceError

GB = 10**9


class Limits(BaseModel, frozen=True):
    max_upload_bytes: ByteSize = Field(
        default=ByteSize(10 * GB), description="The largest request, or `s3://` input, that the service accepts."
    )
    max_unpacked_bytes: ByteSize = Field(
        default=ByteSize(30 * GB), description="The largest total size of an archive's files once unpacked."
    )
    max_activations_bytes: ByteSize = Field(
        default=ByteSize(4 * GB), description="The largest size of an activations file (`.npz`) once unpacked."
    )
    max_table_bytes: ByteSize = Field(
        default=ByteSize(GB),
        description="The largest JSON table, unpacked Excel workbook or dataset metadata. JSON takes several "
        "times its size in memory.",
    )
    max_images: PositiveInt = Field(default=200_000, description="The most images in one job.")
    max_pixels: PositiveInt = Field(
        default=120_000_000, description="The most pixels in one image. A larger image is skipped as unreadable."
    )
    max_unreadable_share: float = Field(
        default=0.1,
        ge=0,
        le=1,
        description="The largest share of a job's images that may be skipped as unreadable. With more, the job fails.",
    )
    max_concepts: PositiveInt = Field(default=25_000, description="The most concepts in a concept list.")
    max_importances: PositiveInt = Field(
        default=25_000_000,
        description="The largest result: the number of the model's classes times the number of concepts.",
    )
    max_attribution_images: PositiveInt = Field(
        default=1000, description="The most images that one attribution job may explain."
    )
    max_model_calls: PositiveInt = Field(
        default=2_000_000,
        description="The most altered images that one job may run the model on: an attribution's partly hidden "
        "images, or an explanation's edited images and their controls.",
    )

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
