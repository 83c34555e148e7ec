"""The route that explains one probe image by its concepts."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query

from uace.contract.attributions import ImageConcepts
from uace.stats.betting import MOST_CONDITIONED
from uace_service.image_concepts import Question, explain_image
from uace_service.routes import forms
from uace_service.routes.access import BackendOf, Owner
from uace_service.routes.problems import declare
from uace_service.store.stored_job import StoredJob

router = APIRouter(tags=["images"], responses=declare(401, 403, 404, 409, 422, 503))


@router.get("/explanations/{id}/images/{name:path}")
def get_image_concepts(
    id: str,
    name: str,
    backend: BackendOf,
    owner: Owner,
    classes: Annotated[
        list[str],
        Query(default_factory=list, alias="class", max_length=20, description="By default the highest logit's."),
    ],
    class_index: Annotated[list[int], Query(default_factory=list, max_length=20)],
    concept: Annotated[list[str], Query(default_factory=list, description="By default the leading ones.")],
    given: Annotated[
        list[str],
        Query(default_factory=list, max_length=MOST_CONDITIONED, description="Concepts that the test holds fixed."),
    ],
    game: Literal["marginal", "conditional"] = "marginal",
    test: Literal["x_skit"] | None = None,
    top: forms.Top = "25",
) -> ImageConcepts:
    """A probe image's Shapley value for each concept, under the job's U-ACE surrogate."""
    question = Question(classes, class_index, concept, game, forms.parse_top(top), test is not None, given)
    return explain_image(StoredJob(backend.db, owner, id), name, question)
