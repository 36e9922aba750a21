"""How small a concentration is only noise, judged from the values themselves."""

import numpy as np
from numpy.typing import NDArray

_NEGATIVE_SHARE = 0.1
_TIMES = 20


def noise_floor(values: NDArray[np.floating]) -> float:
    """0, unless values scatter about zero, as those of a PID less its learnt zero do in clean air.

    Ratios of values under the floor mean nothing, so a logarithmic scale must turn linear there. It lies far
    above the usual scatter, because a learnt zero's errors have long tails.
    """
    known = values[np.isfinite(values)]
    negative = known[known < 0]
    if len(negative) <= _NEGATIVE_SHARE * len(known):
        return 0.0
    usual = -float(np.median(negative))
    # Values far below zero, and not mirrored above it, are an instrument's codes.
    return _TIMES * usual if usual < np.quantile(known, 0.9) else 0.0
