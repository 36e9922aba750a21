"""The rolling-origin backtest, and the blend that is chosen by it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vocsense_core.terms import Floats
from vocsense_training.outlook.growth import LEARNED_HORIZON
from vocsense_training.outlook.history import Method, PanelHistory
from vocsense_training.outlook.methods import BASELINE, PRIOR_WEIGHTS
from vocsense_training.outlook.panel import LEAST_YEARS
from vocsense_training.outlook.scenarios import continued

HORIZON = LEARNED_HORIZON
TRUE_DRIVERS, TREND_DRIVERS = 0, 1
_ORIGINS = 10
_MEMORY = 0.85
_SHARPNESS = 5  # a method with 15 % more error gets half the weight: few years cannot tell them apart better
_LEAST_WEIGHT = 0.01
LEAST_SERVED = 0.5


@dataclass(frozen=True)
class Backtest:
    """Logs, whose last axes are origin, region and year ahead. NaN where there is nothing to compare."""

    known: NDArray[np.int64]  # the years of history at each origin
    actual: Floats
    forecasts: dict[str, Floats]  # the first axis is TRUE_DRIVERS or TREND_DRIVERS

    def errors(self, forecast: Floats) -> Floats:
        """Absolute errors, as shares of the actual value."""
        return np.abs(np.expm1(forecast - self.actual))

    def served(self, forecast: Floats) -> float:
        """The share of the cases in which the method was not dropped."""
        return float(np.isfinite(self.errors(forecast)).sum() / max(int(np.isfinite(self.actual).sum()), 1))

    def weights(self, known: int | None = None) -> dict[str, float]:
        """From the errors that could be seen after `known` years; by default, from all."""
        last_column = self.known[:, None, None] + np.arange(HORIZON)
        seen = np.isfinite(self.actual) & (last_column < (known or np.inf))
        recency = _MEMORY ** np.arange(len(self.known))[::-1, None, None]
        plain = self.errors(self.forecasts[BASELINE][TRUE_DRIVERS])
        weights = {}
        for name, forecast in self.forecasts.items():
            errors = self.errors(forecast[TRUE_DRIVERS])
            cases = seen & np.isfinite(errors)
            own, other = ((recency * each)[cases].sum() + 1e-9 for each in (errors, plain))
            enough = cases.sum() >= LEAST_SERVED * seen.sum()
            weights[name] = PRIOR_WEIGHTS[name] * float(own / other) ** -_SHARPNESS if enough else 0.0
        least = _LEAST_WEIGHT * sum(weights.values())
        total = sum(weight for weight in weights.values() if weight >= least)
        return {name: weight / total if weight >= least else 0.0 for name, weight in weights.items()}

    def blended(self) -> Floats:
        """The forecasts of `auto`, with each origin's weights taken from the years before it."""
        return np.stack(
            [
                blend({name: each[:, origin] for name, each in self.forecasts.items()}, self.weights(known))
                for origin, known in enumerate(self.known)
            ],
            axis=1,
        )


def blend(forecasts: Mapping[str, Floats], weights: Mapping[str, float]) -> Floats:
    """Where a method is dropped the rest share its weight, and the last value stands in if none is left."""
    stacked = np.stack(list(forecasts.values()))
    shares = np.array([weights[name] for name in forecasts])
    total = np.tensordot(shares, np.isfinite(stacked), 1)
    mean = np.tensordot(shares, np.nan_to_num(stacked), 1) / np.maximum(total, 1e-12)
    return np.where(total > 0, mean, forecasts[BASELINE])


def origins(history: PanelHistory) -> NDArray[np.int64]:
    years = history.target.shape[1]
    return np.arange(max(LEAST_YEARS - 1, years - _ORIGINS), years)


def run_backtest(
    history: PanelHistory,
    observed: NDArray[np.bool_],
    methods: Mapping[str, Method],
    step: Callable[[], None],
) -> Backtest:
    """`step` is called after each method at each origin."""
    known_years = origins(history)
    shape = (len(known_years), len(history.target), HORIZON)
    actual = np.full(shape, np.nan)
    forecasts = {name: np.full((2, *shape), np.nan) for name in methods}
    for origin, known in enumerate(known_years):
        # An interpolated value at the origin was made from a later one, so such a region sits this one out.
        taking_part, later = observed[:, known - 1], slice(known, known + HORIZON)
        past = PanelHistory(history.target[taking_part], history.drivers[taking_part]).first(known)
        true = history.drivers[taking_part, later]
        ahead = true.shape[1]
        actual[origin, taking_part, :ahead] = np.where(observed, history.target, np.nan)[taking_part, later]
        futures = np.stack([true, continued(past, np.full_like(true, np.nan))])
        for name, method in methods.items():
            if taking_part.any():
                forecasts[name][:, origin, taking_part, :ahead] = method(past, futures).values
            step()
    return Backtest(known_years, actual, forecasts)
