"""The leaks on record, each with its latest estimate. The oldest come first."""

from sqlalchemy import or_

from vocsense_core.errors import NotFound
from vocsense_gateway.alarms.leak_storage import find_leaks, save_leak
from vocsense_gateway.alarms.rules.leaks import Leak
from vocsense_gateway.store import tables
from vocsense_gateway.store.store import Store

__all__ = ["Leak", "during", "going_on", "has_had_leak", "keep", "numbered", "searched_from"]

_leak = tables.leaks.c


def during(store: Store, start_ms: int, end_ms: int) -> list[Leak]:
    overlap = _leak.start_ms < end_ms, or_(_leak.end_ms.is_(None), _leak.end_ms > start_ms)
    with store.read() as connection:
        return find_leaks(connection, ~_leak.withdrawn, *overlap)


def going_on(store: Store) -> list[Leak]:
    with store.read() as connection:
        return find_leaks(connection, _leak.end_ms.is_(None))


def searched_from(store: Store) -> int:
    """Readings from before this time were stored by a release that did not look for leaks."""
    return store.counter("leaks_first_ms")


def numbered(store: Store, number: int) -> Leak:
    with store.read() as connection:
        if found := find_leaks(connection, ~_leak.withdrawn, _leak.id == number):
            return found[0]
    raise NotFound(f"There is no leak {number}.")


def has_had_leak(store: Store, incident: int) -> bool:
    """Even one that has been withdrawn."""
    with store.read() as connection:
        return bool(find_leaks(connection, _leak.incident == incident))


def keep(store: Store, leak: Leak) -> None:
    """Store it under its estimate's number, and tell nobody."""
    with store.write() as connection:
        save_leak(connection, leak)
