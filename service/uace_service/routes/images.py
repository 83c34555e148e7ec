"""The route that explains one probe image by its concepts."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from uace.contract.attributions import ImageConcepts
from uace.contract.methods import NonlinearMethod
from uace.report.image_concepts import Question, explain_image
from uace.stats.betting import MOST_CONDITIONED
from uace_service.routes import forms
from uace_service.routes.problems import declare
from uace_service.routes.read_limits import Reading

router = APIRouter(tags=["images"], responses=declare(401, 403, 404, 409, 422, 429, 503))


@router.get("/explanations/{id}/images/{name:path}", response_model=ImageConcepts)
async def get_image_concepts(
    id: str,
    name: str,
    reading: Reading,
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
    surrogate: Literal["uace", NonlinearMethod] = "uace",
    game: Literal["marginal", "conditional"] = "marginal",
    test: Literal["x_skit"] | None = None,
    top: forms.TopQuery = "25",
) -> Response:
    """A probe image's Shapley value for each concept, under the surrogate of one of the job's methods."""
    question = Question(classes, class_index, concept, game, forms.parse_top(top), test is not None, given, surrogate)
    return await reading.answer(lambda: explain_image(reading.job(id), name, question))
