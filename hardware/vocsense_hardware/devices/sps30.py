"""The Sensirion SPS30 particle counter over UART (SHDLC framing). It sends only replies."""

import math
import re
import struct
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from msgspec import Meta

from vocsense_core.flags import Flag
from vocsense_hardware.buses import DamagedFrame, DeviceError, Port
from vocsense_hardware.device import Context, Decoder, SerialDevice
from vocsense_hardware.emulation import SerialEmulator
from vocsense_hardware.surroundings import Surroundings

START, STOP, READ, WAKE, STATUS, RESET = 0x00, 0x01, 0x03, 0x11, 0xD2, 0xD3
# Each command's name, and the lengths that its data can have.
_REQUESTS = {
    START: ("start", 2),
    STOP: ("stop", 0),
    READ: ("read", 0),
    0x10: ("sleep", 0),
    WAKE: ("wake", 0),
    0x56: ("clean fan", 0),
    0x80: ("cleaning interval", 1, 5),
    0xD0: ("device information", 1),
    0xD1: ("read version", 0),
    STATUS: ("read status", 1),
    RESET: ("reset", 0),
}
_FIELDS = ("pm1", "pm2_5", "pm4", "pm10", "n0_5", "n1", "n2_5", "n4", "n10", "typical_size_um")
_MARK = b"\x7e"
_DEVICE_FAULT, _WRONG_STATE = 0x80, 0x43
_FAN_OR_LASER_FAILED = 0x30
_WARM_UP_S = 30.0
_RANGE_UG_M3 = 1000
_REPLY_S = 0.5  # the maker allows 20 ms, and a USB adapter and a busy host add theirs


def framed(*body: int) -> bytes:
    plain = bytes([*body, ~sum(body) & 0xFF])
    return _MARK + re.sub(rb"[\x7e\x7d\x11\x13]", lambda m: bytes([0x7D, m[0][0] ^ 0x20]), plain) + _MARK


def decode(frame: bytes) -> dict[str, Any]:
    """A request or a reply, with both its delimiters."""
    if len(frame) < 6 or frame[:1] != _MARK or frame.find(_MARK, 1) != len(frame) - 1:
        raise DamagedFrame("a frame has at least 6 bytes, with 7E at each end and nowhere else")
    # One pass: replacing each escape in turn would corrupt 7D 5D 31.
    *body, checksum = re.sub(rb"(?s)\x7d(.)", lambda m: bytes([m[1][0] ^ 0x20]), frame[1:-1])
    if checksum != ~sum(body) & 0xFF:
        raise DamagedFrame(f"its checksum is {checksum:02X} and should be {~sum(body) & 0xFF:02X}")
    if body[0]:
        raise DamagedFrame(f"its address is {body[0]:02X}, and an SPS30's is 00")
    if len(body) >= 3 and body[2] == len(body) - 3 and body[2] in _REQUESTS.get(body[1], ()):
        return {"command": body[1], "request": _REQUESTS[body[1]][0], "data_hex": bytes(body[3:]).hex()}
    if len(body) < 4 or body[3] != len(body) - 4:
        raise DamagedFrame("it is not as long as its length field says")
    head, data = {"command": body[1], "state": body[2], "length": body[3]}, bytes(body[4:])
    if body[1] != READ or not data:
        return {**head, "data_hex": data.hex()}
    if len(data) not in (20, 40):
        raise DamagedFrame(f"a measurement has 40 or 20 bytes, not {len(data)}")
    values = struct.unpack(">10f", data) if len(data) == 40 else struct.unpack(">10H", data)
    # An 8-bit checksum lets one damaged frame in 256 through.
    if (
        not all(0 <= value < 1e6 for value in values)
        or values[3] > 1e5
        or sorted(values[:4]) != [*values[:4]]
    ):
        raise DamagedFrame("its checksum is right, but its values are impossible")
    size_um = values[9] if len(data) == 40 else values[9] / 1000
    return {**head, **dict(zip(_FIELDS, (*values[:9], size_um), strict=True))}


class Sps30(SerialDevice, frozen=True, kw_only=True, tag="sps30"):
    measures = ("pm1", "pm25", "pm10")
    decoders: ClassVar[Mapping[str, Decoder]] = {"sps30": decode}

    baud: Annotated[int, Meta(ge=115_200, le=115_200)] = 115_200

    def driver(self, bus: Port, context: Context) -> Sps30Driver:
        return Sps30Driver(bus, context)

    def emulator(self, surroundings: Surroundings) -> Sps30Emulator:
        return Sps30Emulator(surroundings)


