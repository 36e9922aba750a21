"""One incident, and when it pages.

Each page and each answer has a `Scope`: the boxes, the reading and the level that people then knew of.
`review` compares what is new with that scope, and pages for whatever lies beyond it. A shelf has a scope of
its own, which holds until its time is up, whatever else happens to the incident. `due` lets time pass.
Both change the incident, and return the events that follow.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from vocsense_core.errors import VocsenseError
from vocsense_core.spelling import amount
from vocsense_core.times import DAY_MS, HOUR_MS, MINUTE_MS
from vocsense_core.units import conversion, split_unit
from vocsense_gateway.alarms.rules.episodes import RECENT_MS, Alarm
from vocsense_gateway.config.alarms import MQTT_ROUTE, RAIL_LEVEL, RANK, AlarmSettings, Priority

LINGER_MS = 30 * MINUTE_MS  # a plume that is back within this time is the same plume
MEANDER_MS = 15 * MINUTE_MS  # and within this time, a page or an answer still covers it
SPREAD_MS = 2 * MINUTE_MS  # between pages that only add boxes to an unanswered one
WORSE = 2.0  # times the reading in a scope
_REMINDER_MS = {"medium": 4 * HOUR_MS, "low": DAY_MS}
_MACHINES_ONLY = frozenset({"cleared", "returned"})  # a meandering plume does this all night

Answer = Literal["", "acknowledged", "shelved"]


@dataclass(frozen=True, slots=True)
class Scope:
    """Readings and levels are in the incident's unit. A condition reads 1 while it holds."""

    boxes: tuple[str, ...] = ()
    reading: float = 0.0
    level: float = 0.0

    def __or__(self, other: "Scope") -> "Scope":
        boxes = tuple(sorted({*self.boxes, *other.boxes}))
        return Scope(boxes, max(self.reading, other.reading), max(self.level, other.level))

    def __and__(self, other: "Scope") -> "Scope":
        boxes = tuple(sorted({*self.boxes} & {*other.boxes}))
        return Scope(boxes, min(self.reading, other.reading), min(self.level, other.level))

    def in_clean_air(self) -> "Scope":
        return Scope(self.boxes)


class Event(NamedTuple):
    name: str
    page: bool = False
    renewed: bool = False  # an earlier page may have been answered, and that does not cover this one
    reason: str = ""


@dataclass(slots=True, kw_only=True, eq=False)
class Incident:
    id: int
    kind: str
    quantity: str
    priority: Priority = "low"
    title: str = ""
    past: bool = False  # it was over long before the gateway heard of it
    subjects: int = 0
    start_ms: int
    end_ms: int | None = None  # None while any of its alarms is active
    peak: float | None = None
    level: float | None = None
    unit: str = ""
    opened_ms: int  # from here on, times are the gateway's
    cleared_ms: int | None = None
    closed_ms: int | None = None
    answer: Answer = ""
    acknowledged_by: str | None = None
    acknowledged_ms: int | None = None
    shelved_until_ms: int | None = None
    cover: Scope = Scope()  # of its last page or acknowledgement
    shelf: Scope = Scope()
    paged_ms: int = 0  # since when it has waited for an answer
    told_ms: int = 0
    told_end: bool = False
    escalated_minutes: float = 0.0
    reached_minutes: float = 0.0  # the furthest that it has ever escalated
    alarms: list[Alarm] = field(default_factory=list)

    @property
    def last_ms(self) -> int:
        return max(alarm.last_ms for alarm in self.alarms)

    @property
    def end_measured(self) -> bool | None:
        """False if any box lost sight of the gas, since it may have gone on there."""
        ends = {alarm.end_measured for alarm in self.alarms}
        return False if False in ends else None if None in ends else True

    def counts(self, alarm: Alarm) -> bool:
        """One of low priority, such as a rise in fog, never makes a more urgent incident page."""
        return alarm.priority != "low" or self.priority == "low"

    def in_unit(self, alarm: Alarm, value: float, celsius: float) -> float:
        """Where only their gases keep two units from converting, the gas is left aside."""
        for target in (self.unit, split_unit(self.unit)[0]) if value < RAIL_LEVEL else ():
            with suppress(VocsenseError):
                scale, offset = conversion(alarm.quantity, alarm.unit, target, celsius=celsius)
                return value * scale + offset
        return value

    def scope_of(self, heights: Iterable[tuple[Alarm, float]], celsius: float) -> Scope:
        """All its boxes, with the highest of these readings and of their alarms' levels."""
        reading = level = 0.0
        for alarm, height in heights:
            if self.counts(alarm):
                reading = max(reading, self.in_unit(alarm, height, celsius) if alarm.level else 1.0)
                level = max(level, self.in_unit(alarm, alarm.level or 0.0, celsius))
        return Scope(tuple(sorted({a.member for a in self.alarms if self.counts(a)})), reading, level)

    def scope(self, celsius: float) -> Scope:
        """What someone sees who looks at it now: its boxes, and the last minutes in which they read gas."""
        counted = [alarm for alarm in self.alarms if self.counts(alarm)]
        since_ms = max((alarm.last_ms for alarm in counted), default=0) - RECENT_MS
        heights = (
            (a, next((height for end_ms, height in a.recent if end_ms > since_ms), a.height))
            for a in counted
            if a.last_ms > since_ms
        )
        return self.scope_of(heights, celsius)


