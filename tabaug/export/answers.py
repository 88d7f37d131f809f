"""The model as one torch function from unscaled numbers and codes to its answers, and its trace."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import onnxscript  # noqa: F401  torch would miss it only later, with a longer message
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tabaug.backends import reference
from tabaug.nn import build
from tabaug.tables import Schema
from tabaug.tables.kinds import Datetime
from tabaug.tables.targets import Classes, Targets

OPSET = 20  # the first that can split strings


def output_names(targets: Targets) -> list[str]:
    names = []
    for target in targets:
        own = targets.suffix(target)
        names += [f"prediction{own}", *[f"probabilities{own}"] * isinstance(target, Classes)]
    return names or ["embedding"]


def with_numbers(schema: Schema) -> list[int]:
    """The columns whose cells are given as doubles."""
    return [j for j in schema.needed if schema.columns[j].n_numbers]


class _ExactScalars(TorchFunctionMode):
    """The exporter would round a Python float to fp32, even beside a float64 tensor."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(isinstance(arg, Tensor) and arg.dtype == torch.float64 for arg in args):
            args = [torch.tensor(a, dtype=torch.float64) if type(a) is float else a for a in args]
        return func(*args, **kwargs or {})


class Answers(nn.Module):
    """float64 cells [N, `with_numbers`] and float32 codes [N, C] -> the `output_names`.

    A predicted class is its index.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.schema, self.targets = model.schema_, model.targets_
        self.network = build.portable_copy(model.network_, model.targets_)
        build.use_backend(self.network, "reference")

    def forward(self, cells: Tensor, codes: Tensor) -> list[Tensor]:
        with _ExactScalars():
            return self._answers(self.network(self._encoded(cells, codes)))

    def _answers(self, outputs: Tensor) -> list[Tensor]:
        if not len(self.targets):
            return [outputs]
        answers = []
        widths = [target.width for target in self.targets]
        for target, own in zip(self.targets, outputs.split(widths, dim=1), strict=True):
            if isinstance(target, Classes):
                answers += [target.guesses(own).long(), target.means(own)]
            else:
                answers.append(target.in_units(target.guesses(own).double()))
        return answers

    def _encoded(self, cells: Tensor, codes: Tensor) -> Tensor:
        """What `Schema.transform` gives."""
        schema, x, numbers = self.schema, codes, cells
        if schema.layout.n_numeric:
            numbers = self._with_dates_in_parts(cells)
            knots, levels, rounded = map(torch.asarray, schema.scaling)
            scaled = reference.interpolate(
                numbers.float().double().where(rounded, numbers), knots, levels
            )
            x = torch.cat([scaled, codes], dim=1) if schema.layout.cardinalities else scaled
        raw = {j: numbers[:, j] for j in schema.layout.trends}
        return torch.cat([x, *(own(x, raw, torch).float() for own in schema.statistics)], dim=1)

    def _with_dates_in_parts(self, cells: Tensor) -> Tensor:
        pieces, start = [], 0
        for i, j in enumerate(with_numbers(self.schema)):
            if isinstance(column := self.schema.columns[j], Datetime):
                time = (cells[:, i : i + 1] * 1e6).round()
                pieces += [cells[:, start:i], *column.compute_parts(time, torch)]
                start = i + 1
        return torch.cat([own for own in (*pieces, cells[:, start:]) if own.shape[1]], dim=1)


def traced(model: Any) -> onnx.ModelProto:
    """The graph of `Answers`, with the inputs `cells` and `codes`."""
    schema, rows = model.schema_, torch.export.Dim.DYNAMIC
    cells = torch.zeros(3, len(with_numbers(schema)), dtype=torch.float64)
    codes = torch.zeros(3, len(schema.layout.cardinalities))
    with _quietly(), torch.no_grad():
        program = torch.export.export(
            Answers(model).eval(), (cells, codes), dynamic_shapes=[{0: rows}, {0: rows}]
        )
        program = program.run_decompositions({torch.ops.aten.searchsorted.Tensor: _searchsorted})
        exported = torch.onnx.export(program, opset_version=OPSET, verbose=False)
    assert exported is not None
    graph = exported.model_proto
    for part in (graph.graph, *graph.graph.node, *graph.graph.value_info, *graph.graph.initializer):
        del part.metadata_props[:]  # They hold stack traces, with the paths of this machine.
    return graph


def _searchsorted(ordered: Tensor, values: Tensor, *, right: bool = False, **_: Any) -> Tensor:
    """By halving, since ONNX has no such operator."""
    size = ordered.shape[-1]
    below = torch.zeros_like(values, dtype=torch.int64)
    for step in (1 << bit for bit in reversed(range(size.bit_length()))):
        further = (below + step).clamp(max=size)
        found = ordered.gather(-1, further - 1)
        below = further.where(found <= values if right else found < values, below)
    return below


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter remarks on packages that we do not use, and on its own deprecations."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
