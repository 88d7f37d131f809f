"""Offsets past 2^31, on views of a sparse file, of which only a few pages are ever touched."""

import sys

import pytest
import torch
from torch.testing import assert_close

from tabaug import ops

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files")
FAR = 2**30 + 64  # fits an int32, though twice it does not


def kmeans(x, **options):
    return ops.subset_kmeans(x, torch.tensor([[0, 2]]), 2, seed=0, **options)


def tabcontrast(centers, **options):
    return ops.tabcontrast_loss(centers[0], centers, torch.arange(9).view(3, 3) % 3, **options)


CASES = {  # an op on one tensor, and its dimensions
    "scores": (ops.feature_scores, 4),
    "scores_qk": (lambda q, **kw: ops.feature_scores_qk(q, q, **kw), 4),
    "augment": (lambda x, **kw: ops.augment(x, x, mode="shuffle", seed=0, **kw), 2),
    "kmeans": (kmeans, 2),
    "info_nce": (lambda z, **kw: ops.info_nce(z, z, **kw), 2),
    "tabcontrast": (tabcontrast, 3),
    "attention": (lambda qkv, **kw: ops.attention(qkv[:, :, :, :1], **kw), 5),
    "reglu": (lambda x, **kw: ops.reglu(x[:, :2], **kw), 2),
}


@pytest.mark.parametrize("backend", ["native", "triton"], indirect=True)
@pytest.mark.parametrize("op, ndim", CASES.values(), ids=CASES)
def test_a_far_stride_in_any_dimension(backend, device, tmp_path, op, ndim):
    if device != "cpu":
        pytest.skip("test_gpu.py has whole tensors of this size")
    path = tmp_path / "sparse"
    room = torch.from_file(str(path), shared=True, size=2 * FAR + 3**ndim, dtype=torch.float16)
    path.unlink()
    dense = torch.randn((3,) * ndim).half()
    expected = op(dense, backend=backend)
    for dim in range(ndim):
        strides = [FAR if d == dim else step for d, step in enumerate(dense.stride())]
        assert_close(
            op(room.as_strided(dense.shape, strides).copy_(dense), backend=backend), expected
        )
