"""The writer of activations files."""

import numpy as np
import torch
from torch import nn
from torchvision import datasets, transforms

from tests.support.samples import refusal, run
from uace import write_activations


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
