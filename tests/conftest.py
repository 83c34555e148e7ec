import atexit
import os
import shutil
import tempfile

import pytest
from huggingface_hub.constants import HF_HOME
from hypothesis import HealthCheck, settings

from benchmarks.servers import NotInstalledError, Postgres
from tests.support.samples import encoded
from tests.support.servers import Stack, unavailable

for name in [name for name in os.environ if name.startswith("UACE_")]:
    del os.environ[name]
# What `uace explain` keeps must not land in the developer's cache folder, but models need fetching only once.
os.environ |= {"HF_HOME": HF_HOME, "XDG_CACHE_HOME": tempfile.mkdtemp(prefix="uace-user-cache-")}
# Making subject masks downloads a network. The tests that are about it turn it on.
os.environ["UACE_MASK_MODEL"] = "none"
atexit.register(shutil.rmtree, os.environ["XDG_CACHE_HOME"], ignore_errors=True)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def scene_files():
    """Forty of the demo's scenes, as PNG bytes by name."""
    from uace.demo import scenes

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


@pytest.fixture
def some_scenes(scene_files):
    return lambda start, end: dict(list(scene_files.items())[start:end])


@pytest.fixture
def pictures(tmp_path, scene_files):
    for name, content in scene_files.items():
        (tmp_path / "pictures" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "pictures" / name).write_bytes(content)
    return tmp_path / "pictures"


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


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "integration":
            item.add_marker("integration")
