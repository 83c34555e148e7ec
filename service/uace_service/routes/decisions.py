"""Gates and comparisons on finished explanations."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool

from uace.contract.decisions import Comparison, Gate
from uace.contract.rules import GateRequest
from uace_service.gates import comparison, gates
from uace_service.routes import forms
from uace_service.routes.access import BackendOf, Owner
from uace_service.routes.problems import declare
from uace_service.store.stored_job import StoredJob

router = APIRouter(prefix="/explanations", tags=["decisions"], responses=declare(401, 403, 404, 409, 422, 503))
_RULES = {"application/json": {"schema": {"$ref": "#/components/schemas/GateRequest"}}}


@router.post(
    "/{id}/gate", responses=declare(400, 413), openapi_extra={"requestBody": {"required": True, "content": _RULES}}
)
async def judge_explanation(id: str, request: Request, backend: BackendOf, owner: Owner) -> Gate:
    """Judge the job by these rules. The answer is 200 whatever the verdict, and is not stored."""
    rules = (await forms.read_json(request, GateRequest, "rules")).rules
    return await run_in_threadpool(lambda: gates.judge(StoredJob(backend.db, owner, id), rules))


@router.get("/{id}/compare/{other}")
def compare_explanations(
    id: str,
    other: str,
    backend: BackendOf,
    owner: Owner,
    top: forms.Top = "25",
    target: Annotated[
        Literal["logit", "centred_logit"] | None,
        Query(description="By default `centred_logit`, unless a model has one logit."),
    ] = None,
) -> Comparison:
    """The effects that rose or fell from the job `other` to this one, by more than their uncertainty."""
    jobs = StoredJob(backend.db, owner, id), StoredJob(backend.db, owner, other)
    return comparison.compare(*jobs, target, forms.parse_top(top))
