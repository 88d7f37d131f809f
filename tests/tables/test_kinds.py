import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tabaug.tables import Reading, Schema, Table, TableError
from tabaug.tables.kinds import KINDS
from tabaug.tables.kinds.datetime import PARTS
from tabaug.tables.schema import infer_columns
from tests.io.values import refused, values_of


def table_of(values, **reading):
    return Table(pd.DataFrame({"x": values}), Reading(**reading))


def column_of(values, **reading):
    return infer_columns(table_of(values, **reading))[0]


def read(values, trained_on=None, **reading):
    column = column_of(values if trained_on is None else trained_on, **reading)
    return values_of(table_of(values, **reading), [column])["x"].to_numpy()


def numbers(*values, forced=False):
    return read(values, kinds={"x": "numeric"} if forced else {})


def moments(*values):
    return np.array(values, "M8[us]")


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1 234,5", 1234.5),
        ("1\u202f234", 1234),
        ("1'234.5", 1234.5),
        ("1,234,567", 1234567),
        ("1.234.567", 1234567),
        ("12,34,567", 1234567),
        ("0,125", 0.125),
        ("+.5", 0.5),
        ("5.", 5),
        ("-1,5E-1", -0.15),
        ("\u22122", -2),
        ("(2.5)", -2.5),
        ("2.5-", -2.5),
        ("-Infinity", -np.inf),
    ],
)
def test_ways_to_write_a_number(written, value):
    assert numbers(written).tolist() == [value]


@pytest.mark.parametrize("blank", [" ", "?", "n/a", "#N/A", "-", "NA", "None", "null", "#DIV/0!"])
def test_ways_to_write_no_value(blank):
    assert column_of(["1", blank, blank]).kind == "numeric"
    assert_array_equal(numbers("1", blank), [1, np.nan])


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["1", "2", "3+"], "numeric"),
        (["unknown"] * 90 + [str(i / 4) for i in range(30)], "numeric"),
        (["12 kg", "7 kg"], "numeric"),
        (["$1,200.50", "-$3"], "numeric"),
        (["12%", "7.5%"], "numeric"),
        (["A11", "A12", "B3"], "categorical"),
        (["1st", "2nd", "3rd"], "categorical"),
        (["12A", "12B", "14C", "3F"], "categorical"),
        (["18-24", "25-34"], "categorical"),
        (["1.2.10", "1.3.11"], "categorical"),
        (["10.0.0.1", "10.0.0.2"], "categorical"),
        (["none", "low", "high", "0"], "categorical"),
        (["May", "June"], "categorical"),
        (["1:10", "1:20", "1:100"], "categorical"),
        (["2024-01", "2024-02"], "datetime"),
        (["?", " "], "ignored"),
    ],
)
def test_kinds(values, kind):
    kinds = (own for own in KINDS if own.recognises(table_of(values).cells(0)))
    assert (column_of(values) if kind == "ignored" else next(kinds)).kind == kind


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["7", "1,234"], r"'1,234' in row 2.*--decimal"),
        (["1.5", "2.5", "3,5"], r"'3,5' in row 3.*--decimal"),
        (["1", "2", "about 3"], r"'about 3' in row 3.*--numeric x"),
        (["12 kg", "7 kg"], r"unit, '12 kg' in row 1.*--numeric x"),
    ],
)
def test_ambiguous_numbers_are_refused_with_the_value_and_the_flag(values, message):
    with pytest.raises(TableError, match="Column 'x'") as caught:
        numbers(*values)
    assert "--" not in str(caught.value)
    with pytest.raises(ValueError, match=message):
        raise ValueError(caught.value.for_command)


def test_forcing_drops_one_unit_but_never_two():
    assert_array_equal(
        numbers("$1,200.50", "-$3", "($4)", "free", forced=True), [1200.5, -3, -4, np.nan]
    )
    assert numbers("1 year", "2,5 years", forced=True).tolist() == [1, 2.5]
    with pytest.raises(TableError, match="mixes the units 'g', 'kg'"):
        numbers("1 kg", "500 g", forced=True)


@pytest.mark.parametrize(
    "written",
    ["2024-01-31", "2024/1/31", "31/01/2024", "1/31/24", "31.01.2024", "31-Jan-24", "Jan 31, 2024"],
)
@pytest.mark.parametrize("time", [" 17:05", " 5:05:00 PM"])
def test_ways_to_write_a_date(written, time):
    assert_array_equal(read([written + time]), moments("2024-01-31T17:05"))


