"""Boxes that drift from their neighbours, or miss events that their neighbours see.

Regional air reaches every box, so a box's hourly means should swing with its neighbours'. A source
beside one box only ever adds to it, so the comparison starts from the lower edge of its readings.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from vocsense_analysis.sources.series import Floats, row_quantiles

HISTORY_HOURS = 60 * 24
_RECENT_HOURS = 11 * 24
FEWEST_HOURS = 4 * 24
_NEIGHBOURS = 10
_FEWEST_NEIGHBOURS = 3
_LOWER_EDGE = 0.25
_LOST = 0.82  # of its earlier slope
_APART = 1.0  # a sound box has a slope near 1.1, as it is compared with the lower of its neighbours
_CLEAN = 0.9
_MEMORY = 0.8
_GAINED = 1.3
_TIGHT = 0.2  # scatter about the line, as a share of the neighbours' swing
_ZERO_ERRORS = 3  # a learnt zero takes up a gradual rise of about twice its uncertainty


@dataclass(frozen=True, slots=True)
class Finding:
    kind: Literal["sensitivity", "zero", "missed"]
    size: float  # the ratio to its earlier sensitivity, the shift of its zero, or the events missed
    of: int = 0  # the events that its neighbours saw


@dataclass(frozen=True, slots=True)
class _Line:
    slope: float
    offset: float
    swing: float  # of the neighbours
    kept: float  # the share of hours near the line


def nearest(places: Floats, count: int = _NEIGHBOURS) -> NDArray[np.intp]:
    """For each place, in metres, the indices of the nearest others."""
    found = KDTree(places).query(places, list(range(1, min(count + 1, len(places)) + 1)))[1]
    # Boxes on one pole come back in any order, so a box is not always its own first.
    order = np.argsort(found == np.arange(len(places))[:, None], axis=1, kind="stable")
    return np.take_along_axis(found, order, axis=1)[:, :-1]


def zero_error_of(means: Floats, uncertainties: Floats) -> float:
    """The usual uncertainty of a box's lower hours, which is nearly all its zero's. 0 if none is stated."""
    known = np.isfinite(means) & np.isfinite(uncertainties)
    if not known.any():
        return 0.0
    return float(np.median(uncertainties[known][means[known] <= np.quantile(means[known], _LOWER_EDGE)]))


def compare(own: Floats, others: Floats, direction: Floats, zero_error: float = 0.0) -> Finding | None:
    """Judge the last eleven days of `own` hourly means. `others` has a column a neighbour, `direction` is the
    wind's, and NaN stands for missing in all three.

    `zero_error` is the uncertainty of a zero that moves. Swings that it could explain are no evidence.
    """
    if others.shape[1] < _FEWEST_NEIGHBOURS:
        return None
    swings = others - row_quantiles(others.T, _LOWER_EDGE)  # each box has its own zero
    known = np.isfinite(own) & (np.isfinite(swings).sum(axis=1) >= _FEWEST_NEIGHBOURS)
    recent = (np.arange(len(own)) >= len(own) - _RECENT_HOURS)[known]
    if recent.sum() < FEWEST_HOURS:
        return None
    own, swings = own[known], swings[known]
    shared = row_quantiles(swings, 0.35)  # below the middle, as one plume can lift half of them
    # The earliest weeks, so that a slow loss does not become its own reference.
    earlier = ~recent & (np.arange(len(own)) < 3 * _RECENT_HOURS)
    sectors = np.where(np.isfinite(direction), direction % 360 // 30, -1).astype(np.intp)[known]
    lines = [_clean_line(shared[hours], own[hours], sectors[hours]) for hours in (earlier, recent)]
    lines = [line if line and line.swing >= _ZERO_ERRORS * zero_error else None for line in lines]
    return _missed(own[recent], swings[recent], zero_error) or _drifted(*lines)


def _weights(shared: Floats) -> Floats:
    """Scatter grows with concentration."""
    low, high = np.quantile(shared, [0.1, 0.9])
    return 1 / (np.maximum(shared - low, 0) + (high - low) / 2 + 1e-9)


def _missed(own: Floats, swings: Floats, zero_error: float) -> Finding | None:
    """An event is a run of hours in which three quarters of the neighbours stand well above their usual."""
    shared = row_quantiles(swings - row_quantiles(swings.T, 0.5), 0.25)
    noise = np.nanmedian(np.abs(np.diff(swings, axis=0)))
    hours = np.flatnonzero(shared > max(4 * noise, _ZERO_ERRORS * zero_error))
    runs = np.split(hours, np.flatnonzero(np.diff(hours) > 2) + 1) if len(hours) else []
    rise = own - np.quantile(own, _LOWER_EDGE)
    missed = sum(rise[run].mean() < 0.25 * shared[run].mean() for run in runs)
    return Finding("missed", float(missed), len(runs)) if missed >= max(3, 0.75 * len(runs)) else None


def _drifted(then: _Line | None, now: _Line | None) -> Finding | None:
    if then is None or now is None or then.slope <= 0:
        return None
    ratio = now.slope / then.slope
    # A source that stops beside a box lowers its slope too, but only to its neighbours'. One that starts
    # raises it, but leaves hours far above the line.
    if ratio < _LOST and now.slope < _APART:
        return Finding("sensitivity", ratio)
    if now.kept < _CLEAN:
        return None
    if ratio > _GAINED and now.slope > _GAINED:
        return Finding("sensitivity", ratio)
    shift = now.offset - then.offset
    return Finding("zero", shift) if abs(shift) > max(then.swing, now.swing) else None


def _clean_line(x: Floats, y: Floats, sectors: NDArray[np.intp]) -> _Line | None:
    """The line through the hours without a plume: along the lower edge first, then through those near it.

    None where the neighbours do not describe this box's air.
    """
    if len(x) < FEWEST_HOURS or not np.ptp(x):
        return None
    weight, swing = _weights(x), np.ptp(np.quantile(x, [0.1, 0.9]))
    slopes = np.arange(0, 3, 0.05)
    residuals = y - slopes[:, None] * x
    offsets = np.quantile(residuals, _LOWER_EDGE, axis=1)
    residuals -= offsets[:, None]
    best = ((residuals * (_LOWER_EDGE - (residuals < 0))) @ weight).argmin()
    slope, offset = slopes[best], offsets[best]
    for _ in range(4):
        error = (y - slope * x - offset) * weight
        deviation = 1.48 * np.median(-error[error <= 1e-9])
        kept = np.abs(error) <= 2.5 * deviation + 1e-9
        if kept.sum() < 3 or not np.ptp(x[kept]):
            break
        slope, offset = np.polyfit(x[kept], y[kept], 1, w=weight[kept])
    # Local air and the zero drift slowly, so hourly innovations give a far steadier slope than levels do.
    upwind = kept & ~_downwind(error / (deviation + 1e-9), sectors)
    steady = upwind if upwind.sum() >= FEWEST_HOURS else kept
    pairs = steady[1:] & steady[:-1]
    innovation_x, innovation_y = (z[1:][pairs] - _MEMORY * z[:-1][pairs] for z in (x, y))
    if len(innovation_x) >= 24 and np.ptp(innovation_x):
        both = np.minimum(weight[1:], weight[:-1])[pairs]
        # The ratio of spreads, as both sides are noisy and least squares would flatten the line.
        innovation_x, innovation_y = (
            (z - np.average(z, weights=both**2)) * both for z in (innovation_x, innovation_y)
        )
        slope = np.sign(innovation_x @ innovation_y) * np.sqrt(
            (innovation_y @ innovation_y) / (innovation_x @ innovation_x)
        )
        offset = np.median((y - slope * x)[kept])
    if deviation / np.median(weight) >= _TIGHT * swing:
        return None
    return _Line(float(slope), float(offset), float(swing), float(kept.mean()))


def _downwind(error: Floats, sectors: NDArray[np.intp]) -> NDArray[np.bool_]:
    """The hours whose wind comes from where plumes do, and so may hold one too faint to stand out."""
    known = sectors >= 0
    hours, plumes = (np.bincount(sectors[known], w, 12) for w in (None, error[known] > 2.5))
    source = (plumes >= 2) & (plumes > 0.3 * hours)
    return known & (source | np.roll(source, 1) | np.roll(source, -1))[sectors]
