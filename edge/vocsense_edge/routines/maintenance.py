"""Maintenance: every reading is flagged until a deadline, which a reboot does not lift."""

import math

from vocsense_edge.control import Maintain
from vocsense_edge.journal import Journal
from vocsense_edge.routines.routine_log import RoutineLog
from vocsense_edge.state import StateFile


class Maintenance:
    def __init__(self, state: StateFile, journal: Journal, routine_log: RoutineLog) -> None:
        self._state, self._journal, self._routine_log = state, journal, routine_log
        deadline = state.current.maintenance
        self.until_s = journal.monotonic_of(deadline) if deadline else -math.inf

    @property
    def under_way(self) -> bool:
        return self._state.current.maintenance is not None

    def carry_out(self, command: Maintain) -> str:
        if not command.minutes:
            text = "Maintenance has ended." if self.under_way else "The box was not in maintenance."
            self.until_s = min(self.until_s, self._journal.now())
            self.expire(self.until_s)
            return text
        unfiled = self._state.current.unfiled
        if not self.under_way:
            unfiled += (self._routine_log.opened("maintenance", None, command.technician, command.note),)
        deadline = self._journal.deadline(60 * command.minutes)
        # The flags matter more than the record, so a full disk does not stop them.
        self._state.save_or_defer(maintenance=deadline, unfiled=unfiled)
        self.until_s = deadline.uptime_s
        return (
            f"Readings are flagged as maintenance for {command.minutes:g} min, or until `maintenance --end`."
        )

    def on_clock_sync(self) -> None:
        """Recompute the deadline, which may have been set or read while the clock was wrong."""
        if deadline := self._state.current.maintenance:
            self.until_s = min(self.until_s, self._journal.monotonic_of(deadline))
            self._state.save_or_defer(maintenance=self._journal.deadline(self.until_s - self._journal.now()))

    def expire(self, now: float) -> None:
        if self.under_way and now >= self.until_s:
            self._state.save_or_defer(maintenance=None)
            for record in self._state.current.unfiled:
                if record.kind == "maintenance":
                    self._routine_log.submit(self._routine_log.ended(record))
