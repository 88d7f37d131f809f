import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from tabaug import TabAugRegressor
from tabaug.messages import TabAugWarning
from tabaug.tables import Schema, Table
from tabaug.tables.kinds import KINDS_BY_FORMAT
from tabaug.tables.zones import compute_utc_offsets

LOCAL_TIMES = pd.date_range("2024-01-01 09:00", periods=40, freq="9D").append(
    pd.date_range("2024-01-04 23:30", periods=40, freq="9D")
)
NEW_YORK = LOCAL_TIMES.tz_localize("America/New_York")
MIXED_OFFSETS = np.resize(["-08:00", "Z", "+05:30", "+0900"], 80)
PLACEHOLDERS = ["0001-01-01", "1899-12-30", "1900-01-01", "1970-01-01", "2099-12-31", "9999-12-31"]


def fit_column(values, **params):
    return Schema.fit(pd.DataFrame({"at": values}), **params).columns[0]


def read_parts(column, values):
    cells = Table(pd.DataFrame({"at": values})).cells(0)
    return dict(zip(column.parts, column.read(cells, column.notation), strict=True))


def assert_local_clock(parts):
    assert_array_equal(parts["hour"], LOCAL_TIMES.hour + LOCAL_TIMES.minute / 60)
    assert_array_equal(parts["day"], LOCAL_TIMES.day - 1)
    assert_array_equal(parts["weekday"], LOCAL_TIMES.day_of_week)


@pytest.mark.parametrize(
    "values",
    [
        NEW_YORK,
        NEW_YORK.astype(str),
        pd.Series(NEW_YORK).astype("timestamp[us, tz=America/New_York][pyarrow]"),
        LOCAL_TIMES.tz_localize("+05:30"),
        LOCAL_TIMES.strftime("%Y-%m-%dT%H:%M") + MIXED_OFFSETS,
        LOCAL_TIMES.strftime("%d %b %Y %H:%M ") + MIXED_OFFSETS,
        [*NEW_YORK[:40], *LOCAL_TIMES[40:].tz_localize("Asia/Tokyo")],
    ],
)
def test_parts_are_local_and_time_is_the_instant(values):
    parts = read_parts(fit_column(values), values)
    assert_local_clock(parts)
    instants = [pd.Timestamp(value).timestamp() / 86_400 for value in values]
    assert_allclose(parts["time"], instants, rtol=1e-12)


@pytest.mark.parametrize("values", [NEW_YORK, LOCAL_TIMES.tz_localize("+05:30").astype(str)])
def test_times_in_utc_are_read_in_the_training_zone(values):
    column, in_utc = fit_column(values), pd.to_datetime(values, utc=True)
    assert_local_clock(read_parts(column, in_utc))
    microseconds = torch.tensor(in_utc.as_unit("us").asi8, dtype=torch.float64)
    parts = column.compute_parts(microseconds, torch)
    assert_local_clock(dict(zip(column.parts, parts, strict=True)))


def test_named_zone_keeps_its_clock_where_its_offset_is_zero():
    assert_local_clock(read_parts(fit_column(NEW_YORK), LOCAL_TIMES.tz_localize("Europe/London")))


def test_times_in_utc_warn_if_training_had_only_other_offsets():
    with pytest.warns(TabAugWarning, match="'at' has times in UTC"):
        read_parts(fit_column(NEW_YORK.astype(str)), NEW_YORK.tz_convert("UTC"))


def test_column_trained_in_utc_stays_in_utc():
    in_utc = LOCAL_TIMES.tz_localize("UTC")
    assert_local_clock(read_parts(fit_column(in_utc), in_utc.tz_convert("Asia/Tokyo")))


def test_column_trained_without_a_zone_reads_the_local_clock():
    with pytest.warns(TabAugWarning, match="by their local clock"):
        assert_local_clock(read_parts(fit_column(LOCAL_TIMES), NEW_YORK))


def test_earlier_format_takes_the_hour_in_utc():
    column = fit_column(NEW_YORK, kinds=KINDS_BY_FORMAT[2])
    assert_array_equal(read_parts(column, NEW_YORK)["hour"] // 1, NEW_YORK.tz_convert("UTC").hour)


@pytest.mark.parametrize("zone", ["Europe/London", "Australia/Lord_Howe", "Asia/Kolkata"])
def test_compute_utc_offsets_matches_pandas(zone):
    instants = pd.date_range("2023", "2025", freq="30min", unit="us", tz="UTC")
    expected = instants.tz_convert(zone).tz_localize(None).asi8 - instants.asi8
    assert_array_equal(compute_utc_offsets(zone, instants.asi8.astype(float)), expected)


@pytest.mark.parametrize("digits", ["۰۱۲۳۴۵۶۷۸۹", "०१२३४५६७८९"])
def test_dates_in_other_digits_are_parsed(digits):
    values = LOCAL_TIMES.strftime("%d/%m/%Y %H:%M").str.translate(
        str.maketrans("0123456789", digits)
    )
    assert_local_clock(read_parts(fit_column(values), values))


@pytest.mark.parametrize("first_date", ["2023-12-01", "2020-01-01", "1975-01-01"])
def test_placeholder_is_missing_for_any_training_span(first_date):
    column = fit_column(pd.date_range(first_date, "2024-01-01", periods=100))
    assert np.isnan([*read_parts(column, PLACEHOLDERS).values()]).all()
    assert np.isfinite([*read_parts(column, ["2010-05-01", "2035-05-01"]).values()]).all()


def test_date_near_the_training_dates_is_no_placeholder():
    birth_dates = pd.date_range("1940", "2005", periods=100)
    assert read_parts(fit_column(birth_dates), ["1970-01-01"])["time"] == 0
    assert read_parts(fit_column(birth_dates), ["1915-06-01"])["time"] < 0
    column = fit_column(["2020-01-01", "2021-01-01", "9999-12-31"])
    times = read_parts(column, ["9999-12-31", "2099-12-31"])["time"]
    assert np.isnan(times).tolist() == [False, True]


@pytest.mark.parametrize("span_days", [20, 1500])
def test_trend_skips_placeholders_but_reaches_later_dates(span_days):
    fractions = np.linspace(0, 1, 300)
    X = pd.DataFrame({"at": pd.Timestamp("2020") + pd.to_timedelta(span_days * fractions, "D")})
    y = 100 * fractions + np.sin(np.arange(300))
    model = TabAugRegressor(pretrain_epochs=0, finetune_epochs=2, random_state=0).fit(X, y)
    with pytest.warns(TabAugWarning, match="'at'"):
        predictions = model.predict(pd.DataFrame({"at": [None, *PLACEHOLDERS, "2030-01-01"]}))
    assert_allclose(predictions[1:-1], predictions[0], rtol=1e-6)
    assert predictions[-1] > 200


def test_trend_is_fitted_for_targets_with_gaps():
    days = np.arange(300)
    X = pd.DataFrame({"at": pd.Timestamp("2020") + pd.to_timedelta(days, "D")})
    y = np.c_[days, -days] + np.sin(days**2)[:, None]
    y[::3, 0] = y[1::3, 1] = np.nan
    model = TabAugRegressor(pretrain_epochs=0, finetune_epochs=0, missing_labels=[None]).fit(X, y)
    (trend,) = model.schema_.statistics
    assert np.sign(trend.slopes).tolist() == [1, -1]
