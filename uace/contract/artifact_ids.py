"""The id by which the client and the service know an uploaded file."""

import hashlib
from typing import BinaryIO


def artifact_id(file: BinaryIO) -> str:
    file.seek(0)
    return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"  # type: ignore[call-overload]