@pytest.mark.parametrize(
    ("written", "moment"),
    [
        ("9999-12-31", "9999-12-31"),
        ("31/12/9999 23:59:59.5", "9999-12-31T23:59:59.5"),
        ("0001-01-01", "0001-01-01"),
        ("Wed, 31st January 2024 12:05 a.m.", "2024-01-31T00:05"),
        ("2024-01-31 17:05:00.123456001", "2024-01-31T17:05:00.123456"),
        ("2024-01-31 17:05 UTC", "2024-01-31T17:05"),
        ("31 Jan 2024 17:05 -0330", "2024-01-31T20:35"),
        ("31-Jan-70", "1970-01-31"),
        ("31-Jan-68", "2068-01-31"),
        ("99-01-31", "1999-01-31"),
    ],
)
def test_rarer_dates(written, moment):
    assert_array_equal(read([written]), moments(moment))


def test_day_or_month_first_is_never_guessed():
    written = ["01/02/2024", "03/04/2024"]
    with refused("'01/02/2024' in row 1.*--date-order"):
        read(written)
    assert read(written, stated={"date_order": "dmy"})[0] == np.datetime64("2024-02-01")
    assert read(written, stated={"date_order": "mdy"})[0] == np.datetime64("2024-01-02")


@pytest.mark.parametrize("odd", ["01/31/2024", "01/31/2024 5:00 PM", "30/02/2024", "soon"])
def test_a_date_that_does_not_fit_is_refused_not_swapped(odd):
    with refused(f"'{odd}' in row 2"):
        read(["31/01/2024", odd], trained_on=["2024-01-31"], stated={"date_order": "dmy"})


@pytest.mark.parametrize("form", ["%d/%m/%y", "%d-%b-%y"])
def test_two_digit_years_lie_where_the_training_years_do(form):
    born = pd.date_range("1940-01-15", "2005-01-15", freq="100D")
    assert_array_equal(read(born.strftime(form), trained_on=born), born)
    assert_array_equal(read(born.strftime(form)), born)


def test_a_short_year_first_is_not_taken_for_a_day():
    days = pd.date_range("2023-01-01", periods=400, freq="D")
    with refused("'23-01-01' in row 1.*--date-order ymd"):
        read(days.strftime("%y-%m-%d"))
    column = column_of(days.strftime("%y-%m-%d"), stated={"date_order": "ymd"})
    assert values_of(table_of(["24-01-15"]), [column])["x"][0] == pd.Timestamp("2024-01-15")


def test_times_without_a_zone_are_read_in_the_training_zone_or_refused():
    zoned = pd.date_range("2024-01-01", periods=12, freq="30D", tz="America/New_York")
    naive = zoned.tz_localize(None)
    for written in naive, naive.astype(str), naive.strftime("%d %b %Y %H:%M"), zoned.astype(str):
        assert_array_equal(read(written, trained_on=zoned), zoned.tz_convert(None))
    with refused("without a zone"):
        read(naive, trained_on=zoned.astype(str))
    with pytest.warns(UserWarning, match="'x' has a time zone, and had none in training"):
        read(zoned, trained_on=naive)


WAITS = pd.to_timedelta([90, 86_400.5, -3600, None], unit="s")


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        (WAITS, [90, 86_400.5, -3600, np.nan]),
        (pd.Series(WAITS).astype(str), [90, 86_400.5, -3600, np.nan]),
        ([str(wait) for wait in WAITS[:3].to_pytimedelta()], [90, 86_400.5, -3600]),
        (pd.Series(WAITS.to_pytimedelta()[:1], dtype=object), [90]),
        (["1 days", "3 days"], [86_400, 259_200]),
        ([datetime.time(8, 30), None], [30_600, np.nan]),
        (pd.array([datetime.time(8, 30)], "time64[us][pyarrow]"), [30_600]),
        (["8:30", "12:00 AM", "5:05:01 pm", "n/a"], [30_600, 0, 61_501, np.nan]),
    ],
)
def test_durations_and_times_of_day_are_seconds(written, seconds):
    assert_array_equal(read(written), seconds)
    assert_array_equal(read(written, trained_on=WAITS), seconds)


def test_a_duration_of_unknown_unit_is_refused():
    with refused("holds durations.*'0.5' in row 1"):
        read([0.5], trained_on=WAITS)
    with refused("'59:30' in row 1, which could be hours and minutes"):
        read(["59:30", "1:02:03"])


