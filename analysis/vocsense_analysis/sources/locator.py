"""The likely place of one steady source, from the way that several boxes' signals follow the wind.

A box at distance r reads q · exp(−Δ²/2σ²) / (u · r^p), where Δ is the angle between the wind and the
line from the source. Each place on a grid is tried with several σ and p, by least squares on square roots,
so that one strong passage does not outweigh the rest. The fit depends on a box's rows only through their
sums by wind direction, which makes a bootstrap over hours, boxes and vane errors cheap.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import ConvexHull

from vocsense_analysis.sources.baseline import Corrected
from vocsense_analysis.sources.series import Floats, row_quantiles
from vocsense_core.times import DAY_S, HOUR_S

_WIDTHS = 5 * 1.4 ** np.arange(8)  # σ, degrees
_FAR_WIDTHS = 5  # so many of them are tried; the rest are for boxes close to the source
_SOURCE_M = 15.0  # a source has a size, and the wake of what it leaks from
_DECAYS = np.array([0.7, 1.2, 1.7])  # p
_SPANS_H = (3, 10, 24, 96, 24 * 14)
_SHARED = 0.35  # the quantile of the boxes that is taken as regional: a wide plume lifts half of them
_CALM = 1.0  # m/s
_CELLS = 41
_BLOCKS = 12
_DRAWS = 100
_VANE_ERROR = 4.0  # degrees, one standard deviation
_FEWEST_ROWS = 8
_LIKELY, _SURE = 1, 2  # a source needs one sure box, and a second on another line
_SURE_T = 4.0
_LEAST_CORRELATION = 0.3
_LEAST_CROSSING = 5.0  # degrees between two boxes' lines to the source

_TURN = (np.arange(360) + 180) % 360 - 180.0
_SHAPES = np.exp(-0.25 * (_TURN / _WIDTHS[:, None]) ** 2)  # the root of the plume's cross-section


@dataclass(frozen=True, slots=True)
class SourceArea:
    """In metres east and north, like the places given."""

    east: float
    north: float
    outline: Floats  # corners of the area that holds 95 % of the bootstrap's places
    radius: float  # from the best place to the farthest corner
    boxes: tuple[str, ...]  # those whose signal follows the plume
    explained: float  # share of the variance
    at_edge: bool  # of the searched area: the source may lie farther out


@dataclass(frozen=True, slots=True)
class NoSource:
    reason: str


@dataclass(frozen=True, slots=True)
class _Rows:
    """Times down, boxes across; all zero where a row is not `usable`."""

    usable: NDArray[np.bool_]
    signal: Floats
    dilution: Floats
    direction: NDArray[np.intp]
    detected: NDArray[np.bool_]


@dataclass(frozen=True, slots=True)
class _Grid:
    places: Floats
    bearing: NDArray[np.intp]  # place, box
    starts: NDArray[np.intp]  # σ, place, box: where that box's sums of that width begin
    reach: Floats  # p, place, box


def locate(
    boxes: Mapping[str, Corrected], places: Mapping[str, tuple[float, float]]
) -> SourceArea | NoSource:
    names = [name for name, box in boxes.items() if (box.series.wind.speed >= _CALM).sum() >= _FEWEST_ROWS]
    where = np.array([places[name] for name in names]).reshape(-1, 2)
    if len(names) < 2 or np.ptp(where, axis=0).max() < 10:
        return NoSource("It takes two boxes apart, each with some minutes of readings in wind over 1 m/s.")
    rows = _aligned([boxes[name] for name in names])
    if not rows.detected.any():
        return NoSource("No box rose above its neighbours by more than its detection limit.")
    fit = _Fit(rows, where)
    best, width, decay = fit.best()
    bearing, distance = _bearing_and_distance(best[None], where)
    plume = rows.dilution * _SHAPES[_widths(distance)[width], (rows.direction - bearing) % 360]
    evidence = np.array([_follows(rows, plume, box) for box in range(len(names))])
    following = np.flatnonzero(evidence)
    if _SURE not in evidence:
        return NoSource("The rises do not follow the wind as a plume from one place would.")
    lines = bearing[0, following]
    if np.abs(_TURN[(lines[:, None] - lines) % 360]).max() < _LEAST_CROSSING:
        seen = ", ".join(names[box] for box in following)
        return NoSource(f"A plume reaches {seen} from {lines[0]}°; placing it takes a box on another line.")
    model = (plume * _reach(distance)[decay])[rows.usable]
    explained = np.corrcoef(model, rows.signal[rows.usable])[0, 1] ** 2
    outline = fit.outline(best)
    radius = np.hypot(*(outline - best).T).max()
    at_edge = np.abs(outline - fit.centre).max() >= fit.half_side
    followers = tuple(names[box] for box in following)
    east, north = best.tolist()
    return SourceArea(east, north, outline, float(radius), followers, float(explained), bool(at_edge))


def locate_recent(
    boxes: Mapping[str, Corrected], places: Mapping[str, tuple[float, float]], end_s: float
) -> tuple[float, SourceArea | NoSource]:
    """The start of the period that places a source best, and its result.

    When a leak began is not known, and hours from before it count against the right place.
    """
    first = min((box.series.time_s[0] for box in boxes.values() if len(box.series.time_s)), default=end_s)
    found: list[tuple[float, SourceArea | NoSource]] = []
    for start in sorted({max(float(first), end_s - hours * HOUR_S) for hours in _SPANS_H}, reverse=True):
        placed = any(isinstance(result, SourceArea) and not result.at_edge for _, result in found)
        if not placed or start >= end_s - DAY_S:  # once a source is placed, look back a day at most
            found.append((start, locate({name: box.since(start) for name, box in boxes.items()}, places)))
    # A short period has seen few winds, so its area understates its error.
    areas = [
        (result.radius / max(end_s - start, 1) ** 0.25, start, result)
        for start, result in found
        if isinstance(result, SourceArea)
    ]
    return min(areas)[1:] if areas else found[-1]


def _aligned(boxes: list[Corrected]) -> _Rows:
    times = np.unique(np.concatenate([box.series.time_s for box in boxes]))
    excess, limit, speed, direction = table = np.full((4, len(times), len(boxes)), np.nan)
    for column, box in enumerate(boxes):
        wind = box.series.wind
        rows = np.searchsorted(times, box.series.time_s)
        table[:, rows, column] = box.excess, box.limit, wind.speed, wind.direction
    # What most boxes see at once is regional air or fog, and no plume.
    many = np.isfinite(excess).sum(axis=1) >= 4
    excess[many] -= row_quantiles(excess[many], _SHARED)[:, None]
    # An hourly row's limit is mostly those same swings, so it is taken again without them.
    hourly = many & np.isin(
        times, np.concatenate([b.series.time_s[b.series.step_s == HOUR_S] for b in boxes])
    )
    if hourly.sum() > _FEWEST_ROWS:
        steps = np.abs(np.diff(excess[hourly], axis=0))
        limit[hourly] = np.fmin(limit[hourly], 3 * row_quantiles(steps.T, 0.5))
    usable = np.isfinite(table).all(axis=0) & (speed >= _CALM)
    signal = np.sqrt(np.where(usable, np.maximum(excess - limit / 2, 0), 0))
    dilution = np.where(usable, np.maximum(speed, _CALM) ** -0.5, 0)
    degrees = np.where(usable, np.round(direction) % 360, 0).astype(np.intp)
    return _Rows(usable, signal, dilution, degrees, usable & (excess > limit))


def _bearing_and_distance(sources: Floats, where: Floats) -> tuple[NDArray[np.intp], Floats]:
    """The wind direction that carries each source to each box, and the distance."""
    east, north = sources[:, :1] - where[:, 0], sources[:, 1:] - where[:, 1]
    return np.round(np.degrees(np.arctan2(east, north))).astype(np.intp) % 360, np.hypot(east, north)


def _widths(distance: Floats) -> NDArray[np.intp]:
    """For each σ tried, the index of the width that it has at each distance."""
    degrees = np.hypot(_WIDTHS[:_FAR_WIDTHS, None, None], np.degrees(np.arctan2(_SOURCE_M, distance)))
    return np.digitize(degrees, np.sqrt(_WIDTHS[1:] * _WIDTHS[:-1]))


def _reach(distance: Floats) -> Floats:
    """The root of the plume's decay with distance, for each p."""
    return (distance / 1000 + 2 * _SOURCE_M / 1000) ** (-_DECAYS[:, None, None] / 2)


