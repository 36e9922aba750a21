"""The Waveshare Modbus RTU Analog Input 8CH, which puts an analogue sensor at the end of an RS-485 cable."""

from typing import Annotated

from msgspec import Meta

from vocsense_hardware import analogue
from vocsense_hardware.buses import DamagedFrame, DeviceError, Port
from vocsense_hardware.device import Context
from vocsense_hardware.modbus import READ_HOLDING, READ_INPUT, Master, ModbusDevice, Slave, silence_s
from vocsense_hardware.surroundings import Surroundings

_MODES, _VOLTAGE, _CURRENT = 0x1000, 0, 2
_INPUTS = range(1, 9)  # as printed on the module
_LATENCY_S = 0.025  # the module's own, and a USB adapter's
_CHECK_EVERY_S = 60.0


class WaveshareAi8(ModbusDevice, frozen=True, kw_only=True, tag="waveshare_ai8"):
    channels: dict[str, int]
    period_s: Annotated[float, Meta(ge=0.1, le=60)] = 1.0
    rate_hz: analogue.Rate | None = None
    range_v: float = 5.0  # 10 for model (B)
    divider: analogue.Divider = 1.0

    def __post_init__(self) -> None:
        if self.range_v not in (5, 10):
            raise ValueError("range_v is 5, or 10 for model (B)")
        analogue.check_channels(self, _INPUTS)

    @property
    def block(self) -> range:
        """The registers that one request reads."""
        return range(min(self.channels.values()) - 1, max(self.channels.values()))

    @property
    def ceiling_hz(self) -> float:
        wire_s = (8 + 5 + 2 * len(self.block)) * 10 / self.baud
        return 1 / (wire_s + 2 * silence_s(self.baud) + _LATENCY_S)

    @property
    def step_mv(self) -> float:
        return 1000 * self.range_v * self.divider / 4096

    signals = analogue.channel_signals

    def driver(self, bus: Port, context: Context) -> WaveshareDriver:
        return WaveshareDriver(self, bus, context)

    def emulator(self, surroundings: Surroundings) -> WaveshareEmulator:
        return WaveshareEmulator(self, surroundings)


class WaveshareDriver:
    def __init__(self, device: WaveshareAi8, port: Port, context: Context) -> None:
        self._device, self._clock = device, context.clock
        self._master = Master(device, port, context)
        for number in self._in_current_mode():  # as it ships; the setting is in flash, so it is written once
            self._master.write(_MODES + number - 1, [_VOLTAGE])
        self._check_modes()
        self._schedule = analogue.Schedule(device, context)

    def poll(self) -> bool:
        device, block, sampled = self._device, self._device.block, False
        if self._clock.now() > self._checked_at + _CHECK_EVERY_S:
            self._check_modes()
        for _ in self._schedule.turns():
            registers = self._master.read(READ_INPUT, block.start, len(block))
            for name, number in device.channels.items():
                mv = registers[number - 1 - block.start]
                if mv > 1100 * device.range_v:
                    raise DamagedFrame(f"input {number} reads {mv} mV, beyond the module's range_v")
                self._schedule.report(name, mv * device.divider, mv >= 998 * device.range_v)
            sampled = True
        return sampled

    def _in_current_mode(self) -> list[int]:
        modes = self._master.read(READ_HOLDING, _MODES, len(_INPUTS))
        return [number for number in self._device.channels.values() if modes[number - 1] != _VOLTAGE]

    def _check_modes(self) -> None:
        if wrong := self._in_current_mode():
            raise DeviceError(f"input {wrong[0]} is not in voltage mode")
        self._checked_at = self._clock.now()


class WaveshareEmulator(Slave):
    def __init__(self, device: WaveshareAi8, surroundings: Surroundings) -> None:
        self._device = device
        self.modes = {_MODES + number - 1: _CURRENT for number in _INPUTS}
        self.jumper_fitted = False  # 249 Ω across the input, against a PID's 6.3 kΩ
        super().__init__(device, surroundings)

    def registers(self, function: int, now: float) -> dict[int, int]:
        if function == READ_HOLDING:
            return self.modes
        device, values = self._device, dict.fromkeys(range(len(_INPUTS)), 0)
        for name, number in device.channels.items():
            mv = self.surroundings.millivolts(name, now) * (249 / 6549 if self.jumper_fitted else 1)
            code = min(max(round(mv / device.step_mv), 0), 4095)
            full_scale = 1000 * device.range_v if self.modes[_MODES + number - 1] == _VOLTAGE else 20_000
            values[number - 1] = round(code * full_scale / 4096)
        return values

    def store(self, register: int, value: int) -> None:
        if register not in self.modes:
            raise KeyError(register)
        self.modes[register] = value
