"""Reading a network's tables for the forecaster's commands."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vocsense_analysis.forecast.history import NetworkHistory
from vocsense_analysis.forecast.weather import LEAD, WeatherForecast
from vocsense_analysis.table_options import TableOptions
from vocsense_analysis.tables import Table, column_name, read_series, read_stations
from vocsense_core.commands import note, working
from vocsense_core.errors import VocsenseError
from vocsense_core.times import HOUR_MS, parse_period, parse_zone
from vocsense_core.units import default_unit, known_unit, like


@dataclass(frozen=True)
class Network:
    history: NetworkHistory
    weather: WeatherForecast | None
    past_the_hour_s: int  # where hours are labelled in a zone such as India's, half an hour off UTC's
    zone: str | None

    def hours(self, start: str, end: str | None) -> range:
        """The hours whose labels lie between `--from` and `--to`."""
        period = parse_period(start, end, parse_zone(self.zone) if self.zone else None)
        return range(*(-((1000 * self.past_the_hour_s - time_ms) // HOUR_MS) for time_ms in period))


def read_network(
    readings: Path,
    stations: Path,
    weather: Path | None,
    units: Mapping[str, str],
    default_units: bool,
    table: TableOptions,
) -> Network:
    with working("Reading"):
        places, rows = read_stations(stations, table), read_series(readings, table)
    note(*rows.notes)
    remarks: list[str] = []
    history = NetworkHistory.from_table(
        rows.frame, places, _units(rows, units, default_units), rows.text, remarks.append
    )
    note(*dict.fromkeys(remarks))
    past = (rows.frame["time"] - rows.frame["time"].dt.floor("h")).dt.total_seconds().to_numpy()
    regular = np.ptp(past) == 0
    if not regular:
        note(f"{readings.name} is not hourly: the rows of each hour are averaged.")
    forecast = None
    if weather:
        ahead = read_series(weather, table)
        note(*ahead.notes)
        if LEAD not in ahead.frame:
            note(f"{weather.name} has no {LEAD}: if it holds measured weather, the scores will be too good.")
        forecast = WeatherForecast.from_table(ahead.frame, ahead.units)
    return Network(history, forecast, int(past[0]) if regular else 0, table.zone)


def _units(table: Table, given: Mapping[str, str], defaults: bool) -> dict[str, str]:
    stated = {}
    for name, text in given.items():
        column, unit = column_name(name), known_unit(text)
        if column not in table.frame:
            raise VocsenseError(f"--unit names {name}, which the readings do not have.")
        if unit is None:
            raise VocsenseError(f"{text!r} is not a known unit.")
        stated[column] = unit
    units = table.with_units({name: default_unit(name) for name in table.frame if defaults} | stated).units
    for name, unit in stated.items():
        if like(unit, units[name]) != units[name]:
            raise VocsenseError(f"--unit puts {name} in {unit}, but its header says {units[name]}.")
    return units
