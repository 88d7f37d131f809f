"""The inputs of each op's benchmark, and the calls that are timed on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tabaug import ops
from tabaug.backends import reference
from tabaug.benchmarks import baselines
from tabaug.benchmarks.timing import Call
from tabaug.training.hardware import has_fast_bf16
from tabaug.training.step import AdamW

HEAD_COUNT, HEAD_WIDTH, SUBSET_COUNT = 8, 16, 5
HIDDEN_WIDTH, HIDDEN_LAYER_COUNT = 128, 3
COSINE_COUNT, MIX_COUNT, TIE_COUNT, CATEGORY_COUNT, CATEGORY_WIDTH = 8, 4, 8, 16, 8


@dataclass(frozen=True)
class Config:
    """The sizes, dtype and device of a benchmark. Each op reads the sizes that apply to it."""

    rows: int
    columns: int
    device: torch.device
    dtype: torch.dtype = torch.float32
    members: int = 16
    clusters: int = 5

    def randn(self, *shape: int, requires_grad: bool = False) -> Tensor:
        return torch.randn(shape, dtype=self.dtype, device=self.device, requires_grad=requires_grad)


class Case(NamedTuple):
    """One op's workload.

    Attributes:
        inputs: the arguments of both functions. Those that require grad add a backward pass.
        fused: our op, which also takes `backend`.
        baseline: the same computation in plain PyTorch.
        flops: the floating-point operations of the matrix products that the op requires.
        autocast_dtype: the dtype to compute in, where the inputs are fp32 parameters.
    """

    inputs: tuple[Tensor, ...]
    fused: Callable[..., Any]
    baseline: Callable[..., Any]
    flops: float = 0
    autocast_dtype: torch.dtype = torch.float32

    def bind_inputs(self, function: Callable[..., Any]) -> Call:
        """Return a call of `function` on the inputs, followed by its backward pass if any."""
        leaves = [tensor for tensor in self.inputs if tensor.requires_grad]
        if self.autocast_dtype != torch.float32:
            function = torch.autocast(self.inputs[0].device.type, self.autocast_dtype)(function)
        forward = partial(function, *self.inputs)
        if not leaves:
            return forward
        output = forward()
        grad_output = torch.ones_like(output) if output.ndim else None
        return lambda: torch.autograd.grad(forward(), leaves, grad_output)


def build_agata(config: Config) -> Case:
    """A batch [rows, columns] and its stored attention."""
    token_count = config.columns + 1
    attention = config.randn(config.rows, HEAD_COUNT, token_count, token_count).softmax(-1)
    inputs = config.randn(config.rows, config.columns), attention
    return Case(inputs, partial(ops.agata, mode="shuffle"), baselines.agata)


def build_agata_qk(config: Config) -> Case:
    """A batch [rows, columns] and its Q and K, as views of one projection."""
    projection = config.randn(config.rows, config.columns + 1, 2, HEAD_COUNT, HEAD_WIDTH)
    q, k = projection.permute(2, 0, 3, 1, 4)
    inputs = config.randn(config.rows, config.columns), q, k
    flops = 2 * q.numel() * config.columns
    return Case(inputs, partial(ops.agata_qk, mode="shuffle"), baselines.agata_qk, flops)


def build_subset_kmeans(config: Config) -> Case:
    """A batch [rows, columns], with `clusters` clusters in each subset of its columns."""
    subset_count, clusters = min(SUBSET_COUNT, config.columns), min(config.clusters, config.rows)

    def fused(x: Tensor, subsets: Tensor, init: Tensor, backend: str) -> tuple[Tensor, Tensor]:
        return ops.subset_kmeans(x, subsets, clusters, init=init, backend=backend)

    x = config.randn(config.rows, config.columns)
    subsets = ops.random_subsets(config.columns, subset_count, device=config.device)
    init = torch.rand(subset_count, config.rows, device=config.device).topk(clusters).indices
    flops = 2 * x.numel() * clusters * (baselines.KMEANS_ITERATIONS + 1)
    return Case((x, subsets, init), fused, baselines.subset_kmeans, flops)


def build_info_nce(config: Config) -> Case:
    """Two batches of embeddings [rows, columns]."""
    inputs = tuple(config.randn(config.rows, config.columns, requires_grad=True) for _ in range(2))
    return Case(inputs, ops.info_nce, baselines.info_nce, 3 * 2 * config.rows**2 * config.columns)


def build_tabcontrast_loss(config: Config) -> Case:
    """Embeddings [rows, columns], and `clusters` centers in each subset."""
    inputs = (
        config.randn(config.rows, config.columns, requires_grad=True),
        config.randn(SUBSET_COUNT, config.clusters, config.columns, requires_grad=True),
        torch.randint(config.clusters, (SUBSET_COUNT, config.rows), device=config.device),
    )
    flops = 2 * 2 * config.rows**2 * config.columns
    return Case(inputs, ops.tabcontrast_loss, baselines.tabcontrast_loss, flops)


def build_neighbours(config: Config) -> Case:
    """The ten nearest neighbors of each of the points [rows, columns]."""
    points, k = config.randn(config.rows, config.columns), min(10, config.rows)
    fused, baseline = partial(ops.neighbours, k=k), partial(baselines.neighbours, k=k)
    return Case((points, points), fused, baseline, 2 * config.rows * points.numel())


def build_mlp(config: Config) -> Case:
    """`members` networks of the default recipe's size, each on its own inputs [rows, columns]."""
    randn = partial(replace(config, dtype=torch.float32).randn, requires_grad=True)
    inputs = [randn(config.rows, config.members, config.columns)]
    for width_in, width_out in pairwise([config.columns, *[HIDDEN_WIDTH] * HIDDEN_LAYER_COUNT, 2]):
        weight = randn(config.members, width_out, width_in)
        weight.detach().mul_(width_in**-0.5)
        inputs += weight, randn(config.members, width_out)

    def fused(x: Tensor, *parameters: Tensor, backend: str) -> Tensor:
        return ops.mlp(x, baselines.pair_parameters(parameters), backend=backend)

    flops = 3 * 2 * config.rows * sum(weight.numel() for weight in inputs[1::2])
    return Case(tuple(inputs), fused, baselines.mlp, flops, config.dtype)


