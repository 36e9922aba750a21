"""Corrects a calibrator's drift from a reference that keeps arriving. No I/O.

A Kalman filter holds a small linear correction to the model's value. Its coefficients are slow random walks,
and the zero and span also have a part that decays within days. Sensor rows wait in 15-minute buckets for
their reference. The filter updates at the start of each UTC day, from the intervals that ended before it, so
a value never depends on its own day's reference.
"""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from itertools import pairwise

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from vocsense_core.calibrator import Calibrator, CalibratorCard, Flags
from vocsense_core.errors import VocsenseError
from vocsense_core.formats import decode_stored
from vocsense_core.terms import Floats
from vocsense_core.times import DAY_S, HOUR_S

FORMAT = 1
WAIT_DAYS = 31  # how late a reference row may come and still count

_BUCKET_S = 900.0  # every zone is a whole number of these from UTC
_SLOW_DAYS, _FAST_DAYS = 200.0, 4.0
_NOISE_S = 3 * HOUR_S  # a mean over this long has the model's own error
_LINGER_S, _LINGERS = 8 * HOUR_S, 0.7  # the latest residual decays over this long, from this share
_HUBER = 1.5
_MEMORY_DAYS = 20.0  # of the errors that set the uncertainty
_COVERAGE = 2.4  # the errors have longer tails than a Gaussian
_REACH = 6.0  # standard deviations; a leak must not multiply the correction without bound

# Columns of a bucket, which holds sums, and of a reference interval.
_START, _COUNT, _VALUE, _ISSUED, _WIDTH, _BASIS = range(6)
_END, _SUM = 2, 3


@dataclass
class _Filter:
    """Errors are in units of the model's RMSE."""

    mean: Floats
    covariance: Floats
    buckets: Floats  # sensor rows that wait for their reference
    references: Floats = field(default_factory=lambda: np.empty((0, 4)))
    day: Floats = field(default_factory=lambda: np.array(-np.inf))  # of the newest row
    learnt: Floats = field(default_factory=lambda: np.array(-np.inf))  # the day that `mean` describes
    last_error: Floats = field(default_factory=lambda: np.zeros(2))  # its time, and its size
    misses: Floats = field(default_factory=lambda: np.zeros(2))  # days seen, and their squared errors


class _Snapshot(msgspec.Struct, kw_only=True):
    """The stored format. Each array is its shape and its little-endian float64 bytes."""

    format: int = 1
    model: str
    run: bytes
    arrays: dict[str, tuple[list[int], bytes]]
    gain: float | None = None  # from the model's unit to that of the buckets and references


# The keys of `_Snapshot.arrays`, in the order of `_Filter`'s fields.
_ARRAY_KEYS = ("mean", "covariance", "buckets", "references", "day", "learnt", "last_error", "misses")


