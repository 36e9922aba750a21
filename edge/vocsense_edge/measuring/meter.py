"""Makes a reading's values, uncertainties and flags from one period of every signal.

Digital sensors' means are taken as they are, and gauges convert millivolts. The PID's learnt zero is
subtracted. Each installed model then replaces its quantity's value. Physical values are kept as signals.
"""

import hashlib
import logging
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from vocsense_core.calibrating import calibrate_block, evidence_units
from vocsense_core.calibrator import Calibrator, Run
from vocsense_core.features import sampling_of
from vocsense_core.flags import AT_LEAST, Flag
from vocsense_core.readings import PHYSICAL, ZERO, Block
from vocsense_core.records import GAS, Layout, Quantity, Signal
from vocsense_core.times import HOUR_S
from vocsense_core.units import MV, PPB, VOC
from vocsense_core.zero import LABEL, NOT_AIR, WEATHER, Zero, ZeroTracker, corrected, zero_limit_ppb
from vocsense_edge.config import BoxConfig
from vocsense_edge.measuring.gauges import CellGauge, Gauge, PidGauge, Scale, Weather
from vocsense_edge.measuring.quality import StuckDetector
from vocsense_edge.measuring.sample_buffer import MISSING, Segment
from vocsense_edge.state import Sensor
from vocsense_hardware import signals as hardware
from vocsense_hardware.analogue import PID

_log = logging.getLogger(__name__)

_UNUSABLE = int(Flag.WARM_UP | Flag.FAULT | Flag.STUCK | Flag.OUT_OF_RANGE)
_FAULT, _STUCK, _AT_LEAST = int(Flag.FAULT), int(Flag.STUCK), int(AT_LEAST)
_FINE_MV = 0.2  # a converter with a larger step can rest on one code for hours

# Before any model, a 95 % half-width of a constant and a share of the value: makers' typical figures.
_TYPICAL = {
    "temperature": (0.5, 0.0),
    "humidity": (3.0, 0.0),
    "pressure": (1.5, 0.0),
    "wind_speed": (0.3, 0.03),
    "wind_direction": (5.0, 0.0),
}
_TYPICAL_GAS, _TYPICAL_PARTICLES = (20.0, 0.2), (10.0, 0.1)
_UNSPANNED = 0.5  # datasheets give only a lower bound for the sensitivity


class Installed(NamedTuple):
    calibrator: Calibrator
    run: Run


