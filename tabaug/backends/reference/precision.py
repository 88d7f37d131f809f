import torch
from torch import Tensor


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """a @ b in fp32, whatever the inputs' dtype and the caller's autocast."""
    with torch.autocast(a.device.type, enabled=False):
        return a.float() @ b.float()
