"""A stack of dense layers, or one for each of several members, as one call and one autograd node."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tabaug.backends import reference
from tabaug.ops import checks
from tabaug.ops.dispatch import define, load, refuse_second_derivative, resolve_backend
from tabaug.ops.layers import MAX_DROPOUT
from tabaug.ops.random import Seed, seed_tensor

# Past these sizes the products outweigh all else, and torch's BLAS blocks them better.
MAX_WEIGHTS, MAX_NATIVE_ROWS, MAX_TRITON_PRODUCTS = 1 << 19, 4096, 1 << 32
CPU_HAS_BF16 = (
    torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()
)

type Gradients = tuple[Tensor, list[Tensor], list[Tensor]]


def _empty_outputs(x: Tensor, weights: list[Tensor], *args: Any) -> tuple[Tensor, Tensor]:
    *_, bf16, keeps, backend = args
    shape, dtype = (*x.shape[:-1], weights[-1].shape[-2]), torch.bfloat16 if bf16 else torch.float32
    kept = load(backend).empty_activations(x, weights) if keeps else x.new_empty(0)
    return x.new_empty(shape, dtype=dtype), kept


def _run(x: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    outputs = _empty_outputs(x, *args)
    if x.numel():
        load(args[-1]).mlp(*outputs, x, *args[:-3])
    return outputs


def _empty_gradients(out: Tensor, x: Tensor, weights: list[Tensor], *args: Any) -> Gradients:
    with_d_x = args[-2]
    return (
        torch.empty_like(x) if with_d_x else x.new_empty(0),
        [torch.empty_like(weight) for weight in weights],
        [weight.new_empty(weight.shape[:-1]) for weight in weights],
    )


def _run_backward(out: Tensor, *args: Any) -> Gradients:
    d_x, d_weights, d_biases = _empty_gradients(out, *args)
    if out.numel():
        load(args[-1]).mlp_backward(d_x, d_weights, d_biases, out, *args[:-2])
    else:
        torch._foreach_zero_(d_weights + d_biases)
    return d_x, d_weights, d_biases


# If it `keeps` them, the second output is the activations, in a form of the back end's own choosing.
_mlp = define(
    "mlp(Tensor x, Tensor[] weights, Tensor[] biases, bool last_relu, float dropout, Tensor? seed,"
    " bool bf16, bool keeps, str backend) -> (Tensor, Tensor)",
    _empty_outputs,
    _run,
)
_mlp_backward = define(
    "mlp_backward(Tensor out, Tensor x, Tensor[] weights, Tensor kept, Tensor grad, bool last_relu,"
    " float dropout, bool with_d_x, str backend) -> (Tensor, Tensor[], Tensor[])",
    _empty_gradients,
    _run_backward,
)


class _Stack(torch.autograd.Function):
    """`parameters` are the weights, and then the biases."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        seed: Tensor | None,
        options: tuple[bool, float, bool, str],
        *parameters: Tensor,
    ) -> Tensor:
        depth, (last_relu, dropout, bf16, backend) = len(parameters) // 2, options
        weights, biases = [*parameters[:depth]], [*parameters[depth:]]
        out, kept = _mlp(x, weights, biases, last_relu, dropout, seed, bf16, True, backend)
        ctx.save_for_backward(x, kept, out if last_relu else None, *weights)
        ctx.options = options
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivative("mlp")
        (x, kept, out, *weights), (last_relu, dropout, _, backend) = ctx.saved_tensors, ctx.options
        with_d_x, out = ctx.needs_input_grad[0], out if last_relu else grad
        d_x, d_weights, d_biases = _mlp_backward(
            out, x, weights, kept, grad, last_relu, dropout, with_d_x, backend
        )
        return d_x if with_d_x else None, None, None, *d_weights, *d_biases


def _autocasts_to_bf16(kind: str) -> bool:
    return torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) == torch.bfloat16


