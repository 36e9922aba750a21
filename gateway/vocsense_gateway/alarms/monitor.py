"""From new readings to level alarms: picked on the ingest thread, queued in the store, and judged here."""

import threading
from collections.abc import Sequence

from sqlalchemy import Connection, select

from vocsense_core.records import Record, Routine
from vocsense_gateway.alarms import levels
from vocsense_gateway.alarms.level_filter import LevelFilter
from vocsense_gateway.alarms.storage import OPEN, registering
from vocsense_gateway.config.alarms import AlarmSettings
from vocsense_gateway.ingest.writer import Fresh
from vocsense_gateway.store import tables
from vocsense_gateway.store.store import Store

_LOOK_MS = 5000  # between looks for ends and for what is due, as each reads the store


class LevelMonitor:
    """An `ingest.Observer`. Its events are set when a commit has brought work."""

    def __init__(self, store: Store, settings: AlarmSettings) -> None:
        self._store, self._settings = store, settings
        self._filter, self._levels = LevelFilter(settings, store), levels.Levels(store, settings)
        self.readings_queued, self.routine_stored = threading.Event(), threading.Event()
        self._queued = False
        self._looked_ms = 0

    def observe(self, connection: Connection, fresh: Fresh) -> None:
        if near_level := self._filter(fresh):
            levels.queue(connection, near_level)
            self._queued = True

    def committed(self, records: Sequence[tuple[str, Record]]) -> None:
        if self._queued:
            self._queued = False
            self.readings_queued.set()
        if any(isinstance(record, Routine) for _, record in records):
            self.routine_stored.set()

    def judge(self, now_ms: int) -> bool:
        """Judge some of the queue, and then let time pass. Returns whether more of it waits."""
        more = self._levels.judge_queue(now_ms)
        if abs(now_ms - self._looked_ms) >= _LOOK_MS:
            self._looked_ms = now_ms
            self._levels.end_passed(now_ms)
            self._pass_time(now_ms)
        return more

    def _pass_time(self, now_ms: int) -> None:
        with self._store.read() as connection:
            if connection.scalar(select(tables.incidents.c.id).where(OPEN).limit(1)) is None:
                return
        with registering(self._store, self._settings, now_ms, OPEN) as register:
            register.pass_time()
