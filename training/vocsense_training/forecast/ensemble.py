"""A linear model, boosted trees and neural networks, fitted to the same rows.

All three minimise the absolute error of the change in logarithms, with more weight on high concentrations.
"""

from dataclasses import dataclass

import numpy as np
import xgboost
from onnxmltools import convert_xgboost
from onnxmltools.convert.common.data_types import FloatTensorType

from vocsense_analysis.forecast.history import Array
from vocsense_training.forecast.examples import Advance, gain_shares
from vocsense_training.forecast.perceptron import Perceptron, Scaler
from vocsense_training.onnx_graph import OnnxGraph

MEMBERS = ("linear", "trees", "networks")
_LINEAR_SHARE = 0.5  # the trees learn what is left by this share of the linear model
_MEDIAN = np.array([1, 0, 0], np.float32)


@dataclass(frozen=True)
class ModelSize:
    trees: int
    steps: int
    networks: tuple[tuple[int, ...], ...]  # the widths of each


class Ensemble:
    """`base` is each row's encoded value at the origin, and `horizon` the usual one among the rows."""

    def __init__(
        self, rows: Array, change: Array, base: Array, horizon: float, size: ModelSize, advance: Advance
    ) -> None:
        random = np.random.default_rng(len(rows))
        self._scaler = Scaler.fit(rows)
        scaled = self._scaler.apply(rows)
        self._linear = _least_absolute(scaled, change, base)
        linear = scaled @ self._linear[:-1] + self._linear[-1]
        weight = _weight(base + linear)
        self._networks = [Perceptron(rows.shape[1], widths, random) for widths in size.networks]
        for network in self._networks:
            # Further ahead, more rows tell of the same few episodes, and a network would learn them by heart.
            network.fit(
                scaled,
                change,
                weight,
                steps=min(size.steps, max(len(rows) // 20, 300)),
                decay=min(0.5 * horizon**0.7, 6),
                dropout=min(0.05 * horizon**0.4, 0.2),
                advance=lambda share: advance(0.4 * share / len(self._networks)),
            )
        del scaled
        left = change - np.float32(_LINEAR_SHARE) * linear
        self._booster = _boost(rows, left, weight, size.trees, lambda share: advance(0.6 * share))

    def members(self, rows: Array) -> Array:
        """[members, rows, 3]: a median and its spreads, which only the networks give."""
        scaled = self._scaler.apply(rows)
        linear = scaled @ self._linear[:-1] + self._linear[-1]
        trees = self._booster.inplace_predict(rows) + _LINEAR_SHARE * linear
        networks = np.mean([network.predict(scaled) for network in self._networks], axis=0)
        return np.stack([np.outer(linear, _MEDIAN), np.outer(trees, _MEDIAN), networks])

    def export(self, graph: OnnxGraph, rows: str, factors: Array) -> str:
        """The sum of `members`, each output times its own of `factors`, which is [members, 3]."""
        of_linear, of_trees, of_networks = factors.astype(np.float32)
        scaled = self._scaler.export(graph, rows)
        linear = np.outer(self._linear, (of_linear + np.float32(_LINEAR_SHARE) * of_trees) * _MEDIAN)
        types = [("rows", FloatTensorType([None, len(linear) - 1]))]
        (trees,) = graph.embed(convert_xgboost(self._booster, initial_types=types), rows)
        networks = graph.op("Mean", *(network.export(graph, scaled) for network in self._networks))
        return graph.op(
            "Sum",
            graph.op("Gemm", scaled, linear[:-1], linear[-1]),
            graph.op("Mul", trees, of_trees * _MEDIAN),
            graph.op("Mul", networks, of_networks),
        )

    def gains(self) -> Array:
        return gain_shares(self._booster)


def _least_absolute(scaled: Array, change: Array, base: Array) -> Array:
    """Ridge, reweighted a few times. Coefficients, then the intercept."""
    step = len(scaled) // 60_000 + 1
    design = np.column_stack([scaled[::step], np.ones(len(scaled[::step]), np.float32)])
    change, base, weight = change[::step], base[::step], np.ones(len(design), np.float32)
    penalty = np.eye(design.shape[1]) * (0.003 + 100 / len(scaled))
    for _ in range(4):
        weighted = design * (weight / weight.sum())[:, None]
        linear = np.linalg.solve(weighted.T @ design + penalty, change @ weighted).astype(np.float32)
        fitted = design @ linear
        error = np.abs(change - fitted)
        weight = _weight(base + fitted) / np.hypot(error, 0.2 * error.mean() + 1e-6)
    return linear


def _boost(rows: Array, target: Array, weight: Array, trees: int, advance: Advance) -> xgboost.Booster:
    corner = np.float32(0.3 * np.abs(target).mean() + 1e-6)

    def smooth_absolute(predicted: Array, _: xgboost.DMatrix) -> tuple[Array, Array]:
        advance(1 / trees)
        # Reweighted least squares: the true curvature is near zero in the tails, and would overshoot.
        error = predicted - target
        curvature = weight * corner / np.sqrt(error * error + corner * corner)
        return error * curvature, curvature

    settings = {
        "eta": min(18 / trees, 0.3),
        "max_depth": 7 if len(rows) > 50_000 else 5,
        "min_child_weight": np.clip(len(rows) / 2000, 10, 100),
        "colsample_bytree": 0.3,
        "base_score": 0,
        "max_bin": 64,
        "nthread": 1,  # OpenMP threads wait for each other, and crawl on a busy machine
        "seed": len(rows),
    }
    data = xgboost.QuantileDMatrix(rows, max_bin=64, nthread=1)
    return xgboost.train(settings, data, trees, obj=smooth_absolute)


def _weight(level: Array) -> Array:
    """An error in logarithms costs more where the concentration is high."""
    weight = np.exp(np.float32(0.7) * np.clip(level, -3, 3))
    return weight / weight.mean()
