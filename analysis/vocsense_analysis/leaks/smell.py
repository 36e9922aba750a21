"""What the wind and the boxes show of a smell at one place, in one period."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vocsense_analysis.leaks import coverage, dispersion
from vocsense_analysis.leaks.attribution import Attribution, Mask
from vocsense_analysis.leaks.dispersion import DISTANCES
from vocsense_analysis.leaks.estimate import Estimate
from vocsense_analysis.leaks.fit import Fit, fit
from vocsense_analysis.leaks.layout import Layout, on_circle
from vocsense_analysis.leaks.rises import SPAN_S, Rises, passages, sustained
from vocsense_analysis.sources.series import Floats, Wind, mean_wind
from vocsense_core.times import HOUR_S, MINUTE_S

VANE_ERROR = 15.0  # degrees
BEFORE_S, AFTER_S = 3 * HOUR_S, 2 * HOUR_S  # the rises within these place a source

_TURNS = (-VANE_ERROR, 0.0, VANE_ERROR)
_NOSE_M = 1.5
_NOTICED_UG_M3 = 20.0  # taken to be noticed half the time; noses differ a hundredfold
_ROOF_M = 12.0  # a leak may be this high, where it passes over near boxes
_CELLS = 16
_RATES = np.array([1, 3, 10, 30, 100])[:, None, None]  # kg/h: what a leak that no box saw might be
_TELLING_ROWS = 3  # in which a box must have lain in a plume to rule it out
_SAFETY = 3  # the model's error, as a factor
_WIDER = 1.3  # than the plume that fits the boxes: its course beyond them is less sure
_BETTER = 0.15  # of the rises explained
_PATHS = 9


@dataclass(frozen=True, slots=True)
class Source:
    """A source that the boxes' rises place."""

    leak: Estimate
    outside: float  # the probability that it is beyond the fence
    noticed: float  # the chance that its plume was smelt at the place
    covered: float  # the share of the period in which its plume lay over the place
    sightings: int  # rows at boxes, around that time
    others: int  # such rows of rises that are not its own


@dataclass(frozen=True, slots=True)
class Seen:
    """What one box saw while that air crossed the site."""

    box: int  # in the layout
    upwind: bool | None  # on that side of the site's middle; None with no wind
    on_path: bool
    rise: float  # the highest; NaN if the box was down
    limit: float
    minutes: int  # above the limit


def metres_from_fence(layout: Layout, place: Floats) -> float:
    if layout.is_inside(place[None])[0]:
        return 0.0
    return float(np.hypot(*(coverage.along_fence(layout, 1000) - place).T).min())


