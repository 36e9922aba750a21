"""Three ways to estimate between stations, each also able to estimate every station from the others.

`values` is (hours, stations) with nothing missing; `between` holds the distances among the stations and
`towards` those from each station to each target, in metres. Estimates are (hours, targets).
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from vocsense_analysis.gridding.variogram import Variogram
from vocsense_analysis.projection import Floats

_NEAREST_M = 1.0  # nearer than this is the same place, and must not divide by zero


class Interpolator(Protocol):
    def estimate(self, values: Floats, between: Floats, towards: Floats) -> Floats: ...

    def leave_one_out(self, values: Floats, between: Floats) -> Floats: ...


class InverseDistance:
    """Weights of 1/d² on the values as they are: the published method."""

    def estimate(self, values: Floats, between: Floats, towards: Floats) -> Floats:
        return _weighted(values, _inverse_squares(towards))

    def leave_one_out(self, values: Floats, between: Floats) -> Floats:
        return self.estimate(values, between, _from_others(between))


class RegionalMedian:
    """One value everywhere. It wins where each station sees mostly its own street."""

    def estimate(self, values: Floats, between: Floats, towards: Floats) -> Floats:
        return np.repeat(np.median(values, axis=1, keepdims=True), towards.shape[1], axis=1)

    def leave_one_out(self, values: Floats, between: Floats) -> Floats:
        ordered = np.sort(values, axis=1)
        others = values.shape[1] - 1
        # Among the others, each rank from a station's own upwards is held by the next value.
        middle = [
            np.where(values <= ordered[:, [rank]], ordered[:, [rank + 1]], ordered[:, [rank]])
            for rank in ((others - 1) // 2, others // 2)
        ]
        return (middle[0] + middle[1]) / 2


@dataclass(frozen=True)
class Kriging:
    """Ordinary kriging of asinh(value / knee), held within the range that the stations report."""

    variogram: Variogram
    knee: float

    def estimate(self, values: Floats, between: Floats, towards: Floats) -> Floats:
        dual = np.linalg.solve(self._system(between), self._right_side(values).T).T
        field = dual[:, :-1] @ self.variogram.covariance(towards) + dual[:, -1:]
        low, high = values.min(axis=1, keepdims=True), values.max(axis=1, keepdims=True)
        return np.clip(np.sinh(field) * self.knee, low, high)

    def leave_one_out(self, values: Floats, between: Floats) -> Floats:
        # Dubrule (1983): one inverse gives the residual of every station at once.
        inverse, known = np.linalg.inv(self._system(between)), self._right_side(values)
        field = known[:, :-1] - known @ inverse[:, :-1] / np.diag(inverse)[:-1]
        ordered = np.sort(values, axis=1)
        low = np.where(values == ordered[:, :1], ordered[:, 1:2], ordered[:, :1])
        high = np.where(values == ordered[:, -1:], ordered[:, -2:-1], ordered[:, -1:])
        return np.clip(np.sinh(field) * self.knee, low, high)

    def _system(self, between: Floats) -> Floats:
        covariance = self.variogram.covariance(between) + self.variogram.nugget * np.eye(len(between))
        system = np.pad(covariance, (0, 1), constant_values=1.0)
        system[-1, -1] = 0.0
        return system

    def _right_side(self, values: Floats) -> Floats:
        return np.pad(np.arcsinh(values / self.knee), ((0, 0), (0, 1)))


@dataclass(frozen=True)
class Anchored:
    """Wraps another method so that it cannot show clean air beside or between stations in a plume.

    A method that suits most hours may do just that. So within `radius_m` of a station it gives way to inverse
    distance weights, by `strength` from 0 to 1. And it never falls under half of what the nearest stations
    agree on: a steeply weighted geometric mean, which is high only where all of them are.
    """

    method: Interpolator
    radius_m: float
    strength: float
    knee: float

    def estimate(self, values: Floats, between: Floats, towards: Floats) -> Floats:
        return self._anchor(self.method.estimate(values, between, towards), values, towards)

    def leave_one_out(self, values: Floats, between: Floats) -> Floats:
        return self._anchor(self.method.leave_one_out(values, between), values, _from_others(between))

    def _anchor(self, smooth: Floats, values: Floats, towards: Floats) -> Floats:
        weights = _inverse_squares(towards)
        closeness = np.maximum(1 - (towards.min(axis=0) / self.radius_m) ** 2, 0) ** 2
        blend = smooth + self.strength * closeness * (_weighted(values, weights) - smooth)
        agreed = np.sinh(_weighted(np.arcsinh(values / self.knee), np.square(weights))) * self.knee
        return np.maximum(blend, np.minimum(agreed, agreed / 2))


def _inverse_squares(distances: Floats) -> Floats:
    return 1 / np.square(np.maximum(distances, _NEAREST_M))


def _weighted(values: Floats, weights: Floats) -> Floats:
    return values @ weights / weights.sum(axis=0)


def _from_others(between: Floats) -> Floats:
    return between + np.diag(np.full(len(between), np.inf))
