import zlib

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from vocsense_analysis.forecast.intervals import PROBABILITIES, Tracker, bounds, exceedance, station_keys
from vocsense_core.errors import VocsenseError
from vocsense_training.forecast.sparse_kde import SparseKde

NORMAL = stats.norm.ppf(PROBABILITIES)


def track(spread, hours=1500, stations=50, horizon=6, every=1):
    """Forecasts that claim a spread of 1, of a truth whose spread is `spread(hour, forecast)`."""
    random, tracker, keys = np.random.default_rng(0), Tracker(), station_keys(list(map(str, range(stations))))
    value = random.uniform(10, 110, (hours + horizon, stations))
    truth = value + random.normal(size=value.shape) * spread(np.arange(len(value))[:, None], value)
    tracker.follow("model", (horizon,), high_level=60)
    issued = []
    for origin in range(0, hours, every):
        tracker.learn(origin, keys, truth.__getitem__)
        forecast = value[origin + horizon, :, None]
        issued.append(forecast[..., None] + tracker.stretch(forecast, NORMAL[None, None]))
        tracker.remember(origin, keys, issued[-1])
    return np.array(issued)[:, :, 0], value[horizon::every], truth[horizon::every]


def inside(quantiles, truth, coverage):
    lower, upper = bounds(quantiles, coverage)
    return (lower <= truth) & (truth <= upper)


@pytest.mark.parametrize(("coverage", "tolerance"), [(90, 0.01), (95, 0.007), (99, 0.003)])
@pytest.mark.parametrize("later_spread", [0.6, 3])
def test_intervals_recover_their_coverage_when_the_errors_change(coverage, tolerance, later_spread):
    quantiles, _, truth = track(lambda hour, _: np.where(hour < 300, 1, later_spread))
    assert inside(quantiles, truth, coverage)[-400:].mean() == pytest.approx(coverage / 100, abs=tolerance)
    assert (np.diff(quantiles) >= 0).all()


def test_high_forecasts_get_a_correction_of_their_own():
    quantiles, value, truth = track(lambda _, value: np.where(value > 100, 2.5, 1), hours=2500)
    covered, high = inside(quantiles, truth, 90)[1500:], value[1500:] > 100
    assert covered[high].mean() > 0.86
    assert covered[~high].mean() < 0.92


def test_skipped_hours_are_learnt_from_later():
    quantiles, _, truth = track(lambda hour, _: 2, hours=4000, every=5)
    assert inside(quantiles, truth, 90)[-200:].mean() == pytest.approx(0.9, abs=0.02)


def test_a_new_model_starts_afresh():
    tracker, keys = Tracker(), station_keys(["a"])
    tracker.follow("old", (1,), 10)
    tracker.remember(0, keys, NORMAL[None, None])
    tracker.learn(1, keys, lambda hour: np.array([50.0]))
    assert tracker.stretch(np.zeros((1, 1)), NORMAL[None, None])[0, 0, -1] > NORMAL[-1]
    tracker.follow("new", (1,), 10)
    np.testing.assert_allclose(tracker.stretch(np.zeros((1, 1)), NORMAL[None, None])[0, 0], NORMAL)


def test_damaged_or_newer_state_is_refused():
    with pytest.raises(VocsenseError, match="damaged"):
        Tracker.from_bytes(Tracker().to_bytes()[:-5])
    with pytest.raises(VocsenseError, match="format 2"):
        Tracker.from_bytes(msgspec.msgpack.encode({"format": 2}))


@given(st.floats(1, 500), st.floats(0.05, 1), st.floats(0.01, 5000))
def test_the_chance_of_passing_a_level_is_the_log_normals(median, spread, level):
    distribution = stats.lognorm(spread, scale=median)
    chance = exceedance(distribution.ppf(PROBABILITIES), level, 0.0)
    assert chance == pytest.approx(distribution.sf(level), abs=1e-9)


@given(st.floats(0, 30), st.floats(0, 30))
def test_the_chance_falls_with_the_level_where_quantiles_pile_up_at_zero(low, rise):
    quantiles = np.maximum(2 + 4 * NORMAL, 0)
    assert 0 <= exceedance(quantiles, low + rise, 0.5) <= exceedance(quantiles, low, 0.5) + 1e-12 <= 1


@pytest.mark.parametrize("errors", [stats.norm(0, 3), stats.t(3, scale=0.01), stats.gumbel_r(-5, 40)])
def test_the_sparse_kde_is_a_density_with_the_errors_quantiles(errors):
    density = SparseKde.fit(errors.rvs(20_000, random_state=0))
    assert (density.weights > 0).all() and density.weights.sum() == pytest.approx(1)
    assert len(density.weights) < 40
    for coverage, tolerance in ((90, 0.012), (95, 0.008), (99, 0.003)):
        lower, upper = errors.cdf(bounds(density.quantiles(PROBABILITIES), coverage))
        assert upper - lower == pytest.approx(coverage / 100, abs=tolerance)


def test_the_sparse_kde_of_a_perfect_forecast_has_no_width():
    assert np.abs(SparseKde.fit(np.zeros(30)).quantiles(PROBABILITIES)).max() < 1e-9


def test_the_state_has_fixed_keys_and_array_order_and_needs_no_format_number():
    arrays = [("<f8", 10, 0.5), ("<f8", 1, 7), ("<f8", 1, 30), ("<i8", 1, -1)]
    arrays += [("<i8", 32, -1), ("?", 32, 0), ("<f4", 32 * 11, 0)]
    packed = [zlib.compress(np.full(size, value, kind).tobytes(), 1) for kind, size, value in arrays]
    stored = {"model": "m", "horizons": [1], "hour": 9, "arrays": packed}
    tracker = Tracker.from_bytes(msgspec.msgpack.encode(stored))
    assert msgspec.msgpack.decode(tracker.to_bytes()) == {"format": 1, **stored}
    stretched = tracker.stretch(np.array([[20.0], [40.0]]), np.ones((2, 1, 11)))
    assert stretched[:, 0, -1] == pytest.approx(np.exp([0.5, 1]))
