"""Telling fog from a plume. Fog lifts each PID by its own share, so not all of it is in what boxes share."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from vocsense_analysis.leaks.rises import Rises
from vocsense_core.times import HOUR_MS

AFTER_MS = 6 * HOUR_MS  # fog leaves a box's baseline astray for so long
_FLICKER = 0.1  # of a rise: a plume's minutes bend by more, and a wet sensor's by less


def without_fog(found: Rises, damp: NDArray[np.bool_], most: float) -> Rises:
    """Where a box has been `damp`, a smooth rise tells nothing, unless it reads more than fog can explain."""
    value = found.rows.value
    bend = np.abs(np.diff(value, 2, axis=0, prepend=np.full((2, value.shape[1]), np.nan)))
    smooth = ~(bend > found.limit / 2 + _FLICKER * found.excess)
    return replace(found, excess=np.where(damp & found.above & smooth & (value < most), np.nan, found.excess))
