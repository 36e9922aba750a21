"""Which gas each box's PID has reported as, so that every change is in the audit log.

It is told of readings an hour at a time, in any order, and keeps the time at which each gas began.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable

from sqlalchemy import select

from vocsense_core.readings import Block
from vocsense_core.records import Event
from vocsense_core.times import iso
from vocsense_core.units import VOC, split_unit
from vocsense_gateway.store.audit import Audit
from vocsense_gateway.store.boxes import among
from vocsense_gateway.store.database import Database, fetch_rows, insert_rows
from vocsense_gateway.store.records import Records
from vocsense_gateway.store.tables import box_gases
from vocsense_gateway.store.units import Units

Start = tuple[int, str]  # a time, and the gas from then on


class GasLog:
    def __init__(self, db: Database, audit: Audit, records: Records, units: Units) -> None:
        self._db, self._audit, self._records, self._units = db, audit, records, units

    def note(self, blocks: Iterable[Block]) -> None:
        seen: dict[str, list[tuple[int, str, Block]]] = defaultdict(list)
        for block in blocks:
            if (column := block.column(VOC)) is not None:
                gas = split_unit(block.layout.unit_of(block.layout.quantities[column]))[1]
                # The last reading too, for a gas that was left and taken up again within the hour.
                seen[block.layout.box] += [(int(block.time_ms[i]), gas, block) for i in (0, -1) if gas]
        with self._db.write() as connection:
            known: dict[str, list[Start]] = defaultdict(list)
            query = select(box_gases).where(among(box_gases.c.box, seen)).order_by(box_gases.c.since_ms)
            for box, since_ms, gas in fetch_rows(connection, query):
                known[box].append((since_ms, gas))
            for box, found in seen.items():
                starts, previous_ms = list(known[box]), -1
                for time_ms, gas, block in sorted(found, key=lambda one: one[0]):
                    first_ms = int(block.time_ms[block.time_ms.searchsorted(min(previous_ms + 1, time_ms))])
                    self._add(box, starts, first_ms, gas)
                    previous_ms = time_ms
                if starts != known[box]:
                    connection.execute(box_gases.delete().where(box_gases.c.box == box))
                    insert_rows(connection, box_gases, [(box, *start) for start in starts])

    def _add(self, box: str, starts: list[Start], time_ms: int, gas: str) -> None:
        at = bisect_right(starts, time_ms, key=lambda start: start[0])
        before, after = starts[at - 1] if at else None, starts[at] if at < len(starts) else None
        if before and (before[1] == gas or before[0] == time_ms):
            return
        if after and after[1] == gas:  # backlog shows that it began earlier
            starts[at] = time_ms, gas
            return
        starts.insert(at, (time_ms, gas))
        if before:
            self._tell(box, time_ms, f"as {gas}, no longer as {before[1]}")
        elif after:
            self._tell(box, after[0], f"as {after[1]}, no longer as {gas}")
        elif gas != split_unit(self._units.all()[VOC])[1]:
            self._tell(box, time_ms, f"as {gas}")

    def _tell(self, box: str, time_ms: int, change: str) -> None:
        text = (
            f"From {iso(time_ms)} the box reports {VOC} {change}. The site's series stays in "
            f"{self._units.all()[VOC]}: readings are converted to that, or else flagged other_gas."
        )
        self._audit.add(box, "change gas", box, text)
        self._records.note(box, Event(time_ms, "gas", text))
