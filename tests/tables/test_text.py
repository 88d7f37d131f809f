import json

import numpy as np
import pandas as pd
import pytest
import sklearn

from tabaug.messages import TabAugWarning
from tabaug.tables import Schema, Table, terms
from tabaug.tables.kinds import KINDS, KINDS_BY_FORMAT, hashed_text
from tests.texts import reviews

RNG = np.random.default_rng(0)
TEXTS = reviews(300)[0]
FIRST, LAST = (["".join(own) for own in RNG.choice([*"abcdefgh"], (300, 6))] for _ in range(2))


def kind_of(values, **choices):
    return Schema.fit(pd.DataFrame({"x": values, "n": 1.0}), **choices).columns[0].kind


@pytest.mark.parametrize(
    "values, kind",
    [
        (TEXTS, "text"),
        (TEXTS[:30], "text"),
        ([*TEXTS[:10], *["none of these"] * 90], "text"),
        (["call me back about this bill", *[None] * 99], "ignored"),
        (
            [f"{a} {b}" for a, b in zip(FIRST[:30] * 10, np.repeat(LAST[:10], 30), strict=True)]
            * 3,
            "text",
        ),
        (["".join(own) for own in RNG.choice([*"天地人山川日月火水木"], (200, 12))], "text"),
        (TEXTS[:40] * 10, "categorical"),
        (pd.Categorical(TEXTS * 3), "categorical"),
        (FIRST * 3, "categorical"),
        ([f"{a} {b}" for a, b in zip(FIRST, LAST, strict=True)], "ignored"),
        ([f"order of the day {i}" for i in range(300)], "ignored"),
        (["01234", "90210", "10001"] * 9, "categorical"),
        ([1234, "01234", None] * 9, "categorical"),
        (["0", "10", "0.5", "07"] * 9, "numeric"),
        (["0", "10", "200"] * 9, "numeric"),
    ],
)
def test_which_columns_are_text_or_codes(values, kind):
    assert kind_of(values) == kind


def test_the_user_has_the_last_word():
    assert kind_of(TEXTS, categorical=["x"]) == "categorical"
    assert kind_of(["01", "02"], numeric=["x"]) == "numeric"


def test_a_code_that_lost_its_zeros_is_the_same_code():
    schema = Schema.fit(pd.DataFrame({"zip": ["01234", "90210"]}))
    assert schema.transform(pd.DataFrame({"zip": [90210, 1234]})).tolist() == [[2], [1]]


@pytest.fixture(scope="module")
def fitted():
    table = pd.DataFrame(
        {"text": [None, "n/a", *TEXTS[2:]], "n": np.arange(300) / 7, "c": [*"ab"] * 150}
    )
    return Schema.fit(table), table


def test_a_text_is_the_last_numbers_with_one_flag_and_is_corrupted_as_one(fitted):
    schema, table = fitted
    assert schema.sources == (1, *[0] * 32, 2) and schema.layout.with_missing == (1,)
    assert schema.layout.wholes == [0, *[1] * 32, 2]
    assert np.isnan(schema.transform(table)).sum(1).tolist() == [32, 32, *[0] * 298]


def test_a_text_reads_alike_alone_in_any_case_and_from_its_state(fitted):
    schema, table = fitted
    state, arrays = schema.state()
    loaded = Schema.from_state(json.loads(json.dumps(state)), arrays)
    alone = loaded.transform(table[7:8].assign(text=f"  {TEXTS[7].upper()} "))
    np.testing.assert_array_equal(alone, schema.transform(table)[7:8])


def test_texts_in_another_language_are_reported_and_new_ones_in_this_are_not(fitted, recwarn):
    schema, table = fitted
    for texts in reviews(300, seed=1)[0], "ζήτω η ελλάδα":
        assert not recwarn
        schema.transform(table.assign(text=texts), misfits := schema.new_misfits())
        misfits.say()
    assert "none of the training rows' words" in str(recwarn.pop(TabAugWarning).message)


def test_repeated_texts_also_get_a_code_which_is_corrupted_with_them():
    table = pd.DataFrame({"n": 1.0, "c": [*"ab"] * 300, "title": TEXTS[:100] * 4 + TEXTS[100:]})
    schema = Schema.fit(table)
    assert schema.layout.wholes == [0, *[1] * 32, 2, 1]
    codes = schema.transform(table)[:, -1]
    assert sorted(set(codes[:400])) == [*range(1, 101)] and not codes[400:].any()
    assert kind_of([f"Retail store {i}" for i in range(150)] * 3) == "categorical"


