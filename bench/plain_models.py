"""The baselines of `fit`: both methods on the same layers, in careful plain PyTorch.

They use SDPA, a lone [CLS] query in the last block, the clean view's own attention, fused AdamW, and
encode each centre once.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tabaug.benchmarks import baselines

HEADS, BLOCKS, DROPOUT = 8, 3, 0.1


def dense(*widths: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for i in range(1, len(widths)):
        layers += [nn.Linear(widths[i - 1], widths[i]), nn.ReLU()]
    return layers[:-1]


def by_head(values: Tensor) -> Tensor:
    return values.view(*values.shape[:2], HEADS, -1).transpose(1, 2)


class Layer(nn.Module):
    def __init__(self, width: int, normed: bool) -> None:
        super().__init__()
        hidden = width * 4 // 3 // 16 * 16
        self.before = nn.LayerNorm(width) if normed else nn.Identity()
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.merge, self.shrink = nn.Linear(width, width), nn.Linear(hidden, width)
        self.grow = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * hidden))

    def forward(
        self, tokens: Tensor, n_queries: int | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        normed = self.before(tokens)
        keys, values = (by_head(part) for part in self.key_value(normed).chunk(2, dim=2))
        queries = by_head(self.query(normed[:, :n_queries]))
        mixed = F.scaled_dot_product_attention(queries, keys, values, dropout_p=DROPOUT)
        tokens = tokens[:, :n_queries] + self.merge(mixed.transpose(1, 2).flatten(2))
        value, gate = self.grow(tokens).chunk(2, dim=2)
        return tokens + self.shrink(F.dropout(value * F.relu(gate), DROPOUT)), normed, keys


class Agata(nn.Module):
    def __init__(self, columns: int, width: int) -> None:
        super().__init__()
        self.slope = nn.Parameter(torch.randn(1 + columns, width) / width**0.5)
        self.offset = nn.Parameter(torch.randn(1 + columns, width) / width**0.5)
        self.body = nn.ModuleList(Layer(width, normed=i > 0) for i in range(BLOCKS - 1))
        self.last = Layer(width, normed=True)
        self.head = nn.Sequential(nn.LayerNorm(width), *dense(width, width, width // 2))

    def project(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        tokens = torch.addcmul(self.offset, F.pad(x, (1, 0)).unsqueeze(2), self.slope)
        for layer in self.body:
            tokens = layer(tokens)[0]
        cls, normed, keys = self.last(tokens, n_queries=1)
        return self.head(cls[:, 0]).float(), normed, keys

    def forward(self, x: Tensor) -> Tensor:
        anchors, normed, keys = self.project(x)
        with torch.no_grad():
            view = baselines.agata_qk(x, by_head(self.last.query(normed)), keys)
        return baselines.info_nce(anchors, self.project(view)[0])


class TabContrast(nn.Module):
    def __init__(self, columns: int, width: int, n_subsets: int) -> None:
        super().__init__()
        self.network, self.n = nn.Sequential(*dense(columns, *[width] * 5, width // 2)), n_subsets

    def forward(self, x: Tensor) -> Tensor:
        (rows, columns), n = x.shape, self.n
        dealt = F.pad(torch.randperm(columns, device=x.device), (0, -columns % n), value=-1)
        starts = torch.rand(n, rows, device=x.device).topk(n).indices
        with torch.autocast(x.device.type, enabled=False):
            labels, centers = baselines.subset_kmeans(x, dealt.view(-1, n).T, starts)
        z, center_z = self.network(torch.cat([x, *centers])).float().split([rows, n * n])
        return baselines.tabcontrast_loss(z, center_z.view(n, n, -1), labels)


def trainer(
    model: nn.Module, table: Tensor, batch_size: int, bf16: bool, compiled: bool
) -> Callable[[int], None]:
    """A function that trains for some epochs. Compiled for a GPU, it replays CUDA graphs."""
    optimizer = torch.optim.AdamW(model.to(table.device).parameters(), fused=True)
    if compiled:
        model.compile(mode="reduce-overhead" if table.is_cuda else None, dynamic=False)

    def train(epochs: int) -> None:
        for _ in range(epochs):
            for rows in torch.randperm(len(table), device=table.device).split(batch_size):
                with torch.autocast(table.device.type, torch.bfloat16, enabled=bf16):
                    loss = model(table[rows])
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()

    return train
