"""The exported graph gives every spelling of a category the code that the model gives it."""

import unicodedata

import numpy as np
import pytest

from tabaug.tables.kinds import Categorical
from tabaug.tables.spelling.labels import label

onnxruntime = pytest.importorskip("onnxruntime", reason="onnxruntime has no build for Python 3.15")
onnx = pytest.importorskip("onnx")
categories = pytest.importorskip("tabaug.export.categories")
nodes = pytest.importorskip("tabaug.export.nodes")

# Each list has a category, then other spellings of it.
SPELLINGS = [
    ["McDonalds", "mCdONALDS", "\tMCDONALDS\u3000", "McDonalds\0\0", "b'mcdonalds'"],
    ["New York", "new\xa0 york", "NEW\nYORK", r"b'New\tYork'", r"b'new\xc2\xa0york'"],
    ["Straße", "STRASSE", "STRAẞE", r"b'Stra\xc3\x9fe'"],
    ["Việt", "VIE\u0302\u0323T", "vi\xea\u0323t"],
    ["οδός", "ΟΔΌΣ"],
    ["서울", unicodedata.normalize("NFD", "서울")],
    ["it's", '''b"IT'S"''', r"b'it\'s'"],
    ["007", "7", "+7", "7.0", "7,00", "7.000", "0.7e+01", "700E-02", "7."],
    ["True", "1", "tRuE", "1.0", "01", "b'1.0'"],
    ["0", "false", "0.000", "0e+99"],
    ["-1200", "-1.2e+03", "-01200.0"],
    ["0.1", "0.10000000149011612", ".10", "0,1", "1e-01"],
    ["70000.5", "7.00005e+04"],
    ["123456789012345678901", "0123456789012345678901.00"],
    ["۱۲", "۱۲.0"],
    ["2024-01-31", "2024-01-31T00:00:00", "2024-01-31  00:00:00"],
    ["[1, 2.5]", "[1.  2.5]", "(np.int64(1), np.float32(2.5))", "[True, 2.50]"],
    ["['a', 'b']", "['A' 'b']"],
    ["[]", "()", "[ ]"],
]
NEAR_MISSES = ["McDonald", "NewYork", "Viet", "7,000", "70", "-7", "-0", "0.1000001", "70000.501"]
NEAR_MISSES += ["123456789012345678900", "[2.5, 1]", "2024-01-31 00:00:01", "b'7", "日本"]
NEAR_MISSES += ["9" * 400 + ".5", "0." + "0" * 400 + "1", "x" * 100_000]


def make_encoder(*columns):
    """Return a function from each column's strings to the graph's codes [N, C]."""
    helper, builder, names = onnx.helper, nodes.Nodes("test"), [c.name for c in columns]
    output = categories.add_codes(builder, columns, names)
    graph = helper.make_graph(
        builder,
        "codes",
        [helper.make_tensor_value_info(name, onnx.TensorProto.STRING, ["N"]) for name in names],
        [helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, ["N", len(columns)])],
    )
    opsets = [helper.make_opsetid(*pair) for pair in ({"": 20} | nodes.OPSETS).items()]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    session = onnxruntime.InferenceSession(model.SerializeToString())

    def encode(*values):
        feed = {name: np.array(texts, object) for name, texts in zip(names, values, strict=True)}
        return session.run(None, feed)[0]

    return encode


@pytest.fixture(scope="module")
def column():
    names = tuple(label(spellings[0]) for spellings in SPELLINGS)
    return Categorical(name="x", categories=names, missing=1, dropped_rows=1)


@pytest.fixture(scope="module")
def encode(column):
    return make_encoder(column)


@pytest.mark.parametrize("code, spellings", list(enumerate(SPELLINGS, 1)))
def test_every_spelling_gets_the_code_of_its_category(code, spellings, column, encode):
    expected = [code] * len(spellings)
    assert [column.code(text) for text in spellings] == expected
    assert encode(spellings)[:, 0].tolist() == expected
    assert [encode([text]).item() for text in spellings] == expected


def test_near_misses_get_the_unknown_code(column, encode):
    assert {column.code(text) for text in NEAR_MISSES} == {column.unknown_code}
    assert set(encode(NEAR_MISSES)[:, 0]) == {column.unknown_code}


def test_blank_strings_get_the_missing_code(encode):
    assert not encode(["", " ", "\xa0\t", "\0"]).any()


def test_randomly_edited_spellings_get_the_code_of_the_model(column, encode):
    rng, insertions = np.random.default_rng(0), [*" \t\xa0000.,-+eE1[]()'\u0301", "e+00", "np.x("]
    texts = []
    for text in [text for spellings in SPELLINGS for text in spellings if "b'" not in text] * 50:
        for _ in range(rng.integers(1, 3)):
            index = rng.integers(len(text) + 1)
            text = text[:index] + rng.choice(insertions) + text[index + rng.integers(2) :]
        texts.append(text.swapcase() if rng.random() < 0.3 else text)
    expected = np.nan_to_num([column.code(text) for text in texts])
    assert (expected != column.unknown_code).mean() > 0.05
    assert np.array(texts)[encode(texts)[:, 0] != expected].tolist() == []


def test_spellings_that_training_told_apart_stay_apart():
    encode = make_encoder(
        Categorical(name="both", categories=("007", "7", "CAFÉ", "Café")),
        Categorical(name="one", categories=("7", "Café")),
    )
    texts = [" 007", "7.0", "07", "CAFE\u0301 ", "Cafe\u0301", "café"]
    assert encode(texts, texts).T.tolist() == [[1, 2, 0, 3, 4, 0], [1, 1, 1, 2, 2, 2]]