@pytest.mark.parametrize("dtype", ["Int64", "int64[pyarrow]", object, "string"])
@pytest.mark.parametrize("categorical", [[], ["x"]])
def test_64_bit_integers_beside_a_null_stay_apart(dtype, categorical):
    ids = pd.DataFrame({"x": pd.array([2**60 + 1, 2**60 + 2, 2**60 + 3, None], "Int64")})
    expected = Schema.fit(ids, categorical=categorical).transform(ids)
    assert (np.diff(expected[:3, 0]) > 0).all()
    found = Schema.fit(ids.astype(dtype), categorical=categorical).transform(ids.astype(dtype))
    assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([True, False], [1, 0]),
        ([True, False], ["1.0", "0"]),
        (["007", "012"], ["7", "12"]),
        (["007", "012"], [7.0, 12.0]),
        ([b"ash", "Köln".encode()], ["ash", "Köln"]),
        ([b"ash", "Köln".encode()], ["b'ash'", str("Köln".encode())]),
        ([0.1, 120.1234], np.float32([0.1, 120.1234])),
        ([0.1, 2.5], ["0,1", "2.50"]),
        ([["a", "b"], ["c"]], [np.array(["a", "b"]), np.array(["c"])]),
        ([["a", "b"], ["c"]], ["['a' 'b']", "['c']"]),
        ([(1, 2), (3,)], ["(1, 2)", "(3,)"]),
        ([list(np.array([0, 1])), [2]], [np.array([0, 1]), np.array([2])]),
        (pd.to_datetime(["2024-01-31", "2024-02-01"]), ["2024-01-31", "2024-02-01"]),
    ],
)
@pytest.mark.parametrize("repeats", [1, 20])
def test_one_category_in_two_spellings(one, other, repeats):
    one, other = (pd.concat([pd.DataFrame({"x": own})] * repeats) for own in (one, other))
    for tables in [one], [other], [one, other]:
        schema = Schema.fit(*tables, categorical=["x"])
        assert schema.layout.cardinalities == (3,) and schema.transform(one).all()
        assert_array_equal(schema.transform(one), schema.transform(other))


def test_spellings_that_training_told_apart_stay_apart():
    schema = Schema.fit(pd.DataFrame({"x": ["007", "7"]}), categorical=["x"])
    assert schema.transform(pd.DataFrame({"x": ["007", "7", "07"]})).tolist() == [[1], [2], [0]]


def test_a_float32_copy_is_encoded_to_the_same_bits():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"site": rng.choice(rng.uniform(120, 120.2, 30), 600), "b": rng.random(600)}
    )
    for trained in table, table.astype("float32"):
        schema = Schema.fit(trained)
        assert_array_equal(schema.transform(table.astype("float32")), schema.transform(table))


def test_only_columns_in_use_speak_for_each_other():
    amounts = {"a": ["1.234", "2.345"] * 15}
    german = Table(pd.DataFrame(amounts | {"b": "1,5"}), Reading(semicolons=True))
    assert Schema.fit(german).columns[0].mean == 1789.5
    schema = Schema.fit(pd.DataFrame(amounts | {"id": [f"{i},5 x{i}" for i in range(30)]}))
    assert schema.columns[0].mean == pytest.approx(1.7895)
    assert schema.transform(pd.DataFrame({"a": ["1.234"], "tags": "3,7"})) < 0


def test_each_column_keeps_its_order_unless_the_file_shows_another():
    columns = infer_columns(Table(pd.DataFrame({"eu": ["31/01/2024"], "us": ["01/31/2024"]})))
    found = values_of(Table(pd.DataFrame({"eu": ["25/01/2024"], "us": ["02/11/2024"]})), columns)
    assert found["us"][0] == pd.Timestamp("2024-02-11")
    columns = infer_columns(Table(pd.DataFrame({"a": ["31/01/2024"], "b": ["31/01/2024"]})))
    found = values_of(Table(pd.DataFrame({"a": ["01/25/2024"], "b": ["02/11/2024"]})), columns)
    assert found["b"][0] == pd.Timestamp("2024-02-11")


def test_months_and_days_are_the_calendars():
    days = np.arange("0001-01-01", "9999-12-31", 13, dtype="M8[D]")
    months, microseconds = days.astype("M8[M]"), days.astype(float) * 86_400e6
    assert_array_equal(PARTS["month"](microseconds), months.astype(int) % 12)
    assert_array_equal(PARTS["day"](microseconds), (days - months).astype(int))


def test_date_parts():
    instants = np.array(["1969-12-31T18:30", "2024-02-29", "NaT"], dtype="M8[us]")
    microseconds = (instants - np.datetime64(0, "us")) / np.timedelta64(1, "us")
    parts = {name: read(microseconds) for name, read in PARTS.items()}
    assert_array_equal(parts["time"], [-5.5 / 24, 19782, np.nan])
    assert_array_equal(parts["month"], [11, 1, np.nan])
    assert_array_equal(parts["day"], [30, 28, np.nan])
    assert_array_equal(parts["weekday"], [2, 3, np.nan])
    assert_array_equal(parts["hour"], [18.5, 0, np.nan])
