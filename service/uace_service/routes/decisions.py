"""Gates and comparisons on finished explanations."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from uace.contract.decisions import Comparison, Gate
from uace.contract.rules import GateRequest
from uace_service.gates import comparison, gates
from uace_service.routes import forms
from uace_service.routes.lane import InLane
from uace_service.routes.problems import declare

router = APIRouter(prefix="/explanations", tags=["decisions"], responses=declare(401, 403, 404, 409, 422, 429, 503))
_RULES = {"application/json": {"schema": {"$ref": "#/components/schemas/GateRequest"}}}


@router.post(
    "/{id}/gate",
    response_model=Gate,
    responses=declare(400, 413),
    openapi_extra={"requestBody": {"required": True, "content": _RULES}},
)
async def judge_explanation(id: str, request: Request, reading: InLane) -> Response:
    """Judge the job by these rules. The answer is 200 whatever the verdict, and is not stored."""
    rules = (await forms.read_json(request, GateRequest, "rules")).rules
    return await reading.answer(lambda: gates.judge(reading.job(id), rules))


@router.get("/{id}/compare/{other}", response_model=Comparison)
async def compare_explanations(
    id: str,
    other: str,
    reading: InLane,
    top: forms.Top = "25",
    target: Annotated[
        Literal["logit", "centred_logit"] | None,
        Query(description="By default `centred_logit`, unless a model has one logit."),
    ] = None,
) -> Response:
    """The effects that rose or fell from the job `other` to this one, by more than their uncertainty."""
    most = forms.parse_top(top)
    pieces = await reading.run(lambda: comparison.comparison_json(reading.job(id), reading.job(other), target, most))
    return StreamingResponse(reading.stream(pieces), media_type="application/json")
