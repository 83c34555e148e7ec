"""Tables in JSON: COCO's objects, Label Studio's export, or one object an image."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from uace.errors import quote_some
from uace.inputs.image_names import candidates, normalise
from uace.inputs.masks_coco import plain_id
from uace.inputs.table import Row, Table, heading, invalid_table, no_image_column
from uace.inputs.table_layout import image_column
from uace.limits import Limits

_Shares = Mapping[str, float]
_ANSWERS = {"yes": True, "true": True, "present": True, "no": False, "false": False, "absent": False}
_QUESTIONS = ("choices", "taxonomy")
_MOST_TAXONOMY_LEVELS = 100
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


def from_json(text: str, part: str, limits: Limits, images: Sequence[str]) -> Table:
    form = "JSON"
    try:
        document = _parse(text)
        if isinstance(document, dict) and {"images", "annotations"} <= document.keys():
            form = "COCO JSON"
            return _wide(part, *_from_coco(document), limits)
        if not document:
            raise ValueError("it is empty")
        records = document if isinstance(document, list) else [document]
        if any("data" in record and "annotations" in record for record in records):
            form = "Label Studio's JSON export"
            return _wide(part, *_from_label_studio(records, part, images), limits)
        return from_records(records, part, limits, images)
    except KeyError as error:
        raise invalid_table(part, f"are not whole {form}: an entry lacks {error}. Export them again.") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise invalid_table(part, f"are not readable as {form} ({str(error)[:200]}). Export them again.") from error


def _parse(text: str) -> Any:
    """Parse one document, or one on each line."""
    text = text.strip()
    first, end = json.JSONDecoder().raw_decode(text)
    return first if end == len(text) else [first, *map(json.loads, filter(str.strip, text[end:].split("\n")))]


def from_records(records: Sequence[Mapping[str, Any]], part: str, limits: Limits, images: Sequence[str] = ()) -> Table:
    """Make a table with a column for each key. A list or an object is written into its cell as JSON."""

    def cell(value: Any) -> str:
        return "" if value is None else value if isinstance(value, str) else json.dumps(value, default=str)

    header = list(dict.fromkeys(key for record in records for key in record.keys()))  # noqa: SIM118
    limits.check_limit("max_concepts", len(header) - 1, "columns", part)

    def rows() -> Iterator[Row]:
        return enumerate(([cell(record.get(key)) for key in header] for record in records), 1)

    if (column := image_column(part, header, rows(), images)) is None:
        raise no_image_column(part, images)
    return Table(part, header, rows(), column)


def _wide(part: str, concepts: Iterable[str], images: Sequence[tuple[str, _Shares]], limits: Limits) -> Table:
    header = list(concepts)
    limits.check_limit("max_concepts", len(header), "concepts", part)
    rows = (
        [image, *(str(shares[name]).replace("nan", "no answer") if name in shares else "0" for name in header)]
        for image, shares in images
    )
    return Table(part, ["image", *header], enumerate(rows, 1), 0)


def _from_coco(document: dict[str, Any]) -> tuple[Iterable[str], Sequence[tuple[str, _Shares]]]:
    """Return the category names and each image's categories. An image has only those of its annotated objects."""
    names = {plain_id(category["id"]): str(category["name"]) for category in document["categories"]}
    found: dict[str, dict[str, float]] = {plain_id(image["id"]): {} for image in document["images"]}
    if len(found) < len(document["images"]) or len(names) < len(document["categories"]):
        raise ValueError("two images, or two categories, have the same `id`")
    if any("neg_category_ids" in image for image in document["images"]):
        raise ValueError("it is LVIS, in which a missing object does not mean absence")
    for annotation in document["annotations"]:
        # A subset is often made by shortening `images` or `categories` alone. A panoptic file nests its objects.
        for entry in annotation.get("segments_info", [annotation]):
            image = plain_id(annotation["image_id"])
            category = plain_id(entry["category_id"])
            if image in found and category in names:
                found[image][names[category]] = 1
    if not any(found.values()):
        raise ValueError("no annotation has both a listed image and a listed category")
    listed = [(str(image["file_name"]), found[plain_id(image["id"])]) for image in document["images"]]
    return dict.fromkeys(names.values()), listed


