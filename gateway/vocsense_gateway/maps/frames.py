"""Maps as the dashboard shows them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
from sqlalchemy import select

from vocsense_analysis import aggregation
from vocsense_analysis.aggregation import Hours, Values
from vocsense_analysis.gridding.grid import Grid
from vocsense_analysis.gridding.surface import Surface, draw
from vocsense_analysis.projection import Floats
from vocsense_core.times import DAY_HOURS, HOUR_S
from vocsense_gateway.maps.layouts import MapLayout, belonging, new_layout, outliers
from vocsense_gateway.maps.progress import current_specs
from vocsense_gateway.maps.storage import MapCells, MapStore, cells_codec, durations_before, durations_of
from vocsense_gateway.store import tables
from vocsense_gateway.store.hourly import Hourly, hour_from
from vocsense_gateway.store.store import Store


@dataclass(frozen=True)
class RegionalIndex:
    index: float  # A = W·T + R/m
    weight: float
    duration: int
    share: float


@dataclass(frozen=True)
class Frame:
    """One hour. Arrays are (rows, columns) with row 0 in the south, and NaN where masked."""

    hour: int  # its start, in seconds
    horizon: int  # 0 where it was measured
    grid: Grid
    method: str
    value: Values
    lower: Values  # the 90 % interval
    upper: Values
    chance: dict[float, Values]  # of passing each level
    weight: Floats  # W
    duration: Floats  # T
    region: RegionalIndex
    layout: MapLayout | None = None  # that measured values were drawn by
    modelled: bool = False  # it has a leak's plume, or is masked for want of one

    @property
    def uncertainty(self) -> Values:
        return (self.upper - self.lower) / 2

    @property
    def index(self) -> Floats:
        return self.weight * self.duration


def frames(
    store: Store, grid: str, quantity: str, start: float, end: float, levels: Sequence[float] = ()
) -> list[Frame]:
    """The mapped hours that start in [start, end): those measured, then those of the newest forecast."""
    map_store, maps, cell_rows = MapStore(store, quantity, grid), tables.maps.c, tables.map_cells.c
    query = (
        select(maps.hour, maps.horizon, maps.durations, cell_rows.picture)
        .outerjoin(tables.map_cells, map_store.owns(tables.map_cells) & (cell_rows.hour == maps.hour))
        .where(map_store.owns(tables.maps), maps.hour >= hour_from(start), maps.hour < hour_from(end))
        .order_by(maps.hour)
    )
    with store.read() as connection:
        rows = connection.execute(query).all()
    found = {row.hour: cells_codec.decode(row.picture) for row in rows if row.picture}
    found |= _drawn_again(map_store, [row for row in rows if not row.picture])
    layouts = {
        day: map_store.layout(day) for day in {row.hour // DAY_HOURS for row in rows if not row.horizon}
    }
    return [
        _frame(
            row.hour * HOUR_S,
            row.horizon,
            found[row.hour],
            levels,
            None if row.horizon else layouts[row.hour // DAY_HOURS],
        )
        for row in rows
        if row.hour in found
    ]


def live_frame(
    store: Store,
    grid: str,
    quantity: str,
    values: Mapping[str, float],
    now: float,
    levels: Sequence[float] = (),
) -> Frame | None:
    """The boxes' newest values on the last hour's grid, with T as it stood when that hour closed."""
    map_store, open_hour = MapStore(store, quantity, grid), int(now // HOUR_S)
    spec = current_specs(store).get(quantity)
    settings = next((one for one in spec.grids if one.name == grid), None) if spec else None
    if spec is None or settings is None:
        return None
    positions = [
        s
        for s in store.places.positions()
        if s.is_current(open_hour) and np.isfinite(values.get(s.box, np.nan))
    ]
    positions = belonging(settings, positions)
    positions = (
        [position for position, outlier in zip(positions, outliers(positions), strict=True) if not outlier]
        if positions
        else []
    )
    if not positions:
        return None
    newest = np.array([[values[position.box] for position in positions]])
    last = map_store.last_before(open_hour)
    former = last and map_store.layout(last.hour // DAY_HOURS)
    if former and {position.place for position in positions} <= {
        position.place for position in former.positions
    }:
        layout = former
    else:
        layout = new_layout(settings, positions, newest)  # a box has just joined or moved, or the site is new
    duration = np.zeros(layout.grid.size, np.int32)
    if last and former:
        duration = durations_before(open_hour, layout.grid, last, former.grid)
    # What suits hourly means says little of a plume that is passing now, and must not split it up.
    recipe = replace(layout.recipe, method="idw") if settings.method == "auto" else layout.recipe
    layout = replace(layout, positions=tuple(positions), recipe=recipe)
    surface = draw(recipe, layout.grid, layout.points, newest).at(0)
    cells = MapCells(layout.grid, recipe.method, surface, duration, spec.edges)
    return _frame(int(now), 0, cells, levels, layout)


def modelled_frame(frame: Frame, grid: Grid, surface: Surface) -> Frame:
    """With other cells. W and T stay those of the boxes alone, which the trend and the alarms go by."""
    shape, within = (grid.rows, grid.columns), grid.cells_in(frame.grid)
    value, lower, upper = (cells.reshape(shape) for cells in (surface.value, *surface.bounds()))
    return replace(
        frame,
        grid=grid,
        value=value,
        lower=lower,
        upper=upper,
        chance={level: surface.chance(level).reshape(shape) for level in frame.chance},
        weight=np.append(frame.weight, np.nan)[within].reshape(shape),
        duration=np.append(frame.duration, np.nan)[within].reshape(shape),
        modelled=True,
    )


def _drawn_again(map_store: MapStore, rows: Sequence[Any]) -> dict[int, MapCells]:
    spec = current_specs(map_store.store).get(map_store.quantity) if rows else None
    hourly, found = Hourly(map_store.store), {}
    for day, group in groupby(rows, lambda row: row.hour // DAY_HOURS):
        wanted, layout = list(group), map_store.layout(day)
        if layout and spec:
            surface = layout.measured(hourly, map_store.quantity, wanted[0].hour, wanted[-1].hour + 1)
            for row in wanted:
                duration: Hours = durations_of(row, layout.grid)
                if len(duration) == layout.grid.size:  # or else the day has since been drawn anew
                    cells = surface.at(row.hour - wanted[0].hour)
                    found[row.hour] = MapCells(layout.grid, layout.recipe.method, cells, duration, spec.edges)
    return found


def _frame(
    time_s: int, horizon: int, cells: MapCells, levels: Sequence[float], layout: MapLayout | None
) -> Frame:
    surface, shape = cells.surface, (cells.grid.rows, cells.grid.columns)
    lower, upper = surface.bounds()
    region = aggregation.region(surface.value[None], cells.duration[None], cells.edges)
    return Frame(
        time_s,
        horizon,
        cells.grid,
        cells.method,
        surface.value.reshape(shape),
        lower.reshape(shape),
        upper.reshape(shape),
        {level: surface.chance(level).reshape(shape) for level in levels},
        aggregation.weights(surface.value, cells.edges).reshape(shape),
        np.where(np.isnan(surface.value), np.nan, cells.duration).reshape(shape),
        RegionalIndex(region.index.item(), region.weight.item(), region.duration.item(), region.share.item()),
        layout,
    )
