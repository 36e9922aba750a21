"""The [forecast] section of gateway.toml."""

import math
from itertools import pairwise
from typing import Annotated, Literal

from msgspec import Meta

from vocsense_core.settings import Settings
from vocsense_core.units import known_unit

Latitude = Annotated[float, Meta(ge=-90, le=90)]
Longitude = Annotated[float, Meta(ge=-180, le=180)]


class Area(Settings, frozen=True, kw_only=True):
    south: Latitude
    west: Longitude
    north: Latitude
    east: Longitude

    def __post_init__(self) -> None:
        if self.south >= self.north:
            raise ValueError("south must be less than north")
        if not 0 < (self.east - self.west) % 360 < 180:
            raise ValueError("west must lie west of east")


class GridSettings(Settings, frozen=True, kw_only=True):
    name: Annotated[str, Meta(min_length=1, max_length=64)]
    boxes: tuple[str, ...] = ("*",)
    area: Area | None = None
    cell_m: Annotated[float, Meta(ge=50, le=10_000)] | None = None
    reach_m: Annotated[float, Meta(ge=50, le=500_000)] | None = None
    method: Literal["auto", "idw", "kriging", "median"] = "auto"


class Bands(Settings, frozen=True, kw_only=True):
    edges: tuple[float, float, float, float, float]
    unit: str

    def __post_init__(self) -> None:
        if not all(low < high for low, high in pairwise((0, *self.edges, math.inf))):
            raise ValueError("the five edges must be above zero and rising")
        if known_unit(self.unit) is None:
            raise ValueError(f"{self.unit!r} is not a known unit")


class ForecastSettings(Settings, frozen=True, kw_only=True):
    quantities: tuple[str, ...] | None = None
    bands: dict[str, Bands] = {}  # noqa: RUF012 (msgspec copies it)
    grids: Annotated[tuple[GridSettings, ...], Meta(min_length=1)] = (GridSettings(name="site"),)
    alarm_chance: Annotated[float, Meta(gt=0, le=1)] = 0.5
    alarm_index: Annotated[float, Meta(gt=0)] = 2.0

    def __post_init__(self) -> None:
        names = [grid.name for grid in self.grids]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"two grids are named {min(repeated)!r}")
        if "wind_direction" in (*(self.quantities or ()), *self.bands):
            raise ValueError("wind_direction is an angle, and cannot be mapped or forecast")


TEMPLATE = """\
[forecast]
# What is mapped and forecast. Unset: total VOC, each VOC species and PM2.5, where the site measures them,
# and whatever has bands below or a deployed model.
# quantities = ["voc", "pm25"]
# alarm_chance = 0.5  # a box this likely to pass an alarm level in a coming hour raises a forecast alarm
# alarm_index = 2.0  # a regional aggregation index this high raises an aggregation alarm

# The edges between the six aggregation bands, from good to extreme. Unset: the published edges shown here
# for voc and pm25, and for anything else edges scaled to the site's own history.
# [forecast.bands.voc]
# edges = [75, 125, 160, 190, 260]
# unit = "ug/m3"

# Unset: one grid over all the boxes. Repeat the table for each grid; only the name is needed.
# [[forecast.grids]]
# name = "fenceline"
# boxes = ["fence-*"]  # names or patterns; unset, all
# area = { south = 51.88, west = 4.30, north = 51.90, east = 4.34 }  # unset, around its boxes
# cell_m = 50  # 50 to 10000; unset, it follows the boxes' spacing
# reach_m = 400  # cells farther from a reporting box are masked; unset, twice the spacing
# method = "auto"  # or idw, kriging, median
"""
