import threading

import pytest
from fastapi.testclient import TestClient

from tests.support.servers import Submitting
from uace_service.app import create_app
from uace_service.backend import open_backend
from uace_service.settings import ServiceSettings
from uace_service.store.schema import migrate
from uace_workers.launcher import Launcher
from uace_workers.supervisor import run_next_job


class App(Submitting):
    """The application in this process, on SQLite. Waiting for a job runs it, as a worker would."""

    def __init__(self, backend, http, launcher):
        self.backend = backend
        self.http = http
        self._launcher = launcher

    def wait(self, job_id):
        def finished(job):
            run_next_job(self.backend, self._launcher, threading.Event())
            return job["finished_at"]

        return super().wait(job_id, finished)


@pytest.fixture(scope="session")
def app(tmp_path_factory):
    backend = open_backend(ServiceSettings(data_dir=tmp_path_factory.mktemp("app")))
    migrate(backend.db)
    backend.broker.declare()
    launcher = Launcher(backend.settings.warm_seconds)
    with TestClient(create_app(backend), base_url="http://127.0.0.1", client=("127.0.0.1", 1)) as http:
        yield App(backend, http, launcher)
    launcher.stop()
    backend.db.dispose()


@pytest.fixture(scope="session", params=["app", pytest.param("production", marks=pytest.mark.integration)])
def stack(request):
    return request.getfixturevalue(request.param)
