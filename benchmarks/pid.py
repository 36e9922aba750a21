"""A real PID's month, by `calibrator zero` and through a box. It needs VOCSENSE_DATA.

Where `tools/score_pid.py` stands beside that folder, its verdict counts too.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from support import ivey
from support.figure import Figure
from support.pid_figures import LEAKS, Leak, Log, detections, month, score
from vocsense_analysis.aggregation import PUBLISHED_EDGES
from vocsense_core.flags import Flag
from vocsense_core.records import Health
from vocsense_core.times import DAY_S, HOUR_S
from vocsense_core.units import conversion

_WEATHER_FLAGS = Flag.MISSING_INPUT | Flag.NEAR_CONDENSATION
_LOWEST_BAND_PPB = PUBLISHED_EDGES[0] * conversion("voc", "µg/m³", "ppb")[0]
_SIZES_PPB = (20, 40, 60, 100, 200)


def accuracy(data: Path, log: Log) -> Iterator[Figure]:
    began = time.process_time()
    values, uncertainties = log.corrected()
    yield Figure("CPU for a reading, µs", 1e6 * (time.process_time() - began) / len(values))
    before, after = (
        score(data, log.time_s, *log.corrected(False)),
        score(data, log.time_s, values, uncertainties),
    )
    yield Figure("RMSE of the zeroed PID, ppb", before.rmse)
    yield Figure("Less its learnt zero, as a share of that (aim 0.45)", after.rmse / before.rmse, most=0.62)
    for name, scored in (("Its uncertainty", after), ("The uncorrected PID's uncertainty", before)):
        yield Figure(f"{name} covers", scored.coverage, least=0.9)
        yield Figure("  in RMSEs", scored.uncertainty / scored.rmse, most=3)
    for name, leak in LEAKS.items():
        yield Figure(f"Kept of {name}", log.kept(leak, values), least=0.8)
    for name, series in (("as logged", log.ppb), ("less its learnt zero", values)):
        yield Figure(f"Share above the detection limit, {name}", detections(log.time_s, series)[0], most=0.1)
        hourly = pd.Series(series).groupby(log.time_s // HOUR_S).mean()
        yield Figure("  share of hours in an aggregation band", np.mean(hourly > _LOWEST_BAND_PPB))


def other_sensors(data: Path, log: Log) -> None:
    """The same plumes on another zero. These figures are for information."""
    low = pd.Series(log.ppb).rolling(31, center=True, min_periods=1).quantile(0.3).to_numpy()
    plumes = np.maximum(log.ppb - low - 5, 0)
    cases = {f"Its zero times {k:g}": log._replace(ppb=plumes + k * (log.ppb - plumes)) for k in (-1, 0.5, 2)}
    cases |= {"No weather": log.without_weather(), "A row in ten": Log(*(column[::10] for column in log))}
    print(f"\n{'':24}RMSE ratio  Covers  Kept of each leak")
    for name, case in cases.items():
        values, uncertainties = case.corrected()
        after, before = score(data, case.time_s, values, uncertainties), score(data, case.time_s, case.ppb)
        kept = (f"{case.kept(leak, values):.2f}" for leak in LEAKS.values())
        print(f"{name:24}{after.rmse / before.rmse:10.2f}{after.coverage:8.2f} ", *kept)


def other_leaks(log: Log) -> None:
    values, days = log.corrected()[0], np.arange(0.6, 19, 1.13)
    print(f"\nLeaks that start at {len(days)} times: the median share kept, and how often it is half or more")
    leaks = {f"{ppb} ppb for {hours} h": (0.02, hours, ppb) for hours in (6, 72) for ppb in _SIZES_PPB}
    for name, shape in (leaks | {"200 ppb, rising for 100 h": (100, 130, 200)}).items():
        kept = np.array([log.kept(Leak(day, *shape), values) for day in days])
        kept = kept[np.isfinite(kept)]
        print(f"{name:28}{np.median(kept):6.2f}{np.sum(kept >= 0.5):4} of {len(kept)}")


def through_a_box(data: Path, log: Log) -> Iterator[Figure]:
    """With no noise, as that is hardest for the stuck test."""
    records = ivey.Month(data, noise_mv=0.0).play()
    time_s, values, flags = records.series("voc")
    ratio = score(data, time_s, values).rmse / score(data, log.time_s, log.ppb).rmse
    yield Figure("Through the drivers and a box: RMSE ratio", ratio, most=0.62)
    yield Figure(
        "  readings flagged for more than the weather",
        np.count_nonzero(flags.astype(int) & ~_WEATHER_FLAGS.value),
        most=0,
    )
    yield Figure(
        "  reports that blame the PID",
        sum(any("voc" in name for name in one.failing) for one in records.of(Health)),
        most=0,
    )
    yield Figure("  days that pass 500 ppb", len(np.unique(time_s[values > 500] // DAY_S)), least=2, most=2)


def main() -> int:
    if not os.environ.get("VOCSENSE_DATA"):
        sys.exit("Set VOCSENSE_DATA to the folder of public data.")
    data = Path(os.environ["VOCSENSE_DATA"]).resolve()
    log, scorer = month(data), data.parent / "tools/score_pid.py"
    command = [sys.executable, scorer, "--data", data / "pid/ivey"]
    failed = scorer.exists() and subprocess.run(command, check=False).returncode != 0
    figures = [*accuracy(data, log), *through_a_box(data, log)]
    print(*figures, sep="\n")
    other_sensors(data, log)
    other_leaks(log)
    return int(failed or not all(figure.met for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
