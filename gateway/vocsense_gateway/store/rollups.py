"""Keeping minutes and hours up with the readings, packing closed hours, and retention.

An hour is always worked out afresh from all that it holds, so the order in which readings, flags and
recalibrations came cannot matter.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from sqlalchemy import Connection, Select, exists, func, select

from vocsense_core import averaging
from vocsense_core.readings import Block, pack
from vocsense_core.records import Event, Reading
from vocsense_core.times import DAY_MS, HOUR_MS, hour_of
from vocsense_core.units import MV
from vocsense_gateway.store.boxes import among
from vocsense_gateway.store.changes import Changes
from vocsense_gateway.store.database import Database, fetch_rows, insert_rows
from vocsense_gateway.store.gas_log import GasLog
from vocsense_gateway.store.minutes import Minutes, calibration_text, decode_minutes, make_minutes
from vocsense_gateway.store.overlays import Overlay, Overlays
from vocsense_gateway.store.packing import encode_readings, pack_hour
from vocsense_gateway.store.readings import Key, Readings
from vocsense_gateway.store.records import Records
from vocsense_gateway.store.tables import (
    arrivals,
    hours,
    last_packed,
    minutes,
    open_hours,
    packs,
    recalibrations,
    signal_hours,
)
from vocsense_gateway.store.units import Units

GRACE_MS = 15_000  # for an hour's last readings to arrive
_GROUP = 16  # boxes to a transaction: enough to share its queries, and too few to hold up an alarm
_QUEUE = 4096
_OVERLAP_MS = 300_000
_OVERLAP = (
    "Readings of this hour cover the same time twice: a copy of the card is running, or the clock stepped."
)

Batch = tuple[int, list[str]]  # an hour, and some of its boxes


def hour_rows(
    box: str, names: Sequence[str], ids: Sequence[tuple[str, ...]], spans: averaging.Spans, *, imported: bool
) -> list[tuple[Any, ...]]:
    """Rows of the `hours` table, a quantity at a time. An empty imported hour has none."""
    numbers = np.stack([spans.mean, spans.minimum, spans.peak, spans.uncertainty])
    with np.errstate(all="ignore"):  # to 12 digits, so that an hour at a limit is not a hair above it
        scale = 10.0 ** np.clip(11 - np.floor(np.log10(np.abs(numbers))), 0, 22)
        numbers = np.round(numbers * scale) / scale
    columns: list[Any] = [
        *np.where(np.isnan(numbers), np.array(None), numbers),
        averaging.completeness(spans.covered_ms, HOUR_MS),
        spans.flags,
        spans.left_out,
        spans.calibrations,
    ]
    times = spans.time_ms.tolist()
    return [
        (
            box,
            name,
            time_ms,
            imported,
            mean,
            low,
            peak,
            error,
            share,
            flags,
            out,
            calibration_text(known, mask),
        )
        for name, known, *lists in zip(names, ids, *(column.T.tolist() for column in columns), strict=True)
        for time_ms, mean, low, peak, error, share, flags, out, mask in zip(times, *lists, strict=True)
        if share or not imported
    ]


def _signal_rows(blocks: dict[Key, Block], hour_ms: int) -> list[tuple[Any, ...]]:
    traces = defaultdict(list)
    for (box, _), block in blocks.items():
        for i, signal in enumerate(block.layout.signals):
            if signal.unit == MV:
                traces[box, signal.name].append(block.signals[np.isfinite(block.signals[:, i]), i])
    joined = {key: np.concatenate(parts).astype(float) for key, parts in traces.items()}
    return [
        (box, hour_ms, name, float(mv.mean()), float(mv.min()), float(mv.max()))
        for (box, name), mv in joined.items()
        if len(mv)
    ]


class Rollups:
    def __init__(
        self,
        db: Database,
        readings: Readings,
        overlays: Overlays,
        units: Units,
        records: Records,
        changes: Changes,
        gases: GasLog,
    ) -> None:
        self._db, self._readings, self._overlays = db, readings, overlays
        self._units, self._records, self._changes, self._gases = units, records, changes, gases

    def _last_closed_ms(self) -> int:
        return hour_of(self._db.now_ms() - GRACE_MS) - HOUR_MS

    def closed_batches(self) -> list[Batch]:
        """Some hours that are over and not yet packed; the newest first, as a forecast waits for it."""
        query = select(open_hours.c.hour_ms, open_hours.c.box)
        query = query.where(open_hours.c.hour_ms <= self._last_closed_ms())
        return self._batches(query.order_by(open_hours.c.hour_ms.desc()).limit(_QUEUE))

    def open_batches(self) -> list[Batch]:
        """Hours under way whose means are behind."""
        query = select(open_hours.c.hour_ms, open_hours.c.box)
        return self._batches(query.where(open_hours.c.hour_ms > self._last_closed_ms(), open_hours.c.stale))

    def retention_batches(self, days: float | None) -> list[Batch]:
        """Some hours whose readings are older than this; none without a limit."""
        if days is None:
            return []
        reopened = exists().where(open_hours.c.box == packs.c.box, open_hours.c.hour_ms == packs.c.hour_ms)
        with self._db.read() as connection:
            newest_ms = connection.scalar(select(func.max(last_packed.c.time_ms))) or 0
        # By the boxes' clocks as well, so that a gateway whose own jumps ahead does not delete everything.
        old = packs.c.hour_ms <= min(self._db.now_ms(), newest_ms) - round(days * DAY_MS) - HOUR_MS
        query = select(packs.c.hour_ms, packs.c.box).where(among(packs.c.box, None), old, ~reopened)
        return self._batches(query.limit(_QUEUE))

    def _batches(self, query: Select[Any]) -> list[Batch]:
        with self._db.read() as connection:
            rows = sorted(set(fetch_rows(connection, query)), reverse=True)
        by_hour = [(h, [box for _, box in group]) for h, group in groupby(rows, key=lambda row: row[0])]
        return [(h, names[at : at + _GROUP]) for h, names in by_hour for at in range(0, len(names), _GROUP)]

    def catch_up(self, advance: Callable[[int], object] = int) -> None:
        """Bring every mean up to date. `advance` is told of each few box-hours done."""
        for batch in self._until_done():
            self.roll_up(*batch)
            advance(len(batch[1]))

    def _until_done(self) -> Iterator[Batch]:
        while batches := self.closed_batches():
            yield from batches
            if sum(len(names) for _, names in batches) < _QUEUE:
                break  # whatever is there by now came later, and a daemon is seeing to it
        yield from self.open_batches()

    def roll_up(self, hour_ms: int, names: Sequence[str]) -> None:
        with self._db.write() as connection:
            blocks = self._readings.load(names, hour_ms, hour_ms + HOUR_MS)
            minute_rows, rows = [], []
            kept = self._kept(connection, names, hour_ms)
            for box, made in self._minutes(blocks, kept, names, hour_ms):
                minute_rows += [
                    (box, hour_ms, name, data, kept[box].get(name))
                    for name, data in zip(made.names, made.encode(), strict=True)
                ]
                spans = averaging.combine(made.spans, HOUR_MS, made.names)
                rows += hour_rows(box, made.names, made.ids, spans, imported=False)
            insert_rows(connection, minutes, minute_rows, "replace")
            insert_rows(connection, hours, rows, "replace")
            whole = {key: block for key, block in blocks.items() if not kept[key[0]]}
            insert_rows(connection, signal_hours, _signal_rows(whole, hour_ms), "replace")
            self._changes.note([hour_ms])
            self._gases.note(blocks.values())
            these = among(open_hours.c.box, names) & (open_hours.c.hour_ms == hour_ms)
            if hour_ms <= self._last_closed_ms():
                self._pack(connection, blocks, names, hour_ms)
                self._note_overlaps(blocks, hour_ms)
                connection.execute(open_hours.delete().where(these))
            else:
                connection.execute(open_hours.update().where(these).values(stale=False))

    def fresh_minutes(self, hour_ms: int, names: Sequence[str], from_ms: int) -> list[tuple[str, Minutes]]:
        """What `roll_up` would store, from the minute `from_ms` on."""
        with self._db.read() as connection:
            blocks = self._readings.load(names, max(hour_ms, from_ms), hour_ms + HOUR_MS)
            return list(self._minutes(blocks, self._kept(connection, names, hour_ms), names, hour_ms))

    def delete_readings(self, hour_ms: int, names: Sequence[str]) -> None:
        """For retention. It keeps minutes that flags can still be laid on and lifted from."""
        with self._db.write() as connection:
            reopened = select(open_hours.c.box).where(
                among(open_hours.c.box, names), open_hours.c.hour_ms == hour_ms
            )
            names = sorted(set(names) - set(connection.scalars(reopened)))
            blocks = self._readings.load(names, hour_ms, hour_ms + HOUR_MS)
            these = among(minutes.c.box, names) & (minutes.c.hour_ms == hour_ms)
            shown = {(row.box, row.quantity): row for row in connection.execute(select(minutes).where(these))}
            rows = []
            kept = self._kept(connection, names, hour_ms)
            for box, made in self._minutes(blocks, kept, names, hour_ms, flagged=False):
                for name, unflagged in zip(made.names, made.encode(), strict=True):
                    data = shown[box, name].data or shown[box, name].kept
                    rows.append((box, hour_ms, name, None if data == unflagged else data, unflagged))
            insert_rows(connection, minutes, rows, "replace")
            for table in (packs, recalibrations):
                connection.execute(
                    table.delete().where(among(table.c.box, names), table.c.hour_ms == hour_ms)
                )

    def _note_overlaps(self, blocks: dict[Key, Block], hour_ms: int) -> None:
        """Two boxes under one name are averaged together, so someone should know."""
        spans = defaultdict(list)
        for (box, _), block in blocks.items():
            spans[box].append([block.time_ms, block.time_ms + block.layout.period_s * 1000])
        for box, parts in spans.items():
            starts, ends = np.sort(np.hstack(parts))
            if np.maximum(ends[:-1] - starts[1:], 0).sum() >= _OVERLAP_MS:
                self._records.note(box, Event(hour_ms, "overlap", _OVERLAP))

    @staticmethod
    def _kept(connection: Connection, names: Sequence[str], hour_ms: int) -> dict[str, dict[str, bytes]]:
        query = select(minutes.c.box, minutes.c.quantity, minutes.c.kept).where(
            among(minutes.c.box, names), minutes.c.hour_ms == hour_ms, minutes.c.kept.is_not(None)
        )
        kept: dict[str, dict[str, bytes]] = defaultdict(dict)
        for box, name, data in connection.execute(query):
            kept[box][name] = data
        return kept

    def _minutes(
        self,
        blocks: dict[Key, Block],
        kept: dict[str, dict[str, bytes]],
        names: Sequence[str],
        hour_ms: int,
        *,
        flagged: bool = True,
    ) -> Iterable[tuple[str, Minutes]]:
        overlay, units = self._overlays.load(names, hour_ms, hour_ms + HOUR_MS), self._units.stored()
        by_box: dict[str, list[Block]] = defaultdict(list)
        for key, block in blocks.items():
            by_box[key[0]] += overlay.recalibrated(key, block)
        for box in names:
            converted = [
                (block, [self._units.conversion(block.layout, q, units) for q in block.layout.quantities])
                for block in by_box[box]
            ]
            earlier = [decode_minutes(name, hour_ms, data) for name, data in kept[box].items()]
            if made := make_minutes(box, converted, earlier, overlay if flagged else Overlay()):
                yield box, made

    @staticmethod
    def _pack(connection: Connection, blocks: dict[Key, Block], names: Sequence[str], hour_ms: int) -> None:
        these = among(arrivals.c.box, names) & arrivals.c.last_ms.between(hour_ms, hour_ms + HOUR_MS - 1)
        if not connection.execute(arrivals.delete().where(these)).rowcount:
            return
        rows = [
            (box, hour_ms, layout, len(block.time_ms), pack_hour(block, hour_ms))
            for (box, layout), block in blocks.items()
        ]
        insert_rows(connection, packs, rows, "replace")
        query = select(last_packed.c.box, last_packed.c.time_ms).where(among(last_packed.c.box, names))
        before, newest = dict(fetch_rows(connection, query)), {}
        for (box, layout), block in blocks.items():
            time_ms = int(block.time_ms[-1])
            if time_ms > before.get(box, -1):
                numbers = pack(
                    block.values[-1], block.uncertainties[-1], block.signals[-1], block.flags[-1].tolist()
                )
                before[box] = time_ms
                reading = Reading(layout, time_ms, True, 0, 0, *numbers)
                newest[box] = (box, time_ms, layout, encode_readings([reading]))
        insert_rows(connection, last_packed, list(newest.values()), "replace")
