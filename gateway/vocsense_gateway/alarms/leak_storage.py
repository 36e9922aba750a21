"""Each leak's row, with its latest estimate."""

from sqlalchemy import ColumnElement, Connection, select

from vocsense_analysis.leaks.estimate import Estimate, Place, Plume, Range
from vocsense_core.units import as_gas, split_unit
from vocsense_gateway.alarms.rules.leaks import Leak
from vocsense_gateway.store import formats, tables
from vocsense_gateway.store.database import insert_rows

ESTIMATES = formats.Codec[Estimate](
    formats.Estimate,
    {Estimate: formats.Estimate, Place: formats.LeakPlace, Plume: formats.Plume, Range: formats.Range},
)


def find_leaks(connection: Connection, *where: ColumnElement[bool]) -> list[Leak]:
    """The oldest first."""
    query = select(tables.leaks).where(*where).order_by(tables.leaks.c.start_ms, tables.leaks.c.id)
    return [
        Leak(
            row.incident, row.quantity, unit, gas, ESTIMATES.decode(row.estimate), row.priority, row.withdrawn
        )
        for row in connection.execute(query)
        for unit, gas in [split_unit(row.unit)]
    ]


def save_leak(connection: Connection, leak: Leak) -> None:
    """In place of the one with its number."""
    times = leak.start_ms, None if leak.active else leak.last_ms
    row = leak.number, leak.incident, leak.quantity, as_gas(leak.unit, leak.gas), *times
    rest = ESTIMATES.encode(leak.estimate), leak.priority, leak.withdrawn
    insert_rows(connection, tables.leaks, [row + rest], "replace")
