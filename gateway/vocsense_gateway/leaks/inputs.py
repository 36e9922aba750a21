"""What the leak estimator needs of a site: its layouts, and their minute means."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from vocsense_analysis.leaks.dispersion import LEAD_S
from vocsense_analysis.leaks.layout import Layout, Spot
from vocsense_analysis.leaks.rises import HISTORY_S, Rises, rises
from vocsense_analysis.leaks.rows import BARRED, Rows, ug_m3_per_unit
from vocsense_analysis.sources.series import Floats, Times, row_quantiles
from vocsense_core.averaging import DIRECTION, SPEED
from vocsense_core.errors import VocsenseError
from vocsense_core.flags import Flag
from vocsense_core.times import DAY_MS, HOUR_MS, MINUTE_MS, MINUTE_S, hour_of
from vocsense_gateway.leaks import damp
from vocsense_gateway.leaks.plan import plan_of
from vocsense_gateway.site import Site
from vocsense_gateway.store.neighbours import closest, wide, wind_sensors
from vocsense_gateway.store.store import Store

MOST_BOXES, MOST_GROUPS = 1000, 50  # either takes about a tenth of a core
_HEARD_MS = DAY_MS  # a box that drops out stays in its layout for so long
_MOST_VANES = 12  # the median of more is no better
_MAST_M = 1000  # a vane so near a box is the site's, even where that box has its own


class Unusable(VocsenseError):
    """The site's settings leave no way to look for leaks."""


def layouts(site: Site, store: Store, at_ms: int) -> list[Layout]:
    """One for each group of boxes that share a wind. A station that has only imported hours is in none."""
    settings = site.settings.leaks
    with store.read():
        places = [place for place in store.places.in_field(at_ms, at_ms + 1) if place.coordinates]
        quantity = site.settings.alarms.source_quantity
        measuring = store.means.measuring(quantity, at_ms - _HEARD_MS, at_ms + 1, settings.boxes or None)
        heights = store.boxes.heights() | settings.heights
    boxes = [
        Spot(place.box, *place.coordinates, heights.get(place.box))
        for place in places
        if place.box in measuring and place.coordinates
    ]
    plan = plan_of(site)
    found = Layout.apart(boxes, plan.equipment, plan.fences) if len(boxes) <= MOST_BOXES else None
    if found is None or len(found) > MOST_GROUPS:
        raise Unusable(
            f"No leak is looked for, as {len(boxes):,} boxes report {quantity}, and the most is "
            f"{MOST_BOXES:,} in {MOST_GROUPS} separate groups: name those to use as `boxes` under [leaks]."
        )
    return found


def load(site: Site, store: Store, layout: Layout, start_ms: int, end_ms: int) -> Rows:
    """The whole minutes from the one that holds `start_ms`. A box counts only while it stood at its spot."""
    quantity = site.settings.alarms.source_quantity
    first_ms, end_ms = start_ms - start_ms % MINUTE_MS, end_ms - end_ms % MINUTE_MS
    lead_ms = first_ms - 1000 * LEAD_S
    time_ms = np.arange(lead_ms, max(end_ms, first_ms), MINUTE_MS)
    with store.read():
        values = store.means.minute_table(quantity, first_ms, end_ms, layout.names, BARRED)
        values = values.where(_at_their_spots(store, layout, values))
        masts = vanes(site, store, layout, lead_ms, end_ms)
        wind = [store.means.minute_table(name, lead_ms, end_ms, masts, BARRED) for name in (SPEED, DIRECTION)]
        weather = _weather(store, {*layout.names, *masts}, time_ms)
        unit = store.units.require(quantity)
    values, speeds, directions = (table.set_axis(table.index // 1000) for table in (values, *wind))
    try:
        ug_m3 = ug_m3_per_unit(quantity, unit, *weather)
    except VocsenseError as error:
        raise Unusable(f"A leak of {quantity}, the `source_quantity`, cannot be weighed: {error}") from error
    rows = Rows.of(layout, time_ms // 1000, MINUTE_S, values, speeds, directions, ug_m3)
    return rows[LEAD_S // MINUTE_S :]


def load_rises(site: Site, store: Store, layout: Layout, start_ms: int, end_ms: int) -> Rises:
    """From a whole hour that leaves the baselines their history before `start_ms`."""
    settings, first_ms = site.settings.alarms, hour_of(start_ms) - 1000 * HISTORY_S
    quantity = settings.source_quantity
    with store.read():
        found = rises(load(site, store, layout, first_ms, end_ms))
        hours = store.means.hours(first_ms, end_ms, [quantity], layout.names)
    wet = hours[hours["flags"] & int(Flag.NEAR_CONDENSATION) != 0]
    if wet.empty:
        return found
    was_damp, time_ms = np.zeros(found.excess.shape, bool), 1000 * found.rows.air.time_s
    for box, hour_ms in zip(wet["box"], wet["time_ms"], strict=True):
        rows = slice(*time_ms.searchsorted([hour_ms, hour_ms + HOUR_MS + damp.AFTER_MS]))
        was_damp[rows, layout.names.index(box)] = True
    return damp.without_fog(
        found, was_damp, settings.damp_limit(quantity, store.units.require(quantity), store.celsius)
    )


def vanes(site: Site, store: Store, layout: Layout, start_ms: int, end_ms: int) -> set[str]:
    """The boxes and masts whose wind is the layout's."""
    settings, points = site.settings.alarms, store.places.points(end_ms - 1)
    every = store.means.measuring(DIRECTION, start_ms, end_ms) - settings.wind_from.keys()
    found = set(wind_sensors(store, settings, layout.names, points, start_ms, end_ms, every).values())
    if free := [box for box in layout.names if box not in settings.wind_from]:
        found |= {vane for vane in every - found if closest(vane, free, points, 1, _MAST_M)}
    return set(sorted(found)[:: -(-len(found) // _MOST_VANES) or 1])


def _at_their_spots(store: Store, layout: Layout, values: pd.DataFrame) -> pd.DataFrame:
    time_ms, there = values.index.to_numpy(), np.zeros(values.shape, bool)
    spots = {box.name: (box.latitude, box.longitude) for box in layout.boxes if box.name in values}
    for place in store.places.in_field(0, time_ms.max(initial=0) + 1):
        if place.box in spots and place.coordinates == spots[place.box]:
            during = (time_ms >= place.since_ms) & (time_ms + MINUTE_MS <= place.until_ms)
            there[during, values.columns.get_loc(place.box)] = True
    return pd.DataFrame(there, values.index, values.columns)


def _weather(store: Store, boxes: Collection[str], time_ms: Times) -> list[Floats]:
    """Temperature and pressure. They move a rate by a few percent, so the hour's median serves."""
    names, starts = ("temperature", "pressure"), time_ms - time_ms % HOUR_MS
    means = store.means.hours(hour_of(int(time_ms[0])), int(time_ms[-1]) + 1, names, boxes)
    found = []
    for name in names:
        table = wide(means, name, BARRED, "partial")
        hourly = pd.Series(
            row_quantiles(table.to_numpy(float), 0.5) if table.size else [], table.index, float
        )
        found.append(hourly.reindex(starts).ffill().to_numpy())
    return found
