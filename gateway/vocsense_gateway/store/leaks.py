"""Each leak's latest estimate."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, select

from vocsense_analysis.leaks.estimate import Estimate, Place, Plume, Range
from vocsense_core.units import as_gas, split_unit
from vocsense_gateway.store import formats, tables
from vocsense_gateway.store.database import insert_rows

_codec = formats.Codec[Estimate](
    formats.Estimate,
    {Estimate: formats.Estimate, Place: formats.LeakPlace, Plume: formats.Plume, Range: formats.Range},
)


@dataclass(frozen=True, slots=True)
class Leak:
    incident: int | None
    quantity: str
    unit: str  # of the estimate's peak
    gas: str  # that its peak, rate and mass are expressed as; empty where the quantity names none
    estimate: Estimate


def find_leaks(connection: Connection, *where: ColumnElement[bool]) -> list[Leak]:
    """The oldest first."""
    query = select(tables.leaks).where(*where).order_by(tables.leaks.c.start_ms, tables.leaks.c.id)
    return [
        Leak(row.incident, row.quantity, *split_unit(row.unit), _codec.decode(row.estimate))
        for row in connection.execute(query)
    ]


def save_leak(connection: Connection, leak: Leak) -> None:
    """In place of the one with its estimate's number."""
    estimate, unit = leak.estimate, as_gas(leak.unit, leak.gas) if leak.gas else leak.unit
    times = 1000 * int(estimate.start_s), None if estimate.end_s is None else 1000 * int(estimate.end_s)
    row = estimate.leak, leak.incident, leak.quantity, unit, *times, _codec.encode(estimate)
    insert_rows(connection, tables.leaks, [row], "replace")
