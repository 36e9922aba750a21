"""Training on four years of 12 stations, a backtest, and the gateway's cycle with that model."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.forecast.cycle import cycle_seconds, map_errors
from support.simulated.network import tables, town
from vocsense_analysis.forecast.history import NetworkHistory, hour_text
from vocsense_analysis.forecast.intervals import Tracker
from vocsense_analysis.forecast.runtime import Forecaster
from vocsense_analysis.tables import read_series, read_stations, write_table

BACKTEST_DAYS = 30


def command(*words: object) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak GiB of one run of `vocsense forecaster`."""
    started = time.perf_counter()
    line = [sys.executable, "-m", "vocsense", "forecaster", *map(str, words)]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        said = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(said)
    peak = usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak


def network(data: str | None, days: int) -> NetworkHistory:
    if data:
        folder = Path(data) / "network/beijing-12"
        frame = read_series(folder / "readings.csv.gz").frame
        history = NetworkHistory.from_table(frame, read_stations(folder / "stations.csv"))
        return history.until(history.first_hour + 24 * days - 1)
    history = town(12, days)
    more = {
        name: town(12, days, seed).values["no2"] for seed, name in enumerate(["pm10", "so2", "co", "o3"], 1)
    }
    return replace(history, values={**history.values, **more})


def issue_seconds(model: bytes, boxes: int) -> float:
    forecaster, history, seconds = Forecaster(model, "model"), town(boxes, 28), []
    others = dict.fromkeys(forecaster.quantities, history.values["no2"])
    history = replace(history, values=others | dict(history.values))
    for _ in range(3):
        started = time.perf_counter()
        forecaster.issue(history, Tracker())
        seconds.append(time.perf_counter() - started)
    return float(np.median(seconds))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=1461, help="of history to train on")
    parser.add_argument("--boxes", type=int, default=500)
    options, data = parser.parse_args(), os.environ.get("VOCSENSE_DATA")
    history = network(data, options.days)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = (
            "--readings",
            folder / "readings.csv",
            "--stations",
            folder / "stations.csv",
            "--default-units",
        )
        for frame, path in zip(tables(history), files[1::2], strict=True):
            write_table(frame, Path(path))
        seconds, cpu, peak = command("train", *files, "--quantity", "pm25", "-o", folder / "model.onnx")
        model = (folder / "model.onnx").read_bytes()
        # A backtest must follow the training period, so the first weeks are played again at its end.
        again = replace(
            history.until(history.first_hour + 24 * BACKTEST_DAYS - 1), first_hour=history.last_hour + 1
        )
        write_table(tables(again)[0], folder / "readings.csv")
        start = "--from", hour_text(again.first_hour)
        replay = command("backtest", folder / "model.onnx", *files, *start, "-o", folder / "out.csv")
    cycle = cycle_seconds(model, options.boxes)
    source = "Beijing's" if data else "simulated"
    print(
        f"\nTraining for 24 horizons on {options.days} days of {source} 12 stations, {os.cpu_count()} cores"
    )
    print(f"  {seconds:.0f} s (required: 180), {cpu:.0f} CPU-s, {peak:.2f} GiB (required: 2)")
    print(f"  model: {len(model) / 2**20:.1f} MiB")
    print(f"Backtest of {BACKTEST_DAYS} days: {replay[0]:.1f} s, {replay[1]:.1f} CPU-s, {replay[2]:.2f} GiB")
    print(f"One forecast for {options.boxes} boxes: {issue_seconds(model, options.boxes):.2f} s")
    print(f"The gateway's cycle for {options.boxes} boxes and 2,500 cells: {cycle:.2f} s (required: 2)")
    print(
        *(map_errors(Path(data)) if data else ["Map errors need the public data: set VOCSENSE_DATA."]),
        sep="\n",
    )
    return int(seconds > 180 or peak > 2 or cycle > 2)


if __name__ == "__main__":
    sys.exit(main())
