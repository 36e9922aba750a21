"""Reading back what boxes sent, from wherever it lies: newly arrived, parked or packed."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
from sqlalchemy import Connection, Select, Table, func, select

from vocsense_core.flags import Flag
from vocsense_core.readings import Block
from vocsense_core.records import Layout, Reading, Signal
from vocsense_core.times import DAY_MS, END_MS, HOUR_MS, hour_of
from vocsense_gateway.store.boxes import among
from vocsense_gateway.store.database import Database, fetch_rows
from vocsense_gateway.store.overlays import Overlays
from vocsense_gateway.store.packing import (
    block_of,
    decode_readings,
    flag_impossible,
    joined,
    rows_of,
    unpack_hour,
)
from vocsense_gateway.store.tables import arrivals, boxes, last_packed, layouts, packs, parked

Key = tuple[str, int]  # a box, and the id of one of its layouts

_decode_layout = msgspec.msgpack.Decoder(Layout).decode


@lru_cache(maxsize=256)
def _shared(signals: tuple[Signal, ...]) -> tuple[Signal, ...]:
    return signals


@lru_cache(maxsize=2**17)
def decode_layout(data: bytes) -> Layout:
    """Ingest and readers share one copy of a layout, and thousands of boxes one of their signals."""
    layout = _decode_layout(data)
    return msgspec.structs.replace(layout, signals=_shared(layout.signals))


def _undated(block: Block) -> Block:
    block.flags[:] |= np.uint32(Flag.CLOCK_UNSYNCED)
    return block


class Readings:
    def __init__(self, db: Database, overlays: Overlays) -> None:
        self._db, self._overlays = db, overlays
        self._layouts: dict[Key, Layout] = {}  # an id is a hash of its layout, so these never go stale

    def blocks(
        self, box: str, start_ms: int, end_ms: int, flagged: bool = True, recalibrated: bool = True
    ) -> list[Block]:
        """A block for each layout and calibration, in the layout's units, each in order of time.

        With neither flag periods nor recalibration, they are as received.
        """
        with self._db.read():
            found = self.load([box], start_ms, end_ms, undated=True)
            overlay = self._overlays.load([box], start_ms, end_ms)
        parts = [
            part
            for key, block in found.items()
            for part in (overlay.recalibrated(key, block) if recalibrated else [block])
        ]
        if flagged:
            for part in parts:
                overlay.add_flags(part)
        return sorted(parts, key=lambda part: int(part.time_ms[0]))

    def days(
        self, box: str, start_ms: int, end_ms: int, flagged: bool = True, recalibrated: bool = True
    ) -> Iterator[list[Block]]:
        """`blocks`, for each UTC day that has readings, so that memory stays flat."""
        while (first_ms := self._next_hour(box, start_ms)) is not None and first_ms < end_ms:
            midnight_ms = first_ms - first_ms % DAY_MS + DAY_MS
            if blocks := self.blocks(box, start_ms, min(midnight_ms, end_ms), flagged, recalibrated):
                yield blocks
            start_ms = midnight_ms

    def _next_hour(self, box: str, start_ms: int) -> int | None:
        with self._db.read() as connection:
            found = [
                connection.scalar(select(func.min(t)).where(t.table.c.box == box, t >= hour_of(start_ms)))
                for t in (packs.c.hour_ms, arrivals.c.last_ms, parked.c.last_ms)
            ]
        return min((hour_of(time_ms) for time_ms in found if time_ms is not None), default=None)

    def span(self, box: str) -> tuple[int, int] | None:
        """The whole hours between which the box's readings lie."""
        with self._db.read() as connection:
            first_ms = self._next_hour(box, 0)
            last = [
                connection.scalar(select(func.max(t)).where(t.table.c.box == box)) or 0
                for t in (packs.c.hour_ms, arrivals.c.last_ms, parked.c.last_ms)
            ]
        return None if first_ms is None else (first_ms, hour_of(max(last)) + HOUR_MS)

    def layouts(self, box: str, start_ms: int = 0, end_ms: int = END_MS) -> list[Layout]:
        """Those of the box's readings in the hours that the period touches."""
        with self._db.read() as connection:
            keys = {
                (box, layout)
                for table in (packs, arrivals, parked)
                for layout in connection.scalars(
                    _within(table, [box], start_ms, end_ms).with_only_columns(table.c.layout).distinct()
                )
            }
            known = self._resolve(connection, keys)
        return [known[key] for key in sorted(keys) if key in known]

    def load(
        self, names: Collection[str], start_ms: int, end_ms: int, *, undated: bool = False
    ) -> dict[Key, Block]:
        """The period's readings as received, with impossible values flagged, in arrays of their own."""
        parts: dict[Key, list[Block]] = defaultdict(list)
        loose: dict[tuple[Key, bool], list[Reading]] = defaultdict(list)
        with self._db.read() as connection:
            query = _within(packs, names, start_ms, end_ms).add_columns(packs.c.hour_ms, packs.c.data)
            packed = fetch_rows(connection, query)
            for table in (arrivals, parked) if undated else (arrivals,):
                query = _within(table, names, start_ms, end_ms).add_columns(table.c.readings)
                for box, layout, data in fetch_rows(connection, query):
                    loose[(box, layout), table is parked] += decode_readings(data)
            known = self._resolve(connection, {row[:2] for row in packed} | {key for key, _ in loose})
        for box, layout, hour_ms, data in packed:
            parts[box, layout].append(unpack_hour(data, known[box, layout], hour_ms))
        for (key, waiting), readings in loose.items():
            if key in known:
                block = block_of(known[key], readings)
                parts[key].append(_undated(block) if waiting else block)
        found = {}
        for key, blocks in parts.items():
            block = flag_impossible(joined(blocks))
            first, end = np.searchsorted(block.time_ms, [start_ms, end_ms])
            if end > first:
                found[key] = rows_of(block, slice(first, end))
        return found

    def newest(self) -> dict[str, Block]:
        """Each box's newest reading, with overlays. An undated one from the future does not count."""
        horizon_ms = self._db.now_ms() + HOUR_MS
        with self._db.read() as connection:
            rows: list[tuple[Any, ...]] = [
                (*row, False) for row in fetch_rows(connection, select(last_packed))
            ]
            for table in (arrivals, parked):
                other = table.alias()
                last = select(func.max(other.c.last_ms)).where(other.c.box == boxes.c.name)
                if table is parked:
                    last = last.where(other.c.last_ms <= horizon_ms)
                # Materialised, or SQLite would walk every reading and look up its box.
                tops = select(boxes.c.name, last.scalar_subquery().label("last_ms")).cte()
                tops = tops.prefix_with("MATERIALIZED")
                query = select(table.c.box, table.c.last_ms, table.c.layout, table.c.readings).select_from(
                    tops.outerjoin(table, (table.c.box == tops.c.name) & (table.c.last_ms == tops.c.last_ms))
                )
                rows += [(*row, table is parked) for row in fetch_rows(connection, query) if row[0]]
            known = self._resolve(connection, {(row[0], row[2]) for row in rows})
            rows.sort(key=lambda row: row[1])
            best = {row[0]: row for row in rows if (row[0], row[2]) in known}
            overlay = self._overlays.load_moments({box: row[1] for box, row in best.items()})
        found = {}
        for box, _, layout, data, waiting in best.values():
            block = block_of(known[box, layout], [max(decode_readings(data), key=lambda r: r.time_ms)])
            flag_impossible(block)
            found[box] = overlay.recalibrated((box, layout), _undated(block) if waiting else block)[0]
            overlay.add_flags(found[box])
        return found

    def _resolve(self, connection: Connection, keys: set[Key]) -> dict[Key, Layout]:
        missing = sorted(keys - self._layouts.keys())
        for at in range(0, len(missing), 500):
            names, ids = zip(*missing[at : at + 500], strict=True)
            query = select(layouts).where(among(layouts.c.box, set(names)), layouts.c.record.is_not(None))
            for box, layout, data in connection.execute(query):
                if layout in ids:
                    self._layouts[box, layout] = decode_layout(data)
        return self._layouts


def _within(table: Table, names: Collection[str], start_ms: int, end_ms: int) -> Select[Any]:
    """Rows that may hold readings of the period. No row reaches over the end of an hour."""
    query: Select[Any] = select(table.c.box, table.c.layout).where(among(table.c.box, names))
    if table is packs:
        return query.where(packs.c.hour_ms >= hour_of(start_ms), packs.c.hour_ms < end_ms)
    return query.where(table.c.last_ms >= start_ms, table.c.last_ms < hour_of(end_ms - 1) + HOUR_MS)
