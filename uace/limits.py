"""How large a job and its files may be. Each limit is a `UACE_MAX_*` environment variable."""

from typing import Annotated

from pydantic import BaseModel, ByteSize, Field, PositiveInt

from uace.errors import UaceError

GB = 10**9


class Limits(BaseModel, frozen=True):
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
