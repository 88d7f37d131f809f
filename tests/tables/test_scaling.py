import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtri
from scipy.stats import rankdata

from tabaug.backends import reference
from tabaug.tables import scaling
from tabaug.tables.scaling import Scaling


def scaled(training, later=None):
    training = np.asarray(training, dtype=float)[:, None]
    later = training if later is None else np.asarray(later, dtype=float)[:, None]
    fitted = Scaling.fit(training)
    return fitted.scale(fitted.round(later), np.empty(later.shape, np.float32))[:, 0]


@pytest.fixture
def skewed():
    return np.random.default_rng(0).lognormal(size=2000)


def test_a_value_becomes_the_normal_score_of_its_rank(skewed):
    assert_allclose(scaled(skewed), ndtri((rankdata(skewed) - 0.5) / 2000), atol=0.06)


def test_ties_get_their_mid_rank():
    assert_allclose(scaled([0] * 90 + [1] * 10, [0, 1]), ndtri([0.45, 0.95]), rtol=1e-6)
    assert scaled([7, 7, 7], [7, 8]).tolist() == [0, 0]


def test_a_large_offset_survives(skewed):
    assert_allclose(scaled(skewed + 1e9), scaled(skewed), atol=1e-3)


@pytest.mark.parametrize("outlier", [1e30, np.inf, -np.inf])
def test_an_outlier_leaves_the_other_rows_alone(skewed, outlier):
    result = scaled([*skewed, outlier])
    assert result[-1] == (result.max() if outlier > 0 else result.min())
    assert np.abs(result[:-1] - scaled(skewed)).mean() < 0.02
    assert result[:-1].std() == pytest.approx(1, abs=0.02)


def test_a_sample_misses_neither_a_cycle_nor_a_rare_value(monkeypatch):
    monkeypatch.setattr(scaling, "SAMPLE_ROWS", 500)
    assert_allclose(scaled(np.arange(10_000) % 2, [0, 1]), ndtri([0.25, 0.75]), atol=0.1)
    rare = np.zeros(10_000)
    rare[4321] = 1
    assert scaled(rare, [0, 1]).tolist() == [0, scaling.LIMIT]


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.floats(), min_size=1, max_size=30), st.lists(st.floats(), max_size=10))
def test_scaling_is_bounded_and_keeps_order_and_nan(training, later):
    values = np.sort(training + later)
    result = scaled(training, values)
    assert_array_equal(np.isnan(result), np.isnan(values))
    result = result[~np.isnan(result)]
    assert (np.abs(result) <= scaling.LIMIT).all() and (np.diff(result) >= 0).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scaling_is_numpys_interpolation(dtype):
    rng = np.random.default_rng(0)
    fitted = Scaling.fit(rng.normal(size=(500, 7)).round(1))
    block = (2 * rng.normal(size=(1003, 7))).round(1).astype(dtype)
    block[:3] = [[np.nan], [np.inf], [-np.inf]]
    out = np.empty((1003, 9), np.float32)[:, :7]
    expected = np.stack(list(map(np.interp, block.T, *fitted[:2])), axis=1)
    assert_allclose(fitted.scale(block, out), expected, atol=1e-6)
    assert_allclose(fitted.scale(block[::-1], out), expected[::-1], atol=1e-6)


def test_the_native_kernel_is_its_reference():
    rng = np.random.default_rng(0)
    fitted = Scaling.fit(np.c_[rng.normal(size=300), rng.integers(3, size=300), np.ones(300)], 0.6)
    block = np.r_[
        rng.normal(0, 2, (200, 3)), fitted.knots.T, np.full((3, 3), [[np.nan], [np.inf], [-np.inf]])
    ]
    expected = reference.interpolate(*map(torch.from_numpy, (block, *fitted[:2])))
    found = fitted.scale(block, np.empty(block.shape, np.float32))
    np.testing.assert_allclose(found, expected, atol=1e-6)
