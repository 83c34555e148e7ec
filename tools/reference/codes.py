"""The page of the error and warning codes, from their tables in `uace.contract`."""

from collections.abc import Iterator, Mapping

from tools.reference.markdown import described, table
from uace.contract import warning_codes as warnings
from uace.contract.error_codes import ERRORS, ErrorCode


def page() -> Iterator[str]:
    yield "# Errors and warnings"
    yield "Each error and warning has a stable `code` for programs, and a `detail` that describes your own case."
    yield "## Errors"
    yield (
        "The service refuses a request with the HTTP status below. If only a worker can see the fault, the job fails "
        "instead, with the code in its `error`. Python raises `UaceError`, and the command line exits with 2."
    )
    for title, errors in ERRORS.items():
        yield f"### {title}"
        yield _table(errors)
    yield "## Blocking warnings"
    yield (
        "These say that the job may not have measured your model, or not on your images. While a job has one, a "
        "[rule](../gates.md) that would pass is inconclusive. They are listed in the field `doubts`."
    )
    yield _table(warnings.DOUBTS)
    yield "The next ones stop blocking if the job reproduces your own outputs in [`expected`](../inputs.md)."
    yield _table(warnings.DOUBTS_WITHOUT_EXPECTED)
    yield "## Other warnings"
    yield "These are in the report's `warnings`, and change no verdict."
    for title, group in {
        "About the inputs": warnings.ABOUT_INPUTS,
        "About the evidence": warnings.ABOUT_EVIDENCE,
        "About the methods": warnings.ABOUT_METHODS,
        "About an attribution": warnings.ABOUT_ATTRIBUTIONS,
    }.items():
        yield f"### {title}"
        yield _table(group)


def _table(codes: Mapping[str, ErrorCode | warnings.WarningCode]) -> str:
    rows = [
        [
            f"`{name}`",
            str(getattr(code, "status", "") or ""),
            described(code.meaning, name),
            described(code.advice, name),
        ]
        for name, code in sorted(codes.items())
    ]
    return table(["Code", "Status", "Meaning", "What to do"], rows)
