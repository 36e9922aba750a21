"""What a demo shows: its boxes and their air, the site's settings, and the history before it starts."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import msgspec
import pandas as pd

from vocsense_analysis.tables import Table
from vocsense_core import electrochemical
from vocsense_hardware.surroundings import Air

# The device that gives each of the air's keys.
DEVICE_OF = {
    **dict.fromkeys(["voc", "pid_mv"], "pid_adc"),
    **dict.fromkeys(["no2", "o3", "no2_we", "no2_ae", "ox_we", "ox_ae"], "cell_adc"),
    **dict.fromkeys(["temperature", "humidity"], "sht4x"),
    "pressure": "bme280",
    **dict.fromkeys(["pm25", "pm10"], "pms5003"),
    **dict.fromkeys(["wind_speed", "wind_direction"], "modbus_wind"),
}

_DEVICES: dict[str, dict[str, Any]] = {
    # A tenth of a real box's rate, so that a dozen share one core.
    "pid_adc": {"type": "ads1115", "channels": {"pid_mv": 0}, "rate_hz": 10, "period_s": 10},
    "cell_adc": {
        "type": "ads1115",
        "address": 0x49,
        "channels": {"no2_we": 0, "no2_ae": 1, "ox_we": 2, "ox_ae": 3},
        "range_v": 1.024,
    },
    "sht4x": {"type": "sht4x"},
    "bme280": {"type": "bme280"},
    "pms5003": {"type": "pms5003", "port": "/dev/serial0", "period_s": 10},
    "modbus_wind": {"type": "modbus_wind", "port": "/dev/ttyUSB0", "speed_scale": 0.1},
}
_NEVER_PLAYED = {"pms5003": ["pm1"], "bme280": ["temperature", "humidity"]}


@dataclass(frozen=True)
class DemoBox:
    name: str
    place: tuple[float, float]
    config: dict[str, Any]  # its box.toml, but for the name and the uplink
    air: Air
    step_s: float  # how often the air is asked
    models: tuple[bytes, ...] = ()
    spans_ppb: dict[str, float] = field(default_factory=dict)  # quantities to zero and span before the start
    unplugged: Callable[[float], Collection[str]] = lambda time_s: ()


@dataclass(frozen=True)
class Scene:
    settings: dict[str, Any]  # its gateway.toml
    boxes: list[DemoBox]
    start_s: int  # when the boxes take over from the history
    end_s: float
    history: Table | None = None  # hourly
    forecast: str | None = None  # the quantity for which a forecaster is trained
    simulated: bool = True
    files: dict[str, bytes] = field(default_factory=dict)  # for the site's folder


def box_config(keys: Collection[str], period_s: int, pid: dict[str, Any] | None = None) -> dict[str, Any]:
    """The settings of a box that can measure these keys of the air."""
    labels = {DEVICE_OF[key] for key in keys}
    devices = [{"name": label, "period_s": period_s, **_DEVICES[label]} for label in sorted(labels)]
    for device in devices:  # an emulator would make up what the air does not give
        offered = [key for key, label in DEVICE_OF.items() if label == device["name"]]
        if device["type"] != "ads1115":
            device["omit"] = [key for key in offered if key not in keys] + _NEVER_PLAYED.get(
                device["type"], []
            )
    return {
        "simulated": True,
        "period_s": period_s,
        "device": devices,
        "pid": (pid or {}) if "pid_adc" in labels else None,
        "cells": msgspec.to_builtins(electrochemical.TYPICAL) if "cell_adc" in labels else {},
    }


def table_of(frame: pd.DataFrame, units: dict[str, str]) -> Table:
    return Table(frame, {name: units[name] for name in frame if name in units}, [], frame[[]])
