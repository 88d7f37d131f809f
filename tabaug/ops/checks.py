"""Argument checks. They read shapes, dtypes and devices, never values, which would synchronise."""

import math
from numbers import Integral, Real

import torch
from torch import Tensor

FLOATS = (torch.float32, torch.bfloat16, torch.float16)
INDICES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def tensor(
    name: str,
    value: Tensor,
    dims: str,
    dtypes: tuple[torch.dtype, ...] | None = None,
    device: torch.device | None = None,
) -> None:
    """`dims` has a character per dimension, for the message: "BF" reads as [B, F]."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
    if value.ndim != len(dims):
        raise ValueError(f"{name} must be [{', '.join(dims)}], not {list(value.shape)}")
    if dtypes is not None and value.dtype not in dtypes:
        raise TypeError(f"{name} must have one of the dtypes {dtypes}, not {value.dtype}")
    if device is not None and value.device != device:
        raise ValueError(f"{name} is on {value.device}, but the other tensors are on {device}")


def size(name: str, value: Tensor, dim: int, expected: int, meaning: str) -> None:
    if value.shape[dim] != expected:
        raise ValueError(
            f"{name} must have size {expected} ({meaning}) in dimension {dim}, "
            f"but its shape is {list(value.shape)}"
        )


def not_empty(name: str, value: Tensor, batch_dim: int | None = 0) -> None:
    """Only the batch may be empty."""
    shape = value.shape
    if 0 in shape and any(n == 0 and dim != batch_dim for dim, n in enumerate(shape)):
        raise ValueError(f"{name} has an empty dimension: its shape is {list(shape)}")


def integer(name: str, value: int, low: float, high: float = math.inf) -> int:
    if type(value) is not int and not isinstance(value, torch.SymInt):
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise TypeError(f"{name} must be an integer, not {value!r}")
        value = int(value)
    if not low <= value <= high:
        raise ValueError(f"{name} must be in [{low}, {high}], not {value}")
    return value


def number(name: str, value: float, low: float = -1e30, high: float = 1e30) -> float:
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not low <= value <= high:
        raise ValueError(f"{name} must be in [{low}, {high}], not {value}")
    return float(value)


def no_grad(value: Tensor) -> Tensor:
    return value.detach() if value.requires_grad else value
