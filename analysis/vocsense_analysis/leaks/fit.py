"""One steady source's place and rate, from the boxes' rises.

Every place is tried with several heights, plume widths and errors of the vanes, and is weighed by how well it
explains the rises. What the data cannot tell apart stays in the area and in the rate's interval.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from vocsense_analysis.leaks import dispersion
from vocsense_analysis.leaks.candidates import ELSEWHERE, Candidates
from vocsense_analysis.leaks.estimate import LIKELY, Estimate, Place, Plume, Range
from vocsense_analysis.leaks.footprints import SPREADS, TURNS, Footprints, Singles
from vocsense_analysis.leaks.layout import Layout, hull, on_circle
from vocsense_analysis.leaks.rises import Rises
from vocsense_analysis.sources.series import Floats

_MOST_BOXES = 20
_NOISE = 0.2  # of the detection limit: a smaller rise counts as none
_COUNTED = 0.5  # the same for the rate, in which noise would add up
_EVEN = 0.3  # how far a box that saw much is weighed down, as a power
_WORTH = 1.5  # independent observations in a row above the limit
_UNEXPLAINED = 0.15  # added to the misfit, so that a close fit is not taken as exact
_MOST_WORTH = 120  # and in any number of them, as the model's own errors do not average out
_SMALL_SITE_M = 600  # on a larger site, one swing of the wind fills several rows
_VANE_ERRORS = ((0.7, 5.0), (0.3, 14.0))  # shares of sites, and degrees as a standard deviation
_LOCAL_TURN = 2.5  # degrees by which one plume differs from the site's others
_ODD_TURN = 0.05  # the share of plumes that differ by any amount
_MOST_EARLIER = 12
_PLACE_ERROR = 0.11  # of the model itself, as a share of the distance to the box that saw most
# And as the standard deviation of the rate's logarithm, by that distance: the stability class is a guess.
_RATE_ERRORS = {50: 0.35, 500: 0.65}
_WIDEST_RATE = 100  # from the interval's lower end to its upper
_LEAST_EXPLAINED = 0.1  # below which no place is given
_MAYBE = 0.2  # a chance of lying outside that is worth saying
_SPLIT = 24  # cells at a time
_Z90 = 1.645
_THREADS = ThreadpoolController()


@dataclass(frozen=True, slots=True)
class Fit:
    """The fields are those of an `Estimate`."""

    bearing: float | None = None
    place: Place | None = None
    rate: Range | None = None
    plume: Plume | None = None
    doubt: str = ""
    turns: list[float] = field(default_factory=list)
    explained: float = 0.0  # share of the rises' sum of squares


@dataclass(frozen=True, slots=True)
class _Tried:
    """For each cell, height, spread and turn."""

    log_chance: Singles
    log_rate: Singles
    explained: Singles


def fit(layout: Layout, found: Rises, rows: slice = slice(None), earlier: Iterable[Estimate] = ()) -> Fit:
    """`earlier` are the site's other leaks, which show how far its vanes are off."""
    found = found[rows]
    air = found.rows.air
    usable = np.isfinite(found.excess) & air.is_moving[:, None]
    above = usable & found.above
    if above.sum() < 2:
        cause = "in a calm" if np.isfinite(air.wind.speed).any() else "without a wind sensor"
        return Fit(doubt=f"It cannot be placed {cause}.")
    whole = np.where(usable & (found.excess > _COUNTED * found.limit), found.excess, 0)
    gas = np.where(usable, np.maximum(found.excess - _NOISE * found.limit, 0), 0) * found.rows.ug_m3[:, None]
    lead = int(gas.sum(axis=0).argmax())
    bearing = air.upwind(gas[:, lead])
    boxes = _telling(layout, gas.sum(axis=0), usable.any(axis=0))
    if np.ptp(layout.points[boxes], axis=0).max() < dispersion.DISTANCES[0]:
        return Fit(bearing, doubt="One box cannot tell how far off it is.")
    weights = usable * (gas.sum(axis=0) / gas[:, lead].sum() + 0.1) ** -_EVEN
    worth = 1 / (1 / (_WORTH * above.sum()) + 1 / _MOST_WORTH)
    worth /= np.hypot(1, np.ptp(layout.points[boxes], axis=0).max() / _SMALL_SITE_M)
    seen = float((weights * whole * found.rows.ug_m3[:, None])[:, boxes].sum())
    expected = _expected_turns(earlier)
    with _THREADS.limit(limits=1):  # the products are small: more threads only spin
        footprints = Footprints(
            air.paths, gas[:, boxes], weights[:, boxes], layout.points[boxes], layout.heights[boxes]
        )
        cells, tried = _search(layout, boxes, footprints, worth, seen, expected)
    part = _summed_up(layout, cells, tried, lead, bearing)
    turns = _chances(tried).sum(axis=(0, 1, 2)) / expected
    return replace(part, turns=(turns / turns.sum()).tolist()) if part.place else part


