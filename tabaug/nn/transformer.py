"""AGATa's transformer, which is the FT-Transformer (Gorishniy et al. 2021).

Tokens are [T, B, W]. Three shortcuts leave the function unchanged: the first block has no norm, so
its Q, K and V come from `Tokens`; the last block computes [CLS] alone; and its keys and values are
never formed. A block leaves its last addition to the norm that follows it.
"""

from itertools import pairwise
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tabaug import ops
from tabaug.layout import Layout
from tabaug.nn.backbone import MASKED, Backbone
from tabaug.nn.cells import Tokens
from tabaug.nn.constants import TUNED, Constants

MAX_COLUMNS = 4096
LAUNCH_BOUND_CELLS = 1 << 24


def reglu_width(d_model: int) -> int:
    """The paper's 4/3 of the width, as a multiple of 16."""
    return max(16, d_model * 4 // 3 // 16 * 16)


class Block(nn.Module):
    """Pre-norm self-attention, then a ReGLU feed-forward layer."""

    def __init__(
        self, width: int, hidden: int, heads: int, dropout: float, first: bool, backend: str
    ) -> None:
        super().__init__()
        self.heads, self.dropout, self.backend = heads, dropout, backend
        self.norm1 = nn.Identity() if first else nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.norm2 = nn.LayerNorm(width)
        self.up, self.down = nn.Linear(width, 2 * hidden), nn.Linear(hidden, width)

    @property
    def rate(self) -> float:
        return self.dropout if self.training else 0.0

    def forward(self, x: Tensor, qkv: Tensor, cls_only: bool = False) -> tuple[Tensor, Tensor]:
        """Tokens [T, B, W] and their `qkv` -> two terms of the same shape, whose sum is the output."""
        qkv = qkv.unflatten(-1, (3, self.heads, -1))
        mixed = ops.attention(qkv, dropout=self.rate, backend=self.backend).flatten(2)
        return self.after_attention(x[0], mixed[0]) if cls_only else self.after_attention(x, mixed)

    def folded(self, x: Tensor, normed: Tensor) -> tuple[Tensor, Tensor]:
        """`forward` for [CLS] alone, with a fraction of the arithmetic, given `norm1(x)`.

        With one query q, the logits q.(Ky) are (K'q).y, and the mix of Vy is V of the mix of y. The
        keys' bias shifts all logits alike, and drops out.
        """
        w_q, w_k, w_v = self.qkv.weight.unflatten(0, (3, self.heads, -1)).unbind()  # [H, D, W]
        b_q, _, b_v = self.qkv.bias.view(3, self.heads, 1, -1).unbind()
        normed = normed.transpose(0, 1).contiguous()
        q = F.linear(normed[:, 0], w_q.flatten(0, 1), b_q.flatten()).unflatten(1, (self.heads, -1))
        folded = (q * q.shape[-1] ** -0.5).transpose(0, 1) @ w_k  # [H, B, W]
        logits = normed @ folded.permute(1, 2, 0).contiguous()  # [B, T, H]
        weights = F.dropout(logits.mT.softmax(-1), self.rate)
        pooled = (weights @ normed).transpose(0, 1)
        mixed = pooled @ w_v.mT + weights.sum(-1).T[..., None] * b_v  # [H, B, D]
        return self.after_attention(x[0], mixed.transpose(0, 1).flatten(1))

    @torch.no_grad()
    def queries_and_keys(self, normed: Tensor) -> tuple[Tensor, Tensor]:
        """[T, B, W] -> two of [B, H, T, D]."""
        size = 2 * normed.shape[-1]
        qk = self.dense(normed, self.qkv.weight[:size], self.qkv.bias[:size])
        q, k = qk.unflatten(-1, (2, self.heads, -1)).permute(2, 1, 3, 0, 4).unbind()
        return q, k

    def dense(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        out = ops.mlp(x.flatten(0, -2), [(weight, bias)], backend=self.backend)
        return out.unflatten(0, x.shape[:-1])

    def add_norm(self, x: Tensor, update: Tensor, norm: Any) -> tuple[Tensor, Tensor]:
        terms = x.flatten(0, -2), update.flatten(0, -2).to(x.dtype)
        weights = norm.weight.float(), norm.bias.float()
        # A step is replayed as a graph, so the kernel pays even where an eager call would not.
        backend = ops.resolve_backend(self.backend, x.device)
        total, normed = ops.add_norm(*terms, *weights, backend=backend)
        return total.view_as(x), normed.view_as(x)

    def project(self, normed: Tensor) -> Tensor:
        return self.dense(normed, self.qkv.weight, self.qkv.bias)

    def after_attention(self, x: Tensor, mixed: Tensor) -> tuple[Tensor, Tensor]:
        update = self.dense(mixed.flatten(0, -2), self.out.weight, self.out.bias)
        total, normed = self.add_norm(x.flatten(0, -2), update, self.norm2)
        gated = self.dense(normed, self.up.weight, self.up.bias)
        hidden = ops.reglu(gated, dropout=self.rate, backend=self.backend)
        return total.view_as(x), self.dense(hidden, self.down.weight, self.down.bias).view_as(x)


class Transformer(Backbone):
    """Reads a row as [CLS] and a token per column, and returns [CLS].

    >>> Transformer(Layout(n_numeric=3, cardinalities=(4,)))(torch.zeros(2, 4)).shape
    torch.Size([2, 64])
    """

    mask_value = MASKED

    def __init__(
        self,
        layout: Layout,
        *,
        d_model: int = 64,
        n_layers: int = 3,
        n_heads: int = 8,
        dropout: float = 0.1,
        numeric_embedding: str = "linear",
        d_hidden: int | None = None,
        constants: Constants = TUNED,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        if layout.n_columns > MAX_COLUMNS:
            raise ValueError(
                f"the transformer takes at most {MAX_COLUMNS} columns, and this table has "
                f"{layout.n_columns}: drop some, or use a method with backbone='mlp'"
            )
        if n_heads < 1 or d_model % n_heads:
            raise ValueError(f"d_model ({d_model}) must be a multiple of n_heads ({n_heads})")
        self.layout, self.width, self.backend = layout, d_model, backend
        d_hidden = d_hidden or reglu_width(d_model)
        self.config = {
            "d_model": d_model,
            "n_layers": n_layers,
            "n_heads": n_heads,
            "dropout": dropout,
            "numeric_embedding": numeric_embedding,
            "d_hidden": d_hidden,
            "constants": constants,
        }
        self.row_size = 3 * d_model * (layout.n_columns + 1)
        self.tokens = Tokens(layout, d_model, (numeric_embedding == "periodic") * constants.n_waves)
        self.layers = nn.ModuleList(
            Block(d_model, d_hidden, n_heads, dropout, i == 0, backend) for i in range(n_layers)
        )
        self.norm = nn.LayerNorm(d_model)
        positions = torch.arange(layout.n_columns * d_model).view(-1, d_model)
        self.blocks = nn.Buffer(positions, persistent=False)

    @property
    def _last(self) -> Block:
        return self.get_submodule(f"layers.{len(self.layers) - 1}")  # type: ignore[return-value]

    def is_launch_bound(self, n_rows: int) -> bool:
        """Whether launches would take longer than arithmetic, so that shortcuts do not pay."""
        tokens = 1 + self.layout.n_columns
        small = n_rows * tokens * (self.width + tokens) <= LAUNCH_BOUND_CELLS
        return small and self.norm.weight.is_cuda

    def _before_last(self, tokens: Tensor, qkv: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The last block's input, and its norm."""
        normed, blocks = tokens, cast(list[Block], list(self.layers))
        for block, following in pairwise(blocks):
            total, update = block(tokens, block.project(normed) if qkv is None else qkv)
            (tokens, normed), qkv = block.add_norm(total, update, following.norm1), None
        return tokens, normed

    def _start(self, x: Tensor) -> tuple[Tensor, Tensor]:
        folds = len(self.layers) > 1 and not self.is_launch_bound(x.shape[0])
        return self._before_last(*self.tokens(x, self.layers[0].qkv if folds else None))

    def _finish(self, tokens: Tensor, normed: Tensor) -> Tensor:
        last = self._last
        if self.is_launch_bound(tokens.shape[1]):
            total, update = last(tokens, last.project(normed), cls_only=True)
        else:
            total, update = last.folded(tokens, normed)
        return self._last.add_norm(total, update, self.norm)[1]

    def forward(self, x: Tensor) -> Tensor:
        return self._finish(*self._start(x))

    @torch.no_grad()
    def qk(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The last block's Q and K, each [B, H, 1 + F, D]."""
        return self._last.queries_and_keys(self._start(x)[1])

    def with_qk(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The embeddings, and `qk` from the same pass."""
        tokens, normed = self._start(x)
        return self._finish(tokens, normed), *self._last.queries_and_keys(normed)

    def attention_scores(self, x: Tensor) -> Tensor:
        """[B, F]: the attention that each column receives in the last block."""
        return ops.feature_scores_qk(*self.qk(x), skip=1, backend=self.backend)

    def features(self, x: Tensor) -> Tensor:
        return self.tokens(x)[0][1:].transpose(0, 1).flatten(1)

    def _with_cls(self, features: Tensor) -> Tensor:
        tokens = features.unflatten(1, (-1, self.width)).transpose(0, 1)
        return torch.cat([self.tokens.cls.to(tokens.dtype).expand_as(tokens[:1]), tokens])

    def encode(self, features: Tensor) -> Tensor:
        return self._finish(*self._before_last(self._with_cls(features)))

    def encode_tokens(self, features: Tensor) -> Tensor:
        """Every token's output, [1 + F, B, W], where `encode` gives the first."""
        tokens, normed = self._before_last(self._with_cls(features))
        total, update = self._last(tokens, self._last.project(normed))
        return self._last.add_norm(total, update, self.norm)[1]
