"""A scene from recordings: the last hours are played into the emulators, and the rest is history."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vocsense.demo.scene import DEVICE_OF, DemoBox, Scene, box_config, table_of
from vocsense.demo.tank_terminal import PROJECTION
from vocsense_analysis.leaks.layout import Spot
from vocsense_analysis.leaks.listings import read_spots
from vocsense_analysis.tables import Table, TableOptions, read_series
from vocsense_core.commands import note
from vocsense_core.errors import VocsenseError
from vocsense_core.gases import Gas, is_seen, parse_gas
from vocsense_core.pid import MODELS
from vocsense_core.times import HOUR_S
from vocsense_core.units import PPB, as_gas, conversion, default_unit
from vocsense_training.calibration.colocation import train_colocation

_SPECIES = ("toluene", "benzene", "xylene", "ethylbenzene", "styrene", "methane")
_ELECTRODES = {"no2_we", "no2_ae", "ox_we", "ox_ae"}
_CLEAN_HS_MV = 90  # only the high-sensitivity PID rests above this
_WEATHER = ("temperature", "humidity", "pressure", "wind_speed", "wind_direction")
_BANDS = (2, 3, 5, 10, 20)  # times the usual value
_USED_RANGE = 0.8  # of a PID's, by a recording's highest value


class Recording:
    """One station's rows. Each holds until the next, or for two usual steps at most."""

    def __init__(self, rows: pd.DataFrame) -> None:
        rows = rows.sort_values("time", kind="stable")
        stamps = (rows["time"] - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
        steps = np.diff(stamps.unique())
        step_s = float(np.median(steps)) if len(steps) else HOUR_S
        # Rows whose stamps were cut to the minute are spread over it.
        same = stamps.groupby(stamps)
        self._starts = (stamps + step_s * same.cumcount() / same.transform("size")).to_numpy()
        following = np.append(self._starts[1:], np.inf)
        self._ends = np.where(following - self._starts < 2 * step_s, following, self._starts + step_s)
        self._rows = rows.drop(columns="time").dropna(axis=1, how="all")
        # Dry where no humidity was recorded, as the box could not correct for any.
        # A recording holds its own instrument's drift, so the emulator adds none.
        self._held = [
            {"humidity": 0.0, "pid_drift": 0.0, **row}
            for row in self._rows.ffill().bfill().to_dict("records")
        ]
        self._missing = self._rows.isna().to_numpy()
        self.keys, self.step_s = list(self._rows), float(np.median(self._ends - self._starts))

    def air(self, time_s: float) -> dict[str, float]:
        return self._held[self._row(time_s)]

    def unplugged(self, time_s: float) -> set[str]:
        """The devices to unplug at this time, so that a gap in the recording stays a gap."""
        row = self._row(time_s)
        missing = self._missing[row] | (not self._starts[row] <= time_s < self._ends[row])
        return {DEVICE_OF[key] for key, gone in zip(self.keys, missing, strict=True) if gone}

    def _row(self, time_s: float) -> int:
        return max(int(self._starts.searchsorted(time_s, "right")) - 1, 0)


def replay_scene(source: Path, hours: float, options: TableOptions) -> Scene:
    """`source` is one table, or a folder with readings and stations, or with a sensor and its reference."""
    path = _find(source, "readings") or _find(source, "sensor") or source
    if not path.is_file():
        raise VocsenseError(f"{source} holds neither readings.csv nor sensor.csv, plain or gzipped.")
    table = _read(path, options)
    frame, units, pid = _as_air(table, path)
    frame["station"] = frame.get("station", source.stem.partition(".")[0])
    keys = [key for key in frame if key in DEVICE_OF]
    frame = frame.dropna(subset=keys, how="all")
    places = _places(source, frame["station"].unique().tolist(), options)

    last_s = frame["time"].max().timestamp() // HOUR_S * HOUR_S + HOUR_S
    start_s = int(max(last_s - np.ceil(hours) * HOUR_S, frame["time"].min().timestamp() // HOUR_S * HOUR_S))
    later = frame["time"] >= pd.Timestamp(start_s, unit="s", tz="UTC")
    models = _cell_models(source, frame[~later], units, options)
    boxes = []
    for station, rows in frame[later].groupby("station", sort=False):
        rows = rows[["time", *keys]]
        if "voc" in keys:
            rows["voc"] *= conversion("voc", units["voc"], PPB)[0] / pid.get("response_factor", 1)
        recording = Recording(rows)
        period_s = 10 if recording.step_s < 60 else 60
        # Recorded millivolts take no notice of calibration gas.
        spans = {"voc": 1000.0} if "voc" in recording.keys else {}
        config = box_config(recording.keys, period_s, pid)
        # An emulator ramps from one step's air to the next, which must not blur a minute's plume.
        step_s = 1 if period_s == 10 else 60 if recording.step_s > 600 else 5
        boxes.append(
            DemoBox(
                _box_name(station),
                (places[station].latitude, places[station].longitude),
                config,
                recording.air,
                step_s,
                tuple(models.values()),
                spans,
                recording.unplugged,
            )
        )

    measured = [key for key in keys if key not in {*_ELECTRODES, "pid_mv"}]
    earlier = frame.loc[~later, ["time", "station", *measured]].assign(
        station=lambda t: t["station"].map(_box_name)
    )
    history = table_of(earlier, units) if measured and len(earlier) else None
    forecast = next((key for key in ("voc", "pm25") if key in measured and len(places) > 1), None)
    stored = {key: units.get(key, PPB) for key in ("voc", "no2", "o3")}
    settings: dict[str, Any] = {"name": f"Replay of {source.resolve().name}", "units": stored}
    files = {f"{gas}.onnx": model for gas, model in models.items()}
    if (gas := parse_gas(pid.get("gas", ""))) and not is_seen(gas):
        settings["name"] += f" (recorded {gas.name}, made-up PIDs)"
        # The published bands are for VOC, and would call clean air's methane extreme.
        usual = max(float(frame["voc"].median()), 1.0)
        settings["forecast"] = {"bands": {"voc": {"edges": [n * usual for n in _BANDS], "unit": "ppm"}}}
    heights = {_box_name(name): one.height for name, one in places.items() if one.height is not None}
    settings["leaks"] = {"heights": heights}
    if listed := _find(source, "equipment"):
        read_spots(listed, "equipment")  # the gateway would run on without a table that it cannot read
        files[listed.name] = listed.read_bytes()
        settings["leaks"]["equipment"] = listed.name
    return Scene(
        settings, boxes, start_s, min(start_s + HOUR_S * hours, last_s), history, forecast, False, files
    )


def _find(folder: Path, stem: str) -> Path | None:
    return next((path for end in (".csv", ".csv.gz") if (path := folder / (stem + end)).is_file()), None)


def _read(path: Path, options: TableOptions) -> Table:
    table = read_series(path, options)
    note(*table.notes)
    return table


def _box_name(station: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", station).lstrip("_.-")


def _as_air(table: Table, path: Path) -> tuple[pd.DataFrame, dict[str, str], dict[str, Any]]:
    """The columns that an emulator can play, in the default units, and the settings of the PID."""
    frame = table.frame.dropna(axis=1, how="all")
    pid: dict[str, Any] = {}
    sources = {key: key for key in _WEATHER if key in frame}
    if set(frame) >= _ELECTRODES:
        sources |= {key: key for key in sorted(_ELECTRODES)}
    if "pid_mv" in frame:
        sources["pid_mv"] = "pid_mv"
        pid["model"] = "minipid2-hs" if frame["pid_mv"].median() > _CLEAN_HS_MV else "minipid2-ppb"
        pid["zero_mv"] = max(float(frame["pid_mv"].quantile(0.02)), MODELS[pid["model"]].fault_below_mv)
    elif gas := next((name for name in ("voc", *_SPECIES) if name in frame), None):
        sources["voc"] = gas
        # An analyser's single species has no zero to learn, and a few ppb of it would pass for one.
        pid |= {"model": "minipid2-hs", "subtract_zero": gas == "voc"}
    sources |= {key: key for key in ("pm25", "pm10") if key in frame}
    if not sources:
        raise VocsenseError(f"{path} has none of the columns that a box measures: {', '.join(DEVICE_OF)}.")
    units = {key: default_unit(key) for key in sources}
    air = frame.filter(["time", "station"])
    for key, name in sources.items():
        scale, offset = conversion(name, table.units.get(name, default_unit(name)), units[key])
        air[key] = frame[name] * scale + offset
    played = [name if name == key else f"{name} as {key}" for key, name in sources.items()]
    note(f"Playing {', '.join(played)}.")
    if species := "voc" in sources and parse_gas(table.gas if sources["voc"] == "voc" else sources["voc"]):
        pid |= {"gas": species.name, "response_factor": 1.0, "molar_mass": species.molar_mass}
        units["voc"] = as_gas(units["voc"], species.label)
        if not is_seen(species):
            units["voc"] = _play_unseen(air, units["voc"], species, pid)
    return air, units, pid


def _play_unseen(air: pd.DataFrame, unit: str, gas: Gas, pid: dict[str, Any]) -> str:
    """Give the emulated PID a response that keeps the recording in its range. Returns the site's unit."""
    note(f"No real PID sees {gas.name}. The recording is real; the emulated PIDs' response is made up.")
    ppm = as_gas("ppm", gas.label)
    air["voc"] *= conversion("voc", unit, ppm)[0]
    pid["model"] = "minipid2-ppb"
    factor = 1000 * air["voc"].max() / (_USED_RANGE * MODELS[pid["model"]].range_ppb)
    pid["response_factor"] = float(max(math.ceil(factor), 1))
    return ppm


def _places(source: Path, stations: list[str], options: TableOptions) -> dict[str, Spot]:
    path = _find(source, "stations")
    if path is None and len(stations) == 1:
        return {stations[0]: Spot(stations[0], PROJECTION.latitude, PROJECTION.longitude)}
    if path is None:
        raise VocsenseError(f"{source} has several stations, so it must be a folder with a stations.csv.")
    known = {one.name: one for one in read_spots(path, "station", options)}
    if unknown := [station for station in stations if station not in known]:
        raise VocsenseError(f"{path} does not place {', '.join(unknown[:5])}.")
    return {station: known[station] for station in stations}


def _cell_models(
    source: Path, earlier: pd.DataFrame, units: dict[str, str], options: TableOptions
) -> dict[str, bytes]:
    """SRA-SVRs from the rows before the replay, where the electrodes stood beside a reference."""
    path = _find(source, "reference")
    if path is None or not set(earlier) >= _ELECTRODES:
        return {}
    if earlier.empty:
        raise VocsenseError(
            "The replay takes the whole recording, and leaves none to train on: give fewer --hours."
        )
    reference = _read(path, options)
    gases = [gas for gas in ("no2", "o3") if gas in reference.frame]
    if unstated := [gas for gas in gases if gas not in reference.units]:
        note(f"{path.name} states no unit for {' and '.join(unstated)}: taking ppb, as a box reports.")
    truth = table_of(reference.frame, dict.fromkeys(gases, PPB) | reference.units)
    sensor = table_of(earlier.drop(columns="station"), units)
    return {gas: train_colocation(sensor, truth, gas, "sra-svr").data for gas in gases}
