"""Running the leak estimator on each minute, and again on the minutes that backlog or flags have changed.

The store holds all that a restart needs: the estimates, how far the minutes have been judged, and how far the
changes to means have been dealt with.
"""

import itertools
import time
from dataclasses import replace

import numpy as np

from vocsense_analysis.leaks import tracking
from vocsense_analysis.leaks.estimate import Estimate
from vocsense_analysis.leaks.layout import Layout
from vocsense_analysis.leaks.rises import Rises
from vocsense_analysis.leaks.rows import Rows
from vocsense_core.times import END_MS, HOUR_MS, MINUTE_MS, MINUTE_S, hour_of
from vocsense_gateway.alarms import conditions
from vocsense_gateway.leaks import history, inputs, queries
from vocsense_gateway.leaks.plan import plan_of
from vocsense_gateway.site import Site
from vocsense_gateway.store.store import Store

_JUDGED, _CURSOR = "leaks_judged_ms", "leaks_cursor"
_STAND_IN = 2**48  # new leaks are numbered from here until stored: to the estimator, higher is younger
_GRACE_MS = 5000  # for a minute's last reading to arrive
_PART_MS = 6 * HOUR_MS  # of an earlier period at a time, so that the newest minute does not wait long
_LONGEST_TURN_S = 5 * MINUTE_S
_AFTER_MS = HOUR_MS  # a change also bears on what is found just after it


