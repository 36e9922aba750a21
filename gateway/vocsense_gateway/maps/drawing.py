"""Drawing the measured hours of one day, and the hours of a forecast."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
from scipy.interpolate import make_interp_spline
from sqlalchemy import Connection

from vocsense_analysis import aggregation
from vocsense_analysis.aggregation import Hours, Values
from vocsense_analysis.forecast.runtime import Forecast
from vocsense_analysis.gridding.recipe import WINDOW_HOURS
from vocsense_analysis.gridding.surface import draw
from vocsense_core.errors import VocsenseError
from vocsense_core.times import DAY_HOURS
from vocsense_gateway.config.forecast import GridSettings
from vocsense_gateway.maps.layouts import FARTHEST_KM, MapLayout, belonging, new_layout, outliers
from vocsense_gateway.maps.storage import CELL_DAYS, MapStore, Rows, layout_codec
from vocsense_gateway.store import tables
from vocsense_gateway.store.hourly import Hourly
from vocsense_gateway.store.places import Position


@dataclass
class Drawing:
    """What is to take the place of the hours [first, end), worked out before the store is locked."""

    map_store: MapStore
    first: int
    end: int
    layout: MapLayout | None = None
    maps: Rows = field(default_factory=list)
    cell_rows: Rows = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def save(self, connection: Connection) -> int | None:
        """Returns the later hour whose T no longer follows from these, if there is one."""
        map_store, hour = self.map_store, tables.maps.c.hour
        former = map_store.last_before(self.end)
        measured = (tables.maps.c.horizon == 0) & (hour >= self.first) & (hour < self.end)
        map_store.replace(connection, measured, self.maps, self.cell_rows)
        if self.layout:
            row = {**map_store.key, "day": self.first // DAY_HOURS, "sheet": layout_codec.encode(self.layout)}
            map_store.store.upsert(connection, tables.map_layouts, [row])
        if self.cell_rows:
            old = tables.map_cells.c.hour < (self.first // DAY_HOURS - CELL_DAYS) * DAY_HOURS
            connection.execute(tables.map_cells.delete().where(map_store.owns(tables.map_cells), old))
        last, following = map_store.last_before(self.end), map_store.first_from(self.end)
        changed = (former and former.digest) != (last and last.digest)
        return following.hour if following and changed else None


def draw_day(
    map_store: MapStore,
    hourly: Hourly,
    settings: GridSettings,
    edges: tuple[float, ...],
    positions: Sequence[Position],
    hours: range,
    *,
    with_cells: bool,
) -> Drawing:
    """`hours` lie within one day. All of it is drawn where its layout has to change."""
    drawing = Drawing(map_store, hours.start, hours.stop)
    day, positions = hours.start // DAY_HOURS, belonging(settings, positions)
    start = day * DAY_HOURS
    if not np.isfinite(hourly.values(map_store.quantity, positions, start, hours.stop)).any():
        return drawing
    # A silent box stays in the layout for the length of the window, so the grid holds still.
    window = hourly.values(map_store.quantity, positions, start + DAY_HOURS - WINDOW_HOURS, hours.stop)
    used = np.isfinite(window).sum(axis=0) > 0
    outlier = np.flatnonzero(used)[outliers(list(compress(positions, used)))]
    used[outlier] = False
    drawing.problems = [
        f"{positions[i].box} is left off the grid {settings.name}: it lies over {FARTHEST_KM} km "
        "from the middle of the other boxes, so check its latitude and longitude."
        for i in outlier
    ]
    if not used.any():
        return drawing
    positions, layout = tuple(compress(positions, used)), map_store.layout(day)
    if hours.start == start or layout is None or layout.positions != positions or layout.hours < DAY_HOURS:
        drawing.first = start
        try:
            layout = drawing.layout = new_layout(settings, positions, window[:, used])
        except VocsenseError as error:
            drawing.problems.append(f"The grid {settings.name} cannot be drawn. {error}")
            return drawing
    hours = range(drawing.first, drawing.end)
    surface = layout.measured(hourly, map_store.quantity, hours.start, hours.stop, errors=with_cells)
    duration = aggregation.durations(
        surface.value, edges, map_store.previous_hour(hourly, layout.grid, hours.start)
    )
    drawing.maps, drawing.cell_rows = map_store.rows(
        hours, None, layout, surface, duration, edges, with_cells=with_cells
    )
    return drawing


def draw_forecast(
    map_store: MapStore,
    hourly: Hourly,
    edges: tuple[float, ...],
    positions: Sequence[Position],
    forecast: Forecast,
    persistence: bool,
) -> tuple[Rows, Rows]:
    """The forecast hours' rows, on the layout of the last measured day."""
    origin, horizons = forecast.origin, list(forecast.horizons)
    last = map_store.last_before(origin + 1)
    layout = last and map_store.layout(last.hour // DAY_HOURS)
    if layout is None:
        return [], []
    heard = {position.place: i for i, position in enumerate(positions) if forecast.current[i]}
    members = [i for i, position in enumerate(layout.positions) if position.place in heard]
    stations = [heard[layout.positions[i].place] for i in members]
    value, lower, upper = (array[stations].T for array in (forecast.value, *forecast.interval(90)))
    surface = draw(layout.recipe, layout.grid, layout.points[members], value, (lower, upper))
    before = map_store.previous_hour(hourly, layout.grid, origin + 1)
    if persistence and before:
        # Its flat line would count as never falling, and pass for a build-up: T stands, as the values do.
        duration = np.tile(before[1], (len(horizons), 1))
    else:
        duration = _durations(surface.value, horizons, edges, before)
    return map_store.rows([origin + h for h in horizons], origin, layout, surface, duration, edges)


def _durations(
    values: Values, horizons: list[int], edges: tuple[float, ...], before: tuple[Values, Hours] | None
) -> Hours:
    if len(horizons) < horizons[-1]:
        # T counts hours, so it is followed along straight lines between the horizons.
        start = np.where(np.isnan(before[0]), values[0], before[0]) if before else values[0]
        line = make_interp_spline([0, *horizons], np.vstack([start, values]), k=1, check_finite=False)
        values = line(np.arange(horizons[-1]) + 1).astype(np.float32)
    return aggregation.durations(values, edges, before)[np.array(horizons) - 1]
