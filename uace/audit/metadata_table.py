"""The report's table of accuracy and reliance for each value of each metadata column."""

import numpy as np

from uace.audit.scope import JobView, Scope
from uace.contract.report import MetadataColumn, MetadataValue
from uace.results.estimates import WithinClass, estimate
from uace.results.finished import FinishedJob, read_blocks
from uace.results.presence import by_column, marks_by_audit
from uace.stats.columns import Floats
from uace.stats.shares import Share


def metadata_table(job: FinishedJob) -> list[MetadataColumn]:
    table = []
    for column, tags in by_column(job.image_tags).items():
        if column is None:
            continue
        scope = Scope(JobView(job, {index: index for index in job.summary.classes}))
        marks = marks_by_audit(job, tags)
        values = [
            _describe(scope, tag.name, column, marks[:, at]) for at, tag in enumerate(tags) if np.any(marks[:, at] == 1)
        ]
        table.append(MetadataColumn(name=column, unknown=int(np.isnan(marks[:, 0]).sum()), values=values))
    return table


def _describe(scope: Scope, concept: str, column: str, marks: Floats) -> MetadataValue:
    job = scope.job
    right = Share.among(marks == 1, job.predictions == job.true_classes, job.clusters)
    classes = np.bincount(job.true_classes[marks == 1])
    found = MetadataValue(
        value=concept[len(column) + 1 :],
        concept=concept,
        images=right.images,
        commonest_class=job.answer_names[classes.argmax()],
        commonest_class_images=int(classes.max()),
        accuracy=right.value,
        accuracy_interval=right.interval(),
    )
    slopes: list[tuple[float, float, int]] = []
    for some in read_blocks(len(scope.classes), job):
        effect = estimate(WithinClass(marks[:, None]), scope.view.targets(scope.classes[some]))
        slopes += zip(effect.value[:, 0].tolist(), effect.margin(0.05)[:, 0].tolist(), scope.classes[some], strict=True)
    if not (defined := [slope for slope in slopes if np.isfinite(slope[0] + slope[1])]):
        return found
    # With two classes, each slope is the other's negative. Then name the class whose score rises.
    value, margin, index = max(defined, key=lambda slope: (round(abs(slope[0]), 6), slope[0]))
    return found.model_copy(
        update={
            "reliance": value,
            "reliance_interval": (value - margin, value + margin),
            "reliance_class": job.label_names[index],
        }
    )
