"""How a simulated PID's zero moves, fitted to a real ppb-range PID over a winter month (docs/figures.md).

Sizes are in detection limits. That other models move in proportion is a guess.
"""

import math
import random

import numpy as np

from vocsense_core.times import DAY_S, HOUR_S
from vocsense_core.zero import dampness
from vocsense_hardware.clock import Floats

_PER_DEGREE, _AT_SATURATION = 2.1, -40.0
_BETWEEN_UNITS = 0.25  # the deviation of both, as a share: a guess, as only one unit was recorded
_EXCURSION, _EXCURSION_S, _IN_DAMP = 8.0, 4 * HOUR_S, 2.5
_DRIFT, _DRIFT_S = 7.0, 10 * DAY_S
_LAG_S = 900.0


class ZeroDrift:
    """0 for a new sensor in dry air at 20 °C. It starts settled in its first weather."""

    def __init__(self, seed: int) -> None:
        self._rng = random.Random(seed)
        self._per_degree = _PER_DEGREE * self._rng.gauss(1, _BETWEEN_UNITS)
        self._at_saturation = _AT_SATURATION * self._rng.gauss(1, _BETWEEN_UNITS)
        self._excursion = self._drift = self._level = 0.0
        self._last_s: float | None = None

    def at(self, time_s: float, temperature: float, humidity: float) -> float:
        elapsed_s = 0.0 if self._last_s is None else time_s - self._last_s
        if elapsed_s < 0:
            return self._level
        self._excursion = self._wandered(self._excursion, elapsed_s / _EXCURSION_S)
        self._drift = self._wandered(self._drift, elapsed_s / _DRIFT_S)
        damp = dampness(humidity)
        target = (
            self._per_degree * (temperature - 20)
            + self._at_saturation * damp
            + _EXCURSION * (1 + _IN_DAMP * damp) * self._excursion
            + _DRIFT * self._drift
        )
        kept = 0.0 if self._last_s is None else math.exp(-elapsed_s / _LAG_S)
        self._level, self._last_s = target + kept * (self._level - target), time_s
        return self._level

    def _wandered(self, value: float, memories: float) -> float:
        kept = math.exp(-memories)
        return kept * value + math.sqrt(1 - kept * kept) * self._rng.gauss()


def zero_since_first(seed: int, times_s: Floats, temperature: Floats, humidity: Floats) -> Floats:
    """The zero of a PID that was zeroed at the first of these times."""
    at = ZeroDrift(seed).at
    levels = np.array(list(map(at, times_s.tolist(), temperature.tolist(), humidity.tolist(), strict=True)))
    return levels - levels[:1]
