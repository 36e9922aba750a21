"""The one rule for means, in the store, in training and on charts.

Whatever is averaged first becomes `Spans`: rows that each cover some time. Flags take rows out, rows that
overlap share their time, and `combine` weights each by what it covers. Its result is `Spans` again, so
readings make minutes and minutes make hours. A mean stands where `COMPLETE` of its interval is covered.
Wind direction is the direction of the mean vector, weighted by speed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vocsense_core.flags import Flag, Use, barred_from
from vocsense_core.times import HOUR_MS

COMPLETE = 0.75  # of an interval's time, for its mean to stand
DIRECTION, SPEED = "wind_direction", "wind_speed"
_CALM_M_S = 0.01  # so that a vane still has a mean direction in still air
_KNOWN_FLAGS = np.uint32(sum(Flag))

Floats = NDArray[np.float64]
Masks = NDArray[np.uint32]


@dataclass(slots=True)
class Spans:
    """A row for each span of time, be it a reading, a minute or an hour, and a column for each quantity."""

    time_ms: NDArray[np.int64]
    covered_ms: Floats  # the time that counts; where it is 0, the next five are NaN
    mean: Floats
    minimum: Floats
    peak: Floats
    uncertainty: Floats
    strength: Floats  # for a direction, the length of its mean vector
    flags: Masks  # of what counted
    left_out: Masks  # of what did not
    calibrations: Masks  # of what counted: a bit for each id, in a list that the caller keeps

    def arrays(self) -> list[NDArray[Any]]:
        return [getattr(self, field.name) for field in fields(self)]

    def rows(self, chosen: NDArray[Any]) -> Spans:
        return Spans(*(array[chosen] for array in self.arrays()))

    def add_flags(self, flags: Masks) -> None:
        """Flags that bar a span from means take it out."""
        flags = self.flags | flags & _KNOWN_FLAGS
        out = (flags & barred_from(Use.MEANS) != 0) | (self.covered_ms == 0)
        self.left_out |= np.where(out, flags, 0)
        self.flags = np.where(out, 0, flags)
        self.calibrations[out] = self.covered_ms[out] = 0
        for numbers in (self.mean, self.minimum, self.peak, self.uncertainty, self.strength):
            numbers[out] = np.nan


def empty(time_ms: NDArray[np.int64], columns: int) -> Spans:
    shape = (len(time_ms), columns)
    numbers, masks = np.full((5, *shape), np.nan), np.zeros((3, *shape), np.uint32)
    return Spans(time_ms, np.zeros(shape), *numbers, *masks)


def concatenate(parts: Sequence[Spans]) -> Spans:
    """In order of time."""
    spans = parts[0]
    if len(parts) > 1:
        spans = Spans(*map(np.concatenate, zip(*(part.arrays() for part in parts), strict=True)))
    in_order = (spans.time_ms[1:] >= spans.time_ms[:-1]).all()
    return spans if in_order else spans.rows(np.argsort(spans.time_ms, kind="stable"))


def wind_vector(direction: ArrayLike, speed: ArrayLike = np.nan) -> NDArray[np.complex128]:
    """As long as the speed, or of length 1 without one. Sum or average these, then take `direction_of`."""
    return _vector_length(speed) * np.exp(1j * np.radians(np.asarray(direction, float)))


def direction_of(vector: ArrayLike) -> Floats:
    # Rounded, so that north is 0 and never 359.999...
    return np.round(np.angle(np.asarray(vector), deg=True) % 360, 6) % 360


def _vector_length(speed: ArrayLike) -> Floats:
    speed = np.asarray(speed)
    return np.where(np.isnan(speed), 1.0, np.fmax(speed, _CALM_M_S))


def weigh_directions(spans: Spans, names: Sequence[str]) -> None:
    """For rows as they were measured. Those from `combine` have their strength already."""
    if DIRECTION in names:
        speed = spans.mean[:, names.index(SPEED)] if SPEED in names else np.nan
        spans.strength[:, names.index(DIRECTION)] = _vector_length(speed)


def share_overlaps(spans: Spans) -> None:
    """Readings that cover the same time, as from two copies of a card, share it and do not count it twice."""
    starts = spans.time_ms - spans.time_ms[0]
    if (starts[:-1] + spans.covered_ms[:-1].max(axis=1) <= starts[1:]).all():
        return
    for covered_ms in spans.covered_ms.T:
        rows = np.flatnonzero(covered_ms)
        edges, places = np.unique(np.r_[starts[rows], starts[rows] + covered_ms[rows]], return_inverse=True)
        opens, closes = np.split(places, 2)
        overlapping = np.cumsum(
            np.bincount(opens, minlength=len(edges)) - np.bincount(closes, minlength=len(edges))
        )
        shares = np.r_[0.0, np.cumsum(np.diff(edges) / np.maximum(overlapping[:-1], 1))]
        covered_ms[rows] = shares[closes] - shares[opens]


def combine(spans: Spans, interval_ms: int, names: Sequence[str]) -> Spans:
    """Spans in order of time, each counted in the interval in which it starts."""
    labels = spans.time_ms - spans.time_ms % interval_ms
    changes = np.concatenate([[True], labels[1:] != labels[:-1]])
    starts = np.flatnonzero(changes)
    covered_ms = np.add.reduceat(spans.covered_ms, starts)
    shares = spans.covered_ms / np.where(covered_ms > 0, covered_ms, 1)[np.cumsum(changes) - 1]

    def average(values: Floats, shares: Floats = shares) -> Floats:
        known = np.isfinite(values)
        total = np.add.reduceat(shares * known, starts)
        return np.add.reduceat(shares * np.where(known, values, 0), starts) / np.where(total, total, np.nan)

    combined = Spans(
        labels[starts],
        covered_ms,
        average(spans.mean),
        np.fmin.reduceat(spans.minimum, starts),
        np.fmax.reduceat(spans.peak, starts),
        average(spans.uncertainty),  # calibration errors do not cancel, so this does not shrink with time
        np.full(covered_ms.shape, np.nan),
        *(np.bitwise_or.reduceat(m, starts) for m in (spans.flags, spans.left_out, spans.calibrations)),
    )
    if DIRECTION in names:
        i = names.index(DIRECTION)
        vectors = spans.strength[:, i] * wind_vector(spans.mean[:, i])
        vector = average(vectors.real, shares[:, i]) + 1j * average(vectors.imag, shares[:, i])
        combined.mean[:, i], combined.strength[:, i] = direction_of(vector), np.abs(vector)
        combined.minimum[:, i] = combined.peak[:, i] = np.nan
    return combined


def spacing_ms(time_ms: NDArray[np.int64]) -> int:
    """The usual step between times that are in order; an hour where there is none."""
    steps = np.diff(time_ms)
    steps = np.sort(steps[steps > 0])
    return int(steps[(len(steps) - 1) // 2]) if len(steps) else HOUR_MS


def table_spans(
    time_ms: NDArray[np.int64], values: Floats, flags: Masks, names: Sequence[str], longest_ms: int
) -> Spans:
    """A table's rows, in order of time. Each covers its column's usual spacing, up to `longest_ms`."""
    spans, known = empty(time_ms, len(names)), np.isfinite(values)
    spans.mean[:] = spans.minimum[:] = spans.peak[:] = values
    table_ms = spacing_ms(time_ms)
    for column, rows in enumerate(known.T):
        # A few scattered values say nothing about their spacing.
        own_ms = spacing_ms(time_ms[rows]) if 3 < rows.sum() < len(rows) else table_ms
        spans.covered_ms[rows, column] = min(own_ms, longest_ms)
    spans.add_flags(flags)
    weigh_directions(spans, names)
    share_overlaps(spans)
    return spans


def complete_means(spans: Spans, interval_ms: int) -> Floats:
    """Of combined spans; NaN where too little of the interval is covered."""
    return np.where(completeness(spans.covered_ms, interval_ms) >= COMPLETE, spans.mean, np.nan)


def completeness(covered_ms: Floats, interval_ms: int) -> Floats:
    # Rounded, so that shared time that adds up to 75 % is not a hair short of it.
    return np.minimum(np.round(covered_ms / interval_ms, 6), 1.0)
