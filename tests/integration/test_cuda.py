"""The CUDA path against the CPU. These tests need a GPU to themselves, and skip without one."""

import copy
import gc
from contextlib import contextmanager

import numpy as np
import pytest
import timm
import torch

import uace
from benchmarks.servers import until
from tests.support import attributing
from tests.support.classifiers import exported
from tests.support.samples import TINY_MODEL, encoded, lines, means, refusal, run, zipped
from tests.support.servers import Stack
from uace.demo import scenes
from uace.networks.classifiers.classifier import TorchNetwork
from uace.networks.devices import Batches, choose_device
from uace.networks.images import decoder_processes
from uace_service.settings import ServiceSettings

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
OPTIONS = {"model": TINY_MODEL, "encoder": "demo", "methods": ["bayes"]}


@pytest.fixture
def given(tiny_checkpoint, scene_files):
    return {"model": tiny_checkpoint, "dataset": zipped(scene_files), "concepts": lines(scenes.CONCEPTS)}


def gpu():
    return choose_device(ServiceSettings(device="cuda"))


def error(found, expected):
    return np.linalg.norm(np.subtract(found, expected)) / np.linalg.norm(expected)


def similarities(results):
    return [column for (kind, _), column in results.measurements.items() if kind == "similarity"]


@contextmanager
def only_free(size):
    """The card as it is when something else holds all the rest."""
    gc.collect()
    torch.cuda.empty_cache()
    ballast = torch.empty(torch.cuda.mem_get_info(gpu())[0] - size, dtype=torch.uint8, device=gpu())
    try:
        yield
    finally:
        del ballast
        torch.cuda.empty_cache()


@pytest.mark.parametrize(
    "name", ["resnet50", "vit_small_patch16_224", "convnext_tiny", "efficientnet_b0", "deit_tiny_distilled_patch16_224"]
)
def test_logits_keep_all_of_float32_even_where_tf32_is_the_default(name):
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
    torch.manual_seed(0)
    model, batch = timm.create_model(name, num_classes=16).eval(), torch.randn(8, 3, 224, 224)
    with torch.no_grad():
        expected = copy.deepcopy(model).double()(batch.double())
    assert error(TorchNetwork(model, gpu())(batch)[1].numpy(), expected.numpy()) < 2e-5


def test_a_job_gives_the_cpus_numbers(given):
    cpu, cuda = (run(OPTIONS, {"device": device}, **given) for device in ("cpu", "auto"))
    assert (cpu.summary.provenance.device, cuda.summary.provenance.device) == ("cpu", str(gpu()))
    np.testing.assert_allclose(similarities(cuda), similarities(cpu), atol=1e-5)
    assert error(means(cuda), means(cpu)) < 1e-3


def test_a_job_that_is_decoded_in_processes_gives_the_cpus_numbers(given):
    files = {f"{at}.png": encoded(image) for at, image in enumerate(scenes.generate(400, seed=1)[1])}
    if not decoder_processes.worth_starting(len(files)):
        pytest.skip("there are too few cores, or too little shared memory")
    cpu, cuda = (run(OPTIONS, {"device": device}, **given | {"dataset": zipped(files)}) for device in ("cpu", "auto"))
    assert error(means(cuda), means(cpu)) < 1e-3


def test_the_library_leaves_the_callers_model_and_flags_as_they_were(tiny_model, pictures):
    model, transform = copy.deepcopy(tiny_model).to(gpu()), timm.data.create_transform((3, 32, 32))
    given = {"concepts": list(scenes.CONCEPTS), "encoder": "demo", "options": {"methods": ["bayes"]}}
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
    with torch.autocast("cuda"):
        found = uace.explain(model=model, dataset=pictures, transform=transform, **given)
    assert torch.backends.cudnn.allow_tf32
    assert torch.backends.cuda.matmul.allow_tf32
    assert next(model.parameters()).is_cuda
    assert found.report.provenance.device == str(gpu())


def test_edits_give_the_cpus_numbers(given):
    options = OPTIONS | {"edits": [{"name": "text", "kind": "text", "text": "W", "size": 0.5}]}
    cpu, cuda = (run(options, {"device": device}, **given).measurements for device in ("cpu", "auto"))
    for field in ("effect", "control"):
        np.testing.assert_allclose(cuda["edit_effects", 0][field], cpu["edit_effects", 0][field], atol=1e-3)