def build_embed_cells(config: Config) -> Case:
    """`members` batches [rows, columns], of which a quarter of the columns are categorical."""
    categorical_count, device = config.columns // 4, config.device
    numeric_count = config.columns - categorical_count
    x = config.randn(config.rows, config.members, config.columns)
    x[..., numeric_count:].random_(CATEGORY_COUNT)
    ties = config.randn(numeric_count, TIE_COUNT).sort().values
    starts = CATEGORY_COUNT * torch.arange(categorical_count, device=device)
    with_missing = torch.arange(0, numeric_count, 4, device=device)
    shapes = [
        (),
        (COSINE_COUNT,),
        (COSINE_COUNT,),
        (MIX_COUNT, COSINE_COUNT),
        (TIE_COUNT, MIX_COUNT),
    ]
    shapes = [(numeric_count, *shape) for shape in shapes]
    shapes.append((max(1, categorical_count) * CATEGORY_COUNT, CATEGORY_WIDTH))
    weights = [config.randn(config.members, *shape, requires_grad=True) for shape in shapes]

    def fused(x: Tensor, *weights: Tensor, backend: str) -> Tensor:
        cell_weights = ops.CellWeights(*weights)
        return ops.embed_cells(x, cell_weights, ties, starts, with_missing, backend=backend)

    def baseline(x: Tensor, *weights: Tensor) -> Tensor:
        return reference.embed_cells(x, weights, ties, starts, with_missing, 1.0, 0.0)

    return Case((x, *weights), fused, baseline)


def build_adamw(config: Config) -> Case:
    """One step on three layers, each with weights [members, rows, columns] and biases."""
    shapes = [(config.members, config.rows, config.columns), (config.members, config.rows)]
    gradients = [config.randn(*shape) for shape in shapes * HIDDEN_LAYER_COUNT]
    fused_weights, baseline_weights = ([tensor.clone() for tensor in gradients] for _ in range(2))
    for weight, gradient in zip(baseline_weights, gradients, strict=True):
        weight.grad = gradient
    optimizers: dict[str, AdamW] = {}
    torch_optimizer = torch.optim.AdamW(
        baseline_weights, fused=True, capturable=config.device.type == "cuda"
    )

    def fused(*gradients: Tensor, backend: str) -> Sequence[Tensor]:
        if backend not in optimizers:
            optimizers[backend] = AdamW(fused_weights, (0.9, 0.999), 0.01, backend)
            optimizers[backend].rate.fill_(1e-3)
        optimizers[backend].step(list(gradients))
        return fused_weights

    def baseline(*gradients: Tensor) -> Sequence[Tensor]:
        torch_optimizer.step()
        return baseline_weights

    return Case(tuple(gradients), fused, baseline)


BUILDERS: dict[str, Callable[[Config], Case]] = {
    "agata": build_agata,
    "agata_qk": build_agata_qk,
    "subset_kmeans": build_subset_kmeans,
    "info_nce": build_info_nce,
    "tabcontrast_loss": build_tabcontrast_loss,
    "neighbours": build_neighbours,
    "mlp": build_mlp,
    "embed_cells": build_embed_cells,
    "adamw": build_adamw,
}


def supports_dtype(op: str, config: Config) -> bool:
    """Whether the kernel of `op` can compute in `config.dtype`. All can in fp32."""
    if op == "mlp" and config.dtype == torch.bfloat16:
        return has_fast_bf16(config.device)
    return config.dtype == torch.float32 or op not in ("mlp", "embed_cells", "adamw")


def get_fused_backend(device: torch.device) -> str:
    """Name the back end, which then raises if it is unavailable. "auto" would run the reference."""
    return "triton" if device.type == "cuda" else "native"
