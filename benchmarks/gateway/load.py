"""Many boxes behind one socket. Their packets are made beforehand, to leave the processor to the gateway."""

import socket
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence

from vocsense_core import topics, wire

_PATIENCE_S = 120


def _packet(kind: int, body: bytes) -> bytes:
    size, length = len(body), bytearray()
    while size >= 128:
        size, low = divmod(size, 128)
        length.append(low | 128)
    return bytes([kind, *length, size]) + body


def _text(text: str) -> bytes:
    return len(text).to_bytes(2) + text.encode()


def publication(topic: str, payload: bytes) -> bytes:
    return _packet(0x30, _text(topic) + payload)


class Load:
    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port), _PATIENCE_S)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.send = self._socket.sendall
        self.close = self._socket.close
        self.send(_packet(0x10, _text("MQTT") + b"\x04\x02\0\0" + _text(f"load-{id(self)}")))
        self.send(_packet(0x82, b"\0\x01" + _text(topics.acks(topics.ANY_BOX)) + b"\0"))
        self._socket.recv(4 + 5, socket.MSG_WAITALL)
        self._rest = b""

    def acknowledged(self, wait_s: float = _PATIENCE_S) -> Iterator[tuple[str, int]]:
        """The boxes that one read has acknowledgements for, each with its number of records."""
        self._socket.settimeout(wait_s)
        try:
            data, at = self._rest + self._socket.recv(1 << 20), 0
        finally:
            self._socket.settimeout(_PATIENCE_S)
        while len(data) - at > 3:
            size, start = data[at + 1], at + 2
            if size >= 128:
                size, start = size - 128 + 128 * data[at + 2], at + 3
            if start + size > len(data):
                break
            if data[at] == 0x30:
                body = start + 2 + data[start + 1]
                ack = wire.decode_ack(data[body : start + size])
                yield topics.box_of(data[start + 2 : body].decode()), sum([span[2] for span in ack.ranges])
            at = start + size
        self._rest = data[at:]

    def deliver(self, packets: Mapping[str, Sequence[bytes]], records: int, window: int) -> float:
        """Seconds until all are acknowledged. Each holds `records`, and a box has `window` in flight."""
        queues = {box: deque(waiting[window:]) for box, waiting in packets.items()}
        left = sum(map(len, packets.values()))
        began = time.perf_counter()
        self.send(b"".join(packet for waiting in packets.values() for packet in waiting[:window]))
        while left:
            more = []
            for box, count in self.acknowledged():
                queue = queues[box]
                left -= count // records
                more += [queue.popleft() for _ in range(min(count // records, len(queue)))]
            self.send(b"".join(more))
        return time.perf_counter() - began
