"""The host side that every launcher shares."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import torch
import triton.language as tl
from torch import Tensor
from triton.language.target_info import current_target
from triton.runtime import driver

MAX_PROGRAMS = 2**31 - 1  # every grid has one axis, since CUDA's other two stop at 65,535
MIN_DOT = 16  # the shortest side of a tensor-core tile
MAX_KNOWN = 4096
_KNOWN: dict[tuple[Any, ...], tuple[Callable[..., None], tuple[Any, ...], list[Any]]] = {}
# Triton unloads a kernel once nothing refers to it, as after two threads compile the same one. Its
# handle in `_KNOWN` or in a CUDA graph would then be invalid.
LOADED_KERNELS: set[Any] = set()


def launch(kernel: Any, programs: int, beside: Tensor, *args: Any, **options: Any) -> None:
    """Runs `kernel` on the current stream of the device that `beside` is on.

    Triton takes longer to find the compiled kernel for some arguments than most of ours take to run.
    So it is remembered here, by all that it can depend on: each pointer's type and alignment, and the
    value of every other argument except a float. An argument is a tensor, `strided`, an int, None, or
    a float that is not a constexpr. The number of programs stands for the tensors' sizes, by which
    AMD's kernels choose the width of their offsets.
    """
    if programs > MAX_PROGRAMS:
        raise ValueError(
            f"backend='triton' launches at most {MAX_PROGRAMS} programs, but a tensor of shape "
            f"{list(beside.shape)} needs {programs}: split the batch"
        )
    device = beside.get_device()
    facts, values = [kernel.fn, device, programs, *options.values()], []
    for arg in args:
        kind = type(arg)
        if kind is int or arg is None:
            facts.append(arg)
        elif kind is tuple:  # of a tensor and its strides
            address, strides = arg[0].data_ptr(), arg[1:]
            facts.append((arg[0].dtype, address & 15, strides))
            arg = address, *strides
        elif kind is not float:
            dtype, arg = arg.dtype, arg.data_ptr()
            facts.append((dtype, arg & 15))
        values.append(arg)
    known = _KNOWN.get(key := tuple(facts))
    if known and device == torch.cuda.current_device():
        run, handles, by_name = known
        stream = torch._C._cuda_getCurrentRawStream(device)
        run(programs, 1, 1, stream, *handles, *values, *by_name)
        return

    if card(device).is_amd:
        options.pop("maxnreg", None)  # an option of ptxas
    with torch.cuda.device(device):  # Triton would use the current device
        compiled = kernel[(programs,)](*args, enable_fp_fusion=True, **options)
    if compiled is not None:  # the interpreter compiles nothing
        if len(_KNOWN) >= MAX_KNOWN:
            _KNOWN.clear()
        # As torch.compile calls its kernels. The Nones are for a profiler's hooks.
        handles = compiled.function, compiled.packed_metadata, None, None, None
        by_name = [options[name] for name in kernel.arg_names[len(args) :]]
        _KNOWN[key] = compiled.run, handles, by_name
        LOADED_KERNELS.add(compiled)


@cache
def multiprocessors(device: int) -> int:
    """The interpreter pretends to a few, so that work is still split among programs there."""
    return torch.cuda.get_device_properties(device).multi_processor_count if device >= 0 else 4


class Card(NamedTuple):
    """What a launcher needs to know of a GPU.

    Attributes:
        capability: NVIDIA's, such as 80 for Ampere and 90 for Hopper; otherwise 0.
        shared_bytes: the most shared memory that one program may have.
    """

    is_amd: bool
    capability: int
    shared_bytes: int


@cache
def card(device: int) -> Card:
    """The interpreter has the smallest card that we support."""
    with torch.cuda.device(device):
        target = current_target()
    if target is None:
        return Card(False, 0, 64 * 1024)
    shared_bytes = driver.active.utils.get_device_properties(max(0, device))["max_shared_mem"]
    is_amd = target.backend == "hip"
    return Card(is_amd, 0 if is_amd else target.arch, shared_bytes)


def strided(tensor: Tensor) -> tuple[Any, ...]:
    """The form in which kernels take a tensor of any strides: (pointer, *strides)."""
    return tensor, *tensor.stride()


def strided_heads(tensor: Tensor) -> tuple[Any, ...]:
    """`strided`, with a stride that equals the last dimension known at compile time.

    Of any other stride Triton knows only whether 16 divides it, so it would load heads that are 8
    or 24 wide one value at a time.
    """
    return tensor, *_head_strides(tensor.stride(), tensor.shape[-1])


@lru_cache(MAX_KNOWN)
def _head_strides(strides: tuple[int, ...], width: int) -> list[Any]:
    return [tl.constexpr(width) if step == width else step for step in strides]


# Triton's own `cdiv` and `next_power_of_2` cost microseconds a call on the host.
def ceil_div(size: int, step: int) -> int:
    return -(-size // step)


def block(size: int, low: int = 1, high: int = 2**30) -> int:
    """The power of two that covers `size`, kept within [low, high]."""
    return min(max(1 << (size - 1).bit_length(), low), high)
