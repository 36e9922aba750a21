"""Leaks through time: when one opens, is revised and ends. The latest estimates are the only state."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from vocsense_analysis.leaks import dispersion
from vocsense_analysis.leaks.estimate import Estimate, Plume, Range
from vocsense_analysis.leaks.fit import Fit, fit
from vocsense_analysis.leaks.layout import Layout
from vocsense_analysis.leaks.rises import SPAN_S, Rises, sustained
from vocsense_analysis.sources.series import Floats
from vocsense_core.times import DAY_S, HOUR_S, MINUTE_S

WINDOW_S = DAY_S  # of a leak's latest rows, which are fitted
_LOOK_S = 5 * MINUTE_S  # between looks at an open leak
_SOONEST_S, _LATEST_S = 2 * MINUTE_S, 30 * MINUTE_S  # between revisions
_OLDER = 0.2  # a leak is revised when it is so much older
_MISSED_S = 15 * MINUTE_S  # of clean air where it should have shown: then it has stopped
_UNSEEN_S = 6 * HOUR_S  # after which it is given up, with its end not known
_WIDER = 1.8  # than the fitted plume: a rise within that may be the leak's
_CLEARLY = 3  # times the detection limit
_BETTER = 0.75  # of one source's misfit: two must come under it

type Mask = NDArray[np.bool_]


def follow(
    layout: Layout,
    found: Rises,
    known: Sequence[Estimate] = (),
    since_s: float = 0,
    numbers: Iterator[int] | None = None,
) -> Iterator[Estimate]:
    """Each estimate as it is issued, from the rows that start at or after `since_s`.

    `known` are the latest estimates of the leaks that were open then. `numbers` are for new leaks.
    """
    air, leaks = found.rows.air, {leak.leak: leak for leak in known if leak.end_s is None}
    numbers = numbers or itertools.count(max((leak.leak for leak in known), default=0) + 1)
    rising = (sustained(found.excess, found.limit, air.step_s) & found.above).any(axis=1)
    for row in range(air.time_s.searchsorted(since_s), len(air.time_s)):
        now_s = int(air.time_s[row]) + air.step_s
        looking = now_s % _LOOK_S < air.step_s or any(_is_due(leak, now_s) for leak in leaks.values())
        if looking if leaks else rising[row]:
            recent = found[max(row + 1 - WINDOW_S // air.step_s, 0) : row + 1]
            for estimate in _Look(layout, recent, list(leaks.values())).news(numbers):
                leaks[estimate.leak] = estimate
                if estimate.end_s is not None:
                    del leaks[estimate.leak]
                yield estimate


def _is_due(leak: Estimate, now_s: int) -> bool:
    return now_s - leak.issued_s >= min(max(_OLDER * (leak.issued_s - leak.start_s), _SOONEST_S), _LATEST_S)


class _Look:
    """At the open leaks, after the last of the rows."""

    def __init__(self, layout: Layout, found: Rises, leaks: list[Estimate]) -> None:
        air = found.rows.air
        self._now_s, self._step_s = int(air.time_s[-1]) + air.step_s, air.step_s
        first_s = min((leak.start_s for leak in leaks), default=self._now_s) - 2 * SPAN_S
        self._layout, self._found, self._leaks = layout, found[air.time_s.searchsorted(first_s) :], leaks
        self._time_s = self._found.rows.air.time_s
        self._reaches = {leak.leak: self._reach(leak) for leak in leaks}

    def news(self, numbers: Iterator[int]) -> Iterator[Estimate]:
        stray = self._without(self._leaks)
        start_s = self._start_of(stray)
        if start_s is not None:
            part = self._fitted(stray, start_s)
            if self._is_another(part, start_s):
                new = self._estimate(next(numbers), start_s, part, stray)
                self._leaks, start_s = [*self._leaks, new], None
                self._reaches[new.leak] = self._reach(new)
                yield new
        for leak in self._leaks:
            if leak.issued_s < self._now_s and (revised := self._revised(leak, start_s is not None)):
                yield revised

    def _revised(self, leak: Estimate, at_once: bool) -> Estimate | None:
        own = self._without([other for other in self._leaks if other is not leak])
        seen = own.above & self._reaches[leak.leak] & (self._time_s >= leak.seen_s)[:, None]
        seen_s = max(self._last_s(seen), leak.seen_s)
        ending = None if at_once else self._ending(leak, own, seen_s)
        worse = np.max(own.excess[seen], initial=0) > 2 * leak.peak
        if not (ending or at_once or worse or _is_due(leak, self._now_s)):
            return None
        if at_once or seen_s > leak.seen_s:
            until_s = self._now_s if at_once else seen_s
            part = self._fitted(own, leak.start_s, until_s)
            leak = self._estimate(leak.leak, leak.start_s, part, own, leak)
        end_s, measured = ending or (None, False)
        mass = _mass(leak.rate, leak.start_s, end_s or self._now_s)
        return replace(leak, issued_s=self._now_s, end_s=end_s, end_measured=measured, mass=mass)

    def _ending(self, leak: Estimate, own: Rises, seen_s: int) -> tuple[int, bool] | None:
        """Its end, and whether that was measured."""
        if self._now_s - seen_s < SPAN_S:
            return None
        missed = self._time_s[self._should_show(leak, own) & (self._time_s >= seen_s)]
        if len(missed) * self._step_s >= max(_MISSED_S, 4 * self._step_s):
            return seen_s, bool(missed[0] - seen_s <= SPAN_S)
        return (seen_s, False) if self._now_s - seen_s >= _UNSEEN_S else None

    def _should_show(self, leak: Estimate, own: Rises) -> Mask:
        """The rows in which a working box lay in its plume."""
        air, working = own.rows.air, np.isfinite(own.excess)
        if leak.plume:
            return (working & (self._modelled(leak.plume) > _CLEARLY * own.limit)).any(axis=1) & air.is_moving
        working = working[:, self._columns(leak)].any(axis=1)
        if leak.bearing is None:
            return working & (self._time_s >= leak.seen_s + SPAN_S)
        return working & air.is_moving & (np.abs(dispersion.turned(air.wind.direction - leak.bearing)) < 20)

    def _reach(self, leak: Estimate) -> Mask:
        """Where a rise may be this leak's."""
        if leak.plume is None:
            return np.ones(self._found.excess.shape, bool)
        wide = self._modelled(replace(leak.plume, spread=leak.plume.spread * _WIDER))
        unknown = ~self._found.rows.air.is_moving[:, None] & np.isin(self._layout.names, leak.boxes)
        return (unknown | (wide > 0.1 * np.fmax(self._found.limit, self._found.excess))) & (
            self._time_s >= leak.start_s
        )[:, None]

    def _without(self, leaks: list[Estimate]) -> Rises:
        """The rises, less those that may be these leaks'."""
        theirs = np.any([self._reaches[leak.leak] for leak in leaks], axis=0)
        return replace(self._found, excess=np.where(theirs, np.nan, self._found.excess))

    def _start_of(self, stray: Rises) -> int | None:
        """Of rises that amount to a leak, and have gone on since the last estimate."""
        fresh = self._time_s >= max((leak.issued_s for leak in self._leaks), default=self._time_s[-1])
        boxes = (sustained(stray.excess, stray.limit, self._step_s) & stray.above)[fresh].any(axis=0)
        times = self._time_s[stray.above[:, boxes].any(axis=1)]
        return int(times[np.diff(times, prepend=0) > SPAN_S][-1]) if len(times) else None

    def _is_another(self, part: Fit, start_s: int) -> bool:
        """Whether a second source explains the rises much better than moving one of the first does."""
        if not self._leaks:
            return True
        if not (part.plume and part.place):
            return False
        sources = [self._modelled(leak.plume, leak.start_s) for leak in self._leaks if leak.plume]
        apart = self._misfit(sum(sources) + self._modelled(part.plume, start_s))
        for leak, source in zip(self._leaks, sources, strict=True):
            others = [other for other in self._leaks if other is not leak]
            moved = self._fitted(self._without(others), leak.start_s).plume
            together = sum(sources) - source + (self._modelled(moved, leak.start_s) if moved else 0)
            if apart > _BETTER * self._misfit(together):
                return False
        return True

    def _misfit(self, modelled: Floats) -> float:
        found, moving = self._found, self._found.rows.air.is_moving
        roots = np.sqrt(np.maximum([found.excess - found.limit / 2, modelled - found.limit / 2], 0))[
            :, moving
        ]
        return float(np.nansum((roots[0] - roots[1]) ** 2))

    def _modelled(self, plume: Plume, start_s: int = 0) -> Floats:
        layout, rows = self._layout, self._found.rows
        ug_m3 = dispersion.predicted(rows.air, plume, layout.projection, layout.points, layout.heights)
        return np.nan_to_num(ug_m3) * ((self._time_s >= start_s) / rows.ug_m3)[:, None]

    def _fitted(self, found: Rises, start_s: int, end_s: float = np.inf) -> Fit:
        return fit(self._layout, found, slice(*self._time_s.searchsorted([start_s, end_s])))

    def _estimate(
        self, number: int, start_s: int, part: Fit, own: Rises, before: Estimate | None = None
    ) -> Estimate:
        seen = own.above & (self._time_s >= start_s)[:, None]
        rises = np.where(seen, own.excess, 0)
        sums = rises.sum(axis=0)
        boxes = [self._layout.names[box] for box in np.argsort(-sums) if sums[box] > 0.02 * sums.max()]
        leak = Estimate(
            leak=number,
            issued_s=self._now_s,
            start_s=start_s,
            seen_s=before.seen_s if before else start_s,
            boxes=boxes or (before.boxes if before else []),
            peak=max(float(rises.max()), before.peak if before else 0),
            bearing=part.bearing,
            place=part.place,
            rate=part.rate,
            mass=_mass(part.rate, start_s, self._now_s),
            plume=part.plume,
            doubt=part.doubt,
        )
        return replace(leak, seen_s=max(leak.seen_s, self._last_s(seen & self._reach(leak))))

    def _last_s(self, seen: Mask) -> int:
        return int(np.max(self._time_s[seen.any(axis=1)] + self._step_s, initial=0))

    def _columns(self, leak: Estimate) -> Mask:
        return np.isin(self._layout.names, leak.boxes[:1])


def _mass(rate: Range | None, start_s: int, end_s: int) -> Range | None:
    hours = (end_s - start_s) / HOUR_S
    return rate and Range(rate.best * hours, rate.lower90 * hours, rate.upper90 * hours)
