"""One MQTT connection, driven by its owner's thread.

paho's own network thread dies silently of an exception in a callback, and its queue outlives a connection.
So there is no such thread here, callbacks only record events, and each connection has a new client. What
must arrive is resent by its sender until the far end has answered.
"""

import io
import ipaddress
import logging
import os
import random
import select
import socket
import ssl
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode

from vocsense_core.errors import VocsenseError

_log = logging.getLogger(__name__)

NO_CHECK_TIME = 0x200000  # OpenSSL's X509_V_FLAG_NO_CHECK_TIME, which Python does not name
_CONNECT_TIMEOUT_S = 20.0
_CONFIRM_S = 10.0
_FIRST_RETRY_S = 0.25
_CHUNK_BYTES = 64 * 1024
_PUMP_BYTES = 4 * 1024 * 1024  # read in one `pump` at most, to bound its memory and time


class Publish(Protocol):
    def __call__(self, topic: str, payload: bytes, *, confirmed: bool = False) -> bool:
        """As `Link.publish`."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def tls_context(authority: Path, certificate: Path, key: Path) -> ssl.SSLContext:
    """Trusts the site's authority alone. `Link` checks dates, as a box's clock may be months behind."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= NO_CHECK_TIME
    try:
        context.load_verify_locations(authority)
    except OSError as error:
        raise VocsenseError(f"{authority} cannot be read as a certificate: {_cause(error)}.") from error
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise VocsenseError(
            f"{certificate} and {key} cannot be read as a certificate and its key: {_cause(error)}."
        ) from error
    return context


def _cause(error: OSError) -> str | None:
    return "the contents are damaged or do not match" if isinstance(error, ssl.SSLError) else error.strerror


class _BufferedClient(Client):
    """paho makes four system calls to read a packet and one to write it, and each gives up the interpreter.

    Behind a busy thread that would be a few hundred messages a second, so both ways go in chunks.
    """

    def __init__(self, name: str) -> None:
        super().__init__(CallbackAPIVersion.VERSION2, name)
        self.unread = self.received = 0  # bytes
        self.unsent = bytearray()
        self._chunk = io.BytesIO()

    def _sock_recv(self, bufsize: int) -> bytes:
        if not self.unread:
            chunk = super()._sock_recv(_CHUNK_BYTES)
            self._chunk, self.unread = io.BytesIO(chunk), len(chunk)
            self.received += len(chunk)
        data = self._chunk.read(bufsize)
        self.unread -= len(data)
        return data

    def _sock_send(self, buf: bytes | bytearray) -> int:
        self.unsent += buf
        return len(buf)

    def flush(self) -> None:
        with suppress(BlockingIOError):
            while self.unsent:
                del self.unsent[: super()._sock_send(self.unsent[:_CHUNK_BYTES])]

    def _sock_close(self) -> None:
        with suppress(OSError):  # paho closes the socket as soon as it has queued DISCONNECT
            self.flush()
        super()._sock_close()


