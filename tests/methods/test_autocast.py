"""A caller's autocast caches the cast of each weight, also in AGATa's `no_grad` scoring pass."""

import pytest
import torch

from tabaug.methods import Agata
from tabaug.nn import Layout, Transformer


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_autocast_cache_loses_no_gradient(monkeypatch, device, dtype, backend):
    monkeypatch.setattr(Transformer, "is_launch_bound", lambda self, n_rows: True)  # As on a GPU.
    backbone = Transformer(Layout(n_numeric=5), d_model=16, n_heads=2, backend=backend)
    method, x = Agata(backbone, backend=backend).to(device), torch.randn(32, 5, device=device)

    def compute_gradients(cache_enabled):
        torch.manual_seed(0)
        with torch.autocast(device, dtype, cache_enabled=cache_enabled):
            loss = method(x)
        return torch.autograd.grad(loss, list(method.parameters()), materialize_grads=True)

    torch.testing.assert_close(compute_gradients(True), compute_gradients(False))
