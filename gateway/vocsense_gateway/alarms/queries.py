"""Incidents as the dashboard, the API and the report show them. Times are UTC milliseconds."""

from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import ColumnElement, case, func, or_, select

from vocsense_core.units import split_unit
from vocsense_gateway.alarms import incidents, lifecycle
from vocsense_gateway.config.alarms import RANK, Priority
from vocsense_gateway.store import tables
from vocsense_gateway.store.store import Store

State = Literal["unacknowledged", "acknowledged", "shelved", "closed", "past"]
_MOST_ALARMS = 500

_known, _found = tables.incidents.c, tables.alarms.c


@dataclass(frozen=True, slots=True)
class Incident:
    id: int
    kind: str  # "level", or one of `messages.CONDITIONS`
    priority: Priority
    state: State
    title: str
    quantity: str
    boxes: list[str]  # or whatever else it is about, such as a grid or a route
    start_ms: int
    end_ms: int | None  # None while it goes on
    opened_ms: int
    peak: float | None
    at_least: bool  # a sensor was at the top of its range
    level: float | None
    unit: str
    gas: str
    acknowledged_by: str | None
    acknowledged_ms: int | None
    shelved_until_ms: int | None


@dataclass(frozen=True, slots=True)
class Alarm:
    incident: int
    kind: str
    box: str
    quantity: str
    priority: Priority
    active: bool
    start_ms: int
    last_ms: int
    peak: float | None
    at_least: bool
    level: float | None
    unit: str
    gas: str
    text: str


@dataclass(frozen=True, slots=True)
class Step:
    time_ms: int
    event: str
    who: str
    text: str


@dataclass(frozen=True, slots=True)
class Delivery:
    route: str
    event: str
    queued_ms: int
    sent_ms: int | None
    attempts: int
    problem: str


@dataclass(frozen=True, slots=True)
class Detail:
    incident: Incident
    alarms: list[Alarm]  # the worst first
    timeline: list[Step]
    deliveries: list[Delivery]


def open_incidents(store: Store) -> list[Incident]:
    """Those that wait for an answer first, then by priority, then the newest."""
    found = _incidents(store, _known.closed_ms.is_(None))
    return sorted(found, key=lambda one: (one.state != "unacknowledged", -RANK[one.priority]))


def closed_incidents(store: Store, limit: int = 50, before: int | None = None) -> list[Incident]:
    """The newest first; `before` is the last id of the previous page."""
    return _incidents(store, _known.closed_ms.is_not(None), _known.id < (before or 2**62), limit=limit)


def incidents_during(store: Store, start_ms: int, end_ms: int) -> list[Incident]:
    during = _known.start_ms < end_ms, or_(_known.end_ms.is_(None), _known.end_ms > start_ms)
    return sorted(_incidents(store, *during), key=lambda one: one.start_ms)


def incident(store: Store, number: int) -> Detail:
    line, sent = tables.timeline.c, tables.deliveries.c
    with store.read() as connection:
        incidents.one_incident(connection, number)
        steps = select(*(line[name] for name in Step.__slots__)).where(line.incident == number)
        messages = select(*(sent[name] for name in Delivery.__slots__)).where(sent.incident == number)
        return Detail(
            _incidents(store, _known.id == number)[0],
            _alarms(store, _found.incident == number)[:_MOST_ALARMS],
            [Step(*row) for row in connection.execute(steps.order_by(line.id))],
            [Delivery(*row) for row in connection.execute(messages.order_by(sent.id))],
        )


def active_alarms(store: Store) -> dict[str, list[Alarm]]:
    """What is wrong with each box now, the worst first."""
    found: dict[str, list[Alarm]] = {}
    for alarm in _alarms(store, _found.active):
        found.setdefault(alarm.box, []).append(alarm)
    return found


def alarms_during(store: Store, kind: str, start_ms: int, end_ms: int) -> list[Alarm]:
    during = _found.start_ms < end_ms, or_(_found.active, _found.last_ms > start_ms)
    return sorted(_alarms(store, _found.kind == kind, *during), key=lambda one: one.start_ms)


def _alarms(store: Store, *where: ColumnElement[bool]) -> list[Alarm]:
    shared = [name for name in Alarm.__slots__ if name not in ("box", "unit", "gas")]
    with store.read() as connection:
        found = incidents.worst_first(incidents.find_alarms(connection, _found.incident.is_not(None), *where))
    return [
        Alarm(box=one.subject, **_unit(one.unit), **{name: getattr(one, name) for name in shared})
        for one in found
    ]


def _incidents(store: Store, *where: ColumnElement[bool], limit: int | None = None) -> list[Incident]:
    shared = [
        name for name in Incident.__slots__ if name not in ("state", "boxes", "at_least", "unit", "gas")
    ]
    with store.read() as connection:
        found = incidents.find_incidents(connection, *where, limit=limit)
        boxes: dict[int, list[str]] = {one.id: [] for one in found}
        railed = set()
        members = (
            select(_found.incident, _found.subject, func.max(case((_found.at_least, 1), else_=0)))
            .where(_found.incident.in_(select(_known.id).where(*where, _known.id >= min(boxes, default=0))))
            .group_by(_found.incident, _found.subject)
            .order_by(func.coalesce(func.max(_found.peak), 0).desc(), _found.subject)
        )
        for number, subject, at_least in connection.execute(members) if found else ():
            boxes[number].append(subject)
            if at_least:
                railed.add(number)
    return [
        Incident(
            state=_state(one),
            boxes=boxes[one.id],
            at_least=one.id in railed,
            **_unit(one.unit),
            **{name: getattr(one, name) for name in shared},
        )
        for one in found
    ]


def _unit(unit: str) -> dict[str, Any]:
    return dict(zip(("unit", "gas"), split_unit(unit), strict=True))


def _state(one: lifecycle.Incident) -> State:
    if one.closed_ms is not None:
        return "past" if one.past else "closed"
    if one.shelved_until_ms is not None:
        return "shelved"
    return "unacknowledged" if one.acknowledged_ms is None else "acknowledged"
