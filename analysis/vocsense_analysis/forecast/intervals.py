"""Intervals that adapt to recent errors, and the chance of passing a level.

A forecast's distribution is its quantiles at `PROBABILITIES`. The tracker widens an interval after it has
missed more often than it should, and narrows it otherwise (adaptive conformal inference, Gibbs and Candès),
so that in the long run each holds its share whatever the season does. The highest tenth of forecasts, the
ones that people act on, get a correction of their own.
"""

import zlib
from collections.abc import Callable, Sequence
from typing import Self

import msgspec
import numpy as np
from scipy.special import ndtr, ndtri

from vocsense_analysis.forecast.history import Array
from vocsense_core.errors import VocsenseError
from vocsense_core.formats import decode_stored

COVERAGES = (50, 80, 90, 95, 99)  # per cent
_MISSES = 1 - np.array(COVERAGES) / 100
PROBABILITIES = np.concatenate([_MISSES[::-1] / 2, [0.5], 1 - _MISSES / 2])
MEDIAN = len(COVERAGES)

FORMAT = 1
_WATCHED = 32  # stations whose misses are counted at each origin, taken in turn: bounds the state
_STEP = 0.015 * np.sqrt(0.1 / _MISSES)  # in log width, for an hour in which every station misses
_HIGH_STEP = 5 * _STEP
_HIGH_SHARE, _THRESHOLD_STEP = 0.1, 0.01
_WIDEST = 3.0
_EARLY_BOOST, _EARLY_HOURS = 6, 72  # a new model's spread is a first guess, so its first steps are longer


def bounds(quantiles: Array, coverage: int) -> tuple[Array, Array]:
    step = COVERAGES.index(coverage) + 1
    return quantiles[..., MEDIAN - step], quantiles[..., MEDIAN + step]


def exceedance(quantiles: Array, level: float, offset: float) -> Array:
    """The chance of a value above `level`: log-normal between each pair of quantiles, and past the last."""
    if level < 0:
        return np.where(np.isnan(quantiles[..., 0]), np.nan, 1.0)
    upper = np.clip((quantiles <= level).sum(axis=-1, keepdims=True), 1, len(PROBABILITIES) - 1)
    low, high = (np.log(np.take_along_axis(quantiles, i, axis=-1) + offset) for i in (upper - 1, upper))
    share = (np.log(level + offset) - low) / np.maximum(high - low, 1e-9)
    normal = ndtri(PROBABILITIES)
    return ndtr(-(normal[upper - 1] + share * (normal[upper] - normal[upper - 1])))[..., 0]


def station_keys(stations: Sequence[str]) -> Array:
    return np.array([zlib.crc32(name.encode()) for name in stations], np.int64)


class _Saved(msgspec.Struct):
    """The stored format. `arrays` are compressed, and in the order and types of `Tracker._arrays`."""

    format: int = 1
    model: str = ""
    horizons: tuple[int, ...] = ()
    hour: int = 0
    arrays: tuple[bytes, ...] = ()


