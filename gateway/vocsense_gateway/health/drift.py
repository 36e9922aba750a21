"""Boxes that drift from their neighbours or miss their events."""

from collections.abc import Iterator

import numpy as np

from vocsense_analysis.sources import neighbours
from vocsense_analysis.sources.neighbours import Finding
from vocsense_core.flags import Flag, Use, barred_from
from vocsense_core.records import Routine
from vocsense_core.spelling import amount
from vocsense_core.times import DAY_MS, HOUR_MS, hour_of
from vocsense_core.units import VOC, WEATHER_UNITS
from vocsense_gateway.config.alarms import AlarmSettings
from vocsense_gateway.store.neighbours import reporting, wide, wind_sensors
from vocsense_gateway.store.store import Store

# In damp air each sensor errs by its own amount, and a value at its rail is no measure of gain.
_BARRED = barred_from(Use.MAP) | Flag.NEAR_CONDENSATION | Flag.SATURATED
_AT_ONCE = 300  # boxes in memory, with their neighbours


def drift_findings(
    store: Store, settings: AlarmSettings, now_ms: int
) -> dict[str, dict[tuple[str, str], str]]:
    """For each kind of alarm, a sentence by box and quantity."""
    found: dict[str, dict[tuple[str, str], str]] = {"drift": {}, "missed_events": {}}
    for quantity, unit in store.units.all().items():
        span = store.means.span(quantity)
        if quantity not in WEATHER_UNITS and span and now_ms - span[0] >= neighbours.FEWEST_HOURS * HOUR_MS:
            for box, finding in _findings(store, settings, quantity, hour_of(now_ms)):
                kind = "missed_events" if finding.kind == "missed" else "drift"
                found[kind][box, quantity] = f"{quantity}: {_sentence(finding, unit)}"
    return found


def _sentence(finding: Finding, unit: str) -> str:
    if finding.kind == "missed":
        return f"it missed {finding.size:.0f} of the {finding.of} rises that its neighbours saw."
    if finding.kind == "zero":
        way = "risen" if finding.size > 0 else "fallen"
        return f"its zero has {way} by {amount(abs(finding.size))} {unit} against its neighbours."
    return f"its response is {finding.size:.0%} of what it was, against its neighbours."


def _findings(
    store: Store, settings: AlarmSettings, quantity: str, end_ms: int
) -> Iterator[tuple[str, Finding]]:
    start_ms = end_ms - neighbours.HISTORY_HOURS * HOUR_MS
    points, places = store.places.points(end_ms), store.places.at(end_ms)
    # In order of place, so that boxes read together share their neighbours.
    boxes = sorted(
        reporting(store, quantity, end_ms - DAY_MS, end_ms) & points.keys(), key=points.__getitem__
    )
    if len(boxes) < 4:
        return
    around = neighbours.nearest(np.array([points[box] for box in boxes]))
    vanes = wind_sensors(store, settings, boxes, points, end_ms - DAY_MS, end_ms)
    # A box's history starts again when it moves, and when a span has put it right.
    since_ms = {box: places[box].since_ms for box in boxes}
    for stored in store.records.find(Routine, start_ms=start_ms):
        routine = stored.record
        if routine.quantity == quantity and routine.kind in ("zero", "span") and routine.outcome == "passed":
            since_ms[stored.box] = max(since_ms.get(stored.box, 0), stored.time_ms)
    hours = np.arange(start_ms, end_ms, HOUR_MS)
    for at in range(0, len(boxes), _AT_ONCE):
        some = range(at, min(at + _AT_ONCE, len(boxes)))
        read = sorted({boxes[i] for i in (*some, *around[some].ravel())})
        rows = store.means.hours(start_ms, end_ms, [quantity], read)
        means, uncertainties = (
            wide(rows, quantity, _BARRED, column).reindex(index=hours, columns=read)
            for column in ("mean", "uncertainty")
        )
        masts = {vanes[boxes[i]] for i in some if boxes[i] in vanes}
        winds = store.means.hourly("wind_direction", start_ms, end_ms, boxes=masts)
        for i in some:
            own = np.where(hours >= since_ms[boxes[i]], means[boxes[i]], np.nan)
            direction = winds.reindex(columns=[vanes.get(boxes[i])]).to_numpy(float)[:, 0]
            others = means[[boxes[j] for j in around[i]]].to_numpy(float)
            error = neighbours.zero_error_of(own, uncertainties[boxes[i]].to_numpy(float))
            if finding := neighbours.compare(own, others, direction, error if quantity == VOC else 0.0):
                yield boxes[i], finding
