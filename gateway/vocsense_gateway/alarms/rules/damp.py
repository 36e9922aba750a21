"""Telling a leak from damp air, on minute means with NaN for missing.

Damp air lifts a PID slowly, as the humidity rises, and lifts its neighbours too, each by its own share. A
rise keeps its low priority only while it is seen to do that. Whatever is in doubt is taken for gas.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vocsense_analysis.sources.series import Floats
from vocsense_core.pid import CONDENSING_PERCENT

HISTORY_MINUTES = 120
_BESIDE_DAMP = 2  # minutes of contrast
_BESIDE_DRY = 10  # longer, as fog takes some minutes to cross a site
_STEP_MINUTES = 2  # a step within one minute is split between two means
_WETTER_PERCENT = 1.0  # a smaller change of humidity is noise
_FOG_PERCENT = 95.0  # from here on a sensor can get wetter while the humidity reads the same
_CORRELATION = 0.7
_QUORUM = 2


@dataclass(frozen=True)
class Rise:
    """A box's last minutes, and its neighbours' with a column each, in one unit."""

    own: Floats
    humidity: Floats
    others: Floats
    others_damp: NDArray[np.bool_]
    unjudged: NDArray[np.bool_]  # the earlier minutes are only their background
    level: float
    limit: float  # the most that saturated air can explain
    from_start: bool  # they begin with its passing of the level
    complete: bool  # there has been time for the neighbours' readings and any backlog to come in


def sign_of_gas(rise: Rise) -> str:
    """Why damp air does not explain the rise, or nothing while it does."""
    own, humidity = pd.Series(rise.own), pd.Series(rise.humidity)
    # The sensor dries more slowly than the air.
    wetness = (humidity.rolling(30, min_periods=1).max() - CONDENSING_PERCENT) / (100 - CONDENSING_PERCENT)
    if (own > np.maximum(rise.limit * wetness, rise.level * 2))[rise.unjudged].any():
        return "it is more than this humidity can explain"
    wetter = humidity.diff(_STEP_MINUTES + 1) >= _WETTER_PERCENT
    steps = own - own.shift().rolling(_STEP_MINUTES, min_periods=1).min()
    if ((steps >= rise.level * np.where(wetter, 2, 0.5)) & (own >= 0.8 * rise.level))[rise.unjudged].any():
        return "it rose in a step"
    if _stands_out(rise):
        return "it stands far above its neighbours"
    rising = (
        rise.from_start or (own - own.rolling(60, min_periods=1).min())[rise.unjudged].max() >= rise.level / 4
    )
    if rising and rise.complete and not _follows_humidity(rise, own, humidity):
        return "it was not seen to rise with the humidity"
    return ""


def _follows_humidity(rise: Rise, own: pd.Series, humidity: pd.Series) -> bool:
    if not own.max() > own.min():
        return False
    if humidity.max() - humidity.min() >= _WETTER_PERCENT and own.corr(humidity) >= _CORRELATION:
        return True
    others = pd.DataFrame(np.where(rise.others_damp, rise.others, np.nan))
    lifted = (others.max() >= rise.level / 4).sum() >= min(_QUORUM, max(others.shape[1], 1))
    seen_below = not rise.from_start or own.min() < rise.level
    return bool(lifted and seen_below and own.max() < rise.limit / 2 and not humidity.max() < _FOG_PERCENT)


def _stands_out(rise: Rise) -> bool:
    """Whether a box is above its neighbours by more than its share of the damp."""
    own, others, level = rise.own, rise.others, rise.level
    if not others.shape[1]:
        return False
    quorum = min(_QUORUM, others.shape[1])

    def median(values: Floats) -> pd.Series:
        return pd.DataFrame(values).median(axis=1).where(np.isfinite(values).sum(axis=1) >= quorum)

    damp, dry = (median(np.where(which, others, np.nan)) for which in (rise.others_damp, ~rise.others_damp))
    # Its share is what it was before the rise; until that is known, twice its neighbours' is allowed.
    shares = (own / damp.where(damp > level / 2)).shift(_BESIDE_DAMP)
    share = shares.rolling(60, min_periods=5).median()
    expected = np.fmin(np.maximum(2 * damp, damp + level), 1.1 * share * damp + level)
    far_above = np.maximum(2 * dry, dry + 0.8 * level)
    contrasts = (own >= expected, _BESIDE_DAMP), (own >= far_above, _BESIDE_DRY)
    return any(
        (above.rolling(2 * n, min_periods=1).sum() >= n)[rise.unjudged].any() for above, n in contrasts
    )
