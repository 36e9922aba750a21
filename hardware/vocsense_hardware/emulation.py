"""What all emulators share, and the simulated buses in front of them.

Emulators take and give bytes at stated times. They keep their part's conversion times, and the buses add
the time on the wire, so a driver that does not wait gets what the real part would give it.
"""

import errno
import math
from collections import deque
from collections.abc import Sequence

from vocsense_hardware.buses import DeviceError, i2c_error
from vocsense_hardware.clock import Clock, Floats
from vocsense_hardware.surroundings import Surroundings

I2C_BYTE_S = 90e-6  # at 100 kHz
_I2C_TIMEOUT_S = 1.0


class Emulator:
    """Set an attribute, at any time and from any thread, to make the part misbehave."""

    def __init__(self, surroundings: Surroundings) -> None:
        self.surroundings = surroundings
        self.unplugged = False  # no acknowledgement, or no port
        self.hung = False  # an I2C transfer times out, and a serial device falls silent
        self.corrupt_next = 0  # replies that will have one bit flipped
        self.power_cycle(-math.inf)

    def power_cycle(self, now: float) -> None:
        """Return to the state after power-on."""

    def corrupted(self, reply: bytes) -> bytes:
        if self.corrupt_next <= 0 or not reply:
            return reply
        self.corrupt_next -= 1
        middle = len(reply) // 2
        return reply[:middle] + bytes([reply[middle] ^ 0x04]) + reply[middle + 1 :]


class NotAcknowledged(Exception):
    """An I2C emulator's refusal."""


class I2cEmulator(Emulator):
    def write(self, data: bytes, now: float) -> None:
        raise NotImplementedError

    def read(self, length: int, now: float) -> bytes:
        raise NotImplementedError

    def read_at(self, length: int, times: Floats) -> bytes:
        """A `read` at each of the times, end to end."""
        return b"".join(self.read(length, now) for now in times.tolist())


class SerialEmulator(Emulator):
    """Speaks 8N1 at `baud`. A streaming part sets `stream_at`, and gives its frames in `stream`."""

    baud = 9600
    stream_period_s = 1.0

    def power_cycle(self, now: float) -> None:
        self._wire: deque[tuple[float, bytes]] = deque()
        self.stream_at = math.inf

    def hear(self, data: bytes, now: float) -> None:
        """Receive one write from the host."""

    def stream(self, now: float) -> bytes:
        raise NotImplementedError

    def send(self, data: bytes, start: float) -> None:
        start = max(start, self._wire[-1][0]) if self._wire else start
        self._wire.append((start + self.wire_s(data), self.corrupted(data)))

    def wire_s(self, data: bytes) -> float:
        return len(data) * 10 / self.baud

    def next_output(self) -> float:
        return self._wire[0][0] if self._wire else self.stream_at

    def output(self, now: float) -> bytes:
        """All that has reached the host by `now`."""
        if self.stream_at < now - 120:  # nobody was listening
            self.stream_at = now
        while self.stream_at <= now:
            self.send(self.stream(self.stream_at), self.stream_at)
            self.stream_at += self.stream_period_s
        arrived = b""
        while self._wire and self._wire[0][0] <= now:
            arrived += self._wire.popleft()[1]
        return b"" if self.hung or self.unplugged else arrived


class SimulatedI2c:
    def __init__(self, chip: I2cEmulator, address: int, clock: Clock) -> None:
        self._chip, self._address, self._clock = chip, address, clock

    def write(self, data: bytes) -> None:
        try:
            self._chip.write(data, self._transfer(len(data)))
        except NotAcknowledged:
            raise i2c_error(self._address, errno.EREMOTEIO) from None

    def read(self, length: int) -> bytes:
        try:
            return self._chip.corrupted(self._chip.read(length, self._transfer(length)))
        except NotAcknowledged:
            raise i2c_error(self._address, errno.EREMOTEIO) from None

    def read_register(self, register: int, length: int) -> bytes:
        self.write(bytes([register]))
        return self.read(length)

    def sample_register(
        self, register: int, length: int, due: Floats, slack_s: float
    ) -> tuple[Floats, bytes]:
        if len(due) > 1 and due[1] - due[0] < (length + 3) * I2C_BYTE_S:
            raise DeviceError("the bus is too slow for this rate")
        self.write(bytes([register]))
        times = self._clock.pace(due, slack_s, _nothing)
        self._transfer(length)
        return times, self._chip.corrupted(self._chip.read_at(length, times)) if len(times) else b""

    def close(self) -> None:
        pass

    def _transfer(self, length: int) -> float:
        """Spend a transfer's time on the bus, and return when it ends."""
        chip, clock = self._chip, self._clock
        end = clock.now() + (_I2C_TIMEOUT_S if chip.hung else (length + 1) * I2C_BYTE_S)
        clock.sleep_until(end)
        if chip.hung or chip.unplugged:
            raise i2c_error(self._address, errno.ETIMEDOUT if chip.hung else errno.EREMOTEIO)
        return end


class SimulatedPort:
    """A serial line with one part on it, or several on RS-485."""

    def __init__(self, parts: Sequence[SerialEmulator], name: str, clock: Clock) -> None:
        self._parts, self._name, self._clock = parts, name, clock
        self.receive()  # opening a port discards what came before

    def write(self, data: bytes) -> None:
        for part in self._plugged():
            if not part.hung:
                part.hear(data, self._clock.now() + part.wire_s(data))

    def receive(self, until: float = 0.0) -> bytes:
        while True:
            now, parts = self._clock.now(), self._plugged()
            data = b"".join([part.output(now) for part in parts])
            if data or now >= until:
                return data
            self._clock.sleep_until(min(until, *(part.next_output() for part in parts)))

    def close(self) -> None:
        pass

    def _plugged(self) -> list[SerialEmulator]:
        parts = [part for part in self._parts if not part.unplugged]
        if not parts:
            raise DeviceError(f"{self._name} is missing")
        return parts


def _nothing() -> None:
    pass
