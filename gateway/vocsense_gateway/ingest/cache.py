"""What ingest caches of each box between commits, so that a reading costs no query."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, select

from vocsense_core.ranges import Ranges
from vocsense_core.readings import packed_sizes
from vocsense_core.records import Layout
from vocsense_gateway.store.boxes import among
from vocsense_gateway.store.database import fetch_rows
from vocsense_gateway.store.readings import decode_layout
from vocsense_gateway.store.tables import anchors, health, layouts, streams

_decode_edges = msgspec.msgpack.Decoder(list[int]).decode
_KEPT = 64  # streams, layouts or anchors of one box; past it they are read again when needed


class Shape(NamedTuple):
    layout: Layout | None  # None for one that was refused
    numbers_bytes: int = -1
    flags_bytes: int = -1

    @classmethod
    def of(cls, layout: Layout | None) -> Shape:
        return cls(layout, *packed_sizes(layout)) if layout else cls(None)


@dataclass(slots=True)
class BoxCache:
    name: str
    streams: dict[int, Ranges] = field(default_factory=dict)  # the sequence numbers received
    shapes: dict[int, Shape] = field(default_factory=dict)
    offsets_ms: dict[int, int] = field(default_factory=dict)  # by boot: UTC less uptime, from its anchor
    reckoned_ms: dict[int, int] = field(
        default_factory=dict
    )  # the same from arrivals; by ~boot, for a clock ahead
    health: tuple[int, int, int] = (0, -1, -1)  # stream, sequence number and time of the stored report

    def trim(self) -> None:
        for known in (self.streams, self.shapes, self.offsets_ms, self.reckoned_ms):
            if len(known) > _KEPT:
                known.clear()

    def shape(self, connection: Connection, layout: int) -> Shape | None:
        if layout not in self.shapes:
            query = select(layouts.c.record).where(layouts.c.box == self.name, layouts.c.id == layout)
            for (data,) in connection.execute(query):
                self.shapes[layout] = Shape.of(data and decode_layout(data))
        return self.shapes.get(layout)

    def offset_ms(self, connection: Connection, boot: int) -> int | None:
        if boot not in self.offsets_ms:
            query = select(anchors.c.offset_ms).where(anchors.c.box == self.name, anchors.c.boot == boot)
            for (offset_ms,) in connection.execute(query):
                self.offsets_ms[boot] = offset_ms
        return self.offsets_ms.get(boot)


def load_boxes(connection: Connection, names: Collection[str]) -> dict[str, BoxCache]:
    found = {name: BoxCache(name) for name in names}
    query = select(health.c.box, health.c.stream, health.c.sequence, health.c.time_ms)
    for name, stream, sequence, time_ms in fetch_rows(connection, query.where(among(health.c.box, names))):
        found[name].health = stream, sequence, time_ms
    return found


def load_streams(connection: Connection, wanted: Collection[tuple[BoxCache, int]]) -> None:
    """One query for all, since after a restart the whole fleet comes back at once."""
    query = select(streams.c.box, streams.c.stream, streams.c.received)
    rows = fetch_rows(connection, query.where(among(streams.c.box, {box.name for box, _ in wanted})))
    stored = {(name, stream): data for name, stream, data in rows}
    for box, stream in wanted:
        data = stored.get((box.name, stream))
        box.streams[stream] = Ranges(_decode_edges(data) if data else ())
