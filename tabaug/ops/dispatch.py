"""Chooses a back end, and registers back-end functions as torch operators."""

import importlib
import os
from collections.abc import Callable, Sequence
from functools import cache
from types import ModuleType, NoneType
from typing import Any

import torch

from tabaug.backends.support import automatic

type Function = Callable[..., Any]

BACKENDS = ("auto", "triton", "native", "reference")
_MODULES = {
    "reference": "tabaug.backends.reference",
    "native": "tabaug.backends.native",
    "triton": "tabaug.kernels.backend",
    "faiss": "tabaug.backends.faiss",
}
_REMEDIES = {
    "native": "install GCC or Clang, and then tabaug again, which builds it",
    "triton": "pip install triton",
    "faiss": "pip install 'tabaug[faiss-gpu]', or 'tabaug[faiss-cpu]' without a GPU",
}
_SCALARS = frozenset({NoneType, bool, int, float, str})
_TENSORS = frozenset({torch.Tensor, torch.nn.Parameter})
_library = torch.library.Library("tabaug", "DEF")


def resolve_backend(backend: str, device: torch.device, choices: tuple[str, ...] = BACKENDS) -> str:
    """The back end that will run for tensors on `device`. One that cannot run there is an error.

    >>> resolve_backend("auto", torch.device("cpu"))
    'native'
    """
    kind = device.type
    if backend == "auto":
        return automatic(kind, device.index)
    if backend not in choices:
        raise ValueError(f"backend must be one of {choices}, not {backend!r}")
    if backend == "native" and kind != "cpu":
        raise ValueError(f"backend='native' needs CPU tensors, but these are on {device}")
    if backend == "faiss" and kind not in ("cpu", "cuda"):
        raise ValueError(f"backend='faiss' needs CPU or CUDA tensors, but these are on {device}")
    if backend == "triton" and kind != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
        raise ValueError(
            f"backend='triton' needs CUDA tensors or TRITON_INTERPRET=1, but these are on {device}"
        )
    return backend


def fastest_backend(backend: str, device: torch.device, triton_loses: bool) -> str:
    """`resolve_backend`, for an op whose Triton kernel is slower than the reference at some sizes."""
    resolved = resolve_backend(backend, device)
    return "reference" if backend == "auto" and resolved == "triton" and triton_loses else resolved


@cache
def load(backend: str) -> ModuleType:
    """Imports a back end on its first use."""
    try:
        return importlib.import_module(_MODULES[backend])
    except ImportError as error:
        raise ValueError(
            f"backend={backend!r} is not available ({error}): {_REMEDIES[backend]}"
        ) from error


def _needs_dispatcher(args: tuple[Any, ...]) -> bool:
    """Whether a compiler, mode or transform looks on, or a tensor is more than its memory."""
    if (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    ):
        return True
    return _any_is_special(args)


def _any_is_special(args: Sequence[Any]) -> bool:
    for arg in args:
        kind = type(arg)
        if kind is list:
            if _any_is_special(arg):
                return True
        elif kind not in _SCALARS and (
            kind not in _TENSORS
            or arg.is_meta
            or arg.is_neg()
            or arg.is_conj()
            or arg._is_zerotensor()
            or not torch._C._has_storage(arg)
        ):
            return True
    return False


def refuse_second_derivative(name: str) -> None:
    """For a backward pass, which runs with gradients on only under `create_graph`."""
    if torch.is_grad_enabled():
        raise RuntimeError(f"{name} has a second derivative only with backend='reference'")


def _first_derivative(name: str, backward: Function) -> Function:
    def guarded(ctx: Any, grad: torch.Tensor | None, *others: Any) -> Any:
        refuse_second_derivative(name)
        return (None,) * len(ctx.needs_input_grad) if grad is None else backward(ctx, grad, *others)

    return guarded


def _recorded(name: str, run: Function, save: Function, backward: Function) -> Function:
    """`run`, as a node of the autograd graph."""

    def forward(ctx: Any, *args: Any) -> Any:
        output = run(*args)
        save(ctx, args, output)
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    node: Any = type(name, (torch.autograd.Function,), methods)
    return node.apply


def define(
    schema: str,
    fake: Function,
    run: Function | None = None,
    autograd: tuple[Function, Function] | None = None,
) -> Function:
    """Registers `tabaug::<name>`, whose last argument names the back end, and returns its caller.

    `fake` allocates the outputs. Unless `run` is given, the op calls the back end's function of the
    same name with the other arguments, and answers an empty first argument with zeros. `autograd`
    is `register_autograd`'s (setup_context, backward).

    Torch's dispatcher takes longer than a small kernel, so an eager call goes around it.
    """
    name = schema.partition("(")[0]

    def run_backend(*args: Any) -> Any:
        function = getattr(load(args[-1]), name)
        if args[0].numel():
            return function(*args[:-1])
        outputs = fake(*args)
        return tuple(t.zero_() for t in outputs) if isinstance(outputs, tuple) else outputs.zero_()

    kernel = run or run_backend
    _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    op, eager = getattr(torch.ops.tabaug, name).default, kernel
    torch.library.register_fake(op, fake, lib=_library)
    if autograd:
        save, backward = autograd[0], _first_derivative(name, autograd[1])
        torch.library.register_autograd(op, backward, setup_context=save, lib=_library)
        eager = _recorded(name, kernel, save, backward)
    return lambda *args: op(*args) if _needs_dispatcher(args) else eager(*args)
