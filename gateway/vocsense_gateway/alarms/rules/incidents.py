"""One incident, and when it pages.

Each page and each answer has a `Scope`: what people then knew of each box. `review` compares what is new
with that scope, and pages for whatever lies beyond it. A shelf has a scope of its own, which holds until its
time is up, whatever else happens to the incident. `review_leak` does the same for the size of its leak, and
`due` lets time pass. All three change the incident, and return the events that follow.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from typing import Literal, NamedTuple, Protocol

from vocsense_analysis.leaks.estimate import rounded
from vocsense_core.errors import VocsenseError
from vocsense_core.spelling import amount
from vocsense_core.times import DAY_MS, HOUR_MS, MINUTE_MS
from vocsense_core.units import conversion, split_unit
from vocsense_gateway.alarms.rules.episodes import RECENT_MS, Alarm
from vocsense_gateway.alarms.rules.leaks import Leak, Origin
from vocsense_gateway.alarms.rules.scope import WORSE, Mark, Points, Scope, Size, is_within
from vocsense_gateway.config.alarms import MQTT_ROUTE, RAIL_LEVEL, RANK, AlarmSettings, Priority

LINGER_MS = 30 * MINUTE_MS  # a plume that is back within this time is the same plume
MEANDER_MS = 15 * MINUTE_MS  # and within this time, a page or an answer still covers it
SPREAD_MS = 2 * MINUTE_MS  # between pages of an unanswered one that is no worse as a whole
_CORRECTION_MS = 10 * MINUTE_MS  # at least, before an update that corrects the last
_LEAK_CLEARS_MS = 40 * MINUTE_MS  # for the estimator to find that a leak has stopped
_REMINDER_MS = {"medium": 4 * HOUR_MS, "low": DAY_MS}
_MACHINES_ONLY = frozenset({"cleared", "returned"})  # a meandering plume does this all night

Answer = Literal["", "acknowledged", "shelved"]


class Surroundings(Protocol):
    celsius: float  # at which units convert
    zone: tzinfo

    @property
    def points(self) -> Points: ...

    @property
    def away(self) -> Collection[str]:
        """The boxes that are not at their places."""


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
    end_ms: int | None = None  # None while any of its alarms or leaks is active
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
    cover: Scope = field(default_factory=Scope)  # of its last page or acknowledgement
    shelf: Scope = field(default_factory=Scope)
    paged_ms: int = 0  # since when it has waited for an answer
    told_ms: int = 0
    told_end: bool = False
    escalated_minutes: float = 0.0
    reached_minutes: float = 0.0  # the furthest that it has ever escalated
    reached_priority: Priority = "low"  # the highest, as a leak's falls when it turns out to be outside
    told_origin: Origin = field(default_factory=Origin)  # what people have heard of its leak
    updated_ms: int = 0  # when they last heard
    alarms: list[Alarm] = field(default_factory=list)
    leaks: list[Leak] = field(default_factory=list)  # one source, which may have stopped and started again

    @property
    def standing_leaks(self) -> list[Leak]:
        return [leak for leak in self.leaks if not leak.withdrawn]

    @property
    def leak(self) -> Leak | None:
        """The latest."""
        return max(self.standing_leaks, key=lambda leak: leak.start_ms, default=None)

    @property
    def parts(self) -> list[Alarm | Leak]:
        """What gives it its times. A withdrawn leak does so only where there is nothing else."""
        parts: list[Alarm | Leak] = [*self.alarms, *self.standing_leaks]
        return parts or [*self.leaks]

    @property
    def last_ms(self) -> int:
        return max(part.last_ms for part in self.parts)

    @property
    def is_alarming(self) -> bool:
        """Whether any of its alarms is active. Its leak may go on below every level."""
        return any(alarm.active for alarm in self.alarms)

    @property
    def end_measured(self) -> bool | None:
        """False if any box lost sight of the gas, since it may have gone on there."""
        ends = {alarm.end_measured for alarm in self.alarms}
        ends |= {self.leak.estimate.end_measured} if self.leak else set()
        return False if False in ends else None if None in ends else True

    def counts(self, alarm: Alarm | Leak) -> bool:
        """One of low priority, such as a rise in fog, never makes a more urgent incident page."""
        return alarm.priority != "low" or self.priority == "low"

    def in_unit(self, alarm: Alarm, value: float, celsius: float) -> float:
        """Where only their gases keep two units from converting, the gas is left aside."""
        for target in (self.unit, split_unit(self.unit)[0]) if value < RAIL_LEVEL else ():
            with suppress(VocsenseError):
                scale, offset = conversion(alarm.quantity, alarm.unit, target, celsius=celsius)
                return value * scale + offset
        return value

    def marks(self, heights: Iterable[tuple[Alarm, float]], celsius: float) -> Scope:
        """These readings, each with its alarm's level."""

        def mark(alarm: Alarm, height: float) -> Mark:
            if alarm.level is None:
                return Mark(1.0)
            return Mark(self.in_unit(alarm, height, celsius), self.in_unit(alarm, alarm.level, celsius))

        return Scope.of(
            (alarm.member, mark(alarm, height)) for alarm, height in heights if self.counts(alarm)
        )

    def readings(self, celsius: float) -> Scope:
        """Each box that is in the gas, or last was, by its own last minutes there. Boxes report unevenly."""
        counted = sorted(filter(self.counts, self.alarms), key=lambda alarm: alarm.last_ms)
        since_ms = {alarm.member: alarm.last_ms - RECENT_MS for alarm in counted}
        heights = (
            (a, next((height for end_ms, height in a.recent if end_ms > since_ms[a.member]), a.height))
            for a in counted
            if a.last_ms > (since_ms[a.member] if a.active else counted[-1].last_ms - RECENT_MS)
        )
        return self.marks(heights, celsius)

    def scope(self, around: Surroundings) -> Scope:
        """What someone who looks at it now takes in.

        The wind swings a plume from box to box. So a box stands for as much as one near it reads, but for no
        more than it has read itself.
        """
        now = self.readings(around.celsius).boxes
        highest_first = sorted(now, key=now.__getitem__, reverse=True)
        scope = {}
        for box, peak in self.marks(((a, a.height) for a in self.alarms), around.celsius).boxes.items():
            own = now.get(box, Mark())
            near = (now[b] for b in highest_first if b == box or is_within(box, [b], around.points))
            lent = own if own == peak else next(near, own)
            scope[box] = Mark(min(lent.reading, peak.reading), max(own.level, min(lent.level, peak.level)))
        return Scope(scope, self.leak.size if self.leak else None)


