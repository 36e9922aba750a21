"""Reading minute and hourly means, in the site's units."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, func, select, true

from vocsense_core import averaging
from vocsense_core.averaging import COMPLETE
from vocsense_core.flags import Use, barred_from
from vocsense_core.times import HOUR_MS, MINUTE_MS, hour_of
from vocsense_gateway.store import tables
from vocsense_gateway.store.boxes import among
from vocsense_gateway.store.database import Database, fetch_rows, storable
from vocsense_gateway.store.minutes import Minutes, calibration_text, decode_minutes
from vocsense_gateway.store.overlays import Overlays
from vocsense_gateway.store.rollups import Rollups
from vocsense_gateway.store.tables import hours, minutes, open_hours
from vocsense_gateway.store.units import Units

if TYPE_CHECKING:
    import pandas as pd

Names = Collection[str] | None
Columns = dict[str, NDArray[Any]]

_LONGEST_READING_MS = 5 * MINUTE_MS  # that a box can be set to
_NUMBERS = ("partial", "minimum", "peak", "uncertainty")
_TYPES: dict[str, Any] = {
    "box": object,
    "quantity": object,
    "time_ms": np.int64,
    "imported": bool,
    **dict.fromkeys((*_NUMBERS, "completeness"), float),
    "flags": np.int64,
    "left_out": np.int64,
    "calibration": object,
}


def _some(names: Names, size: int = 5000) -> Iterator[Names]:
    """Databases take only so many parameters."""
    if names is None:
        yield None
        return
    ordered = sorted(set(names))
    yield from (ordered[at : at + size] for at in range(0, len(ordered), size))


def _measuring(column: ColumnElement[Any], quantities: Names) -> ColumnElement[bool]:
    every = select(tables.quantities.c.name)
    return column.in_(every if quantities is None else [storable(name) for name in quantities])


def _frame(columns: Columns) -> pd.DataFrame:
    import pandas as pd

    mean = np.where(columns["completeness"] >= COMPLETE, columns["partial"], np.nan)
    frame = pd.DataFrame({**columns, "mean": mean}, copy=False)
    return frame[["box", "quantity", "time_ms", "mean", *list(_TYPES)[4:], "imported"]]


class Means:
    """Frames have a row for each box, quantity and interval with any reading, in that order.

    `mean` is NaN where under 75 % of the interval counted, and `partial` is the mean of whatever did.
    `flags` are those of the readings that counted, and `left_out` those of the others.
    """

    def __init__(self, db: Database, overlays: Overlays, rollups: Rollups, units: Units) -> None:
        self._db, self._overlays, self._rollups, self._units = db, overlays, rollups, units

    def hours(
        self, start_ms: int, end_ms: int, quantities: Names = None, boxes: Names = None
    ) -> pd.DataFrame:
        return _frame(self._hours(start_ms, end_ms, quantities, boxes, list(_TYPES)))

    def hourly(
        self, quantity: str, start_ms: int, end_ms: int, use: Use = Use.MAP, boxes: Names = None
    ) -> pd.DataFrame:
        """A row for every hour and a column for each box with any; NaN where incomplete or barred."""
        import pandas as pd

        wanted = ["box", "time_ms", "imported", "partial", "completeness", "flags"]
        found = self._hours(start_ms, end_ms, [quantity], boxes, wanted)
        times = np.arange(hour_of(start_ms - 1) + HOUR_MS, end_ms, HOUR_MS)
        places, names = pd.factorize(found["box"], sort=True)
        usable = (found["completeness"] >= COMPLETE) & (found["flags"] & barred_from(use) == 0)
        table = np.full((len(times), len(names)), np.nan)
        table[np.searchsorted(times, found["time_ms"]), places] = np.where(usable, found["partial"], np.nan)
        return pd.DataFrame(table, pd.Index(times, name="time_ms"), list(names))

    def _hours(
        self, start_ms: int, end_ms: int, quantities: Names, boxes: Names, wanted: list[str]
    ) -> Columns:
        query = (
            select(*(hours.c["mean" if name == "partial" else name] for name in wanted))
            .where(_measuring(hours.c.quantity, quantities))
            .where(hours.c.time_ms >= start_ms, hours.c.time_ms < end_ms)
            .order_by(*hours.primary_key)
        )
        with self._db.read() as connection:
            rows = [
                row
                for names in _some(boxes)
                for row in fetch_rows(connection, query.where(among(hours.c.box, names)))
            ]
        table = np.array(rows, object).reshape(len(rows), len(wanted))
        found = {name: table[:, i].astype(_TYPES[name]) for i, name in enumerate(wanted)}
        named = found.get("quantity", np.full(len(rows), next(iter(quantities or [""])), object))
        self._to_site_units(found, named)
        if not found["imported"].any():
            return found
        self._flag_imported(found, named, start_ms, end_ms)
        # Where an hour is both measured and imported, the measured one stands if it is complete.
        twins = np.flatnonzero(found["time_ms"][1:] == found["time_ms"][:-1])
        twins = twins[(found["box"][twins] == found["box"][twins + 1]) & (named[twins] == named[twins + 1])]
        losers = twins + (found["completeness"][twins] >= COMPLETE)
        return {name: np.delete(column, losers) for name, column in found.items()} if len(losers) else found

    def _to_site_units(self, found: Columns, named: NDArray[Any]) -> None:
        for quantity, (scale, offset) in self._units.from_stored().items():
            rows = named == quantity
            for name in found.keys() & _NUMBERS:
                found[name][rows] = found[name][rows] * scale + (0 if name == "uncertainty" else offset)

    def _flag_imported(self, found: Columns, named: NDArray[Any], start_ms: int, end_ms: int) -> None:
        """Imported hours have no readings to be made again from, so flag periods meet them here."""
        overlay = self._overlays.marks(None, start_ms, end_ms)
        if not overlay.marks:
            return
        for box in overlay.marks:
            of_box = np.flatnonzero(found["imported"] & (found["box"] == box))
            for quantity in set(named[of_box]):
                rows = of_box[named[of_box] == quantity]
                found["flags"][rows] |= overlay.flags(box, quantity, found["time_ms"][rows], HOUR_MS)
        out = found["flags"] & barred_from(Use.MEANS) != 0
        if "left_out" in found:
            found["left_out"][out] |= found["flags"][out]
        found["flags"][out] = found["completeness"][out] = 0
        for name in found.keys() & _NUMBERS:
            found[name][out] = np.nan

    def minutes(
        self, start_ms: int, end_ms: int, quantities: Names = None, boxes: Names = None
    ) -> pd.DataFrame:
        """Exact up to the last commit."""
        parts = self._minute_parts(start_ms, end_ms, quantities, boxes)
        columns = _minute_columns([(key[0], *parts[key]) for key in sorted(parts)])
        self._to_site_units(columns, columns["quantity"])
        within = (columns["time_ms"] >= start_ms) & (columns["time_ms"] < end_ms)
        return _frame({name: column[within] for name, column in columns.items()})

    def minute_table(
        self, quantity: str, start_ms: int, end_ms: int, boxes: Collection[str], barred: int
    ) -> pd.DataFrame:
        """A row for every minute and a column for each box; NaN where incomplete or barred.

        A reading that is several minutes long stands in each of them.
        """
        import pandas as pd

        first_ms = start_ms - start_ms % _LONGEST_READING_MS - _LONGEST_READING_MS
        names, times = {box: i for i, box in enumerate(boxes)}, np.arange(first_ms, end_ms, MINUTE_MS)
        table, lengths = np.full((len(times), len(names)), np.nan), np.zeros((len(times), len(names)))
        if parts := self._minute_parts(first_ms, end_ms, [quantity], boxes):
            covered_ms, mean, flags = (
                np.concatenate([getattr(made.spans, field)[:, i] for made, i in parts.values()])
                for field in ("covered_ms", "mean", "flags")
            )
            each_ms = [made.spans.time_ms for made, _ in parts.values()]
            rows = (np.concatenate(each_ms) - first_ms) // MINUTE_MS
            columns = np.repeat([names[box] for box, _, _ in parts], list(map(len, each_ms)))
            usable = (averaging.completeness(covered_ms, MINUTE_MS) >= COMPLETE) & (flags & barred == 0)
            kept = (rows >= 0) & (rows < len(times))
            table[rows[kept], columns[kept]] = np.where(usable, mean.astype(np.float32), np.nan)[kept]
            lengths[rows[kept], columns[kept]] = np.maximum(covered_ms[kept] / MINUTE_MS, 1)
        for later in range(1, _LONGEST_READING_MS // MINUTE_MS):
            reaches = (lengths[:-later] > later) & (lengths[later:] == 0)
            table[later:][reaches] = table[:-later][reaches]
        scale, offset = self._units.from_stored().get(quantity, (1, 0))
        return pd.DataFrame(table * scale + offset, times, list(names))[times >= start_ms]

    def _minute_parts(
        self, start_ms: int, end_ms: int, quantities: Names, boxes: Names
    ) -> dict[tuple[str, str, int], tuple[Minutes, int]]:
        """By box, quantity and hour, with the quantity's column. An hour that is behind is made here."""
        parts: dict[tuple[str, str, int], tuple[Minutes, int]] = {}
        with self._db.read() as connection:
            for names in _some(boxes):
                stored = select(
                    minutes.c.box,
                    minutes.c.quantity,
                    minutes.c.hour_ms,
                    func.coalesce(minutes.c.data, minutes.c.kept),
                ).where(true() if quantities is None else _measuring(minutes.c.quantity, quantities))
                stale = select(open_hours.c.hour_ms, open_hours.c.box).where(open_hours.c.stale)
                stored, stale = (
                    query.where(among(t.c.box, names), t.c.hour_ms >= hour_of(start_ms), t.c.hour_ms < end_ms)
                    for query, t in ((stored, minutes), (stale, open_hours))
                )
                behind = defaultdict(set)
                for hour_ms, box in fetch_rows(connection, stale):
                    behind[hour_ms].add(box)
                for box, name, hour_ms, data in fetch_rows(connection, stored):
                    if box not in behind.get(hour_ms, ()):
                        parts[box, name, hour_ms] = decode_minutes(name, hour_ms, data), 0
                for hour_ms, waiting in behind.items():
                    for few in _some(waiting, 100):
                        for box, made in self._rollups.fresh_minutes(hour_ms, list(few or ()), start_ms):
                            for column, name in enumerate(made.names):
                                if quantities is None or name in quantities:
                                    parts[box, name, hour_ms] = made, column
        return parts

    def measuring(self, quantity: str, start_ms: int, end_ms: int, boxes: Names = None) -> set[str]:
        """The boxes that have minutes of the quantity in the hours that the period touches."""
        name = tables.boxes.c.name
        own = select(minutes.c.box).where(
            minutes.c.box == name,
            minutes.c.hour_ms >= hour_of(start_ms),
            minutes.c.hour_ms < end_ms,
            minutes.c.quantity == storable(quantity),
        )
        with self._db.read() as connection:
            return set(connection.scalars(select(name).where(among(name, boxes), own.exists())))

    def raw_hours(self, box: str, start_ms: int, end_ms: int) -> pd.DataFrame:
        """Each signal in millivolts, over all readings whatever their flags."""
        import pandas as pd

        table, names = tables.signal_hours, ["signal", "time_ms", "mean", "minimum", "peak"]
        query = select(*(table.c[name] for name in names)).where(
            among(table.c.box, [box]), table.c.time_ms >= start_ms, table.c.time_ms < end_ms
        )
        with self._db.read() as connection:
            rows = fetch_rows(connection, query.order_by(table.c.signal, table.c.time_ms))
        return pd.DataFrame(rows, columns=names).astype({"time_ms": int, **dict.fromkeys(names[2:], float)})

    def span(self, quantity: str | None = None, boxes: Names = None) -> tuple[int, int] | None:
        """From the start of the first hour that has a row to the end of the last."""
        quantities = None if quantity is None else [quantity]
        with self._db.read():
            first_ms, last_ms = (self._extreme(end, 0, quantities, boxes) for end in (func.min, func.max))
        return None if first_ms is None or last_ms is None else (first_ms, last_ms + HOUR_MS)

    def newest_hours(self, quantity: str, boxes: Collection[str]) -> dict[str, int]:
        """The start of each box's last hour that has a row of the quantity."""
        name = tables.boxes.c.name
        last = select(func.max(hours.c.time_ms)).where(hours.c.box == name, hours.c.quantity == quantity)
        with self._db.read() as connection:
            queries = (select(name, last.scalar_subquery()).where(among(name, some)) for some in _some(boxes))
            return {
                box: ms for query in queries for box, ms in fetch_rows(connection, query) if ms is not None
            }

    def lacking(self, quantity: str) -> set[str]:
        """The boxes that have means, but have never had one of this quantity."""
        own = select(hours.c.box).where(hours.c.box == tables.boxes.c.name)
        query = select(tables.boxes.c.name).where(
            own.exists(), ~own.where(hours.c.quantity == quantity).exists()
        )
        with self._db.read() as connection:
            return set(connection.scalars(query))

    def next_hour(self, start_ms: int, boxes: Names = None) -> int | None:
        """The first hour, from the one that holds `start_ms` on, that has a row or is still to have one."""
        query = select(func.min(open_hours.c.hour_ms)).where(
            among(open_hours.c.box, boxes), open_hours.c.hour_ms >= hour_of(start_ms)
        )
        with self._db.read() as connection:
            found = connection.scalar(query), self._extreme(func.min, hour_of(start_ms), None, boxes)
        return min((time_ms for time_ms in found if time_ms is not None), default=None)

    def _extreme(self, end: Any, start_ms: int, quantities: Names, boxes: Names) -> int | None:
        """A seek for each box and quantity, where a plain minimum or maximum would read every row."""
        box, named = tables.boxes.c.name, tables.quantities.c.name
        each = select(end(hours.c.time_ms)).where(
            hours.c.box == box, hours.c.quantity == named, hours.c.time_ms >= start_ms
        )
        query = select(end(each.scalar_subquery())).select_from(tables.boxes.join(tables.quantities, true()))
        with self._db.read() as connection:
            return connection.scalar(query.where(among(box, boxes), _measuring(named, quantities)))


