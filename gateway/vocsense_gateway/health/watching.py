"""Whether a box's sensors would see a leak.

A box should watch each quantity that has a level and that it measures, or lately did. Whatever stops that is
either an alarm or an excuse, and an excuse that has lasted too long is an alarm too.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import numpy as np

from vocsense_core.flags import TABLE, Flag, Use, barred_from, flag_names
from vocsense_core.readings import Block
from vocsense_core.times import DAY_MS, HOUR_MS
from vocsense_core.units import VOC
from vocsense_gateway.health.findings import FAULT_MS, BoxStatus, Finding, Severity
from vocsense_gateway.site import Site
from vocsense_gateway.store.store import Store

_FLAGS: dict[Flag, tuple[Severity, str]] = {
    Flag.FAULT: ("alarm", "fault"),
    Flag.STUCK: ("alarm", "fault"),
    Flag.POSSIBLY_BLIND: ("alarm", "blind"),
    Flag.OUT_OF_RANGE: ("alarm", "fault"),
    Flag.SUSPECT: ("alarm", ""),  # `checks` raises its alarm
    Flag.WARM_UP: ("warning", ""),
    Flag.CALIBRATING: ("warning", ""),
    Flag.MAINTENANCE: ("warning", ""),
    Flag.UNCALIBRATED: ("warning", ""),
    Flag.INVALIDATED: ("warning", ""),
    Flag.MISSING_INPUT: ("warning", ""),
    Flag.CALIBRATION_OVERDUE: ("warning", "overdue"),
}
_BARRED = barred_from(Use.ALARMS)
_STOPPING = _BARRED | Flag.STUCK | Flag.POSSIBLY_BLIND
# The most hours of each, within twice as many, so that a restart does not begin the count again. A cell
# warms up for 2 hours and a command gives 8 of maintenance, and a part of an hour may count as a whole one.
_EXCUSE_HOURS = {Flag.WARM_UP: 4, Flag.CALIBRATING: 4, Flag.MAINTENANCE: 10, Flag.INVALIDATED: 24}
_AWAY_DAYS = 45  # a co-location takes up to six weeks
_REMEMBERED_MS = 30 * DAY_MS  # after this, a sensor that is gone is taken to have been removed

Excused = Mapping[tuple[str, Flag], list[str]]  # by box and flag: the quantities that have had too much of it


def add_watched(site: Site, store: Store, boxes: Sequence[BoxStatus], now_ms: int) -> None:
    settings = site.settings.alarms
    for quantity in dict.fromkeys([VOC, *(level.quantity for level in settings.levels)]):
        covered = [box for box in boxes if settings.levels_at(box.name, quantity)]
        lacking = {box.name for box in covered if not box.newest or box.newest.column(quantity) is None}
        last_ms = store.means.newest_hours(quantity, lacking)
        for box in covered:
            unknown = quantity == VOC and box.newest is None
            if box.name not in lacking or unknown or now_ms - last_ms.get(box.name, 0) < _REMEMBERED_MS:
                box.watched.append(quantity)


def add_sensor_findings(store: Store, boxes: Sequence[BoxStatus], now_ms: int) -> None:
    judged = [(box, box.newest) for box in boxes if box.newest and box.recent]
    flagged = [(box, newest) for box, newest in judged if newest.flags.any()]
    too_long, units = _excused_too_long(store, flagged, now_ms), store.units.stored()
    for box, newest in flagged:
        box.findings += _flags(box, newest, too_long)
    for box, newest in judged:
        box.findings += _values(store, box, newest, units)
    for box in boxes:
        if box.place and box.place.away:
            box.findings.append(_away(box, now_ms - box.place.since_ms))


def add_station_findings(site: Site, store: Store, stations: Sequence[BoxStatus], now_ms: int) -> None:
    """A station watches what has a level, unless all its hours are too old to page."""
    settings, stale = site.settings.alarms, defaultdict[str, dict[str, str]](dict)
    for quantity in dict.fromkeys(level.quantity for level in settings.levels):
        last_ms = store.means.newest_hours(quantity, [station.name for station in stations])
        for station in stations:
            age_ms = now_ms - last_ms.get(station.name, 0) - HOUR_MS
            if age_ms < settings.late_hours * HOUR_MS and settings.levels_at(station.name, quantity):
                station.watched.append(quantity)
                station.recent = True
                if age_ms > settings.station_silent_hours * HOUR_MS:
                    ended = site.when(now_ms - age_ms)
                    stale[station.name][quantity] = f"Its newest imported hour of {quantity} ended {ended}."
    for station in stations:
        if own := stale.get(station.name):
            station.findings.append(Finding("alarm", "heard", "Feed stopped", "silent", own, stops=own))


@cache
def _label(flag: Flag) -> str:
    return flag_names(flag)[0].replace("_", " ").capitalize()


def _flags(box: BoxStatus, newest: Block, too_long: Excused) -> Iterator[Finding]:
    flags = dict(zip((q.name for q in newest.layout.quantities), newest.flags[0].tolist(), strict=True))
    for flag, (severity, kind) in _FLAGS.items():
        if not (names := [name for name, mask in flags.items() if mask & flag.value]):
            continue
        which, stops = (
            "" if len(names) == len(flags) else f": {', '.join(names)}",
            names if flag & _STOPPING else [],
        )
        if overdue := too_long.get((box.name, flag)):
            text = f"has been flagged {flag_names(flag)[0]} for {_EXCUSE_HOURS[flag]} hours or more."
            sentences = {name: f"{name} {text}" for name in overdue}
            yield Finding(
                "alarm", "reading", f"{_label(flag)} too long{which}", "unwatched", sentences, 0, stops
            )
            continue
        sentences = {n: f"{n}: {TABLE[flag][1]}" for n in names if not flags[n] & Flag.MAINTENANCE}
        yield Finding(
            severity, "reading", _label(flag) + which, kind, sentences, FAULT_MS * (kind == "fault"), stops
        )


def _excused_too_long(store: Store, boxes: Sequence[tuple[BoxStatus, Block]], now_ms: int) -> Excused:
    found = defaultdict(list)
    for flag, most in _EXCUSE_HOURS.items():
        excused = {
            (box.name, quantity)
            for box, newest in boxes
            for quantity in box.watched
            if (column := newest.column(quantity)) is not None and newest.flags[0, column] & flag.value
        }
        if not excused:
            continue
        names, quantities = map(set, zip(*excused, strict=True))
        hours = store.means.hours(now_ms - 2 * most * HOUR_MS, now_ms, quantities, names)
        hours = hours[hours["left_out"] & flag.value != 0]
        lost = np.minimum((now_ms - hours["time_ms"]) / HOUR_MS, 1) - hours["completeness"]
        for (name, quantity), total in lost.groupby([hours["box"], hours["quantity"]]).sum().items():
            if total >= most and (name, quantity) in excused:
                found[name, flag].append(quantity)
    return found


def _values(store: Store, box: BoxStatus, newest: Block, units: Mapping[str, str]) -> Iterator[Finding]:
    """What stops a watch though no flag says so."""
    for name in box.watched:
        if (column := newest.column(name)) is None:
            summary, text = "Sensor gone", f"Its readings no longer hold {name}."
        elif not store.units.conversion(newest.layout, quantity := newest.layout.quantities[column], units):
            summary, text = (
                "Wrong unit",
                f"{name} comes in {quantity.unit or 'no unit'}, not the site's {units[name]}.",
            )
        elif np.isnan(newest.values[0, column]) and not newest.flags[0, column] & _BARRED:
            summary, text = "No value", f"Its readings have no value for {name}."
        elif newest.flags[0, column] & Flag.COLOCATED and _in_field(box, int(newest.time_ms[0])):
            summary, text = "Wrong flag", f"The box flags {name} as colocated, which only the gateway may."
        else:
            continue
        yield Finding("alarm", "reading", f"{summary}: {name}", "unwatched", {name: text}, FAULT_MS, [name])


def _in_field(box: BoxStatus, time_ms: int) -> bool:
    return box.place is None or (not box.place.away and box.place.since_ms <= time_ms)


def _away(box: BoxStatus, away_ms: int) -> Finding:
    if away_ms < _AWAY_DAYS * DAY_MS:
        return Finding("warning", "away", "Away for co-location", stops=box.watched)
    text = f"It has been away for {_AWAY_DAYS} days or more: record its return with `gateway move`."
    return Finding("alarm", "away", "Away too long", "unwatched", {"": text}, stops=box.watched)
