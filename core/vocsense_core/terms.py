"""The terms that a calibrator sees: its inputs, their recent past, and the time of day.

The past is kept on the clock intervals that the model was trained on, and takes in an interval only when it
is over. So the terms of rows 10 s apart average to the terms of their hourly mean, as training had them.
"""

from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec import field
from numpy.typing import NDArray

from vocsense_core.times import DAY_S

Floats = NDArray[np.float64]

_PRIOR_WEIGHT = 0.01  # of the fallback value in a memory, against 1 for a past without gaps


class Clock(msgspec.Struct, frozen=True, kw_only=True):
    """A model's averaging interval, and which memory and time-of-day terms it takes."""

    interval_s: float  # the training rows were means over this long
    phase_s: float = 0.0  # where intervals start, for zones that are not a whole hour from UTC
    memories_s: tuple[float, ...] = ()  # time constants of exponential means of each input, shortest first
    harmonics: int = 0  # of the UTC day

    def interval(self, times_s: Floats) -> Floats:
        return np.floor((times_s - self.phase_s) / self.interval_s)

    def start_s(self, intervals: Floats) -> Floats:
        return intervals * self.interval_s + self.phase_s


class TermState(msgspec.Struct, kw_only=True):
    """Part of a run's snapshot. Each list holds sums for the inputs, then their weights."""

    interval: float = field(name="interval")
    current: list[float] = field(name="current")
    memories: list[list[float]] = field(name="memories")  # up to the start of `interval`


class TermBuilder:
    """`centre` stands in for an input that is missing, and `limits` bound what is remembered of each."""

    def __init__(self, clock: Clock, centre: Floats, limits: Floats, past: TermState | None = None) -> None:
        self._clock, self._centre, self._limits, self.past = clock, centre, limits, past

    def terms(self, times_s: Floats, inputs: Floats) -> Floats:
        """A row of terms, without NaN, for each row of inputs. Time must not run backwards."""
        clock, known = self._clock, np.isfinite(inputs)
        intervals = clock.interval(times_s)
        memories = self._memory_sums(intervals, inputs, known) if clock.memories_s else []
        # A missing input is filled from its longest memory, which decays to the centre.
        filled = np.where(known, inputs, _mean(memories[-1], self._centre) if memories else self._centre)
        # An empty memory takes the current value.
        columns = [filled, *(_mean(sums, filled.clip(*self._limits)) for sums in memories)]
        if clock.harmonics:
            middle = clock.start_s(intervals + 0.5) % DAY_S
            angles = np.outer(middle, np.arange(1, clock.harmonics + 1) * (2 * np.pi / DAY_S))
            columns += [np.sin(angles), np.cos(angles)]
        return np.hstack(columns)

    def _memory_sums(self, intervals: Floats, inputs: Floats, known: NDArray[np.bool_]) -> list[Floats]:
        """For each memory and row, the weighted sums and the weights of the intervals before the row's."""
        width = inputs.shape[1]
        past = self.past
        if past is None or past.interval > intervals[0]:
            empty = [0.0] * (2 * width)
            past = TermState(
                interval=intervals[0], current=empty, memories=[empty] * len(self._clock.memories_s)
            )
        intervals = np.append(past.interval, intervals)
        rows = np.vstack([past.current, np.hstack([np.where(known, inputs, 0.0), known])])
        opens = np.append(True, intervals[1:] != intervals[:-1])
        totals = np.add.reduceat(rows, np.flatnonzero(opens))
        seen = totals[:-1, width:] > 0
        means = (totals[:-1, :width] / np.maximum(totals[:-1, width:], 1)).clip(*self._limits)
        ended, distinct = np.hstack([means * seen, seen]), intervals[opens]
        memories = []
        for memory_s, before in zip(self._clock.memories_s, past.memories, strict=True):
            rate = self._clock.interval_s / memory_s
            memories.append(_decayed_sums(rate * (distinct - distinct[0]), ended * np.expm1(rate), before))
        self.past = TermState(
            interval=float(distinct[-1]),
            current=totals[-1].tolist(),
            memories=[sums[-1].tolist() for sums in memories],
        )
        place = np.cumsum(opens)[1:] - 1
        return [sums[place] for sums in memories]


def _mean(sums: Floats, prior: Floats) -> Floats:
    width = sums.shape[1] // 2
    return (sums[:, :width] + _PRIOR_WEIGHT * prior) / (sums[:, width:] + _PRIOR_WEIGHT)


def _decayed_sums(ages: Floats, added: Floats, first: Sequence[float]) -> Floats:
    """`out[0] = first` and `out[i + 1] = (out[i] + added[i]) * exp(ages[i] - ages[i + 1])`."""
    out = np.empty((len(ages), len(first)))
    out[0] = first
    start = 0
    while start < len(ages) - 1:
        # A cumulative sum on a growing scale, in stretches short enough for the scale not to overflow.
        stop = min(int(np.searchsorted(ages, ages[start] + 500)), len(ages) - 1)
        since = (ages[start : stop + 1] - ages[start])[:, None]
        sums = out[start] + np.cumsum(added[start:stop] * np.exp(since[:-1]), axis=0)
        out[start + 1 : stop + 1] = sums * np.exp(-since[1:])
        start = stop
    return out
