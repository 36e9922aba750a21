"""Keeps each record until the gateway acknowledges it, and after that for as long as there is room.

Each record has an id, which is pending, acknowledged or gone. When the file is full, acknowledged records go
first, then the oldest readings, and a `Gap` reports the loss. Disk errors are not raised: records wait in
memory and are sent from there. A pending record that cannot be read means damage, and the file is then
salvaged into a new one.
"""

import logging
import os
import sqlite3
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from vocsense_core import wire
from vocsense_core.ranges import Ranges
from vocsense_core.records import Anchor, Event, Gap, Health, Layout, Reading, Record, layout_id
from vocsense_core.times import HOUR_MS
from vocsense_edge.delivery.outbox_file import (
    Damage,
    OutboxFile,
    Progress,
    Row,
    checksum,
    ids_below,
    is_damage,
    move,
)

_log = logging.getLogger(__name__)

IN_MEMORY = 10_000  # records that wait for a failing disk: over a day's, in about 4 MB
_DROP = 200  # records at a time
_RECENT = 100  # records kept in memory too, in case they went into a file that was already damaged
_SAVE_PROGRESS_EVERY = 30  # commits
_BETWEEN_READINGS = 10  # other records, nearly always at most


class Batch(NamedTuple):
    stream: int
    first: int  # number in the stream
    ids: range
    records: list[bytes]


