"""Methods that start from each region's last value and forecast its growth from there.

The pooled ones learn from every region and recent origin how the next years' growth followed from the
drivers' growth over those years, and from what was known at the origin.
"""

from dataclasses import dataclass

import numpy as np

from vocsense_core.terms import Floats
from vocsense_training.outlook.boosting import fit_trees
from vocsense_training.outlook.history import PanelHistory, Prediction, damped_years, recent_mean

LEARNED_HORIZON = 6
_ORIGINS = 15  # older ones would weigh under 1 %
_MEMORY = 0.7
_DAMPING = 0.9
_RIDGE = 4.0
_LASTING_GROWTH = 0.6  # the share of its recent growth that a region keeps, until the data say otherwise


def last_value(history: PanelHistory, futures: Floats) -> Prediction:
    return Prediction(np.broadcast_to(history.target[:, -1:], futures.shape[:3]))


def damped_trend(history: PanelHistory, futures: Floats) -> Prediction:
    change = recent_mean(history.growth(), 0.65)[:, None] * damped_years(0.85, futures.shape[2])
    return Prediction(last_value(history, futures).values + change)


def pooled_growth(history: PanelHistory, futures: Floats) -> Prediction:
    """A ridge regression with Huber's loss, in which a steady region counts for more than an erratic one."""
    volatility = history.volatility()
    examples = _examples(history, volatility)
    if not len(examples.growth):
        return _too_short(futures)
    inputs, outcomes = examples.inputs / examples.scale[:, None], examples.growth / examples.scale
    prior, penalty = np.zeros(inputs.shape[1]), np.full(inputs.shape[1], _RIDGE)
    prior[0] = _LASTING_GROWTH
    penalty[-1] = 0.5 / np.median(volatility) ** 2  # the drift: half a typical year's evidence that it is 0
    weights = examples.weights
    for _ in range(8):
        weighted = inputs.T * weights
        solution = np.linalg.solve(
            weighted @ inputs + np.diag(penalty), weighted @ outcomes + penalty * prior
        )
        misses = np.abs(outcomes - inputs @ solution) + 1e-12
        weights = examples.weights * np.minimum(1, 1.48 * np.median(misses) / misses)
    growth = _inputs(history, futures, volatility) @ solution
    return Prediction(history.target[:, -1:] + growth * np.arange(1, futures.shape[2] + 1))


def boosted_growth(history: PanelHistory, futures: Floats) -> Prediction:
    """CatBoost on the same inputs. On levels, trees could never leave the range that they have seen."""
    volatility = history.volatility()
    examples = _examples(history, volatility)
    if not len(examples.growth):
        return _too_short(futures)
    predict = fit_trees(examples.inputs, examples.growth, examples.weights / examples.scale)
    learned = np.arange(1.0, LEARNED_HORIZON + 1)
    years = np.concatenate([learned, LEARNED_HORIZON + damped_years(_DAMPING, futures.shape[2])])
    growth = predict(_inputs(history, futures, volatility))
    return Prediction(history.target[:, -1:] + growth * years[: futures.shape[2]])


def _too_short(futures: Floats) -> Prediction:
    reasons = dict.fromkeys(range(futures.shape[1]), "no region has the 4 years that it learns from")
    return Prediction(np.full(futures.shape[:3], np.nan), reasons)


@dataclass(frozen=True)
class _Examples:
    """A row for each region, origin and horizon."""

    inputs: Floats
    growth: Floats  # the yearly mean from the origin to the horizon
    scale: Floats  # the region's volatility
    weights: Floats


def _examples(history: PanelHistory, volatility: Floats) -> _Examples:
    years = history.target.shape[1]
    parts = []
    for known in range(max(3, years - _ORIGINS), years):
        later = slice(known, known + LEARNED_HORIZON)
        change = history.target[:, later] - history.target[:, known - 1, None]
        ahead = np.arange(1, change.shape[1] + 1)
        inputs = _inputs(history.first(known), history.drivers[:, later], volatility)
        # A year's growth recurs in the examples of several horizons, which are not separate evidence.
        weights = _MEMORY ** (years - known - ahead) / (LEARNED_HORIZON / 2)
        usable = np.isfinite(change + history.target[:, known - 3, None])
        columns = np.broadcast_arrays(change / ahead, volatility[:, None], weights)
        parts.append([column[usable] for column in (inputs, *columns)])
    return _Examples(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def _inputs(history: PanelHistory, futures: Floats, volatility: Floats) -> Floats:
    """Each is a yearly rate: (scenario,) region, year ahead, input."""
    ahead = np.arange(1, futures.shape[-2] + 1)[:, None]
    growth = history.growth()
    recent, typical = recent_mean(growth, _MEMORY), np.median(volatility)
    levels = np.ma.masked_invalid(np.column_stack([history.target[:, -1], history.drivers[:, -1]]))
    ranks = ((levels - levels.mean(axis=0)) / (levels.std(axis=0) + 1e-9)).filled(0)
    lasting = np.column_stack(
        [
            recent,
            recent * np.log(volatility / typical),  # an erratic region's trend means less
            recent_mean(growth, 0.95) - recent,
            history.driver_growth(),  # the part of the trend that the drivers made
            ranks * typical / 4,  # rich and poor regions, or large and small ones, move apart
        ]
    )
    blocks = [
        lasting[:, None] * damped_years(_DAMPING, len(ahead))[:, None] / ahead,
        np.nan_to_num(growth[:, -1] - recent)[:, None, None] / ahead,  # the last year's surprise
        (futures - history.drivers[:, -1:]) / ahead,
        np.ones(1),
    ]
    shape = futures.shape[:-1]
    return np.concatenate([np.broadcast_to(block, (*shape, block.shape[-1])) for block in blocks], axis=-1)