def _expected_turns(earlier: Iterable[Estimate]) -> Floats:
    """The vanes' own error is the same for every leak. Buildings turn each plume a little more."""
    site = np.sum(
        [share / error * np.exp(-0.5 * (TURNS / error) ** 2) for share, error in _VANE_ERRORS], axis=0
    )
    local = np.exp(-0.5 * ((TURNS - TURNS[:, None]) / _LOCAL_TURN) ** 2)
    local = (1 - _ODD_TURN) * local / local.sum(axis=1, keepdims=True) + _ODD_TURN / len(TURNS)
    for leak in sorted((leak for leak in earlier if leak.turns), key=lambda leak: leak.start_s)[
        -_MOST_EARLIER:
    ]:
        site = site / site.sum() * (local @ leak.turns)
    return site / site.sum() @ local


def _telling(layout: Layout, seen: Floats, working: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The boxes that saw most, and the working ones nearest to them."""
    leads = np.argsort(-seen)[: min(np.count_nonzero(seen > 0.02 * seen.max()), _MOST_BOXES // 2)]
    metres = np.linalg.norm(layout.points[:, None] - layout.points[leads], axis=2).min(axis=1)
    order = np.argsort(metres, kind="stable")
    return order[working[order]][:_MOST_BOXES]


def _search(
    layout: Layout, boxes: NDArray[np.intp], footprints: Footprints, worth: float, seen: float, turns: Floats
) -> tuple[Candidates, _Tried]:
    """Coarse cells, the likeliest of which are split twice, and then the equipment."""

    def tried_at(cells: Candidates) -> _Tried:
        scores = footprints.score(cells.points, cells.heights)
        # The rate makes the boxes' sums agree, which a plume a little off its course does not spoil.
        log_rate = np.float32(np.log(seen)) - np.log(scores.exposure)
        log_chance = np.log1p(scores.explained * np.float32(_UNEXPLAINED - 1)) * np.float32(-worth / 2)
        log_chance += np.log(turns, dtype=np.float32)
        log_chance += np.log(cells.prior, dtype=np.float32)[:, None, None, None]
        return _Tried(log_chance, log_rate, scores.explained)

    cells = Candidates.ground(layout, layout.fence if len(boxes) < _MOST_BOXES else layout.points[boxes])
    tried = tried_at(cells)
    for _ in range(2):
        order = np.argsort(_chances(tried).sum(axis=(1, 2, 3)), kind="stable")
        finer = cells.ninths(layout, order[-_SPLIT:])
        kept = order[:-_SPLIT]
        cells, tried = _joined(cells, kept, finer), _joined(tried, kept, tried_at(finer))
    if layout.equipment:
        listed = Candidates.equipment(layout)
        cells, tried = _joined(cells, slice(None), listed), _joined(tried, slice(None), tried_at(listed))
    return cells, tried


def _joined[T: (Candidates, _Tried)](first: T, kept: NDArray[np.intp] | slice, second: T) -> T:
    names = [field.name for field in fields(first)]
    return type(first)(
        *(np.concatenate([getattr(first, name)[kept], getattr(second, name)]) for name in names)
    )


def _chances(tried: _Tried) -> Singles:
    chances = np.exp(np.maximum(tried.log_chance - tried.log_chance.max(), -60))
    return chances / chances.sum()


def _summed_up(layout: Layout, cells: Candidates, tried: _Tried, lead: int, bearing: float) -> Fit:
    joint = _chances(tried)
    chance = joint.sum(axis=(1, 2, 3), dtype=float)
    likely = np.argsort(-chance)[:200]
    apart = np.hypot(*(cells.points[likely, None] - cells.points[likely]).T)
    at = int(likely[(apart @ chance[likely]).argmin()])  # the median place
    best = (at, *np.unravel_index(joint[at].argmax(), joint.shape[1:]))
    if (explained := float(tried.explained[likely[:20]].max())) < _LEAST_EXPLAINED:
        return Fit(bearing, doubt="The rises do not follow the wind as a plume from one place would.")
    metres, bearing = map(float, dispersion.polar(cells.points[at] - layout.points[lead]))
    place = _place(layout, cells, chance, at, _PLACE_ERROR * metres)
    error = np.interp(np.log(metres), np.log(list(_RATE_ERRORS)), list(_RATE_ERRORS.values()))
    rate = _rate(tried.log_rate[likely].ravel(), joint[likely].ravel(), float(error))
    _, height, spread, turn = best
    shape = cells.heights[at, height], np.exp(tried.log_rate[best]), TURNS[turn], SPREADS[spread]
    plume = Plume(place.latitude, place.longitude, *map(float, shape))
    bearing %= 360
    doubts = ["It may lie outside the fence."] if _MAYBE < place.outside <= LIKELY else []
    if is_vague := rate.upper90 > _WIDEST_RATE * rate.lower90:
        doubts.append("The boxes have seen too little of it to give a rate.")
    return Fit(bearing, place, None if is_vague else rate, plume, " ".join(doubts), explained=explained)


def _place(layout: Layout, cells: Candidates, chance: Floats, at: int, error: float) -> Place:
    metres = np.hypot(*(cells.points - cells.points[at]).T) + cells.sides / 4
    radius = float(np.hypot(np.quantile(metres, 0.9, weights=chance, method="inverted_cdf"), error))
    densest = np.argsort(-chance / cells.sides**2)
    held = np.r_[at, densest[: np.searchsorted(np.cumsum(chance[densest]), 0.9) + 1]]
    margins = np.hypot(cells.sides[held] / 2, error / 2)
    corners = hull(cells.points[held, None] + margins[:, None, None] * on_circle(np.arange(0, 360, 30.0)))
    north, east = layout.projection.to_degrees(np.vstack([corners, corners[:1], cells.points[at]]))
    *ring, (longitude, latitude) = zip(east.tolist(), north.tolist(), strict=True)
    shares = np.bincount(cells.owner - ELSEWHERE, chance, len(layout.equipment) + 1)[1:]
    named = [
        (layout.equipment[i].name, float(shares[i])) for i in np.argsort(-shares)[:3] if shares[i] >= 0.02
    ]
    outside = float(chance[(cells.owner == ELSEWHERE) & ~layout.is_inside(cells.points)].sum())
    return Place(latitude, longitude, radius, ring, min(outside, 1.0), named)


def _rate(logs: Singles, chances: Singles, error: float) -> Range:
    counted = chances > 1e-4 * chances.max()
    low, middle, high = np.quantile(
        logs[counted], [0.05, 0.5, 0.95], weights=chances[counted], method="inverted_cdf"
    )
    below, above = np.hypot([middle - low, high - middle], _Z90 * error)
    return Range(*np.exp([middle, middle - below, middle + above]).tolist())
