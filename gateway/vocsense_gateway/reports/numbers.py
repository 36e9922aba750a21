"""Numbers as pages and the API show them: five digits, and None for what is missing."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_DIGITS = 5
Numbers = list[float | None]


def numbers(values: ArrayLike) -> Any:
    """Nested lists, without the digits that only float32 put there."""
    array = np.asarray(values, np.float64)
    with np.errstate(all="ignore"):
        scale = 10.0 ** np.clip(_DIGITS - 1 - np.floor(np.log10(np.abs(array))), 0, 12)
        return np.where(np.isfinite(array), np.round(array * scale) / scale, np.array(None)).tolist()


def number(value: float) -> float | None:
    return float(f"{value:.{_DIGITS}g}") if math.isfinite(value) else None


def seconds(time_ms: int | None) -> float | None:
    return None if time_ms is None else time_ms / 1000