def test_float16_is_near_float32(given):
    full, half = (run(OPTIONS, {"encoder_precision": precision}, **given) for precision in ("float32", "float16"))
    assert 1e-5 < np.abs(np.subtract(similarities(half), similarities(full))).max() < 5e-3
    np.testing.assert_array_equal(half.measurements["logit", 0], full.measurements["logit", 0])


def test_gradients_at_an_inner_layer_are_the_cpus(tiny_model):
    from uace.networks.classifiers.gradients import layer_and_gradient

    batch = torch.randn(8, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    cpu, cuda = (
        layer_and_gradient(TorchNetwork(copy.deepcopy(tiny_model), device), "layer2", batch, centre_logits=True)
        for device in (torch.device("cpu"), gpu())
    )
    for name in cpu:
        assert error(cuda[name].numpy(), cpu[name].numpy()) < 1e-4


@pytest.mark.parametrize(("method", "most"), [("exact", 1e-3), ("deep_shap", 1e-3), ("fast_shap", 0.1)])
def test_attributions_are_the_cpus(tiny_checkpoint, some_scenes, method, most):
    files = {"model": tiny_checkpoint, "dataset": zipped(some_scenes(0, 1)), "background": zipped(some_scenes(1, 40))}
    options = {"method": method, "training_budget": 512}
    cpu, cuda = (attributing.run(options, {"device": device, "cache_bytes": 0}, **files) for device in ("cpu", "cuda"))
    assert cuda.provenance.device == str(gpu())
    assert error(cuda.images[0].classes[0].values, cpu.images[0].classes[0].values) < most


def test_onnx_names_the_device_that_it_ran_on(tiny_model, given):
    import onnxruntime

    on_gpu = "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    files = {"model": exported(tiny_model), "dataset": given["dataset"]}
    report = attributing.run({"grid": [1, 2]}, {"device": "cuda", "cache_bytes": 0}, **files)
    assert report.provenance.device == (str(gpu()) if on_gpu else "cpu")


def test_a_full_card_halves_the_batch_and_changes_no_number():
    torch.manual_seed(0)
    network, inputs, sizes = TorchNetwork(timm.create_model("resnet50"), gpu()), torch.randn(128, 3, 224, 224), []

    def logits(batch):
        sizes.append(len(batch))
        return {"logits": network(batch)[1]}

    expected = Batches(logits, 128)(inputs.unbind())["logits"]
    with only_free(500 << 20):
        found = Batches(logits, 128)(inputs.unbind())["logits"]
    assert sizes[:3] == [128, 128, 64]
    assert error(found, expected) < 1e-5


def test_a_gpu_that_is_not_there_is_named(given):
    absent = {"device": f"cuda:{torch.cuda.device_count()}"}
    assert refusal(run, OPTIONS, absent, **given).code == "device_unavailable"


@pytest.mark.parametrize("megabytes", [100, 700])
def test_a_worker_outlives_a_card_that_another_process_has_filled(tmp_path, given, megabytes):
    """CUDA, cuBLAS and cuDNN each fail in a way of their own, by how little is left."""
    with Stack(tmp_path, device=str(gpu()), cache_bytes=0) as stack:
        stack.start()
        with only_free(megabytes << 20):
            job = stack.wait(stack.submit(OPTIONS, **given))
        print(megabytes, job["status"], job["error"])
        assert job["status"] == "succeeded" or job["error"]["code"] in ("out_of_memory", "device_unavailable")
        assert megabytes > 100 or job["status"] == "failed"
        assert stack.report(stack.submit(OPTIONS, **given))["provenance"]["device"].startswith("cuda")


def test_an_idle_worker_gives_back_what_its_batches_took(tmp_path, given):
    options = OPTIONS | {"model": TINY_MODEL | {"preprocess": {"size": 1536}}}  # Its batches take several gigabytes.
    with Stack(tmp_path, device=str(gpu()), cache_bytes=0) as stack:
        free = torch.cuda.mem_get_info(gpu())[0]
        stack.start().report(stack.submit(options, **given))
        assert stack.children()
        assert until(lambda: free - torch.cuda.mem_get_info(gpu())[0] < 1.5e9, 10)
