"""Drawing a map: a value and an error in every cell within reach of a station."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from scipy.special import ndtr

from vocsense_analysis.gridding.grid import Grid
from vocsense_analysis.gridding.interpolation import InverseDistance
from vocsense_analysis.gridding.pooling import group_means, pooled
from vocsense_analysis.gridding.recipe import Z90, Recipe, alike_hours
from vocsense_analysis.projection import Floats

Cells = NDArray[np.float32]

WIDEST = 8.0  # a factor of half a million at 90 %: any wider would only overflow
_CELLS_AT_ONCE = 4_096  # bounds the table of distances on a large grid


@dataclass(frozen=True)
class Surface:
    """Arrays of one shape, NaN where masked. The errors are standard ones, of asinh(value / knee)."""

    value: Cells
    error_below: Cells
    error_above: Cells
    knee: float

    def at(self, hour: int) -> Surface:
        return Surface(self.value[hour], self.error_below[hour], self.error_above[hour], self.knee)

    def bounds(self) -> tuple[Cells, Cells]:
        """The 90 % interval."""
        centre = np.arcsinh(self.value / self.knee)
        lower = np.sinh(centre - Z90 * self.error_below) * self.knee
        upper = np.sinh(centre + Z90 * self.error_above) * self.knee
        # The error must not carry a concentration below zero.
        lower = np.where(self.value >= 0, np.maximum(lower, 0), lower)
        return np.minimum(lower, self.value), np.maximum(upper, self.value)

    def chance(self, level: float) -> Cells:
        """The probability that a box in the cell would read above `level`."""
        excess = np.arcsinh(self.value / self.knee) - np.arcsinh(np.float32(level) / self.knee)
        error = np.where(excess > 0, self.error_below, self.error_above)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(error == 0, self.value > level, ndtr(excess / error)).astype(np.float32)


def draw(
    recipe: Recipe, grid: Grid, points: Floats, values: Floats, bounds: tuple[Floats, Floats] | None = None
) -> Surface:
    """(hours, cells) from (hours, stations), and from the stations' own 90 % bounds where they are known."""
    squashed = recipe.squash(values)
    lower, upper = map(recipe.squash, bounds or (values, values))
    own_errors = np.nan_to_num(np.maximum([squashed - lower, upper - squashed], 0) / Z90)
    stations = np.stack([values, *own_errors])
    drawn = np.full((3, len(values), grid.size), np.nan, np.float32)
    for hours, present in alike_hours(values):
        places, known = points[present], stations[:, hours][..., present]
        layers = _between_stations(recipe, grid, *pooled(places, known))
        # No method may smooth away what a box measured: that would hide a leak.
        cells, means = group_means(grid.cell_of(places), known)
        layers[..., cells[cells >= 0]] = means[..., cells >= 0]
        drawn[:, hours] = layers
    below, above = np.minimum(drawn[1:], WIDEST)
    return Surface(drawn[0], below, above, recipe.knee)


def _between_stations(recipe: Recipe, grid: Grid, places: Floats, known: Floats) -> Floats:
    """Values, errors below and errors above: from (3, hours, places) to (3, hours, cells)."""
    values, errors = known[0], known[1:]
    layers = np.full((3, len(values), grid.size), np.nan)
    if recipe.error is None:
        return layers  # with no error estimate, cells between stations stay masked
    between, contrast = cdist(places, places), recipe.squash(values).var(axis=1, keepdims=True)
    for first in range(0, grid.size, _CELLS_AT_ONCE):
        towards = cdist(places, grid.centres[first : first + _CELLS_AT_ONCE])
        nearest = towards.min(axis=0)
        near = np.flatnonzero(nearest <= recipe.reach_m)
        towards = towards.take(near, axis=1)
        layers[0][:, first + near] = recipe.interpolator.estimate(values, between, towards)
        carried = InverseDistance().estimate(errors, between, towards) if errors.any() else 0.0
        layers[1:, :, first + near] = np.hypot(carried, recipe.error * recipe.doubt(nearest[near], contrast))
    return layers
