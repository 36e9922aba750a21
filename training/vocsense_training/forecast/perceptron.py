"""A small neural network that predicts a median and its spread.

scikit-learn's has only a squared loss and JAX is an optional extra, so the gradient is written out here.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import expit

from vocsense_analysis.forecast.history import Array
from vocsense_training.forecast.examples import Advance
from vocsense_training.onnx_graph import OnnxGraph

LEAST_SPREAD = 0.01
_TAIL = 0.05  # the spreads reach to the 5 % and 95 % quantiles
_CLIP = 12.0  # in half deviations
_SQUEEZE = np.float32(0.7)
_BATCH, _RATE = 320, 3e-3


@dataclass(frozen=True)
class Scaler:
    """Standardises, and compresses the long tails. An unknown input becomes the mean."""

    mean: Array
    gain: Array

    @classmethod
    def fit(cls, rows: Array) -> Scaler:
        sample = np.ma.masked_invalid(rows[:: len(rows) // 20_000 + 1].astype(float))
        deviation = sample.std(axis=0).filled(0)
        gain = np.where(deviation > 1e-4, 2 / np.maximum(deviation, 1e-4), 0)
        return cls(sample.mean(axis=0).filled(0).astype(np.float32), gain.astype(np.float32))

    def apply(self, rows: Array) -> Array:
        scaled = rows - self.mean
        scaled *= self.gain
        np.copyto(scaled, 0, where=np.isnan(scaled))
        np.arcsinh(np.clip(scaled, -_CLIP, _CLIP, out=scaled), out=scaled)
        scaled *= _SQUEEZE
        return scaled

    def export(self, graph: OnnxGraph, rows: str) -> str:
        scaled = graph.op("Mul", graph.op("Sub", rows, self.mean), self.gain)
        known = graph.op("Where", graph.op("IsNaN", scaled), np.float32(0), scaled)
        clipped = graph.op("Clip", known, np.float32(-_CLIP), np.float32(_CLIP))
        return graph.op("Mul", graph.op("Asinh", clipped), _SQUEEZE)


class Adam:
    """With decoupled weight decay, and a rate that warms up and then falls to nothing over `steps`."""

    def __init__(self, parameters: list[Array], steps: int, rate: float, decay: float = 0.0) -> None:
        self._parameters, self._steps, self._rate, self._decay = parameters, steps, rate, decay
        self._moments = [np.zeros((2, *p.shape), np.float32) for p in parameters]
        self._step = 0

    def update(self, gradients: list[Array]) -> None:
        self._step += 1
        done = self._step / (self._steps + 1)
        rate = self._rate * min(done / 0.05, 1 - done)
        unbiased = rate * (1 - 0.99**self._step) ** 0.5 / (1 - 0.9**self._step)
        for parameter, (mean, square), gradient in zip(
            self._parameters, self._moments, gradients, strict=True
        ):
            gradient += 1e-12  # keeps an idle unit's moments out of the denormal range, which is very slow
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient * gradient - square)
            parameter *= 1 - rate * self._decay
            parameter -= unbiased * mean / (np.sqrt(square) + 1e-8)


class Perceptron:
    """Rectified layers beside a linear path. Its outputs are the median, and the spreads below and above."""

    def __init__(self, inputs: int, widths: tuple[int, ...], random: np.random.Generator) -> None:
        self._random = random
        sizes = (inputs, *widths, 3)
        self._weights = [random.normal(0, m**-0.5, (m, n)).astype(np.float32) for m, n in pairwise(sizes)]
        self._weights[-1] *= 0.1
        self._biases = [np.zeros(n, np.float32) for n in sizes[1:]]
        self._direct = np.zeros((inputs, 3), np.float32)
        self._unit = 0.0

    def fit(
        self,
        rows: Array,
        change: Array,
        weight: Array,
        *,
        steps: int,
        decay: float,
        dropout: float,
        advance: Advance,
    ) -> None:
        """The median's loss is `weight` times the absolute error. Inputs drop out; hidden units do not."""
        self._unit = float(np.abs(change).mean()) + LEAST_SPREAD
        target = change / np.float32(self._unit)
        adam = Adam([*self._weights, *self._biases, self._direct], steps, _RATE, decay)
        # Drawing a mask for every batch would cost as much as the network.
        masks = (self._random.random((16 * _BATCH, rows.shape[1])) >= dropout) / np.float32(1 - dropout)
        for start in self._random.integers(15 * _BATCH, size=steps):
            chosen = self._random.integers(len(rows), size=_BATCH)
            batch = rows[chosen] * masks[start : start + _BATCH]
            adam.update(self._gradients(batch, target[chosen], weight[chosen]))
            advance(1 / steps)

    def predict(self, rows: Array) -> Array:
        out = np.concatenate([self._layers(part)[-1] for part in np.array_split(rows, len(rows) // 4096 + 1)])
        out[:, 1:] = np.logaddexp(out[:, 1:], 0)
        return out * np.float32(self._unit) + np.array([0, LEAST_SPREAD, LEAST_SPREAD], np.float32)

    def export(self, graph: OnnxGraph, rows: str) -> str:
        out = rows
        for weights, bias in zip(self._weights[:-1], self._biases, strict=False):
            out = graph.op("Relu", graph.op("Gemm", out, weights, bias))
        out = graph.op("Gemm", out, self._weights[-1], self._biases[-1])
        out = graph.op("Add", out, graph.op("MatMul", rows, self._direct))
        out = graph.op("Where", np.array([True, False, False]), out, graph.op("Softplus", out))
        least = np.array([0, LEAST_SPREAD, LEAST_SPREAD], np.float32)
        return graph.op("Add", graph.op("Mul", out, np.float32(self._unit)), least)

    def _layers(self, rows: Array) -> list[Array]:
        layers = [rows]
        for weights, bias in zip(self._weights[:-1], self._biases, strict=False):
            layers.append(np.maximum(layers[-1] @ weights + bias, 0))
        return [*layers, layers[-1] @ self._weights[-1] + self._biases[-1] + rows @ self._direct]

    def _gradients(self, rows: Array, target: Array, weight: Array) -> list[Array]:
        *layers, out = self._layers(rows)
        error = out[:, 0] - target
        slope = np.empty_like(out)
        slope[:, 0] = weight * np.clip(error / 0.1, -1, 1)
        # Pinball loss on each side, with the median held still.
        outside = np.stack([error, -error], axis=1) > np.logaddexp(out[:, 1:], 0)
        slope[:, 1:] = (_TAIL - outside) * expit(out[:, 1:])
        slope /= len(rows)
        direct, weights, biases = rows.T @ slope, [], []
        for depth in reversed(range(len(layers))):
            weights.append(layers[depth].T @ slope)
            biases.append(slope.sum(axis=0))
            if depth:
                slope = slope @ self._weights[depth].T * (layers[depth] > 0)
        return [*weights[::-1], *biases[::-1], direct]
