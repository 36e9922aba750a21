"""How one grid of one quantity is drawn on one day: from which boxes, in which cells, by which method."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from vocsense_analysis.gridding.grid import Grid, lay_out
from vocsense_analysis.gridding.recipe import Z90, Z95, Recipe, choose
from vocsense_analysis.gridding.surface import Surface, draw
from vocsense_analysis.projection import Floats, Projection
from vocsense_gateway.config.forecast import Area, GridSettings
from vocsense_gateway.store.hourly import Hourly
from vocsense_gateway.store.places import Position

FARTHEST_KM = 500  # from the middle of a grid's boxes: beyond it, a place is taken to be mistyped


@dataclass(frozen=True)
class MapLayout:
    positions: tuple[Position, ...]
    grid: Grid
    recipe: Recipe
    hours: int  # of the data that the recipe was chosen on

    @cached_property
    def points(self) -> Floats:
        return _metres(self.grid.projection, self.positions)

    def measured(
        self, hourly: Hourly, quantity: str, first: int, end: int, *, errors: bool = True
    ) -> Surface:
        """The hours [first, end). Without `errors`, the boxes' own uncertainty is not looked up."""
        values = hourly.values(quantity, self.positions, first, end)
        margin = hourly.uncertainties(quantity, self.positions, first, end) * Z90 / Z95 if errors else 0.0
        return draw(self.recipe, self.grid, self.points, values, (values - margin, values + margin))


def belonging(settings: GridSettings, positions: Sequence[Position]) -> list[Position]:
    return [
        position
        for position in positions
        if any(position.box == pattern or fnmatchcase(position.box, pattern) for pattern in settings.boxes)
        and (settings.area is None or _near(settings.area, position))
    ]


def outliers(positions: Sequence[Position]) -> NDArray[np.bool_]:
    """Which lie too far from the rest to share a map with them."""
    return np.hypot(*_metres(_around(positions), positions).T) > 1000 * FARTHEST_KM


def new_layout(settings: GridSettings, positions: Sequence[Position], values: Floats) -> MapLayout:
    projection, outline = _around(positions), None
    if area := settings.area:
        corners = [area.south, area.south, area.north, area.north], [area.west, area.east] * 2
        projection = Projection.around(*corners)
        outline = projection.to_metres(*corners)
    points = _metres(projection, positions)
    grid = lay_out(projection, points, cell_m=settings.cell_m, area=outline)
    recipe = choose(points, values, method=settings.method, reach_m=settings.reach_m, cell_m=grid.cell_m)
    return MapLayout(tuple(positions), grid, recipe, int(np.isfinite(values).any(axis=1).sum()))


def _near(area: Area, position: Position) -> bool:
    """Inside, or within a quarter of the area's size: a box just over the edge still tells of it."""
    height, width = area.north - area.south, (area.east - area.west) % 360
    eastward = (position.longitude - area.west + width / 4) % 360
    return area.south - height / 4 <= position.latitude <= area.north + height / 4 and eastward <= 1.5 * width


def _around(positions: Sequence[Position]) -> Projection:
    return Projection.around(
        [position.latitude for position in positions], [position.longitude for position in positions]
    )


def _metres(projection: Projection, positions: Sequence[Position]) -> Floats:
    return projection.to_metres(
        [position.latitude for position in positions], [position.longitude for position in positions]
    )