def review(incident: Incident, news: Scope, around: Surroundings, now_ms: int) -> list[Event]:
    """Page if `news` lies beyond what is covered."""
    covered = incident.cover | incident.shelf
    beyond = Scope({box: m for box, m in news.boxes.items() if m.exceeds(covered.boxes.get(box, Mark()))})
    known = covered.boxes.keys()
    new = sorted({alarm.member for alarm in incident.alarms if incident.counts(alarm)} - known)
    if not (beyond.boxes or new):
        return []
    most, worst = (covered & incident.readings(around.celsius)).highest(), beyond.highest()
    far = incident.kind == "level" and not all(is_within(box, known, around.points) for box in new)
    # So that a plume that sweeps the fence is no flood, nor a regional episode.
    urgent = incident.answer or worst.exceeds(most) or (far and len(new) >= len(known))
    if not urgent and now_ms - incident.told_ms < SPREAD_MS:
        return []
    risen = [box for box in beyond.boxes if covered.boxes.get(box, Mark()).reading]
    if covered.leak and not known:  # its leak has been below every level until now
        box = max(beyond.boxes, key=beyond.boxes.__getitem__, default=new[0])
        event = Event("worsened", True, True, f"{box} has passed a level.")
    elif worst.reading and not covered.highest().reading:
        late = "" if incident.end_ms is None else "Readings that came late show more of it."
        event = Event("worsened" if late else "reopened", True, True, late)
    elif risen or worst.exceeds(most):
        box = max(risen if not worst.exceeds(most) else beyond.boxes, key=beyond.boxes.__getitem__)
        event = Event("worsened", True, True, _worse(incident, box, beyond.boxes[box], covered))
    else:
        reached = sorted({*new, *beyond.boxes})
        named = ", ".join(name.strip() for name in reached[:5]) + (" and others" if len(reached) > 5 else "")
        event = Event("spread", True, bool(incident.answer) or far, f"It has reached {named}.")
    told = incident.scope(around) | news
    if not event.renewed:  # whoever has answered at a paging service learns nothing from it
        kept = incident.cover & told.with_lower_levels()
        boxes = told.boxes | {box: mark for box, mark in kept.boxes.items() if mark.reading}
        told = Scope(boxes, kept.leak or told.leak)
    return [page(incident, event, told, now_ms)]