class _Period:
    """Minutes that are being judged, from the estimates as they stood at its start."""

    def __init__(self, site: Site, store: Store, since_ms: int) -> None:
        self._site, self._store, self._since_ms = site, store, since_ms
        self._known = history.open_at(store, since_ms)
        self._ended = history.ended_by(store, since_ms)
        self._estimates: list[Estimate] = []
        self._numbers = itertools.count(_STAND_IN)
        self.at_ms = since_ms
        self.open = {leak.number: leak.estimate for leak in self._known}
        for leak in self._known:
            if leak.quantity != site.settings.alarms.source_quantity:
                self._give_up(leak.estimate)

    def next_stop(self, end_ms: int) -> int:
        """A layout holds only until a box is moved or leaves service."""
        stays = self._store.places.in_field(self.at_ms, end_ms)
        moves = (-(-ms // MINUTE_MS) * MINUTE_MS for stay in stays for ms in (stay.since_ms, stay.until_ms))
        return min(end_ms, self.at_ms + _PART_MS, *(ms for ms in moves if ms > self.at_ms))

    def advance(self, stop_ms: int, ready: dict[Layout, Rises] | None = None) -> None:
        """`ready` are rises that have been worked out already, up to this time or later."""
        left = dict(self.open)
        for layout in inputs.layouts(self._site, self._store, stop_ms - MINUTE_MS):
            names = set(layout.names)
            own = [left.pop(number) for number, leak in list(left.items()) if names.intersection(leak.boxes)]
            known = [leak for leak in self._ended if names.intersection(leak.boxes)] + own
            found = (ready or {}).get(layout) or _rises(
                self._site, self._store, layout, own, self.at_ms, stop_ms
            )
            found = found[: found.rows.air.time_s.searchsorted(stop_ms // 1000)]
            for estimate in tracking.follow(layout, found, known, self.at_ms // 1000, self._numbers):
                self._note(estimate)
        self.at_ms = stop_ms
        for leak in left.values():
            self._give_up(leak)

    def record(self) -> None:
        history.record(self._site, self._store, (self._since_ms, self.at_ms), self._known, self._estimates)

    def _give_up(self, leak: Estimate) -> None:
        """No box that saw it is in use any more."""
        issued_s = max(self.at_ms, self._since_ms + MINUTE_MS) // 1000
        self._note(replace(leak, issued_s=issued_s, end_s=leak.seen_s, end_measured=False))

    def _note(self, estimate: Estimate) -> None:
        self._estimates.append(estimate)
        self.open[estimate.leak] = estimate
        if estimate.end_s is not None:
            self._ended.append(self.open.pop(estimate.leak))


def _rises(
    site: Site, store: Store, layout: Layout, known: list[Estimate], since_ms: int, end_ms: int
) -> Rises:
    first_s = max(
        min([since_ms // 1000, *(leak.start_s for leak in known)]), since_ms // 1000 - tracking.WINDOW_S
    )
    return inputs.load_rises(site, store, layout, 1000 * first_s, end_ms)


class LeakFinder:
    def __init__(self, site: Site, store: Store) -> None:
        self._site, self._store = site, store
        self._cursor = store.counter(_CURSOR)
        self._rows: dict[Layout, Rows] = {}  # as they were last judged
        self._changed: set[int] = set()  # earlier hours that wait to be judged again
        self._period: _Period | None = None  # of such hours
        self._until_ms = 0  # that it must reach
        self._refused_ms = 0  # the minute in which the settings were last found unusable

    def judge(self, now_ms: int) -> bool:
        """The newest minutes, or else a part of an earlier period. Returns whether more waits."""
        end_ms = now_ms - _GRACE_MS - (now_ms - _GRACE_MS) % MINUTE_MS
        if end_ms == self._refused_ms:
            return False
        judged_ms = self._store.counter(_JUDGED)
        try:
            if end_ms != judged_ms:
                self._judge_newest(judged_ms, end_ms)
                self._report(now_ms, *plan_of(self._site).problems)
            elif self._period or self._changed:
                self._judge_earlier(judged_ms)
        except inputs.Unusable as error:
            self._refused_ms = end_ms
            self._report(now_ms, str(error))
            return False
        return bool(self._period or self._changed) or self._store.counter(_JUDGED) != end_ms

    def _judge_newest(self, judged_ms: int, end_ms: int) -> None:
        site, store = self._site, self._store
        recent_ms, oldest_ms = (
            hour_of(end_ms) - HOUR_MS,
            end_ms - round(site.settings.alarms.late_hours * HOUR_MS),
        )
        self._note_changes(recent_ms, oldest_ms)
        known = [leak.estimate for leak in history.open_at(store, recent_ms)]
        ready = {
            layout: _rises(site, store, layout, known, recent_ms, end_ms)
            for layout in inputs.layouts(site, store, end_ms - MINUTE_MS)
        }
        rows = {layout: found.rows[-(end_ms - recent_ms) // MINUTE_MS :] for layout, found in ready.items()}
        # A few hours of backlog are taken along, so that a leak's first page has its true start.
        near = (hour_ms for hour_ms in self._changed if hour_ms >= recent_ms - _PART_MS)
        since_ms = max(judged_ms or min(self._changed, default=recent_ms), min(hour_of(oldest_ms), recent_ms))
        changes = (_first_change(self._rows.get(layout), own) for layout, own in rows.items())
        since_ms = min(since_ms, end_ms - MINUTE_MS, *changes, *near)
        period, deadline = _Period(site, store, since_ms), time.monotonic() + _LONGEST_TURN_S
        # Weeks that were missed take several turns, so that the job is not taken to hang.
        while period.at_ms < end_ms and (period.at_ms >= recent_ms - _PART_MS or time.monotonic() < deadline):
            period.advance(period.next_stop(end_ms), ready if period.at_ms >= recent_ms else None)
        with store.write():
            period.record()
            store.set_counter(_JUDGED, period.at_ms)
            if not (self._period or any(hour_ms < since_ms for hour_ms in self._changed)):
                store.set_counter(_CURSOR, self._cursor)
        self._rows, self._changed = rows, {hour_ms for hour_ms in self._changed if hour_ms < since_ms}

    def _note_changes(self, recent_ms: int, oldest_ms: int) -> None:
        """A recent change shows in the rows. The oldest ones matter only where a leak is on record."""
        hours, cursor = self._store.changes.since(self._cursor)
        leaks = queries.during(self._store, hours[0], oldest_ms) if hours and hours[0] < oldest_ms else []
        self._changed |= {
            hour_ms
            for hour_ms in hours
            if hour_ms < recent_ms
            and (hour_ms >= oldest_ms or any(hour_of(one.start_ms) <= hour_ms < one.last_ms for one in leaks))
        }
        self._cursor = cursor

    def _judge_earlier(self, judged_ms: int) -> None:
        """On until no leak is open, either as it was first judged or now."""
        period = self._period = self._period or _Period(self._site, self._store, min(self._changed))
        start_ms, stop_ms = period.at_ms, period.next_stop(max(judged_ms, period.at_ms + MINUTE_MS))
        period.advance(stop_ms)
        taken = {hour_ms for hour_ms in self._changed if start_ms <= hour_ms < stop_ms}
        self._changed -= taken
        self._until_ms = max([self._until_ms, *(hour_ms + HOUR_MS + _AFTER_MS for hour_ms in taken)])
        settled = stop_ms >= self._until_ms and not (period.open or history.open_at(self._store, stop_ms))
        if settled or stop_ms >= judged_ms:
            period.record()
            self._period, self._until_ms = None, 0

    def _report(self, now_ms: int, *problems: str) -> None:
        findings = {("gateway", ""): " ".join(problems)} if problems else {}
        conditions.report(self._store, self._site.settings.alarms, "leak_setup", findings, now_ms)


def _first_change(before: Rows | None, now: Rows) -> int:
    """The first minute that is not as it was judged, as when a metered box has sent its batch."""
    if before is None:
        return 1000 * int(now.air.time_s[0])
    times, *places = np.intersect1d(before.air.time_s, now.air.time_s, return_indices=True)
    old, new = (
        np.column_stack([rows.value, rows.air.wind.speed, rows.air.wind.direction])[at]
        for rows, at in zip((before, now), places, strict=True)
    )
    changed = ~np.isclose(old, new, equal_nan=True).all(axis=1)
    return int(np.min(1000 * times[changed], initial=END_MS))
