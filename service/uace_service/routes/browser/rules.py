"""Trying rules on a finished job, and labelling images for one. The pages keep their state in form fields."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from uace.contract.rules import Rule
from uace.errors import UaceError
from uace.gates import gates
from uace.results.finished import FinishedJob
from uace_service.routes import views
from uace_service.routes.access import BackendOf, Owner
from uace_service.routes.browser.posts import FORM, Fields
from uace_service.routes.read_limits import Reading
from uace_service.store import jobs
from uace_service.web import labelling, rule_form

router = APIRouter(prefix="/app/jobs/{id}")


def _download(content: str, name: str, media_type: str) -> Response:
    return Response(content, headers={"Content-Disposition": f'attachment; filename="{name}"'}, media_type=media_type)


def _rules_page(request: Request, owner: str, job: FinishedJob, rules: Sequence[Rule], **more: object) -> Response:
    text = rule_form.as_text(rules)
    values = {"text": text, "valid_text": text, "problem": None, "fields": {}} | more
    gate = gates.judge(job, rules, lenient=True) if rules else None
    status = 422 if values["problem"] else 200
    return views.show(request, "rules", owner, status, job=job, gate=gate, **rule_form.choices(job), **values)


@router.get("/rules")
async def rules_page(id: str, request: Request, owner: Owner, reading: Reading) -> Response:
    return await reading.run(lambda: _rules_page(request, owner, job := reading.job(id), rule_form.own_rules(job)))


@router.post("/rules", dependencies=FORM)
async def change_rules(
    id: str, request: Request, backend: BackendOf, owner: Owner, reading: Reading, fields: Fields
) -> Response:
    def answer() -> Response:
        job = reading.job(id)
        action = fields.get("action", "")
        rules = rule_form.parse(fields.get("rules", ""))
        try:
            changed = rule_form.changed(rules, fields)
            if action == "download":
                return _download(rule_form.as_text(changed), "rules.json", "application/json")
            if action == "keep" and changed:
                jobs.keep_gate(backend.db, owner, gates.judge(job, changed))
                return views.go(request, f"/app/jobs/{job.id}")
        except UaceError as error:
            return _rules_page(
                request, owner, job, rules, problem=error.detail, fields=fields, text=fields.get("text", "")
            )
        return _rules_page(request, owner, job, changed)

    return await reading.run(answer)


def _label_page(
    request: Request, owner: str, job: FinishedJob, fields: dict[str, str], problem: str | None
) -> Response:
    grid = labelling.grid(job, fields) if fields.get("concept") else None
    values = {"job": job, "concepts": labelling.concepts(job), "grid": grid, "fields": fields, "problem": problem}
    return views.show(request, "label", owner, 422 if problem else 200, **values)


@router.get("/label")
async def label_page(
    id: str, request: Request, owner: Owner, reading: Reading, concept: Annotated[str, Query(max_length=1000)] = ""
) -> Response:
    return await reading.run(lambda: _label_page(request, owner, reading.job(id), {"concept": concept}, None))


@router.post("/label", dependencies=FORM)
async def use_labels(id: str, request: Request, owner: Owner, reading: Reading, fields: Fields) -> Response:
    def answer() -> Response:
        if "label" in fields:  # Sent by the rules page, whose `concept` field is for adding a rule.
            fields["concept"] = fields["label"]
        job = reading.job(id)
        action = fields.get("action")
        concept = fields.get("concept", "")
        marks = labelling.marks(job, fields)
        if action == "download":
            return _download(labelling.as_csv(concept, marks), "annotations.csv", "text/csv")
        if action != "rule":
            return _label_page(request, owner, job, fields, None)
        if len(set(marks.values())) < 2:
            return _label_page(request, owner, job, fields, "Mark some images with the concept, and some without.")
        rules = rule_form.parse(fields["rules"]) if "rules" in fields else rule_form.own_rules(job)
        return _rules_page(request, owner, job, rule_form.with_marks(rules, concept, marks))

    return await reading.run(answer)
