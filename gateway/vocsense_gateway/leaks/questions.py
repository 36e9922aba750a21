"""A complaint's answer and the site's coverage, from what the store holds."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from vocsense_analysis.leaks.complaint import Answer, Complaint, answer, nearest_site
from vocsense_analysis.leaks.coverage import Coverage, coverage, usual_limits
from vocsense_analysis.leaks.dispersion import Air
from vocsense_analysis.leaks.layout import Layout, Spot
from vocsense_analysis.leaks.rises import Rises
from vocsense_analysis.leaks.rows import BARRED, Rows
from vocsense_analysis.sources.series import Floats
from vocsense_core.averaging import DIRECTION, SPEED
from vocsense_core.errors import NotFound, VocsenseError
from vocsense_core.times import DAY_MS, MINUTE_MS, MINUTE_S
from vocsense_core.units import split_unit
from vocsense_gateway.leaks import inputs
from vocsense_gateway.leaks.plan import plan_of
from vocsense_gateway.site import Site
from vocsense_gateway.store.store import Store

USUAL_WIND_DAYS = 28
MOST_WIND_DAYS = 92
_MOST_VANES = 3  # their median outvotes one that is stuck, and weeks of more would be slow to read
_SILENT_MS = 90 * DAY_MS


@dataclass(frozen=True, slots=True)
class Answered:
    complaint: Complaint
    layout: Layout
    found: Rises
    answer: Answer


@dataclass(frozen=True, slots=True)
class Covered:
    layout: Layout
    start_ms: int
    end_ms: int
    limits: Floats  # each box's, in the quantity's unit; NaN where it has none
    coverage: Coverage
    groups: list[str]  # a box of each group that shares a wind


def answered(site: Site, store: Store, complaint: Complaint) -> Answered:
    time_ms, now_ms = 1000 * complaint.time_s, store.now_ms()
    if time_ms > now_ms:
        raise VocsenseError(f"{site.when(time_ms)} is still to come: it is now {site.when(now_ms)}.")
    layout = nearest_site(_layouts(site, store, time_ms), complaint)
    start_s, end_s = complaint.needed
    found = inputs.load_rises(site, store, layout, 1000 * start_s, min(1000 * end_s, now_ms))
    _, gas = split_unit(store.units.require(site.settings.alarms.source_quantity))
    return Answered(complaint, layout, found, answer(layout, found, complaint, gas))


def covered(
    site: Site, store: Store, start_ms: int, end_ms: int, within_h: int, box: str | None = None
) -> Covered:
    """Of the boxes as they stood at the period's end: the group that holds `box`, or else the largest."""
    end_ms = min(end_ms, store.now_ms())
    if not 0 < end_ms - start_ms <= MOST_WIND_DAYS * DAY_MS:
        raise VocsenseError(f"Coverage takes a past period of up to {MOST_WIND_DAYS} days.")
    groups = sorted(_layouts(site, store, end_ms), key=lambda layout: -len(layout.boxes))
    layout = next((group for group in groups if box is None or box in group.names), None)
    if layout is None:
        raise NotFound(f"{box} is not among the boxes that look for leaks.")
    lately = inputs.load_rises(site, store, layout, end_ms - DAY_MS, end_ms)[-DAY_MS // MINUTE_MS :]
    limits = usual_limits(lately)
    found = coverage(layout, _air(site, store, layout, start_ms, end_ms), limits, within_h)
    in_unit = limits / np.median(lately.rows.ug_m3)
    return Covered(layout, start_ms, end_ms, in_unit, found, [group.names[0] for group in groups])


def _layouts(site: Site, store: Store, at_ms: int) -> list[Layout]:
    """With the boxes that have fallen silent: without them, a site with no outline would seem smaller."""
    quantity, chosen = site.settings.alarms.source_quantity, site.settings.leaks.boxes or None
    boxes = [box for layout in inputs.layouts(site, store, at_ms) for box in layout.boxes]
    silent = store.means.measuring(quantity, at_ms - _SILENT_MS, at_ms + 1, chosen) - {b.name for b in boxes}
    places = store.places.in_field(at_ms, at_ms + 1)
    boxes += [Spot(one.box, *one.coordinates) for one in places if one.box in silent and one.coordinates]
    if not boxes:
        raise NotFound(f"No box with a place had sent minute readings of {quantity} by {site.when(at_ms)}.")
    plan = plan_of(site)
    return Layout.apart(boxes, plan.equipment, plan.fences)


def _air(site: Site, store: Store, layout: Layout, start_ms: int, end_ms: int) -> Air:
    """From the vanes that were there at both ends of the period, where there are such."""
    first, last = (
        store.means.measuring(DIRECTION, at_ms, at_ms + DAY_MS) for at_ms in (start_ms, end_ms - DAY_MS)
    )
    vanes = inputs.vanes(site, store, layout, start_ms, end_ms)
    vanes = set(sorted(vanes, key=lambda vane: (vane not in last, vane not in first, vane))[:_MOST_VANES])
    speeds, directions = (
        table.set_axis(table.index // 1000)
        for name in (SPEED, DIRECTION)
        for table in [store.means.minute_table(name, start_ms, end_ms, vanes, BARRED)]
    )
    time_s = np.arange(start_ms // MINUTE_MS, end_ms // MINUTE_MS) * MINUTE_S
    return Rows.of(layout, time_s, MINUTE_S, pd.DataFrame(), speeds, directions, np.nan).air
