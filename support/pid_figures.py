"""The learnt zero on a real PID's month: against the gas chromatograph beside it, and with leaks added."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from support import ivey
from vocsense_analysis.sources.baseline import correct, events
from vocsense_analysis.sources.series import Wind, from_minutes
from vocsense_core.times import DAY_S, HOUR_S
from vocsense_core.zero import ZeroTracker, corrected_rows


class Leak(NamedTuple):
    day: float
    rise_hours: float
    hours: float
    ppb: float

    def at(self, time_s):
        age = (time_s - time_s[0] - DAY_S * self.day) / HOUR_S
        return self.ppb * np.clip(age / self.rise_hours, 0, 1) * (age < self.hours)


LEAKS = {
    "200 ppb for three days": Leak(6.3, 0.02, 72, 200),
    "60 ppb for six hours": Leak(12.7, 0.02, 6, 60),
    "a 30-hour ramp to 500 ppb": Leak(15.2, 30, 48, 500),
}


class Log(NamedTuple):
    time_s: np.ndarray
    ppb: np.ndarray
    temperature: np.ndarray
    humidity: np.ndarray

    def corrected(self, subtract=True):
        """Values and uncertainties."""
        weather = self.temperature, self.humidity
        return corrected_rows(ZeroTracker(1.0), self.time_s, self.ppb, 0, weather, subtract=subtract)[:2]

    def without_weather(self):
        return self._replace(temperature=np.nan * self.ppb, humidity=np.nan * self.ppb)

    def kept(self, leak, values=None):
        """The share of the leak that the values show in its last quarter. `values` are those without it."""
        added = leak.at(self.time_s)
        last = (added > 0) & (self.time_s > self.time_s[0] + DAY_S * leak.day + 0.75 * HOUR_S * leak.hours)
        if not last.any():
            return np.nan
        end = np.flatnonzero(last)[-1] + 1
        leaking = Log(*(column[:end] for column in self._replace(ppb=self.ppb + added)))
        seen = leaking.corrected()[0] - (self.corrected()[0] if values is None else values)[:end]
        return seen[last[:end]].mean() / added[last].mean()


def month(data: Path) -> Log:
    table = ivey.minutes(data)
    return Log(ivey.seconds(table.index), *table[[ivey.VOC, ivey.TEMPERATURE, ivey.HUMIDITY]].to_numpy().T)


class Score(NamedTuple):
    rmse: float
    coverage: float
    uncertainty: float


def score(data: Path, time_s, values, uncertainties=0.0) -> Score:
    """Of the means over each of the chromatograph's samples."""
    gc = ivey.read(data, "gc.csv", "start", "end").dropna(subset=ivey.VOC)
    first = time_s.searchsorted(ivey.seconds(gc["start"]))
    end = time_s.searchsorted(ivey.seconds(gc["end"]), "right")
    value, width = (
        np.array([column[a:b].mean() for a, b in zip(first, end, strict=True) if b > a])
        for column in np.broadcast_arrays(values, uncertainties)
    )
    error = value - gc[ivey.VOC].to_numpy()[end > first]
    return Score(np.sqrt(np.mean(error**2)), np.mean(np.abs(error) <= width), width.mean())


def detections(time_s, values):
    """The share of five-minute means above the detection limit, and the events."""
    calm = np.full(len(time_s), np.nan)
    rows = correct(from_minutes(time_s.astype(np.int64), values, Wind(calm, calm)))
    return np.mean(rows.excess > rows.limit), events(rows)
