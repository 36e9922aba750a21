from dataclasses import replace

import numpy as np
import pytest

from support.simulated.network import town
from tests.forecast.conftest import TEST_FROM
from vocsense_analysis.forecast import runtime
from vocsense_analysis.forecast.history import CONTEXT_HOURS, HISTORY_HOURS, NetworkHistory
from vocsense_analysis.forecast.intervals import Tracker
from vocsense_analysis.forecast.runtime import Forecaster, Persistence
from vocsense_core.errors import VocsenseError
from vocsense_training.forecast.backtest import backtest

METHODS = ["auto", "xgboost-gcn-mlr", "graph-unet"]


@pytest.fixture(params=METHODS)
def forecaster(request, trained):
    return Forecaster(trained(request.param).data, "model")


def as_the_gateway_has_it(history, origin):
    values = {
        name: history.window(name, origin + 1 - (HISTORY_HOURS if name == "pm25" else CONTEXT_HOURS), origin)
        for name in history.values
    }
    return replace(history, first_hour=origin + 1 - HISTORY_HOURS, values=values)


def among(history, stations):
    values = {name: array[:, stations] for name, array in history.values.items()}
    names = tuple(history.stations[i] for i in stations)
    places = history.latitude[stations], history.longitude[stations]
    return NetworkHistory(history.first_hour, names, *places, values, history.units)


def edited(history, hours, stations, value, names=("pm25",)):
    values = {name: array.copy() for name, array in history.values.items()}
    for name in names:
        values[name][hours, stations] = value
    return replace(history, values=values)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_beats_persistence_and_its_export_is_true(method, trained, history):
    model = trained(method)
    skill = backtest(Forecaster(model.data, "model"), history, TEST_FROM).skill()
    assert (skill["MAE"] / skill["persistence"]).mean() < (0.8 if method == "auto" else 0.97)
    assert 0 < model.export_error < 1e-5


def test_the_live_forecast_equals_the_backtests(forecaster, history, monkeypatch):
    monkeypatch.setattr(runtime, "BLOCK", 200)
    history = edited(history, slice(-90, -20), 2, np.nan)
    history = edited(history, slice(-30, -26), slice(None), np.nan)
    state = Tracker().to_bytes()
    for replayed in forecaster.replay(history, history.last_hour - 35, Tracker()):
        tracker = Tracker.from_bytes(state)
        live = forecaster.issue(as_the_gateway_has_it(history, replayed.origin), tracker)
        state = tracker.to_bytes()
        np.testing.assert_allclose(live.quantiles, replayed.quantiles, rtol=1e-5, atol=1e-4)
        assert not np.isnan(live.quantiles).any()


def test_no_forecast_depends_on_a_later_hour(forecaster, history):
    first = history.last_hour - 60
    changed = edited(history, slice(-30, None), slice(None), 300.0, history.values)
    before, after = (list(forecaster.replay(h, first, Tracker())) for h in (history, changed))
    for one, other in zip(before[:31], after, strict=False):
        np.testing.assert_array_equal(one.quantiles, other.quantiles)
    assert (after[31].value[:, 0] > before[31].value[:, 0]).all()


def test_the_order_of_stations_and_one_that_is_long_gone_change_nothing(forecaster, history):
    order = [6, 0, 3, 5, 1, 4, 2]
    gone = forecaster.issue(edited(history, slice(None), 7, np.nan, history.values), Tracker())
    without = forecaster.issue(among(history, order), Tracker())
    assert np.isnan(gone.quantiles[7]).all() and np.isnan(gone.probability(10)[7]).all()
    np.testing.assert_allclose(without.quantiles, gone.quantiles[order], rtol=1e-4, atol=1e-4)


def test_it_serves_a_network_that_it_has_never_seen(forecaster):
    skill = backtest(forecaster, town(stations=20, days=42, seed=1), TEST_FROM + 72).skill()
    assert (skill["MAE"] / skill["persistence"]).mean() < 1


def test_a_box_has_a_forecast_from_its_first_hour_even_alone(forecaster, history):
    new = replace(among(history, [0]), values={"pm25": np.array([[40.0]])})
    forecast = forecaster.issue(new, Tracker())
    lower, upper = forecast.interval(90)
    assert 25 < forecast.value[0, 0] < 60
    assert (lower < forecast.value).all() and (forecast.value < upper).all()


