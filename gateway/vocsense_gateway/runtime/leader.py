"""All that only the holder of the store's lease does: the broker link, ingest and the scheduled jobs."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack

from vocsense_core import topics
from vocsense_core.mqtt import Link, tls_context
from vocsense_core.times import MINUTE_S
from vocsense_gateway.ingest.ingest import Ingest, Message
from vocsense_gateway.ingest.turns import Turns
from vocsense_gateway.runtime.broker import EmbeddedBroker
from vocsense_gateway.runtime.jobs import Jobs
from vocsense_gateway.runtime.presence import Presence
from vocsense_gateway.runtime.scheduler import Scheduler
from vocsense_gateway.runtime.settings_log import log_settings
from vocsense_gateway.site import Site
from vocsense_gateway.store.database import StoreUnavailable
from vocsense_gateway.store.store import Store

_log = logging.getLogger(__name__)
_COMMIT_MESSAGES = 4000
_SHORT_COMMIT_S = 0.02  # of this thread's own time; longer ones mean a flood
_LONG_COMMIT_S = 0.05
_REVOCATIONS_S = 2.0


class Leader:
    def __init__(self, site: Site, store: Store, port: int, counts: Counter[str], *, simulated: bool) -> None:
        self.store, self.port, self._site, self._counts = store, port, site, counts
        self.problem = ""  # why readings are not being stored
        self._flooded, self._stepped = False, time.monotonic()
        self._taking = threading.Lock()
        self._revoked: set[str] = set()
        self._revocations_due = 0.0
        self._turns, self._held = Turns(), list[Message]()
        mqtt = site.settings.mqtt
        with ExitStack() as parts:
            if mqtt.embedded:
                broker = EmbeddedBroker(mqtt.host, port)
                parts.callback(broker.stop)
                self.port = broker.port
            self.link = Link(
                mqtt.host,
                self.port,
                "gateway",
                [topics.records(topics.ANY_BOX), topics.GATEWAY],
                longest_retry_s=2,
            )
            parts.callback(self.link.close)
            self._load_certificate()
            self._presence = Presence(self.link, store, listen=not (mqtt.embedded or simulated))
            log_settings(site, store)
            self.scheduler = Scheduler(store.now_ms, simulated=simulated)
            parts.callback(self.scheduler.stop)
            self.jobs = Jobs(
                site, store, self.link.publish, self.scheduler, lambda: self._flooded, self.why_unheard
            )
            self.ingest = Ingest(store, self.jobs.monitor, counts)
            if not self._presence.listening:
                self.scheduler.start(self.jobs.all)
            self.close = parts.pop_all().close

    def step(self) -> None:
        """Wait for messages, read until the socket runs dry, commit them together, and acknowledge."""
        arrived = self.link.pump(0 if self._turns else 0.25, _COMMIT_MESSAGES)
        self._presence.step([payload for topic, payload in arrived if topic == topics.GATEWAY])
        self._held += [message for message in arrived if message[0] != topics.GATEWAY]
        if self._presence.listening:
            return
        if not self.scheduler.jobs:
            self.scheduler.start(self.jobs.all)
        messages, self._held = self._turns.take(self._held), []
        if not self.link.connected:
            self._load_certificate()  # it may have been renewed
        began = time.thread_time()
        try:
            for topic, ack in self.deliver(messages) if messages else ():
                self.link.publish(topic, ack)
        except StoreUnavailable as error:
            self._note(str(error))
            time.sleep(0.2)
        self._flooded = time.thread_time() - began >= _SHORT_COMMIT_S
        if self._turns and time.thread_time() - began >= _LONG_COMMIT_S:
            time.sleep(_LONG_COMMIT_S)  # so that a leak in it is judged and sent before the next
        self._stepped = time.monotonic()

    def deliver(self, messages: Sequence[Message]) -> list[Message]:
        """Without an acknowledgement a box keeps its records, so it is safe to drop any message here."""
        with self._taking:
            if time.monotonic() >= self._revocations_due:
                self._revoked = set(map(topics.records, self.store.boxes.revoked()))
                self._revocations_due = time.monotonic() + _REVOCATIONS_S
            allowed = [message for message in messages if message[0] not in self._revoked]
            self._counts["revoked_messages"] += len(messages) - len(allowed)
            if self.jobs.disk.full:
                self._note("The store's disk is full.")
                return []
            acks = self.ingest.take(allowed) if allowed else []
            self._note("")
            return acks

    def vitals(self) -> dict[str, float]:
        disk = self.jobs.disk
        return {
            "broker_connected": int(self.link.connected),
            "screening_ok": int(self.ingest.observed),
            "disk_ok": int(not disk.full),
            "delivery_ok": int(self.jobs.delivering),
            "box_hours_waiting": sum(worker.waiting for worker in self.jobs.hour_workers),
            "job_failures_total": sum(job.failures for job in self.scheduler.jobs),
            **{f"disk_{name}": value for name, value in disk._asdict().items() if value is not None},
            **{f"{part}_ok": int(working) for part, working in self.scheduler.parts().items()},
        }

    def why_unheard(self) -> str:
        """Why new readings are not being put to the levels, or nothing while they are."""
        if not self.link.connected:
            return "The gateway has no connection to the MQTT broker, so no readings arrive."
        if time.monotonic() - self._stepped > MINUTE_S:
            return "The gateway has stopped taking readings."
        return self.problem or (
            "" if self.ingest.observed else "New readings cannot be checked: see the log."
        )

    def _load_certificate(self) -> None:
        mqtt, folder = self._site.settings.mqtt, self._site.folder
        if mqtt.certificate:
            self.link.tls = tls_context(folder / mqtt.authority, folder / mqtt.certificate, folder / mqtt.key)

    def _note(self, problem: str) -> None:
        if problem != self.problem:
            _log.warning(f"{problem} Boxes keep their readings meanwhile." if problem else "Storing again.")
        self.problem = problem
