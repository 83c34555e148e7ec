"""The processes that feed a GPU, with a network that only says that it is on one."""

import io
import multiprocessing
import os

import numpy as np
import pytest
import torch

from tests.support.samples import zipped
from uace import UaceError
from uace.inputs.archive import open_archive
from uace.networks.cache import Cache
from uace.networks.images import decoder_processes
from uace.networks.images.image_pass import LoadedReader, Reader, read_images
from uace_service.settings import ServiceSettings

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
SETTINGS = ServiceSettings(cache_bytes=0, batch_size=7)


def corner(image):
    return torch.tensor(np.array(image.resize((4, 4)))).flatten()


def read(files, prepare, processes, monkeypatch):
    monkeypatch.setattr(decoder_processes, "worth_starting", lambda _: processes)
    readers = [
        Reader("one", None, lambda: LoadedReader(prepare, lambda batch: {"one": batch}, "cuda:0")),
        Reader("two", None, lambda: LoadedReader(lambda _: {"by": torch.tensor(os.getpid())}, dict, "cuda:0")),
    ]
    with open_archive(io.BytesIO(zipped(files)), SETTINGS) as archive:
        return read_images(archive.images, readers, Cache("local", SETTINGS), SETTINGS)


def test_processes_give_what_threads_give(scene_files, monkeypatch):
    files = scene_files | {"damaged.png": b"no", "z/again.png": next(iter(scene_files.values()))}
    threads, forked = (read(files, corner, processes, monkeypatch) for processes in (0, 3))
    assert len(set(forked.arrays["by"]) - {os.getpid()}) == 3
    assert (forked.names, forked.unreadable, forked.duplicates) == (
        threads.names,
        threads.unreadable,
        threads.duplicates,
    )
    assert (len(forked.names), len(forked.unreadable), len(forked.duplicates)) == (40, 1, 1)
    for name in ("one", "pixels"):
        np.testing.assert_array_equal(forked.arrays[name], threads.arrays[name])
    assert not multiprocessing.active_children()


def test_an_error_keeps_its_code_and_leaves_no_process(scene_files, monkeypatch):
    def refuse(_):
        raise UaceError("invalid_model", "No.", "model")

    with pytest.raises(UaceError) as caught:
        read(scene_files, refuse, 3, monkeypatch)
    assert caught.value.code == "invalid_model"
    assert not multiprocessing.active_children()
