import math
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from tabaug import ops

fused = pytest.mark.parametrize("backend", ["native", "triton"], indirect=True)


def test_info_nce_is_cross_entropy_on_cosines(backend, randn):
    anchors, positives = randn(5, 7), randn(9, 7)
    logits = F.cosine_similarity(anchors[:, None], positives, dim=-1) / 0.3
    expected = -logits.log_softmax(1).diagonal(2).mean()
    found = ops.info_nce(anchors, positives, temperature=0.3, offset=2, backend=backend)
    assert found.dtype == torch.float32 and found.item() == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("min_shared", [None, 0, 1, 4, 5])
def test_tabcontrast_follows_its_definition(backend, device, randn, min_shared):
    z, centers, labels = randn(9, 5), randn(4, 3, 5), torch.randint(3, (4, 9), device=device)

    def weight(a, b):
        return math.exp(F.cosine_similarity(a, b, dim=0) / 0.7)

    terms = []
    for i, row in enumerate(z):
        shared = (labels == labels[:, i, None]).sum(0)
        others = z[shared < (2 if min_shared is None else min_shared)]
        negatives = sum(weight(row, other) for other in others)
        positives = [weight(row, centers[s, label]) for s, label in enumerate(labels[:, i])]
        terms += [-math.log(p / (p + negatives)) for p in positives]
    found = ops.tabcontrast_loss(z, centers, labels, min_shared=min_shared, backend=backend)
    assert found.item() == pytest.approx(sum(terms) / len(terms), rel=1e-5)


@fused
@pytest.mark.parametrize("temperature", [0.7, 0.01])
@pytest.mark.parametrize(
    "rows, targets, offset, width",
    [(1, 1, 0, 1), (1, 3, 1, 2), (64, 64, 0, 16), (70, 131, 45, 96), (66, 66, 0, 200)],
)
def test_info_nce_gradients(
    backend, randn, assert_matches, rows, targets, offset, width, temperature
):
    options = {"temperature": temperature, "offset": offset, "tolerance": 1e-4, "backend": backend}
    assert_matches(ops.info_nce, randn(rows, width), randn(targets, width), **options)


@fused
@pytest.mark.parametrize("temperature", [0.7, 0.01])
@pytest.mark.parametrize(
    "rows, n_subsets, n_clusters, width",
    [
        (1, 1, 1, 1),
        (20, 4, 1, 8),
        (130, 3, 3, 128),
        (65, 10, 10, 24),
        (30, 17, 2, 130),
        (9, 1, 300, 3),
    ],
)
def test_tabcontrast_gradients(
    backend, device, randn, assert_matches, rows, n_subsets, n_clusters, width, temperature
):
    labels = torch.randint(n_clusters, (n_subsets, rows), device=device)
    inputs = randn(rows, width), randn(n_subsets, n_clusters, width), labels
    options = {"temperature": temperature, "tolerance": 1e-4, "backend": backend}
    assert_matches(ops.tabcontrast_loss, *inputs, **options)


def test_any_dtype_and_strides(backend, device, randn, dtype, scatter, assert_matches):
    z, centers = scatter(randn(12, 9).to(dtype)), scatter(randn(2, 3, 9))
    labels = scatter(torch.randint(3, (2, 12), device=device))
    assert_matches(ops.info_nce, z, scatter(randn(12, 9)), backend=backend)
    assert_matches(ops.tabcontrast_loss, z, centers, labels, backend=backend)


@fused
def test_close_and_collapsed_embeddings_keep_their_precision(backend, randn, assert_matches):
    spread, collapsed = randn(40, 32), randn(32) + 0.03 * randn(40, 32)
    for z, temperature in (spread, 0.1), (collapsed, 0.01):
        options = {"temperature": temperature, "tolerance": 1e-3, "backend": backend}
        assert_matches(ops.info_nce, z, z + 0.02 * randn(40, 32), **options)


