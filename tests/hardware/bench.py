"""Devices on a simulated rig, on virtual time or behind real pseudo-terminals."""

import os
import select
import threading
import time
import tty
from contextlib import contextmanager

import msgspec
import numpy as np

from vocsense_core.electrochemical import TYPICAL
from vocsense_core.pid import Pid
from vocsense_hardware.clock import VirtualClock
from vocsense_hardware.instruments import Instruments
from vocsense_hardware.registry import AnyDevice
from vocsense_hardware.rig import Rig
from vocsense_hardware.signals import Trace

AIR = {
    "temperature": 23.4,
    "humidity": 61.0,
    "pressure": 987.0,
    "pm25": 200.0,
    "o3": 300.0,
    "co": 7000.0,
    "wind_speed": 4.2,
    "wind_direction": 10.0,
    "pid_mv": 812.0,
    "no2_we": 250.0,
    "no2_ae": 1500.0,
}
PID = {"pid_mv": 1}
CELL = {"no2_we": 2, "no2_ae": 3}

# A working [[device]] table for every driver, by the name that tests know it by.
I2C = {
    "ads1115": {"type": "ads1115", "channels": PID},
    "ads1115 shared": {"type": "ads1115", "channels": PID | CELL},
    "ads1015": {"type": "ads1015", "channels": PID},
    "ads1015 shared": {"type": "ads1015", "channels": CELL, "range_v": 2.048},
    "mcp3424": {"type": "mcp3424", "channels": PID, "bits": 14, "divider": 2.471},
    "mcp3424 18 bits": {"type": "mcp3424", "channels": PID | CELL, "bits": 18},
    "sht3x": {"type": "sht3x"},
    "sht4x": {"type": "sht4x"},
    "bme280": {"type": "bme280"},
}
SERIAL = {
    "waveshare": {"type": "waveshare_ai8", "port": "p", "channels": PID | CELL},
    "ze25": {"type": "winsen", "port": "p", "model": "ze25", "gas": "o3"},
    "ze03": {"type": "winsen", "port": "p", "model": "ze03", "gas": "co", "ppm_per_count": 1},
    "dgs": {"type": "spec_dgs", "port": "p", "gas": "o3"},
    "pms5003": {"type": "pms5003", "port": "p"},
    "pms7003": {"type": "pms7003", "port": "p"},
    "sps30": {"type": "sps30", "port": "p"},
    "wind": {"type": "modbus_wind", "port": "p", "speed_scale": 0.1, "north_offset": 25},
}
TABLES = I2C | SERIAL


def devices(*tables):
    return msgspec.convert(tables, tuple[AnyDevice, ...])


def assert_true_to_air(traces, signals, air=AIR):
    assert traces.keys() == signals.keys()
    for name, trace in traces.items():
        truth = {"pm1": 0.7 * air["pm25"], "pm10": 1.5 * air["pm25"], **air}[name]
        error = (
            0.2 * truth if name.startswith("pm") else 3 if name == "o3" else signals[name].resolution or 0.3
        )
        assert np.abs(trace.values - truth).max() <= error, name


class Bench:
    """`air` may be changed between runs. `chip` is the first device's emulator."""

    def __init__(self, *tables, air=AIR, pid=None):
        self.air = dict(air)
        self.devices = devices(*tables)
        self.rig = Rig(self.devices, pid or Pid(), TYPICAL, lambda _: self.air)
        self.chip = self.rig.emulators[self.devices[0].label]
        self.instruments = Instruments(self.devices, self.rig)
        self.now = 1000.0
        self.instruments.advance(self.now)

    def run(self, seconds):
        self.now += seconds
        self.instruments.advance(self.now)
        return self.instruments.drain()

    def check(self, traces):
        assert_true_to_air(traces, self.instruments.signals, self.air)

    @property
    def failing(self):
        return self.instruments.failing(self.now)

    def bus(self):
        """The first device's bus and its clock, for playing a careless driver."""
        clock = VirtualClock(self.now)
        return self.devices[0].open(self.rig, clock), clock


@contextmanager
def plugged_in(emulator, link):
    """An emulator at the far end of a new pseudo-terminal, with `link` as its stable name."""
    master, slave = os.openpty()
    tty.setraw(slave)
    os.set_blocking(master, False)
    link.symlink_to(os.ttyname(slave))
    pulled = threading.Event()

    def serve():
        while not pulled.is_set():
            wait = min(max(emulator.next_output() - time.monotonic(), 0), 0.05)
            if select.select([master], [], [], wait)[0]:
                emulator.hear(os.read(master, 1024), time.monotonic())
            data = emulator.output(time.monotonic())
            for start in range(0, len(data), 7):  # in bursts, as from a USB adapter
                os.write(master, data[start : start + 7])
                time.sleep(0.001)

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield master
    finally:
        pulled.set()
        thread.join()
        link.unlink()
        os.close(master)
        os.close(slave)


@contextmanager
def running(instruments):
    instruments.start()
    try:
        yield instruments
    finally:
        instruments.stop()


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def collect(instruments, names, count=1):
    """At least `count` samples of each name, from instruments that run on real time."""
    traces = {}

    def enough():
        for name, trace in instruments.drain().items():
            traces[name] = (
                Trace(*map(np.append, traces[name], trace, strict=True)) if name in traces else trace
            )
        return all(name in traces and len(traces[name].times) >= count for name in names)

    wait_for(enough)
    return traces
