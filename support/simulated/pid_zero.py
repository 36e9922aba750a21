"""Simulated concentrations as boxes report them: with the emulated PID's drift, less the learnt zero."""

import numpy as np
import pandas as pd

from vocsense_core.times import DAY_S, HOUR_S
from vocsense_core.zero import ZeroTracker, corrected_rows
from vocsense_hardware.zero_drift import zero_since_first


def _weather(random, time_s):
    """Temperature and humidity: a daily cycle, fronts every few days, and some damp nights."""
    periods_s = HOUR_S * np.geomspace(20, 300, 8)
    front, moisture = (
        np.sin(2 * np.pi * (time_s[:, None] / periods_s + random.random(8))).sum(axis=1) / 2 for _ in range(2)
    )
    sun = -np.cos(2 * np.pi * (time_s / DAY_S - 0.1))
    return 10 + 6 * sun + 4 * front, np.clip(68 - 16 * sun + 12 * moisture, 15, 99)


def logged(days, seed, step_s=60):
    """Times, ppb, temperature and humidity of a PID in clean air that was zeroed at the start."""
    random, time_s = np.random.default_rng(seed), 1.75e9 // DAY_S * DAY_S + np.arange(0, days * DAY_S, step_s)
    air = _weather(random, time_s)
    return time_s, zero_since_first(seed, time_s, *air) + random.normal(0, 0.5, len(time_s)), *air


def logged_table(days, seed):
    time_s, *columns = logged(days, seed)
    named = dict(zip(["voc (ppb)", "temperature (°C)", "humidity (%)"], np.round(columns, 2), strict=True))
    return pd.DataFrame({"time": pd.to_datetime(time_s, unit="s", utc=True), **named})


def reported(random, time_s, ppb):
    """`ppb` has a column for each box, as have the values and their uncertainties. Boxes share weather."""
    air, columns = _weather(random, time_s), []
    for gas in ppb.T:
        physical = gas + zero_since_first(int(random.integers(2**32)), time_s, *air)
        columns.append(corrected_rows(ZeroTracker(1.0), time_s, physical, 0, air)[:2])
    values, uncertainties = np.transpose(columns, (1, 2, 0))
    return values, uncertainties
