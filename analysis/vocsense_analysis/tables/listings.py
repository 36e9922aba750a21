"""Tables that are not series in time: stations and their places, and yearly panels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from vocsense_analysis.table_options import TableOptions
from vocsense_analysis.tables.numbers import drop_missing_codes, read_numbers
from vocsense_analysis.tables.sheet import Sheet, Table, read_sheet

HIGHEST_M = 200  # more is likely a height above the sea
_PLACE = {"latitude": 90, "longitude": 180}


def read_stations(path: Path, options: TableOptions | None = None) -> pd.DataFrame:
    """`latitude` and `longitude`, indexed by station."""
    return read_places(path, "station", options, sizes=())


def read_places(
    path: Path, kind: str, options: TableOptions | None = None, sizes: Sequence[str] = ("height", "radius")
) -> pd.DataFrame:
    """`latitude`, `longitude` and those of `sizes` that it has, in metres, indexed by the column `kind`."""
    # The readings' code for a missing value, such as 0, may be a true coordinate.
    sheet = _read(path, options and replace(options, missing=()), [kind, *_PLACE])
    for column in sheet.cells:
        name, _, unit = column.partition("_")
        if name in sizes and unit and name not in sheet.cells:
            if unit not in ("m", "metres", "meters"):
                raise sheet.refuse(f"the column {column} is not understood: give {name}, in metres")
            sheet.cells = sheet.cells.rename(columns={column: name})
    columns = [*_PLACE, *(name for name in sizes if name in sheet.cells)]
    places = read_numbers(sheet, columns, required=columns)[0]
    for name, limit in _PLACE.items():
        if (wrong := ~places[name].between(-limit, limit)).any():
            raise sheet.refuse(f"the {name} is not a number of degrees within ±{limit}", wrong.idxmax())
    for name in columns[2:]:
        if (wrong := (places[name] < 0) | (places[name] > HIGHEST_M)).any():
            raise sheet.refuse(
                f"the {name} is not within 0 to {HIGHEST_M} m above the ground", wrong.idxmax()
            )
    named = places.assign(**{kind: sheet.labels(kind)}).drop_duplicates()
    if (twice := named.duplicated(kind)).any():
        line = twice.idxmax()
        raise sheet.refuse(f"{kind} {named[kind][line]} is given a second place", line)
    return named.set_index(kind)


def read_panel(path: Path, options: TableOptions | None = None) -> Table:
    """`region`, `year`, then float64 columns; one row for each region and year."""
    sheet = _read(path, options, ["region", "year"])
    numbers, text = read_numbers(sheet, [name for name in sheet.cells if name != "region"], required=["year"])
    years = numbers.pop("year")
    if (wrong := ~years.between(1000, 2999) | (years % 1 != 0)).any():
        raise sheet.refuse("the year is not a whole year such as 2020", wrong.idxmax())
    keys = pd.DataFrame({"region": sheet.labels("region"), "year": years.astype(int)})
    frame = keys.join(drop_missing_codes(sheet, numbers)).drop_duplicates()
    if (twice := frame.duplicated(list(keys))).any():
        line = twice.idxmax()
        raise sheet.refuse(
            f"a second, different row for {keys['region'][line]} in {keys['year'][line]}", line
        )
    text = text.loc[frame.index].reset_index(drop=True)
    return Table(frame.reset_index(drop=True), sheet.units, sheet.notes, text)


def _read(path: Path, options: TableOptions | None, names: list[str]) -> Sheet:
    wanted = f"{', '.join(names[:-1])} and {names[-1]}"
    return read_sheet(path, options or TableOptions(), set(names).issubset, names[0].__eq__, wanted)
