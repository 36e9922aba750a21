"""Who changed what. The database itself refuses to alter or delete an entry."""

from typing import NamedTuple

from sqlalchemy import func, select

from vocsense_core.times import END_MS
from vocsense_gateway.store.database import Database, fetch_rows, insert_rows, storable
from vocsense_gateway.store.tables import audit


class Entry(NamedTuple):
    id: int
    time_ms: int
    who: str
    action: str
    subject: str
    detail: str


class Audit:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, who: str, action: str, subject: str, detail: str = "") -> None:
        with self._db.write() as connection:
            entry = (self._db.now_ms(), *map(storable, (who, action, subject, detail)))
            insert_rows(connection, audit, [entry])

    def newest(self, action: str) -> dict[str, int]:
        """When this was last done to each subject."""
        query = select(audit.c.subject, func.max(audit.c.time_ms)).where(audit.c.action == action)
        with self._db.read() as connection:
            return dict(fetch_rows(connection, query.group_by(audit.c.subject)))

    def entries(
        self,
        start_ms: int | None = None,
        end_ms: int | None = None,
        subject: str | None = None,
        limit: int | None = None,
    ) -> list[Entry]:
        """Oldest first; `limit` keeps the newest."""
        query = select(audit).where(audit.c.time_ms >= (start_ms or 0), audit.c.time_ms < (end_ms or END_MS))
        if subject is not None:
            query = query.where(audit.c.subject == storable(subject))
        with self._db.read() as connection:
            rows = connection.execute(query.order_by(audit.c.id.desc()).limit(limit)).all()
        return [Entry(*row) for row in reversed(rows)]
