"""The baseline methods that the papers compare with, on the same three lags of every quantity."""

from collections.abc import Callable
from warnings import catch_warnings, simplefilter

import msgspec
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from vocsense_analysis.forecast.card import Recipe
from vocsense_analysis.forecast.history import Array, NetworkHistory
from vocsense_analysis.forecast.inputs import paper_lags
from vocsense_analysis.forecast.origins import Origins
from vocsense_analysis.forecast.runtime import blocks
from vocsense_training.forecast.backtest import Backtest
from vocsense_training.forecast.examples import Advance, Examples
from vocsense_training.forecast.gcn_mlr import GcnMlr, LagTable, boost, least_squares

# The most examples that each is fitted to. An SVR's cost grows as their square.
ROWS = {"MLR": 60_000, "XGBoost": 60_000, "GCN-MLR": 60_000, "SVR": 4000, "MLP": 20_000}
_LEAST_ROWS = 100

Predictor = Callable[[Array, Array], Array]


def baseline_forecasts(
    recipe: Recipe, history: NetworkHistory, run: Backtest, rows: Array, columns: list[int], advance: Advance
) -> dict[str, Array]:
    """For some rows and horizons of a backtest, fitted to the hours before it; none if those are few."""
    first = int(run.origin[0])
    recipe = msgspec.structs.replace(recipe, imputation="neighbours")
    before = history.window(recipe.target.name, history.first_hour, first - 1)
    if np.isfinite(recipe.target.valid(before)).sum() < _LEAST_ROWS:
        return {}
    table = LagTable.draw(Examples(recipe, history.until(first - 1)), max(ROWS.values()))
    if min(len(table.with_target(column, first)) for column in columns) < _LEAST_ROWS:
        return {}
    lags, convolved = _inputs(recipe, history, run.origin[rows], run.station[rows])
    found = {name: np.empty((len(rows), len(columns))) for name in ROWS}
    for place, column in enumerate(columns):
        for name, most in ROWS.items():
            known = table.with_target(column, first, most)
            predict = _fit(name, table.lags[known], table.convolved[known], table.later[known, column])
            found[name][:, place] = recipe.target.decode(predict(lags, convolved))
        advance(1 / len(columns))
    return found


def _inputs(recipe: Recipe, history: NetworkHistory, origin: Array, station: Array) -> list[Array]:
    parts = []
    for start, end in blocks(history, int(origin[0]), int(origin[-1])):
        inside = (origin >= start) & (origin <= end)
        _, *both = paper_lags(Origins(recipe, history, start, end))
        parts.append([array[origin[inside] - start, station[inside]] for array in both])
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _fit(name: str, lags: Array, convolved: Array, later: Array) -> Predictor:
    if name == "MLR":
        fitted = least_squares(lags, later)
        return lambda x, _: x @ fitted[:-1] + fitted[-1]
    if name == "XGBoost":
        booster = boost(lags, later)
        return lambda x, _: booster.inplace_predict(x)
    if name == "GCN-MLR":
        return GcnMlr.fit(lags, convolved, later, np.arange(lags.shape[1])).predict
    estimator = (
        SVR() if name == "SVR" else MLPRegressor(hidden_layer_sizes=(64,), max_iter=40, random_state=0)
    )
    with catch_warnings():
        simplefilter("ignore", ConvergenceWarning)
        pipeline = make_pipeline(StandardScaler(), estimator).fit(lags, later - lags[:, 0])
    return lambda x, _: x[:, 0] + pipeline.predict(x)
