"""Names and numbers inside sentences."""

import math
from collections.abc import Iterable

from vocsense_core.times import to_datetime


def listed(names: Iterable[object], most: int = 5) -> str:
    texts = [str(name) for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")


def figure_text(value: float) -> str:
    """To four significant digits."""
    return "no value" if math.isnan(value) else f"{float(f'{value:.4g}'):,.15g}"


def rounded(number: float, digits: int = 3) -> str:
    """Without an exponent: a PID's ppb run to millions."""
    return f"{number:,.0f}" if abs(number) >= 10**digits - 0.5 else f"{number:.{digits}g}"


def period_text(first_s: float, last_s: float) -> str:
    return f"{to_datetime(1000 * first_s):%Y-%m-%d %H:%M} to {to_datetime(1000 * last_s):%Y-%m-%d %H:%M} UTC"
