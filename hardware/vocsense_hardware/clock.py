"""The clock that buses and drivers use: the machine's monotonic one, or a virtual one."""

import time
from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


class Clock(Protocol):
    def now(self) -> float: ...

    def sleep_until(self, when: float) -> None: ...

    def pace(self, due: Floats, slack_s: float, action: Callable[[], None]) -> Floats:
        """Call `action` at each time in `due`, and return when each call began.

        A slot missed by more than `slack_s` is skipped: catching up would only repeat a sample.
        """


class RealClock:
    now = staticmethod(time.monotonic)

    def sleep_until(self, when: float) -> None:
        time.sleep(max(when - time.monotonic(), 0))

    def pace(self, due: Floats, slack_s: float, action: Callable[[], None]) -> Floats:
        # This loop is most of a box's CPU time: one wake-up a sample, and nothing else.
        now, sleep, began = time.monotonic, time.sleep, []
        for when in due.tolist():
            wait = when - now()
            if wait > 0:
                sleep(wait)
            elif wait < -slack_s:
                continue
            began.append(now())
            action()
        return np.array(began, np.float64)


class VirtualClock:
    """Advances only when it is slept on. Each line has its own."""

    def __init__(self, start: float = 0.0) -> None:
        self._now = start

    def now(self) -> float:
        return self._now

    def sleep_until(self, when: float) -> None:
        if when > self._now:
            self._now = when

    def pace(self, due: Floats, slack_s: float, action: Callable[[], None]) -> Floats:
        """Skips `action`: only emulators run on virtual time, and they answer for many instants at once."""
        if len(due) and due[0] < self._now - slack_s:
            due = due[due >= self._now - slack_s]
        if len(due):
            self.sleep_until(float(due[-1]))
        return due
