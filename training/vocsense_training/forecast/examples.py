"""The training history as examples, a block of origins at a time so that memory stays bounded."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Protocol

import numpy as np

from vocsense_analysis.forecast.arrays import last_seen
from vocsense_analysis.forecast.card import Recipe
from vocsense_analysis.forecast.history import Array, NetworkHistory
from vocsense_analysis.forecast.origins import Origins
from vocsense_analysis.forecast.runtime import blocks
from vocsense_analysis.forecast.weather import WeatherForecast

if TYPE_CHECKING:  # a backtest needs neither, and they take a second to import
    import xgboost

    from vocsense_training.onnx_graph import OnnxGraph

STUCK_HOURS = 24

Advance = Callable[[float], None]  # is told each share of the work as it is done


class Examples:
    def __init__(
        self, recipe: Recipe, history: NetworkHistory, weather: WeatherForecast | None = None
    ) -> None:
        self.recipe, self.history, self.weather = recipe, history, weather
        self.first, self.last = history.first_hour, history.last_hour
        values = history.window(recipe.target.name, self.first, self.last + max(recipe.horizons))
        self.observed = recipe.target.valid(values)
        stuck = _stuck(self.observed)
        self.stuck_hours = int(stuck.sum())
        self.observed[stuck] = np.nan
        self._encoded = recipe.target.encode(self.observed)
        self.count = int(np.isfinite(self.observed).sum())

    def origins(self, first: int | None = None) -> Iterator[Origins]:
        for start, end in blocks(self.history, self.first if first is None else first, self.last):
            yield Origins(self.recipe, self.history, start, end)

    def change(self, origins: Origins) -> Array:
        """What a model should predict: [origins, stations, horizons], NaN where there is nothing to learn."""
        later = self._encoded[origins.hours[:, None] - self.first + self.recipe.horizons].swapaxes(1, 2)
        return later - np.where(origins.live, origins.base, np.nan)[..., None]


class Learner(Protocol):
    """A method. It is fitted twice: without the last hours, to be scored on them, then with all."""

    importance: dict[str, float]
    details: dict[str, str]

    def fit(self, last: int, advance: Advance) -> None:
        """On the examples whose answer is at the hour `last` or earlier."""

    def predict(self, feed: dict[str, Array]) -> Array:
        """The fitted estimators' answer to one of `inputs.feeds`."""

    def export(self, graph: OnnxGraph) -> str:
        """Declare the inputs, and return the tensor that equals `predict`."""


def gain_shares(booster: xgboost.Booster) -> Array:
    """Each input's share of the gain in the trees."""
    scores = booster.get_score(importance_type="total_gain")
    gains = np.array([scores.get(f"f{index}", 0) for index in range(booster.num_features())], float)
    return gains / (gains.sum() or 1)


def shares(names: list[str], gains: Array) -> dict[str, float]:
    """The largest first."""
    return {names[i]: round(float(gains[i] / (gains.sum() or 1)), 5) for i in np.argsort(-gains)}


def _stuck(values: Array) -> Array:
    """A whole day at one value that is above the usual. A low one may be the detection limit, so it stays."""
    high = np.nanquantile(values, 0.75)
    same = np.zeros(values.shape, bool)
    same[1:] = (values[1:] == values[:-1]) & (values[1:] > high)
    since = last_seen(np.where(same, np.nan, 0))[1]
    until = last_seen(np.where(np.roll(same, -1, axis=0), np.nan, 0)[::-1])[1][::-1]
    return since + until + 1 >= STUCK_HOURS
