"""`Categorical.code` as ONNX nodes: an exact lookup, then normalization of the other strings."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from tabaug.export.nodes import EMPTY_STRING, Nodes
from tabaug.export.spelling import Normalizer
from tabaug.tables.kinds import Categorical
from tabaug.tables.spelling.labels import decompose, gist

MAX_CHARACTERS = 1000
"""Longer strings are only matched exactly, since normalizing pads a batch to its longest string."""
_NO_CODE = -1


def add_codes(nodes: Nodes, columns: Sequence[Categorical], inputs: Sequence[str]) -> str:
    """Strings [N] for each of `columns` -> float32 codes [N, C]. A missing cell has the code 0."""
    tables = (
        {name: code for code, name in enumerate(("", *column.categories))} for column in columns
    )
    exact = [nodes.look_up(*pair, _NO_CODE) for pair in zip(inputs, tables, strict=True)]
    codes = nodes.stack(exact)
    min_code = nodes.add("ReduceMin", codes, keepdims=0)
    slow_path, fast_path = Nodes(nodes.make_name()), Nodes(nodes.make_name())
    resolved = _resolve_codes(slow_path, columns, inputs, codes)
    unchanged = fast_path.add("Identity", codes)
    codes = nodes.add(
        "If",
        nodes.add("Equal", min_code, np.array(_NO_CODE)),
        then_branch=slow_path.make_graph({}, {resolved: TensorProto.INT64}),
        else_branch=fast_path.make_graph({}, {unchanged: TensorProto.INT64}),
    )
    return nodes.add("Cast", codes, to=TensorProto.FLOAT)


def _resolve_codes(
    nodes: Nodes, columns: Sequence[Categorical], inputs: Sequence[str], codes: str
) -> str:
    """Replace each `_NO_CODE` in `codes` [N, C]. Each distinct string is normalized once."""
    is_unresolved = nodes.add("Equal", codes, np.array(_NO_CODE))
    indices = nodes.add("Transpose", nodes.add("NonZero", is_unresolved))
    column_indices = nodes.add("Gather", indices, np.array(1), axis=1)
    distinct = nodes.add("Unique", nodes.add("GatherND", nodes.stack(inputs), indices))
    nodes[-1].output.extend(["", inverse := nodes.make_name()])
    is_short = nodes.match(distinct, f"(?s).{{0,{MAX_CHARACTERS}}}")

    normalizer = Normalizer(nodes, [name for column in columns for name in column.categories])
    names = normalizer.add_label(nodes.add("Where", is_short, distinct, EMPTY_STRING))
    column_prefixes = [_make_key(index, "") for index in range(len(columns))]
    prefixes = nodes.add("Gather", np.array(column_prefixes, object), column_indices)
    unknown_codes = np.array([column.unknown_code for column in columns])
    resolved = nodes.add("Gather", unknown_codes, column_indices)
    can_match = nodes.add("Gather", is_short, inverse)
    # The later lookup takes precedence.
    for keys, table in zip((normalizer.add_gist(names), names), _make_tables(columns), strict=True):
        keys = nodes.concatenate(prefixes, nodes.add("Gather", keys, inverse))
        matched = nodes.look_up(keys, table, _NO_CODE)
        is_match = nodes.add("And", can_match, nodes.add("Greater", matched, np.array(_NO_CODE)))
        resolved = nodes.add("Where", is_match, matched, resolved)
    return nodes.add("ScatterND", codes, indices, resolved)


def _make_tables(columns: Sequence[Categorical]) -> tuple[dict[str, int], dict[str, int]]:
    """Return the codes by gist, and the codes by label where the gist does not determine them."""
    by_gist, by_label = {"": _NO_CODE}, {}
    for index, column in enumerate(columns):
        by_label[_make_key(index, "")] = 0
        for code, name in enumerate(column.categories, 1):
            if column.codes_by_gist[key := gist(name)]:
                by_gist[_make_key(index, key)] = code
            else:
                by_label[_make_key(index, decompose(name))] = code
    return by_gist, by_label


def _make_key(column_index: int, text: str) -> str:
    """One table serves all columns."""
    return f"{column_index}:{text}"
