"""Each box's rise above its baseline, and when rises amount to a leak. No row depends on a later one.

A plume comes and goes within minutes and reaches few boxes at once. Zeros, fog and regional air move slowly
or reach all. So the baseline is what the cleanest boxes share, plus each box's own slow level, which follows
its readings while they are smooth, and by no more than a detection limit in a few minutes.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vocsense_analysis.leaks.rows import Rows
from vocsense_analysis.sources.series import Floats, row_quantiles
from vocsense_core.times import HOUR_S, MINUTE_S

HISTORY_S = 12 * HOUR_S  # of minutes; coarser rows, and rows with gaps, use as many
SPAN_S = 30 * MINUTE_S  # within which rises add up
_HISTORY_ROWS = HISTORY_S // MINUTE_S
_FEWEST_ROWS = 6
_SHARED = 0.15  # the quantile of the boxes: a wide plume lifts most of them
_FEWEST_SHARING = 3
_UNEVEN = 0.7  # of a shared change: fog lifts one box so much more than another
_CHANGE_S = 5 * MINUTE_S
_QUIET = 0.3  # the quantile of a box's changes: plumes may fill the rest
_LIMIT = 15  # times that change, which is 8 standard deviations of white noise
_STILL = 0.5  # the share of rows without a change, beyond which its noise cannot be seen
_FINEST_UG_M3 = 10.0
_LIKE_THE_REST = (0.5, 2)  # a box's limit, as a share of the site's median
_UP_S, _DOWN_S = 8 * MINUTE_S, 5 * MINUTE_S  # the level's time constants
_ROUGH = 8  # times the mean step of the last rows: a plume that varies so much may be so high
_ROUGH_ROWS = 10
_TAIL = 0.75  # of the row before: less is a puff dying away
_JUMP = 0.5  # of the limit: a zero moves less in a row
_STEADY = 8  # times the limit: so large a rise counts without a jump
_MOST_EVIDENCE = 2  # from one passage
_NEED = 2 * _MOST_EVIDENCE
_QUIET_S = 6 * HOUR_S


@dataclass(frozen=True, slots=True)
class Rises:
    rows: Rows
    excess: Floats  # time, box; in the quantity's unit
    limit: Floats  # the detection limit

    @property
    def above(self) -> NDArray[np.bool_]:
        return self.excess > self.limit

    def __getitem__(self, rows: slice) -> Rises:
        return Rises(self.rows[rows], self.excess[rows], self.limit[rows])


def rises(rows: Rows) -> Rises:
    excess, limit = np.full((2, *rows.value.shape), np.nan)
    known, step_s = np.isfinite(rows.value).any(axis=1), rows.air.step_s
    shared = _shared(rows.value[known])
    own = rows.value[known] - shared[:, None]
    lately = pd.Series(shared).rolling(_span(step_s), 1)
    limit[known] = np.maximum(
        _limit(own, step_s, _FINEST_UG_M3 / rows.ug_m3[known, None]),
        _UNEVEN * (lately.max() - lately.min()).to_numpy()[:, None],
    )
    excess[known] = own - _level(own, limit[known], step_s)
    return Rises(rows, np.where(np.isfinite(limit), excess, np.nan), limit)


def passages(excess: Floats, limit: Floats) -> NDArray[np.bool_]:
    """Rows above the limit that neither a drifting zero nor the tail of an earlier puff explains."""
    before = np.nan_to_num(np.concatenate([excess[:1], excess[:-1]]))
    jumped = np.abs(excess - before) > _JUMP * limit
    jumped[1:] |= jumped[:-1].copy()
    return (excess > limit) & ~(excess < _TAIL * before) & (jumped | (excess > _STEADY * limit))


def evidence(excess: Floats, limit: Floats, step_s: int) -> Floats:
    """At each box, over the last half hour: 1 for a passage at twice the limit, and 2 from four times."""
    ratio = np.where(passages(excess, limit), excess / limit, 1)
    total = np.cumsum(np.minimum(np.log2(ratio) * (step_s / MINUTE_S) ** 0.5, _MOST_EVIDENCE), axis=0)
    span = _span(step_s)
    total[span:] -= total[:-span].copy()
    return total.round(6)


def sustained(excess: Floats, limit: Floats, step_s: int) -> NDArray[np.bool_]:
    """Whether a box's rises up to each row are more than two vehicles give. Times are the first axis."""
    return evidence(excess, limit, step_s) > _NEED


def sustained_on_site(found: Rises) -> NDArray[np.bool_]:
    """As `sustained`, but where nothing has passed any box for hours, all the boxes' evidence adds up."""
    step_s = found.rows.air.step_s
    each = evidence(found.excess, found.limit, step_s)
    before = pd.Series(each.max(axis=1)).shift(_span(step_s))
    is_quiet = (before.rolling(_QUIET_S // step_s).max() < _MOST_EVIDENCE).to_numpy()[:, None]
    return np.where(is_quiet & (each > 0), each.sum(axis=1, keepdims=True), each) > _NEED


def _span(step_s: int) -> int:
    return max(SPAN_S // step_s, _FEWEST_ROWS)


def _trailing(table: Floats, share: float, fewest: int = 1) -> Floats:
    return pd.DataFrame(table).rolling(_HISTORY_ROWS, fewest).quantile(share).to_numpy()


def _shared(value: Floats) -> Floats:
    """How far the cleanest boxes are from their usual."""
    many = np.isfinite(value).sum(axis=1) >= _FEWEST_SHARING
    return np.where(many, row_quantiles(value - _trailing(value, 0.2), _SHARED), 0)


def _limit(own: Floats, step_s: int, finest: Floats) -> Floats:
    change = pd.DataFrame(own).diff(max(_CHANGE_S // step_s, 1)).abs().to_numpy()
    moves = np.where(change > 0, change, np.nan)
    limit = _LIMIT * _trailing(moves, _QUIET, _FEWEST_ROWS)
    # A sensor that reads one value in clean air, such as 0, moves mostly in plumes.
    moving = pd.DataFrame(np.sign(change)).rolling(_HISTORY_ROWS, _FEWEST_ROWS).mean().to_numpy()
    if (still := moving < 1 - _STILL).any():
        least = _LIMIT * _trailing(moves, _QUIET**3, _FEWEST_ROWS)
        limit = np.where(still, np.fmax(least, finest), limit)
    usual = row_quantiles(limit, 0.5)[:, None]
    return np.clip(limit, *(share * usual for share in _LIKE_THE_REST))


def _level(own: Floats, limit: Floats, step_s: int) -> Floats:
    up, down = -np.expm1(-step_s / np.array([_UP_S, _DOWN_S]))
    rough = _ROUGH * pd.DataFrame(own).diff().abs().rolling(_ROUGH_ROWS, 1).mean().fillna(0).to_numpy()
    rough = np.maximum(rough - np.nan_to_num(limit), 0)
    levels, level = np.empty_like(own), np.full(own.shape[1], np.nan)
    for row, (now, most, plume) in enumerate(zip(own, limit, rough, strict=True)):
        levels[row] = level = np.where(np.isnan(level), now, level)
        rise = np.where(np.isnan(now), 0, now - level)
        level = level + np.where(rise > 0, up * np.fmin(np.maximum(rise - plume, 0), most), down * rise)
    return levels
