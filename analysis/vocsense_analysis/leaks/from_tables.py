"""A table of readings as the estimator's rows."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd

from vocsense_analysis.leaks.layout import Layout, Ring, Spot
from vocsense_analysis.leaks.rows import BARRED, Rows, ug_m3_per_unit
from vocsense_analysis.tables import Table
from vocsense_analysis.tables.hourly import row_flags, times_ms
from vocsense_core import averaging
from vocsense_core.averaging import DIRECTION, SPEED
from vocsense_core.errors import VocsenseError
from vocsense_core.possible import possible_range
from vocsense_core.spelling import twins
from vocsense_core.times import DAY_MS, MINUTE_MS, iso
from vocsense_core.units import WEATHER_UNITS, conversion

LONGEST_DAYS = 400
MOST_CELLS = 20_000_000  # stations times rows
_COARSEST_MS = 15 * MINUTE_MS
_WEATHER = (SPEED, DIRECTION, "temperature", "pressure")


def sites(
    table: Table,
    quantity: str,
    stations: Sequence[Spot],
    equipment: Sequence[Spot] = (),
    fences: Sequence[Ring] = (),
    remark: Callable[[str], object] = str,
) -> Iterator[tuple[Layout, Rows]]:
    """One for each group of stations that share a wind. `remark` is told what the user should know."""
    frame = _checked(table, quantity, stations)
    names = [quantity, *(name for name in _WEATHER if name in frame)]
    values = np.column_stack([_possible(table, name, remark) for name in names])
    time_ms, flags = times_ms(frame), row_flags(table.text, names, len(frame))
    values[flags & BARRED != 0] = np.nan
    groups = {
        str(station): rows[np.argsort(time_ms[rows], kind="stable")]
        for station, rows in frame.groupby("station").indices.items()
    }
    gas = {name: time_ms[rows][np.isfinite(values[rows, 0])] for name, rows in groups.items()}
    gas = {name: times for name, times in gas.items() if len(times)}
    step_ms = _step_ms(gas, quantity)
    starts = np.arange(time_ms.min() // step_ms, time_ms.max() // step_ms + 1) * step_ms
    if len(starts) * len(groups) > MOST_CELLS:
        raise VocsenseError(f"The table has over {MOST_CELLS:,} station-minutes: give a shorter period.")
    means = np.full((len(names), len(starts), len(groups)), np.nan)
    for column, rows in enumerate(groups.values()):
        spans = averaging.table_spans(time_ms[rows], values[rows], 0 * flags[rows], names, step_ms)
        spans = averaging.combine(spans, step_ms, names)
        means[:, starts.searchsorted(spans.time_ms), column] = spans.mean.T
    time_s = starts // 1000
    wide = dict.fromkeys(_WEATHER, pd.DataFrame(np.nan, time_s, list(groups)))
    wide |= {name: pd.DataFrame(part, time_s, list(groups)) for name, part in zip(names, means, strict=True)}
    if wide[SPEED].isna().all(axis=None) or wide[DIRECTION].isna().all(axis=None):
        remark(f"Without {SPEED} and {DIRECTION}, leaks are found but not placed or weighed.")
    masts = [name for name in groups if name not in gas]
    for layout in Layout.apart([spot for spot in stations if spot.name in gas], equipment, fences):
        speeds, directions, celsius, hpa = (wide[name][layout.names + masts] for name in _WEATHER)
        weather = (part.median(axis=1).ffill() for part in (celsius, hpa))
        ug_m3 = ug_m3_per_unit(quantity, table.units[quantity], *weather)
        yield layout, Rows.of(layout, time_s, step_ms // 1000, wide[quantity], speeds, directions, ug_m3)


def _checked(table: Table, quantity: str, stations: Sequence[Spot]) -> pd.DataFrame:
    frame, placed = table.frame, [spot.name for spot in stations]
    if quantity not in frame or frame[quantity].isna().all():
        others = ", ".join(name for name in frame if name not in ("time", "station", quantity))
        raise VocsenseError(f"The readings have no {quantity}. They have {others}.")
    if quantity not in table.units:
        raise VocsenseError(
            f"A rate needs the unit of {quantity}: give it, as --rename '{quantity}={quantity} (ppb)'."
        )
    if "station" not in frame:
        if len(placed) > 1:
            raise VocsenseError("The readings have no column station, and there are several stations.")
        frame = frame.assign(station=placed[0])
    measuring = list(map(str, frame.loc[frame[quantity].notna(), "station"].unique()))
    if pair := twins(measuring, placed):
        raise VocsenseError(f"The stations have {pair[0]!r}, and the readings {pair[1]!r}: spell them alike.")
    if unplaced := sorted(set(measuring) - set(placed)):
        raise VocsenseError(f"The stations give no place for {', '.join(unplaced[:10])}.")
    time_ms = times_ms(frame)
    if np.ptp(time_ms) > LONGEST_DAYS * DAY_MS:
        span = f"from {iso(int(time_ms.min()))} to {iso(int(time_ms.max()))}"
        raise VocsenseError(f"The readings run {span}: give at most {LONGEST_DAYS} days.")
    return frame


def _possible(table: Table, name: str, remark: Callable[[str], object]) -> np.ndarray:
    """Weather in our units, and nothing that cannot be true."""
    unit = WEATHER_UNITS.get(name) or table.units[name]
    if name not in table.units:
        remark(f"No unit is stated, so {name} is taken in {unit}.")
    scale, offset = conversion(name, table.units.get(name, unit), unit)
    values, (low, high) = table.frame[name].to_numpy(float) * scale + offset, possible_range(name, unit)
    if (wrong := (values < low) | (values > high)).any():
        remark(f"{wrong.sum():,} values of {name} cannot be true in {unit}, and are left out.")
    return np.where(wrong, np.nan, values)


def _step_ms(times: dict[str, np.ndarray], quantity: str) -> int:
    """Whole minutes, as the coarsest station has them."""
    spacings = {name: averaging.spacing_ms(time_ms) for name, time_ms in times.items() if len(time_ms) > 3}
    if not spacings:
        raise VocsenseError(f"No station has more than three usable rows of {quantity}.")
    coarsest = max(spacings, key=spacings.__getitem__)
    if spacings[coarsest] > _COARSEST_MS:
        raise VocsenseError(
            f"{coarsest} has a row every {spacings[coarsest] / MINUTE_MS:g} minutes. A plume shows only "
            f"in rows at most {_COARSEST_MS // MINUTE_MS} minutes apart."
        )
    return max(round(spacings[coarsest] / MINUTE_MS), 1) * MINUTE_MS