def test_a_silent_box_is_labelled_and_dropped_after_a_week(forecaster, history):
    history = edited(edited(history, -169, [0, 1], 30.0), slice(-168, None), [0, 1], np.nan)
    forecast = forecaster.issue(edited(history, -169, 1, np.nan), Tracker())
    assert forecast.silent_h[0] == 168 and forecast.persistence[0] == 30
    assert (forecast.value[0] > 1).all()
    upper = forecast.interval(90)[1][:, 0] / forecast.value[:, 0] - 1
    assert upper[0] > 1.5 * np.median(upper[2:])
    assert np.isnan(forecast.value[1]).all() and np.isnan(forecast.silent_h[1])


def test_a_network_that_is_all_silent_has_no_forecast(forecaster, history):
    silent = edited(history, slice(-200, None), slice(None), np.nan)
    assert np.isnan(forecaster.issue(silent, Tracker()).quantiles).all()


def test_a_leak_far_past_the_training_data_is_not_forecast_away(forecaster, history):
    highest = np.nanmax(history.values["pm25"])
    forecast = forecaster.issue(edited(history, slice(-3, None), 4, 100 * highest), Tracker())
    assert forecast.value[4, 0] > 3 * highest
    assert forecast.probability(highest)[4, 0] > 0.95


@pytest.mark.parametrize("fault", [-999.0, np.inf, -np.inf])
def test_an_impossible_value_is_a_missing_one(fault, trained, history):
    forecaster = Forecaster(trained().data, "model")
    faulty, missing = (edited(history, -1, 3, value, history.values) for value in (fault, np.nan))
    np.testing.assert_array_equal(*(forecaster.issue(h, Tracker()).quantiles for h in (faulty, missing)))


def test_noise_just_under_zero_is_clean_air(trained, history):
    forecast = Forecaster(trained().data, "model").issue(edited(history, -1, 3, -0.5), Tracker())
    assert forecast.silent_h[3] == 0 and forecast.persistence[3] == 0


def test_it_answers_in_the_unit_that_it_was_asked_in(trained, history):
    forecaster = Forecaster(trained("xgboost-gcn-mlr").data, "model")
    plain = forecaster.issue(history, Tracker())
    other = forecaster.issue(history.in_units({"pm25": "mg/m³", "wind_speed": "km/h"}), Tracker())
    np.testing.assert_allclose(1000 * other.quantiles, plain.quantiles, rtol=1e-3, atol=1e-2)
    np.testing.assert_allclose(other.probability(0.04), plain.probability(40), atol=1e-3)


def test_late_data_corrects_a_forecast_without_being_learnt_twice(trained, history):
    forecaster, prompt, late = Forecaster(trained().data, "model"), Tracker(), Tracker()
    for tracker in (prompt, late):
        list(forecaster.replay(history, history.last_hour - 40, tracker))
    again = forecaster.issue(history, late)
    assert late.to_bytes() == prompt.to_bytes()
    corrected = forecaster.issue(edited(history, -1, 0, 500.0), late)
    assert corrected.value[0, 0] > 2 * again.value[0, 0]


def test_too_many_stations_are_refused_at_once(trained):
    too_many = NetworkHistory(
        0, tuple(map(str, range(3001))), np.zeros(3001), np.zeros(3001), {"pm25": np.ones((1, 3001))}
    )
    with pytest.raises(VocsenseError, match="up to 3,000 stations"):
        Forecaster(trained().data, "model").issue(too_many, Tracker())


def test_persistence_repeats_the_last_value_and_knows_how_sure_it_is(history):
    persistence, values = Persistence("pm25", (1, 6)), history.values["pm25"]
    forecasts = list(
        persistence.replay(history.until(history.first_hour + 300), history.first_hour, Tracker())
    )
    assert persistence.method == "persistence"
    known = ~np.isnan(values[300])
    np.testing.assert_allclose(forecasts[300].value[known, 1], values[300, known])
    for column, horizon in enumerate((1, 6)):
        lower, upper = np.array([forecast.interval(90) for forecast in forecasts])[..., column].swapaxes(0, 1)
        truth = values[horizon : 301 + horizon]
        assert 0.86 < ((lower <= truth) & (truth <= upper)).sum() / np.isfinite(truth + lower).sum() < 0.94


@pytest.mark.parametrize("value", [0.0, 7.0])
def test_persistence_needs_only_one_hour(value):
    site = NetworkHistory(100, ("a", "b"), np.zeros(2), np.zeros(2), {"voc": np.array([[value, np.nan]])})
    forecast = Persistence("voc").issue(site, Tracker())
    assert (forecast.value[0] == value).all() and np.isnan(forecast.value[1]).all()
    assert (np.diff(forecast.interval(95)[1][0]) > 0).all()
