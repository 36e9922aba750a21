"""UTC on a computer with no clock battery: the monotonic clock plus the offset from the last sync."""

import ctypes
import os
import time
from pathlib import Path
from typing import Protocol

from vocsense_core.records import Anchor

_TIME_ERROR = 5  # adjtimex(2): the kernel's clock is not synchronised
_STEP_S = 1.0  # a smaller change is NTP's ordinary trimming


class Clock(Protocol):
    boot: int

    def monotonic(self) -> float: ...

    def utc(self) -> float: ...

    def trusted(self) -> bool: ...


class SystemClock:
    """Asks the kernel whether it is synchronised, which holds for every NTP daemon."""

    def __init__(self, *, always_trusted: bool = False) -> None:
        self.boot = int(Path("/proc/sys/kernel/random/boot_id").read_text().replace("-", ""), 16) >> 65
        self._always_trusted = always_trusted
        self._libc = ctypes.CDLL(None)

    def monotonic(self) -> float:
        return time.monotonic()

    def utc(self) -> float:
        return time.time()

    def trusted(self) -> bool:
        # An all-zero struct timex asks for the state and changes nothing.
        return (
            self._always_trusted or 0 <= self._libc.adjtimex(ctypes.create_string_buffer(512)) < _TIME_ERROR
        )


class VirtualClock:
    """A clock that the caller sets. Its monotonic time `now` is the true UTC, as a simulated rig expects."""

    def __init__(self, start_s: float, *, synchronised: bool = True, error_s: float = 0.0) -> None:
        self.boot = int.from_bytes(os.urandom(8)) >> 1
        self.now = start_s
        self.synchronised = synchronised
        self.error_s = error_s  # how far ahead the wall clock is

    def monotonic(self) -> float:
        return self.now

    def utc(self) -> float:
        return self.now + self.error_s

    def trusted(self) -> bool:
        return self.synchronised


class Timekeeper:
    """UTC as an offset from the monotonic clock.

    After one sync the offset is trusted for the rest of the boot. The kernel reports "unsynchronised" some
    hours into an outage, but a crystal drifts only seconds a day. A wall clock that is then set by hand is
    ignored.
    """

    def __init__(self, clock: Clock, last: Anchor | None) -> None:
        self._clock = clock
        self.trusted = False
        self.offset_s = clock.utc() - clock.monotonic()
        self._anchored_s: float | None = None
        if last is not None and last.boot == clock.boot:
            self.trusted, self.offset_s = True, (last.time_ms - last.uptime_ms) / 1000

    def update(self) -> Anchor | None:
        """Follow the clock. Gives an anchor once the time is trusted, and again after each step."""
        # Asked before and after, because the clock's step and the kernel's status do not change together.
        synchronised = self._clock.trusted()
        offset_s = self._clock.utc() - self._clock.monotonic()
        if synchronised and self._clock.trusted():
            self.trusted, self.offset_s = True, offset_s
        elif not self.trusted:
            self.offset_s = offset_s
        if not self.trusted or (
            self._anchored_s is not None and abs(self.offset_s - self._anchored_s) < _STEP_S
        ):
            return None
        self._anchored_s = self.offset_s
        return self.instant()

    def instant(self) -> Anchor:
        now = self._clock.monotonic()
        return Anchor(self._clock.boot, round(now * 1000), self.time_ms(now))

    def time_ms(self, monotonic_s: float) -> int:
        return round((monotonic_s + self.offset_s) * 1000)

    def trusted_utc(self) -> float | None:
        return self._clock.monotonic() + self.offset_s if self.trusted else None
