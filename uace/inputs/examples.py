"""Concepts that are defined by example images: an archive with one folder a concept."""

from collections.abc import Sequence

from uace.errors import UaceError, suggest
from uace.inputs.archive import Archive, Member


def examples_by_concept(archive: Archive, concepts: Sequence[str]) -> dict[int, list[Member]]:
    """Return the example images of each concept that has a folder, by the concept's position in the list."""
    positions = {name.casefold(): position for position, name in enumerate(concepts)}
    found: dict[int, list[Member]] = {}
    for member in archive.images:
        folder = member.name.rpartition("/")[0].rpartition("/")[2]
        if folder.casefold() not in positions:
            raise UaceError(
                "invalid_examples",
                f"The example {member.name!r} is not in a folder named after a concept in the list. Move it, or add "
                f"the concept.{suggest(folder, concepts)}",
                "examples",
            )
        found.setdefault(positions[folder.casefold()], []).append(member)
    return found