class Outbox:
    """Safe to share between threads. Records are named by id here, and by stream and number on the wire."""

    def __init__(
        self, path: Path, max_bytes: int, time_ms: Callable[[], int], *, durable: bool = True
    ) -> None:
        self.problem = ""  # of the disk, now
        self.next_id = 0
        self.preamble: dict[type, int] = {}  # ids of the newest layout and anchor, which readings need
        self._path, self._max_bytes, self._time_ms, self._durable = path, max_bytes, time_ms, durable
        self._lock = threading.RLock()
        self._file: OutboxFile | None = None
        self._epoch: int | None = None
        self._acknowledged, self._gone = Ranges(), Ranges()
        self._streams: dict[int, int] = {}  # first id: stream
        self._layouts: dict[int, bytes] = {}
        self._unwritten: dict[int, Row] = {}
        self._recent: deque[Row] = deque(maxlen=_RECENT)
        self._measured_ms = 0
        self._newest = (0, 0)  # the last reading's start and period
        self._save_in = 0  # commits until the streams, layouts and progress are written
        self._open()

    def append(self, record: Record, period_ms: int = 0) -> None:
        """Takes the record; `commit` writes it. `period_ms` is the time that a reading covers."""
        data = wire.encode_record(record)
        with self._lock:
            if isinstance(record, Layout):
                self._layouts[layout_id(record)], self._save_in = data, 0
            if isinstance(record, Layout | Anchor):
                self.preamble[type(record)] = self.next_id
            if isinstance(record, Reading):
                self._newest = record.time_ms, period_ms
            self._add(data, isinstance(record, Reading | Health | Event), period_ms)

    def repeat_layout(self, wanted: int) -> bool:
        with self._lock:
            data = self._layouts.get(wanted)
            with self._guard():
                data = data or (self._file.layout(wanted) if self._file else None)
            if data:
                self._add(data, False, 0)
            return bool(data)

    def commit(self) -> None:
        with self._lock:
            for attempt in range(2):
                self._open()
                with self._guard():
                    self._write(make_room=attempt > 0)
                if not self.problem:
                    break
            if len(self._unwritten) > IN_MEMORY:
                rows = list(islice((row for row in self._unwritten.values() if row.expendable), _DROP))
                for row in rows:
                    del self._unwritten[row.id]
                self._forget(rows, "the disk could not be written")

    def close(self) -> None:
        with self._lock:
            self._save_in = 0
            self.commit()
            if self._file is not None:
                self._file.close()

    def pending(self) -> Ranges:
        with self._lock:
            return ids_below(self.next_id, self._acknowledged, self._gone)

    def batch(self, span: range, most: int, most_bytes: int) -> Batch | None:
        """The start of a pending `span`, as far as fits one message. None while the disk cannot give it."""
        with self._lock, self._guard():
            if span.start not in self.pending():
                return None  # dropped since the caller looked
            first = max((first for first in self._streams if first <= span.start), default=None)
            if first is None:
                raise Damage("a record has no stream")
            ids = range(span.start, min(span.stop, self._stream_ids(first).stop))[:most]
            written = range(ids.start, min(ids.stop, next(iter(self._unwritten), ids.stop)))
            rows = self._file.rows(written, most) if self._file and written else []
            found = {row.id: row for row in rows if row.intact()}
            records: list[bytes] = []
            for id_ in ids:
                row = found.get(id_) or self._unwritten.get(id_)
                if row is None or (records and len(row.data) > most_bytes):
                    break
                records.append(row.data)
                most_bytes -= len(row.data)
            if records:
                return Batch(self._streams[first], ids.start - first, ids[: len(records)], records)
            if self._file:
                raise Damage("a record is missing or fails its checksum")
        return None

    def acknowledge(self, ack: wire.Ack) -> list[range]:
        """Returns the ids that `ack` covers. Streams of another copy of this card are ignored."""
        with self._lock:
            if ack.epoch != self._epoch:
                if self._epoch is not None:
                    _log.warning("The gateway's store is new or restored: sending all that is held again")
                self._epoch, self._acknowledged, self._save_in = ack.epoch, Ranges(), 0
            firsts = {stream: first for first, stream in self._streams.items()}
            spans = [
                self._stream_ids(firsts[stream])[number : number + length]
                for stream, number, length in ack.ranges
                if stream in firsts and number >= 0 and length > 0
            ]
            for span in spans:
                self._acknowledged.add(span)
            return spans

    def backlog_hours(self) -> float:
        """The time covered by the readings that the gateway has not acknowledged."""
        total_ms = 0
        with self._lock, self._guard():
            for span in self.pending():
                # `measured_ms` is cumulative, so the first row's period needs the row before it.
                first, last = self._row(span.start - 1) or self._row(span.start), self._row(span.stop - 1)
                total_ms += max(last.measured_ms - first.measured_ms, 0) if first and last else 0
        return total_ms / HOUR_MS

    def _row(self, id_: int) -> Row | None:
        if id_ in self._unwritten or self._file is None:
            return self._unwritten.get(id_)
        return next(iter(self._file.rows(range(id_, id_ + 1), 1)), None)

    def _add(self, data: bytes, expendable: bool, period_ms: int) -> None:
        self._measured_ms += period_ms
        id_, self.next_id = self.next_id, self.next_id + 1
        self._unwritten[id_] = Row(id_, expendable, self._measured_ms, checksum(id_, data), data)

    def _stream_ids(self, first: int) -> range:
        return range(first, min((later for later in self._streams if later > first), default=self.next_id))

    def _write(self, *, make_room: bool) -> None:
        file = self._file
        if file is None:
            return
        if make_room:
            with suppress(sqlite3.OperationalError):
                file.checkpoint()
            self._drop(file, unsent_too=len(self._unwritten) > IN_MEMORY - _DROP)
        while file.used_bytes() > self._max_bytes and self._drop(file, unsent_too=True):
            pass
        if self._save_in > 0:
            file.write(self._unwritten.values())
            self._save_in -= 1
        else:
            progress = self._progress(self._gone, self.next_id)
            file.write(self._unwritten.values(), self._streams, self._layouts, progress)
            self._save_in = _SAVE_PROGRESS_EVERY
        self._recent.extend(self._unwritten.values())
        self._unwritten.clear()
        if self.problem:
            _log.warning("The outbox is being written again")
        self.problem = ""

    def _progress(self, gone: Ranges, written: int) -> Progress:
        return Progress(
            self._epoch, self._acknowledged.edges, gone.edges, written, self._streams, self._newest
        )

    def _drop(self, file: OutboxFile, *, unsent_too: bool) -> bool:
        """Make room: acknowledged records go first, then the oldest readings."""
        spare = self._acknowledged.without(self._gone)
        rows = next(filter(None, (file.rows(span, _DROP) for span in spare)), [])
        if not rows and unsent_too:
            rows = file.rows(range(self.next_id), _DROP, expendable_only=True)
        if rows:
            gone = Ranges(self._gone.edges)
            for row in rows:
                gone.add(range(row.id, row.id + 1))
            written = next(iter(self._unwritten), self.next_id)
            file.write((), self._streams, {}, self._progress(gone, written), [row.id for row in rows])
            self._forget(rows, "the outbox was full")
        return bool(rows)

    def _forget(self, rows: list[Row], reason: str) -> None:
        for row in rows:
            self._gone.add(range(row.id, row.id + 1))
        self._save_in = 0
        lost = [row for row in rows if row.id not in self._acknowledged]
        records = [wire.decode_record(row.data) for row in lost]
        if times := [record.time_ms for record in records if isinstance(record, Reading)]:
            period_ms = (lost[-1].measured_ms - lost[0].measured_ms) // max(len(times) - 1, 1)
            self._record_gap(Gap(min(times), max(times) + period_ms, len(times), reason))

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            problem = f"{self._path.name} cannot be used: {error}"
            if problem != self.problem:
                _log.error("%s", problem)
            self.problem = problem
            if is_damage(error):
                if self._file is not None:
                    self._file.close()
                self._file = None
                recent = {row.id: row for row in self._recent if row.id not in self._gone}
                self._unwritten = recent | self._unwritten
                self._recent.clear()
                with suppress(OSError):
                    move(self._path, self._path.with_suffix(".salvaging"))

    def _open(self) -> None:
        for _ in range(2):  # the first try may find damage
            if self._file is None:
                with self._guard():
                    self._file = OutboxFile(self._path, durable=self._durable)
                    try:
                        self._load(self._file)
                    except sqlite3.Error:
                        self._file.close()
                        self._file = None
                        raise
        if not self._streams:
            # Far above any id in the file that cannot be opened now, but may be later.
            self._start_stream(self._time_ms())
            self._gone.add(range(self.next_id))

    def _load(self, file: OutboxFile) -> None:
        # It has this name until the copy is complete, so that a restart carries on with it.
        damaged = self._path.with_suffix(".salvaging")
        salvaged = file.salvage(damaged) if damaged.exists() else None
        owed = self.pending()
        streams, progress, last = file.streams(), file.progress(), file.last_row()
        held_until = last.id + 1 if last else 0
        if ids_below(progress.written, Ranges(progress.gone), ids_below(held_until)):
            raise Damage("its newest records are missing")
        if not progress.streams.items() <= streams.items():
            raise Damage("a stream is missing")
        if not self._streams:
            self._epoch, self._measured_ms = progress.epoch, last.measured_ms if last else 0
            self._newest = progress.newest
            # Past every id that is known to have been used, even by records that were lost.
            used = [held_until, *progress.acknowledged, *progress.gone, *(first + 1 for first in streams)]
            self._start_stream(max(used))
        self._streams = streams | self._streams
        self._gone = Ranges(progress.gone)
        self._gone.add(range(held_until, self.next_id))
        for id_ in self._unwritten:
            self._gone.remove(range(id_, id_ + 1))
        for span in Ranges(progress.acknowledged if progress.epoch == self._epoch else []):
            self._acknowledged.add(span)
        self._save_in = 0
        if salvaged:
            saved, before = salvaged
            if before.written:  # otherwise the progress is lost too, and what was delivered is unknown
                for span in ids_below(max(before.written, held_until), Ranges(before.gone)):
                    owed.add(span)
            for span in owed.without([*self._acknowledged, *self.pending()]):
                self._record_loss(span)
            kept = self._path.with_suffix(".damaged")
            move(damaged, kept)
            text = f"The outbox was damaged, and is now {kept.name}. {saved} undelivered records were saved."
            _log.error("%s", text)
            self.append(Event(self._time_ms(), "outbox damaged", text))
            self._write(make_room=False)

    def _record_loss(self, span: range) -> None:
        """Report unreadable records as a gap, dated and counted from the readings on either side."""
        newest_ms, period_ms = self._newest
        before = self._reading_ms(range(span.start - 1, -1, -1))
        after = self._reading_ms(range(span.stop, self.next_id))
        end_ms = newest_ms + period_ms if after is None else after
        start_ms = max(end_ms - len(span) * period_ms, 0) if before is None else before + period_ms
        if period_ms and (count := min(round((end_ms - start_ms) / period_ms), len(span))) > 0:
            self._record_gap(Gap(start_ms, end_ms, count, "the outbox was damaged"))

    def _reading_ms(self, ids: range) -> int | None:
        rows = filter(None, map(self._row, ids[:_BETWEEN_READINGS]))
        records = (wire.decode_record(row.data) for row in rows)
        return next((record.time_ms for record in records if isinstance(record, Reading)), None)

    def _record_gap(self, gap: Gap) -> None:
        _log.warning("%d readings are lost: %s", gap.readings, gap.reason)
        self.append(gap)

    def _start_stream(self, first: int) -> None:
        self.next_id = first
        self._streams[first] = int.from_bytes(os.urandom(8)) >> 1
