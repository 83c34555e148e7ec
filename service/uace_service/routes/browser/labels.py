"""Labelling a job's images. The page sends each mark as it is made, and rules take the marks from the store."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from uace.contract.parsing import MOST_KEYS, parse
from uace.names import LONGEST_PATH
from uace_service.routes import views
from uace_service.routes.access import BackendOf, Owner
from uace_service.routes.browser.posts import FORM, Fields
from uace_service.routes.browser.rules import go_to_draft, rules_of
from uace_service.routes.read_limits import Reading
from uace_service.store import marks
from uace_service.web import labelling, marked_rules

router = APIRouter(prefix="/app/jobs/{id}")
Concept = Annotated[str, Query(max_length=1000)]
# Marks by image name.
SentMarks = Annotated[dict[Annotated[str, Field(max_length=LONGEST_PATH)], bool | None], Field(max_length=MOST_KEYS)]


@router.get("/label")
async def label_page(
    id: str,
    request: Request,
    backend: BackendOf,
    owner: Owner,
    reading: Reading,
    concept: Concept = "",
    draft: str = "",
    shown: Annotated[int, Query(ge=1)] = labelling.IMAGES_A_STEP,
) -> Response:
    def show() -> Response:
        job = reading.job(id)
        usable = marked_rules.concepts_to_mark(job, rules_of(backend, job, draft))
        stored = marks.read(backend.db, owner, job, usable)
        name = labelling.find_concept(job, concept) if concept else None
        if name not in stored:
            return views.show(request, "label_choice", owner, job=job, stored=stored, edited=name)
        grid = labelling.grid(job, name, stored[name], shown)
        return views.show(request, "label", owner, job=job, concept=name, draft=draft, grid=grid)

    return await reading.run(show)


@router.post("/marks", dependencies=FORM)
async def save_marks(id: str, backend: BackendOf, owner: Owner, reading: Reading, fields: Fields) -> dict[str, int]:
    def save() -> int:
        sent = parse(SentMarks, fields.get("marks", ""), "parameter")
        job = reading.job(id)
        marks.write(backend.db, owner, job, labelling.find_concept(job, fields.get("concept", "")), sent)
        return len(sent)

    return {"saved": await reading.run(save)}


@router.post("/label", dependencies=FORM)
async def use_marks(
    id: str, request: Request, backend: BackendOf, owner: Owner, reading: Reading, fields: Fields
) -> Response:
    def use() -> Response:
        job = reading.job(id)
        concept = labelling.find_concept(job, fields.get("concept", ""))
        stored = marks.read(backend.db, owner, job, [concept])[concept]
        rules = rules_of(backend, job, fields.get("draft", ""))
        return go_to_draft(request, backend, job, marked_rules.resting_on(job, rules, concept, stored))

    return await reading.run(use)


@router.get("/annotations.csv")
async def download_marks(id: str, backend: BackendOf, owner: Owner, reading: Reading, concept: Concept) -> Response:
    stored = await reading.run(lambda: marks.read(backend.db, owner, reading.job(id), [concept])[concept])
    return views.download(labelling.as_csv(concept, stored), "annotations.csv", "text/csv")
