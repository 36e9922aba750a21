"""Tables of values in time, wide or long."""

from pathlib import Path

import numpy as np
import pandas as pd

from vocsense_analysis.table_options import TableOptions
from vocsense_analysis.tables.names import parse_header
from vocsense_analysis.tables.numbers import drop_missing_codes, read_numbers
from vocsense_analysis.tables.sheet import Sheet, Table, read_sheet
from vocsense_analysis.tables.times import is_time_column, names_a_time, read_times
from vocsense_core.records import GAS
from vocsense_core.units import PPB, VOC, conversion, known_unit, split_unit

_GAS = GAS.format(VOC)
_LABELS = ("station", "parameter", "unit")


def read_series(path: Path, options: TableOptions | None = None) -> Table:
    """`time` in UTC, `station` where the file has one, then float64 columns; rows in the file's order."""
    sheet = read_sheet(
        path,
        options or TableOptions(),
        names_a_time,
        lambda n: _is_key(n) or _is_label(n),
        "a time and a value",
    )
    is_long = "parameter" in sheet.cells and "value" in sheet.cells
    labels = [name for name in ("station", "parameter")[: 1 + is_long] if name in sheet.cells]
    keys = pd.DataFrame({name: sheet.labels(name) for name in labels}, sheet.cells.index)
    times, offset = read_times(sheet, keys)
    keys.insert(0, "time", times)
    columns = [name for name in sheet.cells if not _is_key(name)]
    if is_long:
        columns = [name for name in columns if name in ("value", "valid", "qc_code")]
    numbers, text = read_numbers(sheet, [name for name in columns if not _is_label(name)], required=["value"])
    text = text.join(sheet.cells[[name for name in columns if _is_label(name)]])
    numbers = _without_row_numbers(sheet, _without_invalid(sheet, numbers))
    if is_long:
        keys, numbers = _widened(sheet, keys, numbers["value"])
        text = numbers[[]]
    if numbers.columns.empty:
        raise sheet.refuse("it has no column of numbers")
    frame = pd.concat([keys, drop_missing_codes(sheet, numbers)], axis=1).reset_index(drop=True)
    units = {name: unit for name, unit in sheet.units.items() if name in numbers}
    unit = units.get(VOC, PPB)
    if _GAS in text:
        unit = _with_gas(sheet, unit, text[_GAS].dropna().drop_duplicates())
    units |= {VOC: unit} if VOC in units else {}
    return Table(frame, units, sheet.notes, text.reset_index(drop=True), offset, split_unit(unit)[1])


def _is_key(name: str) -> bool:
    return name in _LABELS or is_time_column(name)


def _is_label(name: str) -> bool:
    """The columns of a gateway export that are text even where they look like numbers, or are empty."""
    return name.rpartition("_")[2] in ("flags", "calibration", "serial") or name == _GAS


def _with_gas(sheet: Sheet, unit: str, labels: pd.Series) -> str:
    """An export names the gas in a column of its own."""
    for line, label in labels.items():
        if not (stated := known_unit(f"{split_unit(unit)[0]} as {label}")):
            raise sheet.refuse(f"{VOC} cannot be in {unit} as {label!r}, which is not a known gas", line)
        if split_unit(unit)[1] and stated != unit:
            raise sheet.refuse(f"{VOC} changes from {unit} to {stated}: give one gas at a time", line)
        unit = stated
    return unit


def _without_invalid(sheet: Sheet, numbers: pd.DataFrame) -> pd.DataFrame:
    for name, is_invalid in (("valid", lambda mark: mark == 0), ("qc_code", lambda code: code > 0)):
        if name in numbers:
            invalid = is_invalid(numbers.pop(name))
            numbers.loc[invalid] = np.nan
            if invalid.any():
                sheet.note(
                    f"{invalid.sum()} rows that the column {name} marks as invalid are taken as missing"
                )
    return numbers


def _without_row_numbers(sheet: Sheet, numbers: pd.DataFrame) -> pd.DataFrame:
    # "No" would otherwise pass for nitric oxide.
    for name in numbers.columns.intersection(["no", "nr", "id", "index", "row", "record"]):
        if (
            name not in sheet.units
            and len(numbers) > 3
            and (numbers[name].diff().iloc[1:] == 1).mean() > 0.95
        ):
            sheet.note(f"the column {name} counts the rows, and is left out")
            numbers = numbers.drop(columns=name)
    return numbers


def _widened(sheet: Sheet, keys: pd.DataFrame, values: pd.Series) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A column for each parameter, in the unit of its first row."""
    index = [name for name in keys if name != "parameter"]
    stated = sheet.cells["unit"].fillna("") if "unit" in sheet.cells else pd.Series("", keys.index)
    rows = keys.assign(value=values, unit=stated)
    for (parameter, unit), group in rows.groupby(["parameter", "unit"], sort=False):
        name, in_name = parse_header(parameter, sheet.options.rename)
        rows.loc[group.index, "parameter"] = name
        if name and (unit := known_unit(unit) or unit or in_name or sheet.units.get("value")):
            scale, shift = conversion(name, unit, sheet.units.setdefault(name, unit))
            if (scale, shift) != (1, 0):
                clean = drop_missing_codes(sheet, group[["value"]])
                rows.loc[group.index, "value"] = clean["value"] * scale + shift
    rows = rows[rows["parameter"] != ""]
    given = rows.dropna(subset="value").drop_duplicates([*keys, "value"])
    if (clash := given.duplicated(list(keys))).any():
        line = clash.idxmax()
        raise sheet.refuse(
            f"a second, different {rows['parameter'][line]} for the same time and station", line
        )
    wide = given.pivot(index=index, columns="parameter", values="value").rename_axis(columns=None)
    wide = wide.reindex(columns=rows["parameter"].unique()).reset_index()
    return wide[index], wide.drop(columns=index)
