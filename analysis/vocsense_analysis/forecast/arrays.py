"""Sums over time and over neighbours that come out the same to the last bit, however the history is cut.

A tree answers differently on either side of a threshold, so a live forecast equals the backtest's only if its
inputs do. Everything that is summed is first put on a binary lattice, where float64 addition is exact in any
order. Arrays are [hours, stations].
"""

import numpy as np

from vocsense_analysis.forecast.history import Array

_LATTICE = 2.0**16


def exact(values: Array) -> Array:
    return np.rint(values * _LATTICE) / _LATTICE


def ratio(total: Array, weight: Array) -> Array:
    """NaN where there was nothing to average."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return exact(total / weight)


def coalesce(first: Array, second: Array | float) -> Array:
    return np.where(np.isnan(first), second, first)


def weighted_mean(values: Array, weights: Array) -> Array:
    """Over the stations that have a value; `weights` is [from, to], on the lattice."""
    known = ~np.isnan(values)
    return ratio(np.where(known, values, 0) @ weights, known @ weights)


def regional_mean(values: Array) -> Array:
    """[hours, 1]."""
    return weighted_mean(values, np.ones((values.shape[1], 1)))


def last_seen(values: Array) -> tuple[Array, Array]:
    """The newest value up to each hour, and its age in hours; NaN before the first."""
    hour = np.arange(len(values))[:, None]
    seen = np.maximum.accumulate(np.where(np.isnan(values), 0, hour), axis=0)
    value = np.take_along_axis(values, seen, axis=0)
    return value, np.where(np.isnan(value), np.nan, hour - seen)


class Lookback:
    """Lags, changes and trailing means at each of the last `origins` hours of a series."""

    def __init__(self, values: Array, origins: int) -> None:
        self.values = values
        self._origins = origins
        self._sums: tuple[Array, Array] | None = None

    def lag(self, hours: int = 0) -> Array:
        end = len(self.values) - hours
        return self.values[end - self._origins : end]

    def change(self, hours: int) -> Array:
        return self.lag() - self.lag(hours)

    def mean(self, hours: int) -> Array:
        """Of the known values among the last `hours`, the origin included."""
        if self._sums is None:
            known = ~np.isnan(self.values)
            self._sums = _running(np.where(known, self.values, 0)), _running(known)
        end = np.arange(len(self.values) - self._origins, len(self.values)) + 1
        start = np.maximum(end - hours, 0)
        total, count = self._sums
        return ratio(total[end] - total[start], count[end] - count[start])

    def periodic_mean(self, period: int, count: int) -> Array:
        """Of the known values at the origin and each of the `count - 1` periods before it."""
        total, known = np.zeros((2, self._origins, self.values.shape[1]))
        for step in range(count):
            values = self.lag(step * period)
            total += coalesce(values, 0)
            known += ~np.isnan(values)
        return ratio(total, known)


def _running(values: Array) -> Array:
    sums = np.zeros((len(values) + 1, values.shape[1]))
    np.cumsum(values, axis=0, out=sums[1:])
    return sums
