"""The stored maps of one quantity on one grid.

Every mapped hour has a small row, with its aggregation index and each cell's T. Only the newest week and
the forecast have their cells stored too: an older hour is drawn again from its day's layout and the means.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Connection, Row, Table, select

from vocsense_analysis import aggregation
from vocsense_analysis.aggregation import Hours, Values
from vocsense_analysis.gridding.grid import Grid
from vocsense_analysis.gridding.recipe import Recipe
from vocsense_analysis.gridding.surface import Surface
from vocsense_analysis.gridding.variogram import Variogram
from vocsense_analysis.projection import Projection
from vocsense_core.times import DAY_HOURS
from vocsense_gateway.maps.layouts import MapLayout
from vocsense_gateway.store import formats, tables
from vocsense_gateway.store.formats import Codec
from vocsense_gateway.store.hourly import Hourly
from vocsense_gateway.store.places import Position
from vocsense_gateway.store.store import Store

CELL_DAYS = 7  # older hours are drawn again when they are asked for

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class MapCells:
    """One hour's cells."""

    grid: Grid
    method: str
    surface: Surface
    duration: Hours
    edges: tuple[float, ...]


_GRID = {Grid: formats.Grid, Projection: formats.Projection}
cells_codec = Codec[MapCells](
    formats.MapCells, {MapCells: formats.MapCells, Surface: formats.Surface, **_GRID}
)
layout_codec = Codec[MapLayout](
    formats.MapLayout,
    {
        MapLayout: formats.MapLayout,
        Position: formats.Position,
        Recipe: formats.Recipe,
        Variogram: formats.Variogram,
        **_GRID,
    },
)


@dataclass(frozen=True)
class MapStore:
    store: Store
    quantity: str
    grid: str

    @property
    def key(self) -> dict[str, str]:
        return {"quantity": self.quantity, "grid": self.grid}

    def owns(self, table: Table) -> ColumnElement[bool]:
        return (table.c.quantity == self.quantity) & (table.c.grid == self.grid)

    def layout(self, day: int) -> MapLayout | None:
        query = select(tables.map_layouts.c.sheet).where(
            self.owns(tables.map_layouts), tables.map_layouts.c.day == day
        )
        with self.store.read() as connection:
            data = connection.scalar(query)
        return layout_codec.decode(data) if data else None

    def last_before(self, hour: int) -> Row[Any] | None:
        """The row of the last measured hour before this one."""
        return self._measured(tables.maps.c.hour < hour, tables.maps.c.hour.desc())

    def first_from(self, hour: int) -> Row[Any] | None:
        return self._measured(tables.maps.c.hour >= hour, tables.maps.c.hour)

    def previous_hour(self, hourly: Hourly, grid: Grid, hour: int) -> tuple[Values, Hours] | None:
        """The values and T of the hour before this one, carried onto `grid`."""
        row = self.last_before(hour)
        layout = row and self.layout(row.hour // DAY_HOURS)
        if row is None or layout is None:
            return None
        values = np.full(grid.size, np.nan, np.float32)
        if row.hour == hour - 1:
            drawn = layout.measured(hourly, self.quantity, row.hour, hour, errors=False).value[0]
            values = np.append(drawn, np.float32(np.nan))[grid.cells_in(layout.grid)]
        return values, durations_before(hour, grid, row, layout.grid)

    def rows(
        self,
        hours: Sequence[int],
        origin: int | None,
        layout: MapLayout,
        surface: Surface,
        duration: Hours,
        edges: tuple[float, ...],
        *,
        with_cells: bool = True,
    ) -> tuple[Rows, Rows]:
        """Rows of `maps` and `map_cells`, for the hours that show anything. Only a forecast has an origin."""
        region = aggregation.region(surface.value, duration, edges)
        mapped = np.flatnonzero(np.isfinite(region.weight)).tolist()
        # Below the lowest edge, a value has no bearing on the next hour.
        relevant = np.fmax(surface.value, np.float32(edges[0]))
        maps = [
            {
                **self.key,
                "hour": hours[i],
                "horizon": 0 if origin is None else hours[i] - origin,
                "weight": float(region.weight[i]),
                "duration": int(region.duration[i]),
                "share": float(region.share[i]),
                "durations": zlib.compress(duration[i].astype("<i4").tobytes()) if duration[i].any() else b"",
                "digest": zlib.crc32(relevant[i].tobytes() + duration[i].tobytes(), hours[i]),
            }
            for i in mapped
        ]
        drawn_by = layout.grid, layout.recipe.method
        cell_rows = [
            {
                **self.key,
                "hour": hours[i],
                "picture": cells_codec.encode(MapCells(*drawn_by, surface.at(i), duration[i], edges)),
            }
            for i in (mapped if with_cells else ())
        ]
        return maps, cell_rows

    def replace(
        self, connection: Connection, which: ColumnElement[bool], maps: Rows, cell_rows: Rows
    ) -> None:
        """Put these rows in the place of the hours that `which` selects from the table of maps."""
        chosen = self.owns(tables.maps) & which
        their_hours = tables.map_cells.c.hour.in_(select(tables.maps.c.hour).where(chosen))
        connection.execute(tables.map_cells.delete().where(self.owns(tables.map_cells), their_hours))
        connection.execute(tables.maps.delete().where(chosen))
        for table, rows in ((tables.maps, maps), (tables.map_cells, cell_rows)):
            if rows:
                self.store.upsert(connection, table, rows)

    def _measured(self, which: ColumnElement[bool], order: ColumnElement[Any]) -> Row[Any] | None:
        query = select(tables.maps).where(self.owns(tables.maps), tables.maps.c.horizon == 0, which)
        with self.store.read() as connection:
            return connection.execute(query.order_by(order).limit(1)).first()


def erase_forecast_maps(store: Store, connection: Connection, quantity: str) -> None:
    maps = tables.maps.c
    grids = select(maps.grid).where(maps.quantity == quantity, maps.horizon > 0).distinct()
    for grid in connection.scalars(grids).all():
        MapStore(store, quantity, grid).replace(connection, maps.horizon > 0, [], [])


def durations_of(row: Row[Any], grid: Grid) -> Hours:
    return (
        np.frombuffer(zlib.decompress(row.durations), "<i4")
        if row.durations
        else np.zeros(grid.size, np.int32)
    )


def durations_before(hour: int, grid: Grid, last: Row[Any], last_grid: Grid) -> Hours:
    """T on `grid` as `hour` begins. It has fallen by one in each hour since the `last` that was mapped."""
    carried = np.append(durations_of(last, last_grid), np.int32(0))[grid.cells_in(last_grid)]
    return np.maximum(carried - (hour - 1 - last.hour), 0)
