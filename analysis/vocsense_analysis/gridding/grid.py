"""Square cells on a local projection, numbered row by row from the south-west corner."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from vocsense_analysis.projection import Floats, Projection
from vocsense_core.errors import VocsenseError

CELL_SIZES_M = (50, 100, 200, 250, 500, 1000, 2000, 2500, 5000, 10_000)
USUAL_CELLS = 2_500  # a size that follows the spacing is coarsened to stay within this
MOST_CELLS = 40_000
SAME_PLACE_M = 25.0  # boxes on one mast say nothing of a network's spacing
_LONE_SPACING_M = 200.0
_CELLS_PER_SPACING = 4
_FEWEST_CLUSTERS = 4


@dataclass(frozen=True)
class Grid:
    projection: Projection
    west_m: float
    south_m: float
    cell_m: float
    columns: int
    rows: int

    @property
    def size(self) -> int:
        return self.rows * self.columns

    @cached_property
    def centres(self) -> Floats:
        """(cells, 2), in metres."""
        return self._lattice(np.arange(self.columns) + 0.5, np.arange(self.rows) + 0.5).reshape(-1, 2)

    @cached_property
    def corners(self) -> Floats:
        """(rows + 1, columns + 1, 2), in metres."""
        return self._lattice(np.arange(self.columns + 1.0), np.arange(self.rows + 1.0))

    def cell_of(self, points: Floats) -> NDArray[np.int64]:
        """The cell that holds each point, or -1 outside the grid."""
        column, row = np.floor((points - (self.west_m, self.south_m)) / self.cell_m).astype(np.int64).T
        inside = (column >= 0) & (column < self.columns) & (row >= 0) & (row < self.rows)
        return np.where(inside, row * self.columns + column, -1)

    def cells_in(self, other: Grid) -> NDArray[np.int64]:
        """For each cell, the cell of another grid at the same place, or -1."""
        if other == self:
            return np.arange(self.size)
        return other.cell_of(other.projection.to_metres(*self.projection.to_degrees(self.centres)))

    def _lattice(self, columns: NDArray[np.floating], rows: NDArray[np.floating]) -> Floats:
        return np.stack(np.meshgrid(columns, rows), axis=-1) * self.cell_m + (self.west_m, self.south_m)


def spacing_m(points: Floats, cell_m: float = 0.0) -> float:
    """The median distance from a station to the nearest one at another place.

    Seen in cells of `cell_m`, a cluster counts as one place, so a fenceline does not set the scale of the
    towns around it. That needs a few places to go by.
    """
    places = _apart(points, SAME_PLACE_M)
    if cell_m and len(clusters := _apart(places, (_CELLS_PER_SPACING - 1) * cell_m)) >= _FEWEST_CLUSTERS:
        places = clusters
    return (
        float(np.median(KDTree(places).query(places, k=2)[0][:, 1])) if len(places) > 1 else _LONE_SPACING_M
    )


def _apart(points: Floats, distance_m: float) -> Floats:
    """Each point that is not within this distance of one already kept."""
    tree, kept, covered = KDTree(points), [], np.zeros(len(points), bool)
    for i, point in enumerate(points):
        if not covered[i]:
            kept.append(i)
            covered[tree.query_ball_point(point, distance_m)] = True
    return points[kept]


def lay_out(
    projection: Projection, stations: Floats, *, cell_m: float | None = None, area: Floats | None = None
) -> Grid:
    """A grid over the points of `area`, or else over the stations and one spacing around them."""
    spacing = spacing_m(stations)
    margin = min(spacing, 3.0 * CELL_SIZES_M[-1]) if area is None else 0.0
    spanned = stations if area is None else area
    low, high = spanned.min(axis=0) - margin, spanned.max(axis=0) + margin

    def with_cells(size: float) -> Grid:
        west, south = (math.floor(edge / size) for edge in low)
        east, north = (math.floor(edge / size) + 1 for edge in high)
        return Grid(projection, float(west * size), float(south * size), size, east - west, north - south)

    if cell_m is None:
        finest = max((s for s in CELL_SIZES_M if s * _CELLS_PER_SPACING <= spacing), default=0)
        fitting = (s for s in CELL_SIZES_M if s >= finest and with_cells(s).size <= USUAL_CELLS)
        cell_m = next(fitting, CELL_SIZES_M[-1])
    grid = with_cells(float(cell_m))
    if grid.size > MOST_CELLS:
        raise VocsenseError(
            f"Cells of {cell_m:g} m would make a grid of {grid.size:,}, and the limit is {MOST_CELLS:,}: "
            "set a larger cell_m or a smaller area."
        )
    return grid
