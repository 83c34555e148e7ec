import pytest

from benchmarks.servers import NotInstalledError, Postgres
from tests.support.servers import Stack, unavailable
from uace_service.backend import open_backend
from uace_service.settings import Settings
from uace_service.store.schema import migrate


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except NotInstalledError as error:
        unavailable(str(error))


pytest_runtest_setup = pytest_runtest_call


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.close()


@pytest.fixture(scope="session")
def embedded(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("embedded")) as stack:
        yield stack.start()


@pytest.fixture(scope="session")
def production(tmp_path_factory, postgres):
    with Stack(tmp_path_factory.mktemp("production"), postgres) as stack:
        assert stack.run("migrate").returncode == 0
        yield stack.start()


@pytest.fixture(scope="session", params=["embedded", "production"])
def stack(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["sqlite", "postgres"])
def backend(request, tmp_path):
    """A migrated database with no processes around it."""
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgres" else None
    opened = open_backend(Settings(data_dir=tmp_path, database_url=url))
    migrate(opened.db)
    yield opened
    opened.db.dispose()
