"""Simulated air, and models of the analogue sensors in it.

The air is a function of time. Beside concentrations in ppb or µg/m³ and the weather, it may give a signal
in mV (`pid_mv`, `no2_we`), which replaces that sensor's model and has `noise_mv` of white noise. It may also
give the sensors' state: `pid_lamp` (1 new, 0 dead), `pid_drift` (1 as a real PID, 0 none), `pid_shift_mv`,
`pid_dirt_mv`, and for each cell, as `no2_response` and `no2_shift_mv`.
"""

import logging
import math
import random
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np

from vocsense_core.electrochemical import Cell
from vocsense_core.errors import VocsenseError
from vocsense_core.pid import CONDENSING_PERCENT, Pid
from vocsense_core.settings import read_settings
from vocsense_core.times import DAY_S, HOUR_S
from vocsense_hardware.clock import Floats
from vocsense_hardware.zero_drift import ZeroDrift

log = logging.getLogger(__name__)

Air = Callable[[float], Mapping[str, float]]

STILL_AIR = {
    "temperature": 20.0,
    "humidity": 50.0,
    "pressure": 1013.0,
    "wind_speed": 2.0,
    "wind_direction": 270.0,
    "pm25": 8.0,
}
_LAMP_HALF_LIFE_S = 10_000 * HOUR_S  # taking the rated life as half the light
_DARK_LAMP_MV = 32.0
_WANDER_S = 60.0


def default_air(time_s: float) -> dict[str, float]:
    """A daily cycle with small fluctuations."""
    day = math.sin(2 * math.pi * time_s / DAY_S)
    gust = math.sin(time_s / 47) * math.sin(time_s / 311)
    return {
        "voc": 40 - 15 * day + 8 * gust,
        "no2": 18 - 6 * day + 2 * gust,
        "o3": 30 + 12 * day - 2 * gust,
        "pm25": 10 - 3 * day + 2 * gust,
        "temperature": 16 + 6 * day + 0.2 * gust,
        "humidity": 60 - 15 * day - gust,
        "pressure": 1013 + 2 * day + 0.1 * gust,
        "wind_speed": 3 + day + gust,
        "wind_direction": 250 + 30 * day + 15 * gust,
    }


class OverriddenAir:
    """Air with the values of a TOML file laid over it, so that another process can apply gas."""

    def __init__(self, air: Air, path: Path) -> None:
        self._air, self._path = air, path
        self._seen = b""
        self._values: dict[str, float] = {}

    def __call__(self, time_s: float) -> Mapping[str, float]:
        try:
            content = self._path.read_bytes()
            if content != self._seen:
                self._seen = content
                values = read_settings(self._path, dict[str, float])
                self._values = {name: value for name, value in values.items() if math.isfinite(value)}
        except OSError:
            self._seen, self._values = b"", {}
        except VocsenseError as error:
            log.warning("The simulated air stays as it was: %s", error)
        return {**self._air(time_s), **self._values}


class Lag:
    """A first-order response, which starts settled."""

    def __init__(self, t90_s: float) -> None:
        self._rate = math.log(10) / t90_s
        self._time = -math.inf
        self._level = 0.0

    def follow(self, time_s: float, target: float) -> float:
        if time_s > self._time:
            self._level = target + (self._level - target) * math.exp((self._time - time_s) * self._rate)
            self._time = time_s
        return self._level


class SimulatedPid:
    """The datasheet's lag, quench, bend, rail and lamp code, and a real PID's drift.

    Noise, leakage and wear are our own guesses.
    """

    def __init__(self, pid: Pid, rng: random.Random) -> None:
        self._pid, self._rng = pid, rng
        self._lag = Lag(pid.spec.t90_s)
        self._floor_mv = pid.spec.detection_ppb * pid.sensitivity
        self._wander, self._drift = 0.0, ZeroDrift(rng.getrandbits(32))
        self._lit_s: float | None = None
        self._last_s = -math.inf

    def output(self, time_s: float, air: Mapping[str, float]) -> tuple[float, float]:
        """The voltage, and the standard deviation of a sample about it."""
        pid, humidity = self._pid, air["humidity"]
        if self._lit_s is None:
            self._lit_s = time_s
        lamp = air.get("pid_lamp", 1.0) * 0.5 ** ((time_s - self._lit_s) / _LAMP_HALF_LIFE_S)
        if lamp <= 0 and pid.spec.signals_dark_lamp:
            return _DARK_LAMP_MV, 0.05
        if time_s > self._last_s:
            kept = math.exp((self._last_s - time_s) / _WANDER_S)
            self._wander = kept * self._wander + math.sqrt(1 - kept * kept) * self._rng.gauss()
            self._last_s = time_s
        seen = max(air.get("voc", 0.0), 0.0) * pid.response(air["temperature"], humidity)
        signal = pid.net_mv(self._lag.follow(time_s, seen), pid.sensitivity)
        dampness = max(humidity - CONDENSING_PERCENT, 0) / (100 - CONDENSING_PERCENT)
        offset = pid.zero + air.get("pid_shift_mv", 0.0) + air.get("pid_dirt_mv", 0.0) * dampness**2
        drift = air.get("pid_drift", 1.0) * self._drift.at(time_s, air["temperature"], humidity)
        drift_mv = max(drift * self._floor_mv, pid.spec.fault_below_mv + 1 - pid.zero)  # never a fault code
        mv = offset + lamp * (signal + drift_mv + self._wander * self._floor_mv / 2)
        if mv >= pid.rail_mv:
            return pid.rail_mv, 0.05
        return mv, math.hypot(0.08, lamp * (3 * self._floor_mv + 0.002 * signal))


