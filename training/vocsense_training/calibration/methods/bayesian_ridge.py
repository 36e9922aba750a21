"""The candidates of `auto`: Bayesian ridge regressions on physical terms, with a drifting zero and span.

In a co-location the season and the sensor's ageing move together, and a plain regression blames the weather
for the ageing. Here the zero and the span are slow random processes, fitted along with the other terms, and
the model that is exported has their last values. Every term is smooth, because a box runs the model on rows
far faster than those it was fitted to.
"""

from dataclasses import dataclass

import numpy as np

from vocsense_core.terms import Clock, Floats
from vocsense_core.times import DAY_S, HOUR_S
from vocsense_training.calibration.methods.samples import Samples
from vocsense_training.calibration.methods.stages import Affine, Kernels, Limits, least_squares, standardiser
from vocsense_training.onnx_graph import OnnxGraph

_MEMORIES_S = (0.5 * HOUR_S, 4.0 * HOUR_S)  # the cell's own lag, and the enclosure's in heat and damp
_HARMONICS = 3
_CENTRES = 48
_KNOTS = 32
_DRIFT_DAYS = 100.0
_CORRELATED_S = 6 * HOUR_S  # errors closer in time than this count as one
_FEWEST_INDEPENDENT = 30
_HUBER = 2.0


@dataclass(frozen=True)
class Prior:
    """Variances of coefficients, for standardised terms and a standardised truth."""

    power: float = 0.5  # the truth is fitted on this scale, since errors grow with concentration
    own: float = 3.0
    weather: float = 0.3
    auxiliary: float = 0.1
    cross: float = 0.005  # other sensors, which mostly tell of the site's mix of pollutants
    memories: tuple[float, float] = (0.2, 0.015)
    daily: float = 0.1
    products: float = 0.01
    kernels: float = 0.2
    drift: float = 0.2
    data_weight: float = 1.0  # of the data against all the priors above
    half_life: float = 0.6  # of a row's weight, as a share of the period


CANDIDATES = {
    "drifting": Prior(),
    "own signal": Prior(cross=1e-6, weather=0.03, memories=(0.05, 0.001)),
    "flexible": Prior(data_weight=4, cross=0.1),
    "cautious": Prior(data_weight=0.2, drift=0.02, half_life=np.inf),
    "steady": Prior(drift=0, half_life=np.inf),
    "linear": Prior(power=1, kernels=0),
    "logarithmic": Prior(power=0.25),
    "plain": Prior(
        power=1, cross=1e-4, memories=(0, 0), daily=0, kernels=0, drift=0, data_weight=4, half_life=np.inf
    ),
    "recent": Prior(drift=1.5, half_life=0.3),
}


def clock_for(interval_s: float, phase_s: float) -> Clock:
    """Means over a day or more hide both the sensor's lag and the time of day."""
    if interval_s > DAY_S / 8:
        return Clock(interval_s=interval_s, phase_s=phase_s)
    return Clock(interval_s=interval_s, phase_s=phase_s, memories_s=_MEMORIES_S, harmonics=_HARMONICS)


class Basis:
    """The terms standardised, then their products, then Gaussian kernels of the signal and the climate."""

    def __init__(self, samples: Samples, clock: Clock) -> None:
        roles = self._roles = samples.roles
        self._clock = clock
        self._scaler = _standard_terms(samples, len(clock.memories_s))
        scaled = self._scaler(samples.terms)
        low, high = scaled.min(axis=0), scaled.max(axis=0)
        # Only the sensor's own signal is trusted far beyond the range that training saw.
        margin = np.where(np.isin(np.arange(len(low)) % roles.width, roles.own), np.inf, (high - low) / 4)
        self._loose, self._tight = Limits(low - margin, high + margin), Limits(low, high)
        nonlinear = self._nonlinear = np.array(
            [*roles.own, *(i for i in roles.climate if i not in roles.own)]
        )
        pairs = [
            (a, b) for i, a in enumerate(nonlinear) for b in nonlinear[i:] if a == b or b in roles.climate
        ]
        self._left, self._right = np.array(pairs).T
        centres = scaled[np.linspace(0, len(scaled) - 1, min(_CENTRES, len(scaled))).astype(int)][
            :, nonlinear
        ]
        self._kernels = Kernels(centres, 0.5 / len(nonlinear))
        # Nyström's map, under which a plain ridge is a Gaussian process.
        among = self._kernels(centres) + 1e-6 * np.eye(len(centres))
        self._whitener = np.linalg.inv(np.linalg.cholesky(among)).T

    def __call__(self, terms: Floats) -> Floats:
        scaled = self._scaler(terms)
        loose = self._loose(scaled)
        products = loose[:, self._left] * self._tight(scaled)[:, self._right]
        return np.hstack([loose, products, self._kernels(scaled[:, self._nonlinear]) @ self._whitener])

    def emit(self, graph: OnnxGraph, terms: str) -> str:
        scaled = self._scaler.emit(graph, terms)
        loose = self._loose.emit(graph, scaled)
        products = graph.op(
            "Mul",
            graph.op("Gather", loose, self._left, axis=1),
            graph.op("Gather", self._tight.emit(graph, scaled), self._right, axis=1),
        )
        kernels = self._kernels.emit(graph, graph.op("Gather", scaled, self._nonlinear, axis=1))
        return graph.op("Concat", loose, products, graph.op("MatMul", kernels, self._whitener), axis=1)

    def variances(self, prior: Prior) -> Floats:
        roles = self._roles
        inputs = np.full(roles.width, prior.cross)
        inputs[list(roles.auxiliary.values())] = prior.auxiliary
        inputs[roles.weather] = prior.weather
        inputs[roles.own] = prior.own
        return np.concatenate(
            [
                inputs,
                np.repeat(prior.memories[: len(self._clock.memories_s)], roles.width),
                np.tile(prior.daily / np.arange(1, self._clock.harmonics + 1), 2),
                np.where(self._left == self._right, prior.products / 2, prior.products),
                np.full(len(self._whitener), prior.kernels),
            ]
        )


