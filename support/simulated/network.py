"""A simulated town whose air can be forecast: a daily cycle, and episodes that drift in from the west."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from vocsense_analysis.forecast.history import NetworkHistory
from vocsense_core.times import HOUR_S

START = 473_352  # 2024-01-01T00:00Z
UNITS = {"pm25": "µg/m³", "no2": "µg/m³", "wind_speed": "m/s", "wind_direction": "degrees"}


def town(stations=8, days=40, seed=0, missing=0.03):
    random, hours = np.random.default_rng(seed), days * 24

    def wander(memory, size, *shape):
        return lfilter([size * (1 - memory**2) ** 0.5], [1, -memory], random.normal(size=shape), axis=0)

    east, north = random.random((2, stations))
    hour = np.arange(hours)[:, None]
    episode = wander(0.96, 0.5, hours + 4)[hour + 4 - (4 * east).astype(int)]
    wind = wander(0.8, 0.5, hours, 1) + np.zeros(stations)
    daily = 0.4 * np.sin(2 * np.pi * (hour / 24 + 0.2 * north))
    level = random.normal(0, 0.3, stations) + episode + daily - 0.6 * wind
    values = {
        "pm25": 30 * np.exp(level + wander(0.3, 0.08, hours, stations)),
        "no2": 20 * np.exp(0.7 * level + wander(0.5, 0.2, hours, stations)),
        "wind_speed": 3 * np.exp(wind),
        "wind_direction": (270 + wander(0.9, 40, hours, stations)) % 360,
    }
    for array in values.values():
        array[random.random(array.shape) < missing] = np.nan
    names = tuple(f"box-{index:03}" for index in range(stations))
    values = {name: array.astype(np.float32) for name, array in values.items()}
    return NetworkHistory(START, names, 45 + 0.2 * north, 9 + 0.3 * east, values, UNITS)


def tables(history):
    """The readings and the stations, as a user's files have them."""
    hours = np.arange(history.first_hour, history.last_hour + 1)
    readings = {
        "time": pd.to_datetime(hours * HOUR_S, unit="s", utc=True).repeat(len(history.stations)),
        "station": np.tile(history.stations, len(hours)),
    }
    for name, values in history.values.items():
        readings[f"{name} ({history.units[name]})" if name in history.units else name] = values.ravel()
    places = {"station": history.stations, "latitude": history.latitude, "longitude": history.longitude}
    return pd.DataFrame(readings), pd.DataFrame(places)
