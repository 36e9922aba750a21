"""A graph U-Net (Gao and Ji) that generates the coming hours from the last day, and its discriminator.

Pooling keeps the better-scoring half of the stations by rank and mask, so one model fits any number of them.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from vocsense_analysis.forecast.history import Array
from vocsense_analysis.forecast.inputs import recent_window
from vocsense_training.forecast.examples import Advance, Examples
from vocsense_training.forecast.gcn_mlr import with_even_spread
from vocsense_training.onnx_graph import OPSETS, OnnxGraph

WIDTH, DEPTH, NOISE = 48, 2, 4
ADVERSARIAL = 0.01  # the weight of the discriminator's loss, against the absolute error's
_STEPS, _BATCH_NODES, _MOST_NODES = 2400, 384, 600_000

Tensor = Any
Weights = dict[str, Any]


def convolve(layer: Weights, nodes: Tensor, adjacency: Tensor, mask: Tensor) -> Tensor:
    """With a weight of its own for a node itself, without which close stations blur into one."""
    scale = mask / jnp.sqrt(jnp.maximum(adjacency @ mask, 1e-6))
    spread = scale * (adjacency @ (scale * nodes))
    return mask * jax.nn.relu(nodes @ layer["own"] + spread @ layer["near"] + layer["bias"])


def pool(direction: Tensor, nodes: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Top-k by projection score, gated by it so that the projection can learn."""
    score = nodes @ (direction / jnp.linalg.norm(direction))
    beaten_by = jnp.where(jnp.swapaxes(score, 1, 2) > score, 1.0, 0.0) @ mask
    kept = mask * jnp.where(beaten_by < jnp.sum(mask, axis=1, keepdims=True) / 2, 1.0, 0.0)
    return nodes * jax.nn.sigmoid(score) * kept, kept


def generate(
    weights: Weights, window: Tensor, present: Tensor, adjacency: Tensor, noise: Tensor = None
) -> Tensor:
    """[origins, stations, horizons]. Without noise it gives the centre of what it would generate."""
    mask = present[..., None]
    start = window @ weights["embed"] + (0 if noise is None else noise @ weights["noise"])
    nodes, skips = convolve(weights["first"], start, adjacency, mask), []
    for level in range(DEPTH):
        skips.append((nodes, adjacency, mask))
        nodes, mask = pool(weights[f"pool{level}"], nodes, mask)
        adjacency = jnp.sqrt(adjacency)  # a wider kernel keeps the thinner graph connected
        nodes = convolve(weights[f"down{level}"], nodes, adjacency, mask)
    for level in reversed(range(DEPTH)):
        skip, adjacency, mask = skips[level]
        nodes = skip + convolve(weights[f"up{level}"], nodes + skip, adjacency, mask)
    return nodes @ weights["out"] + window @ weights["direct"]


def discriminate(weights: Weights, window: Tensor, change: Tensor, mask: Tensor, adjacency: Tensor) -> Tensor:
    """The log odds, for each origin, that `change` is what really followed."""
    nodes = convolve(weights["first"], jnp.concatenate([window, change], axis=-1), adjacency, mask)
    nodes = convolve(weights["second"], nodes, adjacency, mask)
    return (nodes @ weights["out"]).sum(axis=(1, 2)) / jnp.maximum(mask.sum(axis=(1, 2)), 1)


def initial_weights(inputs: int, horizons: int) -> tuple[Weights, Weights]:
    random = np.random.default_rng(0)

    def matrix(rows: int, columns: int, gain: float = 1.0) -> Array:
        return random.normal(0, gain * rows**-0.5, (rows, columns)).astype(np.float32)

    def layer(rows: int, columns: int) -> Weights:
        return {"own": matrix(rows, columns), "near": matrix(rows, columns), "bias": matrix(1, columns, 0)}

    generator: Weights = {
        "embed": matrix(inputs, WIDTH),
        "noise": matrix(NOISE, WIDTH, 0.05),
        "first": layer(WIDTH, WIDTH),
        "out": matrix(WIDTH, horizons, 0.02),
        "direct": matrix(inputs, horizons, 0),
    }
    for level in range(DEPTH):
        generator[f"pool{level}"] = matrix(WIDTH, 1)
        generator |= {f"{way}{level}": layer(WIDTH, WIDTH) for way in ("down", "up")}
    return generator, {"first": layer(inputs + horizons, 16), "second": layer(16, 16), "out": matrix(16, 1)}


