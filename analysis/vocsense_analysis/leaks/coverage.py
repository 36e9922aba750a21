"""Which leaks a layout would see, and which it would miss."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import maximum_filter1d

from vocsense_analysis.gridding.grid import Grid
from vocsense_analysis.leaks import dispersion
from vocsense_analysis.leaks.dispersion import DISTANCES, Air
from vocsense_analysis.leaks.footprints import Singles
from vocsense_analysis.leaks.layout import INLET_M, Layout
from vocsense_analysis.leaks.rises import Rises, sustained
from vocsense_analysis.leaks.rows import Rows
from vocsense_analysis.sources.series import Floats, row_quantiles
from vocsense_core.errors import VocsenseError
from vocsense_core.times import DAY_S, HOUR_S

SOURCE_M = 2.0  # a leak's height, where none is given
CHANCE = 0.9  # that a leak of the stated rate is found in the stated time
LARGEST = 1000.0  # kg/h: where more would be needed, no leak counts as found
MOST_HOURS = 168
EDGE = 2.5  # standard deviations from a plume's axis; a real one has no Gaussian tail to rely on

_CELLS = 30  # along the site's longer side
_BIN = 4.0  # degrees
_FAINTEST = 1 / 64  # of an hour's peak: the lowest detection limit that is tried
_MARGIN = 2  # the baseline takes part of a slow passage, and the model's own error costs more than it gives
_FEWEST_SPANS = 3  # of the stated time, in the wind's record
_WIND_SHARE = 0.75  # of an hour's rows, for it to count as recorded
_FENCE_PLACES = 48  # tried for another box
_INNER_PLACES = 60


@dataclass(frozen=True, slots=True)
class Smallest:
    """The smallest leaks found, in kg/h; infinite where none is."""

    cells: Floats  # NaN beyond the fence
    equipment: Floats

    @property
    def median(self) -> float:
        """Over the site."""
        return float(np.nanquantile(self.cells, 0.5, method="higher"))

    @property
    def blind(self) -> float:
        """The share of the site in which no leak is found."""
        return float(np.isinf(self.cells).sum() / (~np.isnan(self.cells)).sum())


@dataclass(frozen=True, slots=True)
class Coverage:
    grid: Grid
    within_h: int
    wind_h: int  # hours of recorded wind on which it rests
    calm: float  # the share of those that was calm
    smallest: Smallest
    another: Floats | None  # the best place for another box; None where none would help
    with_another: Smallest


def smallest_seen(
    layout: Layout, rows: Rows, limit: Floats, points: Floats, heights: ArrayLike = SOURCE_M, turn: float = 0
) -> Floats:
    """The smallest rate in kg/h that some working box would see above its detection `limit`.

    Times down, `points` across. Infinite where no box lies downwind, in a calm, and with no wind.
    """
    least = _limits(rows, limit)
    smallest = np.full((len(least), len(points)), np.inf)
    for box, height, needed in zip(layout.points, layout.heights, least.T, strict=True):
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            rates = needed[:, None] / downwind_dilution(rows.air, points - box, heights, height, turn)
        smallest = np.fmin(smallest, rates)
    return smallest


def downwind_dilution(
    air: Air, offsets: Floats, source_height: ArrayLike, box_height: ArrayLike, turn: float = 0
) -> Floats:
    """As `dispersion.dilution`, but 0 beyond the plume's edge, in a calm, and with no wind."""
    within = (off_axis(air, offsets, turn) <= EDGE) & air.is_moving[:, None]
    return np.where(within, dispersion.dilution(air, offsets, source_height, box_height, turn), 0)


def off_axis(air: Air, offsets: Floats, turn: float = 0) -> Floats:
    """How many of the plume's standard deviations lie between each source and the air's path."""
    metres, bearing = dispersion.polar(offsets)
    nearest = np.rint(dispersion.knot_of(metres)).astype(int)
    degrees = np.abs(dispersion.turned(bearing - turn - air.paths.bearing[:, nearest]))
    return degrees / air.paths.width[:, nearest]


def site_grid(layout: Layout, cells: int = _CELLS) -> tuple[Grid, NDArray[np.bool_]]:
    """A grid over the site, and which of its cells lie inside the fence."""
    low, size = layout.fence.min(axis=0), np.ptp(layout.fence, axis=0)
    cell = float(size.max() / cells)
    columns, rows = np.maximum(np.ceil(size / cell - 1e-6), 1).astype(int).tolist()
    grid = Grid(layout.projection, float(low[0]), float(low[1]), cell, columns, rows)
    inside = layout.is_inside(grid.centres)
    if inside.sum() < cells:  # a strip that is narrower than a cell
        crossed = grid.cell_of(along_fence(layout, 8 * cells))
        inside[crossed[crossed >= 0]] = True
    return grid, inside


