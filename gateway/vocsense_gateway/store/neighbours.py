"""What stands around a box: its neighbours, and the wind sensor that serves it."""

import math
from collections.abc import Collection, Mapping
from heapq import nsmallest

import pandas as pd

from vocsense_core.times import HOUR_MS
from vocsense_gateway.config.alarms import AlarmSettings
from vocsense_gateway.store.places import Point
from vocsense_gateway.store.store import Store


def closest(
    box: str, among: Collection[str], points: Mapping[str, Point], count: int, within_m: float
) -> list[str]:
    """Other boxes, the nearest first. Those with no place are taken to share one site."""
    if box not in points:
        return sorted(other for other in among if other != box and other not in points)[:count]
    apart = (
        (math.dist(points[box], points[other]), other) for other in among if other in points and other != box
    )
    return [other for distance, other in nsmallest(count, apart) if distance <= within_m]


def reporting(store: Store, quantity: str, start_ms: int, end_ms: int) -> set[str]:
    """The boxes that measured it towards the period's end, or failing that at any time in it."""
    for since_ms in (max(start_ms, end_ms - 3 * HOUR_MS), start_ms):
        if found := set(store.means.hours(since_ms - HOUR_MS, end_ms, [quantity])["box"]):
            return found
    return set()


def wind_sensors(
    store: Store,
    settings: AlarmSettings,
    boxes: Collection[str],
    points: Mapping[str, Point],
    start_ms: int,
    end_ms: int,
    vanes: set[str] | None = None,
) -> dict[str, str]:
    """For each box that has one: the mast that the settings name, itself, or the nearest of the `vanes`."""
    vanes = reporting(store, "wind_direction", start_ms, end_ms) if vanes is None else vanes
    found = {}
    for box in boxes:
        if box in settings.wind_from or box in vanes:
            found[box] = settings.wind_from.get(box, box)
        elif near := closest(box, vanes, points, 1, 1000 * settings.plume_km):
            found[box] = near[0]
        elif len(vanes) == 1 and not vanes & points.keys():  # a site's one mast needs no place
            (found[box],) = vanes
    return found


def wide(means: pd.DataFrame, quantity: str, barred: int, column: str = "mean") -> pd.DataFrame:
    """One quantity of the store's means: a row for each time, and a column for each box."""
    rows = means[(means["quantity"] == quantity) & (means["flags"] & int(barred) == 0)]
    return rows.pivot(index="time_ms", columns="box", values=column)