def _follows(rows: _Rows, plume: Floats, box: int) -> int:
    """Whether the box's signal comes and goes with the plume: 0, `_LIKELY` or `_SURE`.

    Steps from row to row are compared, since fog or a regional episode can share hours with one wind
    direction by chance, but does not follow its swings.
    """
    usable = rows.usable[:, box]
    seen, expected = np.diff(rows.signal[usable, box]), np.diff(plume[usable, box])
    in_plume = plume[:, box] > 0.1 * rows.dilution[:, box]
    if not rows.detected[:, box].any() or not seen.any() or not expected.any():
        return 0
    products = seen * expected
    correlation = products.sum() / np.sqrt((seen @ seen) * (expected @ expected))
    # Scaled by the products' own size, so that a few large coincidences prove nothing.
    sureness = products.sum() / np.sqrt(products @ products) if products.any() else 0
    t = correlation * np.sqrt(len(seen) / max(1 - correlation**2, 1e-9))
    if correlation < _LEAST_CORRELATION or t < _SURE_T or sureness < 1.4:
        return 0
    return _SURE if sureness >= 1.7 and (rows.detected[:, box] & in_plume).sum() >= 3 else _LIKELY


class _Fit:
    def __init__(self, rows: _Rows, where: Floats) -> None:
        self._where = where
        self.centre = (where.min(axis=0) + where.max(axis=0)) / 2
        self.half_side = float(np.ptp(where, axis=0).max())
        times, boxes = rows.signal.shape
        bins = (
            np.arange(times)[:, None] * _BLOCKS // times * boxes + np.arange(boxes)
        ) * 360 + rows.direction

        def by_bearing(weights: Floats, shapes: Floats) -> Floats:
            sums = np.bincount(bins.ravel(), weights.ravel(), _BLOCKS * boxes * 360)
            spectrum = np.fft.rfft(sums.reshape(_BLOCKS, 1, boxes, 360)) * np.fft.rfft(shapes)[:, None]
            return np.maximum(np.fft.irfft(spectrum), 0)

        # Block, width, box, bearing: the sums of model × signal and of model², but for the distance's part.
        self._cross = by_bearing(rows.dilution * rows.signal, _SHAPES)
        self._square = by_bearing(rows.dilution**2, _SHAPES**2)

    def best(self) -> tuple[Floats, int, int]:
        """The place, and the indices of its σ and p."""
        whole = np.ones(_BLOCKS), np.ones(len(self._where)), np.zeros(len(self._where), np.intp)
        place, half_side = self.centre, self.half_side
        for cells in (2 * _CELLS, _CELLS):
            grid = self._grid(_square(place, half_side, cells))
            width, decay, cell = self._search(grid, *whole)
            place, half_side = grid.places[cell], half_side / 10
        return place, width, decay

    def outline(self, best: Floats) -> Floats:
        random, boxes = np.random.default_rng(0), len(self._where)
        wide, close = _square(self.centre, self.half_side, _CELLS), _square(best, self.half_side / 6, 21)
        grid = self._grid(np.vstack([wide, close]))
        drawn = np.empty((_DRAWS, 2))
        for draw in range(_DRAWS):
            # Part of a vane's error is shared: boxes use one mast, and terrain turns the wind.
            turns = np.round(_VANE_ERROR * (random.normal() + 0.5 * random.normal(size=boxes)))
            weights = random.exponential(size=_BLOCKS), random.gamma(2, size=boxes)
            drawn[draw] = grid.places[self._search(grid, *weights, turns.astype(np.intp))[2]]
        kept = drawn[np.argsort(np.hypot(*(drawn - best).T))[: round(0.95 * _DRAWS)]]
        angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
        ring = self.half_side / _CELLS * np.c_[np.sin(angles), np.cos(angles)]
        points = (np.vstack([kept, best])[:, None] + ring).reshape(-1, 2)
        return points[ConvexHull(points).vertices]

    def _grid(self, places: Floats) -> _Grid:
        bearing, distance = _bearing_and_distance(places, self._where)
        starts = (_widths(distance) * len(self._where) + np.arange(len(self._where))) * 360
        return _Grid(places, bearing, starts, _reach(distance))

    def _search(
        self, grid: _Grid, block_weights: Floats, box_weights: Floats, turns: NDArray[np.intp]
    ) -> tuple[int, int, int]:
        lookup = grid.starts + (grid.bearing + turns) % 360

        def total(sums: Floats, factor: Floats) -> Floats:
            weighted = np.tensordot(block_weights, sums, 1) * box_weights[:, None]
            return np.einsum("wgb,pgb->wpg", weighted.take(lookup), factor)

        gain = total(self._cross, grid.reach) ** 2 / (total(self._square, grid.reach**2) + 1e-3)
        width, decay, cell = np.unravel_index(gain.argmax(), gain.shape)
        return int(width), int(decay), int(cell)


def _square(centre: Floats, half_side: float, cells: int) -> Floats:
    axis = np.linspace(-half_side, half_side, cells)
    return centre + np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
