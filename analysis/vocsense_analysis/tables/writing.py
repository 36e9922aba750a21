"""Tables to CSV, with text that a spreadsheet will not run as a formula."""

import gzip
import re
from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

from vocsense_core.files import replacing
from vocsense_core.records import GAS
from vocsense_core.units import split_unit

_CHUNK_ROWS = 100_000


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Write `frame` without its index, whole or not at all, and gzipped where the name ends in `.gz`."""
    write_tables([frame], path)


def write_tables(frames: Iterable[pd.DataFrame], path: Path) -> int:
    """As `write_table`, for frames with the same columns, one in memory at a time. Counts the rows."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    rows = 0
    with replacing(path) as draft, opener(draft, "wt", encoding="utf-8", newline="") as file:
        for index, frame in enumerate(frames):
            for start in range(0, max(len(frame), 1), _CHUNK_ROWS):
                file.write(table_text(frame.iloc[start : start + _CHUNK_ROWS], header=index == start == 0))
            rows += len(frame)
    return rows


def with_gas_column(frame: pd.DataFrame, quantity: str, unit: str) -> pd.DataFrame:
    """Adds a column such as `voc_gas`, as an export has, where `unit` names a gas."""
    gas = split_unit(unit)[1]
    return frame.assign(**{GAS.format(quantity): gas}) if gas else frame


def table_text(frame: pd.DataFrame, header: bool = True) -> str:
    """Times in ISO 8601 with their zone's offset, and empty cells for missing values."""
    lines = [",".join(map(_text_cell, frame.columns))] if header else []
    if len(frame):
        lines += map(",".join, zip(*(_cells(column) for _, column in frame.items()), strict=True))
    return "\n".join([*lines, ""])


def _cells(column: pd.Series) -> list[str]:
    if column.dtype.kind == "f":
        return _number_cells(
            column.to_numpy(np.float64, na_value=np.nan), 7 if column.dtype.itemsize < 8 else 10
        )
    codes, distinct = pd.factorize(column)
    cells = _time_cells(distinct) if column.dtype.kind == "M" else [_text_cell(value) for value in distinct]
    return np.array([*cells, ""], object)[codes].tolist()


def _number_cells(values: np.ndarray, digits: int) -> list[str]:
    # The JSON encoder is many times faster than to_csv. It writes every digit, so round first.
    with np.errstate(all="ignore"):
        scale = 10.0 ** np.clip(digits - 1 - np.floor(np.log10(np.abs(values))), 0, 22)
        rounded = np.round(values * scale) / scale + 0.0
    listed = msgspec.json.encode(rounded.tolist()).decode()[1:-1] + ","
    return listed.replace("null", "").replace(".0,", ",").split(",")[:-1]


def _time_cells(times: pd.DatetimeIndex) -> list[str]:
    wall = times.tz_localize(None)
    minutes = (wall - times.tz_convert(None)) // pd.Timedelta(minutes=1)
    offsets = {m: f"{'-' if m < 0 else '+'}{abs(m) // 60:02}:{abs(m) % 60:02}" for m in set(minutes)}
    stamps = np.datetime_as_string(wall.to_numpy(), "ms").tolist()
    return [
        stamp.removesuffix(".000") + offsets[m] for stamp, m in zip(stamps, minutes.tolist(), strict=True)
    ]


def _text_cell(value: object) -> str:
    text = str(value)
    if isinstance(value, str) and re.match(r"\s*[=+@-]|[\t\r]", text):
        text = "'" + text
    # A semicolon too, because it is the separator that many spreadsheets assume.
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text
