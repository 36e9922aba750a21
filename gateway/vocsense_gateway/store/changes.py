"""Which hours have changed, so that means, maps and source areas are worked out again for those alone."""

from collections.abc import Collection

from sqlalchemy import select

from vocsense_core.times import hour_of
from vocsense_gateway.store.database import Database, fetch_rows, insert_rows
from vocsense_gateway.store.tables import changed_hours, hours, open_hours, quantities


class Changes:
    def __init__(self, db: Database) -> None:
        self._db = db

    def touch(self, box: str, start_ms: int, end_ms: int, *, redo: bool = True) -> None:
        """Something about the box has changed in this period; with `redo`, something that its means use."""
        with self._db.write() as connection:
            query = select(hours.c.time_ms, hours.c.imported).where(
                hours.c.box == box,
                hours.c.quantity.in_(select(quantities.c.name)),
                hours.c.time_ms >= hour_of(start_ms),
                hours.c.time_ms < end_ms,
            )
            found = connection.execute(query.distinct()).all()
            self.note({hour_ms for hour_ms, imported in found if imported or not redo})
            if redo:
                stale = [(box, hour_ms, True) for hour_ms, imported in found if not imported]
                insert_rows(connection, open_hours, stale, "replace")

    def note(self, hours_ms: Collection[int]) -> None:
        if hours_ms:
            with self._db.write() as connection:
                revision = self._db.count("revision")
                insert_rows(connection, changed_hours, [(h, revision) for h in hours_ms], "replace")

    def since(self, cursor: int = 0) -> tuple[list[int], int]:
        """The hours whose means or places have changed since `cursor`, and the cursor to ask with next."""
        with self._db.read() as connection:
            rows = fetch_rows(connection, select(changed_hours).where(changed_hours.c.revision > cursor))
        return sorted(row[0] for row in rows), max((row[1] for row in rows), default=cursor)
