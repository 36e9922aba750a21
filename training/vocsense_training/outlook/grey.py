"""Grey models of one series: GM(1,1), GM(1,N), and the residual and Markov corrections."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import exprel

from vocsense_core.terms import Floats


class Unusable(Exception):
    """A grey model cannot be used for a series. The message is the reason."""


@dataclass(frozen=True)
class GreyModel:
    """x0(k) + a z(k) = b · u(k), where u is 1 for GM(1,1), and the accumulated drivers for GM(1,N)."""

    first: float
    a: float
    b: Floats

    @classmethod
    def fit(cls, series: Floats, drivers: Floats | None = None) -> Self:
        """`drivers` has a row a year. Without them, this is GM(1,1)."""
        accumulated = np.cumsum(series)
        background = (accumulated[1:] + accumulated[:-1]) / 2
        design = np.column_stack([-background, _inputs(len(series), drivers)[1:]])
        equations, parameters = design.shape
        if parameters > equations:
            raise Unusable(f"it has {parameters} parameters, and {len(series)} years fix only {equations}")
        # People and dollars differ by enough powers of ten for lstsq to take the smaller for zero.
        scale = np.abs(design).max(axis=0)
        solution = np.linalg.lstsq(design / scale, series[1:])[0] / scale
        return cls(float(series[0]), float(solution[0]), solution[1:])

    def values(self, years: int, drivers: Floats | None = None) -> Floats:
        """The fit and then the forecast, from the first year on. `drivers` covers all those years."""
        k = np.arange(years)
        with np.errstate(over="ignore", invalid="ignore"):
            # (x0 - S) exp(-a k) + S with S = b · u / a, in a form that holds as a nears 0.
            response = self.first * np.exp(-self.a * k) + _inputs(years, drivers) @ self.b * k * exprel(
                -self.a * k
            )
            return np.diff(response, prepend=0)


def residual_corrected(series: Floats, values: Floats) -> Floats:
    """Adds a GM(1,1) of the residuals, which are shifted to be positive for it."""
    residuals = (series - values[: len(series)])[1:]  # the first is 0 by construction
    shift = 2 * np.abs(residuals).max()
    if not shift:
        return values
    modelled = GreyModel.fit(residuals + shift).values(len(values) - 1) - shift
    return values + np.concatenate([[0], modelled])


def markov_corrected(series: Floats, values: Floats, states: int = 3) -> Floats:
    """Divides by 1 − m, where m is the middle of a band of relative errors.

    A known year takes its own band, and a future year the likeliest one by the chain of past moves.
    """
    errors = (1 - values[: len(series)] / series)[1:]
    edges = np.linspace(errors.min(), errors.max(), states + 1)
    middles = (edges[1:] + edges[:-1]) / 2
    visited = np.digitize(errors, edges[1:-1])
    moves = np.zeros((states, states))
    np.add.at(moves, (visited[:-1], visited[1:]), 1)
    moves += np.diag(moves.sum(axis=1) == 0)  # a band that was never left keeps its series
    moves /= moves.sum(axis=1, keepdims=True)

    chances, ahead = np.eye(states)[visited[-1]], []
    for _ in range(len(values) - len(series)):
        chances = chances @ moves
        ahead.append(middles[chances >= chances.max() - 1e-9].mean())
    return values / (1 - np.concatenate([[0], middles[visited], ahead]))


def check_trajectory(series: Floats, values: Floats) -> None:
    """Refuses a forecast that passes zero, or that changes at over twice the series' usual rate."""
    if not (np.isfinite(values) & (values > 0)).all():
        raise Unusable("it diverges, to values that are not positive and finite")
    change = np.log(values[len(series) :] / series[-1])
    pace = max(2 * np.abs(np.diff(np.log(series))).mean(), 0.1)
    if (runaway := np.abs(change) > np.log(1.5) + pace * np.arange(1, len(change) + 1)).any():
        year = int(runaway.argmax())
        raise Unusable(f"it diverges, to {np.exp(change[year]):.2g} times the last value in year {year + 1}")


def _inputs(years: int, drivers: Floats | None) -> Floats:
    return np.ones((years, 1)) if drivers is None else np.cumsum(drivers, axis=0)
