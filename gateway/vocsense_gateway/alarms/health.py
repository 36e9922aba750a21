"""Boxes that are silent, faulty, blind or overdue, and alarms that could not work as they are set up."""

from collections import defaultdict
from datetime import tzinfo

from sqlalchemy import select

from vocsense_core.errors import VocsenseError
from vocsense_core.flags import TABLE, Flag
from vocsense_core.times import HOUR_MS, MINUTE_MS
from vocsense_gateway.alarms import conditions, tables
from vocsense_gateway.alarms.messages import moment
from vocsense_gateway.alarms.settings import AlarmSettings
from vocsense_gateway.fleet.tables import revocations
from vocsense_gateway.store.boxes import BoxState
from vocsense_gateway.store.store import Store

_KINDS = {
    Flag.FAULT: "fault",
    Flag.STUCK: "fault",
    Flag.OUT_OF_RANGE: "fault",
    Flag.POSSIBLY_BLIND: "blind",
    Flag.CALIBRATION_OVERDUE: "overdue",
}
_WATCHED = sum(_KINDS)
_FAULT_MS = 2 * MINUTE_MS  # one failed read of a bus wakes nobody
_GRACE_MS = 10 * MINUTE_MS  # for boxes to come back after the gateway itself was away
_UNDELIVERED_MS = 10 * MINUTE_MS

Found = dict[str, dict[tuple[str, str], str]]


class HealthWatch:
    def __init__(self, store: Store, settings: AlarmSettings, zone: tzinfo) -> None:
        self._store, self._settings, self._zone = store, settings, zone
        self._started_ms = store.now_ms()
        self._stale_ms: dict[str, int] = {}
        self._faulty_ms: dict[tuple[str, str], int] = {}

    def check(self, now_ms: int) -> None:
        store, silent_ms = self._store, self._settings.silent_minutes * MINUTE_MS
        with store.read() as connection:
            revoked = set(connection.scalars(select(revocations.c.holder)))
            states = [s for s in store.boxes.states() if s.heard_ms is not None and s.name not in revoked]
        settled = now_ms - self._started_ms >= min(silent_ms, _GRACE_MS)
        found: Found = defaultdict(dict)
        unheard, stale = set(), set()
        for state in states:
            if state.heard_ms is not None and now_ms - state.heard_ms > silent_ms:
                unheard.add(state.name)
                if settled:
                    found["silent"][state.name, ""] = f"Last heard {self._when(state.heard_ms)}."
            # Old news, such as a backlog's, neither raises nor clears anything.
            if state.newest is None or now_ms - state.newest.time_ms[0] > silent_ms:
                stale.add(state.name)
            else:
                self._sensors(state, found)
            if state.health and state.name not in unheard:
                self._reported(state, found, now_ms)
        found["silent"] |= self._useless(
            [s for s in states if s.name in stale and s.name not in unheard], now_ms
        )
        self._faulty_ms = {key: self._faulty_ms.get(key, now_ms) for key in found["fault"]}
        young = {key for key, since_ms in self._faulty_ms.items() if now_ms - since_ms < _FAULT_MS}
        found["fault"] = {key: text for key, text in found["fault"].items() if key not in young}
        found["setup"] = self._misfits(states, settled) if states else {}
        found["route"] = self._undelivered(now_ms)
        unknown = {
            "silent": unheard | stale,
            "fault": stale | {box for box, _ in young},
            "blind": stale,
            "overdue": stale,
        }
        for kind in ("silent", "fault", "blind", "overdue", "setup", "route"):
            waiting = (
                () if settled or kind != "setup" else {level.quantity for level in self._settings.levels}
            )
            conditions.report(
                store, self._settings, kind, found[kind], now_ms / 1000, unknown.get(kind, waiting)
            )

    def _useless(self, states: list[BoxState], now_ms: int) -> dict[tuple[str, str], str]:
        """Boxes that go on being heard with no current reading, as with a wrong clock: they cannot page."""
        heard = {state.name: state.heard_ms or 0 for state in states}
        self._stale_ms = {box: self._stale_ms.get(box, heard_ms) for box, heard_ms in heard.items()}
        found = {}
        for box, heard_ms in heard.items():
            if heard_ms - self._stale_ms[box] >= _GRACE_MS:
                refused = [
                    r for r in self._store.records.set_aside(box, 1) if now_ms - r.received_ms < HOUR_MS
                ]
                cause = (
                    "Its records are set aside: see `vocsense gateway set-aside`."
                    if refused
                    else "Check its clock."
                )
                found[box, ""] = f"It is heard, but none of its readings is current. {cause}"
        return found

    def _when(self, time_ms: int) -> str:
        return f"{moment(time_ms).astimezone(self._zone):%Y-%m-%d %H:%M %Z}"

    def _sensors(self, state: BoxState, found: Found) -> None:
        assert state.newest is not None
        for quantity, flags in zip(
            state.newest.layout.quantities, state.newest.flags[0].tolist(), strict=True
        ):
            if flags & _WATCHED and not flags & Flag.MAINTENANCE:
                for flag, kind in _KINDS.items():
                    if flags & flag:
                        found[kind].setdefault(
                            (state.name, quantity.name), f"{quantity.name}: {TABLE[flag][1]}"
                        )

    def _reported(self, state: BoxState, found: Found, now_ms: int) -> None:
        assert state.health is not None
        if state.health.clock_trusted and now_ms - state.health.time_ms > 2 * HOUR_MS:
            return
        for device, problem in state.health.failing.items():
            found["fault"][state.name, device[:64]] = f"{device}: {problem}"
        for quantity, due_ms in state.health.checks_due_ms.items():
            if 0 < due_ms < now_ms:
                found["overdue"][state.name, quantity] = (
                    f"{quantity}: its check was due {self._when(due_ms)}."
                )

    def _misfits(self, states: list[BoxState], settled: bool) -> dict[tuple[str, str], str]:
        """A misspelt quantity or box would otherwise be a level that silently never alarms."""
        units, misfits = self._store.units.all(), {}
        measured = {s.name: {q.name for q in s.newest.layout.quantities} for s in states if s.newest}
        known = set[str]().union(*measured.values())  # the site's units name imported quantities too
        for level in self._settings.levels:
            key = level.quantity, f"{level.level:g} {level.unit}"
            if level.quantity in known:
                try:
                    level.in_unit(units[level.quantity])
                except VocsenseError as error:
                    misfits[key] = str(error)
                missing = [box for box in level.boxes if level.quantity not in measured.get(box, ())]
                if settled and missing:
                    misfits[key] = f"Its level names {', '.join(missing)}, from which none of it is heard."
            elif settled and known:
                misfits[key] = f"No box measures this quantity; they measure {', '.join(sorted(known))}."
        return misfits

    def _undelivered(self, now_ms: int) -> dict[tuple[str, str], str]:
        sent = tables.deliveries.c
        stuck = sent.due_ms.is_not(None), sent.queued_ms < now_ms - _UNDELIVERED_MS, sent.problem != ""
        with self._store.read() as connection:
            rows = connection.execute(select(sent.route, sent.problem).where(*stuck).order_by(sent.id))
            return {(route, ""): problem for route, problem in rows}
