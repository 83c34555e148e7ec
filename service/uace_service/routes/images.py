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
        Query(default_factory=list, alias="class", max_length=20, description="By default, the top class."),
    ],
    class_index: Annotated[
        list[int],
        Query(default_factory=list, max_length=20, description="Classes by index, if their names are numbers."),
    ],
    concept: Annotated[
        list[str], Query(default_factory=list, description="The concepts to list. By default, the strongest.")
    ],
    given: Annotated[
        list[str],
        Query(default_factory=list, max_length=MOST_CONDITIONED, description="Concepts that the test holds fixed."),
    ],
    surrogate: Annotated[
        Literal["uace", NonlinearMethod], Query(description="Which of the job's methods stands in for the model.")
    ] = "uace",
    game: Annotated[
        Literal["marginal", "conditional"],
        Query(description="`marginal` credits only concepts with a weight, and `conditional` correlated ones too."),
    ] = "marginal",
    test: Annotated[Literal["x_skit"] | None, Query(description="Also test the concepts for significance.")] = None,
    top: forms.TopQuery = "25",
) -> Response:
    """Get how much each concept adds to the model's output for one image.

    `name` is the image's path in the dataset.
    """
    question = Question(classes, class_index, concept, game, forms.parse_top(top), test is not None, given, surrogate)
    return await reading.answer(lambda: explain_image(reading.job(id), name, question))
