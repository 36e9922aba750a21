"""The simulated scene: a dozen boxes around a tank terminal, with three weeks of history."""

import json
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import pandas as pd

from vocsense.demo.scene import DemoBox, Scene, box_config, table_of
from vocsense.demo.tank_terminal import BOXES, PROJECTION, Terminal, outlines
from vocsense_core import electrochemical
from vocsense_core.averaging import DIRECTION, SPEED, direction_of, wind_vector
from vocsense_core.commands import note
from vocsense_core.pid import Pid
from vocsense_core.terms import Floats
from vocsense_core.times import HOUR_S, to_datetime
from vocsense_core.units import MV, PPB, UG_M3, WEATHER_UNITS
from vocsense_core.zero import ZeroTracker, corrected_rows
from vocsense_hardware.surroundings import Surroundings
from vocsense_hardware.zero_drift import zero_since_first
from vocsense_training.calibration.colocation import train_colocation

_HISTORY_HOURS = 21 * 24
_PERIOD_S = 30  # between readings: the boxes catch up with the present sooner than at 10
_CLEAN_S = 20 * 60  # of readings before the leak, for the baselines
_MAST = "north-gate"
_FAULTY = "south-west"  # its particle counter has come loose
_WIND = (SPEED, DIRECTION)
_ELECTRODES = ("no2_we", "no2_ae", "ox_we", "ox_ae")
_UNITS = {**dict.fromkeys(["voc", "no2", "o3"], PPB), "pm25": UG_M3, **dict.fromkeys(_ELECTRODES, MV)}
_UNITS |= WEATHER_UNITS

_SETTINGS = {
    "name": "Demo terminal",
    "units": {"voc": PPB, "no2": PPB, "o3": PPB},
    "forecast": {"grids": [{"name": "site", "method": "idw"}]},
    "web": {"outlines": "site.geojson"},
    "alarms": {"levels": [{"quantity": "voc", "level": 150, "unit": PPB}]},
}


def simulated_scene(now_s: float, hours: float | None) -> Scene:
    """The boxes run for the last `hours`, or else from before now for ever. A tank soon leaks."""
    start_s = int((now_s - HOUR_S * (hours or 1)) // HOUR_S * HOUR_S)
    end_s = np.inf if hours is None else start_s + HOUR_S * hours
    leak_s = start_s + _CLEAN_S + (0 if hours is None else HOUR_S * max(hours - 2, 0))
    terminal = Terminal(leak_s)
    if leak_s < end_s:
        note(
            f"To compare with what the gateway finds: {terminal.leaking} leaks {terminal.leak_kg_h:.0f} kg/h "
            f"from {to_datetime(1000 * leak_s):%H:%M} UTC."
        )
    history = _history(terminal, start_s)
    models = _cell_models(history[history["station"] == _MAST].drop(columns="station"))

    @lru_cache(maxsize=64)
    def ten_minutes(first_s: float) -> dict[str, list[list[float]]]:
        return {key: values.tolist() for key, values in terminal.air(first_s + np.arange(0, 600, 10)).items()}

    def air(column: int, time_s: float) -> dict[str, float]:
        first_s, rest_s = divmod(time_s, 600)
        return {key: values[int(rest_s // 10)][column] for key, values in ten_minutes(600 * first_s).items()}

    boxes = []
    for column, (name, *place) in enumerate(zip(BOXES, *PROJECTION.to_degrees(terminal.points), strict=True)):
        keys = [key for key in air(column, start_s) if name == _MAST or key not in _WIND]
        config = box_config(keys, _PERIOD_S, {"serial": f"SIM-{column + 1:02}"})
        box = DemoBox(
            name, (float(place[0]), float(place[1])), config, partial(air, column), 10, models, {"voc": 1000}
        )
        boxes.append(replace(box, unplugged=lambda _: ["pms5003"]) if name == _FAULTY else box)
    files = {"site.geojson": json.dumps(outlines()).encode()}
    return Scene(_SETTINGS, boxes, start_s, end_s, table_of(history, _UNITS), "voc", files=files)


def _history(terminal: Terminal, end_s: int) -> pd.DataFrame:
    hours = end_s - HOUR_S * np.arange(_HISTORY_HOURS, 0, -1)
    times_s = (hours[:, None] + np.arange(150.0, HOUR_S, 300)).ravel()
    air = terminal.air(times_s)
    air["voc"] = np.transpose([_reported_voc(times_s, air, column) for column in range(len(BOXES))])
    by_hour = {key: values.reshape(len(hours), -1, len(BOXES)) for key, values in air.items()}
    means = {key: values.mean(axis=1) for key, values in by_hour.items()}
    means[DIRECTION] = direction_of(wind_vector(by_hour[DIRECTION], by_hour[SPEED]).sum(axis=1))
    frame = pd.DataFrame(
        {
            "time": pd.to_datetime(hours.repeat(len(BOXES)), unit="s", utc=True).as_unit("ns"),
            "station": list(BOXES) * len(hours),
            **{key: values.ravel() for key, values in means.items()},
        }
    )
    frame.loc[frame["station"] != _MAST, list(_WIND)] = np.nan
    return frame


def _reported_voc(times_s: Floats, air: dict[str, Floats], column: int) -> Floats:
    """As a box gives it: with its PID's drift, less what it learns of that."""
    weather = air["temperature"][:, column], air["humidity"][:, column]
    physical = air["voc"][:, column] + zero_since_first(column, times_s, *weather)
    return corrected_rows(ZeroTracker(Pid().spec.detection_ppb), times_s, physical, 0, weather)[0]


def _cell_models(truth: pd.DataFrame) -> tuple[bytes, ...]:
    """NO2 and O3 calibrators from one simulated co-location, as all the simulated cells are alike."""
    times = [time.timestamp() for time in truth["time"]]
    air = dict(zip(times, truth.drop(columns="time").to_dict("records"), strict=True))
    cells = Surroundings(air.__getitem__, None, electrochemical.TYPICAL, seed=0, step_s=HOUR_S)
    millivolts = [[cells.millivolts(signal, time) for signal in _ELECTRODES] for time in times]
    sensor = truth[["time", "temperature", "humidity"]].join(
        pd.DataFrame(millivolts, truth.index, _ELECTRODES)
    )
    return tuple(
        train_colocation(table_of(sensor, _UNITS), table_of(truth, _UNITS), gas, "auto", simulated=True).data
        for gas in ("no2", "o3")
    )