class SimulatedCell:
    """A cell whose zero moves with temperature exactly as its algorithm expects."""

    _NOISE_MV = 0.5  # 3 mV peak to peak

    def __init__(self, key: str, cell: Cell) -> None:
        self._response, self._shift, self._cell = f"{key}_response", f"{key}_shift_mv", cell
        self._quantity = cell.quantity
        self._lag = Lag(cell.t90_s)

    def auxiliary(self, time_s: float, air: Mapping[str, float]) -> tuple[float, float]:
        background = 2 ** ((air["temperature"] - 20) / 10) - 1
        return self._cell.ae_electronic_mv + self._cell.ae_zero_mv + 2 * background, self._NOISE_MV

    def working(self, time_s: float, air: Mapping[str, float]) -> tuple[float, float]:
        cell = self._cell
        clean = -cell.signal_mv(0.0, self.auxiliary(time_s, air)[0], air["temperature"], 0.0)
        gas = air.get(self._quantity, 0.0) * cell.mv_per_ppb + air.get("no2", 0.0) * (
            cell.no2_mv_per_ppb or 0
        )
        signal = air.get(self._response, 1.0) * self._lag.follow(time_s, gas)
        return clean + air.get(self._shift, 0.0) + signal, self._NOISE_MV


class Surroundings:
    """What emulators measure. The air is asked once a `step_s`, and holds in between."""

    def __init__(
        self, air: Air, pid: Pid | None, cells: Mapping[str, Cell], seed: int, step_s: float
    ) -> None:
        self._step_s = step_s
        self._air = lru_cache(maxsize=128)(lambda step: {**STILL_AIR, **air(step * step_s)})
        self.rng = random.Random(seed)
        self._noise = np.random.default_rng(seed)
        self._sensors: dict[str, Callable[[float, Mapping[str, float]], tuple[float, float]]] = {}
        if pid is not None:
            self._sensors["pid_mv"] = SimulatedPid(pid, self.rng).output
        for key, cell in cells.items():
            simulated = SimulatedCell(key, cell)
            self._sensors |= {f"{key}_we": simulated.working, f"{key}_ae": simulated.auxiliary}

    def air(self, time_s: float) -> dict[str, float]:
        return self._air(time_s // self._step_s)

    def particles(self, time_s: float) -> tuple[float, float, float]:
        """PM1, PM2.5 and PM10, in a town's usual proportions where the air gives only PM2.5."""
        air = self.air(time_s)
        return air.get("pm1", 0.7 * air["pm25"]), air["pm25"], air.get("pm10", 1.5 * air["pm25"])

    def millivolts(self, signal: str, time_s: float) -> float:
        mv, noise = self._output(signal, time_s, self.air(time_s))
        return mv + noise * self.rng.gauss()

    def waveform(self, signal: str, times: Floats) -> Floats:
        """`millivolts` at many rising times, with the sensor's model worked out only once a step."""
        first, last = float(times[0]), float(times[-1])
        steps = range(int(first // self._step_s), int(last // self._step_s) + 1)
        airs = [self._air(float(step)) for step in steps]
        knots = [first, *(step * self._step_s for step in steps[1:]), last]
        if signal in airs[0]:
            held = np.array([self._output(signal, *pair)[0] for pair in zip(knots, airs, strict=False)])
            white = airs[0].get("noise_mv", 0.0) * self._noise.standard_normal(len(times))
            return held[np.searchsorted(knots[1:-1], times, "right")] + white
        # Each knot is reached under the air of the step that it ends.
        outputs = [self._output(signal, *pair) for pair in zip(knots, [airs[0], *airs], strict=True)]
        mv, noise = zip(*outputs, strict=True)
        return np.interp(times, knots, mv) + noise[-1] * self._noise.standard_normal(len(times))

    def _output(self, signal: str, time_s: float, air: Mapping[str, float]) -> tuple[float, float]:
        if signal in air:
            return air[signal], air.get("noise_mv", 0.0)
        return self._sensors[signal](time_s, air) if signal in self._sensors else (0.0, 0.0)
