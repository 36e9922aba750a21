"""The gas sensors that take a zero and span: the PID and electrochemical cells.

A `Gauge` turns one period's millivolts into ppb and flags. The PID's value is the mean of a sliding window of
periods, whose samples also give the features.
"""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from vocsense_core.electrochemical import Cell
from vocsense_core.features import FEATURE, FEATURE_UNITS, denoise, window_features
from vocsense_core.flags import AT_LEAST, Flag
from vocsense_core.gases import Gas
from vocsense_core.pid import Pid
from vocsense_core.readings import PEAK, RECENT
from vocsense_core.records import Signal
from vocsense_core.units import PPB
from vocsense_core.zero import ZeroTracker
from vocsense_edge.measuring.quality import (
    BlindnessDetector,
    SpikeDetector,
    VariabilityHistory,
    longest_rest_s,
    peak_of,
    quantile,
)
from vocsense_edge.measuring.sample_buffer import Segment
from vocsense_hardware import signals as hardware
from vocsense_hardware.analogue import PID
from vocsense_hardware.clock import Floats

_FAULT, _SPIKE, _WARM_UP = int(Flag.FAULT), int(Flag.SPIKE), int(Flag.WARM_UP)
_SATURATED, _STUCK = int(Flag.SATURATED), int(Flag.STUCK)
_NOT_AIR = int(Flag.WARM_UP | Flag.CALIBRATING | Flag.MAINTENANCE)
_LINGERING = _NOT_AIR | int(AT_LEAST)  # these flag the value for as long as their samples are in its window
_COLD_AFTER_S = 60.0  # a fault this long is nearly always a loss of power or light, and restarts warm-up
_PEAK_WIDTH = 0.05  # of the T90, which costs the sharpest plume under 6 % of its height
_SAMPLES_PER_T90 = 10  # with fewer, a lone sample may be a real plume


class Scale(NamedTuple):
    zero_mv: float
    mv_per_ppb: float


class Weather(NamedTuple):
    temperature: float
    humidity: float


class Outcome(NamedTuple):
    """One period of one gauge, before any model."""

    value: float
    flags: int
    signals: list[float]  # in the order of `Gauge.signals`


class Gauge(ABC):
    quantity: str
    inputs: tuple[str, ...]  # raw signals
    signals: tuple[Signal, ...] = ()  # further evidence
    factor = 1.0  # from the calibration gas to the gas that is reported
    gas: Gas | None = None  # where the quantity's name does not say
    detection_ppb = 0.0
    check_days = 90.0
    zero_stated = False  # the config gives this unit's own zero
    sensitivity_stated = True
    unzeroed_mv: float  # how far out the zero of the config can be
    basis: str  # the constants that a zero and span are relative to

    def __init__(self, serial: str, nominal: Scale, t90_s: float, warm_up_s: float) -> None:
        self.listed_serial, self.nominal, self.t90_s, self.warm_up_s = serial, nominal, t90_s, warm_up_s
        self.scale = nominal
        self.zeroed = self.spanned = False  # by a routine or the unit's sheet, with no part replaced since
        self.warm_at_s = -math.inf
        self.fault = ""
        self.latest_mv = math.nan
        self._faulty_s = 0.0

    @abstractmethod
    def signal(self, raw: Mapping[str, Segment], weather: Weather, no2_ppb: float) -> tuple[float, int]:
        """The millivolts that the scale applies to, and their flags."""

    @abstractmethod
    def ppb(self, mv: float, scale: Scale, weather: Weather) -> float:
        """The concentration of calibration gas that would give `mv`."""

    @abstractmethod
    def sensitivity(self, net_mv: float, ppb: float, weather: Weather) -> float: ...

    def measure(
        self,
        raw: Mapping[str, Segment],
        weather: Weather,
        no2_ppb: float,
        flags: int,
        start_s: float,
        end_s: float,
    ) -> Outcome:
        mv, own = self.signal(raw, weather, no2_ppb)
        self.latest_mv = mv
        # Only the sensor's own faults count: a silent converter does not mean that the sensor lost power.
        self._faulty_s = self._faulty_s + end_s - start_s if self.fault else 0.0
        if self._faulty_s >= _COLD_AFTER_S:
            self.warm_at_s = max(self.warm_at_s, end_s + self.warm_up_s)
        flags |= own | (_WARM_UP if start_s < self.warm_at_s else 0)
        return self._outcome(raw, mv, weather, flags)

    @abstractmethod
    def _outcome(self, raw: Mapping[str, Segment], mv: float, weather: Weather, flags: int) -> Outcome: ...


