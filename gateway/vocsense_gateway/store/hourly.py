"""The store's hourly means as arrays, with each box's hours at the place where it took them."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from vocsense_analysis.projection import Floats
from vocsense_core.times import DAY_HOURS, DAY_MS, HOUR_MS, HOUR_S
from vocsense_gateway.store.places import LAST_HOUR, Position
from vocsense_gateway.store.store import Store

_ROWS_AT_ONCE = 100_000
_DAYS_HELD = 64  # a forecast's history, and the window of a day that is being mapped again


def hour_from(time_s: float) -> int:
    """The first hour that starts at this time or later, within what the tables can hold."""
    return int(np.clip(-(-float(time_s) // HOUR_S), -LAST_HOUR, LAST_HOUR))


class Hourly:
    """Means that are complete and fit for the map. Days are cached until `forget` is told of a change."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._days: dict[str, dict[int, tuple[pd.Index, Floats]]] = {}

    def forget(self, days: Iterable[int]) -> None:
        for day in days:
            for held in self._days.values():
                held.pop(day, None)

    def values(self, quantity: str, positions: Sequence[Position], first: int, end: int) -> Floats:
        """(hours, positions) for the hours [first, end), NaN where a box has no mean from that position."""
        days = range(first // DAY_HOURS, (end - 1) // DAY_HOURS + 1)
        names = pd.Index([position.box for position in positions], dtype=object)
        parts, known, columns = [], None, None
        for boxes, means in self._read(quantity, days, 1 + _ROWS_AT_ONCE // (DAY_HOURS * len(positions) + 1)):
            if boxes is not known:
                known, columns = boxes, boxes.get_indexer(names)
            parts.append(means[:, columns])
        values = np.vstack(parts)[first - days[0] * DAY_HOURS : end - days[0] * DAY_HOURS]
        hours = np.arange(first, end)
        for column, position in enumerate(positions):
            if not any(since <= first and end <= until for since, until in position.stays):
                there = np.any(
                    [(since <= hours) & (hours < until) for since, until in position.stays], axis=0
                )
                values[~there, column] = np.nan
        return values

    def uncertainties(self, quantity: str, positions: Sequence[Position], first: int, end: int) -> Floats:
        """95 % half-widths to go with `values`, NaN where none is known."""
        rows = self._store.means.hours(first * HOUR_MS, end * HOUR_MS, [quantity])
        boxes = pd.Index(rows["box"].unique())
        table = np.full((end - first, len(boxes) + 1), np.nan)
        hours = rows["time_ms"].to_numpy(np.int64) // HOUR_MS - first
        table[hours, boxes.get_indexer(rows["box"])] = rows["uncertainty"].to_numpy(float)
        return table[:, boxes.get_indexer([position.box for position in positions])]

    def _read(self, quantity: str, days: range, at_once: int) -> list[tuple[pd.Index, Floats]]:
        held = self._days.setdefault(quantity, {})
        missing = [day for day in days if day not in held]
        while missing:
            run = [day for i, day in enumerate(missing[:at_once]) if day == missing[0] + i]
            missing = missing[len(run) :]
            wide = self._store.means.hourly(quantity, run[0] * DAY_MS, (run[-1] + 1) * DAY_MS)
            # One column more, which an absent box's index of -1 finds.
            means = np.pad(wide.to_numpy(float), ((0, 0), (0, 1)), constant_values=np.nan)
            boxes = wide.columns.astype(object)
            for day, part in zip(run, np.split(means, len(run)), strict=True):
                held[day] = boxes, part
        found = [held.pop(day) for day in days]
        held.update(zip(days, found, strict=True))  # now the most recently used
        for day in list(held)[:-_DAYS_HELD]:
            del held[day]
        return found
