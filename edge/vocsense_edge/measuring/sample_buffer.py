"""Buffers the devices' samples, and cuts them into segments of time."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from vocsense_core.averaging import DIRECTION, SPEED, direction_of, wind_vector
from vocsense_core.flags import Flag
from vocsense_hardware.clock import Floats
from vocsense_hardware.signals import Signal, Trace

_FEW = 50  # samples, below which plain Python is quicker than numpy
_SHORT_S = 5.0  # a working device can miss a segment shorter than this


class Segment(NamedTuple):
    """One signal's samples over one span of time."""

    mean: float
    low: float
    high: float
    flags: int
    samples: Floats


MISSING = Segment(math.nan, math.nan, math.nan, int(Flag.FAULT), np.empty(0))


class SampleBuffer:
    def __init__(self, signals: Mapping[str, Signal], segment_s: float) -> None:
        self._waiting: dict[str, list[Trace]] = {name: [] for name in signals}
        # A device slower than the segments keeps its last value until it is next due.
        self._hold_s = {
            name: 2 / signal.rate_hz + 1 if segment_s < max(1 / signal.rate_hz, _SHORT_S) else 0.0
            for name, signal in signals.items()
        }
        self._last: dict[str, tuple[float, Segment]] = {}

    def add(self, traces: Mapping[str, Trace]) -> None:
        for name, trace in traces.items():
            self._waiting[name].append(trace)

    def cut(self, until_s: float) -> dict[str, Segment]:
        """Every signal up to this time. Later samples wait for the next cut."""
        found = {name: self._cut(name, waiting, until_s) for name, waiting in self._waiting.items()}
        if (vane := found.get(DIRECTION, MISSING)).low < vane.high:
            found[DIRECTION] = vane._replace(mean=_mean_direction(vane, found.get(SPEED, MISSING)))
        return found

    def _cut(self, name: str, waiting: list[Trace], until_s: float) -> Segment:
        if waiting:
            trace = (
                waiting[0] if len(waiting) == 1 else Trace(*map(np.concatenate, zip(*waiting, strict=True)))
            )
            waiting.clear()
            if trace.times[-1] >= until_s:
                count = trace.times.searchsorted(until_s)
                waiting.append(Trace._make(column[count:] for column in trace))
                trace = Trace._make(column[:count] for column in trace)
            if len(trace.times):
                segment = _summary(trace)
                self._last[name] = trace.times[-1], segment
                return segment
        heard_s, segment = self._last.get(name, (-math.inf, MISSING))
        return segment if until_s - heard_s <= self._hold_s[name] else MISSING


def _summary(trace: Trace) -> Segment:
    samples = trace.values
    flags = int(np.bitwise_or.reduce(trace.flags))
    if len(samples) > _FEW:
        mean, low, high = float(samples.sum()) / len(samples), float(samples.min()), float(samples.max())
    else:
        listed = samples.tolist()
        mean, low, high = sum(listed) / len(listed), min(listed), max(listed)
    return Segment(mean, low, high, flags, samples)


def _mean_direction(vane: Segment, speed: Segment) -> float:
    """Weighted by speed where each direction has a sound speed to go with it."""
    paired = len(speed.samples) == len(vane.samples) and not speed.flags
    return float(direction_of(wind_vector(vane.samples, speed.samples if paired else math.nan).sum()))
