"""The rows that fenceline analysis works on: five-minute means, or hourly ones where that is all there is."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vocsense_core.averaging import direction_of, wind_vector
from vocsense_core.times import HOUR_S

Floats = NDArray[np.float64]
Times = NDArray[np.int64]

STEP_S = 300
_FEWEST_MINUTES = 3


def row_quantiles(rows: Floats, share: float) -> Floats:
    """Of each row's known values. NumPy's `nanquantile` loops over the rows in Python."""
    ordered = np.sort(rows, axis=1)
    place = share * np.maximum(np.isfinite(rows).sum(axis=1) - 1, 0)
    below, above = (ordered[np.arange(len(rows)), way(place).astype(int)] for way in (np.floor, np.ceil))
    return below + (above - below) * (place % 1)


@dataclass(frozen=True, slots=True)
class Wind:
    speed: Floats  # m/s
    direction: Floats  # degrees clockwise from north, where it blows from


def mean_wind(groups: NDArray[np.intp], count: int, wind: Wind) -> Wind:
    """Each group's wind: speed as a scalar, direction as a vector."""
    known = np.isfinite(wind.speed) & np.isfinite(wind.direction)
    groups, speed = groups[known], wind.speed[known]
    vectors = np.zeros(count, complex)
    np.add.at(vectors, groups, wind_vector(wind.direction[known], speed))
    samples = np.bincount(groups, minlength=count)
    mean = np.bincount(groups, speed, count) / np.where(samples, samples, np.nan)
    return Wind(mean, np.where(mean > 0, direction_of(vectors), np.nan))


@dataclass(frozen=True, slots=True)
class Series:
    """One box's rows in time order, each labelled by its start."""

    time_s: Times
    step_s: Times
    value: Floats
    spread: Floats  # standard deviation of the row's minute means; NaN for an hourly row
    wind: Wind

    def __getitem__(self, rows: NDArray[np.bool_] | NDArray[np.intp]) -> Series:
        wind = Wind(self.wind.speed[rows], self.wind.direction[rows])
        return Series(self.time_s[rows], self.step_s[rows], self.value[rows], self.spread[rows], wind)


def from_minutes(time_s: Times, value: Floats, wind: Wind) -> Series:
    """Five-minute rows from minute means; a row needs three of its minutes."""
    starts, groups = np.unique(time_s // STEP_S * STEP_S, return_inverse=True)
    rows = pd.Series(value).groupby(groups).agg(["mean", "std", "count"])
    mean, spread, count = rows.to_numpy(float).T
    steps = np.full(len(starts), STEP_S)
    return Series(starts, steps, mean, spread, mean_wind(groups, len(starts), wind))[count >= _FEWEST_MINUTES]


def from_hours(time_s: Times, value: Floats, wind: Wind) -> Series:
    steps, spread = np.full(len(time_s), HOUR_S), np.full(len(time_s), np.nan)
    return Series(time_s, steps, value, spread, wind)[np.isfinite(value)]


def filled(fine: Series, hours: Series) -> Series:
    """`fine`, with the hourly rows of the hours in which it has none."""
    hours = hours[~np.isin(hours.time_s, fine.time_s // HOUR_S * HOUR_S)]
    both = Series(
        np.r_[fine.time_s, hours.time_s],
        np.r_[fine.step_s, hours.step_s],
        np.r_[fine.value, hours.value],
        np.r_[fine.spread, hours.spread],
        Wind(np.r_[fine.wind.speed, hours.wind.speed], np.r_[fine.wind.direction, hours.wind.direction]),
    )
    return both[np.argsort(both.time_s)]
