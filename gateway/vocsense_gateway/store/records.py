"""What boxes tell besides readings, and what was set aside."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from sqlalchemy import func, select

from vocsense_core.records import CommandResult, Event, Gap, Health, Routine
from vocsense_core.times import END_MS
from vocsense_core.wire import encode_record
from vocsense_gateway.store.boxes import among
from vocsense_gateway.store.database import Database, fetch_rows, insert_rows
from vocsense_gateway.store.tables import health, records, set_aside

SET_ASIDE_BYTES = 256 * 1024 * 1024  # the newest are kept
_ROW_BYTES = 256  # roughly, beside its data


_decode_health = msgspec.msgpack.Decoder(Health).decode


@dataclass(frozen=True)
class Stored[R: (Routine, Gap, Event, CommandResult)]:
    id: int  # only ever grows
    box: str
    time_ms: int  # of a routine or gap, its end
    received_ms: int
    record: R


class SetAside(NamedTuple):
    id: int
    box: str
    received_ms: int
    reason: str
    records: int


class Records:
    def __init__(self, db: Database) -> None:
        self._db = db

    def find[R: (Routine, Gap, Event, CommandResult)](
        self,
        kind: type[R],
        box: str | None = None,
        start_ms: int | None = None,
        end_ms: int | None = None,
        after_id: int = 0,
        limit: int | None = None,
        *,
        by_arrival: bool = False,
    ) -> list[Stored[R]]:
        """Those that touch the period, oldest first; `limit` keeps the newest."""
        table = records
        query = select(table.c.id, table.c.box, table.c.time_ms, table.c.received_ms, table.c.record).where(
            table.c.kind == kind.__name__, table.c.id > after_id, table.c.time_ms >= (start_ms or 0)
        )
        if box is not None:
            query = query.where(among(table.c.box, [box]))
        lasting = kind is Routine or kind is Gap
        if not lasting:
            query = query.where(table.c.time_ms < (end_ms or END_MS))
        query = query.order_by(*([] if by_arrival else [table.c.time_ms.desc()]), table.c.id.desc())
        decode = msgspec.msgpack.Decoder(kind).decode
        with self._db.read() as connection:
            rows = fetch_rows(connection, query if lasting and end_ms else query.limit(limit))
        found = [Stored(row[0], row[1], row[2], row[3], decode(row[4])) for row in rows]
        return [f for f in found if getattr(f.record, "start_ms", 0) < (end_ms or END_MS)][:limit][::-1]

    def routines_ending(self, box: str, times_ms: Collection[int]) -> set[bytes]:
        """As they are stored."""
        own = records.c.kind == Routine.__name__, records.c.box == box, records.c.time_ms.in_(times_ms)
        with self._db.read() as connection:
            return set(connection.scalars(select(records.c.record).where(*own)))

    def note(self, box: str, event: Event) -> None:
        """A line of the gateway's own in the box's history, unless it is there already."""
        with self._db.write() as connection:
            if event not in [
                stored.record for stored in self.find(Event, box, event.time_ms, event.time_ms + 1)
            ]:
                row = box, Event.__name__, event.time_ms, self._db.now_ms(), encode_record(event)
                insert_rows(connection, records, [row])

    def health(self) -> dict[str, tuple[Health, int]]:
        """Each box's newest report, and when it came."""
        with self._db.read() as connection:
            rows = fetch_rows(connection, select(health.c.box, health.c.record, health.c.received_ms))
        return {box: (_decode_health(data), received_ms) for box, data, received_ms in rows}

    def set_aside(self, box: str | None = None, limit: int | None = 100) -> list[SetAside]:
        """The newest first."""
        query = select(*(set_aside.c[name] for name in SetAside._fields)).order_by(set_aside.c.id.desc())
        if box is not None:
            query = query.where(among(set_aside.c.box, [box]))
        with self._db.read() as connection:
            return [SetAside(*row) for row in connection.execute(query.limit(limit))]

    def trim_set_aside(self, keep_bytes: int = SET_ASIDE_BYTES) -> None:
        """So that a box that sends only rubbish cannot fill the disk."""
        size = func.sum(func.length(set_aside.c.data) + _ROW_BYTES).over(order_by=set_aside.c.id.desc())
        sizes = select(set_aside.c.id, size.label("size")).subquery()
        with self._db.read() as connection:
            last = connection.scalar(select(func.max(sizes.c.id)).where(sizes.c.size > keep_bytes))
        if last is not None:
            with self._db.write() as connection:
                connection.execute(set_aside.delete().where(set_aside.c.id <= last))
