"""Whether a signal has settled in gas, and its response time."""

import numpy as np
from numpy.typing import NDArray

_DRIFT_SHARE = 0.01  # of the level
_SCATTER = 3.0  # times the drift allowed
_ONSET = 0.03  # of the step


def is_stable(ppb: NDArray[np.float64], level_ppb: float, zero_limit_ppb: float) -> bool:
    """The trace's thirds agree well within the limits that the routine will apply, and it is not ragged."""
    if len(ppb) < 3:
        return False
    allowed = max(_DRIFT_SHARE * abs(level_ppb), 0.3 * zero_limit_ppb)
    thirds = [part.mean() for part in np.array_split(ppb, 3)]
    return bool(np.ptp(thirds) <= allowed and ppb.std() <= _SCATTER * allowed)


def t90_s(
    times: NDArray[np.float64], ppb: NDArray[np.float64], final: float, least_step: float
) -> float | None:
    """From the last moment at the starting level to 90 % of the step; None if the start was not seen."""
    step = final - ppb[0]
    if abs(step) < max(least_step, 0.2 * abs(final)):
        return None
    share = (ppb - ppb[0]) / step
    reached = int(np.argmax(share >= 0.9))
    onset = int(np.flatnonzero(share[:reached] <= _ONSET)[-1])
    crossing = np.interp(0.9, share[reached - 1 : reached + 1], times[reached - 1 : reached + 1])
    return round(float(crossing - times[onset]), 1)
