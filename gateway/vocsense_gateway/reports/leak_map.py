"""The leaks of a map's time, and the map drawn again with their plumes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace

import numpy as np

from vocsense_analysis.leaks.mapping import Leaking, Measured, draw_leaks, fine_grids
from vocsense_core.times import HOUR_MS, MINUTE_MS
from vocsense_gateway.alarms.queries import ShownLeak, shown
from vocsense_gateway.leaks import inputs, queries
from vocsense_gateway.leaks.queries import Leak
from vocsense_gateway.maps.frames import Frame, modelled_frame
from vocsense_gateway.site import Site
from vocsense_gateway.store.store import Store

_WIND_MINUTES = 10  # the oldest wind that the Now map takes, as a metered box sends every few minutes


@dataclass(frozen=True, slots=True, kw_only=True)
class MapLeak(ShownLeak):
    drawn: bool  # its plume is in the cells


def with_leaks(
    site: Site,
    store: Store,
    quantity: str,
    hour_ms: int | None,
    frame: Frame | None,
    measured: Mapping[str, tuple[float, float]],
) -> tuple[list[Frame], list[MapLeak]]:
    """The frame, then any finer ones of parts of it. `measured` has each box's value and 90 % margin."""
    leaks = queries.going_on(store) if hour_ms is None else queries.during(store, hour_ms, hour_ms + HOUR_MS)
    leaks = [leak for leak in leaks if leak.quantity == quantity and (hour_ms or 0) <= store.now_ms()]
    frames, drawn = [frame] if frame else [], set()
    sites = []
    if leaks and frame and frame.layout and quantity == site.settings.alarms.source_quantity:
        with suppress(inputs.Unusable):  # which has an alarm of its own
            sites = _sites(site, store, leaks, hour_ms, frame)
    if sites and frame and frame.layout:
        layout = frame.layout
        at = [i for i, position in enumerate(layout.positions) if position.box in measured]
        names = [layout.positions[i].box for i in at]
        values, margins = np.reshape([measured[name] for name in names], (-1, 2)).T[:, None]
        boxes = Measured(names, layout.points[at], values, margins)
        frames = [
            modelled_frame(frame, grid, draw_leaks(layout.recipe, grid, boxes, sites).at(0))
            for grid in fine_grids(frame.grid, sites)
        ]
        drawn = {estimate.leak for one in sites if one.drawn[0] for estimate in one.leaks}
    return frames, [_shown(shown(store, leak), drawn) for leak in leaks]


def _sites(
    site: Site, store: Store, leaks: Sequence[Leak], hour_ms: int | None, frame: Frame
) -> list[Leaking]:
    end_ms = store.now_ms() if hour_ms is None else hour_ms + HOUR_MS
    start_ms = end_ms - _WIND_MINUTES * MINUTE_MS if hour_ms is None else hour_ms
    sites = []
    for layout in inputs.layouts(site, store, end_ms - 1):
        own = [leak.estimate for leak in leaks if not set(leak.estimate.boxes).isdisjoint(layout.names)]
        if not own:
            continue
        found = inputs.load_rises(site, store, layout, start_ms, end_ms)
        first, end = -((end_ms - start_ms) // MINUTE_MS), len(found.excess)
        if hour_ms is None:
            windy = np.flatnonzero(np.isfinite(found.rows.air.wind.direction[first:]))
            first = end + first + int(windy[-1]) if len(windy) else end - 1
            end, own = first + 1, [replace(estimate, start_s=0) for estimate in own]
        sites.append(Leaking.of(layout, found, slice(first, end), own))
    return [one for one in sites if one.touches(frame.grid)]


def _shown(leak: ShownLeak, drawn: set[int]) -> MapLeak:
    return MapLeak(**{one.name: getattr(leak, one.name) for one in fields(leak)}, drawn=leak.id in drawn)
