"""Reading the concept list. Uploads have no file name, so text, CSV and JSON are told apart by content."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, islice
from typing import BinaryIO

from uace.contract.parsing import check_json
from uace.contract.report import Notice
from uace.errors import UaceError, quote_some
from uace.inputs.text import DELIMITERS, LONGEST_CELL, find_header, read_text, rows, split_line
from uace.limits import Limits
from uace.names import tidy, unquoted

MAX_LENGTH = 500
_MOST_TITLE_ROWS = 5
# Beside its concepts, a list may have titles, code fences, and descriptions that span lines.
_SPARE_LINES = 50_000
_FILLED_LINE = re.compile(rf'^[{DELIMITERS}" ]*+.+', re.MULTILINE)
# What heads the other columns of a concept table. No image shows these.
_OTHER_COLUMN = re.compile(
    r"(concept[ _])?(names?|id|index)|\w+_(names?|id)|"
    r"(description|definition|comment|group|note|type)s?|categor(y|ies)",
    re.IGNORECASE,
)
_MAY_BE_A_HEADING = re.compile(r"#.*|.*:|0|\w+[ _](names?|concepts)|labels?|class(es)?|text", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[\d.,]+%?")
_FENCE = re.compile(r"^[ \t]*(?:```+|~~~+)[ \t]*+\w*[ \t]*$", re.MULTILINE)
_MARKER = re.compile(
    r"\s*(\d{1,5}([.)]\s|([.)]|\s?[-:]\s)(?=[^\W\d]))|\(\d{1,5}\)\s|[-*+–]\s+(\[[ xX]\]\s)?|[•◦▪‣·●\uf0b7])\s*"
)


@dataclass(frozen=True)
class ConceptList:
    names: list[str]
    positions: list[int]
    """Each name's first index among the `listed` entries, duplicates included: its column in `similarities`."""
    listed: int
    warnings: list[Notice]


NO_CONCEPTS = ConceptList([], [], 0, [])


def read_concepts(file: BinaryIO, limits: Limits) -> ConceptList:
    most = limits.max_concepts * MAX_LENGTH
    with read_text(file, "concepts") as stream:
        text = stream.read(most + 1).strip("\ufeff \n")
    if len(text) > most:
        raise _invalid(f"is longer than {most:,} characters. Check that it is the right file.")
    if "\0" in text:
        raise _invalid("is not text. Save it as plain text, CSV or JSON.")

    warnings: list[Notice] = []
    text = _without_fences(text, warnings)
    # "[person] walking" is a line of text. Any other text that starts with a bracket is treated as JSON.
    meant_as_json = re.match(r"\[(?![^\n\"',\]]+\][^\n])|\{", text)
    if meant_as_json:
        return concept_list(_from_json(text), limits, warnings)
    lines = _unmarked(_filled_lines(text, limits), warnings)
    return concept_list(_from_lines(lines, warnings), limits, warnings)


def concept_list(entries: Iterable[str], limits: Limits, warnings: list[Notice]) -> ConceptList:
    listed = [name for name in map(tidy, entries) if name]
    if not listed:
        raise _invalid("has no concepts. Write one a line.")
    limits.check_limit("max_concepts", len(listed), "concepts", "concepts")

    first: dict[str, int] = {}
    merged = []
    for position, name in enumerate(listed):
        if len(name) > MAX_LENGTH:
            raise _invalid(f"has a concept over {MAX_LENGTH} characters: {name[:60]!r}. Shorten it.")
        if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
            raise _invalid(f"has a control character in {name[:60]!r}. Remove it.")
        if first.setdefault(name.casefold(), position) != position:
            merged.append(name)
    if merged:
        detail = f"Merged with an earlier concept of the same name: {quote_some(merged)}."
        warnings.append(Notice(code="concepts_merged", detail=detail))
    positions = list(first.values())
    return ConceptList([listed[position] for position in positions], positions, len(listed), warnings)


def _without_fences(text: str, warnings: list[Notice]) -> str:
    """Return what is inside Markdown's code fences, as in a chatbot's answer. A lone fence is just dropped."""
    pieces = _FENCE.split(text, _SPARE_LINES)
    if len(pieces) > _SPARE_LINES:
        raise _invalid(f"has {_SPARE_LINES:,} code fences or more. Check that it is the right file.")
    if len(pieces) < 3:
        return "".join(pieces).strip()
    if outside := [piece.strip() for piece in pieces[::2] if piece.strip()]:
        detail = f"Left out, because it is outside the concept list's code fences: {quote_some(outside)}."
        warnings.append(Notice(code="title_ignored", detail=detail))
    return "".join(pieces[1::2]).strip()


def _filled_lines(text: str, limits: Limits) -> list[str]:
    most = limits.max_concepts + _SPARE_LINES
    lines = [line[0] for line in islice(_FILLED_LINE.finditer(text), most)]
    if len(lines) == most:
        limits.check_limit("max_concepts", most, "lines or more", "concepts")
    if any(len(line) > LONGEST_CELL for line in lines):
        raise _invalid(f"has a line of more than {LONGEST_CELL:,} characters. Write one concept a line.")
    return lines


