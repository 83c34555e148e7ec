import atexit
import os
import shutil
import tempfile

import pytest
from huggingface_hub.constants import HF_HOME
from hypothesis import HealthCheck, settings

from tests.samples import encoded
from tests.servers import Postgres, Stack
from uace_service.backend import open_backend
from uace_service.settings import Settings
from uace_service.store.schema import migrate

for name in [name for name in os.environ if name.startswith("UACE_")]:
    del os.environ[name]
# What `uace explain` keeps must not land in the developer's cache folder, but models need fetching only once.
os.environ |= {"HF_HOME": HF_HOME, "XDG_CACHE_HOME": tempfile.mkdtemp(prefix="uace-user-cache-")}
atexit.register(shutil.rmtree, os.environ["XDG_CACHE_HOME"], ignore_errors=True)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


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


@pytest.fixture(scope="session")
def scene_files():
    """Forty of the demo's scenes, as PNG bytes by name."""
    from uace_workers.demo import scenes

    drawn, images = scenes.generate(40, seed=7)
    return {f"{scene.shape}/{at:02}.png": encoded(images[at]) for at, scene in enumerate(drawn)}


@pytest.fixture(scope="session")
def tiny_model():
    """A three-class `TINY_MODEL` with random weights in every layer."""
    import timm
    import torch

    torch.manual_seed(0)
    return timm.create_model("test_resnet", num_classes=3, zero_init_last=False).eval()


@pytest.fixture(scope="session")
def tiny_checkpoint(tiny_model):
    import safetensors.torch

    return safetensors.torch.save(tiny_model.state_dict())
