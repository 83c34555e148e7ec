"""Finding a table's header row, and its column of image names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import multimode

from uace.errors import quote_some
from uace.inputs.image_names import candidates, is_file_name, normalise, stem
from uace.inputs.table import ROW_NUMBER_HEADINGS, Row, heading, invalid_table

_NUMBER = re.compile(r"\d+")


def header_row(top: Sequence[Sequence[str]]) -> int:
    """Return the index of the header among a table's first rows, which may start with titles and blank rows.

    It is the row with the cell `image`, else the row with the most headings above the first file name, else the first
    row of full width.
    """
    filled = [at for at, row in enumerate(top) if "".join(row).strip()]
    widths = {at: max(place for place, cell in enumerate(top[at]) if cell.strip()) for at in filled}
    usual = max(multimode(widths.values()), default=0)
    full = [at for at in filled if widths[at] >= usual]
    first_file = next((at for at in full if any(map(is_file_name, top[at]))), None)
    headings = {at: set(map(heading, top[at])) - {""} for at in filled if first_file is None or at < first_file}
    if headed := [at for at in headings if "image" in headings[at]]:
        return headed[0]
    if first_file and headings:
        return max(headings, key=lambda at: (len(headings[at]), at))
    return full[0] if full else 0


def image_column(part: str, header: Sequence[str], rows: Iterable[Row], images: Sequence[str]) -> int | None:
    """Return the column headed `image`, else the one whose cells name `images`, with or without their extension.

    If no column does, or `images` is empty, a column that looks like file names is returned, so that the caller can
    say which images it lacks. Raise if two columns could be meant.
    """
    headings = list(map(heading, header))
    if headings.count("image") > 1:
        raise invalid_table(part, "have more than one column for 'image'. Keep one.")
    if "image" in headings:
        return headings.index("image")

    stems = set(map(stem, images))
    hits: dict[int, dict[int, str]] = defaultdict(dict)
    with_files = set()
    for line, row in rows:
        for at, cell in enumerate(row[: len(header)]):
            if stem(cell) in stems:
                hits[at][line] = normalise(cell)
            if is_file_name(cell):
                with_files.add(at)
    named = {at for at, name in enumerate(headings) if "image" in name}
    # Row numbers and ids match files such as `17.png` by chance, so they count only where nothing speaks against them.
    for at in hits.keys() - named:
        if (with_files or headings[at] in ROW_NUMBER_HEADINGS) and all(map(_NUMBER.fullmatch, hits[at].values())):
            del hits[at]
    found = _best_matches(hits, images) or sorted(with_files or named)
    if len(found) > 1:
        rivals = quote_some([header[at] for at in found])
        raise invalid_table(
            part, f"could name their images in any of the columns {rivals}. Name the right one `image`."
        )
    if found and (is_file_name(header[found[0]]) or stem(header[found[0]]) in stems):
        raise invalid_table(part, "have no header. Start with a row that names the columns, such as `image,label`.")
    return found[0] if found else None


def _best_matches(hits: dict[int, dict[int, str]], images: Sequence[str]) -> list[int]:
    """Return the column that names the most images, and any that names half as many but differs from it in a row.

    `hits` has, for each column and row, the cell if it could name an image.
    """
    counts = {at: sum(map(bool, candidates(images, list(set(cells.values()))))) for at, cells in hits.items()}
    if not any(counts.values()):
        return []
    # Of `7` and `val/7.png`, the longer tells more images apart.
    best = max(counts, key=lambda at: (counts[at], sum(map(len, hits[at].values()))))

    def differs(at: int) -> bool:
        return any(stem(cell) != stem(hits[best].get(line, "")) for line, cell in hits[at].items())

    return [best, *(at for at in counts if 2 * counts[at] > counts[best] and differs(at))]
