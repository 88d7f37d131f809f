"""A fitted model as one ONNX file, which needs neither torch nor tabaug.

`answers` traces the model's own code, from numbers to numbers. `strings` adds what torch has no
tensors for: the named columns in front, and the labels behind. `categories` and `spelling` turn
strings into codes. `trial` compares the file with the model.
"""

from typing import Any

from tabaug.export import answers, strings, trial
from tabaug.files import PathLike, atomic_write
from tabaug.messages import TableError, listing
from tabaug.tables import Schema
from tabaug.tables.kinds import Datetime, Text

MOST_BYTES = 2**31 - 2**26  # Protocol Buffers stop at 2 GiB


def export(model: Any, path: PathLike, version: str) -> None:
    _check_columns(model.schema_, answers.output_names(model.targets_))
    if (size := 4 * sum(weight.numel() for weight in model.network_.parameters())) > MOST_BYTES:
        raise ValueError(f"the weights take {size / 1e9:.1f} GB, and one ONNX file holds only 2")
    with atomic_write(path) as temporary:
        graph = answers.traced(model)
        strings.add_columns(graph, model.schema_)
        strings.add_outputs(graph, model.targets_)
        graph.producer_name, graph.producer_version = "tabaug", version
        temporary.write_bytes(graph.SerializeToString())
        trial.check(temporary, model)


def _check_columns(schema: Schema, outputs: list[str]) -> None:
    columns = [schema.columns[j] for j in schema.needed]
    if texts := [column.name for column in columns if isinstance(column, Text)]:
        raise TableError(
            f"An ONNX file cannot read free text, and the model has that in {listing(texts)}.",
            python="Fit without such a column, or name it in categorical=[...].",
            command="Fit again with --drop or --categorical for such a column.",
        )
    if long := [column.name for column in columns if getattr(column, "origin", 0)]:
        raise TableError(
            f"An ONNX file takes numbers as doubles, in which the integers of {listing(long)} would "
            "merge. Subtract their common part, and fit again."
        )
    if mixed := [c.name for c in columns if isinstance(c, Datetime) and c.has_mixed_offsets]:
        raise TableError(
            "An ONNX file takes a date as Unix seconds, which do not give the local hour, and "
            f"{listing(mixed)} had several UTC offsets in training. Convert the column to one named "
            "time zone, or remove its offsets, and fit again."
        )
    if taken := [column.name for column in columns if column.name in ("", *outputs)]:
        raise TableError(
            f"An ONNX input cannot have the name {listing(taken)}, which is empty or an output's. "
            "Rename the column, and fit again."
        )
