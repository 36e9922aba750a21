"""What devices measure, and where their samples wait to be collected."""

import threading
from array import array
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vocsense_core.flags import Flag
from vocsense_core.possible import possible
from vocsense_core.units import UG_M3, WEATHER_UNITS
from vocsense_hardware.clock import Floats


@dataclass(frozen=True, slots=True)
class Signal:
    """A raw voltage in mV, or a quantity in the unit that a box reports."""

    name: str
    unit: str
    rate_hz: float
    device: str
    resolution: float = 0.0  # one step of the converter, where there is one


class Trace(NamedTuple):
    times: Floats
    values: Floats
    flags: NDArray[np.uint32]


def measured_unit(name: str) -> str:
    return WEATHER_UNITS.get(name, UG_M3 if name.startswith("pm") else "ppb")


class Collector:
    """One device's samples since the last drain. Its thread adds, and any other drains."""

    def __init__(self, omit: tuple[str, ...]) -> None:
        self._omit = omit
        self._lock = threading.Lock()
        self._columns: dict[str, tuple[array[float], array[float], array[int]]] = {}

    def add(self, time: float, values: dict[str, float], flags: int = 0) -> None:
        with self._lock:
            for name, value in values.items():
                times, column, marks = self._column(name)
                times.append(time)
                column.append(value)
                marks.append(flags if possible(name, value) else flags | Flag.OUT_OF_RANGE)

    def extend(self, name: str, trace: Trace) -> None:
        with self._lock:
            times, values, flags = self._column(name)
            times.frombytes(trace.times.tobytes())
            values.frombytes(trace.values.tobytes())
            flags.frombytes(trace.flags.tobytes())

    def drain(self) -> dict[str, Trace]:
        with self._lock:
            columns, self._columns = self._columns, {}
        return {
            name: Trace(np.frombuffer(times), np.frombuffer(values), np.frombuffer(flags, np.uint32))
            for name, (times, values, flags) in columns.items()
            if times and name not in self._omit
        }

    def _column(self, name: str) -> tuple[array[float], array[float], array[int]]:
        if name not in self._columns:
            self._columns[name] = array("d"), array("d"), array("I")
        return self._columns[name]
