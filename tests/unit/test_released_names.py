"""Programs keep working. The fixture has the names of commit d95085a; a release adds to it, and nothing leaves it."""

from tests.support.samples import ROOT
from tests.support.surface import surface
from uace_service.app import create_app
from uace_service.settings import Settings


def test_every_released_route_field_flag_setting_and_export_is_still_there():
    released = (ROOT / "tests/fixtures/released-names.txt").read_text().splitlines()
    assert len(released) > 1000
    # Unset, it is still that on a CPU. A GPU takes larger batches, which it halves if they do not fit.
    released.remove(f"UACE_BATCH_SIZE defaults to {Settings().images_a_batch('cpu')}")
    assert sorted(set(released) - set(surface(create_app(None).openapi(), Settings))) == []