def test_a_zero_fp16_embedding_has_no_gradient(backend, device, randn, differentiate):
    z, centers = randn(8, 16).half(), randn(2, 4, 16).half()
    z[0], centers[0, 0] = 0, 0
    labels = torch.arange(16, device=device).view(2, 8) % 4
    options = {"temperature": 0.01, "backend": backend}
    for loss, *grads in (
        differentiate(ops.info_nce, z, centers.flatten(0, 1), **options),
        differentiate(ops.tabcontrast_loss, z, centers, labels, **options),
    ):
        assert loss.isfinite() and not any(grad.view(8, 16)[0].any() for grad in grads)
        assert all(grad.isfinite().all() for grad in grads)


def test_the_lowest_temperature_stays_finite(backend, randn, differentiate):
    results = differentiate(ops.info_nce, *randn(2, 20, 8), temperature=1e-6, backend=backend)
    assert all(result.isfinite().all() for result in results)


def test_a_nan_embedding_shows_in_the_loss(backend, device, randn):
    z, labels = randn(6, 4), torch.arange(6, device=device)[None] % 2
    z[2, 1] = torch.nan
    assert ops.info_nce(z, randn(6, 4), backend=backend).isnan()
    assert ops.info_nce(randn(6, 4), z, backend=backend).isnan()
    assert ops.tabcontrast_loss(z, randn(1, 2, 4), labels, backend=backend).isnan()


def test_labels_are_clamped(backend, device, randn):
    z, centers = randn(4, 5), randn(1, 3, 5)
    wild = torch.tensor([[-9, 0, 2**32, 2]], device=device)
    losses = [
        ops.tabcontrast_loss(z, centers, v, backend=backend) for v in (wild, wild.clamp(0, 2))
    ]
    assert torch.equal(*losses)


def test_an_empty_batch_costs_nothing(backend, device, randn, differentiate):
    z, labels = randn(0, 4), torch.zeros(2, 0, dtype=torch.int64, device=device)
    for results in (
        differentiate(ops.info_nce, z, randn(3, 4), backend=backend),
        differentiate(ops.tabcontrast_loss, z, randn(2, 3, 4), labels, backend=backend),
    ):
        assert not any(result.any() for result in results)


@fused
def test_a_second_derivative_is_refused(backend, randn):
    z = randn(4, 3, requires_grad=True)
    with pytest.raises(RuntimeError, match="backend='reference'"):
        torch.autograd.grad(ops.info_nce(z, z, backend=backend), z, create_graph=True)


MEMORY = """
import resource, torch
from tabaug import ops
a, b = (torch.randn(32_768, 128, requires_grad=True) for _ in range(2))
ops.info_nce(a[:8], b[:8]).backward()
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
ops.info_nce(a, b).backward()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in KiB on Linux")
def test_info_nce_never_stores_its_logits():
    """They would take 4 GiB."""
    assert int(subprocess.check_output([sys.executable, "-c", MEMORY])) * 1024 < 256e6


@pytest.mark.parametrize("n_scored", [1, 50, 75])
def test_the_ranks_own_rows_add_up_to_the_whole_loss(backend, randn, device, n_scored):
    z, centers = randn(150, 20).requires_grad_(), randn(3, 4, 20).requires_grad_()
    labels = torch.randint(4, (3, 150), device=device)

    def with_gradients(loss):
        return loss, *torch.autograd.grad(loss, (z, centers))

    def own(start, backend):
        turned = z.roll(-start, 0), centers, labels.roll(-start, 1)
        return ops.tabcontrast_loss(*turned, n_scored=n_scored, backend=backend)

    parts = torch.stack([own(start, "reference") for start in range(0, 150, n_scored)])
    whole = ops.tabcontrast_loss(z, centers, labels, backend="reference")
    torch.testing.assert_close(with_gradients(parts.mean()), with_gradients(whole))
    found, expected = (with_gradients(own(0, name)) for name in (backend, "reference"))
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)
