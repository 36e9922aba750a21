"""Building blocks of calibrators. Each computes in NumPy, and emits the same computation as ONNX."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from vocsense_core.terms import Floats
from vocsense_training.onnx_graph import OnnxGraph


class Stage(Protocol):
    """Rows in, rows out. A regression gives one number a row."""

    def __call__(self, rows: Floats, /) -> Floats: ...

    def emit(self, graph: OnnxGraph, rows: str, /) -> str: ...


@dataclass(frozen=True)
class Affine:
    """`rows @ weights + offset`, for a matrix or a vector of weights."""

    weights: Floats
    offset: Floats | float

    def __call__(self, rows: Floats) -> Floats:
        return rows @ self.weights + self.offset

    def emit(self, graph: OnnxGraph, rows: str) -> str:
        return graph.op("Add", graph.op("MatMul", rows, self.weights), self.offset)

    def then(self, after: Affine) -> Affine:
        return Affine(self.weights @ after.weights, after(np.asarray(self.offset)))


def column(index: int, width: int, scale: float = 1.0, offset: float = 0.0) -> Affine:
    return Affine(scale * np.eye(width)[index], offset)


def standardiser(rows: Floats) -> Affine:
    spread = rows.std(axis=0)
    return _scaler(rows.mean(axis=0), np.where(np.ptp(rows, axis=0) > 0, spread, 0))


def normaliser(rows: Floats) -> Affine:
    """Onto 0 to 1."""
    return _scaler(rows.min(axis=0), np.ptp(rows, axis=0))


def _scaler(origin: Floats, size: Floats) -> Affine:
    scale = 1 / np.where(size > 0, size, np.inf)  # a column that never varied is ignored
    return Affine(np.diag(scale), -origin * scale)


def least_squares(rows: Floats, truth: Floats, ridge: float = 1e-10) -> Affine:
    """`ridge` is on the correlation scale; its default only keeps twin columns solvable."""
    scaler = standardiser(rows)
    scaled = scaler(rows)
    gram = scaled.T @ scaled + ridge * len(rows) * np.eye(rows.shape[1])
    return scaler.then(Affine(np.linalg.solve(gram, scaled.T @ (truth - truth.mean())), truth.mean()))


@dataclass(frozen=True)
class Kernels:
    """exp(-gamma |row - centre|²) for each centre, in float64: ONNX's own SVM operator is float32."""

    centres: Floats
    gamma: float

    def __call__(self, rows: Floats) -> Floats:
        return np.exp(self._cross(rows) - self.gamma * (rows * rows).sum(axis=1, keepdims=True))

    def emit(self, graph: OnnxGraph, rows: str) -> str:
        gammas = np.full((self.centres.shape[1], 1), self.gamma)
        own = graph.op("MatMul", graph.op("Mul", rows, rows), gammas)
        return graph.op("Exp", graph.op("Sub", self._cross.emit(graph, rows), own))

    @property
    def _cross(self) -> Affine:
        return Affine(2 * self.gamma * self.centres.T, -self.gamma * (self.centres**2).sum(axis=1))


class Chain:
    """Stages, one after another."""

    def __init__(self, *stages: Stage) -> None:
        self.stages = stages

    def __call__(self, rows: Floats) -> Floats:
        for stage in self.stages:
            rows = stage(rows)
        return rows

    def emit(self, graph: OnnxGraph, rows: str) -> str:
        for stage in self.stages:
            rows = stage.emit(graph, rows)
        return rows


@dataclass(frozen=True)
class Sum:
    first: Stage
    second: Stage

    def __call__(self, rows: Floats) -> Floats:
        return self.first(rows) + self.second(rows)

    def emit(self, graph: OnnxGraph, rows: str) -> str:
        return graph.op("Add", self.first.emit(graph, rows), self.second.emit(graph, rows))


@dataclass(frozen=True)
class Limits:
    low: Floats | float
    high: Floats | float = np.inf

    def __call__(self, rows: Floats) -> Floats:
        return rows.clip(self.low, self.high)

    def emit(self, graph: OnnxGraph, rows: str) -> str:
        return graph.op("Min", graph.op("Max", rows, self.low), self.high)
