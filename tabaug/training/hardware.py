"""Which device to train on, and in what precision."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from tabaug import distributed
from tabaug.backends.support import has_usable_gpu, is_recent_amd
from tabaug.ops.mlp import CPU_HAS_BF16

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if has_usable_gpu() else "cpu"
    if name == "cuda" and distributed.is_joined and "LOCAL_RANK" in os.environ:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    try:
        return torch.ones(1, device=name).device  # with its index, and known to work
    except (RuntimeError, AssertionError, TypeError) as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"device={name!r} is not available: {cause}") from error


def kernels_for(backend: str) -> str:
    """The back end of the networks' ops, given the user's: faiss only searches."""
    return "auto" if backend == "faiss" else backend


def has_fast_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bf16. Emulating it is several times slower than fp32."""
    if device.type == "cuda" and torch.version.hip:
        return is_recent_amd(device.index)
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and CPU_HAS_BF16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def get_total_memory(device: torch.device) -> int:
    """Return the bytes of memory that `device` has, or that a container may use."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if not hasattr(os, "sysconf"):  # Windows
        return sys.maxsize
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    allowed = CONTAINER_LIMIT.read_text().strip() if CONTAINER_LIMIT.exists() else "max"
    return physical if allowed == "max" else min(physical, int(allowed))


@contextmanager
def ordered_sums() -> Iterator[None]:
    """Keeps CUDA's `index_add` and embedding gradients from adding in another order on each run."""
    options: Any = torch.utils.deterministic
    mode, fills = torch.get_deterministic_debug_mode(), options.fill_uninitialized_memory
    torch.set_deterministic_debug_mode(mode or "warn")
    options.fill_uninitialized_memory = False  # it costs a launch per buffer
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)
        options.fill_uninitialized_memory = fills
