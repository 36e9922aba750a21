"""The Bosch BME280, one forced measurement at a time. Nothing is clamped that could hide a fault."""

import math
import struct
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from vocsense_core.flags import Flag
from vocsense_core.possible import possible
from vocsense_hardware.buses import DamagedFrame, DeviceError, I2c
from vocsense_hardware.device import Context, Decoder, I2cDevice
from vocsense_hardware.emulation import I2cEmulator
from vocsense_hardware.surroundings import Surroundings

_TRIM, _ID, _RESET, _HUMIDITY_TRIM = 0x88, 0xD0, 0xE0, 0xE1
_HUMIDITY_CONTROL, _STATUS, _CONTROL, _DATA = 0xF2, 0xF3, 0xF4, 0xF7
_MEASURING, _LOADING = 0x08, 0x01
_FORCE_ONCE = 0b001_001_01  # no oversampling of temperature or pressure
_MEASUREMENT_S, _LOADING_S = 0.0093, 0.002
_UNMEASURED = bytes.fromhex("800000 800000 8000")


class Trim:
    """A chip's calibration: 26 bytes from 88 and 7 from E1, or a BMP280's 24."""

    def __init__(self, data: bytes) -> None:
        if len(set(data[:24])) == 1 or data[26:] in (bytes(7), b"\xff" * 7) or data[6:8] == bytes(2):
            raise DamagedFrame("its calibration is blank")
        self._t = struct.unpack("<Hhh", data[:6])
        self._p = struct.unpack("<H8h", data[6:24])
        self._h: tuple[int, ...] = ()
        if len(data) > 24:
            h1, h2, h3, e4, e5, e6, h6 = struct.unpack("<BhBbBbb", data[25:])
            self._h = h1, h2, h3, 16 * e4 + (e5 & 15), 16 * e6 + (e5 >> 4), h6

    def compensate(self, data: bytes) -> dict[str, float]:
        """The registers from F7: 8 bytes, or a BMP280's 6."""
        if any(data[part] == _UNMEASURED[part] for part in (slice(0, 3), slice(3, 6), slice(6, 8))):
            raise DamagedFrame("it holds 80000 or 8000, which means that nothing was measured")
        fine = self.fine(int.from_bytes(data[3:6]) >> 4)
        values = {
            "temperature_c": fine / 5120,
            "pressure_pa": self.pascals(int.from_bytes(data[:3]) >> 4, fine),
        }
        if self._h:
            values["rh_pct"] = self.percent(int.from_bytes(data[6:8]), fine)
        return values

    def fine(self, raw: int) -> float:
        t1, t2, t3 = self._t
        a = raw / 2**14 - t1 / 2**10
        return a * t2 + (a / 8) ** 2 * t3

    def pascals(self, raw: int, fine: float) -> float:
        p1, p2, p3, p4, p5, p6, p7, p8, p9 = self._p
        u = fine / 2 - 64000
        offset = p6 * u * u / 2**17 + p5 * u / 2 + p4 * 2**16
        gain = p1 * (1 + (p3 * u * u / 2**19 + p2 * u) / 2**34)
        q = 6250 * (2**20 - raw - offset / 2**12) / gain
        return q + (p9 * q * q / 2**31 + p8 * q / 2**15 + p7) / 16

    def percent(self, raw: int, fine: float) -> float:
        h1, h2, h3, h4, h5, h6 = self._h
        w = fine - 76800
        g = 1 + h3 * w / 2**26
        h = (raw - 64 * h4 - h5 * w / 2**14) * h2 / 2**16 * g * (1 + h6 * w * g / 2**26)
        percent = h * (1 - h1 * h / 2**19)
        return min(max(percent, 0.0), 100.0) if -5 <= percent <= 110 else percent  # fog reads a little over


def decode(frame: bytes) -> dict[str, Any]:
    """The calibration and then the measurement, since neither means anything alone."""
    if frame == _UNMEASURED or len(frame) not in (24 + 6, 33 + 8):
        raise DamagedFrame(
            "it is the pattern from before the first measurement"
            if frame == _UNMEASURED
            else "it takes 41 bytes: registers 88 to A1, E1 to E7, and F7 to FE"
        )
    split = 24 if len(frame) == 30 else 33
    return Trim(frame[:split]).compensate(frame[split:])


class Bme280(I2cDevice, frozen=True, kw_only=True, tag="bme280"):
    measures = ("temperature", "humidity", "pressure")
    addresses = range(0x76, 0x78)
    decoders: ClassVar[Mapping[str, Decoder]] = {"bme280": decode}

    address: int = 0x76

    def driver(self, bus: I2c, context: Context) -> Bme280Driver:
        return Bme280Driver(bus, context)

    def emulator(self, surroundings: Surroundings) -> Bme280Emulator:
        return Bme280Emulator(surroundings)


