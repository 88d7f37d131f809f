"""Seeds, and the random words drawn from them."""

import torch
from torch import Tensor

from tabaug.ops import checks
from tabaug.ops.dispatch import define

type Seed = int | Tensor | None


def seed_tensor(seed: Seed, device: torch.device) -> Tensor:
    """The seed as an int64 scalar on the device. None draws one there, from torch's generator."""
    if seed is None:
        return torch.randint(2**31 - 1 if device.type == "mps" else 2**63 - 1, (), device=device)
    if isinstance(seed, Tensor):
        if seed.numel() != 1:
            raise ValueError(f"seed must hold one value, but its shape is {list(seed.shape)}")
        checks.tensor("seed", seed.reshape(()), "", checks.INDICES, device)
        return seed.reshape(()).long()
    seed = checks.integer("seed", seed, -(2**63), 2**64 - 1)
    return torch.full((), seed - 2**64 if seed >= 2**63 else seed, dtype=torch.int64, device=device)


random_words = define(
    "random_words(Tensor seed, SymInt rows, SymInt columns, int stream, str backend) -> Tensor",
    fake=lambda seed, rows, columns, *_: seed.new_empty((rows, columns), dtype=torch.int32),
)
