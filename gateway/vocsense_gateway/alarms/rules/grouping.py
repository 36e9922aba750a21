"""Which incident an alarm belongs to. Two rises are taken to have one source by their places and times."""

import math
from collections.abc import Iterable, Mapping

from vocsense_gateway.alarms.rules.episodes import Alarm
from vocsense_gateway.alarms.rules.incidents import LINGER_MS, Incident
from vocsense_gateway.config.alarms import AlarmSettings

NEAR_M = 1000.0  # across a plant, where a turn of the wind takes one plume to other boxes

Points = Mapping[str, tuple[float, float, float]]  # in metres


def apart_m(box: str, others: Iterable[str], points: Points) -> float:
    """From the nearest. A box with no place is taken to be near: most such sites are one plant."""
    here = points.get(box)
    places = (points.get(other) for other in others)
    return min((math.dist(here, there) if here and there else 0.0 for there in places), default=math.inf)


def fitting(
    alarm: Alarm, incidents: Iterable[Incident], points: Points, settings: AlarmSettings, now_ms: int
) -> list[Incident]:
    """Those of its kind and quantity that may take the alarm, the best first."""
    found = []
    for incident in incidents:
        known = any(other.member == alarm.member for other in incident.alarms)
        waiting = not incident.answer and incident.closed_ms is None
        distance_m = 0.0
        if alarm.kind != "level":
            fresh = waiting and now_ms - incident.opened_ms < LINGER_MS
            fits = incident.closed_ms is None and (known or fresh)
        else:
            distance_m = apart_m(alarm.subject, (other.subject for other in incident.alarms), points)
            fits = _takes_rise(incident, alarm, known, waiting, distance_m, 1000 * settings.plume_km)
        if fits:
            on_shelf = alarm.member in incident.shelf.boxes
            found.append(((not on_shelf, incident.closed_ms is not None, not known, distance_m), incident))
    return [incident for _, incident in sorted(found, key=lambda pair: (pair[0], -pair[1].id))]


def _takes_rise(
    incident: Incident, alarm: Alarm, known: bool, waiting: bool, distance_m: float, reach_m: float
) -> bool:
    if waiting:  # it takes all of a night's plumes, and backlog from before its start
        return distance_m <= reach_m
    before = alarm.last_ms < incident.start_ms - LINGER_MS
    if incident.shelved_until_ms is not None and alarm.member in incident.shelf.boxes:
        return not before
    if incident.answer == "shelved" and not known:
        return False
    after = incident.end_ms is not None and alarm.start_ms > incident.last_ms + LINGER_MS
    if incident.past:
        return distance_m <= reach_m and not (before or after)
    # Backlog comes box by box, so parts of one leak that were all over before it opened may lie apart.
    all_late = (
        incident.closed_ms is None and max(alarm.last_ms, incident.last_ms) < incident.opened_ms - LINGER_MS
    )
    return distance_m <= min(NEAR_M, reach_m) and (all_late or not (before or after))
