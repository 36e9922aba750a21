"""Where each box has stood, and when. Everything that needs a box's place at a time asks here."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from sqlalchemy import ColumnElement, select, true

from vocsense_core.errors import VocsenseError
from vocsense_core.times import END_MS, HOUR_MS
from vocsense_gateway.store.boxes import Boxes, among
from vocsense_gateway.store.changes import Changes
from vocsense_gateway.store.database import Database, fetch_rows, insert_rows, storable
from vocsense_gateway.store.tables import placements

LAST_HOUR = 2**31 - 1  # the most that a table's `hour` can hold
_EARTH_M = 6_371_000

Point = tuple[float, float, float]  # metres from the Earth's centre, so distances hold for any fleet


class Placement(NamedTuple):
    """A box at one place, until its next move."""

    box: str
    since_ms: int
    latitude: float | None  # None only while away
    longitude: float | None
    away: bool  # for co-location, and so off the field map
    note: str
    until_ms: int = END_MS

    @property
    def coordinates(self) -> tuple[float, float] | None:
        return None if self.latitude is None or self.longitude is None else (self.latitude, self.longitude)

    @property
    def point(self) -> Point | None:
        if self.coordinates is None:
            return None
        north, east = map(math.radians, self.coordinates)
        ring = _EARTH_M * math.cos(north)
        return ring * math.cos(east), ring * math.sin(east), _EARTH_M * math.sin(north)

    def describe(self) -> str:
        return "away for co-location" if self.away else f"at {self.latitude}, {self.longitude}"


@dataclass(frozen=True)
class Position:
    """A box at one place in the field, with all its stays there. A box that has moved has several."""

    box: str
    latitude: float
    longitude: float
    stays: tuple[tuple[int, int], ...]  # [first, end) of the whole hours there; that of a move is in neither

    @property
    def place(self) -> tuple[str, float, float]:
        return self.box, self.latitude, self.longitude

    def is_current(self, open_hour: int) -> bool:
        """Whether the box is here now, if only since some time in the open hour."""
        return any(first <= open_hour + 1 and open_hour < end for first, end in self.stays)


class Places:
    def __init__(self, db: Database, boxes: Boxes, changes: Changes) -> None:
        self._db, self._boxes, self._changes = db, boxes, changes

    def add(
        self,
        name: str,
        latitude: float | None,
        longitude: float | None,
        since_ms: int = 0,
        away: bool = False,
        note: str = "",
    ) -> Placement:
        """Readings from before `since_ms` stay at the earlier place."""
        if latitude is None or longitude is None:
            if not away:
                raise VocsenseError(f"{name} needs a latitude and a longitude.")
        elif not (abs(latitude) <= 90 and abs(longitude) <= 180):
            raise VocsenseError(f"Latitude {latitude}, longitude {longitude} is not a place on Earth.")
        else:
            latitude, longitude = float(latitude), float(longitude)
        with self._db.write() as connection:
            self._boxes.add(name)
            known = self.history([name])
            until_ms = min((p.since_ms for p in known if p.since_ms > since_ms), default=END_MS)
            new = Placement(name, since_ms, latitude, longitude, away, storable(note), until_ms)
            if new not in known:
                was_away = any(p.away for p in known if p.since_ms <= since_ms < p.until_ms)
                insert_rows(connection, placements, [new[:-1]], "replace")
                self._changes.touch(name, since_ms, until_ms, redo=away != was_away)
        return new

    def history(self, names: Collection[str] | None = None) -> list[Placement]:
        """By box, then in order of time."""
        return self._history(true() if names is None else among(placements.c.box, names))

    def at(self, time_ms: int) -> dict[str, Placement]:
        return {place.box: place for place in self.history() if place.since_ms <= time_ms}

    def in_field(self, start_ms: int, end_ms: int) -> list[Placement]:
        """Those that touch the period while their box was in service. A revocation ends one."""
        revoked = self._boxes.revoked()
        ended = (p._replace(until_ms=min(p.until_ms, revoked.get(p.box, END_MS))) for p in self.history())
        return [p for p in ended if not p.away and max(p.since_ms, start_ms) < min(p.until_ms, end_ms)]

    def away(self, names: Collection[str] | None, start_ms: int, end_ms: int) -> list[Placement]:
        """The stays beside a reference that touch the period."""
        ever_away = select(placements.c.box).where(placements.c.away)
        if names is not None:
            ever_away = ever_away.where(among(placements.c.box, names))
        found = self._history(placements.c.box.in_(ever_away))
        return [p for p in found if p.away and p.since_ms < end_ms and p.until_ms > start_ms]

    def points(self, time_ms: int) -> dict[str, Point]:
        """For distances between the boxes that were not away."""
        return {box: p.point for box, p in self.at(time_ms).items() if not p.away and p.point}

    def positions(self) -> list[Position]:
        """For maps and forecasts, which work on whole hours."""
        stays: dict[tuple[str, float, float], list[tuple[int, int]]] = defaultdict(list)
        for place in self.in_field(0, END_MS):
            if place.coordinates:
                own = stays[place.box, *place.coordinates]
                since_ms = own.pop()[0] if own and own[-1][1] == place.since_ms else place.since_ms
                own.append((since_ms, place.until_ms))
        return [
            Position(
                *key, tuple((-(-a // HOUR_MS), LAST_HOUR if b == END_MS else b // HOUR_MS) for a, b in own)
            )
            for key, own in stays.items()
        ]

    def _history(self, which: ColumnElement[bool]) -> list[Placement]:
        query = select(placements).where(which).order_by(placements.c.box, placements.c.since_ms)
        with self._db.read() as connection:
            rows = fetch_rows(connection, query)
        return [
            Placement(
                box, since_ms, latitude, longitude, bool(away), note, after[1] if after[0] == box else END_MS
            )
            for (box, since_ms, latitude, longitude, away, note), after in pairwise([*rows, (None, END_MS)])
        ]