def _from_json(text: str) -> list[str]:
    check_json(text, "invalid_concepts", "concepts")
    try:
        entries = json.loads(text)
    except ValueError as error:
        raise _invalid(f'starts like JSON but is not ({error}). Write ["wing", "wheel"].') from error
    entries = entries.get("concepts", entries) if isinstance(entries, dict) else entries
    lists = list(entries.values()) if isinstance(entries, dict) else [entries]
    if not all(isinstance(some, list) and all(isinstance(entry, str) for entry in some) for some in lists):
        raise _invalid('is JSON but not an array of strings, or an object of such arrays. Write ["wing", "wheel"].')
    # An object has a list for each class, and the same concept may be in several lists.
    return list(dict.fromkeys(chain(*lists))) if isinstance(entries, dict) else entries


def without_marker(line: str) -> str:
    """Return an entry of a numbered or bulleted list without its number or bullet, or Markdown's emphasis."""
    marker = _MARKER.match(line)
    return re.sub(r"^(\*\*|`)(.+)\1\s*$", r"\2", line[marker.end() :]) if marker else line


def _unmarked(lines: list[str], warnings: list[Notice]) -> list[str]:
    """Strip list numbers and bullets if most lines have one. If only a few do, they are part of the names."""
    bare = [_only_cell(line) for line in lines if tidy(line).strip(DELIMITERS + '" ')]
    plain = [line for line in bare if not _MARKER.match(tidy(line))]
    if len(bare) > 4 and [line.split()[:1] for line in bare] == [[str(at + 1)] for at in range(len(bare))]:
        detail = "Each line starts with its own number, which was kept as part of the name. If it is not, write `1.`."
        warnings.append(Notice(code="possible_heading", detail=detail))
    if 2 * len(plain) >= len(bare):
        return lines
    if odd := [line for line in plain if tidy(line).casefold() not in ("concept", "concepts")]:
        detail = f"Without a number or bullet like the rest, yet read as concepts: {quote_some(odd)}."
        warnings.append(Notice(code="possible_heading", detail=detail))
    return [without_marker(tidy(line)) for line in bare]


def _from_lines(all_lines: list[str], warnings: list[Notice]) -> list[str]:
    lines = [line for line in all_lines if tidy(line).strip(DELIMITERS + '" ')]
    header = find_header(lines[: _MOST_TITLE_ROWS + 1], lambda cell: cell in ("concept", "concepts"), "concepts")
    # In a plain list, a later line such as "art, concept" is not a header, because no table row follows it.
    if header and header[0] and header[1] in lines[header[0]].strip(DELIMITERS + " "):
        header = header if any(header[1] in line for line in lines[header[0] + 1 :]) else None
    if header:
        number, delimiter, column = header
        if number:
            detail = f"Left out as a title above the header of the concept list: {quote_some(lines[:number])}."
            warnings.append(Notice(code="title_ignored", detail=detail))
        width = len(split_line(lines[number], delimiter, "concepts"))
        lines = lines[number + 1 :]
        if width > 1:
            return _column(lines, delimiter, column, width)
    else:
        _refuse_table(lines)
        if lines and _MAY_BE_A_HEADING.fullmatch(tidy(lines[0])):
            detail = f"{lines[0][:120]!r} looks like a heading, but was read as a concept. A header must be `concept`."
            warnings.append(Notice(code="possible_heading", detail=detail))
    return [_only_cell(line) for line in lines]


def _column(lines: list[str], delimiter: str, column: int, width: int) -> list[str]:
    entries = []
    for row in rows((line + "\n" for line in lines), delimiter, "concepts"):
        if len(row) <= column or "\n" in row[column] or "".join(row[width:]).strip():
            raise _invalid(f"has a row that does not fit its header: {quote_some(row)}. Check its quotes.")
        entries.append(row[column])
    return entries


def _refuse_table(lines: list[str]) -> None:
    """Raise if the lines look like a table with no `concept` header, of which one column or several may be left.

    A concept may contain a comma, but the same number of commas on nearly every line indicates columns.
    """
    for delimiter in DELIMITERS:
        table = [split_line(line, delimiter, "concepts") for line in lines]
        filled = [sum(bool(cell.strip()) for cell in row) for row in table]
        # A spreadsheet pads a plain list with empty cells. They count as columns only under a header.
        widths = Counter(map(len, table) if filled and filled[0] > 1 else filled)
        for width, count in widths.most_common(1):
            if width > 1 and count > 0.75 * len(lines):
                raise _invalid(
                    f"has {width} columns separated by {delimiter!r}, and none is headed `concept`. Add that "
                    "header and write one concept a row, or send a JSON array if the concepts hold that sign."
                )
    first, *rest = [tidy(_only_cell(line)) for line in lines] or [""]
    heads_numbers = len(rest) > 1 and all(map(_NUMBER.fullmatch, rest)) and not _NUMBER.fullmatch(first)
    if heads_numbers or _OTHER_COLUMN.fullmatch(first):
        raise _invalid(
            f"starts with {first[:120]!r}, which looks like the header of another column. Head the column of "
            "concepts `concept`, or send a JSON array."
        )


def _only_cell(line: str) -> str:
    """Return the line without the quotes and empty columns that a spreadsheet adds."""
    return unquoted(line.strip(DELIMITERS + " "))


def _invalid(problem: str) -> UaceError:
    return UaceError("invalid_concepts", f"The concept list {problem}", "concepts")
