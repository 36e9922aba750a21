import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vocsense_core.times import HOUR_MS
from vocsense_gateway.reports.downsampling import downsampled, filled, points_of, step_ms
from vocsense_gateway.reports.numbers import numbers


@given(st.integers(0, 2**32), st.integers(1, 3000), st.integers(10, 500))
def test_thinning_keeps_extremes_flags_and_the_mean(seed, count, most):
    rng = np.random.default_rng(seed)
    time_ms = np.cumsum(rng.choice([10_000, 10_000, 600_000], count))
    values = np.where(rng.random(count) < 0.1, np.nan, rng.lognormal(3, 2, count))
    values[0] = 1
    flags = 1 << rng.integers(0, 19, count)
    step = step_ms(int(time_ms[-1] - time_ms[0]) + 1, most)

    thin = downsampled(points_of(time_ms, 10_000, values, flags=flags), step)

    assert len(thin.time_ms) <= most + 1
    assert np.nanmax(thin.peak) == np.nanmax(values)
    assert np.nanmin(thin.minimum) == np.nanmin(values)
    assert np.bitwise_or.reduce(thin.flags) == np.bitwise_or.reduce(flags)
    weights = thin.length_ms * thin.completeness
    assert np.nansum(thin.mean * weights) / weights.sum() == pytest.approx(np.nanmean(values))


def test_wind_either_side_of_north_averages_to_north():
    thin = downsampled(points_of([0, 10_000], 10_000, [350.0, 20.0]), 60_000, "wind_direction")
    assert thin.mean == pytest.approx([5])


def test_coarse_points_stand_in_only_for_hours_without_fine_ones():
    fine = points_of([HOUR_MS + 60_000], 60_000, [7.0])
    coarse = points_of([0, HOUR_MS, 2 * HOUR_MS], HOUR_MS, [1.0, 2.0, 3.0])
    assert filled(fine, coarse).mean.tolist() == [1, 7, 3]


def test_numbers_lose_float32_noise_and_nothing_else():
    values = np.array([0.1, 0, -12.3456, 1234567, 3e-7, np.nan, np.inf], np.float32)
    assert numbers(values) == [0.1, 0, -12.346, 1234567, 3e-7, None, None]
