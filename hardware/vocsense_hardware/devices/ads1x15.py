"""Texas Instruments ADS1115 and ADS1015 converters, single-ended.

With one channel the chip converts continuously and the host's clock sets the cadence, since the chip's own is
good only to 10 %. With several it converts once for each, because in continuous mode the first result after a
change of channel belongs to the old one.
"""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta

from vocsense_core.flags import Flag
from vocsense_hardware import analogue
from vocsense_hardware.buses import DamagedFrame, DeviceError, I2c
from vocsense_hardware.clock import Floats
from vocsense_hardware.device import Context, Decoder, I2cDevice
from vocsense_hardware.emulation import I2cEmulator
from vocsense_hardware.signals import Trace
from vocsense_hardware.surroundings import Surroundings

CONVERSION, CONFIG = 0, 1
_RANGES_V = (6.144, 4.096, 2.048, 1.024, 0.512, 0.256, 0.256, 0.256)
_RATES = {16: (8, 16, 32, 64, 128, 250, 475, 860), 12: (128, 250, 490, 920, 1600, 2400, 3300, 3300)}
_IDLE, _SINGLE_SHOT, _COMPARATOR_OFF = 0x8000, 0x0100, 0x0003
_SLOWEST = 0.9  # of the nominal rate
_SINGLE_SHOT_BUS_S = 0.003  # to start, poll and read, with as much again to spare


def decode_config(word: int, bits: int) -> dict[str, Any]:
    return {
        "os": word >> 15,
        "mux": word >> 12 & 7,
        "fsr_v": _RANGES_V[word >> 9 & 7],
        "single_shot": bool(word & _SINGLE_SHOT),
        "sps": _RATES[bits][word >> 5 & 7],
        "comp_que": word & 3,
    }


def decode(frame: bytes, bits: int) -> dict[str, Any]:
    """A conversion's two bytes, or a register's number and its two bytes."""
    if len(frame) not in (2, 3) or frame[:-2] > b"\3":
        raise DamagedFrame("it takes a conversion's 2 bytes, or a register from 0 to 3 and its 2 bytes")
    register = frame[0] if len(frame) == 3 else CONVERSION
    if register == CONFIG:
        return {"register": register, **decode_config(int.from_bytes(frame[1:]), bits)}
    code, half = int.from_bytes(frame[-2:], signed=True) >> 16 - bits, 1 << bits - 1
    share = code / half
    return {
        "register": register,
        "code": code,
        "of_full_scale": share,
        "saturated": code in (-half, half - 1),
    }


class Ads1115(I2cDevice, frozen=True, kw_only=True, tag="ads1115"):
    bits: ClassVar[int] = 16
    addresses = range(0x48, 0x4C)
    decoders: ClassVar[Mapping[str, Decoder]] = {"ads1115": lambda frame: decode(frame, 16)}

    address: int = 0x48
    channels: dict[str, int]
    period_s: Annotated[float, Meta(ge=0.1, le=60)] = 1.0
    rate_hz: analogue.Rate | None = None
    range_v: float = 4.096
    supply_v: Annotated[float, Meta(ge=2, le=5.5)] = 3.3
    divider: analogue.Divider = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.range_v not in _RANGES_V:
            raise ValueError(f"range_v is one of {', '.join(map(str, _RANGES_V[:6]))}")
        analogue.check_channels(self, range(4))

    @property
    def ceiling_hz(self) -> float:
        return min(self.rate_at(_RATES[self.bits][-1]), 500)  # a quarter of the bus

    @property
    def step_mv(self) -> float:
        return 1000 * self.range_v * self.divider / 2 ** (self.bits - 1)

    def rate_at(self, conversions_hz: float) -> float:
        """The samples a second of every channel that a data rate allows."""
        if len(self.channels) == 1:
            return _SLOWEST * conversions_hz
        return 1 / (len(self.channels) * (1 / (_SLOWEST * conversions_hz) + _SINGLE_SHOT_BUS_S))

    signals = analogue.channel_signals

    def driver(self, bus: I2c, context: Context) -> Ads1x15Driver:
        return Ads1x15Driver(self, bus, context)

    def emulator(self, surroundings: Surroundings) -> Ads1x15Emulator:
        return Ads1x15Emulator(self, surroundings)


class Ads1015(Ads1115, frozen=True, kw_only=True, tag="ads1015"):
    bits = 12
    decoders: ClassVar[Mapping[str, Decoder]] = {"ads1015": lambda frame: decode(frame, 12)}


