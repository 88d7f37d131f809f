"""Corrupts the lowest-scoring cells of each row."""

import math
from typing import Any, TypedDict, Unpack

import torch
from torch import Tensor

from tabaug.backends.codes import Mode
from tabaug.ops import checks
from tabaug.ops.dispatch import define, load, resolve_backend
from tabaug.ops.random import Seed, seed_tensor
from tabaug.ops.scores import check_attention, check_qk

MODES = {mode.name.lower(): mode.value for mode in Mode}
MAX_ROWS = 2**32 - 1  # a row is one word of Philox's counter
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Options(TypedDict, total=False):
    """The keywords of `augment`."""

    ratio: float
    mode: str
    fill: float | Tensor
    donors: Tensor | None
    reverse: bool
    inplace: bool
    seed: Seed
    backend: str


def _shares_memory(a: Tensor, b: Tensor) -> bool:
    (a_start, a_size), (b_start, b_size) = (
        (storage.data_ptr(), storage.nbytes())
        for storage in (a.untyped_storage(), b.untyped_storage())
    )
    return a_start < b_start + b_size and b_start < a_start + a_size


def _cells_overlap(x: Tensor) -> bool:
    """Whether going some rows down leads to the same address as going some columns across."""
    (rows, columns), (down, across) = x.shape, x.stride()
    if x.numel() <= 1 or down >= columns * across > 0 or across >= rows * down > 0:
        return False
    unit, rest = down, across
    while rest:  # `math.gcd` does not take the symbolic strides of torch.compile
        unit, rest = rest, unit % rest
    return unit == 0 or (across // unit < rows and down // unit < columns)


def _run(x: Tensor, out: Tensor, *args: Any) -> Tensor:
    *selection, mode, fill, fill_value, donors, seed, backend = args
    function = load(backend).corrupt
    if not x.numel():
        return x.new_empty(x.shape, dtype=torch.bool)
    pool = x if donors is None else donors
    if out is x:  # whatever is read from the memory being written needs a snapshot
        if mode != Mode.MASK and _shares_memory(pool, x):
            pool = pool.clone()
        if fill is not None and _shares_memory(fill, x):
            fill = fill.clone()
        if selection[0] is not None and _shares_memory(selection[0], x):
            selection[0] = selection[0].clone()
    if x.dtype != torch.float32:  # which every back end moves bit for bit as it is
        x, out, fill, pool = (t.view(_BITS[x.element_size()]) for t in (x, out, fill, pool))
    fill = fill_value if fill is None else fill
    return function(x, out, *selection, mode, fill, pool, donors is None, seed)


def _run_copy(x: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    view = torch.empty_like(x, memory_format=torch.contiguous_format)
    return view, _run(x, view, *args)


def _run_inplace(x: Tensor, *args: Any) -> Tensor:
    torch.autograd.graph.increment_version(x)
    return _run(x, x, *args)


# An argument called `mode` would collide with one of torch.compile's own, for the in-place op.
_ARGUMENTS = (
    "Tensor? scores, Tensor? attention, Tensor? q, Tensor? k, float scale, SymInt count, "
    "bool reverse, int mode_code, Tensor? fill, float fill_value, Tensor? donors, Tensor seed, "
    "str backend"
)
_corrupt_copy = define(
    f"corrupt(Tensor x, {_ARGUMENTS}) -> (Tensor, Tensor)",
    fake=lambda x, *_: (x.new_empty(x.shape), x.new_empty(x.shape, dtype=torch.bool)),
    run=_run_copy,
)
_corrupt_inplace = define(
    f"corrupt_inplace(Tensor(a!) x, {_ARGUMENTS}) -> Tensor",
    fake=lambda x, *_: x.new_empty(x.shape, dtype=torch.bool),
    run=_run_inplace,
)


def _check_x(x: Tensor) -> torch.device:
    checks.tensor("x", x, "BF")
    if x.requires_grad:
        raise ValueError("x requires grad, but corruption has no gradient: pass x.detach()")
    if x.element_size() not in _BITS:
        raise TypeError(f"x must have at most 8 bytes a value, not dtype {x.dtype}")
    if x.shape[0] > MAX_ROWS:
        raise ValueError(f"x may have at most {MAX_ROWS} rows, not {x.shape[0]}")
    return x.device


def _check_tokens(name: str, source: Tensor, x: Tensor) -> None:
    if source.shape[2] < x.shape[1]:
        raise ValueError(
            f"{name} needs a token for each of x's {x.shape[1]} columns, "
            f"but its shape is {list(source.shape)}"
        )


def _fill(fill: float | Tensor, x: Tensor, device: torch.device) -> tuple[Tensor | None, float]:
    """A tensor [F], or else a number for an fp32 `x`, which saves a GPU the launch that fills one."""
    if not isinstance(fill, Tensor):
        fits = type(fill) in (int, float) and not 1e38 < abs(fill) < math.inf
        if fits and x.dtype == torch.float32:
            return None, float(fill)
        try:
            return x.new_full((x.shape[1],), fill), 0.0
        except (TypeError, RuntimeError, OverflowError) as error:
            raise ValueError(f"fill must be a tensor or a {x.dtype} value, not {fill!r}") from error
    checks.tensor("fill", fill, "F" if fill.ndim else "", device=device)
    if fill.ndim:
        checks.size("fill", fill, 0, x.shape[1], "the columns of x")
    return fill.detach().to(x.dtype).expand(x.shape[1]), 0.0


def _check_donors(donors: Tensor, x: Tensor) -> Tensor:
    checks.tensor("donors", donors, "NF", (x.dtype,), x.device)
    checks.size("donors", donors, 1, x.shape[1], "the columns of x")
    if not 1 <= donors.shape[0] <= MAX_ROWS:
        raise ValueError(f"donors must have 1 to {MAX_ROWS} rows, not {donors.shape[0]}")
    return checks.no_grad(donors)


def _corrupt(
    x: Tensor,
    source: tuple[Tensor | None, Tensor | None, Tensor | None, Tensor | None, float],
    /,
    *,
    ratio: float = 0.4,
    mode: str = "dynamic",
    fill: float | Tensor = 0,
    donors: Tensor | None = None,
    reverse: bool = False,
    inplace: bool = False,
    seed: Seed = None,
    backend: str = "auto",
) -> tuple[Tensor, Tensor]:
    """`source` is (scores, attention, q, k, scale), with None for those not in use."""
    device, features = x.device, x.shape[1]
    backend = resolve_backend(backend, device)
    ratio = checks.number("ratio", ratio, 0, 1)
    if not isinstance(mode, str) or mode not in MODES:
        raise ValueError(f"mode must be one of {tuple(MODES)}, not {mode!r}")
    if inplace and _cells_overlap(x):
        raise ValueError(
            f"inplace=True cannot write to an x whose cells share memory: its shape is "
            f"{list(x.shape)} and its strides are {list(x.stride())}. Pass x.clone()"
        )
    count = max(1, math.floor(ratio * features + 0.5)) if ratio else 0
    values = *_fill(fill, x, device), None if donors is None else _check_donors(donors, x)
    args = (*source, count, bool(reverse), MODES[mode], *values, seed_tensor(seed, device), backend)
    return (x, _corrupt_inplace(x, *args)) if inplace else _corrupt_copy(x, *args)


def augment(
    x: Tensor, scores: Tensor | None = None, **options: Unpack[Options]
) -> tuple[Tensor, Tensor]:
    """Corrupts the lowest-scoring cells in each row of `x`. Returns (view, mask), both [B, F].

    Args:
        x: [B, F] of any dtype. Values are copied bit for bit.
        scores: [B, F]. Ties go to the lower column, and NaN is taken last. None selects at random.
        ratio: each row loses max(1, floor(ratio * F + 0.5)) cells, or none at 0. Default 0.4.
        mode: "mask" writes `fill`, "shuffle" draws a donor row per cell, "cutmix" one per row,
            and "dynamic", the default, draws one of the three per call.
        fill: a scalar or [F]. Default 0.
        donors: [N, F]. By default a donor is one of the other rows of `x`.
        reverse: corrupt the highest scores instead.
        inplace: write into `x`. Donors still give their original values.
        seed: an int or a tensor on the device. None draws it from torch's generator.
        backend: "auto", "triton", "native" or "reference".

    >>> x, scores = torch.tensor([[1, 2, 3, 4]]), torch.tensor([[0.4, 0.1, 0.3, 0.2]])
    >>> augment(x, scores, ratio=0.5, mode="mask", fill=-1)[0]
    tensor([[ 1, -1,  3, -1]])
    """
    device = _check_x(x)
    if scores is not None:
        checks.tensor("scores", scores, "BF", checks.FLOATS, device)
        checks.size("scores", scores, 0, x.shape[0], "the rows of x")
        checks.size("scores", scores, 1, x.shape[1], "the columns of x")
        scores = checks.no_grad(scores)
    return _corrupt(x, (scores, None, None, None, 0.0), **options)


def agata(x: Tensor, attention: Tensor, **options: Unpack[Options]) -> tuple[Tensor, Tensor]:
    """`feature_scores` and `augment` in one kernel.

    `attention` is [B, H, T, T]; its last F tokens are the columns of `x` [B, F].
    """
    attention = check_attention(attention, _check_x(x))
    checks.size("attention", attention, 0, x.shape[0], "the rows of x")
    _check_tokens("attention", attention, x)
    return _corrupt(x, (None, attention, None, None, 0.0), **options)


def agata_qk(
    x: Tensor, q: Tensor, k: Tensor, *, scale: float | None = None, **options: Unpack[Options]
) -> tuple[Tensor, Tensor]:
    """`feature_scores_qk` and `augment` in one kernel.

    `k` is [B, H, T, D]; its last F tokens are the columns of `x` [B, F]. `q` has that shape, or
    fewer queries, which then all count.
    """
    q, k, scale = check_qk(q, k, scale, _check_x(x))
    checks.size("q", q, 0, x.shape[0], "the rows of x")
    _check_tokens("k", k, x)
    return _corrupt(x, (None, None, q, k, scale), **options)
