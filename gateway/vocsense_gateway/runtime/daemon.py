"""The gateway's daemon. It leads while it holds the store's lease, and otherwise waits to take over."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Self

from vocsense_core.errors import VocsenseError
from vocsense_gateway.alarms.delivery.outage import OutagePager
from vocsense_gateway.ingest.ingest import Message
from vocsense_gateway.runtime.leader import Leader
from vocsense_gateway.runtime.presence import SecondGateway
from vocsense_gateway.runtime.scheduler import Job, Scheduler
from vocsense_gateway.site import Site
from vocsense_gateway.store.database import LeaseLost, StoreUnavailable
from vocsense_gateway.store.lease import LEASE_S, Lease

_log = logging.getLogger(__name__)

_COUNTS = (
    "messages",
    "commits",
    "readings",
    "duplicates",
    "set_aside",
    "revoked_messages",
    "screen_failures",
)
_STALLED_S = 150.0  # longer than the store waits for a lock or a server
_RETRY_S = 1.0


class Gateway:
    """Runs on threads of its own between `start` and `stop`. A port of 0 is any free one.

    On simulated time, give it the clock, turn `ticking` off, and call `settle` when its jobs should act.
    """

    def __init__(
        self,
        site: Site,
        clock: Callable[[], float] = time.time,
        *,
        mqtt_port: int | None = None,
        ticking: bool = True,
    ) -> None:
        self.site, self.clock = site, clock
        self.mqtt_port = site.settings.mqtt.port if mqtt_port is None else mqtt_port
        self._ticking = ticking
        self._counts = Counter(dict.fromkeys(_COUNTS, 0))
        self._leader: Leader | None = None
        self._fault, self._second = "", False
        # Apart from the leader's jobs, which end when the store is lost.
        self._watcher = Scheduler(lambda: round(clock() * 1000), simulated=not ticking)
        self._outages = OutagePager(site)
        self._stepped = time.monotonic()
        self._stopping = threading.Event()
        self._parts = ExitStack()

    def start(self) -> Self:
        with ExitStack() as parts:
            self.store = parts.enter_context(self.site.open_store(self.clock))
            self._lease = Lease(self.store)
            parts.callback(self._stand_down)
            with suppress(StoreUnavailable):  # as on a full disk: it tries again, and pages meanwhile
                if not self._take_lease():
                    _log.warning("Another gateway holds this store. This one stands by to take over.")
            parts.callback(self._watcher.stop)
            self._watcher.start([Job("Outage page", "outage", self._page_outage, 2)])
            thread = threading.Thread(target=self._run, name="ingest", daemon=True)
            thread.start()
            parts.callback(self._end, thread)
            self._parts = parts.pop_all()
        return self

    def stop(self) -> None:
        self._parts.close()

    def _end(self, thread: threading.Thread) -> None:
        self._stopping.set()
        if leader := self._leader:
            leader.link.wake()
        thread.join()

    __enter__ = start

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _take_lease(self) -> bool:
        term = self._lease.take()
        if term is not None:
            store = self.store.fenced(term)
            self._leader = Leader(self.site, store, self.mqtt_port, self._counts, simulated=not self._ticking)
            self.mqtt_port = self._leader.port
        return term is not None

    def _stand_down(self) -> None:
        leader, self._leader = self._leader, None
        try:
            if leader:
                leader.close()
        finally:
            self._lease.release()

    def _run(self) -> None:
        keep_due = 0.0
        while not self._stopping.is_set():
            self._stepped = now = time.monotonic()
            try:
                if self._second:
                    self._stopping.wait(_RETRY_S)
                elif self._leader is None:
                    if self._take_lease():
                        _log.warning("This gateway has taken over the store.")
                    else:
                        self._stopping.wait(_RETRY_S)
                else:
                    if now >= keep_due:
                        keep_due = now + LEASE_S / 15
                        if not self._lease.keep():
                            raise LeaseLost("The connection that held the store's lease has ended.")
                    self._leader.step()
                self._fault = ""
            except Exception as error:
                if str(error) != self._fault:
                    _log.error("%s", error, exc_info=not isinstance(error, VocsenseError))
                self._fault = str(error) or type(error).__name__
                self._second = isinstance(error, SecondGateway)
                if self._leader is None or self._second or isinstance(error, LeaseLost):
                    self._stand_down()
                self._stopping.wait(_RETRY_S)

    def _page_outage(self, now_ms: int) -> None:
        """For what the stored alarms cannot tell, because they are what has failed."""
        leader, fault = self._leader, "" if self._second else self._fault
        problem = fault or (leader.jobs.why_unable_to_page() if leader else "")
        self._outages.check("disk_full" if leader and leader.jobs.disk.full else "outage", problem, now_ms)

    @property
    def leader(self) -> Leader:
        if leader := self._leader:
            return leader
        raise LeaseLost("Another gateway holds this store.")

    def deliver(self, messages: Sequence[Message]) -> list[Message]:
        """Ingest without the broker. Returns the acknowledgements."""
        return self.leader.deliver(messages)

    def settle(self) -> None:
        """On simulated time: bring every mean up to date, then run the jobs that follow the data."""
        self.leader.store.rollups.catch_up()
        self.leader.scheduler.step()

    @property
    def alive(self) -> bool:
        """False when only a restart would help. A broker or store that is away is waited for."""
        leader = self._leader
        return time.monotonic() - self._stepped < _STALLED_S and not (leader and leader.scheduler.hung)

    def vitals(self) -> dict[str, float]:
        """For /metrics; /healthz fails if `broker_connected` or a name ending in `_ok` is 0."""
        leader = self._leader
        found: dict[str, float] = {f"{name}_total": self._counts[name] for name in _COUNTS}
        found["leader"] = int(leader is not None)
        stalled = time.monotonic() - self._stepped >= _STALLED_S
        found["ingest_ok"] = int(not (stalled or self._fault or (leader and leader.problem)))
        found["alone_ok"] = int(not self._second)
        found["outage_ok"] = int(all(self._watcher.parts().values()))
        return found | (leader.vitals() if leader else {})
