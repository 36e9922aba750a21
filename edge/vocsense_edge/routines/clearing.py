"""Decides when calibration gas has left a sensor, however its routine ended."""

import math
from collections import deque


class Clearing:
    """Is given the signal after a routine, until it is back at the ambient level or has levelled off.

    `gas_mv` is the highest signal in the last gas. `zero_air_mv` is given where that gas was zero air.
    """

    def __init__(
        self,
        ambient_mv: float | None,
        gas_mv: float,
        zero_air_mv: float | None,
        margin_mv: float,
        clear_s: float,
        now: float,
    ) -> None:
        self.since = now
        self._ambient_mv, self._gas_mv = ambient_mv, gas_mv
        self._margin_mv, self._clear_s = margin_mv, clear_s
        self._floor_mv = -math.inf
        if zero_air_mv is not None and ambient_mv is not None:
            # Zero air has cleared once the signal rises, unless it rises as far as span gas would take it.
            self._gas_mv = max(gas_mv, ambient_mv + 20 * margin_mv)
            if ambient_mv > zero_air_mv + 2 * margin_mv:
                self._floor_mv = zero_air_mv + margin_mv
        self._recent: deque[tuple[float, float]] = deque()

    def cleared(self, now: float, signal_mv: float) -> bool:
        if math.isnan(signal_mv):
            return False
        if now - self.since < self._clear_s:  # gas that was just let in may still be arriving
            self._gas_mv = max(self._gas_mv, signal_mv)
        self._recent.append((now, signal_mv))
        while len(self._recent) > 1 and now - self._recent[1][0] >= self._clear_s:
            self._recent.popleft()
        signals = [mv for _, mv in self._recent]
        if now - self._recent[0][0] < self._clear_s or min(signals) < self._floor_mv:
            return False
        if self._ambient_mv is None:
            return True
        # The air itself may have risen meanwhile: well below the gas and no longer falling will do.
        # The fall is judged against what is left, as gas can take many minutes to seep out of a cap.
        falling = signals[0] - signal_mv > max(0.02 * (signal_mv - self._ambient_mv), 0.2 * self._margin_mv)
        levelled = max(signals) < (self._ambient_mv + self._gas_mv) / 2 and not falling
        return max(signals) <= self._ambient_mv + self._margin_mv or levelled
