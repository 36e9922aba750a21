"""Boxes take turns at being stored, so that one's flood does not hold up another's leak."""

from collections import deque
from collections.abc import Iterable

from vocsense_core import wire
from vocsense_gateway.ingest.ingest import Message

_TURN_RECORDS = wire.MAX_RECORDS  # of one box, in one commit
_TURN_BYTES = wire.MAX_MESSAGE_BYTES
# A message past these is dropped. Its box is given no acknowledgement, and sends it again.
_BOX_BYTES = 16 * 1024 * 1024
_ALL_BYTES = 128 * 1024 * 1024


class Turns:
    def __init__(self) -> None:
        self._waiting: dict[str, deque[Message]] = {}
        self._bytes: dict[str, int] = {}

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def take(self, arrived: Iterable[Message]) -> list[Message]:
        """The next commit's messages. The rest wait, each box's in order."""
        taken: list[Message] = []
        spent: dict[str, float] = {}  # of each box's turn
        for topic, waiting in list(self._waiting.items()):
            spent[topic] = 0.0
            while waiting and spent[topic] < 1:
                taken.append(message := waiting.popleft())
                spent[topic] += _share(message[1])
                self._bytes[topic] -= len(message[1])
            if not waiting:
                del self._waiting[topic], self._bytes[topic]
        held = sum(self._bytes.values())
        for message in arrived:
            topic, payload = message
            if (share := spent.get(topic, 0.0)) < 1:
                taken.append(message)
                spent[topic] = share + _share(payload)
            elif held < _ALL_BYTES and self._bytes.get(topic, 0) < _BOX_BYTES:
                self._waiting.setdefault(topic, deque()).append(message)
                self._bytes[topic] = self._bytes.get(topic, 0) + len(payload)
                held += len(payload)
        return taken


def _share(payload: bytes) -> float:
    return max(wire.record_count(payload) / _TURN_RECORDS, len(payload) / _TURN_BYTES)
