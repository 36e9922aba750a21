"""Routine records, kept in the state file until they are safe in the outbox."""

import os
from typing import Any

from msgspec.structs import replace

from vocsense_core.records import Quantity, Routine
from vocsense_edge.journal import Journal
from vocsense_edge.state import StateFile


class RoutineLog:
    def __init__(self, state: StateFile, journal: Journal) -> None:
        self._state, self._journal = state, journal

    def opened(self, kind: Any, quantity: Quantity | None, technician: str, note: str) -> Routine:
        """A new record, which starts and ends now until `ended` updates it."""
        start_ms = self._journal.time_ms()
        record = Routine(os.urandom(8).hex(), kind, "", "done", start_ms, start_ms, False, 0, 0)
        if quantity:
            record = replace(record, quantity=quantity.name, unit=quantity.unit)
            record = replace(record, sensor=quantity.sensor, calibration=quantity.calibration)
        return self.ended(replace(record, technician=technician, note=note))

    def ended(self, opened: Routine) -> Routine:
        now, start_ms = self._journal.timekeeper.instant(), opened.start_ms
        if opened.boot == now.boot:  # the wall clock may have been stepped since
            start_ms = now.time_ms - (now.uptime_ms - opened.end_uptime_ms)
        return replace(
            opened,
            start_ms=min(start_ms, now.time_ms),
            end_ms=now.time_ms,
            clock_trusted=self._journal.timekeeper.trusted,
            boot=now.boot,
            end_uptime_ms=now.uptime_ms,
        )

    def unfiled_with(self, record: Routine) -> tuple[Routine, ...]:
        return (*self._unfiled_but(record), record)

    def submit(self, record: Routine) -> None:
        if self._journal.send_now(record):
            self._state.save_or_defer(unfiled=self._unfiled_but(record))

    def _unfiled_but(self, record: Routine) -> tuple[Routine, ...]:
        return tuple(other for other in self._state.current.unfiled if other.id != record.id)
