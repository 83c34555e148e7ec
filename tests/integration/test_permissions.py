"""Other users of the machine can read none of our data."""

import io
import os
import stat

import pytest

import uace
from benchmarks.servers import UACE
from tests.support.samples import TINY_MODEL, finish, parts, zipped
from tests.support.servers import call
from uace.storage.blobs import open_blobs
from uace_service.backend import open_backend
from uace_service.settings import ServiceSettings
from uace_service.store.schema import migrate


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def modes(folder):
    return {path.name: mode(path) for path in folder.iterdir()}


def use(**settings):
    """Store a job, and return the backend while its connections are open."""
    backend = open_backend(ServiceSettings(**settings))
    migrate(backend.db)
    backend.broker.declare()
    finish(backend, **parts())
    return backend


PRIVATE = {"files": 0o700} | dict.fromkeys(["uace.db", "uace.db-wal", "uace.db-shm", "broker.db"], 0o600)


def test_a_new_data_folder_is_private_and_an_existing_one_becomes_so(tmp_path):
    folder = tmp_path / "data"
    backend = use(data_dir=folder)
    assert (mode(folder), modes(folder)) == (0o700, PRIVATE)

    for path in (folder, *folder.iterdir()):
        path.chmod(0o755 if path.is_dir() else 0o644)
    assert call([*UACE, "check", "--data-dir=data"], tmp_path).returncode == 0
    assert (mode(folder), modes(folder)) == (0o700, PRIVATE)
    backend.db.dispose()


@pytest.mark.parametrize(("folder_mode", "others"), [(0o775, {"notes.txt": 0o644}), (0o1777, {})])
def test_in_a_folder_that_is_not_ours_alone_only_our_files_are_closed(tmp_path, folder_mode, others):
    tmp_path.chmod(folder_mode)
    for name in others:
        (tmp_path / name).touch()
    backend = use(data_dir=tmp_path)
    assert (mode(tmp_path), modes(tmp_path)) == (folder_mode, PRIVATE | others)
    backend.db.dispose()


def test_a_database_and_a_storage_folder_named_by_url_are_private(tmp_path):
    tmp_path.chmod(0o755)
    (tmp_path / "notes.txt").touch()
    backend = use(data_dir=tmp_path / "data", database_url=f"sqlite:///{tmp_path}/my.db", storage_url=str(tmp_path))
    found = modes(tmp_path)
    assert [found[name] for name in ("my.db", "my.db-wal", "artifacts", "incoming")] == [0o600, 0o600, 0o700, 0o700]
    assert mode(tmp_path) == 0o755
    backend.db.dispose()


def test_a_volume_that_is_shared_with_a_group_stays_open_to_that_group_alone(tmp_path):
    tmp_path.chmod(0o2775)
    (tmp_path / "lost+found").mkdir()
    os.umask(0o002)
    open_blobs(ServiceSettings(data_dir=tmp_path)).put("artifacts/ann/a", io.BytesIO(b"images"))
    path = tmp_path / "files/artifacts/ann/a"
    assert [mode(one) for one in (tmp_path, tmp_path / "files", path.parent, path)] == [0o2775, 0o2770, 0o2775, 0o640]


def test_what_another_user_owns_is_left_as_it_is(tmp_path, monkeypatch):
    (tmp_path / "files").mkdir()
    tmp_path.chmod(0o775)
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    open_blobs(ServiceSettings(data_dir=tmp_path)).check()
    assert (mode(tmp_path), mode(tmp_path / "files")) == (0o775, 0o755)


def test_the_users_cache_is_private_and_shared_by_the_library_and_the_command(
    tmp_path, monkeypatch, some_scenes, tiny_checkpoint
):
    cache = tmp_path / "home"
    (cache / "another-program").mkdir(parents=True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    files = {"model": tiny_checkpoint, "dataset": zipped(some_scenes(0, 20)), "concepts": b"red"}
    for part, content in files.items():
        (tmp_path / part).write_bytes(content)
    options = uace.Options.parse({"model": TINY_MODEL, "encoder": "demo"})
    uace.explain(**{part: tmp_path / part for part in files}, options=options).save(tmp_path / "saved.json")
    expected = {"another-program": 0o755, "uace": 0o700}
    assert (mode(cache), modes(cache)) == (0o755, expected)

    (cache / "uace").chmod(0o755)
    flags = [*(f"--{part}={part}" for part in files), "--options", options.model_dump_json(exclude_unset=True)]
    done = call([*UACE, "explain", *flags], tmp_path, UACE_API_KEY="the key of another service")
    assert done.returncode == 0, done.stderr
    report = uace.Report.model_validate_json((tmp_path / "report.json").read_bytes())
    assert report.provenance.cache["image_embeddings"].hits == 20
    assert (mode(cache), modes(cache)) == (0o755, expected)
    assert [mode(tmp_path / name) for name in ("saved.json", "report.json")] == [0o644, 0o644]
