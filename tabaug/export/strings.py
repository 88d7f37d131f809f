"""The two ends of an exported graph: an input for each column, and the classes' own labels."""

import json
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from tabaug.export.answers import output_names
from tabaug.export.categories import add_codes
from tabaug.export.nodes import OPSETS, Nodes
from tabaug.tables import Schema
from tabaug.tables.kinds import Categorical
from tabaug.tables.targets import Classes, Targets

_N_ROWS = "tabaug/columns/n_rows"


def add_columns(model: onnx.ModelProto, schema: Schema) -> None:
    """Puts an input [N] for each column in the place of the two matrices."""
    onnx.compose.add_prefix(model, "tabaug/", inplace=True)
    graph, nodes = model.graph, Nodes("tabaug/columns")
    columns = [schema.columns[j] for j in schema.needed]
    # An empty batch would crash onnxruntime, so it gets one row, which the outputs drop again.
    nodes.add("Shape", columns[0].name, out=_N_ROWS)
    n_added = nodes.add("Cast", nodes.add("Equal", _N_ROWS, np.array([0])), to=TensorProto.INT64)
    word, number = (
        nodes.add("Expand", own, n_added) for own in (np.array([""], object), np.zeros(1))
    )
    categorical = [column for column in columns if isinstance(column, Categorical)]
    strings, numbers, inputs = [], [], []
    for column in columns:
        if isinstance(column, Categorical):
            kind = TensorProto.STRING
            strings.append(nodes.add("Concat", column.name, word, axis=0))
        else:
            kind = TensorProto.DOUBLE
            numbers.append(nodes.add("Concat", column.name, number, axis=0))
        inputs.append(helper.make_tensor_value_info(column.name, kind, ["N"], column.kind))
    matrices = [
        nodes.stack(numbers) if numbers else "",
        add_codes(nodes, categorical, strings) if strings else "",
    ]
    for graph_input, matrix in zip(graph.input, matrices, strict=True):
        # An input without columns may still be read for its row count.
        bounds = np.array([0]), np.array([0]), np.array([1])
        matrix = matrix or nodes.add("Slice", next(filter(None, matrices)), *bounds)
        nodes.add("Cast", matrix, to=graph_input.type.tensor_type.elem_type, out=graph_input.name)
    _replace(graph.input, inputs)
    _replace(graph.node, [*nodes, *graph.node])
    del graph.value_info[:]
    model.opset_import.extend(helper.make_opsetid(*pair) for pair in OPSETS.items() if strings)


def add_outputs(model: onnx.ModelProto, targets: Targets) -> None:
    """Names them, turns each predicted index into its label, and lists the classes as metadata."""
    graph, nodes, names = model.graph, Nodes("tabaug/outputs"), output_names(targets)
    predicted = dict(zip((n for n in names if n.startswith("prediction")), targets, strict=True))
    for output, name in zip(graph.output, names, strict=True):
        values = nodes.add("Slice", output.name, np.array([0]), _N_ROWS)
        if isinstance(target := predicted.get(name), Classes):
            labels = as_tensor(target.classes)
            nodes.add("Gather", labels, values, out=name)
            output.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(labels.dtype)
            key = name.replace("prediction", "classes", 1)
            model.metadata_props.add(key=key, value=json.dumps(labels.tolist()))
        else:
            nodes.add("Identity", values, out=name)
        output.name, output.type.tensor_type.shape.dim[0].dim_param = name, "N"
    graph.node.extend(nodes)


def as_tensor(labels: np.ndarray) -> np.ndarray:
    """Labels that are no numbers become strings."""
    if labels.dtype.kind in "biuf":
        return labels
    return np.array(
        [x.decode("latin-1") if isinstance(x, bytes) else str(x) for x in labels], object
    )


def _replace(field: Any, items: list[Any]) -> None:
    copies = [type(item).FromString(item.SerializeToString()) for item in items]
    del field[:]
    field.extend(copies)