class Bme280Driver:
    def __init__(self, bus: I2c, context: Context) -> None:
        self._bus, self._context = bus, context
        if (chip := bus.read_register(_ID, 1)[0]) != 0x60:
            raise DeviceError(
                "it is a BMP280, which has no humidity" if chip == 0x58 else f"its ID is {chip:02X}, not 60"
            )
        bus.write(bytes([_RESET, 0xB6]))
        self._wait_while(_LOADING, _LOADING_S)
        # There is no checksum, and one wrong bit here would be in every later value.
        first, second = (
            bus.read_register(_TRIM, 26) + bus.read_register(_HUMIDITY_TRIM, 7) for _ in range(2)
        )
        if first != second:
            raise DamagedFrame("its calibration reads differently each time")
        self._trim = Trim(first)
        self._impossible = 0

    def poll(self) -> bool:
        # The humidity setting is lost in a power dip, and takes effect only with the write after it.
        self._bus.write(bytes([_HUMIDITY_CONTROL, 1, _CONTROL, _FORCE_ONCE]))
        self._wait_while(_MEASURING, _MEASUREMENT_S)
        found = self._trim.compensate(self._bus.read_register(_DATA, 8))
        values = {
            "temperature": found["temperature_c"],
            "humidity": found["rh_pct"],
            "pressure": found["pressure_pa"] / 100,
        }
        self._impossible = 0 if all(possible(*pair) for pair in values.items()) else self._impossible + 1
        self._context.report(values, Flag.OUT_OF_RANGE if self._impossible else 0)
        if self._impossible >= 3:
            raise DeviceError("it gives impossible values")
        return not self._impossible

    def _wait_while(self, busy: int, usual_s: float) -> None:
        if all(
            self._bus.read_register(_STATUS, 1)[0] & busy for _ in self._context.polling(usual_s, 0.002, 25)
        ):
            raise DeviceError("it stays busy")


class Bme280Emulator(I2cEmulator):
    # One real chip's calibration, from a public register dump.
    _TRIM_BYTES = bytes.fromhex("666fb8693200b092bad6d00bf119dcfff9ffac260ad8bd10004b 7401001228031e")

    def __init__(self, surroundings: Surroundings) -> None:
        self._trim = Trim(self._TRIM_BYTES)
        self.chip_id = 0x60
        self.loading_s = _LOADING_S
        self.measurement_s = _MEASUREMENT_S
        super().__init__(surroundings)

    def power_cycle(self, now: float) -> None:
        self.latched: bytes | None = None  # what every measurement gives, until a reset
        self._memory = bytearray(256)
        self._memory[_DATA : _DATA + 8] = _UNMEASURED
        self._pointer = 0
        self._loaded_at, self._measured_at = now + self.loading_s, math.inf
        self._with_humidity = False

    def write(self, data: bytes, now: float) -> None:
        self._pointer = data[0]
        for register, value in zip(data[::2], data[1::2], strict=False):
            self._memory[register] = value
            if (register, value) == (_RESET, 0xB6):
                self.power_cycle(now)
            elif register == _CONTROL and value & 3:
                self._measured_at = now + self.measurement_s
                self._with_humidity = bool(self._memory[_HUMIDITY_CONTROL] & 7)

    def read(self, length: int, now: float) -> bytes:
        memory = self._memory
        if now >= self._measured_at:
            memory[_DATA : _DATA + 8], self._measured_at = self.latched or self._measure(now), math.inf
        if now >= self._loaded_at:
            memory[_TRIM : _TRIM + 26] = self._TRIM_BYTES[:26]
            memory[_HUMIDITY_TRIM : _HUMIDITY_TRIM + 7] = self._TRIM_BYTES[26:]
        memory[_ID] = self.chip_id
        busy = _MEASURING * (self._measured_at < math.inf) | _LOADING * (now < self._loaded_at)
        memory[_STATUS] = 0x04 | busy  # real chips set other bits too
        return bytes(memory[self._pointer : self._pointer + length])

    def _measure(self, now: float) -> bytes:
        trim, air, gauss = self._trim, self.surroundings.air(now), self.surroundings.rng.gauss
        raw_t = _solve(trim.fine, 5120 * (air["temperature"] + gauss(0, 0.01)), 500_000)
        fine = trim.fine(raw_t)
        raw_p = _solve(lambda raw: trim.pascals(raw, fine), 100 * air["pressure"] + gauss(0, 3), 350_000)
        raw_h = _solve(lambda raw: trim.percent(raw, fine), air["humidity"] + gauss(0, 0.05), 28_000)
        humidity = min(max(raw_h, 0), 0xFFFF).to_bytes(2) if self._with_humidity else _UNMEASURED[6:]
        return (raw_p % 2**20 << 4).to_bytes(3) + (raw_t % 2**20 << 4).to_bytes(3) + humidity


def _solve(formula: Callable[[int], float], wanted: float, raw: int) -> int:
    """The raw value for which a nearly straight formula gives `wanted`."""
    slope = (formula(raw + 100) - formula(raw)) / 100
    for _ in range(5):
        raw += round((wanted - formula(raw)) / slope)
    return raw
