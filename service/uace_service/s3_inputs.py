"""Inputs that a job names by an `s3://` URL instead of uploading them."""

import logging
from typing import BinaryIO

from obstore.exceptions import BaseError

from uace.errors import UaceError
from uace.storage.blobs import Bucket, why_refused
from uace_service.settings import ServiceSettings

log = logging.getLogger(__name__)


def fetch_input(url: str, part: str, settings: ServiceSettings) -> BinaryIO:
    """Download an `s3://` input, if it is under a prefix that the operator allows."""
    bucket_name, _, key = url.removeprefix("s3://").partition("/")
    if not url.startswith(tuple(settings.input_prefixes)) or {"", ".", ".."} & set(key.split("/")):
        detail = f"{url!r} is not a file under a prefix in UACE_INPUT_PREFIXES. Upload it, or ask the operator."
        raise UaceError("input_not_allowed", detail, part)
    bucket = Bucket(f"s3://{bucket_name}", settings.input_regions.get(bucket_name))
    try:
        settings.check_limit("max_upload_bytes", bucket.size(key), "bytes", part)
        return bucket.open(key)
    except (FileNotFoundError, PermissionError, BaseError) as error:
        log.warning("An input could not be read: %s", error)
        cause = "has no such file" if isinstance(error, FileNotFoundError) else why_refused(error) or "did not answer"
        detail = f"The bucket of {url!r} {cause}. Check the URL, the bucket's policy and UACE_INPUT_REGIONS."
        raise UaceError("input_unreadable", detail, part) from error