class Meter:
    def __init__(self, config: BoxConfig, signals: Mapping[str, hardware.Signal]) -> None:
        self._config = config
        self.pid = (
            PidGauge(config.pid, signals[PID], config.period_s, config.window_s) if config.pid else None
        )
        # Ozone last, as it needs NO2.
        cells = sorted(config.cells.items(), key=lambda item: item[0] == "ox")
        gauges: list[Gauge] = [self.pid] if self.pid else []
        gauges += [CellGauge(key, cell, signals) for key, cell in cells]
        self.gauges = {gauge.quantity: gauge for gauge in gauges}
        self._raw = [name for name, signal in signals.items() if signal.unit == MV]
        self._direct = {name: signal.unit for name, signal in signals.items() if signal.unit != MV}
        self.units = dict.fromkeys(self.gauges, PPB) | self._direct
        self._stuck = {name: _stuck_test(signal, self.pid) for name, signal in signals.items()}
        self.models: dict[str, Installed] = {}
        self.broken_models: dict[str, str] = {}
        self.configure({})

    def configure(self, sensors: Mapping[str, Sensor]) -> None:
        """Apply the zeros, spans and serial numbers of `sensors`, and rebuild the layout."""
        self._errors = {
            name: _TYPICAL.get(name, _TYPICAL_GAS if unit == PPB else _TYPICAL_PARTICLES)
            for name, unit in self._direct.items()
        }
        self._unzeroed: set[str] = set()
        self._awaiting_gas: set[str] = set()
        quantities = []
        for name, unit in self.units.items():
            sensor, gauge = sensors.get(name, Sensor()), self.gauges.get(name)
            if gauge:
                self._calibrate(gauge, sensor)
            serial = sensor.serial or (gauge.listed_serial if gauge else "")
            molar_mass = gauge.gas.molar_mass if gauge and gauge.gas else None
            quantities.append(Quantity(name, unit, self.calibration_id(name), serial, molar_mass))
        if "o3" in self.gauges and "no2" in self._unzeroed:  # its error is taken from the ozone
            self._unzeroed.add("o3")
            offset_ppb, share = self._errors["o3"]
            self._errors["o3"] = math.hypot(offset_ppb, self._errors["no2"][0]), share
        with_zero = [VOC] if self.pid and self.pid.subtracts_zero else []
        self._with_physical = list(dict.fromkeys([*with_zero, *self.models]))
        signals = [
            *(Signal(name, MV) for name in self._raw),
            *(signal for gauge in self.gauges.values() for signal in gauge.signals),
            *(Signal(PHYSICAL.format(name), self.units[name]) for name in self._with_physical),
            *(Signal(ZERO.format(name), PPB) for name in with_zero),
        ]
        config, sampling = self._config, sampling_of(self.pid.rate_hz, self.pid.size) if self.pid else {}
        sampling |= {GAS.format(name): one.gas.label for name, one in self.gauges.items() if one.gas}
        self.layout = Layout(
            config.box, float(config.period_s), tuple(quantities), tuple(signals), config.simulated, sampling
        )

    def use_model(self, calibrator: Calibrator, memory: bytes | None = None) -> None:
        """Follow with `configure`."""
        target = calibrator.card.target
        units = evidence_units(self.layout)
        run = calibrator.start(units, units[target], memory)
        self.models[target] = Installed(calibrator, run)
        self.broken_models.pop(target, None)

    def drop_model(self, quantity: str) -> None:
        """Follow with `configure`."""
        self.models.pop(quantity, None)
        self.broken_models.pop(quantity, None)

    def quantity_of(self, quantity: str) -> Quantity:
        return next(one for one in self.layout.quantities if one.name == quantity)

    def calibration_id(self, quantity: str, scale: Scale | None = None) -> str:
        """Names the zero and span, or `scale` in their place, and what is applied after them."""
        gauge = self.gauges.get(quantity)
        ids = [_scale_id(gauge, scale or gauge.scale)] if gauge else []
        if quantity in self.models:
            ids.append(self.models[quantity].calibrator.id)
        elif isinstance(gauge, PidGauge) and gauge.subtracts_zero:
            ids.append(LABEL)
        return "+".join(ids)

    def zero_limit_ppb(self, gauge: Gauge) -> float:
        return zero_limit_ppb(gauge.detection_ppb, self._config.routines.zero_limit_ppb)

    def measure(self, raw: dict[str, Segment], given: Mapping[str, int], end_s: float, time_ms: int) -> Block:
        """One row. `given` has each quantity's flags from routines and the calendar."""
        period_s = self._config.period_s
        for name, segment in raw.items():
            if (
                self._stuck[name].update(segment.low, segment.high, period_s)
                and not segment.flags & _AT_LEAST
            ):
                raw[name] = segment._replace(flags=segment.flags | _STUCK)
        found = {name: (raw[name].mean, raw[name].flags | given[name]) for name in self._direct}
        signals = [raw[name].mean for name in self._raw]
        weather = weather_of(raw)
        for name, gauge in self.gauges.items():
            no2_ppb, no2_flags = found.get("no2", (math.nan, 0)) if name == "o3" else (math.nan, 0)
            flags = given[name] | no2_flags & _UNUSABLE & ~_FAULT
            flags |= Flag.UNCALIBRATED.value if name in self._unzeroed else 0
            no2_ppb = math.nan if no2_flags & _FAULT else no2_ppb
            outcome = gauge.measure(raw, weather, no2_ppb, flags, end_s - period_s, end_s)
            found[name] = outcome.value, outcome.flags
            signals += outcome.signals
        values = [found[name][0] for name in self.units]
        errors = [math.hypot(self._errors[n][0], self._errors[n][1] * found[n][0]) for n in self.units]
        signals += [found[name][0] for name in self._with_physical]
        if pid := self.pid:  # it is the first quantity
            zero = _learn_zero(pid, found, time_ms)
            values[0], errors[0] = corrected(values[0], zero, *self._errors[VOC], subtract=pid.subtracts_zero)
            signals += [zero.ppb] if pid.subtracts_zero else []
        numbers, count = np.array([values + errors + signals], np.float32), len(values)
        block = Block(
            self.layout,
            np.array([time_ms]),
            numbers[:, :count],
            numbers[:, count : 2 * count],
            np.array([[found[name][1] for name in self.units]], np.uint32),
            numbers[:, 2 * count :],
        )
        self._apply_models(block)
        return block

    def signal_under_gas(
        self, gauge: Gauge, raw: Mapping[str, Segment], *, shared: bool
    ) -> tuple[float, int, Weather]:
        """A gauge's signal during a routine. Under a cap the gas is dry and has no NO2."""
        weather, no2_ppb = weather_of(raw), 0.0
        if not shared:
            weather = weather._replace(humidity=0.0)
        elif no2 := self.gauges.get("no2"):
            no2_ppb = no2.ppb(no2.signal(raw, weather, math.nan)[0], no2.scale, weather)
        elif "no2" in raw:
            no2_ppb = raw["no2"].mean
        return *gauge.signal(raw, weather, no2_ppb), weather

    def _apply_models(self, block: Block) -> None:
        results = {}
        for name, (calibrator, run) in self.models.items():
            try:
                results[name] = calibrate_block(block, calibrator.card, run)
                self.broken_models.pop(name, None)
            except Exception as error:  # the physical value is better than no reading
                if name not in self.broken_models:
                    _log.exception("The model for %s failed", name)
                self.broken_models[name] = f"it fails to run: {error}"
                block.flags[0, block.column(name)] |= Flag.MISSING_INPUT.value
        for name, (value, uncertainty, flags) in results.items():
            column = block.column(name)
            if name in self._awaiting_gas:
                flags |= np.uint32(Flag.UNCALIBRATED)
            block.values[:, column], block.uncertainties[:, column] = value, uncertainty
            block.flags[:, column] = flags

    def _calibrate(self, gauge: Gauge, sensor: Sensor) -> None:
        """Put the sensor's zero and span in force."""
        name = gauge.quantity
        zero_mv = gauge.nominal.zero_mv if sensor.zero_mv is None else sensor.zero_mv
        gauge.scale = Scale(zero_mv, sensor.mv_per_ppb or gauge.nominal.mv_per_ppb)
        gauge.zeroed = "zero" not in sensor.needs and (sensor.zero_mv is not None or gauge.zero_stated)
        gauge.spanned = "span" not in sensor.needs and (
            sensor.mv_per_ppb is not None or gauge.sensitivity_stated
        )
        if isinstance(gauge, PidGauge):
            tracked = f"{gauge.basis} {sensor.serial or gauge.listed_serial} {zero_mv:.9g} {sensor.zeroed_by}"
            if tracked != gauge.tracked:
                gauge.tracked, gauge.tracker = tracked, ZeroTracker(gauge.detection_ppb)
        if sensor.needs:
            self._awaiting_gas.add(name)
        if sensor.needs or not gauge.zeroed:
            self._unzeroed.add(name)
        offset_ppb = (
            self.zero_limit_ppb(gauge) if gauge.zeroed else gauge.unzeroed_mv / gauge.scale.mv_per_ppb
        )
        share = self._config.routines.span_limit_percent / 100 if gauge.spanned else _UNSPANNED
        self._errors[name] = offset_ppb * gauge.factor, share


