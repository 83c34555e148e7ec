"""One class of a report, drawn with matplotlib."""

from matplotlib import pyplot
from matplotlib.axes import Axes

from uace.contract.report import Report
from uace.errors import UaceError, quote_some


def plot_class(report: Report, method: str | None, ax: Axes | None) -> Axes:
    """Draw the report's one class under that method, or else its first."""
    ran = [name for name, result in report.methods.items() if result.classes]
    if not ran:
        raise UaceError("unknown_method", "The job has no concepts to plot. `report.edits` has its results.", "method")
    if (method := method or ran[0]) not in ran:
        raise UaceError("unknown_method", f"The job has no result of {method!r}, only of {quote_some(ran)}.", "method")
    (result,) = report.methods[method].classes
    entries = result.importances if result.explained else []
    has_effects = any(entry.effect is not None for entry in entries)

    ax = ax or pyplot.subplots(figsize=(6, 1.2 + 0.3 * len(entries)), layout="constrained")[1]
    ax.axvline(0, color="grey", linewidth=0.8)
    for row, entry in enumerate(entries):
        value = entry.effect if has_effects else entry.mean
        interval = entry.effect_interval if has_effects else entry.credible_interval
        if interval:
            ax.hlines(row, *interval, color="C0")
        if value is not None:
            ax.plot(value, row, "o", color="C0")
    # Names are users' text, so matplotlib must not read a dollar sign as the start of a formula.
    ax.set_yticks(range(len(entries)), [entry.concept for entry in entries], parse_math=False)
    ax.set_ylim(max(len(entries), 1) - 0.5, -0.5)
    fit = "" if result.r2 is None else f", held-out R² {result.r2:.2f}"
    ax.set_title(f"{result.name} ({method}{fit}){'' if result.explained else ': not explained'}", parse_math=False)
    ax.set_xlabel("Effect: correlation with the class's output" if has_effects else "Weight")
    ax.spines[["top", "right"]].set_visible(False)
    return ax