def along_fence(layout: Layout, count: int) -> Floats:
    """Points at even steps."""
    ring = np.vstack([layout.fence, layout.fence[:1]])
    run = np.r_[0, np.cumsum(np.hypot(*np.diff(ring, axis=0).T))]
    steps = np.arange(count) * run[-1] / count
    return np.column_stack([np.interp(steps, run, axis) for axis in ring.T])


def equipment_heights(layout: Layout) -> Floats:
    return np.array([SOURCE_M if one.height is None else one.height for one in layout.equipment])


def usual_limits(found: Rises) -> Floats:
    """Each box's median detection limit in µg/m³; NaN for a box with no readings."""
    return row_quantiles(_limits(found.rows, found.limit).T, 0.5)


def _limits(rows: Rows, limit: Floats) -> Floats:
    return np.where(np.isfinite(rows.value), limit, np.nan) * rows.ug_m3[:, None]


def coverage(layout: Layout, air: Air, limits: Floats, within_h: int) -> Coverage:
    """The smallest steady leaks that are found in `within_h` hours, from `CHANCE` of the hours in `air`.

    `limits` are from `usual_limits`. Another box is taken to have their median.
    """
    if not 1 <= within_h <= MOST_HOURS:
        raise VocsenseError(f"A leak may be given 1 to {MOST_HOURS} hours in which to be found.")
    working = np.flatnonzero(limits > 0)
    if not len(working):
        raise VocsenseError("No box has enough readings for a detection limit yet.")
    grid, inside = site_grid(layout)
    cells = grid.centres[inside]
    points = np.vstack([cells, layout.metres(layout.equipment)])
    heights = np.r_[np.full(len(cells), SOURCE_M), equipment_heights(layout)]
    farthest = float(np.hypot(*np.ptp(np.vstack([layout.fence, layout.points, points]), axis=0)))
    hours = _Hours(air, within_h, farthest, heights)

    def gain(box: Floats, height: float, limit: float) -> Singles:
        """For each spot and hour, the reciprocal of the smallest rate that this box finds."""
        return hours.levels(points - box, height) / np.float32(_MARGIN * limit)

    def named(rates: Floats) -> Smallest:
        everywhere = np.full(grid.size, np.nan)
        everywhere[inside] = rates[: len(cells)]
        return Smallest(everywhere, rates[len(cells) :])

    def cost(rates: Floats) -> float:
        """The equipment counts for as much as the whole ground. What is well covered has little to gain."""
        logs = np.log(np.minimum(rates, 2 * LARGEST) + enough)
        return sum(float(part.mean()) for part in np.split(logs, [len(cells)]) if len(part))

    best = np.zeros((len(points), hours.count), np.float32)
    for box in working:
        np.maximum(best, gain(layout.points[box], layout.heights[box], limits[box]), out=best)
    now, places, usual = hours.smallest(best), _free_places(layout), float(np.median(limits[working]))
    enough = 3 * float(np.median(now[np.isfinite(now)])) if np.isfinite(now).any() else 0
    trials = [now, *(hours.smallest(np.maximum(best, gain(place, INLET_M, usual))) for place in places)]
    chosen = int(np.argmin([cost(rates) for rates in trials]))
    another = places[chosen - 1] if chosen else None
    return Coverage(grid, within_h, hours.count, hours.calm, named(now), another, named(trials[chosen]))


def _free_places(layout: Layout) -> Floats:
    """Where another box might stand: along the fence and over the site, but not on equipment."""
    grid, inside = site_grid(layout, round(_INNER_PLACES**0.5))
    places = np.vstack([along_fence(layout, _FENCE_PLACES), grid.centres[inside]])
    gaps = np.linalg.norm(places[:, None] - layout.metres(layout.equipment), axis=2)
    return places[(gaps > np.array([one.radius for one in layout.equipment]) + DISTANCES[0]).all(axis=1)]