class DriftTracker:
    """A calibrator's run with drift correction. A `state` from another model is ignored."""

    def __init__(
        self,
        calibrator: Calibrator,
        units: Mapping[str, str] | None = None,
        unit: str | None = None,
        state: bytes | None = None,
    ) -> None:
        self._id, self._card = calibrator.id, calibrator.card
        saved = _read(state, self._id)
        self._run = calibrator.start(units, unit, saved.run if saved else None)
        self._scale = (
            max(self._card.scores["model"].rmse, 1e-3 * self._card.reference.spread) * self._run.gain
        )
        size = _basis(self._card, np.empty(0), np.empty((0, _term_count(self._card)))).shape[1]
        self._fading_days = np.append(np.full(size - 2, _SLOW_DAYS), [_FAST_DAYS] * 2)
        self._filter = _Filter(np.zeros(size), np.eye(size), np.empty((0, _BASIS + size)))
        if saved:
            arrays = (saved.arrays[key] for key in _ARRAY_KEYS)
            self._filter = _Filter(
                *(np.frombuffer(data, "<f8").reshape(shape).copy() for shape, data in arrays)
            )
            change = self._run.gain / (saved.gain or self._run.gain)  # as when the box is set to another gas
            self._filter.buckets[:, _VALUE:_BASIS] *= change
            self._filter.references[:, _SUM] *= change

    def snapshot(self) -> bytes:
        arrays = zip(_ARRAY_KEYS, (np.asarray(array, "<f8") for array in astuple(self._filter)), strict=True)
        packed = {key: (list(array.shape), array.tobytes()) for key, array in arrays}
        saved = _Snapshot(
            format=FORMAT, model=self._id, run=self._run.snapshot(), arrays=packed, gain=self._run.gain
        )
        return msgspec.msgpack.encode(saved)

    def add_reference(self, times_s: ArrayLike, values: ArrayLike, interval_s: float) -> None:
        """Means over `interval_s` from each time, in the tracker's unit. Late and repeated rows are fine."""
        times, truth = np.array(times_s, np.float64, ndmin=1), np.array(values, np.float64, ndmin=1)
        times, truth = times[np.isfinite(truth)], truth[np.isfinite(truth)]
        clock = self._card.clock
        span, phase = (
            (clock.interval_s, clock.phase_s) if clock and clock.interval_s > _BUCKET_S else (_BUCKET_S, 0)
        )
        if interval_s < span:
            starts = (times - phase) // span * span + phase
        else:
            starts, span = np.round(times / _BUCKET_S) * _BUCKET_S, interval_s
        rows = np.column_stack([starts, np.ones(len(times)), starts + span, truth])
        self._filter.references = _pooled(np.vstack([self._filter.references, rows]))

    def apply(self, times_s: ArrayLike, columns: Mapping[str, ArrayLike]) -> tuple[Floats, Floats, Flags]:
        """As a run's `apply`. Give each row once, in time order."""
        times = np.array(times_s, np.float64, ndmin=1)
        value, width, flags, terms = self._run.apply_with_terms(times, columns)
        if not len(times):
            return value, width, flags
        basis = _basis(self._card, value / self._run.gain, terms)
        issued, uncertainty = value.copy(), width.copy()
        floor = min(0.0, self._card.reference.low * self._run.gain)
        days, state = times // DAY_S, self._filter
        for rows in (slice(*cut) for cut in pairwise([0, *(np.flatnonzero(np.diff(days)) + 1), len(days)])):
            if days[rows.start] > state.day:
                self._open_day(days[rows.start])
            stale_days = state.day - state.learnt
            mean = state.mean * np.exp(-stale_days / self._fading_days)
            seen_days, misses = state.misses * np.exp(-stale_days / _MEMORY_DAYS)
            lingering = _LINGERS * np.exp(-np.abs(times[rows] - state.last_error[0]) / _LINGER_S)
            issued[rows] += self._scale * (basis[rows] @ mean + lingering * state.last_error[1])
            issued[rows] = np.maximum(issued[rows], np.minimum(floor, value[rows]))
            # The model's own width counts as one day, and so returns when the reference stops.
            uncertainty[rows] *= np.sqrt((_COVERAGE**2 * misses + 1) / (seen_days + 1))
            starts = times[rows] // _BUCKET_S * _BUCKET_S
            seen = np.column_stack(
                [starts, np.ones(len(starts)), value[rows], issued[rows], width[rows], basis[rows]]
            )
            if len(seen := seen[np.isfinite(value[rows])]):
                older = state.buckets[:, _START] < starts[0]
                state.buckets = np.vstack(
                    [state.buckets[older], _pooled(np.vstack([state.buckets[~older], seen]))]
                )
        return issued, uncertainty, flags

    def _open_day(self, day: float) -> None:
        """Update from all finished intervals, a day at a time, so that late rows decay by their age."""
        state = self._filter
        state.day = np.array(day)
        pairs = self._take_pairs(day * DAY_S)
        days = np.ceil(pairs[0] / DAY_S)
        for ended in np.unique(days):
            passed = max(float(ended - state.learnt), 0)
            kept = np.exp(-passed / self._fading_days)
            state.mean *= kept
            state.covariance = state.covariance * np.outer(kept, kept) + np.diag(1 - kept**2)
            state.misses *= np.exp(-passed / _MEMORY_DAYS)
            state.learnt = np.maximum(state.learnt, ended)
            self._learn(*(part[days == ended] for part in pairs))

    def _learn(self, ends: Floats, spans_s: Floats, truth: Floats, means: Floats) -> None:
        state = self._filter
        basis, errors = means[:, _BASIS:], (truth - means[:, _VALUE]) / self._scale
        precision = np.minimum(spans_s, _NOISE_S) / _NOISE_S
        before, prior, weights = state.mean, np.linalg.inv(state.covariance), precision
        for _ in range(3):
            weighted = basis.T * weights
            information = prior + weighted @ basis
            state.mean = before + np.linalg.solve(information, weighted @ (errors - basis @ before))
            left = errors - basis @ state.mean
            # A reference's own span checks, left in its file, must not pull the correction with them.
            weights = precision * np.minimum(1, _HUBER / (np.abs(left) + 1e-12))
        state.covariance = np.linalg.inv(information)
        if ends[-1] > state.last_error[0]:
            recent = np.exp((ends - ends[-1]) / 2500)
            last = np.clip(left @ recent / recent.sum(), -3, 3)
            state.last_error = np.array([ends[-1] - spans_s[-1], last])
        misses = np.minimum(((truth - means[:, _ISSUED]) / means[:, _WIDTH]) ** 2, 4)
        state.misses += np.array([spans_s.sum(), spans_s @ misses]) / DAY_S

    def _take_pairs(self, now_s: float) -> tuple[Floats, Floats, Floats, Floats]:
        """For reference intervals that are over: their ends, lengths and values, and the sensor's means."""
        state = self._filter
        ends = state.references[:, _END] / state.references[:, _COUNT]
        over, ends, state.references = (
            state.references[ends <= now_s],
            ends[ends <= now_s],
            state.references[ends > now_s],
        )
        first, stop = np.searchsorted(state.buckets[:, _START], [over[:, _START], ends])
        matched = np.flatnonzero(stop > first)
        waiting = state.buckets[:, _START] >= now_s - WAIT_DAYS * DAY_S
        sums = np.zeros((len(matched), state.buckets.shape[1]))
        for row, i in enumerate(matched):
            sums[row], waiting[first[i] : stop[i]] = state.buckets[first[i] : stop[i]].sum(axis=0), False
        state.buckets, over, ends = state.buckets[waiting], over[matched], ends[matched]
        return ends, ends - over[:, _START], over[:, _SUM] / over[:, _COUNT], sums / sums[:, [_COUNT]]


