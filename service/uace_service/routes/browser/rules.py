"""Trying rules on a finished job. Each change makes a new draft, and the draft's id is in the page's address."""

from collections.abc import Mapping, Sequence
from functools import partial

from fastapi import APIRouter, Request, Response

from uace.contract.rules import Rule
from uace.errors import UaceError
from uace.gates import gates
from uace.results.finished import FinishedJob
from uace_service.backend import Backend
from uace_service.routes import views
from uace_service.routes.access import BackendOf, Owner
from uace_service.routes.browser.posts import FORM, Fields
from uace_service.routes.read_limits import Reading
from uace_service.store import drafts, jobs, marks
from uace_service.web import labelling, marked_rules, rule_form

router = APIRouter(prefix="/app/jobs/{id}")


def rules_of(backend: Backend, job: FinishedJob, draft: str) -> list[Rule]:
    """Return the draft's rules or, with no draft, the job's own."""
    if draft:
        return rule_form.parse(drafts.read(backend.db, job.id, draft))
    return rule_form.own_rules(job.summary.gate, job.summary.provenance.options)


def go_to_draft(request: Request, backend: Backend, job: FinishedJob, rules: Sequence[Rule]) -> Response:
    text = rule_form.as_text(rules)
    rule_form.parse(text)  # Raises if there are too many.
    return views.go(request, f"/app/jobs/{job.id}/rules?draft={drafts.save(backend.db, job.id, text)}")


def _with_marks(backend: Backend, owner: str, job: FinishedJob, rules: Sequence[Rule]) -> list[Rule]:
    stored = marks.read(backend.db, owner, job, [rule.concept or "" for rule in rules])
    return [marked_rules.with_marks(job, rule, stored[rule.concept or ""]) for rule in rules]


@router.get("/rules")
async def rules_page(
    id: str, request: Request, backend: BackendOf, owner: Owner, reading: Reading, draft: str = ""
) -> Response:
    def show() -> Response:
        job = reading.job(id)
        rules = rules_of(backend, job, draft)
        gate = gates.judge(job, rules, lenient=True) if rules else None
        return views.show(
            request,
            "rules",
            owner,
            job=job,
            draft=draft,
            rules=rules,
            marked=_with_marks(backend, owner, job, rules),
            text=rule_form.as_text(rules),
            gate=gate,
            digest=gate and rule_form.digest(gate),
            suggestions=rule_form.suggestions(job, rules),
            kinds=rule_form.KINDS,
            concepts=list(dict.fromkeys([*(edit.name for edit in job.summary.edits), *labelling.concepts(job)])),
            takes_marks=partial(marked_rules.takes_marks, job),
        )

    return await reading.run(show)


@router.get("/rules.json")
async def download_rules(id: str, backend: BackendOf, reading: Reading, draft: str = "") -> Response:
    rules = await reading.run(lambda: rules_of(backend, reading.job(id), draft))
    return views.download(rule_form.as_text(rules), "rules.json", "application/json")


def _changed(backend: Backend, owner: str, job: FinishedJob, fields: Mapping[str, str]) -> list[Rule]:
    """Apply the pressed button to the rules that the form sent. A button's value is its action and a position."""
    rules = rule_form.parse(fields.get("rules", ""))
    action, _, place = fields.get("action", "").partition(" ")
    if action == "remove":
        return [rule for at, rule in enumerate(rules) if str(at) != place]
    if action == "mark":
        marked = _with_marks(backend, owner, job, rules)
        return [marked[at] if str(at) == place else rule for at, rule in enumerate(rules)]
    added = []
    if action == "add":
        added = [rule_form.typed_rule(fields)]
    elif action == "suggested":
        added = [rule for at, rule in rule_form.suggestions(job, rules).items() if str(at) == place]
    return [*rules, *(rule for rule in _with_marks(backend, owner, job, added) if rule not in rules)]


@router.post("/rules", dependencies=FORM)
async def change_rules(
    id: str, request: Request, backend: BackendOf, owner: Owner, reading: Reading, fields: Fields
) -> Response:
    def change() -> Response:
        job = reading.job(id)
        return go_to_draft(request, backend, job, _changed(backend, owner, job, fields))

    return await reading.run(change)


@router.post("/keep", dependencies=FORM)
async def keep_verdict(
    id: str, request: Request, backend: BackendOf, owner: Owner, reading: Reading, fields: Fields
) -> Response:
    def keep() -> Response:
        job = reading.job(id)
        rules = rule_form.parse(fields.get("rules", ""))
        gate = gates.judge(job, rules, lenient=True) if rules else None
        if gate is None or rule_form.digest(gate) != fields.get("digest"):
            detail = (
                "These rules now give a different verdict from the one on this page, so nothing was saved. Reload the "
                "page."
            )
            raise UaceError("invalid_rules", detail, "rules")
        jobs.keep_gate(backend.db, owner, gate)
        return views.go(request, f"/app/jobs/{job.id}")

    return await reading.run(keep)
