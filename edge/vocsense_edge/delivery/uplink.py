"""The box's MQTT link: publishes records, and receives acknowledgements and commands."""

import logging
import ssl
import time
from collections.abc import Callable

import msgspec

from vocsense_core import topics, wire
from vocsense_core.mqtt import Link, tls_context
from vocsense_edge.config import BoxConfig
from vocsense_edge.delivery.dispatch import Dispatch
from vocsense_edge.folder import BoxFolder

_log = logging.getLogger(__name__)


def box_tls(folder: BoxFolder) -> ssl.SSLContext:
    return tls_context(folder.authority, folder.certificate, folder.key)


def open_link(
    folder: BoxFolder, config: BoxConfig, trusted_time: Callable[[], float | None] = lambda: None
) -> Link:
    settings = config.uplink
    return Link(
        settings.host,
        settings.port,
        config.box,
        [topics.acks(config.box), topics.commands(config.box)],
        tls=box_tls(folder) if settings.tls else None,
        # Pings and refused handshakes cost data too.
        keepalive_s=600 if settings.metered else 60,
        longest_retry_s=600 if settings.metered else 30,
        trusted_time=trusted_time,
    )


class Uplink:
    """Only the thread that calls `pump` may use the dispatch."""

    def __init__(self, link: Link, dispatch: Dispatch, config: BoxConfig) -> None:
        self.link, self._dispatch = link, dispatch
        self.patience_s = 1800.0 if config.uplink.metered else 120.0
        self._box = config.box
        self._connections = 0
        self._unanswered = False  # unlike the dispatch's silence, this outlasts a new connection

    @property
    def problem(self) -> str:
        silent = "the broker is reached, but the gateway does not acknowledge"
        return self.link.problem or (silent if self._unanswered else "")

    def pump(self, timeout_s: float) -> list[wire.Command]:
        self._send()
        commands = []
        for topic, payload in self.link.pump(timeout_s):
            try:
                if topic == topics.commands(self._box):
                    commands.append(wire.decode_command(payload))
                elif (ack := wire.decode_ack(payload)).version == wire.VERSION:
                    self._dispatch.acknowledged(ack, time.monotonic())
                    self._unanswered = False
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                _log.warning("A message on %s cannot be read: %s", topic, error)
        return commands

    def _send(self) -> None:
        if not self.link.connected:
            return
        if self._connections != self.link.connections:
            self._connections = self.link.connections
            self._dispatch.reconnected()
        now = time.monotonic()
        self._unanswered |= self._dispatch.silent
        if now - self._dispatch.unanswered_since > self.patience_s:
            # A connection can look sound and carry nothing, so only acknowledgements count as health.
            self._unanswered = True
            self.link.drop("the gateway has stopped acknowledging")
            return
        for message in self._dispatch.due(now):
            self.link.publish(topics.records(self._box), message)
