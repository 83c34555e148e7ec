"""What feeds a GPU, as far as it can be seen without one."""

import uuid

import numpy as np
import pytest
import torch

from workers.activations.classifier import TorchNetwork
from workers.activations.devices import Batches, claim_first_free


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
