"""Leaks through time: when one opens, is revised and ends. The latest estimates are the only state."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from vocsense_analysis.leaks.attribution import Attribution, Mask
from vocsense_analysis.leaks.estimate import Estimate, Range
from vocsense_analysis.leaks.fit import Fit, fit
from vocsense_analysis.leaks.layout import Layout
from vocsense_analysis.leaks.rises import SPAN_S, Rises, passages, sustained, sustained_on_site
from vocsense_core.times import DAY_S, HOUR_S, MINUTE_S

WINDOW_S = DAY_S  # of a leak's latest rows, which are fitted
_LOOK_S = 5 * MINUTE_S  # between looks at the open leaks
_SOONEST_S, _LATEST_S = 2 * MINUTE_S, 30 * MINUTE_S  # between revisions
_OLDER = 0.2  # a leak is revised when it is so much older
_MISSED_S = 15 * MINUTE_S  # of clean air where it should have shown: then it has stopped
_UNSEEN_S = 6 * HOUR_S  # after which it is given up, with its end not known
_VAGUE_S = HOUR_S  # the same for one whose plume is too vague to say where it should show
_FOLLOWS = 0.35  # the share of small rises that one plume must explain
_LARGE = 4  # times the detection limit: such rises are a leak whatever the wind did
_BESIDE = 2  # and such may be a second leak, since the first one's gas is about
_SECOND_S = 20 * MINUTE_S  # of them: sooner, they are often the first leak in a turning wind
_BETTER = 0.75  # of one source's misfit: two must come under it
_UNEXPLAINED = 0.3  # of the passages: one leak seldom leaves so many
_GROWN = 3  # times its earlier rate, which chance does not give for half an hour


def follow(
    layout: Layout,
    found: Rises,
    known: Sequence[Estimate] = (),
    since_s: float = 0,
    numbers: Iterator[int] | None = None,
) -> Iterator[Estimate]:
    """Each estimate as it is issued, from the rows that start at or after `since_s`.

    `known` are the latest estimates of the leaks that were open then, and of the last dozen that had ended,
    which show how far the vanes are off. `numbers` are for new leaks.
    """
    air, leaks = found.rows.air, {leak.leak: leak for leak in known if leak.end_s is None}
    ended = [leak for leak in known if leak.end_s is not None]
    numbers = numbers or itertools.count(max((leak.leak for leak in known), default=0) + 1)
    rising = sustained_on_site(found) & passages(found.excess, found.limit)
    for row in range(air.time_s.searchsorted(since_s), len(air.time_s)):
        now_s = int(air.time_s[row]) + air.step_s
        looking = now_s % _LOOK_S < air.step_s or any(_is_due(leak, now_s) for leak in leaks.values())
        if looking if leaks else rising[row].any():
            first_s = min((leak.start_s for leak in leaks.values()), default=now_s) - 2 * SPAN_S
            recent = found[air.time_s.searchsorted(max(first_s, now_s - WINDOW_S)) : row + 1]
            for estimate in _Look(layout, recent, list(leaks.values()), ended).news(rising[row], numbers):
                leaks[estimate.leak] = estimate
                if estimate.end_s is not None:
                    ended.append(leaks.pop(estimate.leak))
                yield estimate


def _rising(found: Rises, times: float) -> Mask:
    limit = times * found.limit
    return sustained(found.excess, limit, found.rows.air.step_s) & passages(found.excess, limit)


def _is_due(leak: Estimate, now_s: int) -> bool:
    return now_s - leak.issued_s >= min(max(_OLDER * (leak.issued_s - leak.start_s), _SOONEST_S), _LATEST_S)


class _Look:
    """At the open leaks, after the last of the rows."""

    def __init__(self, layout: Layout, found: Rises, leaks: list[Estimate], ended: list[Estimate]) -> None:
        self._layout, self._leaks, self._ended = layout, leaks, ended
        self._gas = Attribution(layout, found)
        self._time_s, self._step_s = found.rows.air.time_s, found.rows.air.step_s
        self._now_s = int(self._time_s[-1]) + self._step_s

    def news(self, rising: Mask, numbers: Iterator[int]) -> Iterator[Estimate]:
        """`rising` are the boxes whose last row would open a leak, if there were no other."""
        lately = [leak for leak in self._ended if leak.seen_s > self._time_s[0]]
        stray = self._gas.stray(self._leaks + lately)
        if self._leaks or lately:
            issued_s = max((leak.issued_s for leak in self._leaks), default=self._time_s[-1])
            rising = _rising(stray, _BESIDE)[self._time_s >= issued_s].any(axis=0)
        start_s = self._start_of(stray, rising)
        if start_s is not None:
            part = self._fitted(stray, start_s)
            is_leak = part.explained >= _FOLLOWS or _rising(stray, _LARGE)[self._time_s >= start_s].any()
            if is_leak and self._is_another(part, start_s):
                blank = Estimate(
                    leak=next(numbers), issued_s=0, start_s=start_s, seen_s=start_s, boxes=[], peak=0
                )
                self._leaks, start_s = [*self._leaks, self._estimate(blank, part, stray)], None
                yield self._leaks[-1]
        for leak in self._leaks:
            if leak.issued_s < self._now_s and (revised := self._revised(leak, start_s is not None)):
                yield revised

    def _start_of(self, stray: Rises, boxes: Mask) -> int | None:
        """Of the latest run of these boxes' passages."""
        times = self._time_s[passages(stray.excess, stray.limit)[:, boxes].any(axis=1)]
        return int(times[np.diff(times, prepend=-np.inf) > SPAN_S][-1]) if len(times) else None

    def _is_another(self, part: Fit, start_s: int) -> bool:
        """Whether a source elsewhere explains the rises much better than moving a known one does."""
        if not self._leaks:
            return True
        is_clear = part.explained >= _FOLLOWS and self._now_s - start_s >= _SECOND_S
        if not is_clear or any(self._may_be(part, leak, True) for leak in self._leaks):
            return False
        gas = self._gas
        sources = [gas.modelled(leak.plume, leak.start_s) for leak in self._leaks]
        apart = gas.misfit(sum(sources) + gas.modelled(part.plume, start_s))
        for leak, source in zip(self._leaks, sources, strict=True):
            moved = self._fitted(gas.own(leak, self._leaks), leak.start_s).plume
            if apart > _BETTER * gas.misfit(sum(sources) - source + gas.modelled(moved, leak.start_s)):
                return False
        return True

    def _may_be(self, one: Fit | Estimate, other: Estimate, is_new: bool) -> bool:
        """Whether their areas touch. A wide area says little, unless a new leak lies in it."""
        if one.place is None or other.place is None:
            return False
        latitudes, longitudes = zip(
            *((p.latitude, p.longitude) for p in (one.place, other.place)), strict=True
        )
        first, second = self._layout.projection.to_metres(latitudes, longitudes)
        radii, metres = (one.place.radius, other.place.radius), float(np.hypot(*(first - second)))
        return metres < min(sum(radii), 3 * min(radii)) or (is_new and metres < other.place.radius)

    def _revised(self, leak: Estimate, at_once: bool) -> Estimate | None:
        older = (other for other in self._leaks if other.leak < leak.leak)
        if any(self._may_be(leak, other, False) for other in older):
            same = "It has turned out to be a leak that was already known."
            return replace(
                leak, issued_s=self._now_s, end_s=leak.seen_s, rate=None, mass=None, plume=None, doubt=same
            )
        own = self._gas.own(leak, self._leaks)
        seen = self._gas.sightings(leak, own) & (self._time_s >= leak.seen_s)[:, None]
        seen_s = max(self._last_s(seen), leak.seen_s)
        ending = None if at_once else self._ending(leak, own, seen_s)
        worse = np.max(own.excess[seen], initial=0) > 2 * leak.peak
        if not (ending or at_once or worse or _is_due(leak, self._now_s)):
            return None
        if ending:
            leak = replace(leak, end_s=ending[0], end_measured=ending[1])
        if not (ending or at_once or seen_s > leak.seen_s) or seen_s < self._time_s[0]:
            return replace(leak, issued_s=self._now_s, mass=self._mass(leak, leak.rate, False))
        return self._estimate(leak, self._fitted(own, leak.start_s, self._now_s if at_once else seen_s), own)

    def _ending(self, leak: Estimate, own: Rises, seen_s: int) -> tuple[int, bool] | None:
        """Its end, and whether that was measured."""
        if self._now_s - seen_s < SPAN_S:
            return None
        missed = self._time_s[self._gas.should_show(leak, own) & (self._time_s >= seen_s)]
        if len(missed) * self._step_s >= max(_MISSED_S, 4 * self._step_s):
            return seen_s, bool(missed[0] - seen_s <= SPAN_S)
        longest_s = _VAGUE_S if leak.place and not leak.rate else _UNSEEN_S
        return (seen_s, False) if self._now_s - seen_s >= longest_s else None

    def _fitted(self, found: Rises, start_s: int, end_s: float = np.inf) -> Fit:
        return fit(self._layout, found, slice(*self._time_s.searchsorted([start_s, end_s])), self._ended)

    def _estimate(self, before: Estimate, part: Fit, own: Rises) -> Estimate:
        rises = np.where(own.above & (self._time_s >= before.start_s)[:, None], own.excess, 0)
        sums = rises.sum(axis=0)
        boxes = [self._layout.names[box] for box in np.argsort(-sums) if sums[box] > 0.02 * sums.max()]
        leak = replace(
            before,
            issued_s=self._now_s,
            boxes=boxes or before.boxes,
            peak=max(float(rises.max()), before.peak),
            bearing=part.bearing,
            place=part.place,
            rate=part.rate,
            mass=self._mass(before, part.rate, before.start_s >= self._time_s[0]),
            plume=part.plume,
            turns=part.turns,
            doubt=part.doubt,
        )
        leak = replace(
            leak, seen_s=before.end_s or max(leak.seen_s, self._last_s(self._gas.sightings(leak, own)))
        )
        others = [other for other in self._leaks if other.leak != leak.leak]
        if leak.rate and self._gas.unexplained([leak, *others]) > _UNEXPLAINED:
            leak = replace(
                leak, doubt=f"{leak.doubt} Much of the gas does not fit it: there may be another.".strip()
            )
        earlier, lately = self._gas.shares(leak, own)
        if leak.end_s is None and leak.plume and lately > max(_GROWN * earlier, 1):
            plume = replace(leak.plume, rate=leak.plume.rate * lately)
            return replace(leak, plume=plume, rate=leak.rate and leak.rate * lately)
        return leak

    def _mass(self, before: Estimate, rate: Range | None, is_mean: bool) -> Range | None:
        """From a rate that is the whole leak's mean, or else added to what had escaped before."""
        end_s = before.end_s or self._now_s
        if rate is None:
            return None if is_mean else before.mass
        if is_mean or before.mass is None:
            return rate * ((end_s - before.start_s) / HOUR_S)
        if end_s < before.issued_s:
            return before.mass * ((end_s - before.start_s) / (before.issued_s - before.start_s))
        return before.mass + rate * ((end_s - before.issued_s) / HOUR_S)

    def _last_s(self, seen: Mask) -> int:
        return int(np.max(self._time_s[seen.any(axis=1)] + self._step_s, initial=0))
