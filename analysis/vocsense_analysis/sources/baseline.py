"""A live baseline, detection limits and events. No row's result depends on a later row.

The baseline follows the lower quartile of the last half hour, under a ceiling: the highest level that those
lows held for 14 of the last 72 hours. A leak of 12 hours cannot lift that ceiling above clean air's values.

A real PID's zero moves far more than its noise, so the detection limit allows for what the baseline misses:
the zero's change within half an hour, and a rise past the ceiling by no more than its usual swing.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from vocsense_analysis.sources.series import Floats, Series, Times
from vocsense_core.times import DAY_S, HOUR_S

HISTORY_S = 72 * HOUR_S  # what a caller should load ahead of the period that it asks about
_LOW_WINDOW_S = 1800
_HELD_HOURS = 14
_YOUNG_HOURS = 36
_CREEP_S = 3 * HOUR_S
_EVENT_GAP_S = 900
_STEP_TO_SD = 1 / 0.954  # the median size of a step between normal samples is 0.954 of their deviation
_MEDIAN_TO_SD = 1.483


@dataclass(frozen=True, slots=True)
class Corrected:
    series: Series
    baseline: Floats
    limit: Floats  # the detection limit; NaN until there is a spread to take it from

    @property
    def excess(self) -> Floats:
        return self.series.value - self.baseline

    def since(self, start_s: float) -> Corrected:
        rows = self.series.time_s >= start_s
        return Corrected(self.series[rows], self.baseline[rows], self.limit[rows])


@dataclass(frozen=True, slots=True)
class Event:
    start_s: int
    end_s: int
    peak: float  # the highest row's excess over the baseline
    direction: float  # of the wind in that row


def correct(series: Series) -> Corrected:
    limit = detection_limit(series)
    baseline, doubtful = _baseline(series, limit)
    return Corrected(series, baseline, limit + doubtful)


def detection_limit(series: Series) -> Floats:
    """Three times the larger of two median deviations of a day up to each row.

    One is of the row's minutes (EPA SOP 4380-3). The other is of the change over the baseline's half hour.
    A plume that comes and goes would raise that, so it is held to twice the calmest of the last three days.
    """
    steps = _STEP_TO_SD * np.abs(np.diff(series.value, prepend=np.nan))
    fine = series.step_s < HOUR_S
    limit = np.full(len(fine), np.nan)
    # An hourly row has no spread of its own, and its steps must not mix with the spread of minutes.
    for rows, spread in ((fine, series.spread), (~fine, steps)):
        limit[rows] = 3 * _trailing(series.time_s[rows], spread[rows], DAY_S).median().to_numpy()
    time_s, value = series.time_s[fine], series.value[fine]
    change = np.abs(value - value[time_s.searchsorted(time_s - _LOW_WINDOW_S)])
    usual = _trailing(time_s, change, DAY_S).median().to_numpy()
    known = np.where(time_s - time_s[:1] >= DAY_S / 4, usual, np.nan)
    calmest = _trailing(time_s, known, HISTORY_S).min().to_numpy()
    limit[fine] = np.maximum(limit[fine], 3 * _MEDIAN_TO_SD * np.fmin(usual, 2 * calmest))
    return limit


def _trailing(time_s: Times, values: Floats, span_s: int) -> pd.api.typing.Rolling:
    return pd.Series(values, time_s.astype("datetime64[s]")).rolling(f"{span_s}s")


def _baseline(series: Series, limit: Floats) -> tuple[Floats, Floats]:
    """The baseline, and how much of the rise past its ceiling may be the zero's."""
    time_s = series.time_s
    if not len(time_s):
        return np.empty(0), np.empty(0)
    low = np.where(
        series.step_s < HOUR_S,
        _trailing(time_s, series.value, _LOW_WINDOW_S).quantile(0.25, "lower"),
        _trailing(time_s, series.value, 6 * HOUR_S).min(),
    )
    hour = time_s // HOUR_S - time_s[0] // HOUR_S
    held, hours_known = _held(hour, low)
    # Judged from the lower half too, which a long leak leaves alone.
    lows = _trailing(time_s, low, HISTORY_S)
    lower_half = (lows.median() - lows.quantile(_HELD_HOURS * HOUR_S / HISTORY_S)).to_numpy()
    swing = np.clip(held + _held(hour, -low)[0], 0, 2 * lower_half)
    # A new box has no such history. Its ceiling creeps up from its lowest value by a limit in three hours.
    allowance = np.cumsum(np.nan_to_num(limit) * series.step_s / _CREEP_S)
    creep = np.minimum.accumulate(low - allowance) + allowance
    baseline = np.minimum(low, np.where(hours_known < _YOUNG_HOURS, np.fmax(held, creep), held))
    return baseline, np.minimum(low - baseline, swing)


def _held(hour: Times, low: Floats) -> tuple[Floats, Times]:
    """For each row, the 14th highest of the preceding hours' highest lows, and how many hours are known."""
    span = HISTORY_S // HOUR_S
    highest = np.full(hour[-1] + span + 1, -np.inf)
    np.maximum.at(highest, hour + span, low)
    before = np.lib.stride_tricks.sliding_window_view(highest[:-1], span)
    held = np.partition(before, -_HELD_HOURS, axis=1)[:, -_HELD_HOURS]
    return held[hour], np.isfinite(before).sum(axis=1)[hour]


def events(corrected: Corrected) -> list[Event]:
    """Runs of rows above the detection limit; a lull of a quarter of an hour does not end one."""
    series, excess = corrected.series, corrected.excess
    above = np.flatnonzero(excess > corrected.limit)
    ends = series.time_s + series.step_s
    breaks = np.flatnonzero(series.time_s[above[1:]] - ends[above[:-1]] > _EVENT_GAP_S) + 1
    found = []
    for rows in np.split(above, breaks) if len(above) else []:
        top = rows[excess[rows].argmax()]
        start, end = int(series.time_s[rows[0]]), int(ends[rows[-1]])
        found.append(Event(start, end, float(excess[top]), float(series.wind.direction[top])))
    return found