def _minute_columns(parts: Sequence[tuple[str, Minutes, int]]) -> Columns:
    if not parts:
        return {name: np.empty(0, kind) for name, kind in _TYPES.items()}
    lengths = [len(made.spans.time_ms) for _, made, _ in parts]

    def gather(field: str) -> NDArray[Any]:
        return np.concatenate([getattr(made.spans, field)[:, column] for _, made, column in parts])

    # One text for each pair of a part and a mask, not for each minute.
    pairs, which = np.unique(
        np.repeat(np.arange(len(parts)), lengths) << 32 | gather("calibrations"), return_inverse=True
    )
    ids = [made.ids[column] for _, made, column in parts]
    texts = [calibration_text(ids[pair >> 32], pair & 0xFFFFFFFF) for pair in pairs.tolist()]
    return {
        "box": np.repeat(np.array([box for box, _, _ in parts], object), lengths),
        "quantity": np.repeat(np.array([made.names[column] for _, made, column in parts], object), lengths),
        "time_ms": np.concatenate([made.spans.time_ms for _, made, _ in parts]),
        "imported": np.zeros(sum(lengths), bool),
        **{
            name: gather("mean" if name == "partial" else name).astype(np.float32).astype(float)
            for name in _NUMBERS
        },
        "completeness": averaging.completeness(gather("covered_ms"), MINUTE_MS),
        **{name: gather(name).astype(np.int64) for name in ("flags", "left_out")},
        "calibration": np.array(texts, object)[which],
    }