class Smell:
    """`place` is in the layout's metres. The smell was there at some time from `start_s` to `end_s`."""

    def __init__(self, layout: Layout, found: Rises, place: Floats, start_s: int, end_s: int) -> None:
        self.layout, self._found, self._place, self._period = layout, found, place, (start_s, end_s)
        grid, inside = coverage.site_grid(layout, _CELLS)
        cells = grid.centres[inside]
        low_or_high = np.resize([coverage.SOURCE_M, _ROOF_M], len(cells))
        self._spots = np.vstack([cells, layout.metres(layout.equipment)])
        self._heights = np.r_[low_or_high, coverage.equipment_heights(layout)]
        self._middle = cells.mean(axis=0)
        self._farthest = float(np.hypot(*(layout.fence - place).T).max())
        self.metres = metres_from_fence(layout, place)
        distance, self.bearing = map(float, dispersion.polar(place - self._middle))

        arriving = found.rows.air[self._rows(start_s, end_s)]
        knot = round(float(dispersion.knot_of(np.array(distance))))
        traced = arriving.is_moving & np.isfinite(arriving.paths.bearing[:, knot])
        self._air = arriving[np.flatnonzero(traced)]
        speed = float(self._air.wind.speed.mean()) if traced.any() else np.nan
        self.travel_s = distance / speed
        self.crossing = start_s - round(np.fmin(self._farthest / speed, dispersion.LEAD_S)), end_s
        self._during = found[self._rows(*self.crossing)]
        wind = self._during.rows.air.wind
        mean = mean_wind(np.zeros(len(wind.speed), np.intp), 1, wind)
        self.speed, self.direction = float(mean.speed[0]), float(mean.direction[0])

        # Shares of the time. Rows that are still to come are left out: the smell was not in them.
        self.unrecorded = max(_share(_unrecorded(one)) for one in (wind, arriving.wind))
        self.calm = float(np.mean(wind.speed < dispersion.CALM)) if len(wind.speed) else 0.0
        self.untraced = max(_share(~traced), min(self.calm + self.unrecorded, 1))

    @cached_property
    def crossed(self) -> float:
        """The share of the period in which the air had crossed the site, with the vanes off either way."""
        off = [coverage.off_axis(self._air, self._spots - self._place, turn) for turn in _TURNS]
        return float(np.mean([(one <= 1).any(axis=1) for one in off]))

    @cached_property
    def unseen(self) -> float:
        """The chance that a leak anywhere on the site was smelt, and gave the boxes no more than they saw."""
        return float(
            np.mean([np.mean(_noticed(_RATES * reach) * (most >= _RATES)) for reach, most in self._hiding])
        )

    @cached_property
    def unwatched(self) -> float:
        """Of the site's gas that could reach the place, the share that no working box would have met."""
        parts = np.array([(reach.sum(), reach[:, most > _RATES.max()].sum()) for reach, most in self._hiding])
        whole, missed = parts.sum(axis=0)
        return float(missed / whole) if whole else 0.0

    @cached_property
    def _hiding(self) -> list[tuple[Floats, Floats]]:
        """By turn: µg/m³ at the place from 1 kg/h at each spot, and the most kg/h that the boxes allow."""
        during, found = self._during, []
        ceiling = during.limit + np.maximum(during.excess, 0)
        for turn in _TURNS:
            reach = coverage.downwind_dilution(
                self._air, self._spots - self._place, self._heights, _NOSE_M, turn
            )
            near, most = reach.any(axis=0), np.full(len(self._spots), np.inf)
            rates = coverage.smallest_seen(
                self.layout, during.rows, ceiling, self._spots[near], self._heights[near], turn
            )
            most[near] = _SAFETY * np.sort(rates, axis=0)[min(_TELLING_ROWS, len(rates)) - 1]
            found.append((reach, most))
        return found

    @cached_property
    def source(self) -> Source | None:
        """The one that best explains the rises in the hours around."""
        around = self._found[self._rows(self._period[0] - BEFORE_S, self._period[1] + AFTER_S)]
        time_s = around.rows.air.time_s
        near = (time_s >= self.crossing[0] - 1.5 * SPAN_S) & (time_s < self.crossing[1] + SPAN_S)
        rising = _rising(around).any(axis=1)
        best = self._fitted(around, rising)
        # A short release fits badly together with whatever else rose in those hours.
        if (rising & ~near).any() and (part := self._fitted(around, rising & near)).plume:
            best = part if part.explained > best.explained + _BETTER else best
        return self._source(best, around, near)

    def _fitted(self, found: Rises, rising: Mask) -> Fit:
        rows = np.flatnonzero(rising)
        return fit(self.layout, found, slice(rows[0], rows[-1] + 1)) if len(rows) else Fit()

    def _source(self, part: Fit, found: Rises, near: Mask) -> Source | None:
        if not (part.plume and part.place):
            return None
        layout, air, gas = self.layout, self._air, Attribution(self.layout, found)
        leak = Estimate(leak=0, issued_s=0, start_s=0, seen_s=0, boxes=[], peak=0, plume=part.plume)
        seen = gas.sightings(leak, found) & (found.rows.air.is_moving & near)[:, None]
        sums = np.where(seen, found.excess, 0).sum(axis=0)
        boxes = [layout.names[box] for box in np.argsort(-sums) if sums[box] > 0]
        leak = replace(leak, boxes=boxes, bearing=part.bearing, place=part.place, rate=part.rate)
        wide = replace(part.plume, spread=part.plume.spread * _WIDER)
        there = np.nan_to_num(dispersion.predicted(air, wide, layout.projection, self._place[None], _NOSE_M))
        offset = layout.projection.to_metres([wide.latitude], [wide.longitude]) - self._place
        covered = coverage.off_axis(air, offset, wide.turn) <= 2 * wide.spread
        # The time that was given is likelier than the period's ends.
        weights = np.exp(-(((air.time_s - np.mean(self._period)) / np.ptp(self._period) * 2) ** 2))
        noticed = float(np.average(_noticed(there[:, 0]), weights=weights))
        counts = int(seen.sum()), int(_rising(gas.stray([leak]))[near].sum())
        return Source(leak, part.place.outside, noticed, float(covered.mean()), *counts)

    @cached_property
    def paths(self) -> list[Floats]:
        """Back from the place, at moments through the period."""
        count = len(self._air.time_s)
        bearings = self._air.paths.bearing[np.linspace(0, count - 1, min(_PATHS, count)).astype(int)]
        reach = np.searchsorted(DISTANCES, self._farthest) + 1
        lines = self._place + (DISTANCES[:, None] * on_circle(bearings))[:, :reach]
        return [np.vstack([self._place, line[np.isfinite(line[:, 0])]]) for line in lines]

    @cached_property
    def seen(self) -> list[Seen]:
        """The boxes that saw most first, and then those nearest the path."""
        during, offsets = self._during, self.layout.points - self._place
        off = np.fmin.reduce([coverage.off_axis(self._air, offsets, turn) for turn in _TURNS])
        on_path = (off <= 1).any(axis=0)
        along = (self.layout.points - self._middle) @ on_circle(np.array(self.direction))
        rise = np.fmax.reduce(during.excess, axis=0, initial=np.nan)
        limit = np.fmin.reduce(during.limit, axis=0, initial=np.nan)
        minutes = during.above.sum(axis=0) * during.rows.air.step_s // MINUTE_S
        gas = np.where(during.above & (minutes >= _TELLING_ROWS), during.excess, 0).sum(axis=0)
        apart = np.abs(dispersion.turned(dispersion.polar(offsets)[1] - self.direction))
        return [
            Seen(
                box,
                None if np.isnan(along[box]) else bool(along[box] > 0),
                bool(on_path[box]),
                float(rise[box]),
                float(limit[box]),
                int(minutes[box]),
            )
            for box in np.lexsort([apart, -gas]).tolist()
        ]

    def _rows(self, start_s: float, end_s: float) -> slice:
        air = self._found.rows.air
        return slice(*air.time_s.searchsorted([start_s - air.step_s + 1, end_s]).tolist())


def _noticed(ug_m3: Floats) -> Floats:
    return ug_m3 / (ug_m3 + _NOTICED_UG_M3)


def _rising(found: Rises) -> Mask:
    """The passages at boxes whose rises amount to a leak at some time."""
    counted = sustained(found.excess, found.limit, found.rows.air.step_s).any(axis=0)
    return passages(found.excess, found.limit) & counted


def _unrecorded(wind: Wind) -> Mask:
    return ~np.isfinite(wind.speed + wind.direction) & ~(wind.speed < dispersion.CALM)


def _share(rows: Mask) -> float:
    return float(rows.mean()) if len(rows) else 1.0
