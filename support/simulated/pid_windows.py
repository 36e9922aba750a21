"""Simulated PID windows in humid air. No public PID data with known concentrations were found."""

import math
from collections.abc import Sequence

import numpy as np

from vocsense_core.calibrator import Calibrator, Flags
from vocsense_core.capture import Setup, Window
from vocsense_core.pid import Pid
from vocsense_core.terms import Floats
from vocsense_hardware.surroundings import Surroundings
from vocsense_hardware.zero_drift import ZeroDrift
from vocsense_training.calibration.methods.trained import Trained
from vocsense_training.calibration.windows import samples_of

SETUP = Setup(rate_hz=100.0, samples=6000, sensor="simulated", simulated=True)
PPM_PID = Pid(model="minipid2-ppm")  # the nearest to the paper's detector, which reads from 1 ppm
LOW_PPB, TOP_PPB = 1e3, 4e5  # ten times the top is still below the sensor's rail
# The paper's trouble is slow noise from a damp cell, whose size it does not give. This is in detection limits
# at saturation, and about what a real ppb-range PID showed from minute to minute.
_DAMP = 3.0

_START_S = 1.75e9
_APART_S = 600.0


def humid_windows(count: int = 84, seed: int = 0, pid: Pid = PPM_PID, worn: bool = False) -> list[Window]:
    """Concentrations evenly spread over their decades, in a mixed order, at 40 to 95 % humidity."""
    random = np.random.default_rng(seed)
    top = min(TOP_PPB, pid.spec.range_ppb / 10)
    levels = random.permutation(np.geomspace(top * LOW_PPB / TOP_PPB, top, count))
    drift = ZeroDrift(seed)
    drift.at(-_APART_S, 20.0, 0.0)  # zeroed in dry gas before the first window
    return [window_at(level, number, random, pid, worn, drift) for number, level in enumerate(levels)]


def window_at(
    ppb: float,
    number: int,
    random: np.random.Generator,
    pid: Pid = PPM_PID,
    worn: bool = False,
    drift: ZeroDrift | None = None,
) -> Window:
    """A `worn` sensor has lost a tenth of its light, and suffers more from damp than its datasheet says."""
    temperature, humidity = random.uniform(18, 28), random.uniform(40, 95)
    damp_mv = _DAMP * pid.spec.detection_ppb * pid.sensitivity * (humidity / 100) ** 2
    slow = damp_mv * np.convolve(random.standard_normal(72), np.full(9, 1 / 3), "valid")
    if drift:  # one sensor's throughout, where each window's emulator would be a new one
        slow += drift.at(number * _APART_S, temperature, humidity) * pid.spec.detection_ppb * pid.sensitivity
    lamp = 0.9 * math.exp(-0.15 * (humidity / 100) ** 2) if worn else 1.0
    steady = {
        "voc": ppb,
        "temperature": temperature,
        "humidity": humidity,
        "pid_lamp": lamp,
        "pid_drift": 0.0,
    }
    air = Surroundings(
        lambda t: steady | {"pid_shift_mv": slow[int(t)]}, pid, {}, int(random.integers(2**31)), 1.0
    )
    millivolts = air.waveform("pid_mv", np.arange(SETUP.samples) / SETUP.rate_hz)
    samples = pid.equivalents(millivolts, pid.zero, pid.sensitivity)
    physical = float(samples.mean()) / pid.response(temperature, humidity)
    return Window(samples, float(ppb), physical, _START_S + number * _APART_S, temperature, humidity)


def through_onnx(trained: Trained, windows: Sequence[Window]) -> tuple[Floats, Floats, Flags]:
    samples, units = samples_of(SETUP, windows, climate=True)
    run = Calibrator(trained.data, "model").start(units)
    return run.apply(samples.times_s, dict(zip(units, samples.inputs.T, strict=True)))
