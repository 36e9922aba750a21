"""Sparse Bayesian kernel density estimation of a forecaster's errors."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import norm
from sklearn.linear_model import ARDRegression

from vocsense_analysis.forecast.history import Array

_KERNELS, _POINTS = 40, 160


@dataclass(frozen=True)
class SparseKde:
    """A few Gaussians on the axis asinh(error / scale), which keeps a long tail within reach of them."""

    scale: float
    centres: Array
    width: float
    weights: Array

    @classmethod
    def fit(cls, errors: Array) -> SparseKde:
        """A relevance-vector regression on the plain kernel density, refitted until no weight is negative."""
        scale = 2 * float(np.abs(errors).mean()) + 1e-12
        axis = np.arcsinh(errors / scale)
        low, high = np.quantile(axis, [0.0002, 0.9998]) + np.array([-0.2, 0.2])
        centres, gap = np.linspace(low, high, _KERNELS, retstep=True)
        width = max(0.9 * float(axis.std()) * len(axis) ** -0.2, 0.6 * float(gap))  # Silverman's, or no holes
        counts, edges = np.histogram(axis, _POINTS, (low, high))
        points = (edges[1:] + edges[:-1]) / 2
        density = norm.pdf(points[:, None], points, width) @ counts / counts.sum()
        # A density's sampling error grows as its root; unweighted, the fit would drop the tails as noise.
        precision = (density + 1e-3 * density.max()) ** -0.5
        while True:
            design = norm.pdf(points[:, None], centres, width) * precision[:, None]
            regression = ARDRegression(fit_intercept=False, threshold_lambda=1e8, max_iter=30)
            weights = regression.fit(design, density * precision).coef_
            centres = centres[weights > 0]
            if (weights >= 0).all():
                return cls(scale, centres, width, weights[weights > 0] / weights.sum())

    def quantiles(self, probabilities: Array) -> Array:
        axis = np.linspace(self.centres[0] - 5 * self.width, self.centres[-1] + 5 * self.width, 1000)
        cumulative = norm.cdf(axis[:, None], self.centres, self.width) @ self.weights
        return self.scale * np.sinh(np.interp(probabilities, cumulative, axis))
