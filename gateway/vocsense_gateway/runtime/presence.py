"""Only one gateway may serve a broker. A restored copy beside the live one would double every page.

Gateways that share a store have its lease for that. Others learn of each other through the broker: each
announces itself, and answers a newcomer at once. A newcomer listens before it does anything, and of two that
are both at work the one that started later gives way.
"""

import secrets
import time
from contextlib import suppress

import msgspec

from vocsense_core import topics
from vocsense_core.errors import VocsenseError
from vocsense_core.mqtt import Link
from vocsense_gateway.store.store import Store

_LISTEN_S = 1.0
_UNREACHABLE_S = 3.0  # without a broker it carries on, as pages must still go out
_ANNOUNCE_S = 30.0


class SecondGateway(VocsenseError):
    def __init__(self) -> None:
        super().__init__(
            "Another gateway, with another store, serves this broker. "
            "This one does nothing until it is restarted."
        )


class _Announcement(msgspec.Struct, frozen=True, order=True):
    listening: bool
    started: float
    name: str
    shared_epoch: int  # of a store that other gateways can have too, or else 0


class Presence:
    def __init__(self, link: Link, store: Store, *, listen: bool) -> None:
        epoch = 0 if store.file else store.counter("epoch")
        self._link, self._own = link, _Announcement(listen, time.time(), secrets.token_hex(8), epoch)
        self._listening_until = time.monotonic() + _UNREACHABLE_S
        self._announced, self._connections = 0.0, 0

    @property
    def listening(self) -> bool:
        return self._own.listening

    def step(self, payloads: list[bytes]) -> None:
        """Raises SecondGateway if this one must give way."""
        now, answer = time.monotonic(), False
        for payload in payloads:
            with suppress(msgspec.DecodeError):
                other = msgspec.json.decode(payload, type=_Announcement)
                same_store = other.shared_epoch and other.shared_epoch == self._own.shared_epoch
                if other.name != self._own.name and not same_store:
                    if other < self._own:
                        raise SecondGateway
                    answer = True
        if self._link.connections != self._connections:
            self._connections, self._listening_until, answer = self._link.connections, now + _LISTEN_S, True
        if self.listening and now >= self._listening_until:
            self._own = msgspec.structs.replace(self._own, listening=False)
        if answer or now - self._announced >= _ANNOUNCE_S:
            self._announced = now
            self._link.publish(topics.GATEWAY, msgspec.json.encode(self._own))
