"""One class of a report, drawn with matplotlib."""

from matplotlib import pyplot
from matplotlib.axes import Axes

from uace.contract.report import Report
from uace.errors import UaceError, quote_some


def plot_class(report: Report, method: str | None, top: int, ax: Axes | None) -> Axes:
    """Draw the report's one class under that method, or else its first. Concepts outside the headline are pale."""
    ran = [name for name, result in report.methods.items() if result.classes]
    if not ran:
        raise UaceError("unknown_method", "The job has no concepts to plot. `report.edits` has its results.", "method")
    if (method := method or ran[0]) not in ran:
        raise UaceError(
            "unknown_method", f"The job has no result for {method!r}, only for {quote_some(ran)}.", "method"
        )
    (result,) = report.methods[method].classes
    leading = [entry.concept for entry in result.headline]
    others = [entry for entry in result.importances if result.explained and entry.concept not in leading]
    entries = [*result.headline, *others][:top]
    has_effects = any(entry.effect is not None for entry in entries)
    # Reliance is on the scale of an effect, so it cannot share an axis with weights.
    has_reliance = has_effects and any(entry.reliance_interval for entry in entries)

    ax = ax or pyplot.subplots(figsize=(6, 1.2 + 0.3 * len(entries)), layout="constrained")[1]
    ax.axvline(0, color="grey", linewidth=0.8)
    for row, entry in enumerate(entries):
        marks = [(entry.effect, entry.effect_interval) if has_effects else (entry.mean, entry.credible_interval)]
        if has_reliance and entry.reliance_interval:
            marks.append((entry.reliance, entry.reliance_interval))
        alpha = 1 if entry.concept in leading else 0.35
        for at, (value, interval) in enumerate(marks):
            place = row + (0.3 * at - 0.15 if has_reliance else 0)
            if interval:
                ax.hlines(place, *interval, color=f"C{at}", alpha=alpha)
            if value is not None:
                ax.plot(value, place, "os"[at], color=f"C{at}", alpha=alpha)
    names = [f"{entry.concept} (driver)" if entry.driver else entry.concept for entry in entries]
    # Names are users' text, so matplotlib must not read a dollar sign as the start of a formula.
    ax.set_yticks(range(len(entries)), names, parse_math=False)
    ax.set_ylim(max(len(entries), 1) - 0.5, -0.5)
    fit = "" if result.r2 is None else f", held-out R² {result.r2:.2f}"
    ax.set_title(f"{result.name} ({method}{fit}){'' if result.explained else ': not explained'}", parse_math=False)
    label = (
        "Effect (●) and reliance within class (■)" if has_reliance else "Effect: correlation with the class's output"
    )
    ax.set_xlabel(label if has_effects else "Mean")
    ax.spines[["top", "right"]].set_visible(False)
    return ax