class _Hours:
    """For each hour of wind, the highest detection limit at which a box finds a leak of 1 kg/h.

    That depends only on the line between them and on their heights, so one table serves all boxes.
    """

    def __init__(self, air: Air, within_h: int, farthest_m: float, source_heights: Floats) -> None:
        per_hour = HOUR_S // air.step_s
        count = len(air.time_s) // per_hour
        rows = (len(air.time_s) - count * per_hour + np.arange(count * per_hour)).reshape(count, per_hour)
        known = np.isfinite(air.wind.speed + air.wind.direction)
        # Hours with no record are left out, and those on either side follow each other.
        rows = rows[known[rows].mean(axis=1) >= _WIND_SHARE]
        needed = max(_FEWEST_SPANS * within_h, DAY_S // HOUR_S)
        if len(rows) < needed:
            raise VocsenseError(
                f"There is too little wind history: {len(rows)} hours, where leaks found within {within_h} h "
                f"need {needed}."
            )
        air = air[rows.ravel()]
        self.count = len(rows)
        self.calm = float(np.mean(air.wind.speed < dispersion.CALM))
        self._within = within_h
        self._heights, self._kinds = np.unique(np.round(2 * source_heights) / 2, return_inverse=True)
        self._raised = lru_cache(8)(self._above_ground)
        self._distances = DISTANCES[: np.searchsorted(DISTANCES, farthest_m) + 2]
        depths = air.paths.depth.reshape(self.count, per_hour, -1)
        self._depth = np.array([row_quantiles(depths[..., at], 0.5) for at in range(len(self._distances))])
        # The model is run for the plume's axis alone, and `crosswind` gives the other bearings.
        northerly = replace(air, paths=replace(air.paths, bearing=0 * air.paths.bearing))
        axis = downwind_dilution(northerly, np.outer(self._distances, [0, 1]), 0, 0)
        parts = (
            np.ascontiguousarray(part.reshape(self.count, per_hour, 1, -1).transpose(3, 1, 2, 0), np.float32)
            for part in (axis, np.nan_to_num(air.paths.bearing), np.nan_to_num(air.paths.width, nan=1))
        )
        self._table = np.stack([self._around(air.step_s, *one) for one in zip(*parts, strict=False)])

    def _around(self, step_s: int, axis: Singles, bearing: Singles, width: Singles) -> Singles:
        """At one distance, between a source and a box on the ground. Bearings down, hours across."""
        off = dispersion.turned(np.arange(0, 360, _BIN, dtype=np.float32)[:, None] - bearing)
        signal = dispersion.crosswind(off, width) * (axis / dispersion.crosswind(0 * width, width))
        signal = (signal * (np.abs(off) <= EDGE * width)).reshape(len(axis), -1)
        peak = signal.max(axis=0)
        reached = np.flatnonzero(peak)
        signal = signal.take(reached, axis=1) / peak[reached]
        # The estimator's own rule is asked, in a bisection below the hour's peak.
        level = np.full(len(reached), _FAINTEST, np.float32)
        for halving in range(1, 6):
            higher = level * np.float32(_FAINTEST ** -(0.5**halving))
            level = np.where(sustained(signal, higher, step_s).any(axis=0), higher, level)
        peak[reached] *= level * (level > _FAINTEST)
        return peak.reshape(-1, self.count)

    def _above_ground(self, box_height: float) -> Singles:
        """What the heights change, by the source's height, the distance and the hour."""
        raised = dispersion.vertical(self._depth, self._heights[:, None, None], box_height)
        return np.nan_to_num(raised / dispersion.vertical(self._depth, 0, 0)).astype(np.float32)

    def levels(self, offsets: Floats, box_height: float) -> Singles:
        """In µg/m³. Spots down, hours across."""
        metres, bearing = dispersion.polar(offsets)
        place = dispersion.knot_of(metres)
        near = np.minimum(place.astype(int), len(self._distances) - 2)
        bins = np.rint(bearing / _BIN).astype(int) % round(360 / _BIN)
        raised = self._raised(round(box_height, 1))
        inner, outer = (self._table[at, bins] * raised[self._kinds, at] for at in (near, near + 1))
        return inner + (place - near).astype(np.float32)[:, None] * (outer - inner)

    def smallest(self, gain: Singles) -> Floats:
        """The rate that is found in time from `CHANCE` of the hours at which it might start."""
        starts = slice(self._within // 2, self.count - (self._within - 1) // 2)
        best = maximum_filter1d(gain, self._within, axis=1)[:, starts]
        assured = np.quantile(best, 1 - CHANCE, axis=1, method="lower").astype(float)
        return np.where(assured * LARGEST >= 1, 1 / np.maximum(assured, 1 / LARGEST), np.inf)
