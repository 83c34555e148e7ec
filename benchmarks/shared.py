"""What the studies share: data, method variants, and the making of tables and plots."""

import io
import tempfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self, get_args

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from uace.contract.methods import METHODS, MethodName, MethodOptions, NonlinearMethod
from uace.methods.base import Estimate, Probe
from uace.methods.registry import run_method
from uace.methods.ridge import Ridge
from uace.networks.precision import precision_for
from uace.settings import Settings
from uace.stats.columns import Flags, Floats, Indices, centre
from uace.stats.ranking import alphabetical_places, places_by_score

DOCS = Path(__file__).parents[1] / "docs"
VARIANTS: dict[str, tuple[MethodName, dict[str, Any]]] = {
    name: (name, {}) for name in METHODS if "skit" not in name and name not in get_args(NonlinearMethod)
} | {
    "uace, paper": ("uace", {"tuning": "paper"}),
    "ycbm, bootstrap": ("ycbm", {"bootstrap": 20}),
}
# The paper's line-up, with U-ACE under both tunings.
MAIN = ("uace", "uace, paper", "ycbm", "ocbm", "tcav")


@dataclass(frozen=True)
class Setup:
    data: Path
    encoder: str
    runs: int = 3
    photographs: Sequence[str] = ("pets",)
    """The sets that the audit's studies plant shortcuts in."""

    def cifar(self) -> tuple[Probe, list[str], list[str]]:
        """The probe, its concepts and its images' true classes."""
        with np.load(self.data / "cifar10-clip/activations.npz") as arrays:
            probe = Probe(*(arrays[key].astype(float) for key in ("features", "logits", "similarities")))
            labels = [name.partition("/")[0] for name in arrays["images"]]
        return with_head(probe), (self.data / "cifar10-clip/concepts.txt").read_text().splitlines(), labels

    def files(self, archive: str) -> dict[str, bytes]:
        with zipfile.ZipFile(self.data / archive) as packed:
            return {name: packed.read(name) for name in sorted(packed.namelist())}

    def pictures(self, archive: str) -> dict[str, Image.Image]:
        return {name: picture(file) for name, file in self.files(archive).items()}

    @property
    def credit(self) -> str:
        return f"Encoder: `{self.encoder}`, in {precision_for(self.encoder, Settings())}."


def picture(file: bytes) -> Image.Image:
    return Image.open(io.BytesIO(file)).convert("RGB")


def scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="uace-study-")


def zipped(path: Path, files: Mapping[str, bytes]) -> Path:
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def with_head(probe: Probe) -> Probe:
    """For TCAV, where the data has no head: the ridge fit of the logits on the features."""
    ridge = Ridge(centre(probe.features))
    return replace(probe, head_weight=ridge.weights(ridge.project(centre(probe.logits)), 0.01 * ridge.d2.mean()).T)


class _Unvalidated(Probe):
    """A baseline's weights do not depend on its fidelity, so a token fold saves five sixths of the work."""

    @property
    def folds(self) -> list[tuple[Self, Self]]:
        return [(self.take(np.arange(6)), self.take(np.arange(6, 12)))]


def fit(variant: str, probe: Probe) -> Estimate:
    """The product's own estimate. Its `fidelity` is meaningful only for default U-ACE."""
    name, options = VARIANTS[variant]
    if variant != "uace":
        probe = _Unvalidated(**{field.name: getattr(probe, field.name) for field in fields(probe)})
    return run_method(name, probe, MethodOptions.model_validate({name: options}))


def claims(estimate: Estimate) -> Flags:
    """Mark the concepts that a method calls significant or, if it has no such test, gives a weight."""
    return estimate.selected if estimate.significant is None else estimate.significant


def ranks(estimate: Estimate, concepts: Sequence[str]) -> Indices:
    """As in a report, but from 0."""
    return places_by_score(estimate.score, alphabetical_places(concepts))


def table(header: Sequence[str], rows: Iterable[Sequence[object]], digits: int = 2) -> str:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return "–" if np.isnan(value) else f"{round(value, digits) + 0.0:.{digits}f}"
        return f"`{value}`" if value in VARIANTS else str(value)

    lines = [list(map(cell, header)), ["---"] * len(header), *(list(map(cell, row)) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def plot(name: str, panels: Sequence[tuple[str, str, Sequence[float], Mapping[str, Floats]]]) -> str:
    """Line plots side by side, each (x label, y label, x, lines). Returns the Markdown that shows them."""
    figure = Figure(figsize=(4.4 * len(panels), 3.4), layout="constrained")
    for axes, (x_label, y_label, x, lines) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True
    ):
        for (label, y), marker in zip(lines.items(), "osv^Dx+", strict=False):
            axes.plot(x, y, marker=marker, label=label, alpha=0.8, fillstyle="none")
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=7, frameon=False)
    (DOCS / "figures").mkdir(exist_ok=True)
    figure.savefig(DOCS / "figures" / f"{name}.png", dpi=100)
    return f"![{'; '.join(panel[1] for panel in panels)}](figures/{name}.png)\n"
