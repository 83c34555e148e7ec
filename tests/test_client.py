"""The Python client, and the writer of activations files."""

import io
import os
import subprocess
import sys

import httpx
import numpy as np
import pandas
import pytest
import torch
from torch import nn
from torchvision import datasets, transforms

from tests.samples import CONCEPTS, TINY_MODEL, parts, planted, refusal, run
from uace import Client, Rule, write_activations


@pytest.fixture
def pictures(tmp_path, scene_files):
    for name, content in scene_files.items():
        (tmp_path / "pictures" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "pictures" / name).write_bytes(content)
    return tmp_path / "pictures"


@pytest.fixture
def requests(monkeypatch):
    """Each request's method and size. A function in `faults` meets the next answer to a POST."""

    class Seen(list):
        faults = []  # noqa: RUF012

    seen, send = Seen(), httpx.HTTPTransport.handle_request

    def handle(transport, request):
        seen.append((request.method, int(request.headers.get("content-length", 0))))
        response = send(transport, request)
        return seen.faults.pop()(response) if request.method == "POST" and seen.faults else response

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", handle)
    return seen


def test_a_folder_is_sent_once_whatever_its_dates(embedded, pictures, tiny_checkpoint, tmp_path, requests):
    (tmp_path / "model").write_bytes(tiny_checkpoint)
    given = {"model": tmp_path / "model", "dataset": pictures, "options": {"model": TINY_MODEL, "encoder": "demo"}}
    with Client(embedded.url) as client:
        first = client.submit(**given, concepts=["red", "dots, or spots"])
        for path in pictures.rglob("*"):
            os.utime(path, (0, 0))
        second = client.submit(**given, concepts=["red", "blue"])
        sizes, stages = [size for method, size in requests if method == "POST"], []
        assert sizes[0] > sum(path.stat().st_size for path in pictures.rglob("*.png")) > 1000 > sizes[1]
        client.wait(second.id, on_progress=lambda job: stages.append(job.progress.stage))
        reports = [client.report(client.wait(job.id).id) for job in (first, second)]
    assert stages
    assert reports[0].provenance.inputs["dataset"] == reports[1].provenance.inputs["dataset"]
    assert [concept.name for concept in reports[0].concepts] == ["red", "dots, or spots"]
    assert reports[1].provenance.images.used == 40


def test_a_lost_answer_is_retried_and_makes_no_second_job(embedded, tmp_path, requests):
    def lose(response):
        response.close()
        raise httpx.ReadError("lost")

    (tmp_path / "a.npz").write_bytes(parts(planted(seed=11))["activations"])
    requests.faults[:] = [lose, lambda response: response.close() or httpx.Response(503, headers={"Retry-After": "0"})]
    with Client(embedded.url) as client:
        job = client.submit(activations=tmp_path / "a.npz", concepts=CONCEPTS, options={"tags": {"lost": "yes"}})
        assert [method for method, _ in requests].count("POST") == 3
        assert [listed.id for listed in client.jobs(tags="lost=yes")] == [job.id]
        client.wait(job.id)
        frame = client.report(job.id, top="all").to_dataframe()
        from_csv = pandas.read_csv(io.BytesIO(client.export(job.id, "csv")))
        pandas.testing.assert_frame_equal(frame, from_csv, check_dtype=False)
        assert frame[frame["rank"] == 1].concept.tolist() == CONCEPTS[:3]
        rule = Rule.model_validate({"class": "plane", "concept": "wing", "expect": "positive"})
        assert client.gate(job.id, [rule]).verdict == "pass"
        assert refusal(client.get, "").code == refusal(client.get, "../artifacts").code == "not_found"


def test_the_client_and_the_command_import_only_their_four_libraries():
    script = "import sys, uace, uace.cli; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {"httpx", "pydantic", "typer", "rich"} <= set(loaded)
    assert not {"torch", "numpy", "pandas", "fastapi", "sqlalchemy", "uace_service", "uace_workers"} & set(loaded)


def custom_model(*ending):
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(3072, 8), nn.Dropout(), nn.Tanh(), nn.Linear(8, 3), *ending)


def test_activations_from_any_model_and_loader(pictures, tmp_path):
    folder, model = datasets.ImageFolder(pictures, transforms.ToTensor()), custom_model()
    write_activations(tmp_path / "out", model, torch.utils.data.DataLoader(folder, 16), class_names=list("abc"))
    assert model.training
    assert not any(module._forward_hooks for module in model.modules())
    arrays, pixels = np.load(tmp_path / "out"), torch.stack([image for image, _ in folder])
    with torch.no_grad():
        np.testing.assert_allclose(arrays["features"], model.eval()[:4](pixels), atol=1e-5)
        np.testing.assert_allclose(arrays["logits"], model(pixels), atol=1e-5)
    assert [str(pictures / name) for name in arrays["images"]] == [path for path, _ in folder.samples]
    marks = "image,red\n" + "".join(f"{name},{at % 2}\n" for at, name in enumerate(arrays["images"]))
    given = {"activations": (tmp_path / "out").read_bytes(), "concepts": b"red", "annotations": marks.encode()}
    assert run({"methods": ["tcav"]}, **given).summary.classes == dict(enumerate("abc"))


def test_the_writer_refuses_what_would_give_wrong_rows(pictures, tmp_path):
    folder, batches = datasets.ImageFolder(pictures, transforms.ToTensor()), [torch.rand(6, 3, 32, 32)]

    class Iterable(list):
        """Indexed, though it can be iterated too."""

    shuffled = torch.utils.data.DataLoader(Iterable(batches[0]), 2, shuffle=True)
    for model, loader, more, words in [
        (custom_model(), shuffled, {"images": list("abcdef")}, "shuffle"),
        (custom_model(), torch.utils.data.DataLoader(folder, 16, shuffle=True), {}, "shuffle"),
        (custom_model(nn.Softmax(1)), batches, {}, "softmax"),
        (custom_model(nn.ReLU(inplace=True)), batches, {}, "last Linear"),
        (custom_model(), batches, {"images": ["one.png"]}, "1 `images`"),
        (custom_model(), [], {}, "no batch"),
    ]:
        assert words in refusal(write_activations, tmp_path / "out", model, loader, **more).detail
    assert not (tmp_path / "out").exists()
    model = custom_model(nn.Softmax(1)).eval()
    write_activations(tmp_path / "out", model, batches, head=model[4])
    np.testing.assert_allclose(np.load(tmp_path / "out")["logits"], model[:5](batches[0]).detach(), atol=1e-6)
