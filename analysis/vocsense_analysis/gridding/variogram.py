"""The variogram: how the difference between two places grows with their distance."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import nnls

from vocsense_analysis.projection import Floats

_LEAST_NUGGET = 0.01  # keeps the kriging system regular when two boxes share a mast
_RANGES = np.geomspace(0.25, 4, 5)  # of the median distance between stations


@dataclass(frozen=True)
class Variogram:
    """Exponential, with a sill of 1 of which `nugget` is reached at any distance."""

    nugget: float
    range_m: float

    def covariance(self, distances: Floats) -> Floats:
        return (1 - self.nugget) * np.exp(distances / -self.range_m)

    def semivariance(self, distances: Floats) -> Floats:
        return 1 - self.covariance(distances)

    @classmethod
    def fit(cls, values: Floats, between: Floats) -> Self:
        """From every pair's differences over (hours, stations), where NaN is missing."""
        present = np.isfinite(values).astype(float)
        known = np.nan_to_num(values)
        squares = (known**2).T @ present
        shared = present.T @ present
        pairs = np.triu(shared > 0, 1)
        if not pairs.any():
            return cls(1.0, 1.0)
        distances, counts = np.maximum(between[pairs], 1.0), shared[pairs]
        observed = (squares + squares.T - 2 * known.T @ known)[pairs] / (2 * counts)
        # Near pairs decide an estimate, and far pairs outnumber them.
        typical = float(np.median(distances))
        weights = np.sqrt(counts / (distances / typical + 0.1))
        fits = []
        for range_m in typical * _RANGES:
            parts = np.column_stack([weights, weights * -np.expm1(-distances / range_m)])
            (nugget, rising), misfit = nnls(parts, weights * observed)
            fits.append((misfit, nugget / (nugget + rising) if rising > 0 else 1.0, range_m))
        _, nugget, range_m = min(fits)
        return cls(max(float(nugget), _LEAST_NUGGET), float(range_m))