def _pooled(rows: Floats) -> Floats:
    """One row for each start, in order, with the other columns summed."""
    if not len(rows):
        return rows
    rows = rows[np.argsort(rows[:, _START], kind="stable")]
    starts, first = np.unique(rows[:, _START], return_index=True)
    return np.column_stack([starts, np.add.reduceat(rows[:, 1:], first)])


def _term_count(card: CalibratorCard) -> int:
    clock = card.clock
    return len(card.inputs) * (1 + len(clock.memories_s)) + 2 * clock.harmonics if clock else len(card.inputs)


def _basis(card: CalibratorCard, value: Floats, terms: Floats) -> Floats:
    """The correction's terms, each scaled by its prior deviation. The last two decay quickly."""
    width, harmonics = len(card.inputs), card.clock.harmonics if card.clock else 0
    centre, spread = np.array([(i.centre, i.spread or np.inf) for i in card.inputs]).T
    split = terms.shape[1] - 2 * harmonics
    blocks = (terms[:, :split].reshape(len(terms), split // width, width) - centre) / spread
    inputs, *memories = blocks.clip(-_REACH, _REACH).swapaxes(0, 1)
    level = ((value - card.reference.centre) / card.reference.spread)[:, None]
    near, one = level.clip(-_REACH, _REACH), np.ones((len(value), 1))
    climate = inputs[:, [i.name in ("temperature", "humidity") for i in card.inputs]]
    daily = terms[:, split:]
    parts = [
        (20.0, one),
        (10.0, near),
        (0.6, inputs),
        *((0.03, memory - inputs) for memory in memories),
        (0.07, daily),
        (0.05, np.hstack([near * climate, near**2 / 2, climate**2 / 2, near * daily[:, :: harmonics or 1]])),
        (0.5, one),
        (0.3, near),
    ]
    return np.hstack([np.sqrt(variance) * columns for variance, columns in parts])


def _read(state: bytes | None, model: str) -> _Snapshot | None:
    if not state:
        return None
    try:
        saved = decode_stored(msgspec.msgpack.decode, state, _Snapshot, FORMAT, "The drift state")
    except msgspec.DecodeError as error:
        raise VocsenseError(f"The drift state is damaged: {error}.") from error
    return saved if saved.model == model else None
