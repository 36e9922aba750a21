"""A model's training domain, and the smooth hand-over to the physical value outside it."""

from dataclasses import dataclass

import numpy as np

from vocsense_core.terms import Floats
from vocsense_training.calibration.methods.samples import Samples
from vocsense_training.calibration.methods.stages import Affine, Limits, Stage, least_squares
from vocsense_training.onnx_graph import OnnxGraph

_SHARE = Limits(0.0, 1.0)
# Temperature and humidity act on every sensor, even if training showed little effect.
_LEAST_CLIMATE_EFFECT, _LEAST_EFFECT = 0.15, 0.02


@dataclass(frozen=True)
class Guarded:
    """A model with its domain. Each column of `edges` is 0 at an edge, and 1 where the hand-over is whole."""

    model: Stage
    physical: Affine
    edges: Affine
    max_deviation: tuple[float, float] | None = None  # from the physical value: a + b |it|

    def __call__(self, terms: Floats) -> tuple[Floats, Floats]:
        """The value, and how far outside each row is."""
        learned, physical = self.model(terms), self.physical(terms)
        outside = self.edges(terms).max(axis=1)
        if self.max_deviation:
            reach = self.max_deviation[0] + self.max_deviation[1] * np.abs(physical)
            outside = np.maximum(outside, np.abs(learned - physical) / reach - 1)
        outside = _SHARE(outside)
        share = outside * outside * (3 - 2 * outside)
        return (1 - share) * learned + share * physical, outside

    def emit(self, graph: OnnxGraph, terms: str) -> tuple[str, str]:
        op = graph.op
        learned, physical = self.model.emit(graph, terms), self.physical.emit(graph, terms)
        outside = op("ReduceMax", self.edges.emit(graph, terms), axes=[1], keepdims=0)
        if self.max_deviation:
            reach = op("Add", op("Mul", op("Abs", physical), self.max_deviation[1]), self.max_deviation[0])
            outside = op(
                "Max", outside, op("Sub", op("Div", op("Abs", op("Sub", learned, physical)), reach), 1.0)
            )
        outside = _SHARE.emit(graph, outside)
        share = op("Mul", op("Mul", outside, outside), op("Sub", 3.0, op("Add", outside, outside)))
        return op("Add", op("Mul", op("Sub", 1.0, share), learned), op("Mul", share, physical)), outside


def effects(model: Stage, samples: Samples, memories: int) -> Floats:
    """The RMS change in the model's value when each input in turn is held at its mean."""
    centre, few = samples.inputs.mean(axis=0), samples.thinned(200)
    whole = model(few.terms)
    changes = [model(few.without([i], centre, memories)) - whole for i in range(samples.roles.width)]
    return np.sqrt(np.mean(np.square(changes), axis=1))


def physical_value(samples: Samples) -> Affine:
    """The sensor's own reading, or a line in its signals, with the zero and span of the reference.

    The span matches standard deviations. A least-squares slope shrinks towards zero with a noisy sensor, and
    would read a leak as mid-range.
    """
    reading = samples.raw
    if reading is None:
        sensing = np.eye(samples.terms.shape[1])[:, samples.roles.sensing]
        line = least_squares(samples.terms @ sensing, samples.truth, ridge=1e-3)
        reading = Affine(sensing @ line.weights, line.offset)
    values = reading(samples.terms)
    span = samples.truth.std() / values.std() if np.ptp(values) > 0 else 1.0
    return Affine(span * reading.weights, samples.truth.mean() + span * (reading.offset - values.mean()))


def guard_colocation(model: Stage, samples: Samples, memories: int) -> Guarded:
    """Each input's margin is narrower the more that input affects the value."""
    physical = physical_value(samples)
    least = np.full(samples.roles.width, _LEAST_EFFECT)
    least[samples.roles.climate] = _LEAST_CLIMATE_EFFECT
    weight = np.clip(effects(model, samples, memories) / (samples.truth.std() or 1.0), least, 0.3)
    reach = samples.inputs.std(axis=0) / weight  # of an input, to move the value by the truth's deviation
    span = np.ptp(physical(samples.terms))
    margins, widths = np.append(reach / 4, span / 4), np.append(3 * reach, span)
    return Guarded(model, physical, _edges(samples, physical, margins, margins, widths, widths))


def guard_windows(model: Stage, samples: Samples) -> Guarded:
    """Margins are narrow, because an SVR falls back to its bias soon outside its training data."""
    assert samples.raw is not None
    values = samples.raw(samples.terms)
    span = np.ptp(values)
    # A plume gives features that no steady gas did, which is no reason to doubt a model that ignores them.
    spans = np.where(effects(model, samples, 0) > 1e-9 * span, np.ptp(samples.inputs, axis=0), np.inf)
    # Clean air is close to the lowest gas in terms of the span, and far from it in proportion.
    below = np.clip(values.min() / 2, span / 100, span / 4)
    edges = _edges(
        samples,
        samples.raw,
        np.append(spans, below / 5),
        np.append(spans, span / 20),
        np.append(2 * spans, below),
        np.append(2 * spans, span / 4),
    )
    # Features can each be in range and still be a new combination, so the deviation is limited too.
    floor = span / 50
    strayed = np.abs(np.array([model(samples.terms), samples.truth]) - values) / (floor + np.abs(values))
    slack = max(1.5 * float(strayed.max()), 0.1)
    return Guarded(model, samples.raw, edges, (slack * floor, slack))


def _edges(
    samples: Samples, physical: Affine, below: Floats, above: Floats, down: Floats, up: Floats
) -> Affine:
    """For the inputs and then the physical value: margins beyond their ranges, and hand-over widths."""
    inputs = np.eye(samples.terms.shape[1])[:, : samples.roles.width]
    watched = Affine(np.column_stack([inputs, physical.weights]), np.append(0 * inputs[0], physical.offset))
    seen = watched(samples.terms)
    edge = np.concatenate([seen.min(axis=0) - below, seen.max(axis=0) + above])
    width = np.concatenate([-down, up])
    ignored = np.tile(np.ptp(seen, axis=0) == 0, 2) | np.isinf(width)
    edge[ignored], width[ignored] = 0, np.inf
    return watched.then(Affine(np.tile(np.eye(len(below)), 2) / width, -edge / width))
