"""Sensirion SHT3x and SHT4x temperature and humidity sensors, by commands that never stretch the clock."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from vocsense_core.flags import Flag
from vocsense_hardware.buses import DamagedFrame, I2c
from vocsense_hardware.device import Context, Decoder, I2cDevice
from vocsense_hardware.emulation import I2cEmulator, NotAcknowledged
from vocsense_hardware.surroundings import Surroundings


class Family(NamedTuple):
    measure: bytes  # at high precision
    longest_s: float
    humidity_at_zero: float
    humidity_span: float


SHT3X = Family(b"\x24\x00", 0.015, 0, 100)
SHT4X = Family(b"\xfd", 0.0083, -6, 125)


def _crc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = (crc << 1 ^ 0x31 if crc & 0x80 else crc << 1) & 0xFF
    return crc


_CRC = [_crc_of_byte(byte) for byte in range(256)]


def crc8(word: bytes) -> int:
    return _CRC[_CRC[0xFF ^ word[0]] ^ word[1]]


def decode(frame: bytes, family: Family) -> dict[str, Any]:
    """A measurement's six bytes, or one word with its CRC."""
    if len(frame) not in (3, 6):
        raise DamagedFrame(f"a measurement has 6 bytes, not {len(frame)}")
    words = []
    for start in range(0, len(frame), 3):
        word, crc = frame[start : start + 2], frame[start + 2]
        if crc != crc8(word):
            raise DamagedFrame(f"a CRC is {crc:02X} and should be {crc8(word):02X}")
        words.append(int.from_bytes(word))
    if len(words) == 1:
        return {"word": words[0]}
    humidity = family.humidity_at_zero + family.humidity_span * words[1] / 65535
    return {"temperature_c": -45 + 175 * words[0] / 65535, "rh_pct": min(max(humidity, 0.0), 100.0)}


class Sht4x(I2cDevice, frozen=True, kw_only=True, tag="sht4x"):
    family: ClassVar[Family] = SHT4X
    measures = ("temperature", "humidity")
    addresses = range(0x44, 0x46)
    decoders: ClassVar[Mapping[str, Decoder]] = {"sht4x": lambda frame: decode(frame, SHT4X)}

    address: int = 0x44

    def driver(self, bus: I2c, context: Context) -> ShtDriver:
        return ShtDriver(self.family, bus, context)

    def emulator(self, surroundings: Surroundings) -> ShtEmulator:
        return ShtEmulator(self.family, surroundings)


class Sht3x(Sht4x, frozen=True, kw_only=True, tag="sht3x"):
    family = SHT3X
    decoders: ClassVar[Mapping[str, Decoder]] = {"sht3x": lambda frame: decode(frame, SHT3X)}


class ShtDriver:
    def __init__(self, family: Family, bus: I2c, context: Context) -> None:
        self._family, self._bus, self._context = family, bus, context

    def poll(self) -> bool:
        self._bus.write(self._family.measure)
        self._context.sleep(self._family.longest_s + 0.001)
        frame = decode(self._bus.read(6), self._family)
        # Humidity is worked out from the temperature, and is clamped, so it is no better than that.
        flags = 0 if -40 <= frame["temperature_c"] <= 90 else Flag.OUT_OF_RANGE
        self._context.report({"temperature": frame["temperature_c"], "humidity": frame["rh_pct"]}, flags)
        return True


class ShtEmulator(I2cEmulator):
    def __init__(self, family: Family, surroundings: Surroundings) -> None:
        self._family = family
        super().__init__(surroundings)

    def power_cycle(self, now: float) -> None:
        self._ready_at = math.inf

    def write(self, data: bytes, now: float) -> None:
        if data != self._family.measure or now < self._ready_at < math.inf:
            raise NotAcknowledged
        self._ready_at = now + self._family.longest_s

    def read(self, length: int, now: float) -> bytes:
        if now < self._ready_at:  # still measuring, or the result has been read
            raise NotAcknowledged
        self._ready_at = math.inf
        air, family, gauss = self.surroundings.air(now), self._family, self.surroundings.rng.gauss
        temperature = (air["temperature"] + gauss(0, 0.01) + 45) / 175
        humidity = (air["humidity"] + gauss(0, 0.03) - family.humidity_at_zero) / family.humidity_span
        words = [round(65535 * min(max(share, 0), 1)).to_bytes(2) for share in (temperature, humidity)]
        return b"".join([word + bytes([crc8(word)]) for word in words])[:length]
