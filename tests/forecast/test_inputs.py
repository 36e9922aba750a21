import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.impute import KNNImputer

from vocsense_analysis.forecast.arrays import Lookback, exact
from vocsense_analysis.forecast.card import Channel
from vocsense_analysis.forecast.features import Features
from vocsense_analysis.forecast.history import NetworkHistory
from vocsense_analysis.forecast.imputation import fill_by_knn, fill_from_neighbours
from vocsense_analysis.forecast.neighbours import Neighbours
from vocsense_analysis.forecast.origins import Origins
from vocsense_analysis.forecast.weather import WeatherForecast
from vocsense_core.errors import VocsenseError

PLACES = pd.DataFrame({"latitude": [1.0, 2.0], "longitude": [3.0, 4.0]}, index=["a", "b"])
FILLERS = {
    "neighbours": lambda values: fill_from_neighbours(values, 1 - np.eye(values.shape[1])),
    "euclidean": lambda values: fill_by_knn(values, len(values)),
    "mahalanobis": lambda values: fill_by_knn(values, len(values), mahalanobis=True),
}


def alike(seed=0, hours=200, stations=5, missing=0.0):
    random = np.random.default_rng(seed)
    values = exact(random.normal(size=(hours, 1)) + random.normal(0, 0.1, (hours, stations)))
    return np.where(random.random(values.shape) < missing, np.nan, values)


def times(*texts):
    return pd.to_datetime([f"2024-01-01T{text}Z" for text in texts])


def test_knn_agrees_with_scikit_learns_fitted_to_the_past():
    values = alike(missing=0.1)
    filled = fill_by_knn(values, len(values))
    for hour in range(150, 200):
        imputer = KNNImputer(n_neighbors=20, weights="distance").fit(values[:hour])
        np.testing.assert_allclose(filled[hour], imputer.transform(values[[hour]])[0], atol=1e-4)


