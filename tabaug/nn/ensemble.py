"""Several MLPs that run as one. M counts these members, and tensors are [B, M, width]."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tabaug import ops
from tabaug.layout import Layout
from tabaug.nn.backbone import Backbone
from tabaug.nn.blank import Blank
from tabaug.nn.constants import TUNED, Constants
from tabaug.nn.packed_cells import PackedCells, of_first, uniform

if TYPE_CHECKING:  # It loads pandas, which the networks do without.
    from tabaug.tables.targets import Targets

type Layer = tuple[Tensor, Tensor]
MEMBER_WIDTH = 128
GAIN = 2.0  # on torch's usual start, from which deep layers begin nearly silent and learn late


class PackedLinear(nn.Module):
    """The weights of a dense layer for each member."""

    def __init__(self, n_members: int, n_inputs: int, n_outputs: int, gain: float = 1) -> None:
        super().__init__()
        self.weight = uniform(n_members, n_outputs, n_inputs, bound=gain * n_inputs**-0.5)
        self.bias = uniform(n_members, n_outputs, 1, bound=n_inputs**-0.5)

    def of_first(self, n_members: int) -> Layer:
        """As `ops.mlp` takes them."""
        return of_first(n_members, self.weight), of_first(n_members, self.bias).squeeze(2)


class PackedMLP(Backbone):
    """An MLP for each of `frequencies`, the spread of that member's cosines, in cycles per unit.

    `ties` are values of each numeric column that also get a vector of their own, beside the cosines.
    `informed` says of each member whether it reads the layout's statistics; by default all do.
    Every parameter has the members as its first dimension. As a backbone, it is its first member.

    >>> PackedMLP(Layout(n_numeric=5), frequencies=[0.1, 1.0], d_model=32)(torch.zeros(4, 5)).shape
    torch.Size([4, 32])
    """

    def __init__(
        self,
        layout: Layout,
        *,
        frequencies: Sequence[float] = (0.3,),
        d_model: int = MEMBER_WIDTH,
        n_layers: int = 3,
        dropout: float = 0.05,
        numeric_embedding: str = "periodic",
        ties: Sequence[Sequence[float]] = (),
        informed: Sequence[bool] = (),
        constants: Constants = TUNED,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        if not frequencies:
            raise ValueError("frequencies must have a value for each member, and there are none")
        self.layout, self.width, self.dropout, self.backend = layout, d_model, dropout, backend
        self.config = {
            "frequencies": list(frequencies),
            "d_model": d_model,
            "n_layers": n_layers,
            "dropout": dropout,
            "numeric_embedding": numeric_embedding,
            "ties": list(ties),
            "informed": list(informed) or [True] * len(frequencies),
            "constants": constants,
        }
        self.n_members = m = len(frequencies)
        periodic = numeric_embedding == "periodic"
        self.cells = PackedCells(layout, frequencies, periodic, ties, constants, backend, informed)
        self.sizes = sizes = [len(self.cells.owners), *[d_model] * n_layers]
        self.layers: Any = nn.ModuleList(PackedLinear(m, a, b, GAIN) for a, b in pairwise(sizes))
        self.row_size = m * sum(sizes)

    def features(self, x: Tensor) -> Tensor:
        return self.cells(x[:, None]).squeeze(1)

    def encode(self, features: Tensor) -> Tensor:
        return self.dense(features[:, None], self.stack(1), last_relu=True).squeeze(1)

    def first_member(self, layout: Layout) -> "PackedMLP":
        """A copy of it, for a `layout` with other statistics, to which it gives no weight yet."""
        config: dict[str, Any] = {**self.config, "informed": ()}
        config["frequencies"] = config["frequencies"][:1]
        member = PackedMLP(layout, **config, backend=self.backend).to(self.cells.owners.device)
        weights = {name: weight[:1] for name, weight in self.state_dict().items()}
        first = weights["layers.0.weight"][..., : self.sizes[0] - len(self.layout.statistics)]
        member.load_state_dict(
            weights | {"layers.0.weight": F.pad(first, (0, len(layout.statistics)))}
        )
        return member.eval()

    def stack(self, n_members: int) -> list[Layer]:
        return [layer.of_first(n_members) for layer in self.layers]

    def dense(self, x: Tensor, layers: Sequence[Layer], **options: Any) -> Tensor:
        return ops.mlp(x, layers, backend=self.backend, **options)

    def activations(self, features: Tensor) -> list[Tensor]:
        """Features [B, m, P] -> each layer's output [B, m, width], without dropout."""
        outputs = [features]
        for layer in self.stack(features.shape[1]):
            outputs.append(self.dense(outputs[-1], [layer], last_relu=True))
        return outputs[1:]


