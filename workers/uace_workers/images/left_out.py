"""Warnings of the files in an archive that a job could not use."""

from collections.abc import Iterator, Sequence

from uace.contract.report import Notice, SkippedImage
from uace.errors import quote_some


def left_out(
    other_files: Sequence[str], unreadable: Sequence[SkippedImage], duplicates: Sequence[SkippedImage]
) -> Iterator[Notice]:
    if other_files:
        detail = f"Not images, by their extension, and so left out: {quote_some(other_files)}."
        yield Notice(code="files_ignored", detail=detail)
    for code, images, what in (
        ("images_unreadable", unreadable, "unreadable"),
        ("duplicate_images", duplicates, "duplicate"),
    ):
        if images:
            names = quote_some([image.name for image in images])
            detail = f"Left out {len(images):,} {what} image(s): {names}. `provenance.images` gives the reasons."
            yield Notice(code=code, detail=detail)
