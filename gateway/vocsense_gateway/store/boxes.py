"""Boxes and imported stations: where each has stood, and how it is now."""

import difflib
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

from sqlalchemy import ColumnElement, func, select

from vocsense_core.errors import VocsenseError
from vocsense_core.readings import Block
from vocsense_core.records import Health
from vocsense_core.times import END_MS
from vocsense_gateway.store.audit import storable
from vocsense_gateway.store.database import insert_rows
from vocsense_gateway.store.tables import boxes, placements, streams

if TYPE_CHECKING:
    from vocsense_gateway.store.store import Store


class Placement(NamedTuple):
    box: str
    since_ms: int
    latitude: float | None  # None only while away
    longitude: float | None
    away: bool  # for co-location, and so off the field map
    note: str


class BoxState(NamedTuple):
    name: str
    place: Placement | None
    heard_ms: int | None  # by the gateway's clock; None for a station that is only imported
    newest: Block | None  # one row, with overlays
    health: Health | None
    health_received_ms: int | None


def among(column: ColumnElement[Any], names: Collection[str] | None) -> ColumnElement[bool]:
    """Even "every box" is spelt out, so that the database seeks in an index that starts with the box."""
    return column.in_(select(boxes.c.name) if names is None else [storable(name) for name in names])


class Boxes:
    def __init__(self, store: "Store") -> None:
        self._store = store

    def names(self) -> list[str]:
        with self._store.read() as connection:
            return sorted(connection.scalars(select(boxes.c.name)))

    def add(self, *names: str) -> None:
        with self._store.write() as connection:
            insert_rows(connection, boxes, [(name, self._store.now_ms()) for name in set(names)], "keep")

    def require(self, name: str) -> str:
        with self._store.read() as connection:
            if connection.scalar(select(boxes.c.name).where(among(boxes.c.name, [name]))) is not None:
                return name
        near = difflib.get_close_matches(name, self.names())
        hint = f": did you mean {' or '.join(near)}?" if near else "."
        raise VocsenseError(f"This site has no box or station named {name!r}{hint}")

    def place(
        self,
        name: str,
        latitude: float | None,
        longitude: float | None,
        since_ms: int = 0,
        away: bool = False,
        note: str = "",
    ) -> None:
        """Readings from before `since_ms` stay at the earlier place."""
        if latitude is None or longitude is None:
            if not away:
                raise VocsenseError(f"{name} needs a latitude and a longitude.")
        elif not (abs(latitude) <= 90 and abs(longitude) <= 180):
            raise VocsenseError(f"Latitude {latitude}, longitude {longitude} is not a place on Earth.")
        else:
            latitude, longitude = float(latitude), float(longitude)
        new = Placement(name, since_ms, latitude, longitude, away, storable(note))
        with self._store.write() as connection:
            self.add(name)
            known = self.placements(name)
            if new in known:
                return
            insert_rows(connection, placements, [new], "replace")
            until_ms = min((p.since_ms for p in known if p.since_ms > since_ms), default=END_MS)
            was_away = [p.away for p in known if p.since_ms <= since_ms][-1:] == [True]
            self._store.rollups.touch(name, since_ms, until_ms, redo=away != was_away)

    def placements(self, name: str | None = None) -> list[Placement]:
        query = select(placements).order_by(placements.c.box, placements.c.since_ms)
        if name is not None:
            query = query.where(among(placements.c.box, [name]))
        with self._store.read() as connection:
            return [Placement(*row) for row in connection.execute(query)]

    def places(self, at_ms: int) -> dict[str, Placement]:
        return {place.box: place for place in self.placements() if place.since_ms <= at_ms}

    def heard(self) -> dict[str, int]:
        query = select(streams.c.box, func.max(streams.c.heard_ms)).group_by(streams.c.box)
        with self._store.read() as connection:
            return dict(connection.execute(query).all())

    def states(self) -> list[BoxState]:
        store = self._store
        with store.read():
            places, heard = self.places(store.now_ms()), self.heard()
            newest, health = store.readings.newest(), store.records.health()
            return [
                BoxState(n, places.get(n), heard.get(n), newest.get(n), *health.get(n, (None, None)))
                for n in self.names()
            ]
