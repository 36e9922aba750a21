"""Reads the sensor and reference tables that a command names, each once."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from vocsense_analysis.tables import Table, TableOptions, column_name, read_series
from vocsense_core.commands import note
from vocsense_core.errors import VocsenseError
from vocsense_core.flags import Flag, Use, barred_from
from vocsense_core.units import VOC, like
from vocsense_core.zero import LABEL
from vocsense_training.calibration.applying import calibrated, load
from vocsense_training.calibration.data import columns
from vocsense_training.calibration.data.columns import Reference


@dataclass(frozen=True)
class TableLoader:
    table: TableOptions
    reference: Path | None = None
    reference_column: str | None = None
    reference_station: str | None = None
    reference_zone: str | None = None
    reference_model: Path | None = None
    shift_s: float = 0.0
    units: Mapping[str, str] = field(default_factory=dict)
    _tables: dict[tuple[Path, str | None], Table] = field(default_factory=dict)

    def sensor(self, path: Path, station: str | None = None) -> Table:
        table = self._read(path, self.table.zone)
        table = _station(table, station, path) if station else table
        ids = table.text.get(f"{VOC}_calibration", pd.Series(dtype=str)).dropna().unique()
        if any(f"+{LABEL}" in one for one in ids):
            raise VocsenseError(
                f"The {VOC} of {path} has had its learnt zero subtracted, and physical values are needed: "
                "export them with --raw."
            )
        return table

    def without_reference(self, truth: Reference, sensor: Table) -> Table:
        """The sensor's table without the reference's own column, where one file holds both."""
        assert self.reference is not None
        both = self._read(self.reference, self.reference_zone or self.table.zone)
        if truth.column and both.frame[truth.column].equals(sensor.frame.get(truth.column)):
            return replace(sensor, frame=sensor.frame.drop(columns=truth.column))
        return sensor

    def truth(self, target: str, box: str = "") -> Reference:
        """Where the reference's table has several stations and one is named as `box`, that one."""
        assert self.reference is not None
        table = self._read(self.reference, self.reference_zone or self.table.zone)
        known = columns.stations(table)
        if station := self.reference_station or (box if box in known else None):
            table = _station(table, station, self.reference)
        columns.only_station(table, "reference", "--reference-station")
        stated = self.units.get("reference")
        if self.reference_model:
            found = _from_box(self.reference_model, table, target)
            found = replace(found, unit=like(stated, found.unit or "")) if stated else found
        else:
            found = columns.reference_of(
                table, target, self.reference_column and column_name(self.reference_column), stated
            )
        return replace(found, times_s=found.times_s + self.shift_s)

    def _read(self, path: Path, zone: str | None) -> Table:
        key = path.resolve(), zone
        if key not in self._tables:
            table = read_series(path, replace(self.table, zone=zone))
            note(*table.notes)
            stated = {column_name(name): unit for name, unit in self.units.items()}
            self._tables[key] = table.with_units(stated)
        return self._tables[key]


def _station(table: Table, name: str, path: Path) -> Table:
    known = columns.stations(table)
    if name not in known:
        raise VocsenseError(
            f"{path} has no station {name}, only {columns.listed(list(known)) or 'unnamed rows'}."
        )
    return known[name]


def _from_box(model: Path, table: Table, target: str) -> Reference:
    """A calibrated box's values, where its model can be trusted."""
    parent = load(model)
    if parent.card.target != target:
        raise VocsenseError(f"{model} gives {parent.card.target}, not {target}.")
    if not parent.card.passed:
        raise VocsenseError(f"{model} failed its quality gate, so its box cannot stand in for a reference.")
    value, uncertainty, flags = calibrated(parent, table)
    trusted = np.isfinite(value) & (flags & (barred_from(Use.TRAINING) | Flag.OUTSIDE_DOMAIN.value) == 0)
    if not trusted.any():
        raise VocsenseError(f"{model} has no value within its training domain in the reference's table.")
    times = columns.seconds(table)
    order = np.argsort(times, kind="stable")
    values = np.where(trusted, value, np.nan)[order]
    unit = columns.value_unit(target, parent.card.unit, table)
    return Reference(unit, times[order], values, float(np.median(uncertainty[trusted])), parent.id)
