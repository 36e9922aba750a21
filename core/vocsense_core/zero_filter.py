"""A Kalman filter for a PID's clean-air level, which refuses readings that may be gas.

The level is a sum of terms, each with a slowly changing coefficient. The first term is the drift, and the
last is an excursion that fades within hours. Gas can only add to a reading, so a fall is always learnt. A
rise is learnt only if it is gradual and stays near what the lasting terms predict.

Sizes are in the sensor's detection limits, which are ppb for a ppb-range PID.
"""

import math
from collections.abc import Sequence
from operator import mul
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import field
from numpy.typing import NDArray

from vocsense_core.times import DAY_S, HOUR_S

_DRIFT_A_DAY = 5.0  # standard deviation of its random walk
_CHANGE_A_DAY = 0.05  # of a coefficient's prior deviation
_EXCURSION_S = 3 * HOUR_S
_LEAST_SPREAD = 3.0
_PRIOR_DAYS, _SPREAD_DAYS = 0.5, 3.0  # the weight of the first guess of the spread, and its memory
_STEP_SIGMAS, _MOST_STEP = 4.0, 35.0  # above the prediction
_RISE_SIGMAS, _MOST_RISE = 2.5, 50.0  # above the lasting terms
_GAS_MEMORY_S, _LONGEST_WAIT_S = HOUR_S, 12 * HOUR_S


class Prior(NamedTuple):
    terms: tuple[float, ...]  # the standard deviations of the lasting terms' coefficients
    spread: float  # and of the excursion
    most_drift: float  # no more is learnt upwards, so a leak that grows over weeks shows in the end


class FilterState(msgspec.Struct):
    """Stored in a box's `memory.msgpack`."""

    mean: list[float] = field(name="mean")
    covariance: list[float] = field(name="covariance")
    spread: float = field(name="spread")  # of the excursion in dry air
    days: float = field(name="days")  # learnt from
    gas: float = field(name="gas")  # the recent size of a rise that is being refused
    wait_s: float = field(name="wait_s")  # until a rise is learnt again
    background: float = field(name="background")  # the rise learnt in the first hour


class ZeroFilter:
    def __init__(self, prior: Prior, state: FilterState | None = None) -> None:
        priors, spread, self._most_drift = prior
        size = len(priors) + 1
        change = [_DRIFT_A_DAY, *(_CHANGE_A_DAY * one for one in priors[1:]), 0.0]
        self._change_a_day = np.diag(np.square(change))
        if state is None or (len(state.mean), len(state.covariance)) != (size, size * size):
            covariance = np.diag(np.square([*priors, 0.0])).ravel().tolist()
            state = FilterState([0.0] * size, covariance, spread, 0.0, 0.0, 0.0, 0.0)
        self._mean, self._covariance = state.mean, np.reshape(state.covariance, (size, size))
        self._spread, self._days, self._gas = state.spread, state.days, state.gas
        self._wait_s, self._background = state.wait_s, state.background
        self._weather_factor = 1.0

    @property
    def state(self) -> FilterState:
        covariance = self._covariance.ravel().tolist()
        return FilterState(
            self._mean, covariance, self._spread, self._days, self._gas, self._wait_s, self._background
        )

    @property
    def drifted(self) -> bool:
        """Whether the drift has all but reached its limit, or has fallen twice as far."""
        return not -2 < self._mean[0] / self._most_drift < 0.9

    def level(self, terms: Sequence[float]) -> float:
        return math.fsum(map(mul, terms, self._mean, strict=False)) + self._mean[-1]

    def deviation(self, terms: Sequence[float]) -> float:
        """Of the level's error. What was learnt may be gas: an excursion, or the first hour's rise."""
        row = np.array([*terms, 1.0])
        gas = (self._spread * self._weather_factor) ** 2 / 2 + (self._background / 2) ** 2
        return math.sqrt(row @ self._covariance @ row + gas)

    def advance(self, elapsed_s: float, dampness: float) -> None:
        """Excursions are three times as large in saturated air, where `dampness` is 1."""
        kept, self._weather_factor = math.exp(-elapsed_s / _EXCURSION_S), 1 + 2 * dampness
        self._mean = [*self._mean[:-1], kept * self._mean[-1]]
        covariance = self._covariance + self._change_a_day * (elapsed_s / DAY_S)
        covariance[-1] *= kept
        covariance[:, -1] *= kept
        covariance[-1, -1] += (self._spread * self._weather_factor) ** 2 * (1 - kept**2)
        self._covariance = covariance

    def learn(self, terms: Sequence[float], excess: float, span_s: float) -> None:
        """`excess` is how far the readings of `span_s` lay above `level`."""
        row, covariance = np.array([*terms, 1.0]), self._covariance
        variance = float(row @ covariance @ row) + 1
        if self._may_be_gas(row, excess, variance):
            weight = -math.expm1(-span_s / _GAS_MEMORY_S) if self._gas else 1.0
            self._gas += weight * (excess - self._gas)
            self._wait_s = min(self._wait_s + span_s, _LONGEST_WAIT_S)
            return
        # A rise that fades slowly may be gas that a dip of the zero hides, so none is learnt for a while.
        stopped = self._gas - excess > max(self._gas, _MOST_STEP) / 2
        self._gas, self._wait_s = 0.0, 0.0 if stopped else max(self._wait_s - span_s, 0.0)
        if self._wait_s and excess > 0 and excess + self._mean[-1] > 0:
            return
        # An outlier goes to the excursion, and spares the coefficients. At the start it is an offset.
        if (surplus := (excess / _STEP_SIGMAS) ** 2 - variance) > 0:
            taker = -1 if self._days else 0
            covariance[taker, taker] += surplus
            variance += surplus
        gain = covariance @ row / variance
        self._mean = (self._mean + gain * excess).tolist()
        self._mean[0] = min(self._mean[0], self._most_drift)
        self._covariance = covariance - np.outer(gain, gain) * variance
        if self._days < HOUR_S / DAY_S:  # the zero is still fresh, so this is likely to be the site's own air
            self._background = max(self.level(terms), 0.0)
        self._learn_spread(span_s / DAY_S)

    def _may_be_gas(self, row: NDArray[np.float64], excess: float, variance: float) -> bool:
        rise, spread = excess + self._mean[-1], self._spread * self._weather_factor
        if excess <= 0 or rise <= 0:  # the second is the end of a dip
            return False
        step_limit = min(_STEP_SIGMAS * math.sqrt(variance), _MOST_STEP)
        if self._gas:  # the variance grows while nothing is learnt, and must not let a steady leak in
            step_limit = min(step_limit, max(self._gas / 2, _RISE_SIGMAS * spread / 2))
        lasting = float(row[:-1] @ self._covariance[:-1, :-1] @ row[:-1])
        return excess > step_limit or rise > min(_RISE_SIGMAS * math.sqrt(spread**2 + lasting), _MOST_RISE)

    def _learn_spread(self, days: float) -> None:
        self._days += days
        before = self._spread**2
        seen = min((self._mean[-1] / self._weather_factor) ** 2 + self._covariance[-1, -1], 9 * before)
        weight = days / min(_PRIOR_DAYS + self._days, _SPREAD_DAYS)
        self._spread = max(math.sqrt(before + weight * (seen - before)), _LEAST_SPREAD)
