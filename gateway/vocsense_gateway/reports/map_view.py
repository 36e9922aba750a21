"""The map of one hour or of this moment, and the timeline that runs from the past into the forecast."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vocsense_analysis.gridding.recipe import Z90, Z95
from vocsense_core.averaging import DIRECTION, SPEED, direction_of, wind_vector
from vocsense_core.errors import NotFound
from vocsense_core.flags import AT_LEAST, Use, barred_from, flag_names
from vocsense_core.times import HOUR_MS, HOUR_S, hour_of
from vocsense_core.units import split_unit
from vocsense_gateway.forecasts.latest import latest_forecast
from vocsense_gateway.health.status import assess
from vocsense_gateway.maps import queries
from vocsense_gateway.maps.frames import Frame, frames, live_frame
from vocsense_gateway.maps.progress import current_specs
from vocsense_gateway.reports.latest import latest_reading
from vocsense_gateway.reports.leak_map import MapLeak, with_leaks
from vocsense_gateway.reports.numbers import Numbers, number, numbers
from vocsense_gateway.site import Site
from vocsense_gateway.store.store import Store

_WIND = [DIRECTION, SPEED]


@dataclass(frozen=True)
class Grid:
    """`corners` are longitude and latitude: south-west, south-east, north-east, north-west."""

    corners: list[tuple[float, float]]
    rows: int
    columns: int
    cell_m: float


@dataclass(frozen=True)
class Chance:
    level: float
    cells: list[Numbers]


@dataclass(frozen=True)
class Cells:
    """Rows from the south, null where masked. `lower` and `upper` bound a 90 % interval.

    During a leak they are `modelled`: the background by `method`, plus the fitted plume.
    """

    grid: Grid
    method: str
    modelled: bool
    value: list[Numbers]
    lower: list[Numbers]
    upper: list[Numbers]
    chances: list[Chance]
    aggregation: list[Numbers]


@dataclass(frozen=True)
class Wind:
    direction: float  # that it blows from
    speed: float | None


@dataclass
class MapBox:
    """`value` is null where the box has none that the map may use, and `absence` says why."""

    name: str
    longitude: float
    latitude: float
    value: float | None = None
    lower: float | None = None
    upper: float | None = None
    at_least: bool = False
    flags: tuple[str, ...] = ()
    chances: Numbers = field(default_factory=list)
    absence: str = "no data"
    wind: Wind | None = None

    def measured(
        self, value: float, uncertainty: float | None, flags: tuple[str, ...], at_least: bool
    ) -> None:
        self.value, self.flags, self.at_least, self.absence = number(value), flags, at_least, ""
        if uncertainty is not None:
            self.lower, self.upper = number(value - uncertainty), number(value + uncertainty)


@dataclass(frozen=True)
class Map:
    """`hour` is null for the newest readings. `horizon` is the hours ahead, and 0 for what was measured."""

    quantity: str
    unit: str
    gas: str
    hour: int | None
    horizon: int
    levels: list[float]
    boxes: list[MapBox]
    wind: Wind | None
    cells: Cells | None
    insets: list[Cells]  # finer ones round each leaking site, where the grid is of a whole region
    leaks: list[MapLeak]


@dataclass(frozen=True)
class Trend:
    """The region's aggregation index: worst weight × longest duration + the share of cells affected."""

    hours: list[int]
    forecast: list[bool]
    index: Numbers
    weight: Numbers
    duration: Numbers
    share: Numbers


@dataclass(frozen=True)
class Timeline:
    hours: list[int]
    boxes: dict[str, Numbers]
    aggregation: Trend | None


