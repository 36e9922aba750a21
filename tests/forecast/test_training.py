from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from support.simulated.network import START, town
from tests.forecast.conftest import TEST_FROM
from vocsense_analysis.forecast.history import NetworkHistory
from vocsense_analysis.forecast.runtime import Forecaster
from vocsense_analysis.forecast.weather import WeatherForecast
from vocsense_analysis.tables import read_series, read_stations
from vocsense_core.errors import VocsenseError
from vocsense_training.forecast import graph_unet
from vocsense_training.forecast.backtest import backtest
from vocsense_training.forecast.examples import Examples
from vocsense_training.forecast.gcn_mlr import GcnMlr
from vocsense_training.forecast.perceptron import Perceptron
from vocsense_training.forecast.train import train
from vocsense_training.forecast.verification import (
    diebold_mariano,
    interval_scores,
    onset_scores,
    reliability,
)

LATER_WEATHER = WeatherForecast.from_table(
    pd.DataFrame({"time": [pd.Timestamp("2030-01-01T00:00Z")], "rain": 1.0}), {}
)


def with_pm25(history, values):
    return replace(history, values={**history.values, "pm25": values})


def test_the_network_finds_a_median_and_its_two_tails():
    random = np.random.default_rng(0)
    rows = random.uniform(-1, 1, (20_000, 2)).astype(np.float32)
    median, scale = np.abs(rows[:, 0]), 0.2 + 0.1 * rows[:, 1]
    truth = (median + scale * (random.exponential(size=len(rows)) - np.log(2))).astype(np.float32)
    network = Perceptron(2, (32, 16), random)
    network.fit(rows, truth, np.ones_like(truth), steps=2000, decay=0, dropout=0, advance=lambda share: None)
    expected = np.column_stack([median, scale * np.log(2 * 0.95), scale * np.log(10)])
    assert (np.abs(network.predict(rows) - expected).mean(axis=0) < [0.015, 0.02, 0.04]).all()


def test_gcn_mlr_learns_a_bend_in_the_convolved_inputs_and_ignores_those_not_selected():
    lags, convolved = np.random.default_rng(0).normal(size=(2, 5000, 3)).astype(np.float32)
    later = 2 * lags[:, 0] + np.abs(convolved[:, 2])
    model = GcnMlr.fit(lags, convolved, later, np.array([2, 0]))
    lags[:, 1] = convolved[:, 1] = 1e6
    assert np.abs(model.predict(lags, convolved) - later).mean() < 0.03


def test_xgboost_selects_ten_inputs_and_puts_the_newest_value_first(trained):
    selected = trained("xgboost-gcn-mlr").card.details["Selected at 1 h"].split("; ")
    assert len(selected) == 10 and selected[0] == "pm25: 0 h before the origin"


def test_pooling_keeps_the_top_half_of_the_stations_present():
    nodes = np.array([[[3.0], [9], [1], [4], [2], [5]]])
    present = np.array([[[1.0], [0], [1], [1], [1], [1]]])
    _, kept = graph_unet.pool(np.ones((1, 1)), nodes, present)
    assert np.ravel(kept).tolist() == [1, 0, 0, 1, 0, 1]


def test_the_trial_model_has_not_seen_the_hours_that_it_is_scored_on():
    history = town(stations=4, days=12, missing=0)
    first = train(history, "pm25", horizons=(2,), quick=True)
    values = history.values["pm25"].copy()
    split = first.card.scored_from - START
    values[split:] = values[split:, ::-1]  # the same values, so the same scales, at the wrong stations
    second = train(with_pm25(history, values), "pm25", horizons=(2,), quick=True)
    models = [Forecaster(model.trial, "trial") for model in (first, second)]
    one, other = (model.predict(history, START + 100, START + 120, None).below for model in models)
    np.testing.assert_allclose(one, other, rtol=1e-5)
    assert first.data != second.data


def test_training_twice_gives_the_same_forecasts():
    history = town(stations=3, days=9)
    models = [Forecaster(train(history, "pm25", horizons=(1, 6), quick=True).data, "model") for _ in range(2)]
    np.testing.assert_array_equal(*(m.predict(history, START + 50, START + 60, None).value for m in models))


def test_a_weather_forecast_helps_and_its_loss_is_survived(history):
    random, hours = np.random.default_rng(0), np.arange(START, history.last_hour + 1)
    wind = np.nanmean(history.values["wind_speed"], axis=1) * random.lognormal(0, 0.1, len(hours))
    frame = pd.DataFrame({"time": pd.to_datetime(hours * 3600, unit="s", utc=True), "wind_speed": wind})
    weather, errors = WeatherForecast.from_table(frame.assign(lead_hours=6.0), {}), {}
    for taught, given in ((None, None), (weather, weather), (weather, None)):
        model = train(history.until(TEST_FROM - 1), "pm25", horizons=(6,), weather=taught, quick=True)
        skill = backtest(Forecaster(model.data, "model"), history, TEST_FROM, given).skill()
        errors[bool(taught), bool(given)] = skill["MAE"][0]
    assert errors[True, True] < 0.8 * errors[False, False]
    assert errors[True, False] < 1.15 * errors[False, False]


