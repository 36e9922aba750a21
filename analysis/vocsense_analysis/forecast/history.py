"""A network's hourly means as arrays. An hour is an integer: seconds since 1970, UTC, over 3,600."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vocsense_analysis.tables.hourly import station_hours, times_ms
from vocsense_core.averaging import complete_means
from vocsense_core.errors import VocsenseError
from vocsense_core.readings import quantity_of
from vocsense_core.times import HOUR_MS, to_datetime
from vocsense_core.units import conversion

Array = NDArray[Any]

HISTORY_HOURS = 672  # of the forecast quantity: no forecast depends on anything older
CONTEXT_HOURS = 48  # of every other quantity
SILENCE_HOURS = 168  # a station silent for longer gets no forecast
MAX_STATION_HOURS = 20_000_000


def hours_of(frame: pd.DataFrame) -> Array:
    """The hour that each row's time falls in."""
    return times_ms(frame) // HOUR_MS


def hour_text(hour: int) -> str:
    return f"{to_datetime(hour * HOUR_MS):%Y-%m-%dT%H:%MZ}"


@dataclass(frozen=True)
class NetworkHistory:
    """`values[quantity]` is [hours, stations], NaN where missing. Shorter arrays end with the longest."""

    first_hour: int
    stations: tuple[str, ...]
    latitude: Array
    longitude: Array
    values: Mapping[str, Array]
    units: Mapping[str, str] = field(default_factory=dict)
    celsius: float = 20.0  # at which ppb and µg/m³ convert

    @classmethod
    def from_table(
        cls,
        readings: pd.DataFrame,
        stations: pd.DataFrame,
        units: Mapping[str, str] | None = None,
        text: pd.DataFrame | None = None,
        remark: Callable[[str], object] = str,
    ) -> Self:
        """From the frames of `tables.read_series` and `read_stations`, averaged by `station_hours`."""
        if "station" not in readings:
            if len(stations) != 1:
                raise VocsenseError("The readings have no `station` column, and there are several stations.")
            readings = readings.assign(station=stations.index[0])
        names = sorted(readings["station"].unique())
        if unplaced := [name for name in names if name not in stations.index]:
            more = f" and {len(unplaced) - 3} more" if len(unplaced) > 3 else ""
            raise VocsenseError(f"The stations file does not place {', '.join(unplaced[:3])}{more}.")
        hours = hours_of(readings)
        first, last = int(hours.min()), int(hours.max())
        shape = (last - first + 1, len(names))
        if shape[0] * shape[1] > MAX_STATION_HOURS:
            raise VocsenseError(
                f"The readings run from {hour_text(first)} to {hour_text(last)} at {shape[1]} stations, past "
                f"the limit of {MAX_STATION_HOURS:,} station-hours: check the dates, or give fewer."
            )
        quantities = list(readings.columns.drop(["time", "station"]))
        table = np.full((len(quantities), *shape), np.nan, np.float32)
        for name, spans in station_hours(readings, quantities, text, remark):
            rows, column = spans.time_ms // HOUR_MS - first, bisect_left(names, name)
            table[:, rows, column] = complete_means(spans, HOUR_MS).T
        values = dict(zip(quantities, table, strict=True))
        latitude, longitude = stations.loc[list(names), ["latitude", "longitude"]].to_numpy(float).T
        return cls(first, tuple(names), latitude, longitude, values, dict(units or {}))

    @property
    def last_hour(self) -> int:
        return self.first_hour + max(map(len, self.values.values()), default=0) - 1

    def window(self, quantity: str, first: int, last: int) -> Array:
        """Hours `first` to `last`, both included, with NaN for those that the history does not have."""
        # Single precision, as the store has it, so that a table and the store give the same forecast.
        out = np.full((last - first + 1, len(self.stations)), np.nan, np.float32)
        if (values := self.values.get(quantity)) is not None:
            start = self.last_hour - len(values) + 1
            low, high = max(first, start), min(last, self.last_hour) + 1
            if low < high:
                out[low - first : high - first] = values[low - start : high - start]
        return out

    def until(self, last: int) -> Self:
        """As it stood when the hour `last` closed."""
        cut = max(self.last_hour - last, 0)
        return replace(self, values={q: v[: max(len(v) - cut, 0)] for q, v in self.values.items()})

    def in_units(self, units: Mapping[str, str]) -> Self:
        """Converted wherever both sides state a unit."""
        values, stated = dict(self.values), dict(self.units)
        for quantity, unit in units.items():
            if unit and quantity in values and (own := self.units.get(quantity) or unit) != unit:
                scale, offset = conversion(quantity_of(quantity), own, unit, celsius=self.celsius)
                values[quantity], stated[quantity] = values[quantity] * scale + offset, unit
        return replace(self, values=values, units=stated)