class Link:
    """Connects, subscribes and reconnects inside `pump`. Other threads may call `publish` and `wake`.

    `trusted_time` gives the UTC time, or None while the clock cannot be believed.
    """

    def __init__(
        self,
        host: str,
        port: int,
        name: str,
        subscriptions: Sequence[str] = (),
        *,
        tls: ssl.SSLContext | None = None,
        keepalive_s: int = 60,
        longest_retry_s: float = 30.0,
        trusted_time: Callable[[], float | None] = time.time,
    ) -> None:
        self.tls = tls  # may be replaced, for the next connection
        self.connected = False  # and subscribed
        self.connections = 0  # so far: a change means that messages may have been lost
        self.problem = "not connected yet"
        self._host, self._port, self._name = host, port, name
        self._subscriptions = [(topic, 0) for topic in subscriptions]
        self._keepalive_s = keepalive_s
        self._longest_retry_s = longest_retry_s
        self._trusted_time = trusted_time
        self._client: _BufferedClient | None = None
        self._inbox: list[tuple[str, bytes]] = []
        self._refusal = ""
        self._retry_s = _FIRST_RETRY_S
        self._retry_at = self._opened_at = 0.0
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._wake_reader.setblocking(False)
        self._wake_writer.setblocking(False)

    def publish(self, topic: str, payload: bytes, *, confirmed: bool = False) -> bool:
        """Queue a message for `pump` to write. While offline nothing is kept, and the answer is False.

        With `confirmed` it waits for the broker's acknowledgement, so another thread must be pumping.
        """
        client = self._client
        if client is None or not self.connected:
            return False
        message = client.publish(topic, payload, qos=int(confirmed))
        queued = message.rc == MQTTErrorCode.MQTT_ERR_SUCCESS
        if not (queued and confirmed):
            return queued
        message.wait_for_publish(_CONFIRM_S)
        return message.is_published()

    def wake(self) -> None:
        """End the wait of the current `pump`, or of the next."""
        with suppress(OSError):  # a wake-up is already pending, or the socket is closed
            self._wake_writer.send(b".")

    def pump(self, timeout_s: float = 0.0, limit: int = 1000) -> list[tuple[str, bytes]]:
        """Write what is queued, wait up to `timeout_s`, then read what has arrived, up to `limit` messages.

        Returns topics and payloads. An attempt to connect can take longer than `timeout_s`.
        """
        if self._client is None and time.monotonic() >= self._retry_at:
            self._open()
        if self._client is None:
            self._wait(None, min(timeout_s, max(self._retry_at - time.monotonic(), 0.0)), writing=False)
        else:
            try:
                self._exchange(self._client, timeout_s, limit)
            except Exception as error:  # paho raises all sorts on a malformed packet
                self.drop(self._refusal or str(error) or type(error).__name__)
        messages, self._inbox = self._inbox, []
        return messages

    def drop(self, reason: str) -> None:
        """Give up this connection; `pump` makes a new one after a pause."""
        if reason != self.problem:
            _log.warning("No link to the broker at %s:%d: %s", self._host, self._port, reason)
        self.problem = reason
        self._shut()
        now = time.monotonic()
        if now - self._opened_at > 2 * _CONNECT_TIMEOUT_S:
            self._retry_s = _FIRST_RETRY_S
        # Spread out, so that a fleet does not come back all in one instant.
        self._retry_at = now + self._retry_s * random.uniform(0.5, 1)
        self._retry_s = min(2 * self._retry_s, self._longest_retry_s)

    def close(self) -> None:
        if self._client is not None and self.connected:
            self._client.disconnect()
            self._client.loop_write()
        self._shut()
        self._wake_reader.close()
        self._wake_writer.close()

    def _shut(self) -> None:
        client, self._client, self.connected = self._client, None, False
        if client is not None and (channel := client.socket()) is not None:
            channel.close()

    def _open(self) -> None:
        # A broker ends the older of two connections with one id, so two copies of a card need two ids.
        client = _BufferedClient(f"{self._name}-{os.urandom(4).hex()}")
        client.connect_timeout = _CONNECT_TIMEOUT_S
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_message = lambda _, __, message: self._inbox.append((message.topic, bytes(message.payload)))
        # With this set, paho leaves all writing to `pump`: a TLS socket cannot be shared between threads.
        client.on_socket_register_write = lambda *_: self.wake()
        if self.tls is not None:
            client.tls_set_context(self.tls)
        self._client, self._refusal, self._opened_at = client, "", time.monotonic()
        try:
            client.connect(self._host, self._port, self._keepalive_s)
            channel: Any = client.socket()
            channel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self.tls is not None:
                expiry, now = channel.getpeercert()["notAfter"], self._trusted_time()
                if now is not None and now > ssl.cert_time_to_seconds(expiry):
                    raise ConnectionError(f"the broker's certificate expired on {expiry}")
        except (OSError, ValueError) as error:
            self._opened_at = time.monotonic()
            self.drop(getattr(error, "strerror", None) or str(error))

    def _on_connect(self, client: Client, _: Any, __: Any, code: Any, ___: Any) -> None:
        if code.is_failure:
            self._refusal = f"the broker refused the connection ({code})"
        elif self._subscriptions:
            client.subscribe(self._subscriptions)
        else:
            self._on_subscribe(client, None, 0, [], None)

    def _on_subscribe(self, client: Client, _: Any, __: int, codes: Sequence[Any], ___: Any) -> None:
        if any(code.is_failure for code in codes):
            self._refusal = "the broker refused a subscription"
            return
        _log.info("Connected to the broker at %s:%d", self._host, self._port)
        self.connections += 1
        self.connected, self.problem = True, ""

    def _exchange(self, client: _BufferedClient, timeout_s: float, limit: int) -> None:
        channel = client.socket()
        self._write(client)
        readable = client.unread or self._wait(channel, timeout_s, writing=bool(client.unsent))
        enough = client.received + _PUMP_BYTES
        while readable and len(self._inbox) < limit and client.received < enough:
            self._check(client.loop_read())
            readable = client.unread or self._wait(channel, 0.0, writing=False, wakeable=False)
        self._check(client.loop_misc())
        self._write(client)
        if not self.connected and time.monotonic() - self._opened_at > _CONNECT_TIMEOUT_S:
            raise ConnectionError("the broker does not answer")

    def _write(self, client: _BufferedClient) -> None:
        self._check(client.loop_write())
        try:
            client.flush()
        except OSError:
            self._check(MQTTErrorCode.MQTT_ERR_CONN_LOST)

    def _check(self, code: MQTTErrorCode) -> None:
        if code == MQTTErrorCode.MQTT_ERR_SUCCESS and not self._refusal:
            return
        if self.connected:
            raise ConnectionError("the connection was lost")
        # Under TLS 1.3 a refusal of our certificate comes after the handshake, as a closed connection.
        hint = ": it may not accept this certificate" if self.tls else ": it may expect TLS"
        raise ConnectionError(f"the broker closed the connection{hint}")

    def _wait(self, channel: Any, timeout_s: float, *, writing: bool, wakeable: bool = True) -> bool:
        """Whether there is something to read."""
        if isinstance(channel, ssl.SSLSocket) and channel.pending():
            return True
        watched = select.poll()  # select() cannot take a descriptor above 1023
        if wakeable:
            watched.register(self._wake_reader, select.POLLIN)
        if channel is not None:
            watched.register(channel, select.POLLIN | (select.POLLOUT if writing else 0))
        events = dict(watched.poll(timeout_s * 1000))
        if events.pop(self._wake_reader.fileno(), 0):
            self._wake_reader.recv(4096)
        return any(event & ~select.POLLOUT for event in events.values())
