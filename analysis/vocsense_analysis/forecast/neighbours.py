"""Weights between stations. Each depends only on its two stations, so others may be added or removed."""

from functools import cached_property

import numpy as np

from vocsense_analysis.forecast.arrays import coalesce, exact, weighted_mean
from vocsense_analysis.forecast.card import Recipe
from vocsense_analysis.forecast.history import Array, NetworkHistory
from vocsense_analysis.projection import Projection
from vocsense_core.errors import VocsenseError

MAX_STATIONS = 3000
SECTORS = ("north", "east", "south", "west")

_FAINTEST = 2.0**-16  # so that a station whose neighbours are all far away still has some


class Neighbours:
    """Weights are [from, to], and zero from a station to itself."""

    def __init__(self, recipe: Recipe, history: NetworkHistory) -> None:
        if len(history.stations) > MAX_STATIONS:
            raise VocsenseError(
                f"A forecaster takes up to {MAX_STATIONS:,} stations, and here are {len(history.stations):,}."
            )
        projection = Projection(recipe.latitude, recipe.longitude)
        self.east_m, self.north_m = projection.to_metres(history.latitude, history.longitude).T
        self._recipe = recipe
        self._distance = np.hypot(_between(self.east_m), _between(self.north_m))

    @cached_property
    def near(self) -> Array:
        kernel = 1 / (1 + (self._distance / self._recipe.spacing_m) ** 2) ** 1.5
        return np.maximum(exact(kernel), _FAINTEST) * ~np.eye(len(kernel), dtype=bool)

    def sector_means(self, values: Array) -> list[Array]:
        """Among the stations that lie each way, NaN where none does."""
        return [weighted_mean(values, weights) for weights in self._sectors]

    @cached_property
    def adjacency(self) -> Array:
        """Gaussian in distance, with self-loops: the Ã of a graph convolution."""
        return exact(np.exp(-((self._distance / (2 * self._recipe.spacing_m)) ** 2)))

    def convolve(self, values: Array, present: Array) -> Array:
        """D^-1/2 Ã D^-1/2 X for each hour, on the graph of the stations present at that hour."""
        scale = present / np.sqrt(np.maximum(present @ self.adjacency, 1))
        return scale * (exact(scale * coalesce(values, 0)) @ self.adjacency)

    @cached_property
    def _sectors(self) -> list[Array]:
        falloff = 1 / (1 + (self._distance / (2 * self._recipe.spacing_m)) ** 2)
        east, north = (_between(m) / np.maximum(self._distance, 1) for m in (self.east_m, self.north_m))
        return [exact(falloff * np.maximum(cosine, 0) ** 2) for cosine in (north, east, -north, -east)]


def _between(metres: Array) -> Array:
    return metres[:, None] - metres[None, :]
