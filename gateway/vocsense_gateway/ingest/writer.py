"""Writes the records of one transaction to their tables.

A reading with a known layout and a trusted time goes to `arrivals`. One that lacks either is parked, and
moves on when its layout or its boot's anchor comes. A record that breaks a limit is set aside with the
reason. `fresh` gathers each reading once for the alarms, those with a wrong time too.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from sqlalchemy import ColumnElement, Connection

from vocsense_core.flags import Flag
from vocsense_core.records import Anchor, Event, Gap, Health, Layout, Reading, Record, Routine, layout_id
from vocsense_core.times import END_MS, HOUR_MS
from vocsense_core.wire import MAX_MESSAGE_BYTES, Damaged, encode_record
from vocsense_gateway.ingest import limits
from vocsense_gateway.ingest.cache import BoxCache, Shape
from vocsense_gateway.store import tables
from vocsense_gateway.store.database import insert_rows, storable
from vocsense_gateway.store.packing import decode_readings, encode_readings
from vocsense_gateway.store.readings import decode_layout
from vocsense_gateway.store.store import Store

Fresh = Sequence[tuple[Layout, Sequence[Reading]]]
replace = msgspec.structs.replace
_AHEAD = "Its time"  # how `limits.in_future` begins
_UNDATED_ROUTINES = 1000  # how many of a box's last ones an anchor can date


class RecordWriter:
    """Give it records, then `finish`. Readings wait for that, as their layout may follow them."""

    def __init__(self, store: Store, connection: Connection, *, arriving: bool = True) -> None:
        self._arriving = arriving  # False for records that came earlier
        self.now_ms = store.now_ms()
        self.fresh: list[tuple[Layout, list[Reading]]] = []  # for alarms
        self.records: list[tuple[str, Record]] = []
        self.counts: Counter[str] = Counter()
        self.refusals: dict[str, str] = {}  # box: one reason, for the log
        self._store, self._connection = store, connection
        self._readings: dict[str, tuple[BoxCache, list[Reading]]] = {}
        self._new_layouts: list[tuple[BoxCache, int]] = []
        self._new_anchors: list[tuple[BoxCache, int]] = []
        self._routines: dict[str, dict[Routine, None]] = {}
        self._units: dict[str, str] = {}
        self._named: dict[str, int] = {}  # how many quantities each box has brought
        self._adopted: set[tuple[str, str]] = set()
        self._health: dict[str, tuple[Any, ...]] = {}
        self._rows: dict[Any, list[tuple[Any, ...]]] = defaultdict(list)
        self._open_hours: set[tuple[str, int, bool]] = set()

    def add(self, box: BoxCache, stream: int, first: int, records: Sequence[Record | Damaged]) -> None:
        if box.name not in self._readings:
            self._readings[box.name] = box, []
        readings = self._readings[box.name][1]
        for sequence, record in enumerate(records, first):
            if type(record) is Reading:
                readings.append(record)
            elif isinstance(record, Damaged):
                reason = f"The record cannot be decoded: {record.reason}."
                self._refuse(box.name, reason, [msgspec.Raw(record.data)])
            elif isinstance(record, Layout):
                self._add_layout(box, record)
            elif not isinstance(record, Reading):
                self._add_other(box, stream, sequence, record)

    def set_aside(self, box: str, reason: str, data: bytes, records: int, *, whole: bool) -> None:
        digest = int.from_bytes(hashlib.sha256(data).digest()[:8], signed=True)
        box, reason = storable(box[:80]), storable(reason[:500])
        row = (box, self.now_ms, reason, records, whole, digest, data[: 4 * MAX_MESSAGE_BYTES])
        self._rows[tables.set_aside].append(row)
        self.counts["set_aside"] += records
        self.refusals[box] = reason

    def _refuse(self, box: str, reason: str, records: Sequence[object]) -> None:
        self.set_aside(box, reason, msgspec.msgpack.encode(records), len(records), whole=False)

    def _add_layout(self, box: BoxCache, layout: Layout) -> None:
        reason = limits.check_layout(layout, box.name) or self._count_new_names(layout)
        if reason:
            self._refuse(box.name, reason, [layout])
        try:
            number = layout_id(layout)
        except ValueError, OverflowError:  # a period that is no number
            return
        known = box.shape(self._connection, number)
        if known and (known.layout or reason):
            return
        # A refusal is remembered too, or the box would be asked for that layout for ever.
        data = None if reason else encode_record(layout)
        insert_rows(self._connection, tables.layouts, [(box.name, number, data)], "replace")
        box.shapes[number] = Shape.of(decode_layout(data) if data else None)
        self._new_layouts.append((box, number))
        if not reason:
            self.records.append((box.name, layout))
            self._adopt_units(layout)

    def _count_new_names(self, layout: Layout) -> str:
        """Each quantity slows all the site's work, so one box may bring only so many. Returns a refusal."""
        self._units = self._units or self._store.units.stored()
        if not (new := sum(quantity.name not in self._units for quantity in layout.quantities)):
            return ""
        counter = f"quantities_from:{layout.box}"
        if layout.box not in self._named:
            self._named[layout.box] = self._store.counter(counter)
        if self._named[layout.box] + new > limits.MAX_NEW_QUANTITIES:
            return f"A box may bring at most {limits.MAX_NEW_QUANTITIES} quantities that are new to the site."
        self._named[layout.box] = self._store.count(counter, new)
        return ""

    def _adopt_units(self, layout: Layout) -> None:
        seen = {quantity.name: layout.unit_of(quantity) for quantity in layout.quantities}
        if not self._adopted.issuperset(seen.items()):
            self._units = self._store.units.adopt(seen)
            self._adopted.update(seen.items())
        for quantity in layout.quantities:
            if self._store.units.conversion(layout, quantity, self._units) is None:
                text = (
                    f"{quantity.name} comes in {quantity.unit or 'no unit'}, which cannot be converted to "
                    f"the site's {self._units[quantity.name]}: it is stored, but not in means or alarms."
                )
                self._store.records.note(layout.box, Event(self.now_ms, "unit", text))
                self.refusals[layout.box] = text

    def _add_other(self, box: BoxCache, stream: int, sequence: int, record: Any) -> None:
        if reason := limits.check_record(record, self.now_ms):
            self._refuse(box.name, reason, [record])
        elif isinstance(record, Anchor):
            if box.offset_ms(self._connection, record.boot) is None:
                box.offsets_ms[record.boot] = offset_ms = record.time_ms - record.uptime_ms
                self._rows[tables.anchors].append((box.name, record.boot, offset_ms))
                self._new_anchors.append((box, record.boot))
        elif isinstance(record, Health):
            time_ms = record.time_ms if record.clock_trusted else self.now_ms
            # Backlog brings old reports after new ones.
            if sequence > box.health[1] if stream == box.health[0] else time_ms >= box.health[2]:
                box.health = stream, sequence, time_ms
                self._health[box.name] = (box.name, *box.health, self.now_ms, encode_record(record))
                self.records.append((box.name, record))
        elif isinstance(record, Routine):
            if not record.clock_trusted:
                record = _dated_routine(record, box.offset_ms(self._connection, record.boot))
            self._routines.setdefault(box.name, {})[record] = None
        else:
            self._add_record(box.name, record, record.end_ms if isinstance(record, Gap) else record.time_ms)

    def _add_record(self, box: str, record: Record, time_ms: int) -> None:
        row = (box, type(record).__name__, time_ms, self.now_ms, encode_record(record))
        self._rows[tables.records].append(row)
        self.records.append((box, record))

    def finish(self) -> None:
        connection, parked = self._connection, tables.parked
        for name, routines in self._routines.items():
            # After a power cut a box may tell of one routine twice.
            stored = self._store.records.routines_ending(name, {routine.end_ms for routine in routines})
            for routine in routines:
                if encode_record(routine) not in stored:
                    self._add_record(name, routine, routine.end_ms)
        insert_rows(connection, tables.records, self._rows.pop(tables.records, []))
        waiting = self._with_parked([box.name for box, _ in self._new_layouts + self._new_anchors])
        for box, layout in self._new_layouts:
            if box.name in waiting:
                self._add_readings(box, self._unpark(box, parked.c.layout == layout), observed=False)
        for box in {box.name: box for box, _ in self._new_anchors}.values():
            self._date_routines(box)
        for box, boot in self._new_anchors:
            if box.name in waiting:
                self._add_readings(box, self._unpark(box, parked.c.boot == boot), observed=True)
        for box, readings in self._readings.values():
            self._add_readings(box, readings, observed=False)
            self.counts["readings"] += len(readings)
        for table, rows in self._rows.items():
            insert_rows(connection, table, rows, "keep" if table is tables.set_aside else "fail")
        insert_rows(connection, tables.open_hours, list(self._open_hours), "replace")
        insert_rows(connection, tables.health, list(self._health.values()), "replace")
        if self.counts["set_aside"]:
            self._store.count("set_aside", self.counts["set_aside"])

    def _with_parked(self, names: list[str]) -> set[str]:
        if not names:
            return set()
        query = tables.parked.select().with_only_columns(tables.parked.c.box).distinct()
        return set(self._connection.scalars(query.where(tables.parked.c.box.in_(set(names)))))

    def _unpark(self, box: BoxCache, condition: ColumnElement[bool]) -> list[Reading]:
        these = (tables.parked.c.box == box.name) & condition
        found = self._connection.scalars(
            tables.parked.delete().where(these).returning(tables.parked.c.readings)
        )
        return [reading for data in found for reading in decode_readings(data)]

    def _date_routines(self, box: BoxCache) -> None:
        boots = {boot for other, boot in self._new_anchors if other is box}
        for filed in self._store.records.find(Routine, box.name, limit=_UNDATED_ROUTINES, by_arrival=True):
            if filed.record.boot in boots and not filed.record.clock_trusted:
                routine = _dated_routine(filed.record, box.offsets_ms[filed.record.boot])
                change = tables.records.update().where(tables.records.c.id == filed.id)
                self._connection.execute(change.values(time_ms=routine.end_ms, record=encode_record(routine)))

    def _add_readings(self, box: BoxCache, readings: list[Reading], *, observed: bool) -> None:
        """Readings go to `arrivals` by layout and hour. This loop is the gateway's hottest."""
        horizon_ms, shapes = self.now_ms + limits.FUTURE_MS, box.shapes
        groups: dict[tuple[int, int], list[Reading]] = {}
        doubtful = []
        for reading in readings:
            shape = shapes.get(reading.layout)
            if (
                shape is not None
                and reading.clock_trusted
                and 0 <= reading.time_ms <= horizon_ms
                and len(reading.numbers) == shape[1]
                and (not reading.flags or len(reading.flags) == shape[2])
            ):
                groups.setdefault((reading.layout, reading.time_ms // HOUR_MS), []).append(reading)
            else:
                doubtful.append(reading)
        if doubtful:
            for reading in self._check_doubtful(box, doubtful, observed=observed):
                groups.setdefault((reading.layout, reading.time_ms // HOUR_MS), []).append(reading)
        for (layout, hour), group in groups.items():
            last_ms = max([reading.time_ms for reading in group])
            self._rows[tables.arrivals].append((box.name, last_ms, layout, encode_readings(group)))
            self._open_hours.add((box.name, hour * HOUR_MS, True))
            if not observed:
                self.fresh.append((shapes[layout].layout, group))  # type: ignore[arg-type]

    def _check_doubtful(self, box: BoxCache, readings: list[Reading], *, observed: bool) -> list[Reading]:
        """Park some, set some aside, and return those that can be stored after all."""
        connection = self._connection
        shapes = {
            n: box.shape(connection, n) for n in {r.layout for r in readings} if 0 <= n <= limits.MAX_ID
        }
        boots = {r.boot for r in readings if not r.clock_trusted and 0 <= r.boot <= limits.MAX_ID}
        offsets_ms = {boot: box.offset_ms(connection, boot) for boot in boots}
        good, parked, refused = [], defaultdict(list), defaultdict(list)
        for received in readings:
            reading, shape = received, shapes.get(received.layout)
            if not reading.clock_trusted and (offset_ms := offsets_ms.get(reading.boot)) is not None:
                reading = _dated_reading(reading, offset_ms)
            if reason := self._fault(reading, shape):
                # One row for a run of readings from the future, whose reasons differ only in the time.
                refused[_AHEAD if reason.startswith(_AHEAD) else reason].append((reason, received))
            elif shape and reading.clock_trusted:
                good.append(reading)
            else:
                parked[reading.layout, reading.boot, reading.time_ms // HOUR_MS].append(reading)
        for pairs in refused.values():
            self._refuse(box.name, pairs[0][0], [reading for _, reading in pairs])
        for (layout, boot, _), group in parked.items():
            last_ms = max(reading.time_ms for reading in group)
            self._rows[tables.parked].append((box.name, last_ms, layout, boot, encode_readings(group)))
        if not observed:
            undated = [r for group in parked.values() for r in group if shapes[r.layout]]
            ahead = [r for _, r in refused[_AHEAD] if self._arriving and not _misfit(r, shapes[r.layout])]
            self._observe_misdated(box, undated + [r for r in ahead if shapes[r.layout]])
        return good

    def _fault(self, reading: Reading, shape: Shape | None) -> str:
        if not (0 <= reading.layout <= limits.MAX_ID and 0 <= reading.boot <= limits.MAX_ID):
            return "The layout or boot id is not a number of 63 bits."
        if not (0 <= reading.time_ms < END_MS and 0 <= reading.uptime_ms < END_MS):
            return limits.out_of_range("Reading")
        if reading.clock_trusted and reading.time_ms > self.now_ms + limits.FUTURE_MS:
            return limits.in_future(reading.time_ms, self.now_ms)
        return _misfit(reading, shape)

    def _observe_misdated(self, box: BoxCache, readings: list[Reading]) -> None:
        """A leak must page whatever the box thinks the time is: take its newest reading as current."""

        def clock(reading: Reading) -> tuple[int, int]:
            return (
                (~reading.boot, reading.time_ms)
                if reading.clock_trusted
                else (reading.boot, reading.uptime_ms)
            )

        for name, time_ms in map(clock, readings):
            box.reckoned_ms[name] = min(box.reckoned_ms.get(name, END_MS), self.now_ms - time_ms)
        groups = defaultdict(list)
        for reading in readings:
            name, time_ms = clock(reading)
            groups[reading.layout].append(replace(reading, time_ms=time_ms + box.reckoned_ms[name]))
        self.fresh += [(box.shapes[layout].layout, group) for layout, group in groups.items()]  # type: ignore[misc]


def _misfit(reading: Reading, shape: Shape | None) -> str:
    if shape is None:
        oversized = len(reading.numbers) + len(reading.flags) > limits.MAX_READING_BYTES
        return "The reading is larger than any layout allows." if oversized else ""
    if shape.layout is None:
        return "The reading's layout was set aside."
    if len(reading.numbers) != shape.numbers_bytes or len(reading.flags) not in (0, shape.flags_bytes):
        return (
            f"The reading does not fit its layout, which has {shape.numbers_bytes} bytes of numbers "
            f"and {shape.flags_bytes} of flags."
        )
    return ""


def _dated_reading(reading: Reading, offset_ms: int) -> Reading:
    flags = reading.flags
    if flags and len(flags) % 4 == 0:
        flags = (np.frombuffer(flags, "<u4") & ~np.uint32(Flag.CLOCK_UNSYNCED)).astype("<u4").tobytes()
    return replace(reading, time_ms=reading.uptime_ms + offset_ms, clock_trusted=True, flags=flags)


def _dated_routine(routine: Routine, offset_ms: int | None) -> Routine:
    if offset_ms is None:
        return routine
    shift_ms = routine.end_uptime_ms + offset_ms - routine.end_ms
    due_ms = routine.next_due_ms and routine.next_due_ms + shift_ms
    start_ms, end_ms = routine.start_ms + shift_ms, routine.end_ms + shift_ms
    if not all(0 <= time_ms < END_MS for time_ms in (start_ms, end_ms, due_ms or 0)):
        return routine
    return replace(routine, start_ms=start_ms, end_ms=end_ms, next_due_ms=due_ms, clock_trusted=True)
