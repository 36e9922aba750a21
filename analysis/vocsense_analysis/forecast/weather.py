"""A site's weather forecast: one for the whole region, by the hour."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from vocsense_analysis.forecast.card import Channel
from vocsense_analysis.forecast.history import Array, hours_of
from vocsense_analysis.table_options import TableOptions
from vocsense_analysis.tables import read_series
from vocsense_core.errors import VocsenseError
from vocsense_core.units import conversion

LEAD = "lead_hours"
_LEADS = 1024


@dataclass(frozen=True)
class WeatherForecast:
    """Rows sorted by the hour they are for, then by how many hours before it they were issued."""

    keys: Array  # both in one number
    values: Mapping[str, Array]
    units: Mapping[str, str]

    @classmethod
    def from_table(cls, frame: pd.DataFrame, units: Mapping[str, str]) -> WeatherForecast:
        """Without a `lead_hours` column, every row is taken as known well ahead."""
        leads = frame[LEAD].to_numpy(float) if LEAD in frame else np.full(len(frame), _LEADS - 1)
        if not ((leads >= 0) & (leads < _LEADS)).all():
            raise VocsenseError(f"In the weather forecast, each {LEAD} must be from 0 to {_LEADS - 1}.")
        if "station" in frame and frame["station"].nunique() > 1:
            raise VocsenseError("The weather forecast has several stations: give one, for the whole region.")
        keys = hours_of(frame) * _LEADS + leads.astype(np.int64)
        # Of rows that say the same thing twice, the one further down the file is the correction.
        order = np.lexsort((-np.arange(len(frame)), keys))
        names = frame.columns.drop(["time", "station", LEAD], errors="ignore")
        if names.empty:
            raise VocsenseError("The weather forecast has no column of weather.")
        return cls(keys[order], {n: frame[n].to_numpy(float)[order] for n in names}, units)

    @property
    def hours(self) -> Array:
        return np.unique(self.keys // _LEADS)

    def known(self, channel: Channel, hours: Array, horizons: Array) -> Array:
        """The newest forecast for `hours` that was out `horizons` before them, in the channel's unit."""
        if channel.name not in self.values:
            return np.full(np.broadcast(hours, horizons).shape, np.nan)
        wanted = hours * _LEADS + horizons
        row = np.minimum(np.searchsorted(self.keys, wanted), len(self.keys) - 1)
        found = (self.keys[row] >= wanted) & (self.keys[row] // _LEADS == hours)
        values = np.where(found, self.values[channel.name][row], np.nan)
        if channel.unit and self.units.get(channel.name):
            scale, offset = conversion(channel.name, self.units[channel.name], channel.unit)
            values = values * scale + offset
        return values


def read_weather(path: Path, options: TableOptions | None = None) -> WeatherForecast:
    table = read_series(path, options or TableOptions())
    return WeatherForecast.from_table(table.frame, table.units)