class Ads1x15Driver:
    def __init__(self, device: Ads1115, bus: I2c, context: Context) -> None:
        self._bus, self._context = bus, context
        # The slowest conversion that keeps up averages away the most noise.
        rates, wanted = _RATES[device.bits], analogue.sampling_rate(device)
        data_rate = next(index for index, rate in enumerate(rates) if device.rate_at(rate) >= wanted)
        self._conversion_s = 1 / rates[data_rate]
        common = _RANGES_V.index(device.range_v) << 9 | data_rate << 5 | _COMPARATOR_OFF
        self._configs = {name: (4 + number) << 12 | common for name, number in device.channels.items()}
        self._mv_per_word = 1000 * device.range_v * device.divider / 32768
        # An input stops at the supply, which can be well short of the top code.
        self._top_word = min(
            0x8000 - (1 << 16 - device.bits), 0.98 * 32768 * device.supply_v / device.range_v
        )
        self._stop_converting(rates[0])
        if len(self._configs) == 1:
            self._configure(*self._configs.values())
            context.sleep(self._conversion_s / _SLOWEST + 0.001)
        self._schedule = analogue.Schedule(device, context)

    def poll(self) -> bool:
        return self._sample_continuously() if len(self._configs) == 1 else self._sample_in_turn()

    def _sample_continuously(self) -> bool:
        [(name, config)] = self._configs.items()
        times, data = self._bus.sample_register(CONVERSION, 2, self._schedule.due(), self._schedule.slack_s)
        # After a dip in the supply the chip is idle and gives zeros, so the period stands only if it is not.
        self._read_config(config)
        words = np.frombuffer(data, ">i2")
        flags = (words >= self._top_word) * np.uint32(Flag.SATURATED)
        self._context.samples.extend(name, Trace(times, words * self._mv_per_word, flags))
        return len(times) > 0

    def _sample_in_turn(self) -> bool:
        sampled = False
        for _ in self._schedule.turns():
            for name, config in self._configs.items():
                self._configure(config | _IDLE | _SINGLE_SHOT)
                self._wait_until_idle(config | _SINGLE_SHOT, self._conversion_s / _SLOWEST + 0.0001)
                word = int.from_bytes(self._bus.read_register(CONVERSION, 2), signed=True)
                self._schedule.report(name, word * self._mv_per_word, word >= self._top_word)
            sampled = True
        return sampled

    def _stop_converting(self, slowest_hz: float) -> None:
        """An earlier program may have left a conversion running, on any channel and at any rate."""
        config = next(iter(self._configs.values())) | _SINGLE_SHOT
        self._configure(config)
        self._wait_until_idle(config, 0, 0.1 / slowest_hz)

    def _wait_until_idle(self, config: int, first_s: float, then_s: float = 0.001) -> None:
        if not any(self._read_config(config) & _IDLE for _ in self._context.polling(first_s, then_s, 20)):
            raise DeviceError("a conversion never ends")

    def _configure(self, config: int) -> None:
        self._bus.write(bytes([CONFIG]) + config.to_bytes(2))

    def _read_config(self, expected: int) -> int:
        found = int.from_bytes(self._bus.read_register(CONFIG, 2))
        if found & ~_IDLE != expected:
            raise DeviceError(f"its config reads {found:04X}, not {expected:04X}: it was reset, or is shared")
        return found


class Ads1x15Emulator(I2cEmulator):
    def __init__(self, device: Ads1115, surroundings: Surroundings) -> None:
        self._device = device
        self._inputs = {4 + number: name for name, number in device.channels.items()}
        self.speed = 0.95  # of the nominal rate: 0.9 to 1.1 in a sound chip
        super().__init__(surroundings)

    def power_cycle(self, now: float) -> None:
        self._registers = [0, 0x0583, 0x8000, 0x7FFF]
        self._pointer = CONVERSION
        self._converting: int | None = None  # the config under which the running conversion began
        self._done_at = 0.0

    def write(self, data: bytes, now: float) -> None:
        self._settle(now)
        self._pointer = data[0] & 3
        if len(data) < 3 or self._pointer == CONVERSION:
            return
        word = int.from_bytes(data[1:3])
        self._registers[self._pointer] = word & ~_IDLE if self._pointer == CONFIG else word
        if self._pointer == CONFIG and self._converting is None and (word & _IDLE or not word & _SINGLE_SHOT):
            self._converting, self._done_at = word & ~_IDLE, now + 25e-6 + self._duration(word)

    def read(self, length: int, now: float) -> bytes:
        self._settle(now)
        idle = _IDLE if self._pointer == CONFIG and self._converting is None else 0
        return (self._registers[self._pointer] & 0xFFFF | idle).to_bytes(2)[:length].ljust(length, b"\xff")

    def read_at(self, length: int, times: Floats) -> bytes:
        self._settle(float(times[0]))
        config = self._registers[CONFIG]
        if self._pointer != CONVERSION or self._converting != config or config & _SINGLE_SHOT or length != 2:
            return super().read_at(length, times)
        duration = self._duration(config)
        ended = self._done_at + np.floor((times - self._done_at) / duration) * duration
        mv = self.surroundings.waveform(self._inputs.get(config >> 12, ""), ended)
        low, high, step = self._scale(config)
        words = (
            np.rint(np.minimum(np.maximum(mv, low), high) / step).astype(np.int16) << 16 - self._device.bits
        )
        if len(times) > 1 and times[1] - times[0] < duration:  # a read between conversions repeats the last
            words = words[np.searchsorted(ended, ended)]
        self._registers[CONVERSION], self._done_at = int(words[-1]), float(ended[-1]) + duration
        return words.astype(">i2").tobytes()

    def _settle(self, now: float) -> None:
        while self._converting is not None and self._done_at <= now:
            config = self._registers[CONFIG]
            if self._converting == config and not config & _SINGLE_SHOT:
                self._done_at += math.floor((now - self._done_at) / self._duration(config)) * self._duration(
                    config
                )
            mv = self.surroundings.millivolts(self._inputs.get(self._converting >> 12, ""), self._done_at)
            low, high, step = self._scale(self._converting)
            self._registers[CONVERSION] = round(min(max(mv, low), high) / step) << 16 - self._device.bits
            self._converting = None if config & _SINGLE_SHOT else config
            self._done_at += self._duration(config)

    def _duration(self, config: int) -> float:
        return 1 / (self.speed * _RATES[self._device.bits][config >> 5 & 7])

    def _scale(self, config: int) -> tuple[float, float, float]:
        """The lowest and highest input and one step, in mV before the divider."""
        device = self._device
        full = 1000 * _RANGES_V[config >> 9 & 7] * device.divider
        step = full / 2 ** (device.bits - 1)
        return max(-full, -300.0), min(full - step, 1000 * device.supply_v * device.divider), step
