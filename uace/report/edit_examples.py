"""What a report shows of each edit: the classes that matter, and images with the model's answers."""

from dataclasses import dataclass

from uace.contract.reliance import EditResult
from uace.report.links import judged_edit, unpassed_checks
from uace.report.reports import ReportReader
from uace.results.stored_edits import SIDES, Side, StoredEdit, picture_name


@dataclass(frozen=True)
class ExamplePicture:
    image: str
    side: Side
    thumbnail: str
    answer: str | None
    """The model's answer for it. A job does not store the answer for a control."""


def example_pictures(edit: StoredEdit) -> list[list[ExamplePicture]]:
    """Return the pictures of each example: before the edit, after it, and under its control."""
    job = edit.job
    examples = []
    for at, image in enumerate(edit.outline.examples):
        before, after = edit.predictions[job.images.index(image)]
        answers = (job.answer_names[before], job.answer_names[after], None)
        examples.append(
            [
                ExamplePicture(image=image, side=side, thumbnail=picture_name(edit.number, at, side), answer=answer)
                for side, answer in zip(SIDES, answers, strict=True)
            ]
        )
    return examples


def with_classes_in_rules(reader: ReportReader, edit: StoredEdit, top: int | None) -> EditResult:
    """Return the edit's `top` largest effects, and those of the classes for which a rule on it did not pass."""
    gate = reader.summary.gate
    in_rules = {
        check.class_index
        for result in (gate.rules if gate else [])
        for check in unpassed_checks(result)
        if judged_edit(reader.job, result, check) == edit.number
    }
    result = edit.result(reader.class_indices, None)
    classes = [entry for at, entry in enumerate(result.classes) if top is None or at < top or entry.index in in_rules]
    return result.model_copy(update={"classes": classes})
