"""One box's series, at the resolution that suits the period."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from vocsense_core.averaging import DIRECTION, SPEED
from vocsense_core.flags import Use, barred_from
from vocsense_core.readings import PHYSICAL, ZERO, Block
from vocsense_core.times import DAY_MS, HOUR_MS, MINUTE_MS, hour_of
from vocsense_core.units import MV, split_unit
from vocsense_gateway.reports.downsampling import (
    Points,
    downsampled,
    filled,
    joined,
    points_of,
    step_ms,
)
from vocsense_gateway.reports.numbers import Numbers, numbers
from vocsense_gateway.store.store import Store

_READINGS_UP_TO_MS = 50 * HOUR_MS
_MINUTES_UP_TO_MS = 8 * DAY_MS
_NUMBERS = ("mean", "minimum", "peak", "uncertainty", "completeness", "excluded")
_RAW_PREFIXES = {"voc": ("pid_",), "o3": ("ox_", "o3_")}  # any other gas names its own signals


@dataclass(frozen=True)
class Trace:
    name: str
    unit: str
    gas: str
    time: list[float]
    length: list[float]
    mean: Numbers
    minimum: Numbers
    peak: Numbers


@dataclass(frozen=True)
class Series:
    """A point covers `length` seconds from `time`. `flags` and `left_out` are masks of the bits in /api/site.

    `flags` are those of the readings counted, and `left_out` those of the rest, whose highest value is
    `excluded`. `uncertainty` is a 95 % half-width. `physical` is the value before any learnt `zero` or model.
    """

    box: str
    quantity: str
    unit: str
    gas: str
    start: float
    end: float
    source: Literal["readings", "minutes", "hours"]
    step: float
    time: list[float]
    length: list[float]
    mean: Numbers
    minimum: Numbers
    peak: Numbers
    uncertainty: Numbers
    completeness: Numbers
    excluded: Numbers
    flags: list[int]
    left_out: list[int]
    physical: Trace | None
    zero: Trace | None
    raw: list[Trace]


def box_series(store: Store, box: str, quantity: str, since: int, until: int, points: int) -> Series:
    """From `since` to `until`, in milliseconds, in about this many points."""
    store.boxes.require(box)
    units, unit = store.units.all(), store.units.require(quantity)
    step = step_ms(until - since, points)
    first = hour_of(since)  # whole hours are read, so that finer data can stand in for them

    read = [quantity, SPEED] if quantity == DIRECTION else [quantity]
    found = _means(store.means.hours(first, until, read, [box]), quantity, HOUR_MS)
    source: Literal["readings", "minutes", "hours"] = "hours"
    blocks: list[Block] = []
    if until - since <= _MINUTES_UP_TO_MS:
        if until - since <= _READINGS_UP_TO_MS:
            blocks = store.readings.blocks(box, first, until)
        fine = joined([_values(store, units, block, quantity) for block in blocks])
        if len(fine.time_ms):
            source = "readings"
        if not np.isin(found.time_ms // HOUR_MS, fine.time_ms // HOUR_MS).all() or source == "hours":
            minutes = _means(store.means.minutes(first, until, read, [box]), quantity, MINUTE_MS)
            source = "minutes" if source == "hours" and len(minutes.time_ms) else source
            fine = filled(fine, minutes)
        found = filled(fine, found)

    def shown(every: Points) -> Points:
        within = every.take(every.time_ms + every.length_ms > since)
        return downsampled(within, step, quantity)

    def trace(name: str, unit: str, every: Points) -> Trace:
        thin = shown(every)
        times = (thin.time_ms / 1000).tolist(), (thin.length_ms / 1000).tolist()
        return Trace(name, *split_unit(unit), *times, *map(numbers, (thin.mean, thin.minimum, thin.peak)))

    def signal_trace(name: str) -> Trace | None:
        every = joined([_signal(store, units, block, quantity, name) for block in blocks])
        return trace(name, unit, every) if len(every.time_ms) else None

    thin = shown(found)
    return Series(
        box,
        quantity,
        *split_unit(unit),
        since / 1000,
        until / 1000,
        source,
        step / 1000,
        (thin.time_ms / 1000).tolist(),
        (thin.length_ms / 1000).tolist(),
        **{name: numbers(getattr(thin, name)) for name in _NUMBERS},
        flags=thin.flags.tolist(),
        left_out=thin.left_out.tolist(),
        physical=signal_trace(PHYSICAL.format(quantity)),
        zero=signal_trace(ZERO.format(quantity)),
        raw=[
            trace(name, MV, every)
            for name, every in _raw(store.means.raw_hours(box, first, until), blocks, quantity).items()
        ],
    )


def _means(means: pd.DataFrame, quantity: str, length_ms: int) -> Points:
    frame = means[means["quantity"] == quantity]
    speed = means[means["quantity"] == SPEED].set_index("time_ms")["partial"].reindex(frame["time_ms"])
    columns = {name: frame[name] for name in ("uncertainty", "completeness", "flags", "left_out")}
    mean = frame["partial"].to_numpy(np.float64)  # an imported hour has no extremes but itself
    minimum, peak = np.fmin(frame["minimum"], mean), np.fmax(frame["peak"], mean)
    return points_of(frame["time_ms"], length_ms, mean, minimum=minimum, peak=peak, speed=speed, **columns)


def _values(store: Store, units: dict[str, str], block: Block, quantity: str) -> Points:
    column = block.column(quantity)
    if column is None or not (
        conversion := store.units.conversion(block.layout, block.layout.quantities[column], units)
    ):
        return joined([])
    scale, offset, earned = conversion
    flags, value, peak = block.flags[:, column] | earned, block.values[:, column], block.peak(quantity)
    counted = flags & barred_from(Use.MEANS) == 0
    speed = _values(store, units, block, SPEED).mean if quantity == DIRECTION else ()
    return points_of(
        block.time_ms,
        block.layout.period_ms,
        np.where(counted, value * scale + offset, np.nan),
        peak=np.where(counted, np.fmax(value, value if peak is None else peak) * scale + offset, np.nan),
        uncertainty=block.uncertainties[:, column] * scale,
        excluded=np.where(counted, np.nan, value * scale + offset),
        flags=np.where(counted, flags, 0),
        left_out=np.where(counted, 0, flags),
        speed=speed if len(speed) else np.nan,
    )


def _signal(store: Store, units: dict[str, str], block: Block, quantity: str, name: str) -> Points:
    """A signal that is in the quantity's unit."""
    column, signal = block.column(quantity), block.signal(name)
    if column is None or signal is None:
        return joined([])
    scale, offset, _ = store.units.conversion(block.layout, block.layout.quantities[column], units) or (
        np.nan,
        0,
        0,
    )
    counted = block.flags[:, column] & barred_from(Use.MEANS) == 0
    return points_of(
        block.time_ms, block.layout.period_ms, np.where(counted, signal * scale + offset, np.nan)
    )


def _raw(hours: pd.DataFrame, blocks: list[Block], quantity: str) -> dict[str, Points]:
    prefixes = _RAW_PREFIXES.get(quantity, (f"{quantity}_",))
    parts = defaultdict(list)
    for block in blocks:
        for i, signal in enumerate(block.layout.signals):
            if signal.unit == MV and signal.name.startswith(prefixes):
                parts[signal.name].append(
                    points_of(block.time_ms, block.layout.period_ms, block.signals[:, i])
                )
    found = {name: joined(fine) for name, fine in parts.items()}
    for name, rows in hours.groupby("signal"):
        if name.startswith(prefixes):
            coarse = points_of(
                rows["time_ms"], HOUR_MS, rows["mean"], minimum=rows["minimum"], peak=rows["peak"]
            )
            found[name] = filled(found.get(name, joined([])), coarse)
    return found
