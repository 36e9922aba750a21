"""A simulated co-location of a six-sensor box, whose NO2 cell drifts and feels the weather."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from vocsense_analysis.tables import Table
from vocsense_core.times import DAY_S, HOUR_S

START = pd.Timestamp("2025-01-01", tz="UTC")
_UNITS = {"no2": "ppb", "o3": "ppb", "co": "ppb", "so2": "ppb", "pm25": "µg/m³", "pm10": "µg/m³"}
_WEATHER = {"temperature": "°C", "humidity": "%", "pressure": "hPa", "wind_speed": "m/s"}


def colocation(days: float, step_s: int = HOUR_S, seed: int = 0, drift: float = 0.03) -> tuple[Table, Table]:
    """The sensor's table and the reference's, row for row. The zero rises by `drift` ppb a day."""
    random = np.random.default_rng(seed)
    day = np.arange(round(days * DAY_S / step_s)) * step_s / DAY_S

    def wander(hours: float) -> np.ndarray:
        kept = np.exp(-step_s / HOUR_S / hours)
        return lfilter([np.sqrt(1 - kept**2)], [1, -kept], random.standard_normal(len(day)))

    sun = np.sin(2 * np.pi * day)
    temperature = 15 + 5 * sun + 3 * wander(48)
    humidity = (60 - 12 * sun + 10 * wander(24)).clip(5, 100)
    no2 = 20 * np.exp(0.5 * wander(4) + 0.2 * np.sin(4 * np.pi * day))
    reading = no2 * (0.7 + 0.004 * (humidity - 60)) + 0.8 * (temperature - 15) + 6 + drift * day
    sensor = {name: 30 * np.exp(0.4 * wander(8)) for name in _UNITS} | {
        "no2": reading + random.normal(0, 0.7, len(day)),
        "temperature": temperature,
        "humidity": humidity,
        "pressure": 1013 + 6 * wander(72),
        "wind_speed": 2 * np.exp(0.4 * wander(6)),
    }
    times = START + pd.to_timedelta(np.arange(len(day)) * step_s, unit="s")
    frames = pd.DataFrame({"time": times, **sensor}), pd.DataFrame({"time": times, "no2": no2})
    first, second = (Table(frame, _UNITS | _WEATHER, [], frame[[]]) for frame in frames)
    return first, second