class Tracker:
    """The adaptive widths of one quantity's intervals. It is reset when the model changes."""

    def __init__(self) -> None:
        self._reset("", (1,))

    def _reset(self, model: str, horizons: tuple[int, ...]) -> None:
        self._model, self._horizons, self._hour = model, horizons, -1
        self._widening = np.zeros(
            (2, len(horizons), len(COVERAGES)), "<f8"
        )  # for all, and added for high ones
        self._hours_learnt = np.zeros(len(horizons), "<f8")
        self._threshold = np.full(len(horizons), np.nan, "<f8")  # above which a forecast is high
        # Forecasts that wait for their hour, in a ring by that hour.
        ring = (max(horizons), len(horizons))
        self._due = np.full(ring, -1, "<i8")
        self._keys = np.full((*ring, _WATCHED), -1, "<i8")
        self._high = np.zeros((*ring, _WATCHED), bool)
        self._issued = np.zeros((*ring, _WATCHED, len(PROBABILITIES)), "<f4")

    def follow(self, model: str, horizons: tuple[int, ...], high_level: float) -> None:
        """`high_level` is a first guess at where the highest tenth of forecasts begins."""
        if (model, horizons) != (self._model, self._horizons):
            self._reset(model, horizons)
        self._threshold[np.isnan(self._threshold)] = high_level

    def learn(self, origin: int, keys: Array, observed: Callable[[int], Array]) -> None:
        """Score what has fallen due by `origin`. `observed(hour)` has a value for each of `keys`."""
        order = np.argsort(keys)
        for hour in np.unique(self._due[(self._due >= 0) & (self._due <= origin)]).tolist():
            slot = hour % len(self._due)
            due = self._due[slot] == hour
            self._due[slot, due] = -1
            station = order[np.searchsorted(keys, self._keys[slot], sorter=order) % len(keys)]
            truth = observed(hour)[station].astype(np.float32)
            scored = due[:, None] & (keys[station] == self._keys[slot]) & ~np.isnan(truth)
            issued, high = self._issued[slot], self._high[slot]
            lower, upper = issued[..., MEDIAN - 1 :: -1], issued[..., MEDIAN + 1 :]
            missed = (truth[..., None] < lower) | (truth[..., None] > upper)
            share = scored / np.maximum(scored.sum(axis=1, keepdims=True), 1)
            pace = 1 + _EARLY_BOOST * _EARLY_HOURS / (_EARLY_HOURS + self._hours_learnt)
            excess_misses = share[..., None] * (missed - _MISSES)
            self._hours_learnt += scored.any(axis=1)
            self._widening[0] += _STEP * pace[:, None] * excess_misses.sum(axis=1)
            self._widening[1] += _HIGH_STEP * (excess_misses * high[..., None]).sum(axis=1)
            self._threshold *= np.exp(_THRESHOLD_STEP * (share * (high - _HIGH_SHARE)).sum(axis=1))
            np.clip(self._widening, -_WIDEST, _WIDEST, out=self._widening)

    def stretch(self, value: Array, reach: Array) -> Array:
        """`reach` is each quantile's distance from the median: [stations, horizons, probabilities]."""
        factor = np.exp(self._widening[0] + (value > self._threshold)[..., None] * self._widening[1])
        below = np.minimum.accumulate(reach[..., MEDIAN - 1 :: -1] * factor, axis=-1)
        above = np.maximum.accumulate(reach[..., MEDIAN + 1 :] * factor, axis=-1)
        return np.concatenate([below[..., ::-1], np.zeros_like(value)[..., None], above], axis=-1)

    def remember(self, origin: int, keys: Array, quantiles: Array) -> None:
        """Keep the forecasts of `origin` until they fall due, in place of any issued for it before."""
        if origin < self._hour:
            return
        self._hour = origin
        live = np.flatnonzero(~np.isnan(quantiles[:, 0, MEDIAN]))
        watched = np.roll(live[np.argsort(keys[live])], -origin * _WATCHED)[:_WATCHED]
        hours = origin + np.array(self._horizons)
        slots, each, count = hours % len(self._due), np.arange(len(hours)), len(watched)
        self._due[slots, each] = hours
        self._keys[slots, each] = -1
        self._keys[slots, each, :count] = keys[watched]
        self._high[slots, each, :count] = (quantiles[watched, :, MEDIAN] > self._threshold).T
        self._issued[slots, each, :count] = quantiles[watched].swapaxes(0, 1)

    def _arrays(self) -> tuple[Array, ...]:
        learnt = self._widening, self._hours_learnt, self._threshold
        return *learnt, self._due, self._keys, self._high, self._issued

    def to_bytes(self) -> bytes:
        arrays = tuple(zlib.compress(array.tobytes(), 1) for array in self._arrays())
        return msgspec.msgpack.encode(_Saved(FORMAT, self._model, self._horizons, self._hour, arrays))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        tracker = cls()
        try:
            saved = decode_stored(msgspec.msgpack.decode, data, _Saved, FORMAT, "The intervals' state")
            tracker._reset(saved.model, saved.horizons)
            tracker._hour = saved.hour
            for array, packed in zip(tracker._arrays(), saved.arrays, strict=True):
                array[...] = np.frombuffer(zlib.decompress(packed), array.dtype).reshape(array.shape)
        except (msgspec.DecodeError, zlib.error, ValueError) as error:
            raise VocsenseError(f"The intervals' state is damaged: {error}.") from error
        return tracker
