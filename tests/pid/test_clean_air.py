"""Maps, forecasts and bands of values that scatter about zero, as a PID's do less its learnt zero."""

import numpy as np
import pytest

from vocsense_analysis.aggregation import edges_from_history
from vocsense_analysis.forecast.history import NetworkHistory
from vocsense_analysis.forecast.intervals import Tracker, bounds
from vocsense_analysis.forecast.runtime import Persistence
from vocsense_analysis.gridding.recipe import choose
from vocsense_analysis.noise import noise_floor

RANDOM = np.random.default_rng(0)
CLEAN = RANDOM.normal(0, 0.7, (300, 8))
PLACES = RANDOM.random((8, 2))


def test_only_scatter_about_zero_has_a_floor():
    assert noise_floor(CLEAN) == pytest.approx(20 * 0.674 * 0.7, rel=0.1)
    assert noise_floor(CLEAN + 5) == noise_floor(np.where(CLEAN < 0, -999, 20)) == noise_floor(CLEAN[:0]) == 0


def test_a_map_s_scale_and_the_lowest_band_are_above_the_scatter():
    assert choose(1000 * PLACES, CLEAN).knee > 2 * CLEAN.max() < edges_from_history(CLEAN)[0]


def test_a_forecast_keeps_negative_hours_and_does_not_run_away_after_a_plume():
    values = CLEAN.astype(np.float32)
    values[-1, :2] = 30, -4
    history = NetworkHistory(473_352, tuple("abcdefgh"), *PLACES.T, {"voc": values}, {"voc": "ppb"})
    forecast = Persistence("voc").issue(history, Tracker())
    assert not forecast.silent_h.any()
    assert bounds(forecast.quantiles, 90)[1].max() < 60
