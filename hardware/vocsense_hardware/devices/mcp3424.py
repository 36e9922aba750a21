"""The Microchip MCP3424 converter. It has no registers: any byte written to it is its config."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from vocsense_hardware import analogue
from vocsense_hardware.buses import DamagedFrame, DeviceError, I2c
from vocsense_hardware.device import Context, Decoder, I2cDevice
from vocsense_hardware.emulation import I2cEmulator
from vocsense_hardware.surroundings import Surroundings

_RATES = {12: 240, 14: 60, 16: 15, 18: 3.75}
_STALE, _CONTINUOUS = 0x80, 0x10
_FULL_SCALE_V = 2.048
_SLOWEST = 0.73  # of the nominal rate


def _bits(config: int) -> int:
    return 12 + 2 * (config >> 2 & 3)


def decode(frame: bytes) -> dict[str, Any]:
    """A result and the config byte after it."""
    if len(frame) < 3 or len(frame) != (4 if _bits(frame[-1]) == 18 else 3):
        raise DamagedFrame("a result has 3 bytes, or 4 where its last byte says 18 bits")
    config = frame[-1]
    bits, gain = _bits(config), 1 << (config & 3)
    half = 1 << bits - 1
    code = (int.from_bytes(frame[:-1]) + half) % (2 * half) - half
    return {
        "channel": (config >> 5 & 3) + 1,
        "bits": bits,
        "gain": gain,
        "continuous": bool(config & _CONTINUOUS),
        "fresh": not config & _STALE,
        "code": code,
        "volts": code / half * _FULL_SCALE_V / gain,
        "saturated": code in (-half, half - 1),
    }


class Mcp3424(I2cDevice, frozen=True, kw_only=True, tag="mcp3424"):
    addresses = range(0x68, 0x70)
    decoders: ClassVar[Mapping[str, Decoder]] = {"mcp3424": decode}

    address: int = 0x68
    channels: dict[str, int]
    period_s: Annotated[float, Meta(ge=0.1, le=60)] = 1.0
    rate_hz: analogue.Rate | None = None
    bits: Literal[12, 14, 16, 18] = 16
    gain: Literal[1, 2, 4, 8] = 1
    divider: analogue.Divider = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        analogue.check_channels(self, range(1, 5))

    @property
    def ceiling_hz(self) -> float:
        return 1 / (len(self.channels) * (1 / (_SLOWEST * _RATES[self.bits]) + 0.003))

    @property
    def step_mv(self) -> float:
        return 1000 * _FULL_SCALE_V * self.divider / self.gain / 2 ** (self.bits - 1)

    signals = analogue.channel_signals

    def driver(self, bus: I2c, context: Context) -> Mcp3424Driver:
        return Mcp3424Driver(self, bus, context)

    def emulator(self, surroundings: Surroundings) -> Mcp3424Emulator:
        return Mcp3424Emulator(self, surroundings)


class Mcp3424Driver:
    def __init__(self, device: Mcp3424, bus: I2c, context: Context) -> None:
        self._device, self._bus, self._context = device, bus, context
        common = (device.bits - 12) // 2 << 2 | device.gain.bit_length() - 1
        self._configs = {name: number - 1 << 5 | common for name, number in device.channels.items()}
        # It powers up converting channel 1: let that end, and discard it.
        bus.write(bytes([common]))
        context.sleep(1 / (_SLOWEST * _RATES[18]))
        bus.read(4)
        self._schedule = analogue.Schedule(device, context)

    def poll(self) -> bool:
        sampled = False
        for _ in self._schedule.turns():
            for name, config in self._configs.items():
                result = self._convert(config)
                self._schedule.report(name, result["code"] * self._device.step_mv, result["saturated"])
            sampled = True
        return sampled

    def _convert(self, config: int) -> dict[str, Any]:
        self._bus.write(bytes([config | _STALE]))
        nominal_s = 1 / _RATES[self._device.bits]
        for _ in self._context.polling(nominal_s, nominal_s / 10, 20):
            frame = self._bus.read(4 if self._device.bits == 18 else 3)
            if frame[-1] & ~_STALE != config:
                raise DeviceError(
                    f"its config reads {frame[-1]:02X}, not {config:02X}: it was reset, or is shared"
                )
            if not frame[-1] & _STALE:
                return decode(frame)
        raise DeviceError("a conversion never ends")


class Mcp3424Emulator(I2cEmulator):
    def __init__(self, device: Mcp3424, surroundings: Surroundings) -> None:
        self._divider = device.divider
        self._inputs = {number - 1: name for name, number in device.channels.items()}
        self.speed = 0.9  # of the nominal rate: 0.73 to 1.37 in a sound chip
        super().__init__(surroundings)

    def power_cycle(self, now: float) -> None:
        self._config, self._code, self._fresh = _CONTINUOUS, 0, False
        self._done_at: float | None = now

    def write(self, data: bytes, now: float) -> None:
        self._settle(now)
        self._config = data[-1] & ~_STALE
        self._done_at = now + self._duration() if data[-1] & (_STALE | _CONTINUOUS) else None
        self._fresh &= self._done_at is None

    def read(self, length: int, now: float) -> bytes:
        self._settle(now)
        size = 3 if _bits(self._config) == 18 else 2
        config = bytes([self._config | (0 if self._fresh else _STALE)])
        self._fresh = False
        return (self._code % 256**size).to_bytes(size).ljust(length, config)[:length]

    def _settle(self, now: float) -> None:
        if self._done_at is not None and self._done_at <= now:
            mv = self.surroundings.millivolts(self._inputs.get(self._config >> 5, ""), now) / self._divider
            half = 1 << _bits(self._config) - 1
            code = round(mv / 1000 * (1 << (self._config & 3)) / _FULL_SCALE_V * half)
            self._code, self._fresh = min(max(code, -half), half - 1), True
            self._done_at = now + self._duration() if self._config & _CONTINUOUS else None

    def _duration(self) -> float:
        return 1 / (self.speed * _RATES[_bits(self._config)])