def test_forecasts_keep_to_the_step_of_coarse_readings(trained):
    history = town(stations=4, days=20)
    coarse = with_pm25(history, np.round(history.values["pm25"] / 150, 1))
    model = train(coarse, "pm25", horizons=(1,), quick=True)
    value = Forecaster(model.data, "model").predict(coarse, START + 100, START + 120, None).value
    assert model.card.resolution == 0.1 and trained().card.resolution == 0
    np.testing.assert_allclose(value, value.round(1), atol=1e-9)


def test_a_stuck_high_is_not_learnt_from_but_a_detection_limit_is(trained, history):
    values = history.values["pm25"].copy()
    values[100:124, 0], values[100:123, 1], values[100:200, 2] = 400, 400, 0.5
    examples = Examples(trained().card.recipe, with_pm25(history, values))
    assert examples.stuck_hours == 24 and np.isnan(examples.observed[100:124, 0]).all()


def test_a_model_that_loses_to_persistence_is_marked_and_cannot_be_deployed():
    history = town(stations=4, days=14)
    values = history.values["pm25"].copy()
    values[-70:] = 5 + 0.01 * np.arange(70)[:, None]
    model = train(with_pm25(history, values), "pm25", horizons=(6,), quick=True)
    assert not model.card.passed
    with pytest.raises(VocsenseError, match=r"failed its quality gate.*persistence"):
        Forecaster(model.data, "model").check_deployable()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda values: values[:100], {}, "needs pm25 in 168 hours"),
        (lambda values: values * 0 + 3, {}, "never changes"),
        (lambda values: np.where(np.arange(480)[:, None] % 2, values, np.nan), {}, "1 h apart"),
        (lambda values: values, {"weather": LATER_WEATHER}, "archive of past forecasts"),
        (lambda values: values, {"horizons": (0, 5)}, "from 1 to 72"),
        (lambda values: values, {"quantity": "voc"}, "no voc, only pm25"),
        (lambda values: values, {"quantity": "wind_speed"}, "is weather"),
    ],
)
def test_what_cannot_be_learnt_is_refused(change, options, message):
    history = town(stations=2, days=20)
    with pytest.raises(VocsenseError, match=message):
        train(with_pm25(history, change(history.values["pm25"])), **{"quantity": "pm25", **options})


def test_a_sentinel_at_the_end_is_no_part_of_the_training_period():
    history = town(stations=2, days=20, missing=0)
    history.values["pm25"][-200:] = -999
    assert train(history, "pm25", horizons=(1,), quick=True).card.last_hour == history.last_hour - 200


def test_one_station_and_one_week_are_enough():
    model = train(town(stations=1, days=7, missing=0), "pm25", horizons=(1, 24), quick=True)
    assert model.card.stations == 1 and all(score.mae > 0 for score in model.card.scores)


def test_a_cold_start_on_unvalidated_readings(data):
    folder = data / "network/euskadi"
    history = NetworkHistory.from_table(
        read_series(folder / "readings.csv.gz").frame, read_stations(folder / "stations.csv")
    )
    first = history.first_hour + 14 * 24
    model = train(history.until(first - 1), "toluene", horizons=(1, 6, 24))
    run = backtest(Forecaster(model.data, "model"), history, first)
    skill = run.skill()
    assert np.isfinite(run.quantiles).all() and (run.quantiles >= 0).all()
    assert (skill["MAE"] < skill["persistence"]).all()
    assert skill["in 90 % interval"].between(87, 93).all()


def test_diebold_mariano_is_a_newey_west_t_test():
    difference = np.convolve(np.random.default_rng(0).normal(-0.1, 1, 3000), np.ones(4), "valid")
    fitted = sm.OLS(difference, np.ones(len(difference))).fit(cov_type="HAC", cov_kwds={"maxlags": 6})
    statistic, p = diebold_mariano(difference, 6)
    assert statistic == pytest.approx(fitted.tvalues[0], rel=0.005) and statistic < 0 and p < 0.001
    assert np.isnan(diebold_mariano(np.zeros(50), 3)).all()


def test_scores_of_intervals_and_warnings_on_a_worked_example():
    observed = np.array([0.0, 2, 4, 6, 10])
    scores = interval_scores(observed, observed - 1 + [0, 0, 0, 0, 2], observed + 1 + [0, 0, 0, 0, 2], 90)
    assert scores == pytest.approx({"PICP": 0.8, "PINAW": 0.2, "ACE": -0.1, "CWC": 0.2 * (1 + np.exp(5))})
    warned, happened = np.array([[1, 1, 1, 0, 1, 0], [1, 0, 0, 1, 0, 0]], bool)
    assert onset_scores(warned, happened) == {"Onsets": 2, "Caught (%)": 50, "Warnings": 4, "False (%)": 75}
    bins = reliability(np.array([0.02, 0.04, 0.9, 1.0]), np.array([False, True, True, True]))
    np.testing.assert_allclose(bins, [[0.03, 0.5, 2], [0.95, 1, 2]])
