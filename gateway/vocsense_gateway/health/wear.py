"""Sensitivity over time: how far a lamp or cell has worn, and when its next check is due."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vocsense_core.records import Routine
from vocsense_core.times import DAY_MS
from vocsense_gateway.health.checks import by_sensor
from vocsense_gateway.store.records import Stored
from vocsense_gateway.store.store import Store

WORN_OUT = 0.5  # of the first sensitivity
_MONTH_MS = 30 * DAY_MS
_SHORTEST_TREND_MS = 14 * DAY_MS
_FARTHEST_MONTHS = 60


@dataclass(frozen=True, slots=True)
class Point:
    time_ms: int
    routine: str
    sensitivity: float  # mV per ppb
    share: float  # of the first since the lamp or sensor was new


@dataclass(frozen=True, slots=True)
class Wear:
    quantity: str
    sensor: str
    points: list[Point]  # since the last replacement
    share_left: float | None
    per_month: float | None  # the trend, as a share: -0.02 is a loss of 2 % a month
    worn_out_ms: int | None  # when the trend reaches `WORN_OUT`
    last_pass_ms: int | None
    next_due_ms: int | None


def wear(store: Store, box: str) -> list[Wear]:
    return [wear_of(history) for _, history in sorted(by_sensor(store.records.find(Routine, box)).items())]


def wear_of(history: Sequence[Stored[Routine]]) -> Wear:
    """From one sensor's routines, in order of time."""
    last = history[-1].record
    new = [i for i, f in enumerate(history) if f.record.kind == "replace" or f.record.sensor != last.sensor]
    history = history[new[-1] :] if new else history
    history = [f for f in history if f.record.sensor == last.sensor]
    # A refused span was probably the wrong cylinder, but a failed check is just what wear looks like.
    measured = [
        (f.time_ms, f.record.id, f.record.sensitivity_mv_per_ppb)
        for f in history
        if f.record.sensitivity_mv_per_ppb and f.record.outcome in ("passed", "failed")
    ]
    points = [Point(time_ms, routine, value, value / measured[0][2]) for time_ms, routine, value in measured]
    per_month, worn_out_ms = _trend([point for point in points if point.share > 0])
    passes = [f.time_ms for f in history if f.record.outcome == "passed" and f.record.kind != "zero"]
    dues = [f.record.next_due_ms for f in history if f.record.next_due_ms]
    return Wear(
        last.quantity,
        last.sensor,
        points,
        points[-1].share if points else None,
        per_month,
        worn_out_ms,
        passes[-1] if passes else None,
        dues[-1] if dues else None,
    )


def _trend(points: list[Point]) -> tuple[float | None, int | None]:
    """A lamp's window fouls by a share of what is left, so the line is fitted to logarithms."""
    if not points or points[-1].time_ms - points[0].time_ms < _SHORTEST_TREND_MS:
        return None, None
    months = [(point.time_ms - points[-1].time_ms) / _MONTH_MS for point in points]
    slope, now = np.polyfit(months, np.log([point.share for point in points]), 1)
    left = (np.log(WORN_OUT) - now) / slope if slope < 0 else np.inf
    worn_out_ms = points[-1].time_ms + round(left * _MONTH_MS) if left < _FARTHEST_MONTHS else None
    return float(np.expm1(slope)), worn_out_ms
