"""A builder of ONNX nodes, with the string operations that ONNX lacks.

Each method takes and returns tensor names. Patterns are RE2's, and an alternation takes its longest
match. No operation reads the locale.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

ML_DOMAIN, ONNXRUNTIME_DOMAIN = "ai.onnx.ml", "com.microsoft"
OPSETS = {ML_DOMAIN: 4, ONNXRUNTIME_DOMAIN: 1}

type Input = str | np.ndarray
"""A tensor's name, or a constant."""


def make_string(text: str) -> np.ndarray:
    """Return `text` as a constant, since a `str` input is a tensor's name."""
    return np.array(text, object)


EMPTY_STRING = make_string("")


class Nodes(list[onnx.NodeProto]):
    """Nodes whose outputs have names that no column can have by chance."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._names = (f"{prefix}/{i}" for i in count())

    def make_name(self) -> str:
        return next(self._names)

    def add(self, operator: str, *inputs: Input, out: str = "", **options: Any) -> str:
        """Append a node with one output, and return that output's name."""
        names = [
            value
            if isinstance(value, str)
            else self.add("Constant", value=numpy_helper.from_array(value))
            for value in inputs
        ]
        self.append(helper.make_node(operator, names, [out := out or self.make_name()], **options))
        return out

    def make_graph(self, inputs: Mapping[str, int], outputs: Mapping[str, int]) -> onnx.GraphProto:
        """Return these nodes as the body of an If or a Loop, given tensor types by name."""
        input_infos, output_infos = (
            [helper.make_tensor_value_info(name, kind, None) for name, kind in types.items()]
            for types in (inputs, outputs)
        )
        return helper.make_graph(self, self.make_name(), input_infos, output_infos)

    def stack(self, vectors: Sequence[str]) -> str:
        """K vectors [N] -> [N, K]."""
        matrices = [self.add("Unsqueeze", vector, np.array([1])) for vector in vectors]
        return self.add("Concat", *matrices, axis=1)

    def look_up(self, values: str, table: Mapping[Any, Any], default: Any) -> str:
        """`table.get(value, default)` of each value. `table` must not be empty."""

        def make_tensor(items: list[Any]) -> onnx.TensorProto:
            return numpy_helper.from_array(
                np.array(items, object if type(items[0]) is str else None)
            )

        return self.add(
            "LabelEncoder",
            values,
            domain=ML_DOMAIN,
            keys_tensor=make_tensor([*table]),
            values_tensor=make_tensor([*table.values()]),
            default_tensor=make_tensor([default]),
        )

    def translate(self, values: str, table: Mapping[str, str]) -> str:
        """`table.get(value, value)` of each string."""
        is_key = self.look_up(values, dict.fromkeys(table, 1), 0)
        is_key = self.add("Cast", is_key, to=TensorProto.BOOL)
        return self.add("Where", is_key, self.look_up(values, table, ""), values)

    def match(self, values: str, pattern: str) -> str:
        """Whether each string matches `pattern` from end to end."""
        return self.add("RegexFullMatch", values, pattern=pattern)

    def is_empty(self, values: str) -> str:
        return self.add("Equal", values, EMPTY_STRING)

    def concatenate(self, first: Input, second: Input, *others: Input) -> str:
        """Concatenate strings elementwise."""
        result = self.add("StringConcat", first, second)
        return self.concatenate(result, *others) if others else result

    def find_all(self, values: str, pattern: str) -> str:
        """Strings [N] -> their matches of `pattern` [N, K], padded with "". K is at least 1."""
        options: dict[str, Any] = {"mark": 0, "mincharnum": 1, "pad_value": "", "tokenexp": pattern}
        tokens = self.add("Tokenizer", values, domain=ONNXRUNTIME_DOMAIN, **options)
        return self._append_empty(tokens)

    def find_first(self, values: str, pattern: str) -> str:
        """Strings [N] -> their first match of `pattern` [N], or ""."""
        return self.add("Gather", self.find_all(values, pattern), np.array(0), axis=1)

    def count_matches(self, values: str, pattern: str) -> str:
        """Strings [N] -> int64 [N]."""
        is_match = self.add("Not", self.is_empty(self.find_all(values, pattern)))
        ones = self.add("Cast", is_match, to=TensorProto.INT64)
        return self.add("ReduceSum", ones, np.array([1]), keepdims=0)

    def join(self, tokens: str) -> str:
        """Strings [N, K] -> each row's concatenation [N]."""
        # Each iteration concatenates neighboring columns. A Scan over the columns would not do:
        # it reuses its buffers, to which onnxruntime's StringConcat appends.
        body = Nodes(self.make_name())
        iteration, condition, parts = (body.make_name() for _ in range(3))
        padded, axis, step = body._append_empty(parts), np.array([1]), np.array([2])
        left = body.add("Slice", padded, np.array([0]), np.array([-1]), axis, step)
        right = body.add("Slice", padded, np.array([1]), np.array([2**62]), axis, step)
        pairs = body.concatenate(left, right)
        width = body.add("Gather", body.add("Shape", pairs), np.array(1))
        has_several = body.add("Greater", width, np.array(1))
        graph = body.make_graph(
            {iteration: TensorProto.INT64, condition: TensorProto.BOOL, parts: TensorProto.STRING},
            {has_several: TensorProto.BOOL, pairs: TensorProto.STRING},
        )
        for scalar in graph.input[:2]:
            scalar.type.tensor_type.shape.SetInParent()
        joined = self.add("Loop", "", np.array(True), tokens, body=graph)
        return self.add("Reshape", joined, np.array([-1]))

    def join_words(self, tokens: str) -> str:
        """Strings [N, K] -> each row's nonempty ones, separated by single spaces [N]."""
        spaced = self.concatenate(make_string(" "), tokens)
        spaced = self.add("Where", self.is_empty(tokens), tokens, spaced)
        return self.find_first(self.join(spaced), "[^ ].*")

    def replace_matches(self, values: str, pattern: str, convert: Callable[[str], str]) -> str:
        """`convert` the strings [N] that match `pattern`. It gets "" in place of the others."""
        is_match = self.match(values, pattern)
        converted = convert(self.add("Where", is_match, values, EMPTY_STRING))
        return self.add("Where", is_match, converted, values)

    def _append_empty(self, tokens: str) -> str:
        """Strings [N, K] -> [N, K + 1]."""
        shape = self.add("Concat", self.add("Shape", tokens, end=1), np.array([1]), axis=0)
        return self.add("Concat", tokens, self.add("Expand", EMPTY_STRING, shape), axis=1)
