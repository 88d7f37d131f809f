"""Thousands points, two-part durations and the digits of other scripts."""

from dataclasses import replace

import pandas as pd
import pytest

from tabaug.tables import Schema
from tests.io.values import first, later, refused

PRICES = "n\tprice\n1\t950\n2\t1.200\n3\t12.345\n"
LENGTHS = "start,length\n17:05,23:30\n9:00,1:02:03\n"


def test_thousands_point_beside_an_integer_needs_a_decimal_mark(file):
    with refused("'price' has '1.200' in row 2.*--decimal"):
        first(file(PRICES))
    assert first(file(PRICES), decimal=",")[0]["price"].tolist() == [950, 1200, 12345]
    assert first(file(PRICES), decimal=".")[0]["price"].tolist() == [950, 1.2, 12.345]


@pytest.mark.parametrize("row", ["4\t0.125\n", "4\t1.25\n"])
def test_another_cell_proves_the_decimal_point(file, row):
    assert first(file(PRICES + row))[0]["price"][1] == 1.2


def test_another_column_does_not_prove_a_contested_decimal_point(file):
    with refused("'price' has '1.200' in row 2.*--decimal"):
        first(file(PRICES + "4.5\t7\n"))
    assert first(file(PRICES.replace("\t", ";") + "4,5;7\n"))[0]["price"][1] == 1200


def test_single_digits_contest_only_a_decimal_with_a_trailing_zero(file):
    assert first(file("n,a\n1,0\n2,1.375\n3,2\n"))[0]["a"].tolist() == [0, 1.375, 2]
    with refused("'1.370' in row 2.*--decimal"):
        first(file("n,a\n1,0\n2,1.370\n3,2\n"))


def test_training_scale_decides_whether_a_later_point_is_ambiguous(file):
    small, large = (first(file(f"n\tprice\n1\t{value}\n"))[1] for value in (3, 4000))
    assert later(file(PRICES), small)["price"][1] == 1.2
    with refused("'1.200' in row 2.*--decimal"):
        later(file(PRICES), large)


def test_two_part_duration_beside_three_parts_needs_a_format(file):
    with refused("'23:30' in row 1.*--hours-minutes length or --minutes-seconds length"):
        first(file(LENGTHS))
    assert first(file(LENGTHS), hours_minutes=["length"])[0]["length"].tolist() == [84_600, 3723]
    table, trained = first(file(LENGTHS), minutes_seconds=["length"])
    assert table.to_dict("list") == {"start": [61_500, 32_400], "length": [1410, 3723]}
    assert later(file("start,length\n4:05,4:05\n"), trained).iloc[0].tolist() == [14_700, 245]


def test_two_part_duration_is_ambiguous_if_training_had_seconds(file):
    columns, form = first(file("n,length\n1,1:02:03\n"))[1]
    path = file("n,length\n1,23:30\n")
    with refused("--minutes-seconds length"):
        later(path, (columns, form))
    assert later(path, (columns, form), minutes_seconds=["length"])["length"][0] == 1410
    legacy_columns = [columns[0], replace(columns[1], has_seconds=None)]
    assert later(path, (legacy_columns, form))["length"][0] == 84_600


@pytest.mark.parametrize("zero", [0x660, 0x6F0, 0x966, 0x9E6, 0xE50, 0xFF10])
def test_digits_of_other_scripts_are_numbers(file, zero):
    digits = str.maketrans("0123456789", "".join(chr(zero + value) for value in range(10)))
    table = first(file("a,b,c\n" + "42,-1.5,8:30\n7,n/a,17:05\n".translate(digits)))[0]
    assert table.fillna(0).to_numpy().tolist() == [[42, -1.5, 30_600], [7, 0, 61_500]]


def test_arabic_separators_are_not_ambiguous(file):
    text = "a,b\n950,950\n1\u066b200,1\u066c200\n"
    assert first(file(text))[0].iloc[1].tolist() == [1.2, 1200]


def test_zero_padded_codes_in_another_script_are_categories():
    codes = pd.DataFrame({"postal_code": ["\u06f0\u06f1\u06f2", "\u06f3\u06f4\u06f5"] * 3})
    assert Schema.fit(codes).columns[0].kind == "categorical"
