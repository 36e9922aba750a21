"""What people lay over readings: flag periods and recalibrated values. The readings themselves stay."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray
from sqlalchemy import Row, func, select

from vocsense_core.errors import NotFound, VocsenseError
from vocsense_core.flags import Flag, flag_names
from vocsense_core.readings import Block
from vocsense_core.records import layout_id
from vocsense_core.times import END_MS, HOUR_MS, hour_of, iso
from vocsense_gateway.store.audit import Audit
from vocsense_gateway.store.boxes import Boxes, among
from vocsense_gateway.store.changes import Changes
from vocsense_gateway.store.database import Database, insert_rows, storable
from vocsense_gateway.store.packing import compress_words, expand_words, rows_of
from vocsense_gateway.store.places import Places
from vocsense_gateway.store.tables import flag_periods, recalibrations
from vocsense_gateway.store.units import Units

_VALUE_COLUMNS = 5  # time in the hour, fingerprint, value, uncertainty, flags


class FlagPeriod(NamedTuple):
    id: int
    box: str
    quantity: str | None  # None for all
    start_ms: int
    end_ms: int
    flag: int
    reason: str
    who: str
    added_ms: int
    removed_ms: int | None

    def describe(self) -> str:
        names = " ".join(flag_names(self.flag))
        what = self.quantity or "all quantities"
        return f"{what} {names} from {iso(self.start_ms)} to {iso(self.end_ms)}"


class Mark(NamedTuple):
    """A flag period, or a stay beside a reference."""

    quantity: str | None
    start_ms: int
    end_ms: int
    flag: int


def _fingerprints(block: Block) -> NDArray[np.uint32]:
    """These tell apart readings with one time and layout, as two copies of a card send."""
    return np.hstack([block.values, block.signals]).view(np.uint32).sum(axis=1, dtype=np.uint32)


def _identities(time_ms: NDArray[np.int64], fingerprints: NDArray[np.uint32]) -> NDArray[np.int64]:
    return (time_ms % HOUR_MS) << 32 | fingerprints


class Overlay:
    """All that lies over some boxes' readings in some period."""

    def __init__(self) -> None:
        self.marks: dict[str, list[Mark]] = defaultdict(list)
        self.values: dict[tuple[str, int], list[Row[Any]]] = defaultdict(list)  # oldest first

    def flags(self, box: str, quantity: str, time_ms: NDArray[np.int64], span_ms: int) -> NDArray[np.uint32]:
        """The flags of every mark that touches each interval."""
        flags = np.zeros(len(time_ms), np.uint32)
        for mark in self.marks.get(box, ()):
            if mark.quantity in (None, quantity):
                flags[(time_ms + span_ms > mark.start_ms) & (time_ms < mark.end_ms)] |= np.uint32(mark.flag)
        return flags

    def add_flags(self, block: Block) -> None:
        layout = block.layout
        if layout.box in self.marks:
            period_ms = layout.period_ms
            for i, quantity in enumerate(layout.quantities):
                block.flags[:, i] |= self.flags(layout.box, quantity.name, block.time_ms, period_ms)

    def recalibrated(self, key: tuple[str, int], block: Block) -> list[Block]:
        """The block, split wherever its calibration ids differ."""
        if key not in self.values:
            return [block]
        identities = _identities(block.time_ms, _fingerprints(block))
        block = rows_of(block, np.arange(len(identities)))  # a copy
        ids: dict[str, int] = {}
        chosen = np.full(block.values.shape, -1)
        for row in self.values[key]:
            column, words = block.column(row.quantity), expand_words(row.data, _VALUE_COLUMNS)
            first, end = np.searchsorted(block.time_ms, [row.hour_ms, row.hour_ms + HOUR_MS])
            stored = _identities(words[:, 0].astype(np.int64), words[:, 1])
            order = np.argsort(stored)
            source = order[np.searchsorted(stored, identities[first:end], sorter=order) % len(order)]
            matched = stored[source] == identities[first:end]
            rows, words = first + np.flatnonzero(matched), words[source[matched]]
            block.values[rows, column], block.uncertainties[rows, column] = words[:, 2:4].view(np.float32).T
            block.flags[rows, column] = words[:, 4]
            chosen[rows, column] = ids.setdefault(row.calibration, len(ids))
        starts = np.flatnonzero(np.r_[True, (chosen[1:] != chosen[:-1]).any(axis=1)])
        parts, names = [], list(ids)
        for choice in np.unique(chosen[starts], axis=0):
            part = rows_of(block, (chosen == choice).all(axis=1))
            quantities = tuple(
                quantity if i < 0 else msgspec.structs.replace(quantity, calibration=names[i])
                for quantity, i in zip(block.layout.quantities, choice, strict=True)
            )
            layout = msgspec.structs.replace(block.layout, quantities=quantities)
            parts.append(
                Block(layout, part.time_ms, part.values, part.uncertainties, part.flags, part.signals)
            )
        return parts


