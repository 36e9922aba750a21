"""The jobs that keep means up to date and apply retention, a short transaction at a time."""

import logging
import threading
import time
from collections.abc import Callable, Sequence

from vocsense_core.errors import VocsenseError
from vocsense_core.times import MINUTE_S
from vocsense_gateway.store.database import LeaseLost, StoreUnavailable
from vocsense_gateway.store.rollups import Batch

_log = logging.getLogger(__name__)
_BUSY_SHARE = 0.25  # of the time, under a flood of readings
_HANDOVER_S = 0.001  # for a waiting writer to take the store's lock
_RETRY_S = 10 * MINUTE_S  # for an hour that could not be worked out


class HourWorker:
    """Does `work` on the box-hours that `find` gives, and pauses for longer while ingest is `flooded`."""

    def __init__(
        self,
        find: Callable[[], list[Batch]],
        work: Callable[[int, Sequence[str]], None],
        flooded: Callable[[], bool],
        stopping: threading.Event,
        turn: threading.Lock,
    ) -> None:
        self._find, self._work, self._flooded, self._stopping = find, work, flooded, stopping
        self._failed: dict[tuple[int, str], float] = {}  # hour and box: when to try again
        self._turn = turn  # shared by all workers, so that together they keep to their share
        self.waiting = 0  # box-hours

    def run(self) -> bool:
        """Returns whether there was any work."""
        self._failed = {key: due for key, due in self._failed.items() if due > time.monotonic()}
        batches = [
            (hour, [n for n in names if (hour, n) not in self._failed]) for hour, names in self._find()
        ]
        self.waiting = found = sum(len(names) for _, names in batches)
        for hour_ms, names in batches:
            if names and not self._stopping.is_set():
                with self._turn:
                    began = time.monotonic()
                    self._try(hour_ms, names)
                    pause_s = (time.monotonic() - began) * (1 / _BUSY_SHARE - 1) * self._flooded()
                    self._stopping.wait(max(pause_s, _HANDOVER_S))
                self.waiting -= len(names)
        if self._failed:
            raise VocsenseError(f"The means of {len(self._failed)} box-hours cannot be worked out.")
        return found > 0

    def _try(self, hour_ms: int, names: Sequence[str]) -> None:
        try:
            self._work(hour_ms, names)
        except StoreUnavailable, LeaseLost:
            raise
        except Exception:  # one box's trouble must not hold up the means of the others
            if len(names) > 1:
                for name in names:
                    self._try(hour_ms, [name])
            else:
                self._failed[hour_ms, names[0]] = time.monotonic() + _RETRY_S
                _log.exception("The means of %s could not be worked out", names[0])
