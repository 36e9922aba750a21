"""Source areas for the site and for its incidents, worked out ahead of any request."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sqlalchemy import select

from vocsense_analysis.projection import Projection
from vocsense_analysis.sources.baseline import Corrected
from vocsense_analysis.sources.locator import NoSource, SourceArea, locate, locate_recent
from vocsense_analysis.sources.polar import Cell
from vocsense_analysis.sources.series import each_minute
from vocsense_core.times import DAY_MS, HOUR_MS, MINUTE_MS
from vocsense_gateway.alarms import queries
from vocsense_gateway.leaks import fenceline
from vocsense_gateway.leaks.fenceline import BoxPolar
from vocsense_gateway.site import Site
from vocsense_gateway.store import formats, tables
from vocsense_gateway.store.formats import Codec
from vocsense_gateway.store.neighbours import closest, reporting
from vocsense_gateway.store.store import Store

SITE = 0  # in place of an incident's id
_MOST_BOXES = 24
_MOST_PLOTS = 12
_MOST_INCIDENTS = 5  # in one refresh
_HISTORY_MS = 14 * DAY_MS
_YOUNG_MS = 3 * HOUR_MS
_AGAIN_MS = 5 * MINUTE_MS
_MARGIN_MS = 30 * MINUTE_MS  # of clean air on each side of an incident


@dataclass(frozen=True, slots=True)
class Area:
    latitude: float
    longitude: float
    outline: list[tuple[float, float]]  # longitude and latitude, a closed ring: 95 % of the bootstrap
    radius_m: float
    boxes: list[str]  # whose signal follows the plume
    explained: float  # share of the variance
    at_edge: bool  # of the searched area, so the source may lie farther out


@dataclass(frozen=True, slots=True)
class Source:
    quantity: str
    start_ms: int  # of the data behind it
    end_ms: int
    computed_ms: int
    area: Area | None
    note: str  # why there is no area, or how to read it
    polars: list[BoxPolar]
    revision: int = 0  # of the means behind it


_codec = Codec[Source](
    formats.Source,
    {
        Source: formats.Source,
        Area: formats.SourceArea,
        BoxPolar: formats.Polar,
        Cell: formats.PolarCell,
        fenceline.Event: formats.PolarEvent,
    },
    compressed=False,
)


def source(store: Store, incident: int = SITE) -> Source | None:
    """None until it has been worked out, and for incidents other than a level's."""
    with store.read() as connection:
        found = connection.scalar(select(tables.sources.c.found).where(tables.sources.c.incident == incident))
    return None if found is None else _codec.decode(found)


def refresh(site: Site, store: Store, now_ms: int) -> None:
    """The incidents whose data have changed since they were last located, then the site as a whole."""
    live, done = queries.open_incidents(store), 0
    for one in live + queries.closed_incidents(store, 20):
        end_ms = min(now_ms, now_ms if one.end_ms is None else one.end_ms + _MARGIN_MS)
        if one.kind == "level" and done < _MOST_INCIDENTS:
            due, revision = _is_due(store, one.id, end_ms, now_ms)
            if due:
                start_ms = max(one.start_ms, end_ms - _HISTORY_MS)
                _keep(store, one.id, _find(site, store, one.quantity, one.boxes, start_ms, end_ms), revision)
                done += 1
    quantity = site.settings.alarms.source_quantity
    # While a leak goes on, a fit over weeks would blend it with the site's everyday sources.
    going_on = [one for one in live if one.kind == "level" and one.quantity == quantity and not one.end_ms]
    if leak := next((found for one in going_on if (found := source(store, one.id)) and found.area), None):
        if leak != source(store):
            _keep(store, SITE, leak, leak.revision)
    elif span := store.means.span(quantity):
        end_ms = min(now_ms, span[1])
        due, revision = _is_due(store, SITE, end_ms, now_ms)
        if due:
            highest = store.means.hourly(quantity, end_ms - DAY_MS, end_ms)
            leads = list((highest.max() - highest.median()).dropna().nlargest(_MOST_PLOTS).index)
            leads = leads or sorted(reporting(store, quantity, end_ms - _HISTORY_MS, end_ms))
            _keep(store, SITE, _find(site, store, quantity, leads, None, end_ms), revision)