class Sps30Driver:
    def __init__(self, port: Port, context: Context) -> None:
        self._port, self._context = port, context
        port.write(b"\xff" + framed(0, WAKE, 0))  # harmless if it is awake
        context.sleep(0.02)
        state = self._ask(START, 1, 3)["state"] & ~_DEVICE_FAULT
        if state not in (0, _WRONG_STATE):
            raise DeviceError(f"it refuses to start, with state {state:02X}")
        self._heard = context.clock.now()
        self._settled_at = self._heard + (_WARM_UP_S if state == 0 else 0)  # or it was already measuring

    def poll(self) -> bool:
        reply = self._ask(READ)
        now = self._context.clock.now()
        if reply["state"] & ~_DEVICE_FAULT:
            raise DeviceError(f"it has stopped measuring, with state {reply['state']:02X}")
        if "pm2_5" not in reply:
            if now - self._heard > 20:  # cleaning its fan takes 10 s
                raise DeviceError("it answers, but never has a new value")
            return False
        self._heard = now
        flags = Flag.WARM_UP if now < self._settled_at else 0
        if reply["pm2_5"] > _RANGE_UG_M3:
            flags |= Flag.OVER_RANGE
        # Reading the status clears it, so that a fault that has passed does not last.
        if reply["state"] and int(self._ask(STATUS, 1)["data_hex"][:8] or "0", 16) & _FAN_OR_LASER_FAILED:
            flags |= Flag.FAULT
        self._context.report({"pm1": reply["pm1"], "pm25": reply["pm2_5"], "pm10": reply["pm10"]}, flags)
        return True

    def _ask(self, command: int, *data: int) -> dict[str, Any]:
        """Read up to a closing delimiter, as escapes make the length vary, and match the reply by command."""
        self._port.receive()
        self._port.write(framed(0, command, len(data), *data))
        deadline, received, damage = self._context.clock.now() + _REPLY_S, b"", None
        while damage is None and len(received) < 1000 and (more := self._port.receive(deadline)):
            received += more
            for inside in filter(None, received.split(_MARK)[1:-1]):
                try:
                    reply = decode(_MARK + inside + _MARK)
                except DamagedFrame as error:
                    damage = error
                    continue
                if reply["command"] == command and "state" in reply:
                    return reply
        if received:
            raise DamagedFrame(f"the port gives garbage: {damage or 'no reply to the request'}")
        raise DeviceError("the port is silent: check power, that TX goes to RX, and that SEL is not grounded")


class Sps30Emulator(SerialEmulator):
    baud = 115_200

    def power_cycle(self, now: float) -> None:
        super().power_cycle(now)
        self.status = 0  # bit 4 is a failed fan
        self._fresh_at = math.inf  # not measuring

    def hear(self, data: bytes, now: float) -> None:
        try:
            command = decode(data.lstrip(b"\xff"))["command"]
        except DamagedFrame:
            return
        state, reply = self._answer(command, now)
        state |= _DEVICE_FAULT if self.status else 0
        self.send(framed(0, command, state, len(reply), *reply), now + 0.005)

    def _answer(self, command: int, now: float) -> tuple[int, bytes]:
        measuring = self._fresh_at < math.inf
        if command == STATUS:
            return 0, self.status.to_bytes(4) + b"\0"
        if command in (STOP, RESET):
            self._fresh_at = math.inf
        elif command == START and not measuring:
            self._fresh_at = now + 1
        elif command != READ or not measuring:
            return _WRONG_STATE, b""
        elif now >= self._fresh_at:
            self._fresh_at += (now - self._fresh_at) // 1 + 1
            scatter = 1 + self.surroundings.rng.gauss(0, 0.02)
            pm1, pm25, pm10 = sorted(max(mass * scatter, 0) for mass in self.surroundings.particles(now))
            counts = (share * pm25 for share in (5, 6, 6.2, 6.25, 6.26))
            return 0, struct.pack(">10f", pm1, pm25, (pm25 + pm10) / 2, pm10, *counts, 0.75)
        return 0, b""
