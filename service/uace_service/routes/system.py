"""The routes for health checks and for the list of encoders."""

from fastapi import APIRouter

from uace.contract.jobs import EncoderList, Health
from uace_service.encoders import list_encoders
from uace_service.routes.access import BackendOf, Owner
from uace_service.routes.problems import declare

router = APIRouter(tags=["service"])


@router.get("/encoders", responses=declare(401, 403, 503))
def get_encoders(backend: BackendOf, _: Owner) -> EncoderList:
    """The names that `options.encoder` may take."""
    return EncoderList(items=list_encoders(backend.settings))


@router.get("/healthz")
async def check_alive() -> Health:
    """The process is alive."""
    return Health()


@router.get("/readyz", responses=declare(503))
def check_ready(backend: BackendOf) -> Health:
    """The database, the broker and the storage are reachable."""
    backend.check()
    return Health()