def _is_due(store: Store, incident: int, end_ms: int, now_ms: int) -> tuple[bool, int]:
    """And the means' revision. Live readings count every few minutes; backlog, imports and flags at once."""
    known = source(store, incident)
    hours, revision = store.changes.since(known.revision if known else 0)
    hours = [hour for hour in hours if end_ms - _HISTORY_MS <= hour < end_ms]
    if known is None or (hours and hours[0] < end_ms - 2 * HOUR_MS):
        return True, revision
    return bool(hours) and abs(now_ms - known.computed_ms) >= _AGAIN_MS, revision


def _keep(store: Store, incident: int, found: Source, revision: int) -> None:
    row = {"incident": incident, "found": _codec.encode(replace(found, revision=revision))}
    with store.write() as connection:
        store.upsert(connection, tables.sources, [row])


def _find(
    site: Site, store: Store, quantity: str, leads: list[str], start_ms: int | None, end_ms: int
) -> Source:
    """From the first of `leads` and the boxes around it. With no start, over whichever period tells most."""
    settings, points = site.settings.alarms, store.places.points(end_ms - 1)
    first_ms, reach_m = end_ms - _HISTORY_MS, 1000 * settings.plume_km
    placed = [box for box in leads if box in points][:1]
    others = reporting(store, quantity, first_ms, end_ms) | set(leads)
    placed += closest(placed[0], others, points, _MOST_BOXES - 1, reach_m) if placed else []
    load = partial(
        fenceline.corrected, store, settings, quantity, list(dict.fromkeys(leads[:_MOST_PLOTS] + placed))
    )
    series, vanes = load(first_ms, end_ms, fine_days=2)
    placed = [box for box in placed if box in series]
    if vanes and placed:
        places = store.places.at(end_ms - 1)
        degrees = np.array([places[box].coordinates for box in placed]).T
        projection = Projection.around(*degrees)
        metres = {box: (x, y) for box, (x, y) in zip(placed, projection.to_metres(*degrees), strict=True)}
        young = start_ms is not None and end_ms - start_ms <= _YOUNG_MS
        minutes = load(start_ms or 0, end_ms, fine_days=1, fine=each_minute)[0] if young else None
        since_ms, found, note = _best(series, minutes, metres, start_ms, end_ms)
        series, start_ms = minutes if minutes and since_ms == start_ms else series, since_ms
        area = _in_degrees(found, projection) if isinstance(found, SourceArea) else None
    else:
        area = None
        note = "These boxes have no place on the map." if vanes else "No wind sensor serves these boxes."
    start_ms = first_ms if start_ms is None else start_ms
    unit = store.units.all().get(quantity, "")
    shown = dict.fromkeys(leads[:_MOST_PLOTS] + (area.boxes if area else []))
    plots = [
        fenceline.describe(box, rows, quantity, unit, start_ms, end_ms, vanes.get(box))
        for box in list(shown)[:_MOST_PLOTS]
        if box in series and len((rows := series[box].since((start_ms - _MARGIN_MS) / 1000)).baseline)
    ]
    return Source(quantity, start_ms, end_ms, store.now_ms(), area, note, plots)


def _best(
    series: dict[str, Corrected],
    minutes: dict[str, Corrected] | None,
    places: dict[str, tuple[float, float]],
    start_ms: int | None,
    end_ms: int,
) -> tuple[int, SourceArea | NoSource, str]:
    """From the incident's own rows if they place it, and otherwise from a longer period."""
    tried = [
        locate({box: rows[box].since(start_ms / 1000) for box in places if box in rows}, places)
        for rows in (minutes, series)
        if rows and start_ms is not None
    ]
    areas = [found for found in tried if isinstance(found, SourceArea)]
    note = ""
    if areas and start_ms is not None:
        found: SourceArea | NoSource = min(areas, key=lambda area: area.radius)
    else:
        start_s, found = locate_recent({box: series[box] for box in places}, places, end_ms / 1000)
        if start_ms is not None and isinstance(found, NoSource):
            found = tried[0]
        else:
            start_ms = round(start_s * 1000)
            note = "The incident alone does not place it: this is from more data, and may be another." * bool(
                tried
            )
    if isinstance(found, NoSource):
        return start_ms, found, found.reason
    return start_ms, found, f"{note} {'It may lie farther out than the area shown.' * found.at_edge}".strip()


def _in_degrees(found: SourceArea, projection: Projection) -> Area:
    points = np.vstack([found.outline, found.outline[:1], [found.east, found.north]])
    north, east = projection.to_degrees(points)
    *ring, (longitude, latitude) = zip(east.tolist(), north.tolist(), strict=True)
    return Area(latitude, longitude, ring, found.radius, list(found.boxes), found.explained, found.at_edge)
