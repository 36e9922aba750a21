"""A box's series against its baseline, with the wind that serves it, from the store's means."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from vocsense_analysis.leaks.rows import BARRED
from vocsense_analysis.sources import baseline, series
from vocsense_analysis.sources.baseline import Corrected
from vocsense_analysis.sources.polar import Cell, polar
from vocsense_analysis.sources.series import Wind
from vocsense_core.errors import VocsenseError
from vocsense_core.times import DAY_MS, hour_of
from vocsense_core.units import split_unit
from vocsense_gateway.config.alarms import AlarmSettings
from vocsense_gateway.store.neighbours import wide, wind_sensors
from vocsense_gateway.store.store import Store

LONGEST_DAYS = 366
_FINE_DAYS = 7  # before these, hourly means serve as well and cost a sixtieth
_WIND = ("wind_speed", "wind_direction")


@dataclass(frozen=True, slots=True)
class Event:
    start_ms: int
    end_ms: int
    peak: float  # above the baseline
    wind_direction: float | None


@dataclass(frozen=True, slots=True)
class BoxPolar:
    box: str
    quantity: str
    unit: str
    gas: str
    start_ms: int
    end_ms: int
    wind_from: str | None  # the box whose vane serves it; None if there is none
    sector_width: float
    cells: list[Cell]
    calm: float  # the share of rows under 1 m/s
    strongest: float | None  # the wind direction that brings the most, if one stands out
    detection_limit: float | None  # at the period's end
    baseline: float | None
    events: list[Event]


def corrected(
    store: Store,
    settings: AlarmSettings,
    quantity: str,
    boxes: Collection[str],
    start_ms: int,
    end_ms: int,
    fine_days: int = _FINE_DAYS,
) -> tuple[dict[str, Corrected], dict[str, str]]:
    """The boxes that have any of the quantity, each since it came to its place, and their wind sensors."""
    since_ms = hour_of(start_ms) - baseline.HISTORY_S * 1000
    fine_ms = max(hour_of(start_ms) - DAY_MS, hour_of(end_ms) - fine_days * DAY_MS)  # a day for the limit
    with store.read():
        places = store.places.at(end_ms - 1)
        vanes = wind_sensors(store, settings, boxes, store.places.points(end_ms - 1), start_ms, end_ms)
        tables = [
            [wide(read(first_ms, end_ms, [quantity], boxes), quantity, BARRED)]
            + [wide(winds, name, BARRED) for name in _WIND]
            for read, first_ms in ((store.means.minutes, fine_ms), (store.means.hours, since_ms))
            for winds in [read(first_ms, end_ms, _WIND, set(vanes.values()))]
        ]
    found = {}
    for box in boxes:
        minutes, hours = (_columns(box, vanes.get(box), *table) for table in tables)
        rows = series.filled(series.from_minutes(*minutes), series.from_hours(*hours))
        rows = rows[rows.time_s * 1000 >= (places[box].since_ms if box in places else 0)]
        if len(rows.time_s):
            found[box] = baseline.correct(rows).since(start_ms / 1000)
    return found, vanes


def _columns(
    box: str, vane: str | None, values: pd.DataFrame, speed: pd.DataFrame, direction: pd.DataFrame
) -> tuple[series.Times, series.Floats, Wind]:
    own = values.reindex(columns=[box])[box].dropna()
    wind = (
        table.reindex(index=own.index, columns=[vane]).to_numpy(float)[:, 0] for table in (speed, direction)
    )
    return own.index.to_numpy(np.int64) // 1000, own.to_numpy(float), Wind(*wind)


def polars(
    store: Store, settings: AlarmSettings, boxes: Collection[str], quantity: str, start_ms: int, end_ms: int
) -> list[BoxPolar]:
    """For each of the boxes that has the quantity in the period."""
    if not 0 < end_ms - start_ms <= LONGEST_DAYS * DAY_MS:
        raise VocsenseError(
            f"A polar plot's period must end after it starts, and within {LONGEST_DAYS} days."
        )
    found, vanes = corrected(store, settings, quantity, boxes, start_ms, end_ms)
    unit = store.units.all().get(quantity, "")
    return [
        describe(box, rows, quantity, unit, start_ms, end_ms, vanes.get(box))
        for box, rows in found.items()
        if len(rows.baseline)
    ]


def describe(
    box: str, rows: Corrected, quantity: str, unit: str, start_ms: int, end_ms: int, vane: str | None
) -> BoxPolar:
    plot = polar(rows)
    events = [
        Event(event.start_s * 1000, event.end_s * 1000, event.peak, _known(event.direction))
        for event in baseline.events(rows)
    ]
    shape = plot.sector_width, plot.cells, plot.calm, plot.strongest
    last = _known(rows.limit[-1]), _known(rows.baseline[-1])
    unit, gas = split_unit(unit)
    return BoxPolar(box, quantity, unit, gas, start_ms, end_ms, vane, *shape, *last, events)


def _known(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
