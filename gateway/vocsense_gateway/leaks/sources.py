"""Polar plots for the site and for its incidents, with their leak's area, worked out ahead of any request."""

from dataclasses import dataclass

import numpy as np
from sqlalchemy import select

from vocsense_analysis.leaks import dispersion, tracking
from vocsense_analysis.sources.polar import Cell
from vocsense_core.times import DAY_MS, HOUR_MS, MINUTE_MS
from vocsense_gateway.alarms import queries as alarms
from vocsense_gateway.leaks import fenceline, inputs, queries
from vocsense_gateway.leaks.fenceline import BoxPolar
from vocsense_gateway.leaks.queries import Leak
from vocsense_gateway.site import Site
from vocsense_gateway.store import formats, tables
from vocsense_gateway.store.formats import Codec
from vocsense_gateway.store.neighbours import reporting
from vocsense_gateway.store.store import Store

SITE = 0  # in place of an incident's id
_MOST_PLOTS = 12
_MOST_INCIDENTS = 5  # in one refresh
_HISTORY_MS = 14 * DAY_MS
_AGAIN_MS = 5 * MINUTE_MS
_MARGIN_MS = 30 * MINUTE_MS  # of clean air on each side of an incident


@dataclass(frozen=True, slots=True)
class Area:
    latitude: float
    longitude: float
    outline: list[
        tuple[float, float]
    ]  # longitude and latitude, a closed ring that holds the leak nine times in ten
    radius_m: float
    boxes: list[str]  # that saw the leak
    explained: float  # share of their rises' variance that its plume explains
    at_edge: bool  # it is outside the fence, so it may lie farther out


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
    """None until it has been worked out, and for incidents other than a level's or a leak's."""
    with store.read() as connection:
        found = connection.scalar(select(tables.sources.c.found).where(tables.sources.c.incident == incident))
    return None if found is None else _codec.decode(found)


def refresh(site: Site, store: Store, now_ms: int) -> None:
    """The incidents whose data or leak have changed, then the site as a whole, with its latest leak."""
    done = 0
    for one in alarms.open_incidents(store) + alarms.closed_incidents(store, 20):
        if one.kind in ("level", "leak") and done < _MOST_INCIDENTS:
            end_ms = min(now_ms, now_ms if one.end_ms is None else one.end_ms + _MARGIN_MS)
            leak = queries.numbered(store, one.leak.id) if one.leak else None
            period = max(one.start_ms, end_ms - _HISTORY_MS), end_ms
            done += _renew(site, store, one.id, one.quantity, leak, one.boxes, period)
    quantity = site.settings.alarms.source_quantity
    if span := store.means.span(quantity):
        end_ms = min(now_ms, span[1])
        period = max(span[0], end_ms - _HISTORY_MS), end_ms
        placed = [
            one for one in queries.during(store, *period) if one.estimate.place and one.quantity == quantity
        ]
        leak = max(placed, key=lambda one: (one.active, one.last_ms), default=None)
        _renew(site, store, SITE, quantity, leak, None, period)


def _renew(
    site: Site,
    store: Store,
    incident: int,
    quantity: str,
    leak: Leak | None,
    boxes: list[str] | None,
    period: tuple[int, int],
) -> bool:
    """Returns whether it was due. Without `boxes`, those that have stood out lately are plotted."""
    (start_ms, end_ms), known, now_ms = period, source(store, incident), store.now_ms()
    due, revision = _is_due(store, known, end_ms, now_ms)
    place, area = leak.estimate.place if leak else None, known.area if known else None
    moved = (place.outline if place else None) != (area.outline if area else None)
    # An incident from before there were leaks keeps the area that it was given then.
    kept = area is not None and incident != SITE and not queries.has_had_leak(store, incident)
    if kept or not (due or moved):
        return False
    boxes = (boxes or _standing_out(store, quantity, end_ms))[:_MOST_PLOTS]
    series, vanes = fenceline.corrected(
        store, site.settings.alarms, quantity, boxes, start_ms - _MARGIN_MS, end_ms, fine_days=2
    )
    unit = store.units.all().get(quantity, "")
    plots = [
        fenceline.describe(box, rows, quantity, unit, start_ms, end_ms, vanes.get(box))
        for box, rows in series.items()
        if len(rows.baseline)
    ]
    note = "No leak has been found." if vanes else "No wind sensor serves these boxes."
    area, note = (_area(site, store, leak), leak.sentence(site.zone, now_ms)) if leak else (None, note)
    found = Source(quantity, start_ms, end_ms, now_ms, area, note, plots, revision)
    with store.write() as connection:
        store.upsert(connection, tables.sources, [{"incident": incident, "found": _codec.encode(found)}])
    return True


def _is_due(store: Store, known: Source | None, end_ms: int, now_ms: int) -> tuple[bool, int]:
    """And the means' revision. Live readings count every few minutes; backlog, imports and flags at once."""
    hours, revision = store.changes.since(known.revision if known else 0)
    hours = [hour for hour in hours if end_ms - _HISTORY_MS <= hour < end_ms]
    if known is None or (hours and hours[0] < end_ms - 2 * HOUR_MS):
        return True, revision
    return bool(hours) and abs(now_ms - known.computed_ms) >= _AGAIN_MS, revision


def _standing_out(store: Store, quantity: str, end_ms: int) -> list[str]:
    highest = store.means.hourly(quantity, end_ms - DAY_MS, end_ms)
    leads = list((highest.max() - highest.median()).dropna().nlargest(_MOST_PLOTS).index)
    return leads or sorted(reporting(store, quantity, end_ms - _HISTORY_MS, end_ms))


def _area(site: Site, store: Store, leak: Leak) -> Area | None:
    estimate = leak.estimate
    if (place := estimate.place) is None:
        return None
    where = place.latitude, place.longitude, place.outline, place.radius
    return Area(*where, estimate.boxes, _explained(site, store, leak), estimate.is_outside)


def _explained(site: Site, store: Store, leak: Leak) -> float:
    plume, end_ms = leak.estimate.plume, 1000 * leak.estimate.seen_s
    start_ms = max(leak.start_ms, end_ms - 1000 * tracking.WINDOW_S)
    for layout in inputs.layouts(site, store, end_ms - 1):
        if plume and leak.estimate.boxes[0] in layout.names:
            found = inputs.load_rises(site, store, layout, start_ms, end_ms)
            found = found[found.rows.air.time_s.searchsorted(start_ms // 1000) :]
            ug_m3 = dispersion.predicted(
                found.rows.air, plume, layout.projection, layout.points, layout.heights
            )
            pairs = np.array([ug_m3, found.excess * found.rows.ug_m3[:, None]])
            pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
            if pairs.size and pairs.std(axis=1).all():
                return float(np.ravel(np.corrcoef(pairs))[1] ** 2)
    return 0.0
