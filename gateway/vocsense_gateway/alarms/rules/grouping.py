"""Which incident an alarm belongs to. Two rises are taken to have one source by their places and times."""

from collections.abc import Iterable

from vocsense_gateway.alarms.rules.episodes import Alarm
from vocsense_gateway.alarms.rules.incidents import LINGER_MS, Incident
from vocsense_gateway.alarms.rules.scope import NEAR_M, Mark, Points, is_within
from vocsense_gateway.config.alarms import AlarmSettings


def fitting(
    alarm: Alarm, incidents: Iterable[Incident], points: Points, settings: AlarmSettings, now_ms: int
) -> list[Incident]:
    """Those of its kind and quantity that may take the alarm, the best first."""
    found, reach_m = [], 1000 * settings.plume_km
    for incident in incidents:
        waiting = not incident.answer and incident.closed_ms is None
        if alarm.kind != "level":
            fresh = waiting and now_ms - incident.opened_ms < LINGER_MS
            fits = incident.closed_ms is None and (fresh or _has(incident, alarm))
        else:
            within_m = reach_m if waiting or incident.past else min(NEAR_M, reach_m)
            fits = _has_room(incident, alarm, waiting) and _reaches(incident, alarm, points, within_m)
        if fits:
            found.append(incident)

    def rank(one: Incident) -> tuple[bool, bool, bool, bool, int]:
        near = _reaches(one, alarm, points, NEAR_M)
        return _on_shelf(one, alarm), one.closed_ms is None, _has(one, alarm), near, one.id

    return sorted(found, key=rank, reverse=True) if len(found) > 1 else found


def _on_shelf(incident: Incident, alarm: Alarm) -> bool:
    return bool(incident.shelf.boxes.get(alarm.member, Mark()).reading)


def _has(incident: Incident, alarm: Alarm) -> bool:
    return any(other.subject == alarm.subject and other.member == alarm.member for other in incident.alarms)


def _reaches(incident: Incident, alarm: Alarm, points: Points, reach_m: float) -> bool:
    return is_within(alarm.subject, (other.subject for other in reversed(incident.alarms)), points, reach_m)


def _has_room(incident: Incident, alarm: Alarm, waiting: bool) -> bool:
    """Whether its times and its shelf allow the rise."""
    if waiting:  # it takes all of a night's plumes, and backlog from before its start
        return True
    before = alarm.last_ms < incident.start_ms - LINGER_MS
    if _on_shelf(incident, alarm):
        return not before
    if incident.answer == "shelved" and (incident.closed_ms is None or not _has(incident, alarm)):
        return False
    after = incident.end_ms is not None and alarm.start_ms > incident.last_ms + LINGER_MS
    if not (before or after):
        return True
    # Backlog comes box by box, so parts of one leak that were all over before it opened may lie apart.
    return (
        incident.closed_ms is None and max(alarm.last_ms, incident.last_ms) < incident.opened_ms - LINGER_MS
    )
