"""`auto` for co-locations: the candidates and the raw sensor, weighted by their errors on later data."""

from dataclasses import dataclass

import numpy as np

from vocsense_core.terms import Clock, Floats
from vocsense_training.calibration.methods.bayesian_ridge import CANDIDATES, fit_candidates
from vocsense_training.calibration.methods.samples import Samples
from vocsense_training.calibration.methods.stages import Affine, Chain, Limits, Stage, Sum
from vocsense_training.calibration.methods.trained import RAW

MOST_ROWS = 20_000  # beyond this, neighbouring rows only repeat each other


@dataclass(frozen=True)
class Candidates:
    fitted: Chain
    raw: Affine | None
    floor: float

    def each(self, terms: Floats) -> dict[str, Floats]:
        values = dict(zip(CANDIDATES, self.fitted(terms).T, strict=True))
        return values | {RAW: self.raw(terms)} if self.raw else values

    def blend(self, weights: dict[str, float]) -> Stage:
        blend: Stage = Chain(self.fitted, Affine(np.array([weights[name] for name in CANDIDATES]), 0.0))
        if self.raw:
            blend = Sum(blend, Affine(self.raw.weights * weights[RAW], self.raw.offset * weights[RAW]))
        return Chain(blend, Limits(self.floor))


def fit_all(samples: Samples, clock: Clock) -> Candidates:
    fitted = Chain(*fit_candidates(samples.thinned(MOST_ROWS), clock))
    return Candidates(fitted, samples.raw, min(0.0, float(samples.truth.min())))


def weigh(folds: list[tuple[Candidates, Samples]]) -> dict[str, float]:
    """Weights go as the inverse square of each candidate's mean squared error, as a geometric mean of folds.

    A few weeks are too few to pick one winner or to fit free weights, but they do show a poor candidate.
    """
    errors = [
        {name: np.mean((values - later.truth) ** 2) for name, values in fitted.each(later.terms).items()}
        for fitted, later in folds
    ]
    logs = np.log(np.array([list(fold.values()) for fold in errors]) + 1e-300).mean(axis=0)
    weights = np.exp(-2 * (logs - logs.min()))
    return dict(zip(errors[0], (weights / weights.sum()).tolist(), strict=True))
