"""A trained calibrator: its metadata, whether it fits a box, and running it.

A `Run` converts the inputs to the model's units, builds `terms` (see that module) and calls the graph with
them and `age_days` since training ended. The graph gives `value`, `uncertainty` and `outside`, which is 0
within the training domain and 1 where the value is wholly the physical one.
"""

from collections.abc import Mapping
from itertools import pairwise

import msgspec
import numpy as np
from msgspec import field
from numpy.typing import ArrayLike, NDArray

from vocsense_core.errors import VocsenseError
from vocsense_core.flags import Flag
from vocsense_core.formats import decode_stored
from vocsense_core.models import Card, Model
from vocsense_core.readings import quantity_of
from vocsense_core.terms import Clock, Floats, TermBuilder, TermState
from vocsense_core.times import DAY_S
from vocsense_core.units import conversion, like, split_unit

KIND = "calibrator"
STATE_FORMAT = 1
Flags = NDArray[np.uint32]

_ROWS_A_CALL = 512  # keeps the kernel matrix in the processor's cache


class Input(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    unit: str | None  # None where the training table did not state it
    low: float  # the training domain
    high: float
    centre: float
    spread: float  # standard deviation
    essential: bool = False  # the sensor's own signal: without it there is no value
    effect: float = 0.0  # RMS change of the value when this input has to be guessed


class Score(msgspec.Struct, frozen=True, kw_only=True):
    """Errors on data that the fit had not seen."""

    rmse: float
    mae: float
    r2: float


class CalibratorCard(Card, frozen=True, kw_only=True):
    kind: str = KIND
    method: str
    target: str
    unit: str | None
    inputs: tuple[Input, ...]
    clock: Clock | None = None  # None for a model of single windows
    sampling: dict[str, float | str] = msgspec.field(default_factory=dict)
    serials: dict[str, str] = msgspec.field(
        default_factory=dict
    )  # quantity: serial number of the sensor that was trained
    period: tuple[float, float]  # of the training data, in UTC seconds
    rows: int
    reference: Input  # how the true values were spread
    scores: dict[str, Score] = msgspec.field(default_factory=dict)  # "model", beside the plain alternatives
    blend: dict[str, float] = msgspec.field(default_factory=dict)  # candidate: weight
    passed: bool
    verdict: str  # one sentence on why it passed or failed
    findings: tuple[str, ...] = ()  # of the data checks
    simulated: bool = False
    parent: str = ""  # id of the calibrator whose values stood in for a reference


def term_builder(inputs: tuple[Input, ...], clock: Clock, past: TermState | None = None) -> TermBuilder:
    low, high, centre = np.array([(i.low, i.high, i.centre) for i in inputs]).T
    # A leak far outside the domain must not linger in the memories for days.
    return TermBuilder(clock, centre, np.array([low - (high - low) / 4, high + (high - low) / 4]), past)


def misfit(
    card: CalibratorCard,
    units: Mapping[str, str],
    sampling: Mapping[str, float | str],
    serials: Mapping[str, str],
) -> str | None:
    """Why the model cannot serve a box whose evidence has these `units`, as a sentence; None if it can."""
    wanted = [(card.target, card.unit), *((i.name, i.unit) for i in card.inputs)]
    if absent := [name for name in dict(wanted) if name not in units]:
        return f"The model needs {', '.join(absent)}, which this box does not measure."
    if unstated := list(dict.fromkeys(name for name, unit in wanted if unit is None)):
        return (
            f"The model was trained without a stated unit for {', '.join(unstated)}: "
            "state them with `vocsense calibrator units`."
        )
    gas, box_gas = split_unit(card.unit or "")[1], split_unit(units[card.target])[1]
    if card.sampling and gas not in ("", box_gas):
        return (
            f"The model was trained on windows of {card.target} as {gas}, and this box is set to {box_gas}: "
            "set its gas back, or capture and train again."
        )
    for name, unit in wanted:
        try:
            conversion(quantity_of(name), units[name], unit or "")
        except VocsenseError:
            return f"The model has {name} in {unit}, and this box has it in {units[name]}."
    for key, value in card.sampling.items():
        if sampling.get(key) != value:
            return f"The model was trained on windows with {key} {value}, not {sampling.get(key)}."
    for quantity, serial in card.serials.items():
        if serials.get(quantity) and serials[quantity] != serial:
            return f"The model was trained on {quantity} sensor {serial}, not {serials[quantity]}."
    return None


class Calibrator(Model[CalibratorCard]):
    def __init__(self, data: bytes, name: str) -> None:
        super().__init__(data, name, KIND, CalibratorCard)

    def start(
        self, units: Mapping[str, str] | None = None, unit: str | None = None, state: bytes | None = None
    ) -> Run:
        """A run over columns in `units`, giving values in `unit`; both default to the model's own.

        A `unit` that names no gas takes that of the target's column.
        `state` is an earlier run's `snapshot()`. A damaged or newer one, or another model's, is ignored.
        """
        return Run(self, units or {}, unit, state)

    def evaluate(self, terms: Floats, age_days: Floats) -> list[Floats]:
        if len(terms) <= _ROWS_A_CALL:
            return self.run({"terms": terms, "age_days": age_days})
        parts = [
            self.evaluate(terms[i : i + _ROWS_A_CALL], age_days[i : i + _ROWS_A_CALL])
            for i in range(0, len(terms), _ROWS_A_CALL)
        ]
        return [np.concatenate(output) for output in zip(*parts, strict=True)]


class _State(msgspec.Struct, kw_only=True):
    """The format of `Run.snapshot`."""

    format: int = field(name="format", default=STATE_FORMAT)
    model: str = field(name="model")
    past: TermState | None = field(name="past", default=None)
    interval: float | None = field(name="interval", default=None)
    # The count of that interval's rows so far, then the sums of their terms.
    sums: list[float] = field(name="sums", default_factory=list)
    issued: float = field(name="issued", default=0.0)  # the count times the value of their mean


class Run:
    """Applies a calibrator to one sensor's rows in time order, keeping state between calls."""

    def __init__(
        self, calibrator: Calibrator, units: Mapping[str, str], unit: str | None, state: bytes | None
    ) -> None:
        self._calibrator = calibrator
        card = self._card = calibrator.card
        self._names = [i.name for i in card.inputs]
        self._gain, self._offset = np.array(
            [_conversion(i.name, units.get(i.name), i.unit) for i in card.inputs]
        ).T
        self._converts = bool((self._gain != 1).any() or self._offset.any())
        unit = unit and like(unit, units.get(card.target, ""))
        self.gain = _conversion(card.target, card.unit, unit)[0]  # from the model's unit to the caller's
        self._centre = np.array([i.centre for i in card.inputs])
        self._essential = np.array([i.essential for i in card.inputs])
        self._missing_variance = np.array([(2 * i.effect) ** 2 for i in card.inputs])
        self._state = _restored(state, calibrator.id)
        self._builder = card.clock and term_builder(card.inputs, card.clock, self._state.past)

    def snapshot(self) -> bytes:
        self._state.past = self._builder.past if self._builder else None
        return msgspec.msgpack.encode(self._state)

    def apply(self, times_s: ArrayLike, columns: Mapping[str, ArrayLike]) -> tuple[Floats, Floats, Flags]:
        """Values, 95 % half-widths and flags. A row without the sensor's own signal gets NaN."""
        return self.apply_with_terms(times_s, columns)[:3]

    def apply_with_terms(
        self, times_s: ArrayLike, columns: Mapping[str, ArrayLike]
    ) -> tuple[Floats, Floats, Flags, Floats]:
        times = np.array(times_s, np.float64, ndmin=1)
        try:
            listed = [columns[name] for name in self._names]
        except KeyError as error:
            raise VocsenseError(f"The model needs {error.args[0]}, which is not among the columns.") from None
        inputs = np.array(listed, np.float64).reshape(len(listed), len(times)).T
        if self._converts:
            inputs = inputs * self._gain + self._offset
        if len(times) < 2:
            return self._in_order(times, inputs)
        # Split where the clock was set back, so that the remembered past starts afresh there.
        cuts = [0, *(np.flatnonzero(times[1:] < times[:-1]) + 1), len(times)]
        parts = [self._in_order(times[a:b], inputs[a:b]) for a, b in pairwise(cuts)]
        value, uncertainty, flags, terms = map(np.concatenate, zip(*parts, strict=True))
        return value, uncertainty, flags, terms

    def _in_order(self, times: Floats, inputs: Floats) -> tuple[Floats, Floats, Flags, Floats]:
        if not len(times):
            return times, times, np.empty(0, np.uint32), inputs
        known = np.isfinite(inputs)
        whole = bool(known.all())
        if self._builder:
            terms = self._builder.terms(times, inputs)
        else:
            terms = inputs if whole else np.where(known, inputs, self._centre)
        age_days = (times - self._card.period[1]) / DAY_S
        value, uncertainty, outside = self._calibrator.evaluate(terms, age_days)
        flags = (outside > 0) * np.uint32(Flag.OUTSIDE_DOMAIN.value)
        if not whole:
            flags[~known.all(axis=1)] |= np.uint32(Flag.MISSING_INPUT.value)
            uncertainty = np.sqrt(uncertainty**2 + ~known @ self._missing_variance)
            no_signal = (~known & self._essential).any(axis=1) | ~known.any(axis=1)
            value[no_signal] = uncertainty[no_signal] = np.nan
        if self._card.clock:
            # Rows mostly outside the domain would pull the interval's mean terms outside it too.
            rows = np.flatnonzero(np.isfinite(value) & (outside < 0.5))
            if len(rows):
                debiased = self._debiased(self._card.clock.interval(times[rows]), terms[rows], value[rows])
                value[rows] += (debiased - value[rows]).clip(-uncertainty[rows], uncertainty[rows])
        if self.gain != 1:
            value, uncertainty = value * self.gain, uncertainty * self.gain
        return value, uncertainty, flags, terms

    def _debiased(self, intervals: Floats, terms: Floats, value: Floats) -> Floats:
        """Values whose mean over an interval is the model's value for the interval's mean terms.

        A curved model f that was fitted to means is biased on faster rows. The k-th row of an interval gets
        k f(mean of k rows) - (k - 1) f(mean of k - 1 rows): for a straight f that is f(row), and the sum
        telescopes to what training would have given.
        """
        state = self._state
        rows = np.hstack([np.ones((len(terms), 1)), terms])
        opens = np.append(True, intervals[1:] != intervals[:-1])
        carried = state.interval == intervals[0]
        if carried:
            rows[0] += state.sums
        sums = np.cumsum(rows, axis=0)
        starts = np.flatnonzero(opens)
        sums -= (sums[starts] - rows[starts])[np.cumsum(opens) - 1]
        issued, later = value.copy(), np.flatnonzero(sums[:, 0] > 1)
        if len(later):
            means = sums[later, 1:] / sums[later, :1]
            issued[later] = sums[later, 0] * self._calibrator.evaluate(means, np.zeros(len(later)))[0]
        before = np.where(opens, 0.0, np.roll(issued, 1))
        before[0] = state.issued if carried else 0.0
        state.interval, state.sums, state.issued = float(intervals[-1]), sums[-1].tolist(), float(issued[-1])
        return issued - before


def _conversion(name: str, source: str | None, target: str | None) -> tuple[float, float]:
    return conversion(quantity_of(name), source, target) if source and target else (1.0, 0.0)


def _restored(state: bytes | None, model: str) -> _State:
    try:
        found = decode_stored(msgspec.msgpack.decode, state or b"", _State, STATE_FORMAT, "The run")
    except msgspec.DecodeError, VocsenseError:
        return _State(model=model)
    return found if found.model == model else _State(model=model)
