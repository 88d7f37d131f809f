"""A model predicts on the CPU only where its own device does not exist."""

import pytest
import torch

from tabaug import TabAugEncoder
from tabaug.estimators import base


@pytest.fixture
def encoder(table):
    return TabAugEncoder(method="scarf", d_model=8, pretrain_epochs=1, device="cpu").fit(table)


@pytest.fixture
def full_gpu(monkeypatch):
    """A machine with one GPU, on which every allocation fails."""

    def choose_device(name):
        if name != "cpu":
            raise ValueError(f"device={name!r} is not available: CUDA out of memory")
        return torch.device(name)

    monkeypatch.setattr(base, "choose_device", choose_device)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)


@pytest.mark.parametrize("device", ["cuda", "cuda:0", "auto"])
def test_error_of_an_existing_device_propagates(device, encoder, table, full_gpu):
    with pytest.raises(ValueError, match="out of memory"):
        encoder.set_params(device=device).transform(table)


@pytest.mark.parametrize("device", ["cuda:1", "xla"])
def test_absent_device_falls_back_to_the_cpu(device, encoder, table, full_gpu):
    assert encoder.set_params(device=device).transform(table).shape == (len(table), 8)