def _fastest(x: Tensor, most_weights: int, depth: int, dropout: float) -> str:
    if dropout or (x.is_cpu and x.ndim == 3):  # torch is slow at the hash, and at short products
        return "auto"
    if most_weights > MAX_WEIGHTS:
        return "reference"
    if x.is_cpu:
        # The native kernel keeps activations in fp32, which a lone bf16 layer repays on few rows only.
        is_lone = depth == 1 and CPU_HAS_BF16 and _autocasts_to_bf16("cpu")
        return "auto" if x.shape[0] <= MAX_NATIVE_ROWS // (4 if is_lone else 1) else "reference"
    small = x.shape[:-1].numel() * most_weights <= MAX_TRITON_PRODUCTS
    return "auto" if x.is_cuda and small and _autocasts_to_bf16("cuda") else "reference"


def _check(x: Tensor, layers: Sequence[tuple[Tensor, Tensor]]) -> None:
    checks.tensor("x", x, "BMD" if getattr(x, "ndim", 2) > 2 else "BD")
    members, width, total, device = x.shape[1:-1], x.shape[-1], x.shape[-1], x.device
    for i, (weight, bias) in enumerate(layers, start=1):
        shape = weight.shape
        fits = len(shape) == len(members) + 2 and shape[:-2] == members and weight.numel()
        reads = fits and (shape[-1] == width or (shape[-1] == total and i == len(layers)))
        if not reads or bias.shape != shape[:-1]:
            each = "".join(f"{size}, " for size in members)
            raise ValueError(
                f"layers must go on from width {width} with a weight [{each}N, {width}] and a bias "
                f"[{each}N], not {list(shape)} and {list(bias.shape)}"
            )
        if not weight.device == bias.device == device:
            raise ValueError(f"layers must be on the device of x, {device}")
        width, total = shape[-2], total + shape[-2]


def mlp(
    x: Tensor,
    layers: Sequence[tuple[Tensor, Tensor]],
    *,
    last_relu: bool = False,
    dropout: float = 0.0,
    seed: Seed = None,
    backend: str = "auto",
) -> Tensor:
    """Applies each (weight, bias) of `layers` to `x`, with a ReLU and dropout between them.

    `x` is [B, D], with weights [N, D] and biases [N]. For M members that each have their own, it is
    [B, M, D], with [M, N, D] and [M, N]. A last weight as wide as `x` and all earlier outputs together
    reads them all, side by side.

    The kernels take fp32 parameters. They work in fp32, or under bf16 autocast in bf16 if the device
    has that. For large products with no dropout, and on a GPU without that autocast, "auto" is the
    reference, whose products are cuBLAS's or the BLAS's.

    >>> mlp(torch.tensor([[1.0, -2.0]]), [(torch.eye(2), torch.zeros(2))], last_relu=True)
    tensor([[1., 0.]])
    """
    _check(x, layers)
    dropout = checks.number("dropout", dropout, 0, MAX_DROPOUT)
    seed = seed_tensor(seed, x.device) if dropout else None
    weights, biases = [weight for weight, _ in layers], [bias for _, bias in layers]
    fp32 = bool(layers) and all(tensor.dtype == torch.float32 for tensor in weights + biases)
    if backend == "auto":
        sizes = [weight.shape[-2] * weight.shape[-1] for weight in weights]
        backend = _fastest(x, max(sizes), len(sizes), dropout) if fp32 else "reference"
    backend = resolve_backend(backend, x.device)
    if backend == "reference":
        return reference.mlp(x, layers, last_relu, dropout, seed)
    if not fp32:
        raise TypeError(f"layers must be one or more fp32 pairs for backend={backend!r}")
    bf16 = _autocasts_to_bf16(x.device.type) and (backend == "triton" or CPU_HAS_BF16)
    if backend == "triton":
        x = x.to(torch.bfloat16 if bf16 else torch.float32).contiguous()
    elif x.dtype not in checks.FLOATS or not (
        x.is_contiguous() or x.movedim(0, -1).is_contiguous()
    ):
        x = x.float().contiguous()  # Its gradient takes the same strides.
    weights, biases = ([tensor.contiguous() for tensor in own] for own in (weights, biases))
    if torch.is_grad_enabled() and any(t.requires_grad for t in (*weights, *biases, x)):
        return _Stack.apply(x, seed, (last_relu, dropout, bf16, backend), *weights, *biases)
    return _mlp(x, weights, biases, last_relu, dropout, seed, bf16, False, backend)[0]
