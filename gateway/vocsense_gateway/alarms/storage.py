"""Loading and saving a `Register`. Its alarms, leaks, incidents and messages change in one transaction."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Table, bindparam, func, insert, select, update

from vocsense_core.errors import NotFound
from vocsense_gateway.alarms.delivery.queue import enqueue
from vocsense_gateway.alarms.leak_storage import find_leaks, save_leak
from vocsense_gateway.alarms.rules.episodes import Alarm, Span
from vocsense_gateway.alarms.rules.incidents import Incident
from vocsense_gateway.alarms.rules.leaks import Origin
from vocsense_gateway.alarms.rules.register import Register
from vocsense_gateway.alarms.rules.scope import Mark, Scope, Size
from vocsense_gateway.config.alarms import AlarmSettings
from vocsense_gateway.store import formats, tables
from vocsense_gateway.store.database import insert_rows
from vocsense_gateway.store.places import Point
from vocsense_gateway.store.store import Store

Row = dict[str, Any]
Where = ColumnElement[bool]

_known, _found = tables.incidents.c, tables.alarms.c
_ALARM_COLUMNS, _INCIDENT_COLUMNS = _found.keys(), _known.keys()
_scopes = formats.Codec[Scope](formats.Scope, {Scope: formats.Scope}, compressed=False)
_origins = formats.Codec[Origin](formats.Origin, {Origin: formats.Origin}, compressed=False)
_spans = msgspec.msgpack.Decoder(list[formats.SPAN]).decode
_heights = msgspec.msgpack.Decoder(list[formats.HEIGHT]).decode
_encode = msgspec.msgpack.Encoder().encode

OPEN = _known.closed_ms.is_(None)


def find_alarms(connection: Connection, *where: Where) -> list[Alarm]:
    alarms = []
    for row in connection.execute(select(tables.alarms).where(*where).order_by(_found.id)).all():
        fields = dict(zip(_ALARM_COLUMNS, row, strict=True))
        fields["over"] = [Span(*span) for span in _spans(row.over)]
        fields["recent"] = _heights(row.recent) if row.recent else []
        alarms.append(Alarm(**fields))
    return alarms


def find_incidents(connection: Connection, *where: Where, limit: int | None = None) -> list[Incident]:
    """The newest first, each with its alarms and leaks."""
    query = select(tables.incidents).where(*where).order_by(_known.id.desc()).limit(limit)
    found = {}
    for row in connection.execute(query).mappings():
        scopes = {name: _scope(row[name]) for name in ("cover", "shelf")}
        told = _origins.decode(row["told_origin"]) if row["told_origin"] else Origin()
        found[row["id"]] = Incident(**{**row, **scopes, "told_origin": told})
    if found:
        numbers = select(_known.id).where(*where, _known.id >= min(found))
        for alarm in find_alarms(connection, _found.incident.in_(numbers)):
            found[alarm.incident].alarms.append(alarm)
        for leak in find_leaks(connection, tables.leaks.c.incident.in_(numbers)):
            found[leak.incident].leaks.append(leak)
    return list(found.values())


def _scope(data: bytes | None) -> Scope:
    stored = _scopes.decode(data) if data else Scope()
    return Scope({box: Mark(*mark) for box, mark in stored.boxes.items()}, stored.leak and Size(*stored.leak))


def one_incident(connection: Connection, number: int) -> Incident:
    found = find_incidents(connection, _known.id == number) if 0 < number < 2**63 else []
    if not found:
        raise NotFound(f"There is no incident {number}.")
    return found[0]


class StoredSurroundings:
    """Most work needs no places, so they are read on demand."""

    def __init__(self, store: Store, now_ms: int) -> None:
        self.celsius, self.zone, self._store, self._now_ms = store.celsius, store.zone, store, now_ms

    @cached_property
    def points(self) -> Mapping[str, Point]:
        return self._store.places.points(self._now_ms)

    @cached_property
    def away(self) -> set[str]:
        return {stay.box for stay in self._store.places.away(None, self._now_ms, self._now_ms + 1)}


@contextmanager
def registering(
    store: Store, settings: AlarmSettings, now_ms: int, which: Where, unraised: Sequence[Where] = ()
) -> Iterator[Register]:
    """A register of `which` incidents, and of the episodes that meet any of `unraised`."""
    with store.write() as connection:
        incidents = find_incidents(connection, which)
        episodes = [
            e for where in unraised for e in find_alarms(connection, _found.incident.is_(None), where)
        ]
        numbers = itertools.count((connection.scalar(select(func.max(_known.id))) or 0) + 1)
        register = Register(settings, StoredSurroundings(store, now_ms), now_ms, incidents, episodes, numbers)
        alarm_rows = {alarm.id: _alarm_row(alarm) for alarm in register.alarms}
        incident_rows = {incident.id: _incident_row(incident) for incident in incidents}
        witnesses = {incident.id: incident.alarms[0] for incident in incidents if incident.alarms}
        leaks = {leak.number: leak for incident in incidents for leak in incident.leaks}
        yield register
        register.settle()
        _save(
            connection, tables.incidents, incident_rows, list(map(_incident_row, register.incidents.values()))
        )
        _save(connection, tables.alarms, alarm_rows, list(map(_alarm_row, register.alarms)))
        for leak in (leak for incident in register.incidents.values() for leak in incident.leaks):
            if leak != leaks.get(leak.number):
                save_leak(connection, leak)
        for number in incident_rows.keys() - register.incidents.keys():
            _merge(connection, number, witnesses[number].incident)
        insert_rows(connection, tables.timeline, register.lines)
        for notice in register.notices:
            enqueue(connection, notice, now_ms)


def _alarm_row(alarm: Alarm) -> Row:
    row = {name: getattr(alarm, name) for name in _ALARM_COLUMNS}
    return row | {"over": _encode(alarm.over), "recent": _encode(alarm.recent)}


def _incident_row(incident: Incident) -> Row:
    row = {name: getattr(incident, name) for name in _INCIDENT_COLUMNS}
    scopes = {"cover": _scopes.encode(incident.cover), "shelf": _scopes.encode(incident.shelf)}
    return row | scopes | {"told_origin": _origins.encode(incident.told_origin) if incident.leaks else None}


def _save(connection: Connection, table: Table, before: Mapping[int, Row], rows: list[Row]) -> None:
    """A new row with no id gets one from the database."""
    new = [{k: v for k, v in row.items() if v or k != "id"} for row in rows if row["id"] not in before]
    changed = [row | {"key": row["id"]} for row in rows if before.get(row["id"], row) != row]
    if new:
        connection.execute(insert(table), new)
    if changed:
        connection.execute(update(table).where(table.c.id == bindparam("key")), changed)


def _merge(connection: Connection, number: int, into: int | None) -> None:
    """A past incident has turned out to be part of another, which gets its notes."""
    lines = tables.timeline.c
    connection.execute(
        update(tables.timeline).where(lines.incident == number, lines.who != "").values(incident=into)
    )
    for table, column in (
        (tables.timeline, "incident"),
        (tables.sources, "incident"),
        (tables.incidents, "id"),
    ):
        connection.execute(table.delete().where(table.c[column] == number))