def review_leak(incident: Incident, around: Surroundings, now_ms: int) -> list[Event]:
    """Page if its leak lies beyond what is covered. Otherwise tell what has been learnt of it."""
    if (leak := incident.leak) is None:
        return []
    if leak.active and incident.counts(leak):
        size, covered = leak.size, (incident.cover | incident.shelf).leak
        # Without rates there are only readings to go by, and its level alarms page for those.
        by_levels = any(a.active and incident.counts(a) and leak.explains(a) for a in incident.alarms)
        if covered and by_levels and not (size.rate and covered.rate):
            _take_as_covered(incident, covered := size)
        event = None
        if covered is None and (incident.told_end or not any(map(leak.explains, incident.alarms))):
            event = Event("reopened", True, True)
        elif covered and size.exceeds(covered):
            event = Event("worsened", True, True, _grown(size, covered, leak.unit))
        elif incident.closed_ms is not None:
            event = Event("reopened", True, True)
        if event:
            return [page(incident, event, incident.scope(around), now_ms)]
        if covered is None or (size.rate and not covered.rate):
            _take_as_covered(incident, size)
    origin, waited_ms = Origin.of(leak), now_ms - incident.updated_ms
    # Each correction waits as long as the leak had lasted at the one before, so that they thin out.
    pause_ms = min(max(incident.updated_ms - leak.start_ms, _CORRECTION_MS), _REMINDER_MS["medium"])
    adds = origin.adds_to(incident.told_origin) and waited_ms >= SPREAD_MS
    corrects = origin.corrects(incident.told_origin) and waited_ms >= pause_ms
    return [Event("updated")] if (adds or corrects) and incident.closed_ms is None else []


def _take_as_covered(incident: Incident, size: Size) -> None:
    """The first measure of gas that people know of already."""
    if incident.answer == "shelved":
        incident.shelf = replace(incident.shelf, leak=size)
    else:
        incident.cover = replace(incident.cover, leak=size)


def _grown(size: Size, covered: Size, unit: str) -> str:
    if size.rate and covered.rate:
        return f"The leak's estimate has risen from {rounded(covered.rate)} to {rounded(size.rate)} kg/h."
    return f"The leak's highest rise has gone from {amount(covered.peak)} to {amount(size.peak)} {unit}."


def page(incident: Incident, event: Event, told: Scope, now_ms: int) -> Event:
    if incident.answer or incident.closed_ms is not None or event.name in ("opened", "promoted"):
        incident.paged_ms, incident.escalated_minutes = now_ms, 0.0
    incident.answer, incident.acknowledged_by, incident.acknowledged_ms = "", None, None
    incident.cover, incident.told_ms = told.with_lower_levels(), now_ms
    incident.closed_ms, incident.told_end = None, False
    return event


