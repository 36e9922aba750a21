"""Picking a sensor's and a reference's columns out of tables."""

import re
from dataclasses import dataclass, replace

import numpy as np

from vocsense_analysis.tables import Table
from vocsense_analysis.tables.hourly import flag_masks, times_ms
from vocsense_core.errors import VocsenseError
from vocsense_core.features import FEATURE_UNITS
from vocsense_core.flags import Use, barred_from
from vocsense_core.gases import is_seen, listed_gas
from vocsense_core.terms import Floats
from vocsense_core.times import HOUR_S
from vocsense_core.units import VOC, as_gas, like
from vocsense_training.calibration.data.roles import comes_from

_REFERENCE_MARK = re.compile(r"^ref(erence)?_|_(ref|reference|gt)$")
_NO_EVIDENCE = re.compile(r"(^|_)(uncertainty|completeness|latitude|longitude)$")


@dataclass(frozen=True)
class Reference:
    """True values in time order, NaN where missing."""

    unit: str | None
    times_s: Floats
    values: Floats
    uncertainty: float = 0.0  # typical 95 % half-width, where the reference is itself a calibrated box
    parent: str = ""  # id of that box's calibrator
    column: str = ""

    @property
    def known_s(self) -> Floats:
        """The times that have a value. A daily sampler's column may stand in a table of hours."""
        return self.times_s[np.isfinite(self.values)]


def seconds(table: Table) -> Floats:
    return times_ms(table.frame) / 1000


def number_columns(table: Table) -> list[str]:
    return [name for name in table.frame if name not in ("time", "station")]


def candidate_inputs(table: Table) -> list[str]:
    """A file that holds both instruments marks the reference's columns, and those are never inputs."""
    return [n for n in number_columns(table) if not (_REFERENCE_MARK.search(n) or _NO_EVIDENCE.search(n))]


def unit_of(table: Table, name: str) -> str | None:
    # Dimensionless features have the unit "", which a header cannot state.
    return table.units.get(name) or ("" if FEATURE_UNITS.get(name.partition("_f_")[2]) == "" else None)


def value_unit(target: str, unit: str | None, sensor: Table) -> str | None:
    """Total VOC in a unit that names no gas is expressed as the sensor's gas."""
    return like(unit, sensor.units.get(VOC, "")) if unit and target == VOC else unit


def stations(table: Table) -> dict[str, Table]:
    """A table for each station, or the whole under an empty name where it names none."""
    if "station" not in table.frame:
        return {"": table}
    return {
        str(name): replace(table, frame=table.frame.iloc[rows], text=table.text.iloc[rows])
        for name, rows in table.frame.groupby("station", sort=True).indices.items()
    }


def only_station(table: Table, what: str, option: str) -> Table:
    found = table.frame["station"].unique().tolist() if "station" in table.frame else []
    if len(found) > 1:
        raise VocsenseError(f"The {what} holds several stations ({listed(found)}): choose one with {option}.")
    return table


def listed(names: list[str], most: int = 20) -> str:
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")


def flags_of(table: Table, name: str) -> np.ndarray:
    """The flags that a gateway's export puts on each row of a column."""
    flags = np.zeros(len(table.frame), np.uint32)
    for label in table.text:
        if label == "flags" or (label.endswith("_flags") and comes_from(name, label.removesuffix("_flags"))):
            flags |= flag_masks(table.text[label])
    return flags


def usable(table: Table, name: str, use: Use) -> Floats:
    """A column with NaN wherever its flags bar it from `use`."""
    values = table.frame[name].to_numpy(np.float64)
    return np.where(flags_of(table, name) & barred_from(use) | ~np.isfinite(values), np.nan, values)


def reference_of(table: Table, target: str, column: str | None = None, unit: str | None = None) -> Reference:
    """The column that is marked as the target's reference, or named as the target, or `apply`'s output."""
    names = number_columns(only_station(table, "reference", "--reference-station"))
    marked = [name for name in names if name != target and _REFERENCE_MARK.sub("", name) == target]
    wanted = [column] if column else [*marked, target, "value"]
    found = next((name for name in wanted if name in names), None)
    if found is None:
        raise VocsenseError(
            f"The reference has no column {column or target}, only {listed(names)}: "
            "choose one with --reference-column."
        )
    times, values = seconds(table), usable(table, found, Use.TRAINING)
    if np.isnan(values).all():
        raise VocsenseError(f"The reference has no usable value of {found}.")
    uncertainties = table.frame.get("uncertainty" if found == "value" else f"{found}_uncertainty")
    uncertainty = (
        float(uncertainties.median()) if uncertainties is not None and uncertainties.notna().any() else 0.0
    )
    order = np.argsort(times, kind="stable")
    own = table.units.get(found) or table.units.get(target)
    unit = like(unit, own or "") if unit else own
    if unit and target == VOC:
        species = listed_gas(found)  # an analyser's benzene, say, standing for total VOC
        unit = as_gas(unit, species.name if species and is_seen(species) else table.gas)
    return Reference(unit, times[order], values[order], uncertainty, column=found)


def spacing_s(times_s: Floats) -> float:
    """The usual step between rows, which gaps and a little jitter do not change."""
    steps = np.diff(np.unique(times_s))
    if not len(steps):
        return HOUR_S
    distinct, counts = np.unique(np.maximum(steps.round(), 1), return_counts=True)
    return float(
        distinct[counts.argmax()] if counts.max() > len(steps) / 4 else max(np.median(steps).round(), 1)
    )
