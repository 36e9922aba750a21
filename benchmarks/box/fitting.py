"""A full simulated box, its three trained models, and a real TLS site for it to report to."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from support import servers
from vocsense_analysis.tables import read_series, write_table
from vocsense_core.capture import Setup, Window
from vocsense_core.electrochemical import TYPICAL
from vocsense_core.pid import Pid
from vocsense_core.times import HOUR_S
from vocsense_hardware.surroundings import Surroundings
from vocsense_training.calibration.colocation import train_colocation
from vocsense_training.calibration.windows import train_windows

RATE_HZ, SAMPLES = 100.0, 6000
_WIND = '\n[[device]]\ntype = "modbus_wind"\nport = "/dev/ttyUSB0"\nspeed_scale = 0.1\n'


def pid_windows(count: int, seed: int) -> list[Window]:
    chance, pid, windows = np.random.default_rng(seed), Pid(), []
    for number in range(count):
        air = {"voc": chance.uniform(0, 2000), "humidity": chance.uniform(20, 85), "temperature": 20.0}
        surroundings = Surroundings(lambda _, air=air: air, pid, {}, seed + number, 1.0)
        ppb = pid.equivalents(
            surroundings.waveform("pid_mv", np.arange(SAMPLES) / RATE_HZ), pid.zero, pid.sensitivity
        )
        physical = ppb.mean() / pid.response(20.0, air["humidity"])
        windows.append(Window(ppb, air["voc"], physical, 600.0 * number, 20.0, air["humidity"]))
    return windows


def window_model(windows: list[Window]) -> bytes:
    return train_windows(Setup(rate_hz=RATE_HZ, samples=SAMPLES, simulated=True), windows, "pca-ga-svr").data


def cell_models() -> list[bytes]:
    """From a month of simulated hourly co-location."""
    chance, hours = np.random.default_rng(0), np.arange(720)
    truth = {"no2": chance.gamma(4, 5, 720), "o3": chance.gamma(4, 8, 720)}
    truth |= {"temperature": 16 + 8 * np.sin(hours / 3.82), "humidity": chance.uniform(35, 85, 720)}
    surroundings = Surroundings(
        lambda t: {k: v[int(t // HOUR_S)] for k, v in truth.items()}, None, TYPICAL, 0, HOUR_S
    )
    signals = ["no2_we", "no2_ae", "ox_we", "ox_ae"]
    sensor = {f"{name} (mV)": [surroundings.millivolts(name, HOUR_S * h) for h in hours] for name in signals}
    sensor |= {"temperature (°C)": truth["temperature"], "humidity (%)": truth["humidity"]}
    reference = {f"{gas} (ppb)": truth[gas] for gas in ("no2", "o3")}
    times, tables = pd.date_range("2026-01-01", periods=720, freq="h", tz="UTC"), []
    with tempfile.TemporaryDirectory() as folder:
        for columns in (sensor, reference):
            write_table(pd.DataFrame({"time": times} | columns), Path(folder, "table.csv"))
            tables.append(read_series(Path(folder, "table.csv")))
    return [train_colocation(*tables, gas, "auto", simulated=True).data for gas in ("no2", "o3")]


def vocsense(*words: object, folder: Path) -> str:
    command = [*servers.VOCSENSE, *map(str, words)]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def site(folder: Path) -> Iterator[None]:
    port = servers.free_port()
    vocsense("gateway", "init", "site", "--host", "127.0.0.1", "--mqtt-port", port, folder=folder)
    broker = [servers.find_program("mosquitto"), "-c", folder / "site/broker/mosquitto.conf"]
    http = servers.free_port()
    gateway = [*servers.VOCSENSE, "gateway", "run", folder / "site", "--http-port", http]
    with (
        servers.Daemon(broker, folder / "broker.log", port),
        servers.Daemon(gateway, folder / "gateway.log", http),
    ):
        yield


def full_box(folder: Path, name: str) -> Path:
    """A PID at 100 Hz, two cells, temperature and humidity, particles and wind, enrolled at the site."""
    vocsense("gateway", "enroll", "site", name, "--latitude", 52, "--longitude", 4, folder=folder)
    vocsense("edge", "init", f"{name}.json", "--simulated", "--folder", name, folder=folder)
    config = folder / name / "box.toml"
    config.write_text(config.read_text().replace("rail_mv", "zero_mv = 65\nrail_mv") + _WIND)
    return folder / name
