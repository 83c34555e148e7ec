import pytest

from tests.support.browser import launched
from tests.support.site import WITH_KEYS, served, signed_in
from uace_service.backend import open_backend
from uace_service.settings import ServiceSettings
from uace_service.store.schema import migrate


@pytest.fixture(scope="session", params=["embedded", "production"])
def stack(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["sqlite", "postgres"])
def backend(request, tmp_path):
    """A migrated database with no processes around it."""
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgres" else None
    opened = open_backend(ServiceSettings(data_dir=tmp_path, database_url=url))
    migrate(opened.db)
    yield opened
    opened.db.dispose()


@pytest.fixture(scope="module")
def browser():
    with launched() as opened:
        yield opened


@pytest.fixture(scope="module", params=["no keys", WITH_KEYS])
def site(request, tmp_path_factory):
    with served(tmp_path_factory.mktemp("app"), with_keys=request.param == WITH_KEYS) as running:
        yield running


@pytest.fixture
def page(browser, site):
    with signed_in(browser, site) as opened:
        yield opened