def count_terms(training_texts, texts):
    column = Schema.fit(pd.DataFrame({"x": training_texts})).columns[0]
    return column.terms(Table(pd.DataFrame({"x": texts})).cells(0)).toarray()


def build_texts(words, separator, word_count=5):
    indices = np.random.default_rng(0).integers(len(words), size=(200, word_count))
    return [separator.join(row) for row in np.array(words)[indices]]


@pytest.mark.parametrize(
    ("words", "separator"),
    [
        ("काम कम मैं ने तो भी है की को", " "),
        ("好 差 满意 物流 很 包装 不 价格", ""),
        ("เสื้อ เสื่อ ร้าน ราคา ส่ง บ้าน ใหม่", ""),
        ("かき かぎ を 買う した です 店 とても", ""),
        ("má mà ma bán mua nhà cá", " "),
        ("좋다 싫다 배송 가격 정말 포장 너무", " "),
        ("잘 안 이 그 옷 집 좀", " "),
        ("ﾊﾞｽ ﾊﾟｽ ﾄﾃﾓ ﾖｲ ﾜﾙｲ ｶｶｸ ﾊｲｿｳ", ""),
        ("ཚོང ཟོག ཡག པོ སྡུག གོང ཞུ", "་"),
        ("ይህ ምርት በጣም ጥሩ መጥፎ ዋጋ እኔ", "፡"),
    ],
)
def test_first_two_words_get_different_terms_in_any_script(words, separator):
    words = words.split()
    texts = build_texts(words, separator)
    assert kind_of(texts) == "text"
    first, second = count_terms(texts, words[:2])
    assert first.any() and second.any() and first @ second < 0.99


def test_optional_marks_and_compatibility_forms_do_not_change_terms():
    texts = build_texts(["café", "كتاب", "ガス", "straße", "good", "late"], " ")
    counts = count_terms(texts, ["café كتاب ガス straße", "CAFE كِتَاب ｶﾞｽ STRASSE"])
    np.testing.assert_array_equal(*counts)


def test_names_without_spaces_are_identifiers():
    assert kind_of(build_texts([*"王李张刘陈杨黄赵伟芳娜敏静丽强磊"], "", 3)) == "ignored"


def test_state_contains_no_word_of_a_text():
    texts = [*TEXTS, *["asthma"] * 100, *["call about asthma"] * 3]
    schema = Schema.fit(pd.DataFrame({"x": texts}))
    state, arrays = schema.state()
    stored = json.dumps(state).encode() + b"".join(array.tobytes() for array in arrays.values())
    assert not [word for word in {*" ".join(texts).split()} - {"call"} if word.encode() in stored]
    codes = schema.transform(pd.DataFrame({"x": ["asthma", " ASTHMA", "other", None]}))[:, -1]
    assert codes[0] == codes[1] > 0 and not codes[2:].any()


def test_term_needs_three_rows():
    texts = [*TEXTS, "xxxx 1", "xxxx 2", "zzzz 1", "zzzz 2", "zzzz 3"]
    assert count_terms(texts, ["xxxx", "zzzz"]).any(axis=1).tolist() == [False, True]


def test_text_is_truncated_at_max_characters(monkeypatch):
    monkeypatch.setattr(hashed_text, "MAX_CHARACTERS", len(TEXTS[0]))
    np.testing.assert_array_equal(*count_terms(TEXTS, [TEXTS[0], " ".join(TEXTS)]))


def test_batch_size_does_not_change_terms(monkeypatch):
    expected = count_terms(TEXTS, TEXTS[:20])
    monkeypatch.setattr(terms, "_BATCH_CHARACTERS", 100)
    np.testing.assert_array_equal(count_terms(TEXTS, TEXTS[:20]), expected)


@pytest.mark.parametrize("kinds", [KINDS, KINDS_BY_FORMAT[2]])
def test_sparse_array_interface_does_not_change_the_encoding(kinds):
    table = pd.DataFrame({"x": TEXTS})
    with sklearn.config_context(sparse_interface="sparray"):
        actual = Schema.fit(table, kinds=kinds).transform(table)
    np.testing.assert_array_equal(actual, Schema.fit(table, kinds=kinds).transform(table))
