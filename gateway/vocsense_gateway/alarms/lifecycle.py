"""The rules of an incident: which alarms share one, and when people are told again. No I/O.

`update` is called when its alarms change, and `due` as time passes. Each changes the incident and returns
the names of the events that follow, and `audience` says which routes get a message for each.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from vocsense_core.times import DAY_MS, HOUR_MS, MINUTE_MS
from vocsense_gateway.alarms.episodes import Alarm
from vocsense_gateway.config.alarms import MQTT_ROUTE, RANK, AlarmSettings, Priority

LINGER_MS = 30 * MINUTE_MS  # a plume that is back within this time is the same plume
_MEANDER_MS = 15 * MINUTE_MS  # and within this time, an acknowledgement covers it

_REMINDER_MS = {"medium": 4 * HOUR_MS, "low": DAY_MS}
PAGES = frozenset(
    {"opened", "promoted", "worsened", "spread", "reopened", "repeated", "escalated", "unshelved"}
)
_MACHINES_ONLY = frozenset({"cleared", "returned"})  # a meandering plume does this all night


@dataclass(slots=True, kw_only=True)
class Incident:
    id: int = 0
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
    acknowledged_by: str | None = None
    acknowledged_ms: int | None = None
    shelved_until_ms: int | None = None
    paged_ms: int = 0  # since when it has waited for an answer
    told_ms: int = 0
    told_subjects: int = 0
    told_peak: float | None = None
    told_end: bool = False
    escalated_minutes: float = 0.0

    @property
    def answered(self) -> bool:
        return self.acknowledged_ms is not None or self.shelved_until_ms is not None


@dataclass(frozen=True, slots=True)
class Summary:
    """What an incident's alarms add up to. Subjects and peak are of those with its highest priority."""

    priority: Priority
    subjects: int
    start_ms: int
    end_ms: int | None
    peak: float | None
    new_box: bool = False  # has a rise that its acknowledgement or shelf does not cover
    new_rise: bool = False  # the same, at a box that it had reached before


def may_join(incident: Incident, alarm: Alarm, known: bool, now_ms: int) -> bool:
    """Whether the times allow it. `known` says that the alarm's subject is in the incident already."""
    unanswered = not (incident.past or incident.answered)
    if alarm.kind != "level":
        return known or (unanswered and now_ms - incident.opened_ms < LINGER_MS)
    # One that still waits for an answer takes all of a night's plumes, and backlog from before its start.
    after = incident.end_ms is not None and alarm.start_ms > incident.end_ms + LINGER_MS
    return unanswered or not (after or alarm.last_ms < incident.start_ms - LINGER_MS)


def covers(incident: Incident, rise: Alarm, beside: Iterable[Alarm], hold_ms: int) -> bool:
    """Whether an answer holds for a new rise, given the earlier alarms at its box and next to it."""
    last_ms = max((alarm.last_ms for alarm in beside), default=None)
    if last_ms is None or incident.shelved_until_ms is not None:
        return last_ms is not None
    answered_in_clean_air = last_ms + hold_ms < (incident.acknowledged_ms or 0) < rise.start_ms
    return rise.start_ms - last_ms <= _MEANDER_MS and not answered_in_clean_air


def update(incident: Incident, summary: Summary, now_ms: int) -> list[str]:
    """Take in what its alarms now say. Returns the events that follow."""
    events = []
    new, higher = not incident.subjects, RANK[summary.priority] > RANK[incident.priority]
    wider, was_over = summary.subjects > incident.subjects, incident.end_ms is not None
    incident.priority = summary.priority if higher else incident.priority
    incident.subjects, incident.peak = summary.subjects, summary.peak
    incident.start_ms, incident.end_ms = summary.start_ms, summary.end_ms
    if incident.past:
        return ["recorded"] if new else []
    answered = incident.acknowledged_ms if incident.shelved_until_ms is None else None
    if new or higher:
        events.append("opened" if new else "promoted")
    elif (
        answered is not None
        and summary.peak
        and incident.told_peak
        and summary.peak >= 2 * incident.told_peak
    ):
        events.append("worsened")
    elif summary.new_box or (answered is not None and wider and now_ms - answered > HOUR_MS):
        events.append("spread")  # it may be a second leak, which nobody has answered for
    elif summary.new_rise or (incident.told_end and summary.end_ms is None):
        events.append("reopened")
    if events:
        incident.acknowledged_by = incident.acknowledged_ms = incident.shelved_until_ms = None
        incident.paged_ms, incident.escalated_minutes = now_ms, 0.0
    if was_over != (summary.end_ms is not None):
        incident.cleared_ms, incident.told_end = None if was_over else now_ms, False
        events.append("returned" if was_over else "cleared")
    return events


def due(incident: Incident, now_ms: int, settings: AlarmSettings) -> list[str]:
    """Let time pass. Returns the events that follow."""
    events = []
    over = incident.cleared_ms is not None and now_ms - incident.cleared_ms >= LINGER_MS
    if over and not incident.told_end:
        incident.told_end = True
        events.append("ended")
    if over and (incident.acknowledged_ms is not None or incident.priority != "high"):
        incident.closed_ms, incident.shelved_until_ms = now_ms, None
        return events
    if incident.shelved_until_ms is not None:
        if now_ms < incident.shelved_until_ms:
            return events
        incident.shelved_until_ms, incident.paged_ms = None, now_ms
        if incident.end_ms is None:  # shelving silences it for a time, and does not answer it
            incident.acknowledged_by = incident.acknowledged_ms = None
        return [*events, "unshelved"] if incident.acknowledged_ms is None else events
    if incident.acknowledged_ms is not None or (incident.priority != "high" and incident.end_ms is not None):
        return events
    waited = (now_ms - incident.paged_ms) / MINUTE_MS
    steps = [r.after_minutes for r in settings.routes if RANK[r.priority] <= RANK[incident.priority]]
    reached = max((minutes for minutes in steps if minutes <= waited), default=0.0)
    pause_ms = settings.repeat_minutes * MINUTE_MS
    if incident.subjects <= incident.told_subjects:
        pause_ms = max(pause_ms, _REMINDER_MS.get(incident.priority, 0))
    if reached > incident.escalated_minutes:
        incident.escalated_minutes = reached
        events.append("escalated")
    elif now_ms - incident.told_ms >= pause_ms:
        events.append("repeated")
    return events


def audience(incident: Incident, event: str, settings: AlarmSettings) -> list[str]:
    """The routes that hear of an event."""
    if incident.past or event == "note":
        return []
    if event in _MACHINES_ONLY:
        return [MQTT_ROUTE]
    return [MQTT_ROUTE] + [
        route.name
        for route in settings.routes
        if RANK[route.priority] <= RANK[incident.priority]
        and route.after_minutes <= incident.escalated_minutes
    ]
