"""Gates and comparisons on finished explanations."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse, StreamingResponse

from uace.compare import comparison
from uace.contract.decisions import Comparison, Gate
from uace.contract.parsing import parse
from uace.contract.rules import GateRequest
from uace.gates import gates
from uace.report.comparison_page import render_comparison
from uace_service.routes import forms
from uace_service.routes.access import BackendOf, Owner
from uace_service.routes.problems import declare
from uace_service.routes.read_limits import Reading
from uace_service.store import jobs

router = APIRouter(prefix="/explanations", tags=["decisions"], responses=declare(401, 403, 404, 409, 422, 429, 503))
_RULES = {"application/json": {"schema": {"$ref": "#/components/schemas/GateRequest"}}}


@router.post(
    "/{id}/gate",
    response_model=Gate,
    responses=declare(400, 413),
    openapi_extra={"requestBody": {"required": True, "content": _RULES}},
)
async def judge_explanation(
    id: str,
    request: Request,
    backend: BackendOf,
    owner: Owner,
    reading: Reading,
    keep: Annotated[bool, Query(description="Store the result as the job's verdict.")] = False,
) -> Response:
    """Judge a job by rules.

    The answer is 200 whatever the verdict.
    """
    body = await forms.read_body(request, "rules")

    def judge() -> Gate:
        rules = parse(GateRequest, body, "rules").rules
        gate = gates.judge(reading.job(id), rules)
        return jobs.keep_gate(backend.db, owner, gate) if keep else gate

    return await reading.answer(judge)


@router.get("/{id}/compare/{other}", response_model=Comparison)
async def compare_explanations(
    id: str,
    other: str,
    reading: Reading,
    top: forms.TopQuery = "25",
    target: Annotated[
        Literal["logit", "centred_logit"] | None,
        Query(description="The output to compare. By default `centred_logit`, if both models allow it."),
    ] = None,
) -> Response:
    """List what changed significantly from the job `other` to this one."""
    most = forms.parse_top(top)
    pieces = await reading.run(lambda: comparison.comparison_json(reading.job(id), reading.job(other), target, most))
    return StreamingResponse(reading.stream(pieces), media_type="application/json")


@router.get("/{id}/compare/{other}/report.html", response_class=HTMLResponse)
async def get_comparison_html(id: str, other: str, reading: Reading) -> Response:
    """Get the comparison as one page that works offline."""
    return HTMLResponse(await reading.run(lambda: render_comparison(reading.job(id), reading.job(other))))
