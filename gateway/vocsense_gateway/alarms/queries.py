"""Incidents as the dashboard, the API and the report show them. Times are UTC milliseconds."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import ColumnElement, or_, select

from vocsense_analysis.leaks.estimate import Place, Range
from vocsense_core.units import split_unit
from vocsense_gateway.alarms import storage
from vocsense_gateway.alarms.rules import incidents, messages
from vocsense_gateway.alarms.rules.leaks import Leak
from vocsense_gateway.alarms.rules.scope import Scope
from vocsense_gateway.config.alarms import RANK, Priority
from vocsense_gateway.store import tables
from vocsense_gateway.store.store import Store

State = Literal["unacknowledged", "acknowledged", "shelved", "closed", "past"]
_MOST_ALARMS = 500

_known, _found = tables.incidents.c, tables.alarms.c


@dataclass(frozen=True, slots=True, kw_only=True)
class ShownLeak:
    id: int
    incident: int | None
    sentence: str
    quantity: str
    gas: str  # that its peak, rate and mass are expressed as
    issued_ms: int
    start_ms: int
    seen_ms: int
    in_sight: bool  # it goes on, and reached a box just before this estimate
    end_ms: int | None
    end_measured: bool | None
    boxes: list[str]  # that saw it, the strongest first
    peak: float  # above the baseline
    unit: str
    bearing: float | None  # from the first box towards it
    place: Place | None
    outside: bool
    rate_kg_h: Range | None
    mass_kg: Range | None
    doubt: str


@dataclass(frozen=True, slots=True)
class Incident:
    id: int
    kind: str  # "level"; "leak" for a leak that has passed none; or one of `messages.CONDITIONS`
    priority: Priority
    state: State
    title: str
    quantity: str
    boxes: list[str]  # or whatever else it is about, such as a grid or a route
    start_ms: int
    end_ms: int | None  # None while it goes on
    last_ms: int  # when its gas was last seen
    end_measured: bool | None  # False where a box lost sight of the gas, so that it may have ended later
    opened_ms: int
    peak: float | None
    at_least: bool  # a sensor was at the top of its range
    level: float | None
    unit: str
    gas: str
    acknowledged_by: str | None
    acknowledged_ms: int | None
    shelved_until_ms: int | None
    scope: Scope  # give it as `seen` with an answer, which then covers no more than this
    leak: ShownLeak | None  # the latest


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
    end_measured: bool | None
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
    recipient: str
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
    leaks: list[ShownLeak]  # several where its source stopped and started again


def shown(store: Store, leak: Leak) -> ShownLeak:
    estimate = leak.estimate
    return ShownLeak(
        id=leak.number,
        sentence=leak.sentence(store.zone, store.now_ms()),
        issued_ms=1000 * estimate.issued_s,
        seen_ms=1000 * estimate.seen_s,
        end_ms=None if leak.active else leak.last_ms,
        end_measured=None if leak.active else estimate.end_measured,
        outside=estimate.is_outside,
        rate_kg_h=estimate.rate,
        mass_kg=estimate.mass,
        **{
            name: getattr(leak, name)
            for name in ("incident", "quantity", "unit", "gas", "start_ms", "in_sight")
        },
        **{name: getattr(estimate, name) for name in ("boxes", "peak", "bearing", "place", "doubt")},
    )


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
        leaks = storage.one_incident(connection, number).standing_leaks
        steps = select(*(line[name] for name in Step.__slots__)).where(line.incident == number)
        deliveries = select(*(sent[name] for name in Delivery.__slots__)).where(sent.incident == number)
        return Detail(
            _incidents(store, _known.id == number)[0],
            _alarms(store, _found.incident == number)[:_MOST_ALARMS],
            [Step(*row) for row in connection.execute(steps.order_by(line.id))],
            [Delivery(*row) for row in connection.execute(deliveries.order_by(sent.id))],
            [shown(store, leak) for leak in leaks],
        )


def active_alarms(store: Store) -> dict[str, list[Alarm]]:
    """What is wrong with each box now, the worst first."""
    found: dict[str, list[Alarm]] = {}
    for alarm in _alarms(store, _found.active):
        found.setdefault(alarm.box, []).append(alarm)
    return found


def alarms_during(store: Store, kinds: Collection[str], start_ms: int, end_ms: int) -> list[Alarm]:
    during = _found.start_ms < end_ms, or_(_found.active, _found.last_ms > start_ms)
    return sorted(_alarms(store, _found.kind.in_(kinds), *during), key=lambda one: one.start_ms)


def _alarms(store: Store, *where: ColumnElement[bool]) -> list[Alarm]:
    shared = [name for name in Alarm.__slots__ if name not in ("box", "unit", "gas")]
    with store.read() as connection:
        found = messages.worst_first(storage.find_alarms(connection, _found.incident.is_not(None), *where))
    return [
        Alarm(box=one.subject, **_unit(one.unit), **{name: getattr(one, name) for name in shared})
        for one in found
    ]


def _incidents(store: Store, *where: ColumnElement[bool], limit: int | None = None) -> list[Incident]:
    around = storage.StoredSurroundings(store, store.now_ms())
    own = ("state", "boxes", "at_least", "unit", "gas", "scope", "end_measured", "leak")
    shared = [name for name in Incident.__slots__ if name not in own]
    with store.read() as connection:
        found = storage.find_incidents(connection, *where, limit=limit)
    return [
        Incident(
            state=_state(one),
            boxes=_boxes(one),
            leak=shown(store, one.leak) if one.leak else None,
            at_least=any(alarm.at_least for alarm in one.alarms),
            scope=one.scope(around) if one.closed_ms is None else Scope(),
            end_measured=None if one.end_ms is None else one.end_measured,
            **_unit(one.unit),
            **{name: getattr(one, name) for name in shared},
        )
        for one in found
    ]


def _boxes(one: incidents.Incident) -> list[str]:
    alarming = (alarm.subject for alarm in sorted(one.alarms, key=lambda a: (-(a.peak or 0), a.subject)))
    leaks = reversed(one.standing_leaks or one.leaks)
    return list(dict.fromkeys([*alarming, *(box for leak in leaks for box in leak.estimate.boxes)]))


def _unit(unit: str) -> dict[str, Any]:
    return dict(zip(("unit", "gas"), split_unit(unit), strict=True))


def _state(one: incidents.Incident) -> State:
    if one.closed_ms is not None:
        return "past" if one.past else "closed"
    return one.answer or "unacknowledged"
