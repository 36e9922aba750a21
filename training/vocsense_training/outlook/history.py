"""The inputs and outputs of every method. All values are natural logarithms."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from vocsense_core.terms import Floats

_OUTLIER_DEVIATIONS = 4 * 1.48  # in median absolute deviations
_LEAST_VOLATILITY = 1e-3


@dataclass(frozen=True)
class PanelHistory:
    """Each region's last known year is in the last column. Years before its first are NaN."""

    target: Floats  # region, year
    drivers: Floats  # region, year, driver

    def first(self, years: int) -> Self:
        return type(self)(self.target[:, :years], self.drivers[:, :years])

    def growth(self) -> Floats:
        """Yearly growth, with jumps such as a war or a change of coverage cut down to a large step."""
        growth = np.diff(self.target)
        centre = _median(growth)
        limit = _OUTLIER_DEVIATIONS * _median(np.abs(growth - centre))
        return np.clip(growth, centre - limit, centre + limit)

    def volatility(self) -> Floats:
        """How much each region's growth varies, drawn toward the typical region's."""
        growth = np.diff(self.target)
        own = recent_mean(np.abs(growth - _median(growth)), 1)
        enough = np.isfinite(growth).sum(axis=1) >= 3
        typical = np.median(own[enough] if enough.any() else own)
        return np.maximum(0.7 * np.where(enough, own, typical) + 0.3 * typical, _LEAST_VOLATILITY)

    def driver_growth(self) -> Floats:
        return recent_mean(np.diff(self.drivers, axis=1), 0.7)


@dataclass(frozen=True)
class Prediction:
    values: Floats  # scenario, region, year ahead; NaN for a region that is dropped
    dropped: dict[int, str] = field(default_factory=dict)  # the reason, by region


# The second argument holds the future drivers: scenario, region, year ahead, driver.
Method = Callable[[PanelHistory, Floats], Prediction]


def recent_mean(values: Floats, memory: float) -> Floats:
    """The mean along axis 1, in which each year counts `memory` times the next. 0 where none is known."""
    weights = memory ** np.arange(values.shape[1])[::-1]
    total = np.tensordot(np.nan_to_num(values), weights, (1, 0))
    return total / np.maximum(np.tensordot(np.isfinite(values), weights, (1, 0)), 1e-300)


def damped_years(damping: float, horizon: int) -> Floats:
    """How many years' growth has built up after 1, 2, ... years, if it fades by `damping` a year."""
    return np.cumsum(damping ** np.arange(1, horizon + 1))


def _median(values: Floats) -> Floats:
    return np.ma.median(np.ma.masked_invalid(values), axis=1, keepdims=True).filled(0)
