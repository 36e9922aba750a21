"""90 % intervals from the backtest's errors, as half-widths in logs."""

import numpy as np
from scipy import stats

from vocsense_core.terms import Floats
from vocsense_training.outlook.backtest import HORIZON

LEVEL = 0.9
_WIDENING = 0.75  # between a random walk's 0.5 and a wrong trend's 1
_MEMORY = 0.7  # early origins had less history to go on than the outlook has, and erred more


def region_widths(errors: Floats, volatility: Floats, horizon: int) -> Floats:
    """Errors are pooled after dividing by each region's volatility, so an erratic one gets a wider band."""
    return volatility[:, None] * _widths(errors / volatility[:, None], horizon)


def total_widths(forecast: Floats, actual: Floats, horizon: int) -> Floats:
    """From the errors of the sum itself: regions err together, so their widths neither add nor cancel."""
    both = np.isfinite(forecast + actual)
    predicted, found = (
        np.where(both, np.exp(each), 0).sum(axis=1, keepdims=True) for each in (forecast, actual)
    )
    with np.errstate(invalid="ignore"):
        return _widths(np.log(predicted / found), horizon)


def _widths(errors: Floats, horizon: int) -> Floats:
    """`errors` are by origin, series and year ahead."""
    scores = np.abs(errors) / _growth(HORIZON)
    known = np.isfinite(scores)
    # A series' errors from overlapping origins repeat each other: one origin in two is counted as evidence.
    evidence = known.any(axis=2).sum() / 2
    if evidence < 1:
        return np.full(horizon, np.nan)
    weights = known * _MEMORY ** np.arange(len(scores))[::-1, None, None]
    quantile = np.quantile(scores[known], LEVEL, weights=weights[known], method="inverted_cdf")
    tail = (1 + LEVEL) / 2
    return quantile * stats.t.ppf(tail, evidence) / stats.norm.ppf(tail) * _growth(horizon)


def _growth(horizon: int) -> Floats:
    """Past the backtest's reach, the error is taken to be a wrong trend's."""
    ahead = np.arange(1, horizon + 1)
    return np.minimum(ahead, HORIZON) ** _WIDENING * np.maximum(ahead / HORIZON, 1)