def _step(optimiser: Any, adjacency: Tensor, state: Tensor, batch: Tensor) -> Tensor:
    (generator, critic), moments = state
    window, present, change, noise = batch
    known, mask = ~jnp.isnan(change), present[..., None]
    real = jnp.where(known, change, 0)
    weight = known * jnp.exp(0.5 * jnp.clip(window[..., :1], -3, 3))

    def generator_loss(weights: Weights) -> tuple[Tensor, Tensor]:
        fake = known * generate(weights, window, present, adjacency, noise)
        error = (weight * jnp.abs(fake - real)).sum() / jnp.maximum(weight.sum(), 1e-6)
        adversarial = jax.nn.softplus(-discriminate(critic, window, fake, mask, adjacency)).mean()
        return error * (1 + ADVERSARIAL * adversarial), fake

    def critic_loss(weights: Weights, fake: Tensor) -> Tensor:
        on_real, on_fake = (discriminate(weights, window, c, mask, adjacency) for c in (real, fake))
        return (jax.nn.softplus(-on_real) + jax.nn.softplus(on_fake)).mean()

    slope, fake = jax.grad(generator_loss, has_aux=True)(generator)
    updates, moments = optimiser.update((slope, jax.grad(critic_loss)(critic, fake)), moments, state[0])
    return optax.apply_updates(state[0], updates), moments


class GraphUnet:
    def __init__(self, examples: Examples, quick: bool) -> None:
        self._horizons = np.array(examples.recipe.horizons)
        self._random = np.random.default_rng(0)
        used, parts = np.isfinite(examples.observed).any(axis=0), []
        for origins in examples.origins():
            kept = origins.live.any(axis=1) & (
                self._random.random(len(origins.hours)) < _MOST_NODES / examples.count
            )
            arrays = recent_window(origins), origins.live, examples.change(origins)
            parts.append((*(a[kept][:, used].astype(np.float32) for a in arrays), origins.hours[kept]))
        self._window, self._present, self._change, self._hours = map(np.concatenate, zip(*parts, strict=True))
        self._weights = initial_weights(self._window.shape[-1], len(self._horizons))
        self._batch = int(np.clip(_BATCH_NODES // used.sum(), 4, 64))
        self._steps = int(np.clip(10 * len(self._hours) // self._batch, 200, 200 if quick else _STEPS))
        rate = optax.warmup_cosine_decay_schedule(0, 3e-3, self._steps // 20, self._steps)
        self._optimiser = optax.adamw(rate, weight_decay=0.3)
        adjacency = origins.neighbours.adjacency[np.ix_(used, used)].astype(np.float32)
        self._step = jax.jit(partial(_step, self._optimiser, adjacency))
        self.importance: dict[str, float] = {}
        self.details = {"Graph U-Net": f"{DEPTH} poolings, {WIDTH} channels, {2 * self._steps} steps"}

    def fit(self, last: int, advance: Advance) -> None:
        """The second fit goes on from the first."""
        state = self._weights, self._optimiser.init(self._weights)
        for chosen in self._random.integers((self._hours < last).sum(), size=(self._steps, self._batch)):
            seen = self._hours[chosen, None, None] + self._horizons <= last
            noise = self._random.standard_normal((*self._present[chosen].shape, NOISE), np.float32)
            change = np.where(seen, self._change[chosen], np.nan)
            state = self._step(state, (self._window[chosen], self._present[chosen], change, noise))
            advance(1 / self._steps)
        self._weights = jax.device_get(state[0])

    def predict(self, feed: dict[str, Array]) -> Array:
        change = np.asarray(jax.jit(generate)(self._weights[0], **feed))[feed["present"] > 0]
        return np.stack([change, np.ones_like(change), np.ones_like(change)], axis=-1)

    def export(self, graph: OnnxGraph) -> str:
        from jax2onnx import to_onnx

        shapes = {
            "window": ("origins", "stations", self._window.shape[-1]),
            "present": ("origins", "stations"),
            "adjacency": ("stations", "stations"),
        }
        model = to_onnx(partial(generate, self._weights[0]), list(shapes.values()), opset=OPSETS[""])
        inputs = [graph.input(name, shape, np.float32) for name, shape in shapes.items()]
        every = graph.op("Reshape", graph.embed(model, *inputs)[0], [-1, len(self._horizons)])
        live = graph.cast(graph.op("Reshape", "present", [-1]), bool)
        return with_even_spread(graph, graph.op("Compress", every, live, axis=0))
