"""The command's side of a capture: which windows are still wanted, and saving those that arrive."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vocsense_core.capture import Capture, Setup, Window
from vocsense_core.errors import VocsenseError
from vocsense_edge.control import Captured, Gas, Report
from vocsense_edge.routines.procedure import HUMIDITY_MARGIN


def open_capture(folder: Path, report: Report) -> Capture:
    if report.window is None:
        raise VocsenseError("This box has no PID.")
    rate_hz, samples = report.window
    voc = next(value for value in report.values if value.quantity == "voc")
    setup = Setup(
        gas=voc.gas, rate_hz=rate_hz, samples=samples, sensor=voc.sensor, simulated=report.simulated
    )
    return Capture(folder, setup)


def still_wanted(
    capture: Capture, levels: Sequence[float], humidities: Sequence[float], each: int, factor: float
) -> tuple[Gas, ...]:
    """Humidity changes slowest, since it takes longest to settle."""
    taken = capture.windows()
    wanted = []
    targets: Sequence[float | None] = humidities
    for humidity in targets or [None]:
        for ppb in dict.fromkeys(levels):
            there = sum(
                math.isclose(window.concentration, ppb * factor)
                and (humidity is None or abs(window.humidity - humidity) <= HUMIDITY_MARGIN)
                for window in taken
            )
            if there < each:
                wanted.append(Gas(ppb, humidity, each - there))
    return tuple(wanted)


def keep_window(capture: Capture, update: Captured) -> None:
    capture.add(Window(np.frombuffer(update.samples, "<f4"), **update.facts))
