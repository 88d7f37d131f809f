"""Training on several processes ("ranks"), through `torch.distributed`.

Only code inside `with launched():` is distributed. Elsewhere, and in a process that runs alone,
there is one rank, and the functions here hand back what they are given.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import chain
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from tabaug import ops
from tabaug.backends.support import has_usable_gpu

_CPU = torch.device("cpu")

PATIENCE = timedelta(hours=1)
"""How long a rank waits for one that is alive but busy, as the first is while it samples."""

rank, n_ranks = 0, 1
is_joined = False
"""Whether tensors go through the process group. They do even if it has one rank, which tests it."""


@contextmanager
def launched() -> Iterator[None]:
    """Joins the other processes that `torchrun` started, or a process group that you have made.

    Every rank must then make the same calls, with the same table and settings. A group of your own
    needs gloo for CPU tensors, also beside NCCL.
    """
    global rank, n_ranks, is_joined
    joins = {"WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys() and not dist.is_initialized()
    if joins:
        # NCCL connects on the first GPU tensor. Flags and objects always go by gloo.
        backend = "cpu:gloo,cuda:nccl" if has_usable_gpu() and dist.is_nccl_available() else "gloo"
        dist.init_process_group(backend, timeout=PATIENCE)
    outside = rank, n_ranks, is_joined
    if dist.is_available() and dist.is_initialized():
        rank, n_ranks, is_joined = dist.get_rank(), dist.get_world_size(), True
    try:
        yield
    except RuntimeError as error:
        if "gloo/transport" not in str(error):  # gloo has no exception type of its own
            raise
        raise ConnectionError(f"rank {rank} lost contact with another rank: {error}") from error
    finally:
        rank, n_ranks, is_joined = outside
    # Not after an error: under NCCL this waits for the other ranks, which wait for this one's next step.
    if joins:
        dist.destroy_process_group()


def can_be_captured() -> bool:
    """Whether a CUDA graph can hold the exchanges of a step.

    Gloo's go through the host. On ROCm, the thread that watches earlier exchanges can spoil a capture.
    """
    return not is_joined or ("nccl" in dist.get_backend_config() and not torch.version.hip)


def on_first[T](work: Callable[[], T]) -> T:
    """Does `work` on rank 0 alone. Every rank gets its result, or raises its error."""
    if n_ranks == 1:
        return work()
    outcome: list[Any] = [None, None]
    if rank == 0:
        try:
            outcome[0] = work()
        except (ValueError, OSError) as error:  # anything else ends this rank, and so the others
            outcome[1] = error
    dist.broadcast_object_list(outcome, src=0)
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]


def from_all[T](value: T) -> list[T]:
    """Each rank's `value`, in the order of the ranks."""
    values = [value] * n_ranks
    if n_ranks > 1:
        dist.all_gather_object(values, value)
    return values


def from_first(tensor: Tensor) -> Tensor:
    """Rank 0's `tensor`, written over that of the others."""
    if is_joined:
        tensor = tensor.contiguous()
        dist.broadcast(tensor, src=0)
    return tensor


def agree_on(weights: Iterable[Tensor]) -> None:
    """Gives every rank the first one's `weights`."""
    for weight in weights if is_joined else ():
        if weight.numel():
            dist.broadcast(weight.detach(), src=0)


def mean(tensor: Tensor) -> Tensor:
    """The mean of `tensor` over the ranks, written over it."""
    if is_joined:
        dist.all_reduce(tensor.div_(n_ranks))
    return tensor


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        joined = rows.new_empty(n_ranks, *rows.shape)
        dist.all_gather(list(joined), rows.contiguous())
        return joined.flatten(0, 1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        # Every rank's loss depends on these rows, so their gradient is the sum over the ranks.
        parts = list(grad.contiguous().chunk(dist.get_world_size()))
        total = torch.empty_like(parts[0])
        dist.reduce_scatter(total, parts)
        return total


def gather(rows: Tensor) -> Tensor:
    """Each rank's [B, ...] -> the joined batch [n_ranks * B, ...], with gradients flowing back."""
    return _Gather.apply(rows) if is_joined else rows


def own_rows(joined: Tensor) -> Tensor:
    """This rank's part of a joined batch."""
    return joined if n_ranks == 1 else joined.chunk(n_ranks)[rank]


def own_first(joined: Tensor, dim: int) -> Tensor:
    """A joined batch, turned so that this rank's part comes first."""
    return joined.roll(-rank * (joined.shape[dim] // n_ranks), dim) if rank else joined


def in_turn[T](own: Iterable[list[T]]) -> Iterator[T]:
    """Rank 0 gets the items of each rank's first list, then of each one's second, and so on.

    The other ranks get none. No rank may have more lists than one before it, nor two fewer.
    """
    if rank:
        for items in own:
            dist.send_object_list([items], dst=0, device=_CPU)
        dist.send_object_list([None], dst=0, device=_CPU)
        return
    others = [*range(1, n_ranks)]
    for items in chain(own, [[]]):
        yield from items
        for other in [*others]:
            received: list[Any] = [None]
            dist.recv_object_list(received, src=other, device=_CPU)
            if received[0] is None:
                others.remove(other)
            yield from received[0] or ()


def info_nce(anchors: Tensor, positives: Tensor, *, temperature: float, backend: str) -> Tensor:
    """`ops.info_nce`, with the positives of the other ranks as further negatives."""
    offset = rank * anchors.shape[0]
    return ops.info_nce(
        anchors, gather(positives), temperature=temperature, offset=offset, backend=backend
    )
