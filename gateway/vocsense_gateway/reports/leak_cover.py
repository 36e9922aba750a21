"""For how much of a period a leak at each piece of equipment could have been seen, and why not."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from vocsense_analysis.leaks.coverage import SOURCE_M, smallest_seen
from vocsense_analysis.leaks.dispersion import CALM
from vocsense_analysis.leaks.layout import Layout
from vocsense_analysis.leaks.rises import Rises
from vocsense_analysis.projection import Floats
from vocsense_core.times import DAY_MS, MINUTE_MS
from vocsense_gateway.leaks import inputs, queries
from vocsense_gateway.leaks.plan import plan_of
from vocsense_gateway.site import Site
from vocsense_gateway.store.store import Store

ANYWHERE = "Anywhere on the site"
NOT_SEARCHED = "Not searched"
REASONS = ["No readings", "No wind", "Calm", "No box downwind"]
_MOST_BOX_DAYS = 1500  # beyond this, days are sampled
_MOST_PLUMES = 40_000_000  # minutes × boxes × spots; beyond this, so are minutes
_SPOTS_ACROSS = 6


@dataclass(frozen=True)
class Cover:
    shares: pd.DataFrame  # of the time, for each equipment: `REASONS`, Covered, and first any not searched
    smallest: pd.Series  # kg/h: what would be seen in half of the covered minutes
    days: int
    sampled_days: int
    problem: str = ""  # why the site cannot look for leaks at all


def cover(site: Site, store: Store, start_ms: int, end_ms: int, boxes: Collection[str] = ()) -> Cover:
    """With `boxes`, of the sites that they stand on."""
    first_ms = min(max(queries.searched_from(store), start_ms), end_ms)
    try:
        found = _cover(site, store, first_ms, end_ms, boxes)
    except inputs.Unusable as error:
        return Cover(pd.DataFrame({"Covered": [0.0]}), pd.Series(), 0, 0, str(error))
    if first_ms == start_ms:
        return found
    unsearched = (first_ms - start_ms) / (end_ms - start_ms)
    shares = found.shares * (1 - unsearched)
    shares.insert(0, NOT_SEARCHED, unsearched)
    return replace(found, shares=shares)


def _cover(site: Site, store: Store, start_ms: int, end_ms: int, boxes: Collection[str]) -> Cover:
    starts = np.arange(start_ms - start_ms % MINUTE_MS, end_ms - MINUTE_MS + 1, DAY_MS)
    count = min(len(starts), max(_MOST_BOX_DAYS // max(len(store.boxes.names()), 1), 1))
    chosen = starts[((np.arange(count) + 0.5) * len(starts) / max(count, 1)).astype(int)].tolist()
    # With no layout there are no readings, so that is what is left when the rest have been counted.
    minutes: dict[str, Floats] = defaultdict(lambda: np.zeros(len(REASONS)))
    rates: dict[str, list[Floats]] = defaultdict(list)
    total = 0
    for first_ms in chosen:
        last_ms = min(first_ms + DAY_MS, end_ms)
        total += (length := (last_ms - first_ms) // MINUTE_MS)
        layouts = inputs.layouts(site, store, last_ms - 1)
        layouts = [one for one in layouts if not boxes or not set(boxes).isdisjoint(one.names)]
        for layout in layouts:
            found = inputs.load_rises(site, store, layout, first_ms, last_ms)[-length:]
            counts, smallest = _count(layout, found, _MOST_PLUMES // (count * len(layouts)))
            if not layout.equipment:
                minutes[ANYWHERE] += counts.mean(axis=0) / sum(not one.equipment for one in layouts)
                rates[ANYWHERE].append(smallest.ravel())
            for at, one in enumerate(layout.equipment):
                minutes[one.name] += counts[at]
                rates[one.name].append(smallest[:, at])
    listed = [] if boxes and minutes else [one.name for one in plan_of(site).equipment]
    names = list(dict.fromkeys([*listed, *minutes])) or [ANYWHERE]
    shares = pd.DataFrame([minutes[name] for name in names], names, [*REASONS[1:], "Covered"]) / max(total, 1)
    shares.insert(0, REASONS[0], (1 - shares.sum(axis=1)).clip(0))
    medians = {
        name: pd.Series(np.concatenate(rates[name] or [np.empty(0)])).replace(np.inf, np.nan).median()
        for name in names
    }
    return Cover(shares, pd.Series(medians), len(starts), count)


def _count(layout: Layout, found: Rises, most_plumes: int) -> tuple[Floats, Floats]:
    """Each spot's minutes with no wind, in calm, with no box downwind and covered; and its least rates."""
    points, heights = _spots(layout)
    wind = found.rows.air.wind
    reading = np.isfinite(found.excess).any(axis=1)
    calm = reading & (wind.speed < CALM)
    windy = reading & ~calm & np.isfinite(wind.speed + wind.direction)
    rows = slice(None, None, max(math.ceil(len(windy) * len(points) * len(layout.boxes) / most_plumes), 1))
    smallest = smallest_seen(layout, found.rows[rows], found.limit[rows], points, heights)
    covered = windy.sum() * np.isfinite(smallest).sum(axis=0) / max(int(windy[rows].sum()), 1)
    counts = (reading & ~calm & ~windy).sum(), calm.sum(), windy.sum() - covered, covered
    return np.column_stack(np.broadcast_arrays(*counts)), smallest


def _spots(layout: Layout) -> tuple[Floats, Floats]:
    """The equipment, or else a lattice within the fence."""
    if layout.equipment:
        heights = [SOURCE_M if one.height is None else one.height for one in layout.equipment]
        return layout.metres(layout.equipment), np.array(heights)
    axes = np.linspace(layout.fence.min(axis=0), layout.fence.max(axis=0), _SPOTS_ACROSS + 2)[1:-1]
    points = np.stack(np.meshgrid(*axes.T), axis=-1).reshape(-1, 2)
    inside = layout.is_inside(points)
    return points[inside] if inside.any() else points, np.array(SOURCE_M)
