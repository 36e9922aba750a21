"""The `auto` method: a linear model, boosted trees and neural networks, blended by their later errors.

Neighbouring horizons share their models and give the horizon as an input, so the cost of training hardly
grows with their number.
"""

import os
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from itertools import product

import numpy as np
from threadpoolctl import threadpool_limits

from vocsense_analysis.forecast.features import Features
from vocsense_analysis.forecast.history import Array
from vocsense_training.forecast.ensemble import MEMBERS, Ensemble, ModelSize
from vocsense_training.forecast.examples import Advance, Examples, shares
from vocsense_training.onnx_graph import OnnxGraph

BANDS = (1, 4, 11, 24, 72)  # the longest horizon of each
_PRIOR = np.array([0.1, 0.45, 0.45])
_BLANKED = 0.03  # share of rows that lose each source of inputs, as happens in a live network
_WORKERS = 2  # each holds a copy of its band's rows

# Rows for each band, then the effort of the trial and of the final fit.
FULL = 320_000, ModelSize(70, 1500, ((128, 64),)), ModelSize(240, 4500, ((128, 64), (192, 96, 48)))
QUICK = 8000, ModelSize(8, 60, ((32, 16),)), ModelSize(24, 150, ((32, 16),))
_TRIAL_WEIGHT = 0.2  # of the trial's models in the final blend


class Band:
    """The rows and the models of some neighbouring horizons."""

    def __init__(self, columns: Array, horizons: Array, most: int) -> None:
        self.columns, self.horizons = columns, horizons
        self.weights = _PRIOR
        self.ensembles: list[Ensemble] = []
        self._most = most
        self._stores: list[Array] = []
        self._count = 0

    def add(self, *columns: Array) -> None:
        """Rows, their change, their base and their origin; in order of origin."""
        # One allocation, whose unused end is never touched: joining parts would take twice the memory.
        self._stores = self._stores or [np.empty((self._most, *c.shape[1:]), c.dtype) for c in columns]
        taken = min(len(columns[0]), self._most - self._count)
        for store, column in zip(self._stores, columns, strict=True):
            store[self._count : self._count + taken] = column[:taken]
        self._count += taken

    def fit(self, last: int, size: ModelSize, advance: Advance) -> None:
        rows, change, base, origin = (store[: self._count] for store in self._stores)
        if self.ensembles:
            self._stores = []
            seen = slice(None)
        else:
            seen = slice(np.searchsorted(origin, last - self.horizons[-1], "right"))
        horizon = float(self.horizons.mean())
        self.ensembles.append(Ensemble(rows[seen], change[seen], base[seen], horizon, size, advance))
        if len(unseen := np.flatnonzero(origin > last)):
            unseen = unseen[:: len(unseen) // 20_000 + 1]
            self._blend(rows[unseen], change[unseen], base[unseen])

    def _blend(self, rows: Array, change: Array, base: Array) -> None:
        """Halfway from the usual blend to the best one for these hours, which are of one season only."""
        medians = self.ensembles[0].members(rows)[..., 0]
        tenths = np.array([w for w in product(range(11), repeat=len(MEMBERS)) if sum(w) == 10]) / 10
        errors = np.exp(base + tenths @ medians) - np.exp(base + change)
        self.weights = (tenths[np.abs(errors).mean(axis=1).argmin()] + _PRIOR) / 2

    def _factors(self) -> list[tuple[Ensemble, Array]]:
        factors = np.column_stack([self.weights, np.ones((len(MEMBERS), 2))])
        parts = [1.0] if len(self.ensembles) == 1 else [_TRIAL_WEIGHT, 1 - _TRIAL_WEIGHT]
        return [(ensemble, part * factors) for ensemble, part in zip(self.ensembles, parts, strict=True)]

    def predict(self, rows: Array) -> Array:
        return np.sum([np.einsum("mro,mo->ro", e.members(rows), f) for e, f in self._factors()], axis=0)

    def export(self, graph: OnnxGraph, rows: str) -> str:
        return graph.op("Sum", *(e.export(graph, rows, factors) for e, factors in self._factors()))


class Auto:
    def __init__(self, examples: Examples, quick: bool) -> None:
        self._examples = examples
        rows, *self._sizes = QUICK if quick else FULL
        rows = min(rows, 3 * examples.count)  # more horizons from the same origin say little that is new
        horizons = np.array(examples.recipe.horizons)
        band = np.searchsorted(BANDS, horizons)
        self._bands = [
            Band(np.flatnonzero(band == b), horizons[band == b], 2 * rows) for b in np.unique(band)
        ]
        self._names: list[str] = []
        self.importance: dict[str, float] = {}
        self.details: dict[str, str] = {}
        self._draw(rows)

    def _draw(self, count: int) -> None:
        random = np.random.default_rng(0)
        for origins in self._examples.origins():
            features, change = Features(origins, self._examples.weather), self._examples.change(origins)
            self._names = features.names
            for band in self._bands:
                wanted = change[..., band.columns].astype(np.float32)
                drawn = random.random(wanted.shape) < count / (self._examples.count * len(band.columns))
                origin, station, column = np.nonzero(drawn & ~np.isnan(wanted))
                rows = features.rows(origin, station, band.horizons[column])
                self._blank(rows, random)
                base = origins.base[origin, station].astype(np.float32)
                band.add(rows, wanted[origin, station, column], base, origins.hours[origin])

    def _blank(self, rows: Array, random: np.random.Generator) -> None:
        sources = np.array([name.partition(":")[0] for name in self._names])
        context = ~np.isin(sources, ["own", "climate", "clock", "place", "neighbours", "forecast"])
        for lost in (context, sources == "neighbours", sources == "forecast"):
            rows[np.ix_(random.random(len(rows)) < _BLANKED, lost)] = np.nan

    def fit(self, last: int, advance: Advance) -> None:
        size, stop = self._sizes[len(self._bands[0].ensembles)], threading.Event()

        def step(share: float) -> None:
            if stop.is_set():
                raise CancelledError
            advance(share / len(self._bands))

        with threadpool_limits(1), ThreadPoolExecutor(min(_WORKERS, os.cpu_count() or 1)) as pool:
            try:
                list(pool.map(lambda band: band.fit(last, size, step), self._bands))
            finally:
                stop.set()  # or Ctrl-C would wait for the workers to finish
        gains = np.sum([band.ensembles[-1].gains() for band in self._bands], axis=0)
        self.importance = shares(self._names, gains)
        for band in self._bands:
            span = "-".join(map(str, sorted({band.horizons[0], band.horizons[-1]})))
            blend = zip(MEMBERS, band.weights, strict=True)
            self.details[f"Blend at {span} h"] = ", ".join(f"{name} {share:.2f}" for name, share in blend)

    def predict(self, feed: dict[str, Array]) -> Array:
        rows = feed["rows"]
        parts = [band.predict(rows[:, band.columns].reshape(-1, rows.shape[2])) for band in self._bands]
        return np.concatenate([part.reshape(len(rows), -1, 3) for part in parts], axis=1)

    def export(self, graph: OnnxGraph) -> str:
        width, parts = len(self._names), []
        rows = graph.input("rows", ["forecasts", len(self._examples.recipe.horizons), width], np.float32)
        for band in self._bands:
            flat = graph.op("Reshape", graph.op("Gather", rows, band.columns, axis=1), [-1, width])
            parts.append(graph.op("Reshape", band.export(graph, flat), [-1, len(band.columns), 3]))
        return graph.op("Concat", *parts, axis=1)
