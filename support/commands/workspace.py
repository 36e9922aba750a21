"""A folder with one simulated file of each kind that users bring. Each is made when it is first named."""

import json
import math
import shlex
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from click.testing import CliRunner

from support.boxes import line_model
from support.calibration import save
from support.servers import VOCSENSE, Daemon, wait_until
from support.simulated import leak_files
from support.simulated.colocation import colocation
from support.simulated.large_site import LargeSite
from support.simulated.network import tables, town
from support.simulated.panels import simulated
from support.simulated.pid_windows import SETUP, humid_windows
from support.simulated.pid_zero import logged_table
from vocsense.cli import main
from vocsense_analysis.outlines import collection, feature
from vocsense_analysis.tables import write_table
from vocsense_core.capture import Capture
from vocsense_core.errors import VocsenseError
from vocsense_edge import control
from vocsense_edge.folder import BoxFolder

PASSWORD = "not a real password"
_SEED = 41  # none that the other benchmarks use
_BOX = """\
box = "b1"
simulated = true
period_s = 1
window_s = 3
uplink = {{ port = {port} }}
routines = {{ stable_s = 3, clear_s = 1 }}
pid = {{ zero_mv = 65, mv_per_ppm = 30 }}
device = [{{ type = "ads1115", channels = {{ pid_mv = 0 }}, rate_hz = 20 }}]
"""
_MADE_BY = {
    "secure": "gateway init secure --host 127.0.0.1",
    "enrolment.json": "gateway enroll secure b1 --latitude 52 --longitude 4 -o enrolment.json",
    "backup.tar.gz": "gateway backup site -o backup.tar.gz",
    "no2.onnx": "calibrator train --sensor sensor.csv --reference reference.csv --target no2 -o no2.onnx",
    "pm25.onnx": "forecaster train --readings earlier.csv --stations stations.csv --quantity pm25 --quick "
    "-o pm25.onnx",
    # Over a few hours it passes its gate even on a short history.
    "forecaster.onnx": "forecaster train --readings earlier.csv --stations stations.csv --quantity pm25 "
    "--quick --horizons 1-3 -o forecaster.onnx",
}


@dataclass(frozen=True)
class Size:
    name: str
    boxes: int
    days: int  # of hourly history
    reading_days: float  # of one box's readings, 10 s apart
    colocation_days: int  # of a sensor's rows, a minute apart
    windows: int
    regions: int


SIZES = [
    Size("small", 6, 21, 0.3, 4, 21, 2),
    Size("usual", 12, 90, 3, 30, 84, 10),
    Size("tenfold", 40, 270, 30, 300, 840, 100),
]


class Workspace:
    """`port` is that of a broker for the box."""

    def __init__(self, folder: Path, size: Size, port: int) -> None:
        folder.mkdir(exist_ok=True)
        self.folder, self.size, self._port = folder, size, port
        self.large_site = LargeSite(size.boxes, size.days, size.reading_days)

    def words(self, line: str) -> list[str]:
        """The line's words, once every input that it names is there."""
        now = pd.Timestamp(self.large_site.now_ms, unit="ms", tz="UTC")
        times = {"first": now - pd.Timedelta(days=self.size.days), "now": now, "later": self._later}
        words = shlex.split(line.format(**{name: time.isoformat() for name, time in times.items()}))
        for word, before in zip(words, ["", *words], strict=False):
            if before not in ("-o", "init") or words[0] == "edge":
                self.make(word)
        return words

    def run(self, line: str) -> None:
        words = self.words(line)
        with chdir(self.folder):
            result = CliRunner().invoke(main, words, input=PASSWORD, catch_exceptions=False)
        if result.exit_code:
            raise RuntimeError(f"{line}:\n{result.output}")

    def make(self, name: str) -> None:
        path = self.folder / name
        if path.exists():
            return
        match name:
            case "site":
                self.large_site.build(path)
            case "box":
                path.mkdir()
                (path / "box.toml").write_text(_BOX.format(port=self._port))
                (path / "air.toml").write_text("pid_mv = 65\n")
            case "voc.onnx":
                path.write_bytes(line_model())
            case "readings.csv":
                write_table(self._network[0], path)
            case "earlier.csv":
                write_table(self._network[0][self._network[0]["time"] < self._later], path)
            case "stations.csv":
                write_table(self._network[1], path)
            case "weather.csv":
                wind = self._network[0].groupby("time", as_index=False)["wind_speed (m/s)"].mean()
                write_table(wind.assign(lead_hours=24), path)
            case "sensor.csv" | "reference.csv":
                sensor, reference = colocation(self.size.colocation_days, 60, _SEED)
                save(sensor, self.folder / "sensor.csv")
                hourly = reference.frame.resample("h", on="time").mean().reset_index()
                write_table(hourly.rename(columns={"no2": "no2 (ppb)"}), self.folder / "reference.csv")
            case "windows":
                capture = Capture(path, SETUP)
                for window in humid_windows(self.size.windows, _SEED):
                    capture.add(window)
            case "pid.csv":
                times = pd.date_range("2025-01-01", periods=360, freq="10s", tz="UTC")
                write_table(pd.DataFrame({"time": times, "pid_mv": 66 + np.sin(np.arange(360))}), path)
            case "voc.csv":
                write_table(logged_table(self.size.colocation_days, _SEED), path)
            case "minutes.csv" | "boxes.csv" | "equipment.csv" | "plant.geojson":
                leak_files.write(self.folder, math.ceil(10 * self.size.reading_days), _SEED)
            case "panel.csv":
                write_table(simulated(self.size.regions, 20, _SEED), path)
            case "scenarios.toml":
                path.write_text("[scenario.slow]\ngdp = 1.5\n\n[scenario.fast]\ngdp = 6\npeople = 0.5\n")
            case "regions.geojson":
                path.write_text(json.dumps(collection(list(map(_square, range(self.size.regions))))))
            case _ if name in _MADE_BY:
                self.run(_MADE_BY[name])

    @contextmanager
    def running_box(self) -> Iterator[None]:
        def measuring() -> bool:
            with suppress(VocsenseError):
                report = control.ask(BoxFolder(self.folder / "box"), control.Status(), control.Report)
                return report.reading_age_s is not None
            return False

        command = [*VOCSENSE, *self.words("edge run --folder box")]
        with Daemon(command, self.folder / "box" / "log", cwd=self.folder):
            wait_until(measuring, "the box's first reading")
            yield

    @cached_property
    def _network(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        return tables(town(self.size.boxes, self.size.days, _SEED))

    @cached_property
    def _later(self) -> pd.Timestamp:
        """Where training ends, and a backtest starts."""
        return self._network[0]["time"].quantile(0.8).floor("h")


def _square(region: int) -> dict[str, object]:
    corners = np.add(divmod(region, 10), [[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]])
    return feature("Polygon", [corners.tolist()], {"name": f"r{region:02}"})
