"""How well a source at any place would explain the boxes' rises.

The fit is by least squares on square roots, so that one strong passage does not outweigh the rest. It depends
on a box's rows only through two sums for each distance and bearing. Those are tabled once, and then a place
costs one look-up for each box, however long the leak has lasted.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from vocsense_analysis.leaks import dispersion
from vocsense_analysis.leaks.dispersion import DISTANCES, Paths
from vocsense_analysis.sources.series import Floats

type Singles = NDArray[np.float32]

TURNS = np.arange(-24, 25, 4.0)  # degrees between the vanes and the plume
SPREADS = np.array([0.6, 0.95, 1.5, 2.3, 3.5])  # times the model's width
_BIN = 2
_BEARINGS = np.arange(360, 0, -_BIN, dtype=np.float32)  # falling, so that a rising turn is a slice
_FINER = 3  # steps between two of the model's distances


@dataclass(frozen=True, slots=True)
class Scores:
    """For each place, height, spread and turn."""

    explained: Singles  # share of the sum of squares
    exposure: Singles  # what 1 kg/h would have given the boxes in all, in µg/m³


class Footprints:
    """`gas` is in µg/m³, with times down and boxes across. `weights` are 0 where a row is not to count."""

    def __init__(self, paths: Paths, gas: Floats, weights: Floats, points: Floats, heights: Floats) -> None:
        self._points, self._heights = points, heights
        self._total = float((weights * gas).sum())
        # The heights' part is left out of the tables, and taken at the plume's usual depth.
        counted = np.isfinite(paths.depth) * ((weights * gas).sum(axis=1, keepdims=True) ** 0.5 + 1e-9)
        logs = (counted * np.log(np.nan_to_num(paths.depth, nan=1))).sum(axis=0)
        self._log_depth = np.maximum.accumulate(logs / np.maximum(counted.sum(axis=0), 1e-30))
        sums = _sums(paths, np.exp(self._log_depth), weights * np.sqrt(gas), weights)
        knots = np.arange(len(DISTANCES))
        shares = np.maximum(1 - np.abs(np.arange(knots[-1] * _FINER + 1)[:, None] / _FINER - knots), 0)
        fine = shares.astype(np.float32) @ sums.reshape(*sums.shape[:3], -1)
        reach, stride = int(TURNS[-1] / _BIN), int((TURNS[1] - TURNS[0]) / _BIN)
        fine = fine.reshape(*fine.shape[:3], len(SPREADS), -1)
        ring = np.concatenate([fine[..., -reach:], fine, fine[..., :reach]], axis=-1)
        self._tables = sliding_window_view(ring, 2 * reach + 1, axis=-1)[..., ::stride].swapaxes(3, 4)

    def score(self, places: Floats, heights: Floats) -> Scores:
        """`heights` has a row for each place."""
        metres, bearing = dispersion.polar(places[:, None] - self._points)
        knot = dispersion.knot_of(metres)
        cells = np.rint(knot * _FINER).astype(int), np.rint(-bearing / _BIN).astype(int) % len(_BEARINGS)
        boxes = np.arange(len(self._points))
        crossed, squared = (table[boxes, *cells].reshape(*metres.shape, -1) for table in self._tables)
        depth = np.exp(np.interp(knot, range(len(DISTANCES)), self._log_depth))
        layer = dispersion.vertical(depth[:, None], heights[..., None], self._heights)
        reach = np.maximum(dispersion.UG_S * layer / metres[:, None], 1e-9).astype(np.float32)
        fitted, exposure = np.sqrt(reach) @ crossed, reach @ squared + np.float32(1e-6)
        shape = (*heights.shape, len(SPREADS), len(TURNS))
        return Scores(
            (fitted / np.float32(self._total) * fitted / exposure).reshape(shape), exposure.reshape(shape)
        )


def _sums(paths: Paths, usual_depth: Floats, roots: Floats, weights: Floats) -> Singles:
    """Of the model's root times the readings', and of the model: by box, distance, spread and bearing."""
    width = np.nan_to_num(paths.width, nan=1).astype(np.float32)[..., None]
    thinning = np.nan_to_num(usual_depth / paths.depth / paths.speed).astype(np.float32)[..., None]
    off_axis = dispersion.turned(_BEARINGS - np.nan_to_num(paths.bearing).astype(np.float32)[..., None])
    sums = np.empty((2, roots.shape[1], len(DISTANCES), len(SPREADS), len(_BEARINGS)), np.float32)
    for at, spread in enumerate(SPREADS.tolist()):
        thinned = thinning / dispersion.deepening(spread, DISTANCES).astype(np.float32)[:, None]
        model = (dispersion.crosswind(off_axis, width * spread) * thinned).reshape(len(roots), -1)
        for part, left, right in ((0, roots, np.sqrt(model)), (1, weights, model)):
            sums[part, :, :, at] = (left.T.astype(np.float32) @ right).reshape(sums[0, :, :, 0].shape)
    return sums
