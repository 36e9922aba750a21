"""The plain candidates for PID windows: a zero and a span, which may vary with humidity and temperature."""

from dataclasses import dataclass

import numpy as np

from vocsense_core.terms import Floats
from vocsense_training.calibration.methods.samples import Samples
from vocsense_training.calibration.methods.stages import Affine, Chain, Limits, standardiser
from vocsense_training.onnx_graph import OnnxGraph


@dataclass(frozen=True)
class Response:
    """`zero + span × reading`, each a quadratic in the climate."""

    reading: Affine
    climate: Chain
    zero: Affine
    span: Affine

    def __call__(self, terms: Floats) -> Floats:
        powers = _powers(self.climate(terms))
        return self.zero(powers) + self.span(powers) * self.reading(terms)

    def emit(self, graph: OnnxGraph, terms: str) -> str:
        climate = self.climate.emit(graph, terms)
        powers = graph.op("Concat", climate, graph.op("Mul", climate, climate), axis=1)
        scaled = graph.op("Mul", self.span.emit(graph, powers), self.reading.emit(graph, terms))
        return graph.op("Add", self.zero.emit(graph, powers), scaled)


def fit_response(samples: Samples, climate: bool) -> Affine | Response:
    """Least squares on relative errors, so that the lowest decade counts as much as the highest."""
    assert samples.raw is not None
    reading = samples.raw(samples.terms)
    picked = samples.roles.climate if climate else []
    every = standardiser(samples.terms)
    scaler = Affine(every.weights[:, picked], np.asarray(every.offset)[picked])
    scaled = scaler(samples.terms)
    shape = np.column_stack([np.ones(len(samples)), _powers(scaled)])
    scale = np.abs(samples.truth) + (np.ptp(samples.truth) or 1.0) / 50
    design = np.hstack([shape * np.median(scale) / 10, shape * reading[:, None]]) / scale[:, None]
    # The ridge draws towards the compensated voltage, which is what the datasheet says.
    ridge = 0.01 * np.diag(np.tile(np.arange(shape.shape[1]) > 0, 2) + 1e-6)
    fitted = np.linalg.solve(design.T @ design + ridge, design.T @ ((samples.truth - reading) / scale))
    zero, span = np.split(fitted, 2)
    zero *= np.median(scale) / 10
    if not scaled.size:
        return Affine(samples.raw.weights * (1 + span[0]), zero[0])
    held = Chain(scaler, Limits(scaled.min(axis=0) - 1, scaled.max(axis=0) + 1))
    return Response(samples.raw, held, Affine(zero[1:], zero[0]), Affine(span[1:], 1 + span[0]))


def _powers(climate: Floats) -> Floats:
    return np.hstack([climate, climate * climate])