def _standard_terms(samples: Samples, memories: int) -> Affine:
    """Working electrodes less their auxiliaries, standardised, with memories as departures from now."""
    width, count = samples.roles.width, samples.terms.shape[1]
    net = np.eye(width)
    for working, auxiliary in samples.roles.auxiliary.items():
        net[auxiliary, working] = -1
    one = Affine(net, 0.0 * net[0]).then(standardiser(samples.inputs @ net))
    blocks = np.eye(1 + memories)
    blocks[0, 1:] = -1
    weights, offset = np.eye(count), np.zeros(count)
    weights[: len(blocks) * width, : len(blocks) * width] = np.kron(blocks, one.weights)
    offset[:width] = one.offset
    return Affine(weights, offset)


@dataclass(frozen=True)
class InverseTransform:
    """From fitted scales back to concentrations, a column for each candidate.

    The mean of the values one error above and below removes the bias of going back through a curve.
    """

    exponents: Floats
    errors: Floats
    shift: float

    def __call__(self, rows: Floats) -> Floats:
        sides = [np.maximum(rows + sign * self.errors, 0.0) ** self.exponents for sign in (1, -1)]
        return (sides[0] + sides[1]) / 2 - self.shift

    def emit(self, graph: OnnxGraph, rows: str) -> str:
        sides = [
            graph.op("Pow", graph.op("Max", graph.op("Add", rows, sign * self.errors), 0.0), self.exponents)
            for sign in (1, -1)
        ]
        return graph.op("Sub", graph.op("Div", graph.op("Add", *sides), 2.0), self.shift)


def fit_candidates(samples: Samples, clock: Clock) -> tuple[Basis, Affine, InverseTransform]:
    """Three stages that give a column for each of `CANDIDATES`."""
    basis = Basis(samples, clock)
    design, truth, width = basis(samples.terms), samples.truth, samples.roles.width
    spread = float(truth.std()) or 1.0
    # A first estimate of the concentration, for the drifting span to multiply.
    used_inputs = np.isin(np.arange(width), samples.roles.sensing + samples.roles.climate)
    level = least_squares(design[:, :width] * used_inputs, (truth - truth.mean()) / spread, ridge=0.01)
    drift, last = _drift_terms(samples.times_s)
    spans = drift * level(design[:, :width])[:, None]
    design = np.hstack([design, drift, spans, np.ones((len(truth), 1))])

    age = (samples.times_s[-1] - samples.times_s) / (np.ptp(samples.times_s) or 1.0)
    step_s = float(np.median(np.diff(samples.times_s)))
    independence = min(1.0, max(step_s / _CORRELATED_S, _FEWEST_INDEPENDENT / len(truth)))
    shift = max(0.0, -float(truth.min())) + 0.3 * spread
    weights, offsets, errors = [], [], []
    for prior in CANDIDATES.values():
        transformed = (truth + shift) ** prior.power
        centre, scale = transformed.mean(), transformed.std() or 1.0
        recency = 0.5 ** (age / prior.half_life)
        variances = np.concatenate([basis.variances(prior), np.full(2 * len(last), prior.drift), [100.0]])
        fitted, error = _robust_ridge(
            design,
            (transformed - centre) / scale,
            variances,
            recency / recency.mean() * independence * prior.data_weight,
        )
        fixed, zero, span, constant = np.split(scale * fitted, [-2 * len(last) - 1, -len(last) - 1, -1])
        fixed[:width] += (span @ last) * level.weights
        weights.append(fixed)
        offsets.append(centre + constant[0] + zero @ last + (span @ last) * level.offset)
        errors.append(scale * error)
    exponents = np.array([1 / prior.power for prior in CANDIDATES.values()])
    return (
        basis,
        Affine(np.array(weights).T, np.array(offsets)),
        InverseTransform(exponents, np.array(errors), shift),
    )


def _drift_terms(times_s: Floats) -> tuple[Floats, Floats]:
    """Terms whose ridge is an Ornstein-Uhlenbeck process in time, and their values at the end."""
    days = (times_s - times_s[0]) / DAY_S
    knots = np.linspace(0, max(days[-1], 1e-3), int(np.clip(days[-1] + 1, 2, _KNOTS)))
    root = np.linalg.cholesky(np.exp(-np.abs(knots[:, None] - knots) / _DRIFT_DAYS))
    return np.maximum(0, 1 - np.abs(days[:, None] - knots) / knots[1]) @ root, root[-1]


def _robust_ridge(design: Floats, truth: Floats, variances: Floats, weights: Floats) -> tuple[Floats, float]:
    """Coefficients and the RMS residual. Each pass takes the noise and Huber's weights from the last."""
    used = variances > 0
    design = design[:, used] * np.sqrt(variances[used])
    noise, robust = 0.02, np.ones(len(truth))
    for _ in range(3):
        root = np.sqrt(weights * robust / noise)
        weighted = design * root[:, None]
        solved = np.linalg.solve(weighted.T @ weighted + np.eye(used.sum()), weighted.T @ (root * truth))
        sizes = np.abs(truth - design @ solved) + 1e-12
        noise = max(float(np.mean(sizes**2)), 1e-8)
        robust = np.minimum(1, _HUBER * 1.4826 * np.median(sizes) / sizes)
    coefficients = np.zeros(len(variances))
    coefficients[used] = solved * np.sqrt(variances[used])
    return coefficients, noise**0.5
