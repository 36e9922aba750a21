"""Which days are still to be mapped, and what is wrong. It is in the store, so a restart loses no work."""

from collections.abc import Iterable

from sqlalchemy import Connection, select

from vocsense_core.times import DAY_HOURS
from vocsense_core.units import like
from vocsense_gateway.config.forecast import Area, GridSettings
from vocsense_gateway.maps.specs import MapSpec
from vocsense_gateway.store import formats, tables
from vocsense_gateway.store.formats import Codec
from vocsense_gateway.store.store import Store

_codec = Codec[MapSpec](
    formats.MapSpec, {MapSpec: formats.MapSpec, GridSettings: formats.GridSettings, Area: formats.GridArea}
)


def read_specs(store: Store) -> dict[str, tuple[MapSpec, int]]:
    """Each mapped quantity's spec and cursor."""
    with store.read() as connection:
        rows = connection.execute(select(tables.map_specs).order_by(tables.map_specs.c.quantity))
        return {row.quantity: (_codec.decode(row.subject), row.cursor) for row in rows}


def current_specs(store: Store) -> dict[str, MapSpec]:
    """Without those that are still to be drawn again after a change of the site's unit."""
    units = store.units.all()
    return {q: spec for q, (spec, _) in read_specs(store).items() if like(spec.unit, units[q]) == units[q]}


def note_changes(store: Store, spec: MapSpec, hours: Iterable[int], cursor: int, *, afresh: bool) -> None:
    with store.write() as connection:
        if afresh:
            erase_maps(connection, spec.quantity)
        mark_stale(store, spec.quantity, hours)
        row = {"quantity": spec.quantity, "subject": _codec.encode(spec), "cursor": cursor}
        store.upsert(connection, tables.map_specs, [row])


def erase_maps(connection: Connection, quantity: str) -> None:
    """All that can be worked out again. The forecasts that were issued stay."""
    for table in (tables.map_specs, tables.stale_days, tables.map_layouts, tables.maps, tables.map_cells):
        connection.execute(table.delete().where(table.c.quantity == quantity))


def stale_hours(store: Store, quantity: str, first: int, end: int, limit: int | None = None) -> list[int]:
    """The first stale hour of each stale day, oldest first: from the day of `first`, and before `end`."""
    stale = tables.stale_days.c
    query = select(stale.hour).where(
        stale.quantity == quantity, stale.day >= first // DAY_HOURS, stale.hour < end
    )
    with store.read() as connection:
        return list(connection.scalars(query.order_by(stale.day).limit(limit)))


def mark_stale(store: Store, quantity: str, hours: Iterable[int]) -> None:
    firsts = {hour // DAY_HOURS: hour for hour in sorted(hours, reverse=True)}
    if not firsts:
        return
    with store.write() as connection:
        known = {
            hour // DAY_HOURS: hour
            for hour in stale_hours(store, quantity, min(firsts) * DAY_HOURS, (max(firsts) + 1) * DAY_HOURS)
        }
        rows = [{"quantity": quantity, "day": d, "hour": min(h, known.get(d, h))} for d, h in firsts.items()]
        store.upsert(connection, tables.stale_days, rows)


def mark_mapped(connection: Connection, quantity: str, day: int, end: int) -> None:
    """A day that has not ended stays stale from `end`, for changes to its open hours were noted already."""
    stale = tables.stale_days
    that_day = (stale.c.quantity == quantity) & (stale.c.day == day)
    done = end == (day + 1) * DAY_HOURS
    connection.execute(
        stale.delete().where(that_day) if done else stale.update().where(that_day).values(hour=end)
    )


def set_problems(store: Store, topic: str, texts: Iterable[str]) -> set[str]:
    """Make these the topic's problems. Returns those that are new."""
    problems, wanted = tables.problems, set(texts)
    with store.read() as connection:
        known = set(connection.scalars(select(problems.c.text).where(problems.c.topic == topic)))
    if wanted != known:
        with store.write() as connection:
            connection.execute(problems.delete().where(problems.c.topic == topic))
            if wanted:
                connection.execute(problems.insert(), [{"topic": topic, "text": text} for text in wanted])
    return wanted - known
