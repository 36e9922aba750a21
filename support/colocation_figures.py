"""Figures on public co-locations: the SRA-SVR paper's own data, and hourly models on faster rows."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from support.figure import Figure
from vocsense_analysis.metrics import rmse
from vocsense_analysis.tables import Table, TableOptions, read_series
from vocsense_core.calibrator import Calibrator
from vocsense_training.calibration.applying import calibrated
from vocsense_training.calibration.colocation import train_colocation
from vocsense_training.calibration.data import columns
from vocsense_training.calibration.data.pairing import pair
from vocsense_training.calibration.methods.sra_svr import fit_sra_svr
from vocsense_training.calibration.methods.stepwise import stepwise


def nanjing(data: Path, splits: int = 5) -> Iterator[Figure]:
    """The paper's random 70/30 split, in which neighbouring hours leak: it serves only to reproduce it."""
    sensor, reference = (
        read_series(data / f"colocation/nanjing/{name}.csv") for name in ("sensor", "reference")
    )
    found = pair(sensor, columns.reference_of(reference, "pm25"), "pm25")
    inputs, truth = found.inputs[found.paired], found.truth[found.paired]
    fits, shares = [], []
    for seed in range(splits):
        seen, unseen = np.split(
            np.random.default_rng(seed).permutation(len(truth)), [round(0.7 * len(truth))]
        )
        fits.append(stepwise(inputs[seen], truth[seen]).r2)
        residuals = fit_sra_svr(inputs[seen], truth[seen])(inputs[unseen]) - truth[unseen]
        shares.append(np.mean(np.abs(residuals) <= 10))
    yield Figure("Nanjing PM2.5: stepwise R²", float(np.mean(fits)), 0.89, 0.92)
    yield Figure("Nanjing PM2.5: SRA-SVR test residuals within ±10", float(np.mean(shares)), 0.82, 0.87)


def hourly_on_minutes(data: Path, files: tuple[str, ...] = ("june", "october")) -> Iterator[Figure]:
    """Trained on the first 70 % as hourly means; run on the rest as hourly means and as it was recorded."""
    for file in files:
        minutes = read_series(data / f"as-published/delhi-{file}.csv.gz", TableOptions(zone="+05:30"))
        minutes = _table(minutes, minutes.frame.dropna())
        hour = minutes.frame["time"].dt.floor("h")
        hours = _table(minutes, minutes.frame.drop(columns="time").groupby(hour).mean().reset_index())
        cut = round(0.7 * len(hours.frame))
        early = _table(hours, hours.frame[:cut])
        for target in ("no2", "o3"):
            model = Calibrator(train_colocation(early, early, target).data, target)
            slow = calibrated(model, hours)[0][cut:]
            fast = pd.Series(calibrated(model, minutes)[0]).groupby(hour).mean().to_numpy()[cut:]
            error = rmse(hours.frame[f"ref_{target}"][cut:], slow)
            name = f"Delhi {file} {target}: hourly means from minutes differ by, of the RMSE"
            yield Figure(name, rmse(slow, fast) / error, most=0.05)


def _table(like: Table, frame: pd.DataFrame) -> Table:
    frame = frame.reset_index(drop=True)
    return replace(like, frame=frame, text=frame[[]])
