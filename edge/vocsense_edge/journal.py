"""Writes events and records to the outbox, and gives the time to put on them."""

import logging
from collections.abc import Callable

from vocsense_core.records import Event, Record
from vocsense_edge.clock import Clock, Timekeeper
from vocsense_edge.delivery.outbox import Outbox
from vocsense_edge.state import Deadline

_log = logging.getLogger(__name__)


class Journal:
    def __init__(
        self, outbox: Outbox, clock: Clock, timekeeper: Timekeeper, send: Callable[[], None]
    ) -> None:
        self.timekeeper, self.boot, self.now = timekeeper, clock.boot, clock.monotonic
        self._outbox, self._send = outbox, send

    def time_ms(self) -> int:
        return self.timekeeper.time_ms(self.now())

    def deadline(self, length_s: float) -> Deadline:
        then = self.now() + length_s
        return Deadline(self.boot, then, self.timekeeper.time_ms(then), length_s)

    def monotonic_of(self, deadline: Deadline) -> float:
        """When a deadline falls. After a reboot the clock may be behind, so at most its length is left."""
        if deadline.boot == self.boot:
            return deadline.uptime_s
        return self.now() + min((deadline.time_ms - self.time_ms()) / 1000, deadline.length_s)

    def event(self, kind: str, text: str) -> None:
        """Log an event, which is sent with the next reading."""
        _log.info("%s", text)
        self._outbox.append(Event(self.time_ms(), kind, text))

    def send_now(self, record: Record) -> bool:
        """Write and send at once, on a metered link too. False if the record is only in memory."""
        self._outbox.append(record)
        self._outbox.commit()
        self._send()
        return not self._outbox.problem