def test_mahalanobis_knn_agrees_with_scipys_distance():
    values = alike()
    values[-1, 0] = np.nan
    covariance = np.cov(values[:-1, 1:].T)
    covariance += 0.1 * np.trace(covariance) / 4 * np.eye(4)
    distance = cdist(values[-1:, 1:], values[:-1, 1:], "mahalanobis", VI=np.linalg.inv(covariance))[0]
    nearest = distance.argsort()[:20]
    expected = np.average(values[nearest, 0], weights=1 / distance[nearest])
    assert fill_by_knn(values, 1, mahalanobis=True)[-1, 0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("fill", FILLERS)
@given(seed=st.integers(0, 10**6), cut=st.integers(1, 29), missing=st.floats(0, 0.9))
def test_filling_keeps_what_was_measured_and_never_looks_ahead(fill, seed, cut, missing):
    values = alike(seed, hours=30, stations=3, missing=missing)
    filled = FILLERS[fill](values)
    np.testing.assert_array_equal(FILLERS[fill](values[:cut]), filled[:cut])
    np.testing.assert_array_equal(filled[~np.isnan(values)], values[~np.isnan(values)])
    np.testing.assert_array_equal(np.isnan(filled), np.cumsum(~np.isnan(values), axis=0) == 0)


@pytest.mark.parametrize("fill", FILLERS)
def test_filling_follows_the_other_stations(fill):
    truth = alike()
    values = truth.copy()
    values[150:, 0] = np.nan
    assert np.abs(FILLERS[fill](values) - truth)[150:, 0].mean() < 0.2


@given(st.integers(0, 10**6), st.integers(1, 60))
def test_a_running_mean_is_that_of_pandas_and_ignores_older_hours_to_the_last_bit(seed, hours):
    values = alike(seed, hours=100, missing=0.3)
    means = Lookback(values, 10).mean(hours)
    np.testing.assert_allclose(means, pd.DataFrame(values).rolling(hours, 1).mean()[-10:], atol=1e-5)
    np.testing.assert_array_equal(means[-1], Lookback(values[-hours:], 1).mean(hours)[0])


def test_the_graph_convolution_is_the_papers_on_the_stations_present(trained, history):
    neighbours, present = Neighbours(trained().card.recipe, history), np.arange(8) % 3 > 0
    values = alike(hours=1, stations=8)
    adjacency = neighbours.adjacency[np.ix_(present, present)]
    root = np.diag(adjacency.sum(axis=1) ** -0.5)
    convolved = neighbours.convolve(values, present[None])[0, present]
    np.testing.assert_allclose(convolved, root @ adjacency @ root @ values[0, present], atol=1e-4)


@pytest.mark.parametrize(("horizon", "back"), [(1, 23), (24, 0), (25, 23), (60, 12)])
def test_yesterday_is_the_newest_known_hour_like_the_one_forecast(horizon, back, trained, history):
    origins = Origins(trained().card.recipe, history, history.last_hour, history.last_hour)
    features = Features(origins)
    row = dict(
        zip(features.names, features.rows(np.array(0), np.arange(8), np.array(horizon)).T, strict=True)
    )
    np.testing.assert_allclose(row["own: yesterday"], -origins.filled.change(back)[0], atol=1e-6)
    week_before = origins.measured.values[[horizon - 169, horizon - 337, horizon - 505]]
    expected = np.nanmean(week_before, axis=0) - origins.base[0]
    np.testing.assert_allclose(row["climate: same weekday"], expected, atol=1e-4)


def test_rows_of_one_hour_are_averaged_and_wind_as_a_direction():
    columns = {"station": list("bbab"), "voc": [1.0, 3, 5, np.nan], "wind_direction": [350.0, 30, 90, 10]}
    history = NetworkHistory.from_table(
        pd.DataFrame({"time": times("00:10", "00:50", "02:00", "02:30"), **columns}), PLACES
    )
    assert history.stations == ("a", "b") and history.last_hour - history.first_hour == 2
    np.testing.assert_array_equal(history.values["voc"], [[np.nan, 2], [np.nan, np.nan], [5, np.nan]])
    assert history.values["wind_direction"][0, 1] == pytest.approx(10)


def test_a_ten_minute_table_weights_wind_by_speed_and_needs_most_of_an_hour():
    columns = {
        "time": pd.date_range("2024-01-01", periods=18, freq="10min", tz="UTC"),
        "station": "a",
        "voc": [10.0] * 6 + [500.0] + [np.nan] * 5 + [20.0] * 5 + [np.nan],
        "wind_direction": [90.0, 90, 90, 90, 270, 270] * 3,
        "wind_speed": [0.5, 0.5, 0.5, 0.5, 8, 8] * 3,
    }
    history = NetworkHistory.from_table(pd.DataFrame(columns), PLACES)
    np.testing.assert_array_equal(history.values["voc"][:, 0], [10, np.nan, 20])
    assert history.values["wind_direction"][:, 0] == pytest.approx([270] * 3)


def test_a_mistyped_year_is_refused_before_it_fills_the_memory():
    names = list(map(str, range(40)))
    readings = pd.DataFrame(
        {"time": pd.to_datetime(["2024-01-01", "2224-01-01"] * 20, utc=True), "station": names}
    )
    with pytest.raises(VocsenseError, match=r"2224.*check the dates"):
        NetworkHistory.from_table(readings, pd.DataFrame({"latitude": 0.0, "longitude": 0.0}, index=names))


def test_a_weather_forecast_is_used_only_once_it_has_been_issued():
    rows = {"time": times("12:00", "12:00", "12:00", "13:00"), "lead_hours": [12.0, 3, 3, 0]}
    weather = WeatherForecast.from_table(
        pd.DataFrame(rows | {"wind_speed": [36.0, 50, 72, 1]}), {"wind_speed": "km/h"}
    )
    noon, speed = weather.hours[0], Channel("wind_speed", "m/s", low=0)
    known = weather.known(speed, np.array(noon), np.array([1, 3, 4, 12, 13]))
    np.testing.assert_allclose(known, [20, 20, 10, 10, np.nan])
    assert np.isnan(weather.known(speed, noon + np.array([-1, 1, 2]), np.array(1))).all()
