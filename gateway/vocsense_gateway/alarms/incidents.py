"""Alarms, incidents and their messages in the store. One transaction changes all three or none.

Inside `writing_incidents`, `keep` stores alarms and puts each raised one in an open incident that it fits,
or a new one. On leaving, each incident that was touched is summed up again from its alarms, `lifecycle`
says which events follow, and each event gets a line in the timeline and a message for each of its routes.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, bindparam, insert, select, update

from vocsense_core import topics
from vocsense_core.errors import NotFound, VocsenseError
from vocsense_core.times import DAY_MS, HOUR_MS, MINUTE_MS, to_datetime
from vocsense_core.units import conversion, like, split_unit
from vocsense_gateway.alarms import lifecycle, messages
from vocsense_gateway.alarms.episodes import Alarm, Span
from vocsense_gateway.alarms.lifecycle import Incident, Summary
from vocsense_gateway.alarms.messages import Message
from vocsense_gateway.config.alarms import MQTT_ROUTE, RAIL_LEVEL, RANK, AlarmSettings
from vocsense_gateway.store import tables
from vocsense_gateway.store.neighbours import closest
from vocsense_gateway.store.places import Point
from vocsense_gateway.store.store import Store

_SAMPLE_WITHIN_MS = 5 * MINUTE_MS  # after that a canister would fill with other air
_NEXT_BOXES, _NEXT_M = 2, 500  # a plume that swings reaches the next box on either side of a fence
_spans = msgspec.msgpack.Decoder(list[Span])


def find_alarms(connection: Connection, *where: ColumnElement[bool]) -> list[Alarm]:
    rows = connection.execute(select(tables.alarms).where(*where).order_by(tables.alarms.c.id)).mappings()
    return [Alarm(**{**row, "over": _spans.decode(row["over"])}) for row in rows]


def find_incidents(
    connection: Connection, *where: ColumnElement[bool], limit: int | None = None
) -> list[Incident]:
    """The newest first."""
    query = select(tables.incidents).where(*where).order_by(tables.incidents.c.id.desc()).limit(limit)
    return [Incident(**row) for row in connection.execute(query).mappings()]


def one_incident(connection: Connection, number: int) -> Incident:
    found = find_incidents(connection, tables.incidents.c.id == number) if 0 < number < 2**63 else []
    if not found:
        raise NotFound(f"There is no incident {number}.")
    return found[0]


def worst_first(alarms: Sequence[Alarm]) -> list[Alarm]:
    """For showing: the level that stands in for a missing one is left out."""
    shown = [replace(a, level=None) if a.level == RAIL_LEVEL else a for a in alarms]
    return sorted(shown, key=lambda a: (-RANK[a.priority], -(a.peak or 0), -(a.level or 0), not a.active))


def enqueue(
    connection: Connection,
    message: Message,
    route: str,
    now_ms: int,
    *,
    topic: str = topics.ALARMS,
    for_ms: int = DAY_MS,
) -> int:
    row = {
        "incident": message.incident,
        "route": route,
        "topic": topic,
        "event": message.event,
        "rank": RANK[message.priority] if message.page else -1,
        "message": msgspec.json.encode(message),
        "queued_ms": now_ms,
        "due_ms": now_ms,
        "expires_ms": now_ms + for_ms,
        "attempts": 0,
        "problem": "",
    }
    return connection.execute(insert(tables.deliveries).returning(tables.deliveries.c.id), row).scalar_one()


@dataclass(slots=True)
class _Group:
    incident: Incident
    members: set[tuple[str, str]]


class IncidentWriter:
    def __init__(self, connection: Connection, store: Store, settings: AlarmSettings, now_ms: int) -> None:
        self.connection, self._store, self._settings, self.now_ms = connection, store, settings, now_ms
        self._touched: set[int] = set()
        self._rises: dict[int | None, list[Alarm]] = defaultdict(list)  # by incident
        self._groups: dict[tuple[str, str, bool], list[_Group]] = {}

    def keep(self, alarms: Sequence[Alarm]) -> None:
        """Store alarms, and give each that has been raised an incident."""
        for alarm in alarms:
            if alarm.text:
                self._place(alarm)
        rows: dict[bool, list[dict[str, Any]]] = defaultdict(list)
        for alarm in alarms:
            row = {name: getattr(alarm, name) for name in Alarm.__slots__ if name != "id"}
            row["over"] = msgspec.msgpack.encode(alarm.over)
            rows[alarm.id is None].append(row if alarm.id is None else row | {"key": alarm.id})
        for new, some in rows.items():
            change = update(tables.alarms).where(tables.alarms.c.id == bindparam("key"))
            self.connection.execute(insert(tables.alarms) if new else change, some)

    def note_rise(self, alarm: Alarm) -> None:
        """A kept level alarm has just been found to be gas, and not damp air."""
        if alarm.priority != "low":
            self._rises[alarm.incident].append(alarm)
        if alarm.priority == "high" and self.now_ms - alarm.last_ms < _SAMPLE_WITHIN_MS:
            (shown,) = worst_first([alarm])
            message = Message(
                event="sample",
                time=to_datetime(self.now_ms),
                title=messages.title(shown, 1),
                priority="high",
                boxes=[alarm.subject],
                start=to_datetime(alarm.start_ms),
                incident=shown.incident,
                **_measure(shown),
            )
            topic = f"{topics.ALARMS}/sample/{alarm.subject}"
            enqueue(self.connection, message, MQTT_ROUTE, self.now_ms, topic=topic, for_ms=_SAMPLE_WITHIN_MS)

    def pass_time(self) -> None:
        for incident in find_incidents(self.connection, tables.incidents.c.closed_ms.is_(None)):
            before = replace(incident)
            events = lifecycle.due(incident, self.now_ms, self._settings)
            if events or incident != before:
                self.record(incident, events)

    def record(self, incident: Incident, events: Sequence[str], who: str = "", note: str = "") -> None:
        """Store an incident, and for each event a line in its timeline and a message to its audience."""
        for event in events:
            if event in lifecycle.PAGES:
                incident.told_ms, incident.told_subjects = self.now_ms, incident.subjects
            line = {"incident": incident.id, "time_ms": self.now_ms, "event": event, "who": who, "text": note}
            self.connection.execute(insert(tables.timeline), line)
            if routes := self._routes_for(incident, event):
                message = self._message(incident, event, who, note)
                for route in routes:
                    enqueue(self.connection, message, route, self.now_ms)
        change = update(tables.incidents).where(tables.incidents.c.id == incident.id)
        self.connection.execute(change, asdict(incident))

    def summarise(self) -> None:
        for number in sorted(self._touched):
            alarms = worst_first(find_alarms(self.connection, tables.alarms.c.incident == number))
            incident = one_incident(self.connection, number)
            if not alarms:  # its one alarm turned out to go on until now, and has moved to a live incident
                self.connection.execute(tables.incidents.delete().where(tables.incidents.c.id == number))
                self.connection.execute(tables.timeline.delete().where(tables.timeline.c.incident == number))
                continue
            worst = alarms[0]
            leading = [alarm for alarm in alarms if alarm.priority == worst.priority]
            subjects = len({alarm.subject for alarm in leading})
            over = incident.past or not any(alarm.active for alarm in alarms)
            reached, uncovered = self._uncovered(incident, alarms)
            summary = Summary(
                worst.priority,
                subjects,
                min(alarm.start_ms for alarm in alarms),
                max(alarm.last_ms for alarm in alarms) if over else None,
                _peak(leading, incident.unit, self._store.celsius),
                new_box=bool(uncovered - reached),
                new_rise=bool(uncovered & reached),
            )
            incident.title = messages.title(worst, subjects)
            incident.level = worst.level if like(incident.unit, worst.unit) == worst.unit else incident.level
            self.record(incident, lifecycle.update(incident, summary, self.now_ms))

    def _uncovered(self, incident: Incident, alarms: Sequence[Alarm]) -> tuple[set[str], set[str]]:
        """The boxes that an answered incident had reached, and those with a rise that may be another leak."""
        rises = self._rises[incident.id] if incident.answered else []
        new = {_identity(rise) for rise in rises}
        earlier = [alarm for alarm in alarms if not alarm.damp and _identity(alarm) not in new]
        uncovered = set()
        for rise in rises:
            near = [rise.subject]
            if rise.subject in self._points:
                near += closest(rise.subject, self._points, self._points, _NEXT_BOXES, _NEXT_M)
            beside = (alarm for alarm in earlier if alarm.subject in near)
            if not lifecycle.covers(incident, rise, beside, self._settings.hold_ms):
                uncovered.add(rise.subject)
                break  # one is enough to page
        return {alarm.subject for alarm in earlier}, uncovered

    def _routes_for(self, incident: Incident, event: str) -> list[str]:
        routes = lifecycle.audience(incident, event, self._settings)
        if event != "repeated":
            return routes
        # A route that is down gets one page when it is back, not the night's worth.
        sent = tables.deliveries.c
        waiting = select(sent.route).where(
            sent.incident == incident.id, sent.due_ms.is_not(None), sent.rank >= 0
        )
        return sorted(set(routes) - set(self.connection.scalars(waiting)))

    def _message(self, incident: Incident, event: str, who: str, note: str) -> Message:
        by_subject: dict[tuple[str, str], Alarm] = {}
        for alarm in worst_first(find_alarms(self.connection, tables.alarms.c.incident == incident.id)):
            by_subject.setdefault((alarm.subject, alarm.quantity), alarm)
        named = list(by_subject.values())[: messages.MOST_NAMED]
        return Message(
            event=event,
            time=to_datetime(self.now_ms),
            page=event in lifecycle.PAGES,
            incident=incident.id,
            boxes=list(dict.fromkeys(alarm.subject for alarm in named)),
            start=to_datetime(incident.start_ms),
            end=None if incident.end_ms is None else to_datetime(incident.end_ms),
            details=[messages.detail(alarm) for alarm in named],
            who=who,
            note=note,
            title=incident.title,
            priority=incident.priority,
            **_measure(incident),
        )

    def _place(self, alarm: Alarm) -> None:
        past = alarm.kind == "level" and self.now_ms - alarm.last_ms > self._settings.late_hours * HOUR_MS
        if alarm.incident is not None:
            self._touched.add(alarm.incident)
            if past or not alarm.active or alarm.incident in self._live:
                return
            # It goes on after all. A closed incident opens again, but a past one loses the alarm.
            closed = one_incident(self.connection, alarm.incident)
            if not closed.past:
                self._live.add(closed.id)
                self.record(replace(closed, closed_ms=None, told_end=True), [])
                return
        quantity = alarm.quantity if alarm.kind == "level" else ""
        groups = self._candidates(alarm.kind, quantity, past)
        member = alarm.subject, alarm.quantity
        fitting = (
            group
            for group in groups
            if lifecycle.may_join(group.incident, alarm, member in group.members, self.now_ms)
            and (alarm.kind != "level" or self._near(alarm.subject, group))
        )
        if (group := next(fitting, None)) is None:
            groups.insert(0, group := _Group(self._open(alarm, quantity, past), set()))
        group.members.add(member)
        # Alarms later in this transaction must see the times that this one adds.
        incident = group.incident
        incident.start_ms = min(incident.start_ms, alarm.start_ms)
        incident.end_ms = incident.end_ms and max(incident.end_ms, alarm.last_ms)
        alarm.incident = incident.id
        self._touched.add(incident.id)

    def _open(self, alarm: Alarm, quantity: str, past: bool) -> Incident:
        incident = Incident(
            kind=alarm.kind,
            quantity=quantity,
            unit=alarm.unit,
            past=past,
            start_ms=alarm.start_ms,
            end_ms=alarm.last_ms if past else None,
            opened_ms=self.now_ms,
            closed_ms=self.now_ms if past else None,
        )
        row = {name: value for name, value in asdict(incident).items() if name != "id"}
        incident.id = self.connection.execute(
            insert(tables.incidents).returning(tables.incidents.c.id), row
        ).scalar_one()
        return incident

    def _candidates(self, kind: str, quantity: str, past: bool) -> list[_Group]:
        if (kind, quantity, past) not in self._groups:
            known, found = tables.incidents.c, tables.alarms.c
            state = known.past if past else known.closed_ms.is_(None)
            incidents = find_incidents(
                self.connection, known.kind == kind, known.quantity == quantity, state, limit=500
            )
            groups = {incident.id: _Group(incident, set()) for incident in incidents}
            members = select(found.incident, found.subject, found.quantity).where(found.incident.in_(groups))
            for number, subject, measured in self.connection.execute(members):
                groups[number].members.add((subject, measured))
            self._groups[kind, quantity, past] = list(groups.values())
        return self._groups[kind, quantity, past]

    @cached_property
    def _live(self) -> set[int]:
        known = tables.incidents.c
        return set(self.connection.scalars(select(known.id).where(known.closed_ms.is_(None))))

    @cached_property
    def _points(self) -> Mapping[str, Point]:
        return self._store.places.points(self.now_ms)

    def _near(self, box: str, group: _Group) -> bool:
        """A box with no place is taken to be near: most such sites are one plant."""
        here, reach = self._points.get(box), 1000 * self._settings.plume_km
        places = (self._points.get(member) for member, _ in group.members)
        return any(here is None or there is None or math.dist(here, there) <= reach for there in places)


def _measure(one: Alarm | Incident) -> dict[str, Any]:
    unit, gas = split_unit(one.unit)
    return {
        "kind": one.kind,
        "quantity": one.quantity,
        "peak": one.peak,
        "level": one.level,
        "unit": unit,
        "gas": gas,
    }


def _identity(alarm: Alarm) -> tuple[str, int, float | None]:
    """One that has only just been stored does not know its id."""
    return alarm.subject, alarm.start_ms, None if alarm.level == RAIL_LEVEL else alarm.level


def _peak(alarms: Sequence[Alarm], unit: str, celsius: float) -> float | None:
    peaks = []
    for alarm in alarms:
        if alarm.peak is not None:
            with suppress(VocsenseError):  # as gases that do not convert
                scale, offset = conversion(alarm.quantity, alarm.unit, unit, celsius=celsius)
                peaks.append(alarm.peak * scale + offset)
    return max(peaks, default=None)


@contextmanager
def writing_incidents(store: Store, settings: AlarmSettings, now_ms: int) -> Iterator[IncidentWriter]:
    with store.write() as connection:
        writer = IncidentWriter(connection, store, settings, now_ms)
        yield writer
        writer.summarise()
