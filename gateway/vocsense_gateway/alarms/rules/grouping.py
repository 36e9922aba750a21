"""Which incident an alarm or a leak belongs to.

Two rises are taken to have one source by their places and times, until a leak's estimate tells them apart.
"""

from collections.abc import Iterable
from itertools import chain

from vocsense_gateway.alarms.rules.episodes import Alarm
from vocsense_gateway.alarms.rules.incidents import LINGER_MS, Incident
from vocsense_gateway.alarms.rules.leaks import Leak
from vocsense_gateway.alarms.rules.scope import NEAR_M, Mark, Points, is_within
from vocsense_gateway.config.alarms import AlarmSettings

_PLUME_M = (
    1.5 * NEAR_M
)  # from the boxes that have seen a leak, to one that a turn of the wind may bring it to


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
            fits = fits or is_in_plume(incident, alarm, points)
        if fits:
            found.append(incident)

    def rank(one: Incident) -> tuple[int, ...]:
        near, is_open = _reaches(one, alarm, points, NEAR_M), one.closed_ms is None
        return _on_shelf(one, alarm), is_open, _explains(one, alarm), _has(one, alarm), near, one.id

    return sorted(found, key=rank, reverse=True) if len(found) > 1 else found


def is_in_plume(incident: Incident, alarm: Alarm, points: Points) -> bool:
    """A level is passed sooner than a leak is estimated, so its box may not yet be among the leak's."""
    return any(
        leak.explains(alarm)
        or (
            leak.active
            and leak.overlaps(alarm)
            and is_within(alarm.subject, leak.estimate.boxes, points, _PLUME_M)
        )
        for leak in incident.standing_leaks
    )


def for_leak(leak: Leak, incidents: Iterable[Incident]) -> Incident | None:
    """The incident of its level alarms, or of the same source a while ago."""

    def own_alarms(incident: Incident) -> int:
        return sum(map(leak.explains, incident.alarms))

    def awaits(incident: Incident) -> bool:
        if incident.closed_ms is not None or not (incident.leak and leak.may_repeat(incident.leak)):
            return False
        lingers = any(leak.overlaps(other, LINGER_MS) for other in incident.standing_leaks)
        return lingers or incident.shelved_until_ms is not None

    found = [one for one in incidents if may_keep(one, leak) and (own_alarms(one) or awaits(one))]
    return max(found, key=lambda one: (one.closed_ms is None, own_alarms(one), -one.id), default=None)


def may_keep(incident: Incident, leak: Leak) -> bool:
    """An incident has one source."""
    return all(leak.may_repeat(other) for other in incident.standing_leaks if other.number != leak.number)


def misplaced(leak: Leak, incident: Incident) -> list[Alarm]:
    """The alarms in another leak's incident that only this leak explains."""
    if incident.leak is None or incident.past:
        return []
    return [alarm for alarm in incident.alarms if leak.explains(alarm) and not _explains(incident, alarm)]


def _explains(incident: Incident, alarm: Alarm) -> bool:
    return any(leak.explains(alarm) for leak in incident.standing_leaks)


def _on_shelf(incident: Incident, alarm: Alarm) -> bool:
    return bool(incident.shelf.boxes.get(alarm.member, Mark()).reading)


def _has(incident: Incident, alarm: Alarm) -> bool:
    return any(other.subject == alarm.subject and other.member == alarm.member for other in incident.alarms)


def _reaches(incident: Incident, alarm: Alarm, points: Points, reach_m: float) -> bool:
    boxes = chain(
        (other.subject for other in reversed(incident.alarms)),
        (box for leak in incident.standing_leaks for box in leak.estimate.boxes),
    )
    return is_within(alarm.subject, boxes, points, reach_m)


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