def _scale_id(gauge: Gauge, scale: Scale) -> str:
    words = f"{gauge.basis} {scale.zero_mv:.9g} {scale.mv_per_ppb:.9g} {gauge.factor:.9g}"
    return hashlib.sha256(words.encode()).hexdigest()[:8]


def weather_of(raw: Mapping[str, Segment]) -> Weather:
    segments = (raw.get(name, MISSING) for name in Weather._fields)
    return Weather(*(math.nan if segment.flags & _UNUSABLE else segment.mean for segment in segments))


def _learn_zero(pid: PidGauge, found: Mapping[str, tuple[float, int]], time_ms: int) -> Zero:
    """`found` has each quantity's physical value and flags."""
    ppb, flags = found[VOC]
    weather = (found.get(name, (math.nan, 0)) for name in WEATHER)
    temperature, humidity = (math.nan if marks & NOT_AIR else value for value, marks in weather)
    return pid.tracker.update(time_ms / 1000, ppb / pid.factor, flags, temperature, humidity).times(
        pid.factor
    )


def _stuck_test(signal: hardware.Signal, pid: PidGauge | None) -> StuckDetector:
    if signal.unit == MV:
        limit_s = HOUR_S / 2 if signal.resolution <= _FINE_MV else 6 * HOUR_S
        return StuckDetector(limit_s, noiseless_limit_s=pid.resting_s if pid and signal.name == PID else 0.0)
    if signal.name in ("temperature", "humidity", "pressure"):
        return StuckDetector(2 * HOUR_S, resting=(100.0,) if signal.name == "humidity" else ())
    # Whole numbers, and a floor in calm or clean air.
    return StuckDetector(12 * HOUR_S, resting=(0.0,))
