"""What feeds a GPU, as far as it can be seen without one."""

import uuid
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from onnxruntime.capi.onnxruntime_pybind11_state import RuntimeException
from PIL import Image

from benchmarks.servers import until
from tests.support.classifiers import load
from uace import UaceError
from uace.networks.classifiers.classifier import TorchNetwork
from uace.networks.device_errors import machines_fault
from uace.networks.devices import Batches, choose_device, claim_first_free
from uace.networks.images import prefetch
from uace.networks.images.two_steps import split
from uace.settings import Settings


def test_a_batch_is_halved_until_it_fits():
    sizes = []

    def network(batch):
        sizes.append(len(batch))
        if len(batch) > room:
            raise torch.OutOfMemoryError
        return {"doubled": 2 * batch}

    run, inputs, room = Batches(network, 16), torch.arange(10.0).unbind(), 4
    np.testing.assert_array_equal(run(inputs)["doubled"], 2 * np.arange(10))
    run(inputs[:4])
    assert sizes == [10, 5, 3, 3, 3, 1, 3, 1]
    room = 0
    with pytest.raises(torch.OutOfMemoryError):
        run(inputs)


@pytest.mark.parametrize(
    ("message", "code"),
    [
        ("CUDA error: out of memory", "out_of_memory"),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "out_of_memory"),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR", "device_unavailable"),
        ("The NVIDIA driver on your system is too old (found version 12040)", "device_unavailable"),
        ("mat1 and mat2 shapes cannot be multiplied", "invalid_model"),
    ],
)
def test_a_failing_gpu_is_not_blamed_on_the_model(tiny_checkpoint, message, code):
    def network(batch):
        raise RuntimeError(message)

    with pytest.raises((UaceError, RuntimeError)) as caught:
        replace(load(tiny_checkpoint), network=network).try_out()
    assert (machines_fault(caught.value) or caught.value).code == code


def test_each_claim_gets_its_own_name_until_none_is_left():
    names = [uuid.uuid4().hex for _ in range(3)]
    assert [claim_first_free(names) for _ in range(4)] == [0, 1, 2, 0]


def test_a_model_that_cannot_take_channels_last_still_runs():
    class Viewing(torch.nn.Sequential):
        def forward(self, batch):
            return self[1](self[0](batch).view(len(batch), -1))

    model, batch = Viewing(torch.nn.Conv2d(3, 4, 3), torch.nn.Linear(16, 2)), torch.randn(5, 3, 4, 4)
    expected = model(batch).detach()
    torch.testing.assert_close(TorchNetwork(model, torch.device("cpu"))(batch)[1], expected)


@pytest.mark.parametrize(("cores", "on_cpu", "ahead"), [(2, True, 4), (8, True, 9), (2, False, 9)])
def test_rows_come_in_order_with_few_decoded_ahead(monkeypatch, cores, on_cpu, ahead):
    monkeypatch.setattr(prefetch, "cpu_count", lambda: cores)
    begun = []
    rows = prefetch.in_order(range(30), lambda row: begun.append(row) or -row, 4, networks_on_cpu=on_cpu)
    assert next(rows) == 0
    until(lambda: len(begun) == ahead, 10)
    assert list(rows) == [-row for row in range(1, 30)]


@pytest.mark.parametrize("channels", [1, 3])
def test_preprocessing_in_two_steps_changes_no_bit(channels):
    transform = timm.data.create_transform((channels, 24, 24), mean=[0.4] * channels, std=[0.2] * channels)
    noise = np.random.default_rng(0).integers(256, size=(40, 50, 3), dtype=np.uint8)
    picture, steps = Image.fromarray(noise).convert("RGB" if channels == 3 else "L"), split(transform)
    assert steps.first(picture).dtype == torch.uint8
    assert torch.equal(steps.second(steps.first(picture)[None])[0], transform(picture))


def test_onnx_runtimes_lack_of_memory_is_recognised():
    error = RuntimeException("BFCArena::AllocateRawInternal Failed to allocate memory for requested buffer of size 9")
    assert machines_fault(error).code == "out_of_memory"


def test_a_card_that_cannot_be_used_is_named(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert (choose_device(Settings()).type, "driver is too old" in caplog.text) == ("cpu", True)
    with pytest.raises(UaceError, match="driver is too old"):
        choose_device(Settings(device="cuda"))
