"""Plantower PMS5003 and PMS7003 particle counters, in the streaming mode that they start in."""

import math
import struct
from collections.abc import Mapping
from typing import Any, ClassVar

from vocsense_core.flags import Flag
from vocsense_hardware.buses import DamagedFrame, Port
from vocsense_hardware.device import Context, Decoder, SerialDevice
from vocsense_hardware.emulation import SerialEmulator
from vocsense_hardware.streaming import FrameStream, StreamPeriod
from vocsense_hardware.surroundings import Surroundings

HEADER = b"BM"
_DATA = struct.Struct(">12H2B")
_FIELDS = (
    *("pm1_cf1", "pm2_5_cf1", "pm10_cf1", "pm1", "pm2_5", "pm10"),
    *("n0_3", "n0_5", "n1_0", "n2_5", "n5_0", "n10", "version", "error"),
)
_COMMANDS = {
    (0xE1, 0): "passive",
    (0xE1, 1): "active",
    (0xE2, 0): "read",
    (0xE4, 0): "sleep",
    (0xE4, 1): "wake",
}
_WARM_UP_S = 30.0
_RANGE_UG_M3 = 500


def framed(body: bytes) -> bytes:
    return HEADER + body + sum(HEADER + body).to_bytes(2)


def command(name: str) -> bytes:
    code, value = next(key for key, found in _COMMANDS.items() if found == name)
    return framed(bytes([code, 0, value]))


def decode(frame: bytes) -> dict[str, Any]:
    """A data frame, a command, or a command's acknowledgement."""
    if not frame.startswith(HEADER):
        raise DamagedFrame("it does not start with 42 4D")
    if len(frame) not in (7, 8, 32):
        raise DamagedFrame(f"a data frame has 32 bytes, not {len(frame)}")
    if len(frame) != 7 and int.from_bytes(frame[2:4]) != len(frame) - 4:
        raise DamagedFrame(f"its length field says {int.from_bytes(frame[2:4])}, not {len(frame) - 4}")
    if int.from_bytes(frame[-2:]) != sum(frame[:-2]):
        raise DamagedFrame(f"its checksum is {frame[-2:].hex().upper()} and should be {sum(frame[:-2]):04X}")
    if len(frame) == 32:
        return dict(zip(_FIELDS, _DATA.unpack_from(frame, 4), strict=True))
    kind, key = ("command", (frame[2], frame[4])) if len(frame) == 7 else ("ack", (frame[4], frame[5]))
    if key not in _COMMANDS:
        raise DamagedFrame(f"it is too short for data, and is no known {kind}")
    return {kind: _COMMANDS[key]}


def decode_with_weather(frame: bytes) -> dict[str, Any]:
    """The PMS5003T has temperature and humidity in place of the last two counts."""
    fields = decode(frame)
    if "n10" in fields:
        del fields["n5_0"]
        fields["temperature_c"] = int.from_bytes(frame[24:26], signed=True) / 10
        fields["rh_pct"] = fields.pop("n10") / 10
    return fields


def _extent(data: bytes, start: int) -> int | None:
    if len(data) < start + 4:
        return None
    return 8 if data[start + 2 : start + 4] == b"\0\4" else 32


class Pms5003(SerialDevice, frozen=True, kw_only=True, tag="pms5003"):
    measures = ("pm1", "pm25", "pm10")
    decoders: ClassVar[Mapping[str, Decoder]] = {"pms5003": decode, "pms5003t": decode_with_weather}

    period_s: StreamPeriod = 2.0

    def driver(self, bus: Port, context: Context) -> PmsDriver:
        return PmsDriver(bus, context)

    def emulator(self, surroundings: Surroundings) -> PmsEmulator:
        return PmsEmulator(surroundings)


class Pms7003(Pms5003, frozen=True, kw_only=True, tag="pms7003"):
    decoders: ClassVar[Mapping[str, Decoder]] = {"pms7003": decode}


class PmsDriver:
    def __init__(self, port: Port, context: Context) -> None:
        self._context = context
        port.write(command("wake"))  # another program may have left it asleep or passive
        context.sleep(0.05)
        port.write(command("active"))
        self.frames = FrameStream(port, context, HEADER, _extent, decode)
        self._settled_at = context.clock.now() + _WARM_UP_S

    def poll(self) -> bool:
        frame = self.frames.newest("pm2_5")
        if frame is None:
            return False
        now = self._context.clock.now()
        if not (frame["n0_3"] or frame["pm10"]):  # outdoor air is never empty: it has just restarted
            self._settled_at = now + _WARM_UP_S
        flags = (Flag.WARM_UP if now < self._settled_at else 0) | (Flag.FAULT if frame["error"] else 0)
        if frame["pm2_5"] > _RANGE_UG_M3:
            flags |= Flag.OVER_RANGE
        self._context.report({"pm1": frame["pm1"], "pm25": frame["pm2_5"], "pm10": frame["pm10"]}, flags)
        return True


class PmsEmulator(SerialEmulator):
    stream_period_s = 2.3  # in steady air

    def power_cycle(self, now: float) -> None:
        super().power_cycle(now)
        self._woken_at = now
        self._asleep = False
        self.stream_at = now + self.stream_period_s

    def hear(self, data: bytes, now: float) -> None:
        try:
            name = decode(data).get("command")
        except DamagedFrame:
            return
        if self._asleep:
            if name == "wake":
                self.power_cycle(now)
        elif name == "read":
            self.send(self.stream(now), now)
        elif name in ("passive", "active", "sleep"):
            self._asleep = name == "sleep"
            self.stream_at = min(self.stream_at, now + self.stream_period_s) if name == "active" else math.inf
            self.send(framed(bytes([0, 4, data[2], data[4]])), now)

    def stream(self, now: float) -> bytes:
        if now - self._woken_at < 5:
            return framed(b"\0\x1c" + bytes(26))
        scatter = 1 + self.surroundings.rng.gauss(0, 0.04)
        masses = [min(max(round(mass * scatter), 0), 65535) for mass in self.surroundings.particles(now)]
        count = min(100 + 150 * masses[1], 65535)
        counts = count, count // 4, count // 30, count // 300, count // 1000, count // 3000
        return framed(b"\0\x1c" + _DATA.pack(*masses, *masses, *counts, 0x97, 0))
