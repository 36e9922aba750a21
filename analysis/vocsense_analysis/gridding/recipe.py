"""Choosing how to map a network, by leaving out one station at a time.

Values are (hours, stations) with NaN for missing. Errors are measured on asinh(value / knee): in proportion
to the value where it is high, and even where it is near or below zero.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from scipy.special import ndtri

from vocsense_analysis.gridding.grid import spacing_m
from vocsense_analysis.gridding.interpolation import (
    Anchored,
    Interpolator,
    InverseDistance,
    Kriging,
    RegionalMedian,
)
from vocsense_analysis.gridding.pooling import pooled
from vocsense_analysis.gridding.variogram import Variogram
from vocsense_analysis.noise import noise_floor
from vocsense_analysis.projection import Floats

METHODS = ("idw", "kriging", "median")  # a tie goes to the first
WINDOW_HOURS = 14 * 24  # how much history a choice should see
Z90 = float(ndtri(0.95))
Z95 = 1.96

_TRIALS = 4_000  # station-hours left out: enough to rank the methods, and a bound on the time it takes
_MOST_TRIAL_HOURS = 112
_LEAST_ERROR = (
    0.25  # stations that sat at a detection limit together must not make a later plume look certain
)
_FARTHEST_M = 30_000.0


@dataclass(frozen=True)
class Recipe:
    """All that turns an hour's station values into a map."""

    method: str
    knee: float
    variogram: Variogram
    spacing_m: float
    reach_m: float  # cells farther than this from every reporting station are masked
    contrast: float  # the usual variance among the stations within an hour
    error: float | None  # scales `doubt` to a standard error; None until two stations have reported together
    mae: dict[str, float]  # of each method, leaving one station out

    @property
    def interpolator(self) -> Interpolator:
        radius_m, knee = self.spacing_m / 2, self.knee
        if self.method == "kriging":
            return Anchored(Kriging(self.variogram, knee), radius_m, self.variogram.nugget, knee)
        if self.method == "median":
            return Anchored(RegionalMedian(), radius_m, 1.0, knee)
        return InverseDistance()

    def squash(self, values: NDArray[np.floating]) -> Floats:
        return np.arcsinh(values / self.knee)

    def doubt(self, nearest_m: Floats, contrast: Floats) -> Floats:
        """The unscaled error: it grows with the distance to a station, and with the stations' variance."""
        remoteness = 1.0 if self.method == "median" else self.variogram.semivariance(nearest_m)
        return np.sqrt(remoteness * (contrast + self.contrast) / 2)


def alike_hours(values: Floats) -> Iterator[tuple[list[int], NDArray[np.bool_]]]:
    """Hours in which the same stations report, which can share their weights, and those stations."""
    present = np.isfinite(values)
    groups: dict[bytes, list[int]] = {}
    for hour in np.flatnonzero(present.any(axis=1)).tolist():
        groups.setdefault(present[hour].tobytes(), []).append(hour)
    return ((hours, present[hours[0]]) for hours in groups.values())


def leave_one_out(recipe: Recipe, between: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Each value as estimated from the other stations, and the doubt of that estimate."""
    estimates, doubts = np.full((2, *values.shape), np.nan)
    for hours, present in alike_hours(values):
        others = int(present.sum()) - 1
        if not others:
            continue
        cut, distances = np.ix_(hours, np.flatnonzero(present).tolist()), between[present][:, present]
        estimates[cut] = recipe.interpolator.leave_one_out(values[cut], distances)
        squashed = recipe.squash(values[cut])
        squares = (squashed - squashed.mean(axis=1, keepdims=True)) ** 2
        contrast = (squares.sum(axis=1, keepdims=True) - squares * (others + 1) / others) / others
        np.fill_diagonal(distances, np.inf)
        doubts[cut] = recipe.doubt(distances.min(axis=0), np.maximum(contrast, 0))
    return estimates, doubts


def choose(
    points: Floats, values: Floats, *, method: str = "auto", reach_m: float | None = None, cell_m: float = 0.0
) -> Recipe:
    """The recipe with the least mean absolute error on these hours, or that of the method named."""
    reported = np.isfinite(values).any(axis=0)
    points, values = pooled(points[reported], values[:, reported])
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    knee = max(float(np.median(sizes)), noise_floor(values)) if sizes.size else 1.0
    between, spacing = cdist(points, points), spacing_m(points, cell_m)
    shared = values[np.isfinite(values).sum(axis=1) > 1]
    squashed = np.arcsinh(shared / knee)
    recipe = Recipe(
        method=METHODS[0] if method == "auto" else method,
        knee=knee,
        variogram=Variogram.fit(squashed, between),
        spacing_m=spacing,
        reach_m=reach_m or min(2 * spacing, _FARTHEST_M),
        contrast=float(np.nanvar(squashed, axis=1).mean()) + 1e-12 if len(shared) else 0.0,
        error=None,
        mae={},
    )
    if not len(shared):
        return recipe
    # Drawn at random, for an even step could land on the same time of day throughout.
    count = min(max(_TRIALS // len(points), 4), _MOST_TRIAL_HOURS)
    trials = np.random.default_rng(0).permutation(shared)[:count]
    outcomes = {name: leave_one_out(replace(recipe, method=name), between, trials) for name in METHODS}
    mae = {name: float(np.nanmean(np.abs(outcome[0] - trials))) for name, outcome in outcomes.items()}
    if method == "auto":
        method = next(name for name in METHODS if mae[name] <= min(mae.values()) * (1 + 1e-9))
    estimates, doubts = outcomes[method]
    misses = np.abs(recipe.squash(estimates) - recipe.squash(trials)) / doubts
    error = max(float(np.nanquantile(misses, 0.9)) / Z90, _LEAST_ERROR)
    return replace(recipe, method=method, error=error, mae=mae)
