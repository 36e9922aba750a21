"""Acknowledged ingest: many messages, one commit, and only then the acknowledgements.

Every message with a header is acknowledged, whether it was stored, a duplicate or set aside, so no box
resends for ever. None is acknowledged if the commit fails.
"""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Protocol

import msgspec
from sqlalchemy import Connection, select

from vocsense_core import topics, wire
from vocsense_core.errors import VocsenseError
from vocsense_core.records import Reading, Record
from vocsense_core.times import MINUTE_MS
from vocsense_gateway.ingest.cache import BoxCache, load_boxes, load_streams
from vocsense_gateway.ingest.limits import MAX_ID
from vocsense_gateway.ingest.writer import Fresh, RecordWriter
from vocsense_gateway.store import tables
from vocsense_gateway.store.database import insert_rows, is_unavailable
from vocsense_gateway.store.store import Store

_log = logging.getLogger(__name__)

Message = tuple[str, bytes]  # topic and payload
Parsed = tuple[str, wire.Header, Sequence[Record | wire.Damaged]]
Ranges = dict[str, list[tuple[int, int, int]]]

_encode = msgspec.msgpack.Encoder().encode


class Observer(Protocol):
    def observe(self, connection: Connection, fresh: Fresh) -> None:
        """Sees each new reading once, inside the transaction that stores it, so a crash loses neither.

        One that is undated, or dated too far ahead to be stored, has a time reckoned from its arrival.
        """

    def committed(self, records: Sequence[tuple[str, Record]]) -> None:
        """Given all that a commit added but readings. It runs on the ingest thread, so must be quick."""


class Ingest:
    """Only one may work on a store at a time: it remembers what has been received."""

    def __init__(
        self, store: Store, observer: Observer | None = None, counts: Counter[str] | None = None
    ) -> None:
        self.counts: Counter[str] = Counter() if counts is None else counts
        self.observed = True  # False after the observer has failed, until it succeeds
        self._store = store
        self._observer = observer
        self._epoch = store.counter("epoch")
        self._boxes: dict[str, BoxCache] = {}
        self._logged: dict[str, int] = {}

    def take(self, messages: Sequence[Message]) -> list[Message]:
        """Commit these messages' records, and return an acknowledgement for each box."""
        try:
            with self._store.write() as connection:
                writer = RecordWriter(self._store, connection)
                ranges: Ranges = {}
                parsed = self._parse(writer, messages, ranges)
                self._load(connection, parsed)
                self._write(connection, writer, parsed)
                unknown = self._unknown_layouts(connection, parsed)
                self._observe(connection, writer)
        except BaseException:
            self._boxes.clear()  # it may remember what was never committed
            raise
        self.counts.update(writer.counts, messages=len(messages), commits=1)
        self._after_commit(writer, list({name for name, _, _ in parsed}))
        return [
            (topics.acks(box), _encode(wire.Ack(wire.VERSION, self._epoch, acked, unknown.get(box, []))))
            for box, acked in ranges.items()
        ]

    def _parse(self, writer: RecordWriter, messages: Iterable[Message], ranges: Ranges) -> list[Parsed]:
        parsed = []
        for topic, payload in messages:
            name, length = topics.box_of(topic), 1
            try:
                header = wire.decode_header(payload)
                _, _, stream, first, length = header
                acked = ranges.setdefault(name, [])
                if acked and acked[-1][0] == stream and acked[-1][1] + acked[-1][2] == first:
                    acked[-1] = (stream, acked[-1][1], acked[-1][2] + length)
                else:
                    acked.append((stream, first, length))
                if name not in self._boxes:
                    topics.check_box_name(name)
                parsed.append((name, header, wire.decode_body(header, payload)))
            except VocsenseError as error:
                # Its range is not noted as received, so a sound copy can still be stored.
                writer.set_aside(name, str(error), payload, max(length, 1), whole=True)
        return parsed

    def _load(self, connection: Connection, parsed: Sequence[Parsed]) -> None:
        boxes = self._boxes
        if new := {name for name, _, _ in parsed} - boxes.keys():
            self._store.boxes.add(*new)
            boxes |= load_boxes(connection, new)
        wanted = {(name, header.stream) for name, header, _ in parsed}
        if missing := [(boxes[n], stream) for n, stream in wanted if stream not in boxes[n].streams]:
            load_streams(connection, missing)

    def _write(self, connection: Connection, writer: RecordWriter, parsed: Sequence[Parsed]) -> None:
        heard, duplicates = {}, 0
        for name, (_, _, stream, first, length), records in parsed:
            box = self._boxes[name]
            known = heard[name, stream] = box.streams[stream]
            duplicates += length
            for new in known.gain(range(first, first + length)):
                writer.add(box, stream, new.start, records[new.start - first : new.stop - first])
                duplicates -= len(new)
        writer.counts["duplicates"] += duplicates
        writer.finish()
        rows = [(*key, _encode(known.edges), writer.now_ms) for key, known in heard.items()]
        insert_rows(connection, tables.streams, rows, "replace")

    def _unknown_layouts(self, connection: Connection, parsed: Sequence[Parsed]) -> dict[str, list[int]]:
        """Duplicates count too, since the acknowledgement that first asked may have been lost."""
        used = {(name, r.layout) for name, _, records in parsed for r in records if type(r) is Reading}
        unknown: dict[str, list[int]] = {}
        for name, layout in used:
            if 0 <= layout <= MAX_ID and not self._boxes[name].shape(connection, layout):
                unknown.setdefault(name, []).append(layout)
        return unknown

    def _observe(self, connection: Connection, writer: RecordWriter) -> None:
        if not (self._observer and writer.fresh):
            return
        try:
            with connection.begin_nested():
                self._observer.observe(connection, writer.fresh)
            self.observed = True
        except Exception as error:  # a fault of the observer's must not stop readings from being stored
            if is_unavailable(error):
                raise
            self.counts["screen_failures"] += 1
            if self.observed:
                _log.exception("New readings could not be checked against the levels")
            self.observed = False

    def _after_commit(self, writer: RecordWriter, heard: list[str]) -> None:
        for name in heard:
            self._boxes[name].trim()
        for name, reason in writer.refusals.items():
            if writer.now_ms - self._logged.get(name, 0) > 10 * MINUTE_MS:
                self._logged[name] = writer.now_ms
                _log.warning("From %r: %s", name, reason)
        if self._observer:
            self._observer.committed(writer.records)

    def retry_set_aside(self) -> None:
        """Store again all that was set aside: after an upgrade, or once the gateway's clock is right."""
        table = tables.set_aside
        with self._store.read() as connection:
            numbers = connection.scalars(select(table.c.id).order_by(table.c.id)).all()
        for number in numbers:
            with self._store.write() as connection:
                row = connection.execute(table.delete().where(table.c.id == number).returning(table)).one()
                self._store.count("set_aside", -row.records)
                if row.whole:
                    self.take([(topics.records(row.box), row.data)])
                    continue
                writer = RecordWriter(self._store, connection, arriving=False)
                self._boxes.update(load_boxes(connection, [row.box]))
                try:
                    records = wire.decode_records(row.data)
                except wire.WireError:  # cut short when it was set aside
                    writer.set_aside(row.box, row.reason, row.data, row.records, whole=False)
                else:
                    writer.add(self._boxes[row.box], -1, 0, records)
                writer.finish()
                self._observe(connection, writer)
            self.counts.update(writer.counts)
