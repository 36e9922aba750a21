"""The map during a leak: the background, plus the fitted plume.

The background is the usual map of the boxes, less the rises that the leaks account for. Close to a box the
map gives way to what the box measured. Where a leak's plume cannot be drawn, the rest of its site is masked.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial import KDTree

from vocsense_analysis.gridding.grid import Grid
from vocsense_analysis.gridding.recipe import Z90, Recipe
from vocsense_analysis.gridding.surface import WIDEST, Surface, draw
from vocsense_analysis.leaks.dispersion import predicted
from vocsense_analysis.leaks.estimate import Estimate
from vocsense_analysis.leaks.layout import Layout
from vocsense_analysis.leaks.rises import Rises
from vocsense_analysis.projection import Floats, Projection
from vocsense_analysis.sources.series import row_quantiles

_FINE_CELLS = 15_000
_AROUND = 1.0  # times a site's size: so far beyond its fence, its plumes are drawn finely
_WHOLE = 5.0  # a grid of up to so many times a site's size is drawn finely all over
_LEAST_SIZE_M = 100.0
_NEAR_BOX = 1 / 6  # of the spacing
# A plume's 90 % interval: from so many times narrower and weaker to as many times wider and stronger.
_DOUBT = 4.0  # which held nine minutes in ten at boxes that were left out of real releases


class Measured(NamedTuple):
    """The boxes on a map. Arrays have its periods down and the boxes across."""

    names: Sequence[str]
    points: Floats  # on the grid's projection
    values: Floats
    margins: Floats | float = 0.0  # half their 90 % intervals


@dataclass(frozen=True)
class Leaking:
    """One site's leaks, and its rows of the time that is mapped, shared evenly among the periods."""

    layout: Layout
    found: Rises
    baseline: Floats
    leaks: Sequence[Estimate]
    periods: int

    @classmethod
    def of(
        cls, layout: Layout, found: Rises, rows: slice, leaks: Sequence[Estimate], periods: int = 1
    ) -> Self:
        """A baseline holds through a gap. A steady plume lifts it, so it is held to the site's median."""
        known = pd.DataFrame(found.rows.value - found.excess).ffill().to_numpy()[rows]
        baseline = np.fmin(known, row_quantiles(known, 0.5)[:, None])
        return cls(layout, found[rows], baseline, leaks, periods)

    @cached_property
    def active(self) -> NDArray[np.bool_]:
        """Leaks down, rows across."""
        air = self.found.rows.air
        return np.array(
            [
                (air.time_s + air.step_s > one.start_s) & (air.time_s < (one.end_s or math.inf))
                for one in self.leaks
            ]
        )

    @cached_property
    def drawn(self) -> NDArray[np.bool_]:
        """For each period: whether each of its leaks has a plume, and half its rows have a wind."""
        unplaced = self.active[[one.plume is None for one in self.leaks]].any(axis=0)
        known = np.isfinite(self.plumes(self.layout.points[:1], self.layout.heights[:1])[:, 0])
        return (self.means(unplaced) == 0) & (self.means(known) >= 0.5)

    @cached_property
    def size_m(self) -> float:
        return max(float(np.ptp(self.layout.fence, axis=0).max()), _LEAST_SIZE_M)

    def plumes(self, points: Floats, heights: Floats | float, wider: float = 1.0) -> Floats:
        """In the quantity's unit. Rows down, and across `points` on the layout's projection.

        A `wider` plume is as strong on its axis.
        """
        rows = self.found.rows
        total = np.zeros((len(rows.ug_m3), len(points)))
        for leak, active in zip(self.leaks, self.active, strict=True):
            if leak.plume:
                plume, at = replace(leak.plume, spread=leak.plume.spread * wider), np.flatnonzero(active)
                total[at] += predicted(rows.air[at], plume, self.layout.projection, points, heights)
        return wider * total / rows.ug_m3[:, None]

    def rises(self, values: Floats) -> Floats:
        """The leaks' part of `values`: all the rise of a box that has seen one, or lies in its plume."""
        found, layout = self.found, self.layout
        seen = np.array([np.isin(layout.names, one.boxes) for one in self.leaks])
        theirs = (self.active.T @ seen) | (self.plumes(layout.points, layout.heights) > found.limit)
        rise = np.maximum(values - self.means(self.baseline), 0)
        return np.where(self.means(theirs) > 0, np.nan_to_num(rise), 0)

    def means(self, rows: NDArray[np.bool_] | Floats) -> Floats:
        """Of each period's known rows."""
        split = rows.reshape(self.periods, -1, *rows.shape[1:])
        with np.errstate(invalid="ignore"):
            return np.nansum(split, axis=1) / np.isfinite(split).sum(axis=1)

    def bounds_on(self, projection: Projection) -> Floats:
        """The south-west and north-east corners of the site and its surroundings."""
        fence = _moved(self.layout.fence, self.layout.projection, projection)
        margin = _AROUND * self.size_m
        return np.array([fence.min(axis=0) - margin, fence.max(axis=0) + margin])

    def part_of(self, grid: Grid) -> Floats:
        """The corners of what the grid has of the site and its surroundings."""
        return np.clip(self.bounds_on(grid.projection), *_corners(grid))

    def touches(self, grid: Grid) -> bool:
        return bool(np.ptp(self.part_of(grid), axis=0).all())


