"""How much room the store has, and for how many days."""

import shutil
from typing import NamedTuple

from sqlalchemy import func, select

from vocsense_core.times import DAY_MS, HOUR_MS
from vocsense_gateway.config.store import StoreSettings
from vocsense_gateway.store.database import Database

_SHORTEST_MS = 3 * HOUR_MS  # a store grows fastest in its first hours, before any is packed


class Disk(NamedTuple):
    used_bytes: int
    free_bytes: int | None  # above the reserve; None for PostgreSQL without `capacity_gb`
    days_left: float | None  # None until growth has been seen

    @property
    def full(self) -> bool:
        return self.free_bytes == 0

    def finding(self, warn_days: float) -> str:
        if self.full:
            return (
                "The store's disk is full: no readings are taken, or checked for leaks, until there is room."
            )
        if self.days_left is not None and self.days_left < warn_days:
            return f"At its present growth the store's disk will be full in {self.days_left:.1f} days."
        return ""


def measure_disk(store: Database, settings: StoreSettings) -> Disk:
    room = []
    with store.read() as connection:
        if store.file:
            pages, spare, size = (
                connection.exec_driver_sql(f"PRAGMA {name}").scalar_one()
                for name in ("page_count", "freelist_count", "page_size")
            )
            used = (pages - spare) * size
            room.append(shutil.disk_usage(store.file.parent).free + spare * size)
        else:
            used = connection.execute(select(func.pg_database_size(func.current_database()))).scalar_one()
        then_ms, used_then = store.counter("disk_older_ms"), store.counter("disk_older_bytes")
    if settings.capacity_gb:
        room.append(round(settings.capacity_gb * 1e9) - used)
    if not room:
        return Disk(used, None, None)
    free = max(min(room) - round(settings.reserve_mb * 1e6), 0)
    elapsed_ms = store.now_ms() - then_ms
    if free and not (then_ms and elapsed_ms >= _SHORTEST_MS and used > used_then):
        return Disk(used, free, None)
    return Disk(used, free, free and free / (used - used_then) * elapsed_ms / DAY_MS)


def note_growth(store: Database, disk: Disk) -> None:
    """Keep two notes of the store's size, so that growth is taken over the last one to two days."""
    now_ms, newer_ms = store.now_ms(), store.counter("disk_newer_ms")
    if 0 <= now_ms - newer_ms < DAY_MS:
        return
    with store.write():
        carried = 0 < newer_ms <= now_ms
        store.set_counter("disk_older_ms", newer_ms if carried else now_ms)
        store.set_counter(
            "disk_older_bytes", store.counter("disk_newer_bytes") if carried else disk.used_bytes
        )
        store.set_counter("disk_newer_ms", now_ms)
        store.set_counter("disk_newer_bytes", disk.used_bytes)