def map_view(site: Site, store: Store, quantity: str, grid: str | None, hour_ms: int | None) -> Map:
    """For the hour that holds `hour_ms`, or without one from the newest readings."""
    unit, start_ms = store.units.require(quantity), hour_ms and hour_of(hour_ms)
    boxes, found, leaks = map_parts(site, store, quantity, grid, start_ms)
    return Map(
        quantity,
        *split_unit(unit),
        start_ms and start_ms // 1000,
        found[0].horizon if found else 0,
        site.settings.alarms.level_values(quantity, unit, store.celsius),
        boxes,
        _mean_wind([box.wind for box in boxes if box.wind]),
        _cells(found[0]) if found else None,
        list(map(_cells, found[1:])),
        leaks,
    )


def timeline(store: Store, quantity: str, grid: str | None, start_ms: int, end_ms: int) -> Timeline:
    store.units.require(quantity)
    means, trend = store.means.hourly(quantity, hour_of(start_ms), end_ms), None
    if name := _grid_named(store, quantity, grid):
        found = queries.trend(store, name, quantity, hour_of(start_ms) / 1000, end_ms // 1000)
        parts = map(numbers, (found.index, found.weight, found.duration, found.share))
        trend = Trend(found.hours.tolist(), found.forecast.tolist(), *parts)
    columns = dict(zip(means.columns, numbers(means.to_numpy().T), strict=True))
    return Timeline((means.index // 1000).tolist(), columns, trend)


def map_parts(
    site: Site, store: Store, quantity: str, grid: str | None, hour_ms: int | None
) -> tuple[list[MapBox], list[Frame], list[MapLeak]]:
    """The boxes in the field; the grid's cells if there are any, and then its insets; and the leaks."""
    levels = site.settings.alarms.level_values(quantity, store.units.require(quantity), store.celsius)
    grid, now_ms = _grid_named(store, quantity, grid), store.now_ms()
    # Of a box that moved within the hour, the last place that it had by the middle of the hour.
    since_ms, until_ms = (now_ms, now_ms) if hour_ms is None else (hour_ms, hour_ms + HOUR_MS // 2)
    boxes = {
        place.box: MapBox(place.box, *place.coordinates[::-1])
        for place in store.places.in_field(since_ms, until_ms + 1)
        if place.coordinates
    }
    if hour_ms is None:
        _add_latest(site, store, boxes, quantity)
        values = {name: box.value for name, box in boxes.items() if box.value is not None}
        frame = live_frame(store, grid, quantity, values, now_ms / 1000, levels) if grid and values else None
    else:
        frame = hour_frame(store, grid, quantity, hour_ms // 1000, levels) if grid else None
        if frame and frame.horizon:
            _add_forecast(store, boxes, quantity, frame.hour, levels)
        else:
            _add_means(store, boxes, quantity, hour_ms)
    for name in store.means.lacking(quantity) & boxes.keys():
        if boxes[name].value is None and not boxes[name].flags:
            boxes[name].absence = "no such sensor"
    measured = {
        name: (box.value, 0.0 if box.upper is None else (box.upper - box.value) * Z90 / Z95)
        for name, box in boxes.items()
        if box.value is not None
    }
    return list(boxes.values()), *with_leaks(site, store, quantity, hour_ms, frame, measured)


def hour_frame(
    store: Store, grid: str, quantity: str, hour_s: int, levels: Sequence[float] = ()
) -> Frame | None:
    """A forecast cell that holds boxes shows the highest of their chances, so that map and alarm agree."""
    frame = next(iter(frames(store, grid, quantity, hour_s, hour_s + HOUR_S, levels)), None)
    found = latest_forecast(store, quantity) if frame and frame.horizon and levels else None
    if frame and found and frame.hour - frame.horizon * HOUR_S == found.latest.forecast.origin * HOUR_S:
        latest, column = found.latest, found.latest.forecast.horizons.index(frame.horizon)
        cells = frame.grid.cell_of(frame.grid.projection.to_metres(latest.latitudes, latest.longitudes))
        heard = (cells >= 0) & latest.forecast.current
        for level in levels:
            highest = np.full(frame.value.shape, np.nan)
            np.fmax.at(highest.reshape(-1), cells[heard], latest.forecast.probability(level)[heard, column])
            np.copyto(frame.chance[level], highest, where=np.isfinite(highest + frame.value))
    return frame


def _grid_named(store: Store, quantity: str, grid: str | None) -> str | None:
    spec = current_specs(store).get(quantity)
    names = [one.name for one in spec.grids] if spec else []
    if grid is not None and grid not in names:
        raise NotFound(f"No grid named {grid!r} maps {quantity}.")
    return grid or next(iter(names), None)


def _add_latest(site: Site, store: Store, boxes: dict[str, MapBox], quantity: str) -> None:
    units = store.units.all()
    for status in assess(site, store, store.now_ms()):
        if not ((box := boxes.get(status.name)) and (latest := latest_reading(store, status, units))):
            continue
        if not latest.current:
            box.absence = "no current reading"
            continue
        direction, speed = (w.value if (w := latest.values.get(key)) and w.counts else None for key in _WIND)
        box.wind = None if direction is None else Wind(direction, speed)
        if (found := latest.values.get(quantity)) is None:
            box.absence = "no such sensor"
        elif found.mapped and found.value is not None:
            box.measured(found.value, found.uncertainty, found.flags, found.at_least)
        else:
            box.flags, box.absence = found.flags, "flagged" if found.flags else "no data"


def _add_means(store: Store, boxes: dict[str, MapBox], quantity: str, hour_ms: int) -> None:
    table = store.means.hours(hour_ms, hour_ms + HOUR_MS, list({quantity, *_WIND}))
    rows: dict[tuple[str, str], Any] = {(row.box, row.quantity): row for row in table.itertuples()}
    for name, box in boxes.items():
        direction, speed = (number(rows[name, key].mean) if (name, key) in rows else None for key in _WIND)
        box.wind = None if direction is None else Wind(direction, speed)
        if (row := rows.get((name, quantity))) is None:
            continue
        flags = int(row.flags)
        if np.isfinite(row.mean) and not flags & barred_from(Use.MAP):
            box.measured(row.mean, row.uncertainty, flag_names(flags), bool(flags & AT_LEAST))
        else:
            box.flags = flag_names(flags | int(row.left_out))
            box.absence = "flagged" if np.isfinite(row.mean) else "incomplete hour"


def _add_forecast(
    store: Store, boxes: dict[str, MapBox], quantity: str, hour_s: int, levels: list[float]
) -> None:
    found = latest_forecast(store, quantity)
    if found is None or hour_s not in found.latest.hours:
        return
    forecast, column = found.latest.forecast, found.latest.hours.tolist().index(hour_s)
    parts = forecast.value, *forecast.interval(90), *map(forecast.probability, levels)
    for row, name in enumerate(forecast.stations):
        if (box := boxes.get(name)) and np.isfinite(forecast.value[row, column]):
            box.value, box.lower, box.upper, *box.chances = (number(part[row, column]) for part in parts)
            box.absence = ""


def _mean_wind(winds: list[Wind]) -> Wind | None:
    if not winds:
        return None
    direction, speed = np.array([(wind.direction, wind.speed) for wind in winds], float).T
    mean, known = float(direction_of(wind_vector(direction, speed).sum())), speed[np.isfinite(speed)]
    return Wind(round(mean) % 360, number(known.mean()) if len(known) else None)


def _cells(frame: Frame) -> Cells:
    grid = frame.grid
    latitudes, longitudes = grid.projection.to_degrees(grid.corners[[0, 0, -1, -1], [0, -1, -1, 0]])
    return Cells(
        Grid(
            list(zip(longitudes.tolist(), latitudes.tolist(), strict=True)),
            grid.rows,
            grid.columns,
            grid.cell_m,
        ),
        frame.method,
        frame.modelled,
        value=numbers(frame.value),
        lower=numbers(frame.lower),
        upper=numbers(frame.upper),
        chances=[Chance(level, numbers(np.round(cells, 3))) for level, cells in frame.chance.items()],
        aggregation=numbers(frame.index),
    )
