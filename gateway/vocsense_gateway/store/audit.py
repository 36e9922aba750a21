"""Who changed what. The database itself refuses to alter or delete an entry."""

from typing import NamedTuple

from sqlalchemy import select

from vocsense_core.times import END_MS
from vocsense_gateway.store.database import Database, insert_rows
from vocsense_gateway.store.tables import audit


class Entry(NamedTuple):
    id: int
    time_ms: int
    who: str
    action: str
    subject: str
    detail: str


def storable(text: str) -> str:
    """PostgreSQL has no place for NUL, nor either database for bytes of a command line that are not UTF-8."""
    return text.replace("\0", "\ufffd").encode(errors="replace").decode()


class Audit:
    def __init__(self, store: Database) -> None:
        self._store = store

    def add(self, who: str, action: str, subject: str, detail: str = "") -> None:
        with self._store.write() as connection:
            entry = (self._store.now_ms(), *map(storable, (who, action, subject, detail)))
            insert_rows(connection, audit, [entry])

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
        with self._store.read() as connection:
            rows = connection.execute(query.order_by(audit.c.id.desc()).limit(limit)).all()
        return [Entry(*row) for row in reversed(rows)]