def review(incident: Incident, news: Scope, now: Scope, now_ms: int, *, far: bool = False) -> list[Event]:
    """Page if `news` lies beyond what is covered. `far` says that it has jumped to distant boxes."""
    covered = incident.cover | incident.shelf
    new = sorted(set(news.boxes) - set(covered.boxes))
    if news.reading and not covered.reading and incident.end_ms is None:
        event = Event("reopened", True, True)
    elif news.reading > WORSE * covered.reading or news.level > covered.level:
        event = Event("worsened", True, True, _worse(incident, news, covered))
    elif new and (incident.answer or now_ms - incident.told_ms >= SPREAD_MS or far):
        named = ", ".join(name.strip() for name in new[:5]) + (" and others" if len(new) > 5 else "")
        event = Event("spread", True, bool(incident.answer), f"It has reached {named}.")
    else:
        return []
    return [page(incident, event, now | news, now_ms)]


def page(incident: Incident, event: Event, told: Scope, now_ms: int) -> Event:
    """A page that tells a reading also tells the levels below it."""
    if incident.answer or incident.told_end or event.name in ("opened", "promoted"):
        incident.paged_ms, incident.escalated_minutes = now_ms, 0.0
    incident.answer, incident.acknowledged_by, incident.acknowledged_ms = "", None, None
    incident.cover, incident.told_ms = replace(told, level=max(told.level, told.reading)), now_ms
    incident.closed_ms, incident.told_end = None, False
    return event


def follows_clean_air(incident: Incident, raised: Collection[Alarm]) -> bool:
    """Whether a new alarm lies apart in time from all the gas that was known, or from its own condition."""
    known = [alarm for alarm in incident.alarms if incident.counts(alarm) and alarm not in raised]
    for new in raised:
        earlier = [old for old in known if new.kind == "level" or old.member == new.member]
        apart = (
            new.start_ms > old.last_ms + MEANDER_MS or new.last_ms < old.start_ms - MEANDER_MS
            for old in earlier
        )
        if earlier and all(apart):
            return True
    return False


def lapse(incident: Incident) -> None:
    """The air has been clean, so gas is news again, unless it is on the shelf."""
    incident.cover = incident.cover.in_clean_air()


def due(incident: Incident, now: Scope, now_ms: int, settings: AlarmSettings) -> list[Event]:
    events = []
    if incident.shelved_until_ms is not None and now_ms >= incident.shelved_until_ms:
        # Gas that stopped just before is given the time that it takes to clear.
        stopped = incident.last_ms < incident.shelved_until_ms - MINUTE_MS
        clearing = stopped and now_ms < incident.shelved_until_ms + settings.hold_ms + MINUTE_MS
        if incident.end_ms is not None or not clearing:
            events += unshelve(incident, now, now_ms)
    if incident.cleared_ms is not None and now_ms - incident.cleared_ms >= LINGER_MS:
        events += _end(incident, now_ms)
    if incident.answer or incident.closed_ms is not None:
        return events
    events += review(incident, now.in_clean_air(), now, now_ms)
    if incident.priority != "high" and incident.end_ms is not None:
        return events
    waited = (now_ms - incident.paged_ms) / MINUTE_MS
    steps = [r.after_minutes for r in settings.routes if RANK[r.priority] <= RANK[incident.priority]]
    reached = max((minutes for minutes in steps if minutes <= waited), default=0.0)
    pause_ms = max(settings.repeat_minutes * MINUTE_MS, _REMINDER_MS.get(incident.priority, 0))
    if reached > incident.escalated_minutes:
        incident.escalated_minutes, incident.reached_minutes = reached, max(reached, incident.reached_minutes)
        events.append(Event("escalated", True))
    elif now_ms - incident.told_ms >= pause_ms:
        events.append(Event("repeated", True))
    else:
        return events
    incident.told_ms = now_ms
    if not incident.told_end:
        incident.cover = replace(now, level=max(now.level, now.reading))
    return events


def unshelve(incident: Incident, now: Scope, now_ms: int) -> list[Event]:
    """Unless a page waits for an answer already, it calls if the gas has outlasted the shelf, or closes."""
    outlasted = incident.end_ms is None or incident.last_ms > (incident.shelved_until_ms or now_ms)
    incident.cover |= incident.shelf.in_clean_air()
    incident.shelved_until_ms, incident.shelf = None, Scope()
    if outlasted and incident.answer:
        return [page(incident, Event("unshelved", True, True), now, now_ms)]
    return [Event("unshelved"), *(_end(incident, now_ms) if incident.answer else [])]


def _end(incident: Incident, now_ms: int) -> list[Event]:
    lapse(incident)
    settled = bool(incident.answer) or incident.priority != "high"
    if settled and incident.shelved_until_ms is not None:
        incident.answer = "shelved"
        return []
    if settled:
        incident.closed_ms = now_ms
    told, incident.told_end = incident.told_end, True
    return [] if told else [Event("ended")]


def audience(incident: Incident, event: Event, settings: AlarmSettings) -> list[str]:
    """The routes that hear of an event. One that was ever paged hears how the incident went on."""
    if incident.past or event.name == "note" or (event.name == "unshelved" and not event.page):
        return []
    if event.name in _MACHINES_ONLY:
        return [MQTT_ROUTE]
    minutes = incident.escalated_minutes if event.page else incident.reached_minutes
    return [MQTT_ROUTE] + [
        route.name
        for route in settings.routes
        if RANK[route.priority] <= RANK[incident.priority] and route.after_minutes <= minutes
    ]


def _worse(incident: Incident, news: Scope, covered: Scope) -> str:
    if incident.kind != "level":
        return ""
    if news.reading >= RAIL_LEVEL:
        return "A sensor has reached the top of its range."
    if not covered.reading:
        return "Readings that came late show more of it."
    if news.reading <= WORSE * covered.reading:
        return f"It has passed the level of {amount(news.level)} {incident.unit}."
    return f"It has risen from {amount(covered.reading)} to {amount(news.reading)} {incident.unit}."