def follows_clean_air(incident: Incident, raised: Collection[Alarm], now_ms: int) -> bool:
    """Whether a new alarm lies apart from all the gas that was known, or from its own last condition.

    A link that was down is not clean air. Nor does old backlog page anew while a page waits for an answer.
    """
    known = [alarm for alarm in incident.alarms if incident.counts(alarm) and alarm not in raised]

    def apart(new: Alarm, old: Alarm) -> bool:
        ended = old.end_measured or new.level is None or (not old.active and new.member != old.member)
        later = new.start_ms > old.last_ms + MEANDER_MS
        return bool(later and ended) or (new.last_ms < old.start_ms - MEANDER_MS and bool(new.end_measured))

    for new in raised:
        earlier = [old for old in known if new.level or old.member == new.member]
        fresh = incident.answer or now_ms - new.last_ms < MEANDER_MS
        if earlier and fresh and all(apart(new, old) for old in earlier):
            return True
    return False


def lapse(incident: Incident) -> None:
    """The air has been clean, so gas is news again, unless it is on the shelf.

    While a fitted plume goes on, clean air at a box shows only that the wind has turned.
    """
    leak = incident.leak if incident.leak and incident.leak.active else None
    if not (leak and leak.estimate.rate):
        incident.cover = replace(incident.cover.in_clean_air(), leak=incident.cover.leak if leak else None)


def present(incident: Incident, around: Surroundings) -> Scope:
    return incident.readings(around.celsius) if incident.is_alarming else Scope()


def due(incident: Incident, around: Surroundings, now_ms: int, settings: AlarmSettings) -> list[Event]:
    events = []
    if incident.shelved_until_ms is not None and now_ms >= incident.shelved_until_ms:
        # Gas that stopped just before is given the time that it takes to clear.
        leak = incident.leak
        stopped = incident.last_ms < incident.shelved_until_ms - MINUTE_MS and not (leak and leak.in_sight)
        clears_ms = _LEAK_CLEARS_MS if leak and leak.active and not incident.is_alarming else settings.hold_ms
        clearing = stopped and now_ms < incident.shelved_until_ms + clears_ms + MINUTE_MS
        if incident.end_ms is not None or not clearing:
            events += unshelve(incident, around, now_ms)
    if incident.cleared_ms is not None and now_ms - incident.cleared_ms >= LINGER_MS:
        events += _end(incident, now_ms)
    events += review_leak(incident, around, now_ms)
    if incident.answer or incident.closed_ms is not None:
        return events
    events += review(incident, present(incident, around), around, now_ms)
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
    # What it has fallen to is now known. A repeat never raises the cover, or a slow rise would hide.
    incident.cover &= incident.scope(around).with_lower_levels()
    return events


def unshelve(incident: Incident, around: Surroundings, now_ms: int) -> list[Event]:
    """Unless a page waits for an answer already, it calls if the gas has outlasted the shelf, or closes."""
    outlasted = incident.end_ms is None or incident.last_ms > (incident.shelved_until_ms or now_ms)
    incident.cover |= incident.shelf.in_clean_air()
    incident.shelved_until_ms, incident.shelf = None, Scope()
    if outlasted and incident.answer:
        return [page(incident, Event("unshelved", True, True), incident.scope(around), now_ms)]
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
    priority = incident.priority if event.page else incident.reached_priority
    return [MQTT_ROUTE] + [
        route.name
        for route in settings.routes
        if RANK[route.priority] <= RANK[priority] and route.after_minutes <= minutes
    ]


def _worse(incident: Incident, box: str, mark: Mark, covered: Scope) -> str:
    before = covered.boxes.get(box, Mark()).reading
    if mark.reading >= RAIL_LEVEL:
        return f"{box} has reached the top of its range."
    if mark.reading <= WORSE * before:
        return f"{box} has passed the level of {amount(mark.level)} {incident.unit}."
    since = f" from {amount(before)}" if before else ""
    return f"{box} has risen{since} to {amount(mark.reading)} {incident.unit}."
