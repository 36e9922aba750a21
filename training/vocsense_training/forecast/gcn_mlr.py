"""XGBoost-GCN-MLR: a regression on the ten lagged inputs that XGBoost picks, and their graph convolution."""

from dataclasses import dataclass

import numpy as np
import xgboost

from vocsense_analysis.forecast.history import Array
from vocsense_analysis.forecast.inputs import paper_lags
from vocsense_training.forecast.examples import Advance, Examples, gain_shares, shares
from vocsense_training.forecast.perceptron import Adam
from vocsense_training.onnx_graph import OnnxGraph

SELECTED = 10
TREES, DEPTH, RATE = 130, 6, 0.3
_UNITS = 16
_ROWS, _RANKING_ROWS = 200_000, 30_000


@dataclass(frozen=True)
class LagTable:
    """A sample of origins and stations, in order of origin."""

    names: list[str]
    lags: Array
    convolved: Array
    later: Array  # the encoded value at each horizon
    origin: Array
    station: Array

    @classmethod
    def draw(cls, examples: Examples, rows: int = _ROWS) -> LagTable:
        random, parts = np.random.default_rng(0), []
        for origins in examples.origins():
            names, lags, convolved = paper_lags(origins)
            kept = origins.live & (random.random(origins.live.shape) < rows / examples.count)
            later = (examples.change(origins) + origins.base[..., None])[kept].astype(np.float32)
            origin, station = np.nonzero(kept)
            parts.append((lags[kept], convolved[kept], later, origins.hours[origin], station))
        return cls(names, *map(np.concatenate, zip(*parts, strict=True)))

    def with_target(self, column: int, newest_origin: int, most: int = _ROWS) -> Array:
        """Indices of rows, spread evenly, that have an answer at one horizon."""
        rows = np.flatnonzero((self.origin <= newest_origin) & ~np.isnan(self.later[:, column]))
        return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)]


def boost(lags: Array, later: Array) -> xgboost.Booster:
    settings = {"eta": RATE, "max_depth": DEPTH, "max_bin": 64, "nthread": 1}
    return xgboost.train(settings, xgboost.QuantileDMatrix(lags, later, max_bin=64, nthread=1), TREES)


def least_squares(design: Array, target: Array) -> Array:
    """Coefficients, then the intercept. A trace of ridge keeps twin inputs from cancelling wildly."""
    design = np.column_stack([design, np.ones(len(design))])
    return np.linalg.solve(design.T @ design + 1e-4 * len(design) * np.eye(design.shape[1]), target @ design)


@dataclass(frozen=True)
class GcnMlr:
    """One horizon's H = relu(Â X W + b), and the regression on [X, H]. Unselected inputs weigh nothing."""

    weights: Array
    bias: Array
    on_lags: Array
    on_units: Array
    intercept: float

    @classmethod
    def fit(cls, lags: Array, convolved: Array, later: Array, selected: Array, steps: int = 600) -> GcnMlr:
        random, x, spread = np.random.default_rng(0), lags[:, selected], convolved[:, selected]
        weights = random.normal(0, len(selected) ** -0.5, (len(selected), _UNITS)).astype(np.float32)
        bias, on_units = np.zeros((2, _UNITS), np.float32)
        start = least_squares(x, later).astype(np.float32)
        on_lags, intercept = start[:-1], start[-1:]
        adam = Adam([weights, bias, on_units, on_lags, intercept], steps, rate=0.02)
        for batch in random.integers(len(x), size=(steps, 256)):
            units = np.maximum(spread[batch] @ weights + bias, 0)
            error = (units @ on_units + x[batch] @ on_lags + intercept - later[batch]) / len(batch)
            inner = np.outer(error, on_units) * (units > 0)
            outer = [error @ units, error @ x[batch], error.sum(keepdims=True)]
            adam.update([spread[batch].T @ inner, inner.sum(axis=0), *outer])
        fitted = least_squares(np.column_stack([x, np.maximum(spread @ weights + bias, 0)]), later)
        place = np.eye(lags.shape[1])[:, selected]
        return cls(
            place @ weights, bias, place @ fitted[: len(selected)], fitted[-_UNITS - 1 : -1], fitted[-1]
        )

    def predict(self, lags: Array, convolved: Array) -> Array:
        units = np.maximum(convolved @ self.weights + self.bias, 0)
        return lags @ self.on_lags + units @ self.on_units + self.intercept


class XgboostGcnMlr:
    def __init__(self, examples: Examples, quick: bool) -> None:
        self._horizons, self._quick = examples.recipe.horizons, quick
        self._table = LagTable.draw(examples)
        self._gains: list[Array] = []
        self._models: list[GcnMlr] = []
        self.importance: dict[str, float] = {}
        self.details: dict[str, str] = {}

    def fit(self, last: int, advance: Advance) -> None:
        table, self._models = self._table, []
        for column, horizon in enumerate(self._horizons):
            if len(self._gains) == column:  # the first fit's ranking stands
                self._gains.append(self._rank(column, last - horizon))
            selected = np.argsort(-self._gains[column], kind="stable")[:SELECTED]
            rows = table.with_target(column, last - horizon)
            self._models.append(
                GcnMlr.fit(table.lags[rows], table.convolved[rows], table.later[rows, column], selected)
            )
            if horizon in (self._horizons[0], self._horizons[-1]):
                self.details[f"Selected at {horizon} h"] = "; ".join(table.names[i] for i in selected)
            advance(1 / len(self._horizons))
        self.importance = shares(table.names, np.sum(self._gains, axis=0))

    def _rank(self, column: int, newest_origin: int) -> Array:
        table = self._table
        rows = table.with_target(column, newest_origin, _RANKING_ROWS // (10 if self._quick else 1))
        return gain_shares(boost(table.lags[rows], table.later[rows, column]))

    def predict(self, feed: dict[str, Array]) -> Array:
        later = np.column_stack([model.predict(feed["lags"], feed["convolved"]) for model in self._models])
        change = later - feed["lags"][:, :1]
        return np.stack([change, np.ones_like(change), np.ones_like(change)], axis=-1)

    def export(self, graph: OnnxGraph) -> str:
        models, shape = self._models, ("forecasts", len(self._table.names))
        lags, convolved = (
            graph.cast(graph.input(n, shape, np.float32), float) for n in ("lags", "convolved")
        )
        weights, bias = np.hstack([m.weights for m in models]), np.hstack([m.bias for m in models])
        units = graph.op("Relu", graph.op("Gemm", convolved, weights, bias.astype(float)))
        on_units = (
            np.repeat(np.eye(len(models)), _UNITS, axis=0) * np.hstack([m.on_units for m in models])[:, None]
        )
        on_lags = np.column_stack([m.on_lags for m in models])
        on_lags[0] -= 1  # the first input is the value at the origin
        plain = graph.op("Gemm", lags, on_lags, np.array([m.intercept for m in models]))
        change = graph.op("Add", plain, graph.op("MatMul", units, on_units))
        return with_even_spread(graph, graph.cast(change, np.float32))


def with_even_spread(graph: OnnxGraph, change: str) -> str:
    """For a method that gives only a point: [forecasts, horizons] becomes [forecasts, horizons, 3]."""
    return graph.op("Pad", graph.op("Unsqueeze", change, [2]), [0, 0, 0, 0, 0, 2], np.float32(1))
