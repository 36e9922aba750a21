"""Reduces a series to what a chart can show, keeping every peak, trough and flag."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vocsense_core import averaging
from vocsense_core.flags import Flag
from vocsense_core.times import DAY_MS, DAY_S, HOUR_MS

_STEPS_S = (1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400)


class Points(NamedTuple):
    """Intervals of any lengths. A value that is left out of the means is NaN in all but `excluded`."""

    time_ms: NDArray[np.int64]
    length_ms: NDArray[np.int64]
    mean: NDArray[np.float64]
    minimum: NDArray[np.float64]
    peak: NDArray[np.float64]
    uncertainty: NDArray[np.float64]
    completeness: NDArray[np.float64]
    excluded: NDArray[np.float64]
    flags: NDArray[np.int64]
    left_out: NDArray[np.int64]
    speed: NDArray[np.float64]  # of the wind, which weights its direction

    def take(self, rows: NDArray[Any]) -> Points:
        return Points(*(column[rows] for column in self))


def points_of(time_ms: Any, length_ms: Any, mean: Any, **given: Any) -> Points:
    """Points whose other columns, unless given, are those of plain, unflagged values."""
    columns = {
        "time_ms": time_ms,
        "length_ms": length_ms,
        **dict.fromkeys(["mean", "minimum", "peak"], mean),
        **dict.fromkeys(["uncertainty", "excluded", "speed"], np.nan),
        "completeness": np.isfinite(mean),
        **dict.fromkeys(["flags", "left_out"], Flag(0)),
        **given,
    }
    whole = {"time_ms", "length_ms", "flags", "left_out"}
    arrays: dict[str, Any] = {
        name: np.broadcast_to(np.asarray(column, np.int64 if name in whole else np.float64), len(time_ms))
        for name, column in columns.items()
    }
    return Points(**arrays)


def joined(parts: Sequence[Points]) -> Points:
    every = Points(*map(np.concatenate, zip(points_of([], 0, []), *parts, strict=True)))
    return every.take(np.argsort(every.time_ms, kind="stable"))


def filled(fine: Points, coarse: Points) -> Points:
    """`fine`, with `coarse` in the hours where it has nothing: imported ones, or those past retention."""
    return joined([fine, coarse.take(~np.isin(coarse.time_ms // HOUR_MS, fine.time_ms // HOUR_MS))])


def step_ms(span_ms: int, most: int) -> int:
    """The shortest round step that covers the span in `most` points."""
    days = -(-span_ms // (most * DAY_MS))
    return 1000 * next((step for step in _STEPS_S if step * 1000 * most >= span_ms), days * DAY_S)


def downsampled(points: Points, step: int, quantity: str = "") -> Points:
    """A point for each step that has any, averaged as the store does."""
    if not len(points.time_ms):
        return points
    spans, names = averaging.empty(points.time_ms, 2), [quantity, averaging.SPEED]
    spans.covered_ms[:, 0] = np.where(np.isfinite(points.mean), points.length_ms * points.completeness, 0)
    spans.mean[:, 1] = points.speed
    for name in ("mean", "minimum", "peak", "uncertainty", "flags", "left_out"):
        getattr(spans, name)[:, 0] = getattr(points, name)
    averaging.weigh_directions(spans, names)
    combined = averaging.combine(spans, step, names)
    first = np.searchsorted(points.time_ms, combined.time_ms)
    start, mean = points.time_ms[first], combined.mean[:, 0]
    length = np.maximum.reduceat(points.time_ms + points.length_ms, first) - start
    return points_of(
        start,
        length,
        mean,
        minimum=np.fmin(combined.minimum[:, 0], mean),
        peak=np.fmax(combined.peak[:, 0], mean),
        completeness=np.minimum(combined.covered_ms[:, 0] / length, 1),
        excluded=np.fmax.reduceat(points.excluded, first),
        **{name: getattr(combined, name)[:, 0] for name in ("uncertainty", "flags", "left_out")},
    )