def draw_leaks(recipe: Recipe, grid: Grid, boxes: Measured, sites: Sequence[Leaking]) -> Surface:
    """(periods, cells), at the height of the site's inlets."""
    background = boxes.values.copy()
    for site in sites:
        ours, theirs = _common(boxes.names, site.layout.names)
        values = np.full((site.periods, len(site.layout.names)), np.nan)
        values[:, theirs] = boxes.values[:, ours]
        background[:, ours] -= site.rises(values)[:, theirs]
    # A reading's margin grows with it, and is not its baseline's.
    margins = np.where(background < boxes.values - boxes.margins, 0, boxes.margins)
    usual = draw(recipe, grid, boxes.points, background, (background - margins, background + margins))
    layers = np.array([usual.value, *usual.bounds()], float)
    for site in sites:
        layers += _plume_layers(site, grid)
    _give_way(layers, grid, boxes, _NEAR_BOX * recipe.spacing_m, sites)
    value, lower, upper = recipe.squash(layers)
    below, above = np.minimum(np.array([value - lower, upper - value], np.float32) / Z90, WIDEST)
    return Surface(layers[0].astype(np.float32), below, above, recipe.knee)


def fine_grids(grid: Grid, sites: Sequence[Leaking]) -> list[Grid]:
    """Grids that show the plumes. The first covers all of `grid`; any others cover one site each."""
    whole = _corners(grid)
    if len(sites) == 1 and np.ptp(whole, axis=0).max() <= _WHOLE * sites[0].size_m:
        return [_refined(grid, whole)]
    finer = [_refined(grid, site.part_of(grid)) for site in sites]
    return [grid, *(one for one in finer if one.cell_m < grid.cell_m)]


def _corners(grid: Grid) -> Floats:
    return grid.corners[[0, -1], [0, -1]]


def _refined(grid: Grid, corners: Floats) -> Grid:
    sides = np.ptp(corners, axis=0)
    cell_m = float(min(math.ceil(math.sqrt(sides.prod() / _FINE_CELLS)), grid.cell_m))
    columns, rows = np.maximum(sides // cell_m, 1).astype(int).tolist()
    west_m, south_m = corners[0].tolist()
    return Grid(grid.projection, west_m, south_m, cell_m, columns, rows)


def _plume_layers(site: Leaking, grid: Grid) -> Floats:
    """The value and its 90 % bounds: (3, periods, cells)."""
    points = _moved(grid.centres, grid.projection, site.layout.projection)
    height = float(np.median(site.layout.heights))
    layers = np.nan_to_num([n * site.means(site.plumes(points, height, n)) for n in (1, 1 / _DOUBT, _DOUBT)])
    low, high = site.bounds_on(grid.projection)
    within = ((grid.centres >= low) & (grid.centres <= high)).all(axis=1)
    within[[cell for cell in grid.cell_of(np.array([(low + high) / 2])) if cell >= 0]] = True
    return np.where(~site.drawn[:, None] & within, np.nan, layers)


def _give_way(layers: Floats, grid: Grid, boxes: Measured, near_m: float, sites: Sequence[Leaking]) -> None:
    """A box's cell shows what it measured, and the model takes over within `near_m`."""
    ours = np.isin(boxes.names, [name for site in sites for name in site.layout.names])
    values, margins = boxes.values, np.broadcast_to(boxes.margins, boxes.values.shape)
    measured, points = np.array([values, values - margins, values + margins])[..., ours], boxes.points[ours]
    if not len(points):
        return
    metres, nearest = KDTree(points).query(grid.centres)
    weight = np.maximum(1 - (metres / near_m) ** 2, 0) ** 2
    # Of boxes that share a cell, the highest comes last and stays.
    for box in np.argsort(np.nan_to_num(measured[0]).max(axis=0)):
        if (cell := grid.cell_of(points[[box]])[0]) >= 0:
            nearest[cell], weight[cell] = box, 1
    near = np.flatnonzero(weight)
    own, model = measured[..., nearest[near]], layers[..., near]
    blend = model + weight[near] * (own - model)
    layers[..., near] = np.where(np.isnan(model), own, np.where(np.isnan(own), model, blend))


def _common(names: Sequence[str], others: Sequence[str]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    return np.intersect1d(names, others, return_indices=True)[1:]


def _moved(points: Floats, source: Projection, target: Projection) -> Floats:
    return points if source == target else target.to_metres(*source.to_degrees(points))
