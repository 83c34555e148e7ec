"""The routes that concern no single job: health checks, the list of encoders, and deleting an owner's data."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query

from uace.contract.jobs import EncoderList, Health
from uace.inputs.admission.encoders import list_encoders
from uace.storage.blobs import blob_errors
from uace_service import forgetting
from uace_service.routes.access import BackendOf, Owner
from uace_service.routes.problems import declare

router = APIRouter(tags=["service"])


@router.get("/encoders", responses=declare(401, 403, 503))
def get_encoders(backend: BackendOf, _: Owner) -> EncoderList:
    """List the encoders that `options.encoder` can name."""
    return EncoderList(items=list_encoders(backend.settings))


@router.delete("/owner/data", status_code=204, responses=declare(401, 403, 409, 503))
def purge_data(backend: BackendOf, owner: Owner) -> None:
    """Delete all of your jobs, files and cache entries. Your keys stay."""
    with blob_errors():
        forgetting.purge(backend, owner)


@router.get("/healthz")
async def check_alive() -> Health:
    """Check that the API's process is alive. This needs no key."""
    return Health()


@router.get("/readyz", responses=declare(422, 503))
def check_ready(
    backend: BackendOf,
    purpose: Annotated[
        Literal["traffic"] | None,
        Query(alias="for", description="`traffic` is for a load balancer: it ignores the broker and a full disk."),
    ] = None,
) -> Health:
    """Check that the database, the broker and the storage are reachable, and that the disks have room.

    Use it for alerts, and `?for=traffic` for a load balancer or a readiness probe. It needs no key.
    """
    if purpose == "traffic":
        backend.check_for_traffic()
    else:
        backend.check()
    return Health()
