"""The FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from pydantic.json_schema import models_json_schema

from uace.contract.jobs import Problem
from uace.contract.rules import GateRequest
from uace.version import __version__
from uace_service import reconciler
from uace_service.backend import Backend
from uace_service.kinds import KINDS
from uace_service.routes import (
    artifacts,
    attribution_reports,
    browser,
    decisions,
    images,
    jobs,
    metrics,
    problems,
    reports,
    system,
)
from uace_service.routes.forms import SubmissionThreads
from uace_service.routes.read_limits import ReadLimiter


def create_app(backend: Backend) -> FastAPI:
    @asynccontextmanager
    async def lifespan(served: FastAPI) -> AsyncIterator[None]:
        served.state.read_limiter = ReadLimiter(backend.settings)
        served.state.submission_threads = SubmissionThreads()
        with reconciler.running(backend):
            yield

    # Swagger UI is served from the package, so /docs works where there is no internet.
    app: FastAPI = FastAPIOffline(
        title="uace",
        version=__version__,
        summary="Which concepts an image classifier relies on, and how sure that answer is.",
        redoc_url=None,
        lifespan=lifespan,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.backend = backend
    app.state.is_stopping = lambda: False
    for module in (jobs, attribution_reports, reports, decisions, images, artifacts, system, metrics, browser):
        app.include_router(module.router)
    problems.install(app)

    generate = app.openapi

    def openapi() -> dict[str, Any]:
        """Add the schemas that routes name in `openapi_extra` or `responses`, which FastAPI does not collect."""
        document = generate()
        models: Any = [(model, "validation") for model in (*(kind.options for kind in KINDS.values()), GateRequest)]
        models.append((Problem, "serialization"))
        _, extra = models_json_schema(models, ref_template="#/components/schemas/{model}")
        document["components"]["schemas"].update(extra["$defs"])
        document["components"]["schemas"]["Job"]["properties"]["kind"]["enum"] = list(KINDS)
        return document

    app.openapi = openapi  # type: ignore[method-assign]
    return app
