"""The aggregation index: how high a pollutant stands (W), for how long it has built up (T), and how widely.

A cell's index is W·T. The region's is A = W·T + R/m, from the highest W and the longest T of any cell and the
share R/m of the mapped cells that exceed the lowest edge. Cells that are masked hold NaN.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vocsense_analysis.noise import noise_floor

PUBLISHED_EDGES = (75.0, 125.0, 160.0, 190.0, 260.0)  # µg/m³ of total VOC

Values = NDArray[np.float32]
Hours = NDArray[np.int32]


@dataclass(frozen=True)
class Region:
    """The region's index and its parts, each with a value per hour."""

    weight: NDArray[np.float64]
    duration: Hours
    share: NDArray[np.float64]

    @property
    def index(self) -> NDArray[np.float64]:
        return self.weight * self.duration + self.share


def weights(values: Values, edges: Sequence[float]) -> NDArray[np.float64]:
    """W: 0 up to and including the lowest edge, then in equal steps to 1 above the highest."""
    # In the values' own precision, or a value on an edge could fall above it.
    band = np.searchsorted(np.asarray(edges, values.dtype), values, side="left")
    return np.where(np.isnan(values), np.nan, band / len(edges))


def durations(values: Values, edges: Sequence[float], before: tuple[Values, Hours] | None = None) -> Hours:
    """T for consecutive hours of (hours, cells), carrying on from the values and T of the hour `before`."""
    previous, duration = before or (np.full(values.shape[1], np.nan, values.dtype), np.int32(0))
    falling = values < np.vstack([previous, values[:-1]])
    steps = np.where((values > values.dtype.type(edges[0])) & ~falling, 1, -1)
    # A walk held at zero is the free walk less the lowest point that it has reached below zero.
    walk = duration + np.cumsum(steps, axis=0, dtype=np.int32)
    return walk - np.minimum(np.minimum.accumulate(walk, axis=0), 0)


def region(values: Values, duration: Hours, edges: Sequence[float]) -> Region:
    mapped = ~np.isnan(values)
    above = (values > values.dtype.type(edges[0])).sum(axis=1)
    return Region(
        weights(np.fmax.reduce(values, axis=1), edges),
        np.where(mapped, duration, 0).max(axis=1),
        above / np.maximum(mapped.sum(axis=1), 1),
    )


def edges_from_history(values: NDArray[np.floating]) -> tuple[float, ...] | None:
    """The published ladder, scaled so that a tenth of these station-hours exceed its lowest edge, or fewer
    where those would be noise."""
    known = values[np.isfinite(values)]
    lowest = max(float(np.quantile(known, 0.9)), noise_floor(known)) if known.size else 0.0
    if lowest <= 0:
        return None
    return tuple(float(f"{lowest * edge / PUBLISHED_EDGES[0]:.2g}") for edge in PUBLISHED_EDGES)
