"""Slows the guessing of passwords."""

import threading
from collections import OrderedDict

from vocsense_core.times import DAY_S

FREE_TRIES = 5
FIRST_WAIT_S = 5.0
LONGEST_WAIT_S = 900.0
FORGET_AFTER_S = DAY_S
MOST_REMEMBERED = 10_000
# An address may be a whole control room, and a name may be tried from many addresses.
SHARED_FREE_TRIES = 30


class Throttle:
    """Doubles the wait with each failed login. One person's slips do not lock out the rest of a shift."""

    def __init__(self) -> None:
        self._tries: OrderedDict[tuple[str | None, str | None], tuple[int, float]] = OrderedDict()
        self._lock = threading.Lock()

    def admit(self, name: str, address: str, now: float) -> float:
        """Seconds still to wait, or 0. A try counts as failed at once, so parallel ones gain nothing."""
        with self._lock:
            keys = self._keys(name, address)
            wait = max(self._wait(key, free, now) for key, free in keys.items())
            if wait > 0:
                return wait
            for key in keys:
                count, last = self._tries.pop(key, (0, now))
                self._tries[key] = (count + 1 if now - last < FORGET_AFTER_S else 1, now)
            while len(self._tries) > MOST_REMEMBERED:
                self._tries.popitem(last=False)
            return 0.0

    def succeeded(self, name: str, address: str) -> None:
        with self._lock:
            own, *shared = self._keys(name, address)
            count, _ = self._tries.pop(own, (0, 0.0))
            for key in shared:
                total, last = self._tries.pop(key, (0, 0.0))
                if total > count:
                    self._tries[key] = (total - count, last)

    @staticmethod
    def _keys(name: str, address: str) -> dict[tuple[str | None, str | None], int]:
        return {
            (name, address): FREE_TRIES,
            (name, None): SHARED_FREE_TRIES,
            (None, address): SHARED_FREE_TRIES,
        }

    def _wait(self, key: tuple[str | None, str | None], free: int, now: float) -> float:
        count, last = self._tries.get(key, (0, now))
        if count < free:
            return 0.0
        return last + min(FIRST_WAIT_S * 2 ** min(count - free, 16), LONGEST_WAIT_S) - now
