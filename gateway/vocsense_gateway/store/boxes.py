"""The boxes and imported stations that a site knows, and which of them are in service."""

import difflib
from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import ColumnElement, func, select

from vocsense_core.errors import NotFound
from vocsense_gateway.store.database import Database, fetch_rows, insert_rows, storable
from vocsense_gateway.store.tables import boxes, inlets, revocations, streams


def among(column: ColumnElement[Any], names: Collection[str] | None) -> ColumnElement[bool]:
    """Even "every box" is spelt out, so that the database seeks in an index that starts with the box."""
    return column.in_(select(boxes.c.name) if names is None else [storable(name) for name in names])


class Boxes:
    def __init__(self, db: Database) -> None:
        self._db = db

    def names(self) -> list[str]:
        with self._db.read() as connection:
            return sorted(connection.scalars(select(boxes.c.name)))

    def add(self, *names: str) -> None:
        with self._db.write() as connection:
            insert_rows(connection, boxes, [(name, self._db.now_ms()) for name in set(names)], "keep")

    def require(self, name: str) -> str:
        with self._db.read() as connection:
            if connection.scalar(select(boxes.c.name).where(among(boxes.c.name, [name]))) is not None:
                return name
        near = difflib.get_close_matches(name, self.names())
        hint = f": did you mean {' or '.join(near)}?" if near else "."
        raise NotFound(f"This site has no box or station named {name!r}{hint}")

    def heard(self) -> dict[str, int]:
        """When each box last sent anything, by the gateway's clock. An imported station never has."""
        query = select(streams.c.box, func.max(streams.c.heard_ms)).group_by(streams.c.box)
        with self._db.read() as connection:
            return dict(fetch_rows(connection, query))

    def heights(self) -> dict[str, float]:
        """Of the inlets that a table of stations gave one, in metres."""
        with self._db.read() as connection:
            return dict(fetch_rows(connection, select(inlets)))

    def set_heights(self, heights: Mapping[str, float]) -> None:
        with self._db.write() as connection:
            insert_rows(connection, inlets, [(storable(box), m) for box, m in heights.items()], "replace")

    def revoked(self) -> dict[str, int]:
        """The names that are out of service, and since when."""
        with self._db.read() as connection:
            return dict(fetch_rows(connection, select(revocations)))
