"""The grid in which a person marks the images that show a concept, the most informative images first."""

import csv
import io
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from uace.errors import UaceError, suggest
from uace.names import place_of
from uace.report.pages import data_urls
from uace.report.spreadsheet import is_like_a_formula
from uace.results.finished import FinishedJob
from uace.stats.columns import Floats, Indices
from uace.stats.separation import two_groups

IMAGES_A_STEP = 60


@dataclass(frozen=True)
class Cell:
    row: int
    name: str
    picture: str


@dataclass(frozen=True)
class Grid:
    cells: list[Cell]
    has_more: bool


def concepts(job: FinishedJob) -> list[str]:
    """List what can be labelled: the concept list, then an audit's tags, starting with those that it detected."""
    tags = sorted(job.image_tags, key=lambda tag: not tag.is_seen) if job.labels is not None else []
    return list(dict.fromkeys([*job.concepts, *(tag.name for tag in tags)]))


def _scores(job: FinishedJob, concept: str) -> Floats:
    """Return a number for each image that is positive where it seems to have the concept."""
    if (position := place_of(concept, job.concepts)) is not None:
        values = job.values([position], job.annotated)[:, 0]
        return values - (0.5 if position in job.annotated else two_groups(values)[0])
    if (position := place_of(concept, known := concepts(job))) is None:
        raise UaceError("unknown_concept", f"The job has no concept {concept[:120]!r}.{suggest(concept, known)}")
    return job.tag_scores([known[position]])[:, 0]


def labelling_order(scores: Floats, classes: Indices) -> Indices:
    """Order images for labelling: round-robin over the groups (class, concept present or absent), the smallest first.

    Within a group, the images nearest the threshold alternate with the clearest ones. The former locate the threshold,
    and the latter keep the encoder from being judged only on its hardest cases.
    """
    _, groups, sizes = np.unique(2 * classes + (scores > 0), return_inverse=True, return_counts=True)
    by_doubt = np.lexsort((np.abs(scores), groups))
    places = np.empty(len(scores), np.intp)
    places[by_doubt] = np.arange(len(scores)) - (np.cumsum(sizes) - sizes)[groups[by_doubt]]
    turns = np.minimum(2 * places, 2 * (sizes[groups] - 1 - places) + 1)
    return np.lexsort((groups, sizes[groups], turns))


def grid(job: FinishedJob, fields: Mapping[str, str]) -> Grid:
    """Return the images to label, and more after "more". The encoder's guesses are hidden, to avoid biasing labels."""
    scores = _scores(job, fields["concept"])
    shown = fields.get("shown", "")
    count = int(shown) if shown.isdecimal() and len(shown) < 6 else 0
    if not count or fields.get("action") == "more":
        count += IMAGES_A_STEP
    jpegs = job.thumbnails(job.images)
    rows = np.flatnonzero([name in jpegs for name in job.images])
    classes = np.zeros(len(scores), np.intp) if job.labels is None else job.labels
    chosen = rows[labelling_order(scores[rows], classes[rows])][:count].tolist()
    pictures = data_urls({job.images[row]: jpegs[job.images[row]] for row in chosen})
    return Grid([Cell(row, job.images[row], pictures[job.images[row]]) for row in chosen], len(chosen) < len(rows))


def marks(job: FinishedJob, fields: Mapping[str, str]) -> dict[str, bool]:
    given = ((name, fields.get(f"m{row}")) for row, name in enumerate(job.images))
    return {name: mark == "1" for name, mark in given if mark in ("0", "1")}


def as_csv(concept: str, marked: Mapping[str, bool]) -> str:
    """Write an annotations file. A cell that looks like a formula gets a prefix, which the annotations reader drops."""
    text = io.StringIO()
    header = "image", f"\u2060{concept}" if is_like_a_formula(concept) else concept
    rows = ((f"./{name}" if is_like_a_formula(name) else name, int(has)) for name, has in marked.items())
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows([header, *rows])
    return "\ufeff" + text.getvalue()
