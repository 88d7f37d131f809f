import pytest
import torch
from torch.testing import assert_close

from tabaug import ops

# rows, heads, tokens, head width, skip
SHAPES = [
    (1, 1, 1, 1, 0),
    (3, 2, 15, 24, 1),
    (2, 3, 33, 5, 4),
    (1, 2, 94, 70, 1),
    (1, 1, 140, 8, 9),
]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_scores_are_the_attention_a_column_receives(backend, randn, dtype, shape):
    rows, heads, tokens, width, skip = shape
    q, k = randn(tokens, rows, 2, heads, width).to(dtype).permute(2, 1, 3, 0, 4)
    weights = (q.double() @ k.double().mT * width**-0.5).softmax(-1)
    found = ops.feature_scores_qk(q, k, skip=skip, backend=backend)
    assert_close(found, weights[:, :, skip:, skip:].mean((1, 2)).float(), rtol=1e-4, atol=0)

    stored = weights.to(dtype)
    found = ops.feature_scores(stored, skip=skip, backend=backend)
    assert_close(found, stored[:, :, skip:, skip:].float().mean((1, 2)), rtol=1e-5, atol=0)


@pytest.mark.parametrize("scale", [-0.5, 0.0, 4.0])
def test_any_strides_and_scale(backend, randn, scatter, scale):
    q, k = randn(2, 3, 2, 7, 5)
    weights = (q @ k.mT * scale).softmax(-1)
    expected = weights[:, :, 1:, 1:].mean((1, 2))
    assert_close(ops.feature_scores(scatter(weights), skip=1, backend=backend), expected)
    assert_close(
        ops.feature_scores_qk(scatter(q), k, skip=1, scale=scale, backend=backend), expected
    )


def test_skipped_tokens_stay_out_of_the_sums(backend, randn):
    attention = randn(2, 2, 6, 6)
    attention[:, :, 0], attention[..., 0] = torch.nan, torch.inf
    found = ops.feature_scores(attention, skip=1, backend=backend)
    assert_close(found, attention[:, :, 1:, 1:].mean((1, 2)))


def test_empty_batch_and_no_gradient(backend, randn):
    q = randn(0, 2, 4, 4, requires_grad=True)
    for found in (
        ops.feature_scores(q, backend=backend),
        ops.feature_scores_qk(q, q, backend=backend),
    ):
        assert found.shape == (0, 4) and not found.requires_grad