def _from_label_studio(
    tasks: list[dict[str, Any]], part: str, images: Sequence[str]
) -> tuple[Iterable[str], Sequence[tuple[str, _Shares]]]:
    """Return the concepts and, for each annotated image, the share of annotators who marked each or answered yes."""
    spelt: dict[str, str] = {}

    def choices_of(entry: dict[str, Any]) -> set[tuple[str, str]]:
        return {(question, spelt.setdefault(heading(word), word)) for question, word in _choices(entry["result"])}

    done = [(task, list(map(choices_of, _submitted(task)))) for task in tasks]
    if _are_single_choices([result for task in tasks for entry in _submitted(task) for result in entry["result"]]):
        blank = [normalise(_task_image(task)) for task, entries in done if entries and not any(entries)]
        if needed := [blank[rows[0]] for rows in candidates(images, blank) if rows]:
            raise invalid_table(
                part,
                f"have only an empty annotation for {quote_some(needed)}. Every other one picks a single choice, so "
                'this is no answer. Answer it, with a choice such as "None" if nothing applies.',
            )
        done = [(task, list(filter(None, entries))) for task, entries in done]
    seen = sorted({choice for _, entries in done for choices in entries for choice in choices})
    questions = {question for question, word in seen if word.casefold() in _ANSWERS}
    uses = Counter(word for question, word in seen if question not in questions)
    names = {(q, word): word if uses[word] == 1 else f"{q}: {word}" for q, word in seen if q not in questions}

    def shares(entries: list[set[tuple[str, str]]]) -> _Shares:
        votes = Counter(names[choice] for choices in entries for choice in choices & names.keys())
        found = {name: count / len(entries) for name, count in votes.items()}
        for question in questions:
            words = ({_ANSWERS.get(word.casefold()) for q, word in choices if q == question} for choices in entries)
            answers = [True in given for given in words if given - {None}]
            found[question] = sum(answers) / len(answers) if answers else math.nan
        return found

    return [*names.values(), *sorted(questions)], [(_task_image(task), shares(found)) for task, found in done if found]


def _submitted(task: dict[str, Any]) -> list[dict[str, Any]]:
    return [entry for entry in task["annotations"] if not entry.get("was_cancelled")]


def _are_single_choices(results: list[dict[str, Any]]) -> bool:
    """Return whether annotators pick one of several. With checkboxes or regions, picking nothing is an answer."""
    picked = [result["value"][kind] for result in results for kind in _QUESTIONS if kind in result.get("value", ())]
    return all(len(choices) <= 1 for choices in picked) and len(set(map(str, picked))) > 1


def _choices(results: list[dict[str, Any]]) -> Iterator[tuple[str, str]]:
    """Yield (question name, answer) for each choice and for each region's label.

    A taxonomy's choice is a path, such as Animal > Dog, and each step of it is an answer.
    """
    for result in results:
        # Check both `type` and the keys of `value`, so that a mismatch between them is not read as "no label".
        kinds = {result["type"], *result.get("value", ())}
        for kind in (kind for kind in kinds if kind in _QUESTIONS or kind.endswith("labels")):
            for choice in result["value"][kind]:
                path = list(map(str, choice if isinstance(choice, list) else [choice]))
                if len(path) > _MOST_TAXONOMY_LEVELS:
                    raise ValueError(f"a taxonomy has more than {_MOST_TAXONOMY_LEVELS} levels")
                for depth, step in enumerate(path):
                    yield " > ".join([str(result.get("from_name")), *path[:depth]]), step


def _task_image(task: dict[str, Any]) -> str:
    values = [value for value in task["data"].values() if isinstance(value, str)]
    link = task["data"].get("image") or task["data"].get("img") or (values[0] if len(values) == 1 else None)
    if not isinstance(link, str):
        raise ValueError("a task's `data` has no `image`")
    url = urlsplit(link)
    if "/upload/" in url.path:  # Label Studio puts random characters before an uploaded file's name.
        return _UPLOAD_PREFIX.sub("", unquote(url.path).rpartition("/")[2])
    return parse_qs(url.query).get("d", [unquote(url.path) if url.scheme else link])[0]
