"""What is known at a run of forecast origins, encoded and with its gaps filled. Every method starts here."""

import numpy as np

from vocsense_analysis.forecast.arrays import Lookback, coalesce, exact, last_seen, weighted_mean
from vocsense_analysis.forecast.card import Recipe
from vocsense_analysis.forecast.history import (
    CONTEXT_HOURS,
    HISTORY_HOURS,
    SILENCE_HOURS,
    Array,
    NetworkHistory,
)
from vocsense_analysis.forecast.imputation import fill_by_knn, fill_from_neighbours
from vocsense_analysis.forecast.neighbours import Neighbours

LAG_HOURS = 24  # how far back the filled series may be read


class Origins:
    """The hours `first` to `last`, both included. Arrays are [origins, stations]."""

    def __init__(self, recipe: Recipe, history: NetworkHistory, first: int, last: int) -> None:
        self.recipe = recipe
        self.hours = np.arange(first, last + 1)
        self.neighbours = Neighbours(recipe, history)
        count = len(self.hours)
        encoded = recipe.target.encode(history.window(recipe.target.name, first - HISTORY_HOURS + 1, last))
        if recipe.imputation == "neighbours":
            filled = fill_from_neighbours(encoded, self.neighbours.near)
        else:
            mahalanobis = recipe.imputation == "knn-mahalanobis"
            filled = fill_by_knn(encoded, count + LAG_HOURS, mahalanobis=mahalanobis)
        self.measured = Lookback(encoded, count)
        self.filled = Lookback(filled[-count - LAG_HOURS :], count)
        self.silent_h = last_seen(encoded)[1][-count:]
        self.live = self.silent_h <= SILENCE_HOURS
        self.base = self.filled.lag()  # a model predicts the change from this
        self.context = {
            channel.name: channel.encode(history.window(channel.name, first - CONTEXT_HOURS + 1, last))
            for channel in recipe.context
        }
        self.context |= wind_components(self.context.pop("wind_direction", None), self._speed())

    def local(self, quantity: str) -> Lookback:
        """A context quantity at each station: its own, or its neighbours' where it has none."""
        own = self.context[quantity]
        return Lookback(coalesce(own, weighted_mean(own, self.neighbours.near)), len(self.hours))

    def _speed(self) -> Array | float:
        channel = next((c for c in self.recipe.context if c.name == "wind_speed"), None)
        return channel.decode(self.context["wind_speed"]) / np.exp(channel.centre) if channel else 1.0


def wind_components(direction: Array | None, speed: Array | float) -> dict[str, Array]:
    """East and north components of the direction that the wind comes from."""
    if direction is None:
        return {}
    angle, length = np.radians(direction), np.sqrt(speed)
    return {"wind_east": exact(length * np.sin(angle)), "wind_north": exact(length * np.cos(angle))}
