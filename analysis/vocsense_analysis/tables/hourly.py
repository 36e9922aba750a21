"""A table's rows as hourly means, alike for a gateway's import and for training."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vocsense_core import averaging
from vocsense_core.flags import flag_mask
from vocsense_core.times import HOUR_MS


def times_ms(frame: pd.DataFrame) -> NDArray[np.int64]:
    return frame["time"].dt.tz_convert(None).to_numpy("datetime64[ms]").astype(np.int64)


def flag_masks(cells: pd.Series) -> NDArray[np.uint32]:
    codes, distinct = pd.factorize(cells)
    return np.array([*(flag_mask(str(text)) for text in distinct), 0], np.uint32)[codes]


def station_hours(
    frame: pd.DataFrame,
    names: list[str],
    text: pd.DataFrame | None = None,
    remark: Callable[[str], object] = str,
) -> Iterator[tuple[str, averaging.Spans]]:
    """Each station's hours, in order of name, with a column for each of `names`.

    `text` may have an export's flags for the same rows. `remark` is told what the user should know.
    """
    time_ms, values, flags = times_ms(frame), frame[names].to_numpy(float), row_flags(text, names, len(frame))
    for station, rows in frame.groupby("station", sort=True).indices.items():
        rows = rows[np.argsort(time_ms[rows], kind="stable")]
        spans = averaging.table_spans(time_ms[rows], values[rows], flags[rows], names, HOUR_MS)
        hours = averaging.combine(spans, HOUR_MS, names)
        for sentence in _remarks(spans, hours):
            remark(sentence)
        yield str(station), hours


def _remarks(rows: averaging.Spans, hours: averaging.Spans) -> Iterator[str]:
    counted, spacing_ms = rows.covered_ms > 0, averaging.spacing_ms(rows.time_ms)
    if (counted[1:] & counted[:-1])[np.diff(rows.time_ms) == 0].any():
        yield "Rows of one station with the same time were averaged."
    if spacing_ms > HOUR_MS and len(rows.time_ms) > 3:
        yield "Some stations have rows over an hour apart: each was taken as the mean of one hour."
    if spacing_ms >= HOUR_MS and (rows.time_ms % HOUR_MS).any():
        yield "Some hours do not start on a UTC hour: each is filed under the one in which it starts."
    if (np.isfinite(hours.mean) & np.isnan(averaging.complete_means(hours, HOUR_MS))).any():
        yield "Hours with under 75 % of their rows have no mean."


def row_flags(text: pd.DataFrame | None, names: list[str], rows: int) -> NDArray[np.uint32]:
    """So that span gas in an exported table does not come back as air."""
    flags = np.zeros((rows, len(names)), np.uint32)
    for column, name in enumerate(names):
        for label in ("flags", f"{name}_flags"):
            if text is not None and label in text:
                flags[:, column] |= flag_masks(text[label])
    return flags
