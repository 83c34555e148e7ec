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
# Whether each marked image, by name, shows a concept. None means that the person could not tell.
Marks = Mapping[str, bool | None]


@dataclass(frozen=True, kw_only=True)
class Grid:
    pictures: dict[str, str]
    """The data URL of each image to show, by name."""
    marks: Marks
    """Every mark on the job's images, including images that have no thumbnail."""
    next_count: int | None
    """How many images to ask for to see more, or None if all are shown."""


def concepts(job: FinishedJob) -> list[str]:
    """List what can be labelled: the concept list, then an audit's tags, starting with the words that it detected."""
    tags = job.image_tags if job.labels is not None else []
    tags = sorted(tags, key=lambda tag: (not tag.is_seen, tag.sides is not None))
    return list(dict.fromkeys([*job.concepts, *(tag.name for tag in tags)]))


def find_concept(job: FinishedJob, typed: str) -> str:
    """Return the concept as the job spells it."""
    known = concepts(job)
    if (position := place_of(typed, known)) is None:
        raise UaceError("unknown_concept", f"The job has no concept {typed[:120]!r}.{suggest(typed, known)}")
    return known[position]


def _scores(job: FinishedJob, concept: str) -> Floats:
    """Return a number for each image that is positive where it seems to have the concept."""
    if (position := place_of(concept, job.concepts)) is not None:
        values = job.values([position], job.annotated)[:, 0]
        return values - (0.5 if position in job.annotated else two_groups(values)[0])
    return job.tag_scores([concept])[:, 0]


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


def grid(job: FinishedJob, concept: str, marks: Marks, count: int) -> Grid:
    """Return the first `count` images to label, and any others that have a mark.

    The encoder's guesses are hidden, to avoid biasing the labels.
    """
    scores = _scores(job, concept)
    with_picture = set(job.thumbnail_names())
    rows = np.flatnonzero([name in with_picture for name in job.images])
    classes = np.zeros(len(scores), np.intp) if job.labels is None else job.labels
    ordered = [job.images[row] for row in rows[labelling_order(scores[rows], classes[rows])]]
    chosen = [name for at, name in enumerate(ordered) if at < count or name in marks]
    pictures = data_urls(job.thumbnails(set(chosen)))
    return Grid(
        pictures={name: pictures[name] for name in chosen},
        marks=marks,
        next_count=len(chosen) + IMAGES_A_STEP if len(chosen) < len(ordered) else None,
    )


def as_csv(concept: str, marks: Marks) -> str:
    """Write an annotations file. A cell that looks like a formula gets a prefix, which the annotations reader drops."""
    text = io.StringIO()
    header = "image", f"\u2060{concept}" if is_like_a_formula(concept) else concept
    known = sorted((name, int(has)) for name, has in marks.items() if has is not None)
    rows = ((f"./{name}" if is_like_a_formula(name) else name, has) for name, has in known)
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows([header, *rows])
    return "\ufeff" + text.getvalue()