class Overlays:
    def __init__(
        self, db: Database, boxes: Boxes, places: Places, units: Units, audit: Audit, changes: Changes
    ) -> None:
        self._db, self._boxes, self._places, self._units = db, boxes, places, units
        self._audit, self._changes = audit, changes

    def flag(
        self,
        box: str,
        start_ms: int,
        end_ms: int,
        flag: int = Flag.INVALIDATED,
        quantity: str | None = None,
        *,
        reason: str,
        who: str,
    ) -> int:
        """Flag every reading that touches the period, those still to come too. Returns the period's id."""
        if not 0 <= start_ms < end_ms <= END_MS:
            raise VocsenseError("A flag period must end after it starts, and lie between 1970 and 2243.")
        with self._db.write() as connection:
            self._boxes.require(box)
            if quantity is not None:
                self._units.require(quantity)
            fields = (box, quantity, start_ms, end_ms, int(flag), storable(reason), storable(who))
            insert_rows(connection, flag_periods, [(*fields, self._db.now_ms(), None)])
            number = connection.execute(select(func.max(flag_periods.c.id))).scalar_one()
            period = FlagPeriod(number, *fields, self._db.now_ms(), None)
            self._audit.add(who, "flag", box, f"Period {number}, {period.describe()}: {reason}")
            self._changes.touch(box, start_ms - HOUR_MS, end_ms)
        return number

    def unflag(self, number: int, *, who: str, reason: str = "", box: str | None = None) -> FlagPeriod:
        with self._db.write() as connection:
            this = flag_periods.c.id == min(max(number, 0), 2**62)
            row = connection.execute(select(flag_periods).where(this)).first()
            if row is None or box not in (None, row.box):
                raise NotFound(f"{f'{box} has' if box else 'There is'} no flag period {number}.")
            period = FlagPeriod(*row)
            if period.removed_ms is not None:
                raise VocsenseError(f"Flag period {number} was already removed, at {iso(period.removed_ms)}.")
            connection.execute(flag_periods.update().where(this).values(removed_ms=self._db.now_ms()))
            detail = f"Period {number}, {period.describe()}" + (f": {reason}" if reason else "")
            self._audit.add(who, "unflag", period.box, detail)
            self._changes.touch(period.box, period.start_ms - HOUR_MS, period.end_ms)
        return period

    def periods(
        self,
        box: str | None = None,
        start_ms: int | None = None,
        end_ms: int | None = None,
        removed: bool = False,
    ) -> list[FlagPeriod]:
        """Those that touch the period; with `removed`, the removed ones too."""
        return self._periods(None if box is None else [box], start_ms or 0, end_ms or END_MS, removed)

    def _periods(
        self, names: Collection[str] | None, start_ms: int, end_ms: int, removed: bool = False
    ) -> list[FlagPeriod]:
        query = select(flag_periods).where(flag_periods.c.end_ms > start_ms, flag_periods.c.start_ms < end_ms)
        if names is not None:
            query = query.where(among(flag_periods.c.box, names))
        if not removed:
            query = query.where(flag_periods.c.removed_ms.is_(None))
        with self._db.read() as connection:
            return [FlagPeriod(*row) for row in connection.execute(query.order_by(flag_periods.c.id))]

    def recalibrate(
        self,
        box: str,
        block: Block,
        quantity: str,
        calibration: str,
        values: ArrayLike,
        uncertainties: ArrayLike,
        flags: ArrayLike,
    ) -> None:
        """New values, in the layout's unit, for a block as received. The newest recalibration wins."""
        if block.column(quantity) is None:
            raise VocsenseError(f"These readings of {box} have no {quantity}.")
        if not len(block.time_ms):
            return
        words = np.empty((len(block.time_ms), _VALUE_COLUMNS), np.uint32)
        words[:, 0], words[:, 1], words[:, 4] = block.time_ms % HOUR_MS, _fingerprints(block), flags
        numbers = words.view(np.float32)
        numbers[:, 2], numbers[:, 3] = values, uncertainties
        hours, layout = block.time_ms - words[:, 0], layout_id(block.layout)
        rows = [
            (box, hour_ms, layout, quantity, calibration, compress_words(words[hours == hour_ms]))
            for hour_ms in np.unique(hours).tolist()
        ]
        with self._db.write() as connection:
            insert_rows(connection, recalibrations, rows)
            self._changes.touch(box, int(hours.min()), int(hours.max()) + HOUR_MS)

    def undo_recalibration(self, box: str, quantity: str, start_ms: int, end_ms: int) -> int:
        """Bring back the period's values as received. Returns how many recalibrated ones were dropped."""
        table, dropped = recalibrations, 0
        with self._db.write() as connection:
            query = select(table.c.id, table.c.hour_ms, table.c.data).where(
                table.c.box == box,
                table.c.quantity == quantity,
                table.c.hour_ms >= hour_of(start_ms),
                table.c.hour_ms < end_ms,
            )
            for number, hour_ms, data in connection.execute(query).all():
                words = expand_words(data, _VALUE_COLUMNS)
                time_ms = words[:, 0].astype(np.int64) + hour_ms
                rest = words[(time_ms < start_ms) | (time_ms >= end_ms)]
                dropped += len(words) - len(rest)
                change = table.update().values(data=compress_words(rest)) if len(rest) else table.delete()
                connection.execute(change.where(table.c.id == number))
            self._changes.touch(box, start_ms, end_ms)
        return dropped

    def marks(self, names: Collection[str] | None, start_ms: int, end_ms: int) -> Overlay:
        """Flag periods and stays away, without recalibrated values."""
        overlay = Overlay()
        end_ms += HOUR_MS  # the longest that a reading lasts
        for period in self._periods(names, start_ms, end_ms):
            overlay.marks[period.box].append(Mark(*period[2:6]))
        for stay in self._places.away(names, start_ms, end_ms):
            overlay.marks[stay.box].append(Mark(None, stay.since_ms, stay.until_ms, Flag.COLOCATED))
        return overlay

    def load(self, names: Collection[str], start_ms: int, end_ms: int) -> Overlay:
        overlay = self.marks(names, start_ms, end_ms)
        self._add_values(overlay, names, start_ms, end_ms)
        return overlay

    def load_moments(self, moments: Mapping[str, int]) -> Overlay:
        """What lies over one moment of each box."""
        overlay = self.marks(None, min(moments.values(), default=END_MS), END_MS)
        by_hour = defaultdict(list)
        for box, time_ms in moments.items():
            by_hour[hour_of(time_ms)].append(box)
        for hour_ms, names in by_hour.items():
            for at in range(0, len(names), 10_000):
                self._add_values(overlay, names[at : at + 10_000], hour_ms, hour_ms + HOUR_MS)
        return overlay

    def _add_values(self, overlay: Overlay, names: Collection[str], start_ms: int, end_ms: int) -> None:
        table = recalibrations
        query = select(table).where(
            among(table.c.box, names), table.c.hour_ms >= hour_of(start_ms), table.c.hour_ms < end_ms
        )
        with self._db.read() as connection:
            for row in connection.execute(query.order_by(table.c.id)):
                overlay.values[row.box, row.layout].append(row)