class CellGauge(Gauge):
    unzeroed_mv = 30.0
    _UNPOWERED_MV = 10.0

    def __init__(self, key: str, cell: Cell, signals: Mapping[str, hardware.Signal]) -> None:
        super().__init__(cell.serial, Scale(0.0, cell.mv_per_ppb), cell.t90_s, cell.warm_up_s)
        self._cell = cell
        self.quantity, self.inputs = cell.quantity, (f"{key}_we", f"{key}_ae")
        constants = (cell.we_electronic_mv, cell.ae_electronic_mv, cell.we_zero_mv, cell.ae_zero_mv)
        self.basis = " ".join([cell.model, str(cell.algorithm or 0), *(f"{mv:g}" for mv in constants)])
        self._never_zero = [name for name, mv in zip(self.inputs, constants[:2], strict=True) if mv > 100]
        working = signals[self.inputs[0]]
        fast = working.rate_hz * cell.t90_s >= _SAMPLES_PER_T90
        self._spikes = SpikeDetector(max(15.0, 4 * working.resolution)) if fast else None

    def signal(self, raw: Mapping[str, Segment], weather: Weather, no2_ppb: float) -> tuple[float, int]:
        working, auxiliary = raw[self.inputs[0]], raw[self.inputs[1]]
        flags = working.flags | auxiliary.flags | self._cell.flags(weather.temperature)
        dead = " and ".join(name for name in self._never_zero if raw[name].mean < self._UNPOWERED_MV)
        self.fault = dead and f"0 V on {dead}: the cell's board has no power, or a wire is broken"
        mv = self._cell.signal_mv(working.mean, auxiliary.mean, weather.temperature, no2_ppb)
        if math.isnan(mv) and not flags & _FAULT:
            flags |= Flag.MISSING_INPUT.value
        return mv, flags | (_FAULT if dead else 0)

    def ppb(self, mv: float, scale: Scale, weather: Weather) -> float:
        return (mv - scale.zero_mv) / scale.mv_per_ppb

    def sensitivity(self, net_mv: float, ppb: float, weather: Weather) -> float:
        return net_mv / ppb

    def _outcome(self, raw: Mapping[str, Segment], mv: float, weather: Weather, flags: int) -> Outcome:
        samples = raw[self.inputs[0]].samples
        if self._spikes and len(samples) and self._spikes.update(samples)[0]:
            flags |= _SPIKE
        return Outcome(self.ppb(mv, self.scale, weather), flags, [])


class PidGauge(Gauge):
    quantity, inputs = "voc", (PID,)
    check_days = 60.0  # the MiniPID 2's manual asks for a calibration every one to two months
    signals = (
        Signal(RECENT.format(quantity), PPB),
        Signal(PEAK.format(quantity), PPB),
        *(Signal(FEATURE.format("voc", name), unit) for name, unit in FEATURE_UNITS.items()),
    )

    def __init__(self, pid: Pid, signal: hardware.Signal, period_s: float, window_s: float) -> None:
        super().__init__(pid.serial, Scale(pid.zero, pid.sensitivity), pid.spec.t90_s, pid.spec.warm_up_s)
        self._pid = pid
        self.basis, self.factor, self.gas = pid.model, pid.factor, pid.reported_gas
        self.detection_ppb, self.unzeroed_mv = pid.spec.detection_ppb, pid.spec.zero_mv / 2
        self.zero_stated, self.sensitivity_stated = pid.zero_mv is not None, pid.mv_per_ppm is not None
        self.rate_hz, self.size = signal.rate_hz, round(signal.rate_hz * window_s)
        self.window: Floats | None = None  # the newest whole one, in ppb after zero and span
        self.resting_s = longest_rest_s(signal.resolution / (pid.sensitivity * self.detection_ppb))
        self.blindness = BlindnessDetector(period_s, VariabilityHistory(), self.resting_s)
        self.tracker, self.subtracts_zero = ZeroTracker(self.detection_ppb), pid.subtract_zero
        self.tracked = ""  # names the zero that the tracker started from
        self._periods: deque[tuple[Floats, int]] = deque(maxlen=round(window_s / period_s))
        fast = signal.rate_hz * pid.spec.t90_s >= _SAMPLES_PER_T90
        self._spikes = SpikeDetector(max(2.0, 4 * signal.resolution)) if fast else None

    def signal(self, raw: Mapping[str, Segment], weather: Weather, no2_ppb: float) -> tuple[float, int]:
        segment, flags = raw[PID], raw[PID].flags
        self.fault = ""
        if len(segment.samples):
            own = self._pid.flags(segment.samples, *weather, *self.scale)
            if own & _FAULT:
                low = segment.samples[segment.samples < self._pid.spec.fault_below_mv]
                self.fault = self._pid.fault(quantile(low, 0.5)) or ""
            if own & _SATURATED:  # a constant signal at the rail is a large leak, not a stuck sensor
                flags &= ~_STUCK
            flags |= own
        return segment.mean, flags

    def ppb(self, mv: float, scale: Scale, weather: Weather) -> float:
        return float(self._pid.equivalents(mv, *scale)) / self._pid.response(*weather)

    def sensitivity(self, net_mv: float, ppb: float, weather: Weather) -> float:
        return self._pid.span_sensitivity(net_mv, ppb, *weather)

    def _outcome(self, raw: Mapping[str, Segment], mv: float, weather: Weather, flags: int) -> Outcome:
        segment, self.window = raw[PID], None
        spiked, peak_mv = False, segment.high
        if self._spikes and len(segment.samples):
            spiked, smooth = self._spikes.update(segment.samples)
            peak_mv = peak_of(smooth, int(self.rate_hz * self.t90_s * _PEAK_WIDTH))
        recent, peak = (self.ppb(level, self.scale, weather) * self.factor for level in (mv, peak_mv))
        value, features = recent, [math.nan] * len(FEATURE_UNITS)
        if flags & _FAULT:
            self._periods.clear()  # keeps fault voltages out of later windows
        else:
            if not flags & _LINGERING:
                self.blindness.update(mv)
            self._periods.append((segment.samples, flags & _LINGERING))
            for _, lingering in self._periods:
                flags |= lingering
            samples = self._pid.equivalents(np.concatenate([part for part, _ in self._periods]), *self.scale)
            if self.factor != 1:
                samples *= self.factor
            value = float(samples.sum()) / len(samples) / self._pid.response(*weather)
            if len(self._periods) == self._periods.maxlen and 2 * len(samples) >= self.size:
                if len(samples) != self.size:  # a busy computer misses a sample now and then
                    samples = samples[np.arange(self.size) * len(samples) // self.size]
                self.window = samples
                features = window_features(denoise(samples), self.rate_hz).tolist()
        flags |= (_SPIKE if spiked else 0) | (Flag.POSSIBLY_BLIND.value if self.blindness.blind else 0)
        return Outcome(value, flags, [recent, max(peak, recent), *features])