class Ensemble(nn.Module):
    """Encoded rows [B, F] -> the members' pooled outputs for the `targets` [B, width].

    With a `rank`, the head gives that many values, and a linear layer spreads them over the outputs.

    Attributes:
        shares: [M], each member's weight in the pool.
        calibration: [T], a factor on each target's pooled outputs.
    """

    def __init__(self, backbone: PackedMLP, targets: "Targets", rank: int | None = None) -> None:
        super().__init__()
        m, width = backbone.n_members, targets.width
        self.backbone, self.targets, self.rank = backbone, targets, rank
        self.head = PackedLinear(m, sum(backbone.sizes), rank or width)
        self.spread = PackedLinear(m, rank, width) if rank else None
        self.row_size = m * max(backbone.sizes[0] + backbone.width, width)
        self.shares = nn.Buffer(torch.full((m,), 1 / m))
        self.calibration = nn.Buffer(torch.ones(len(targets)))

    def read_out(self, features: Tensor) -> Tensor:
        """[B, M, P] -> [B, M, width]."""
        return self._spread(self._head(features))

    def _head(self, features: Tensor) -> Tensor:
        """The head sees the features and every layer, so simple effects stay simple."""
        backbone, m = self.backbone, features.shape[1]
        layers = [*backbone.stack(m), self.head.of_first(m)]
        return backbone.dense(features, layers, dropout=backbone.dropout * self.training)

    def _spread(self, values: Tensor) -> Tensor:
        if self.spread is None:
            return values
        return self.backbone.dense(values, [self.spread.of_first(values.shape[1])])

    def input_weights(self) -> Tensor:
        """[M, D, P]: all that reads the features, in the first layer and in the head."""
        first = self.backbone.layers[0].weight
        return torch.cat([first, self.head.weight[..., : first.shape[2]]], dim=1)

    def from_products(self, products: Tensor) -> Tensor:
        """Features times `input_weights()`, [B, M, D] -> what `read_out` gives, without dropout."""
        backbone, m = self.backbone, products.shape[1]
        first, direct = products.tensor_split([backbone.width], dim=2)
        ((_, first_bias), *layers), (weight, bias) = backbone.stack(m), self.head.of_first(m)
        layers.append((weight[..., backbone.sizes[0] :], bias))
        return self._spread(direct + backbone.dense((first + first_bias).relu_(), layers))

    def members(self, x: Tensor) -> Tensor:
        """Rows for each of the first m members [B, m, F] -> its outputs [B, m, width]."""
        return self.read_out(self.backbone.cells(x))

    def one_by_one(self, x: Tensor) -> Iterator[Tensor]:
        """Each member's outputs, for a network with a `rank`, in a fraction of the memory."""
        assert self.spread is not None
        values = self._head(self.backbone.cells(x)).unbind(1)
        return map(F.linear, values, self.spread.weight, self.spread.bias[..., 0])

    def pool(self, outputs: Tensor, shares: Tensor, calibration: Tensor) -> Tensor:
        """[..., M, width] -> [..., width]."""
        pooled = self.targets.pool(outputs, shares, self.backbone.constants.least_probability)
        return self.targets.scaled(pooled, calibration)

    def all_members(self, x: Tensor) -> Tensor:
        """[B, F] -> [B, M, width]."""
        return self.members(x[:, None].expand(-1, self.backbone.n_members, -1))

    def forward(self, x: Tensor) -> Tensor:
        pooled = self.pool(self.all_members(x), self.shares, self.calibration)
        return pooled + self.trends(x) if self.backbone.layout.trends else pooled

    def trends(self, x: Tensor) -> Tensor:
        """[..., T]: what the members' targets lack, if the layout has trends."""
        return x[..., -len(self.targets) :]


def joined(*parts: tuple[Ensemble, Sequence[int]]) -> Ensemble:
    """The named members of each ensemble, one after another, with even shares."""
    first = parts[0][0]
    config: dict[str, Any] = first.backbone.config | {
        name: [own.backbone.config[name][m] for own, members in parts for m in members]
        for name in ("frequencies", "informed")
    }
    with Blank(sum(weight.numel() for own, _ in parts for weight in own.state_dict().values())):
        whole = Ensemble(
            PackedMLP(first.backbone.layout, **config, backend=first.backbone.backend),
            first.targets,
            first.rank,
        )
    whole.to(first.shares.device)
    for name, weight in whole.named_parameters():
        chosen = [own.get_parameter(name).detach()[list(members)] for own, members in parts]
        weight.detach().copy_(torch.cat(chosen))
    return whole.eval()
