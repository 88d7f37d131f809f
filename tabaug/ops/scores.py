"""How much attention each column receives."""

import torch
from torch import Tensor

from tabaug.ops import checks
from tabaug.ops.dispatch import define, fastest_backend

_SMALLEST_SCALE = torch.finfo(torch.float32).tiny
FEW_ROWS = 3000  # For these, the reference's one launch from C++ is quicker than ours.
LONE_ROWS, WIDE_TOKENS = 2, (128, 1024)  # A Triton program owns a row, so these leave a GPU idle.


def _empty_scores(source: Tensor, skip: int) -> Tensor:
    return source.new_empty((source.shape[0], source.shape[2] - skip), dtype=torch.float32)


_feature_scores = define(
    "feature_scores(Tensor attention, SymInt skip, str backend) -> Tensor",
    fake=lambda attention, skip, backend: _empty_scores(attention, skip),
)
_feature_scores_qk = define(
    "feature_scores_qk(Tensor q, Tensor k, SymInt skip, float scale, str backend) -> Tensor",
    fake=lambda q, k, skip, *_: _empty_scores(k, skip),
)


def check_attention(attention: Tensor, device: torch.device | None = None) -> Tensor:
    checks.tensor("attention", attention, "BHTT", checks.FLOATS, device)
    checks.size("attention", attention, 3, attention.shape[2], "as many keys as queries")
    checks.not_empty("attention", attention)
    return checks.no_grad(attention)


def check_qk(
    q: Tensor, k: Tensor, scale: float | None, device: torch.device | None = None
) -> tuple[Tensor, Tensor, float]:
    checks.tensor("q", q, "BHQD", checks.FLOATS, device)
    checks.tensor("k", k, "BHTD", (q.dtype,), q.device)
    (rows, heads, queries, width), shape = q.shape, k.shape
    if shape != (rows, heads, shape[2], width) or shape[2] < queries:
        raise ValueError(
            f"k must have the shape of q, {list(q.shape)}, or else more tokens, not {list(shape)}"
        )
    checks.not_empty("q", q)
    scale = width**-0.5 if scale is None else checks.number("scale", scale)
    q, k = checks.no_grad(q), checks.no_grad(k)
    # The kernels find the largest product before they scale it, so their scale is positive.
    if abs(scale) < _SMALLEST_SCALE:
        return q * 0, k, 1.0
    return (q, k, scale) if scale > 0 else (-q, k, -scale)


def feature_scores(attention: Tensor, *, skip: int = 0, backend: str = "auto") -> Tensor:
    """Attention [B, H, T, T] averaged over heads and queries: [B, T - skip] in fp32.

    The first `skip` tokens, such as [CLS], count neither as queries nor as keys.

    >>> feature_scores(torch.tensor([[[[0.75, 0.25], [0.25, 0.75]]]]))
    tensor([[0.5000, 0.5000]])
    """
    attention = check_attention(attention)
    skip = checks.integer("skip", skip, 0, attention.shape[2] - 1)
    is_small = attention.shape[0] <= FEW_ROWS and attention.dtype == torch.float32
    return _feature_scores(attention, skip, fastest_backend(backend, attention.device, is_small))


def feature_scores_qk(
    q: Tensor, k: Tensor, *, skip: int = 0, scale: float | None = None, backend: str = "auto"
) -> Tensor:
    """`feature_scores` of softmax(scale * q @ k.mT), which is never stored.

    `k` is [B, H, T, D], and `scale` is 1 / sqrt(D) by default. `q` has that shape, or fewer
    queries, such as [CLS] alone. Then `skip` leaves out only keys, and every query counts.
    """
    q, k, scale = check_qk(q, k, scale)
    skip = checks.integer("skip", skip, 0, k.shape[2] - 1)
    is_lone = q.shape[0] <= LONE_ROWS and WIDE_TOKENS[0] < q.shape[2] <= WIDE_TOKENS[1]
    return _feature_scores_qk(q, k, skip, scale, fastest_backend(backend, q.device, is_lone))
