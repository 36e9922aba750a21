"""SPEC Sensors DGS gas modules. Only a carriage return is ever sent: letters change the calibration."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from msgspec import Meta

from vocsense_core.flags import Flag
from vocsense_core.times import DAY_S, HOUR_S
from vocsense_hardware.buses import DamagedFrame, DeviceError, Port
from vocsense_hardware.device import Context, Decoder, SerialDevice
from vocsense_hardware.emulation import SerialEmulator
from vocsense_hardware.signals import Signal
from vocsense_hardware.streaming import FrameStream, StreamPeriod
from vocsense_hardware.surroundings import Surroundings

# The line has no checksum, so its form is held to strictly.
_LINE = re.compile(
    rb"(\d{12}), (-?\d{1,7}), (-?\d{1,5}), (-?\d{1,5})(?:, \d{1,8}){3}((?:, \d{1,5}){4})?[\r\n]*"
)
_LONGEST_LINE = 120


def decode(frame: bytes) -> dict[str, Any]:
    """A line of 11 fields, or a relative's 7, whose temperature and humidity may be in hundredths."""
    match = _LINE.fullmatch(frame)
    if match is None:
        raise DamagedFrame("it is not a 12-digit serial number followed by 6 or 10 whole numbers")
    ppb, temperature, humidity = map(int, match.group(2, 3, 4))
    fields = {"serial": match[1].decode(), "ppb": ppb, "temperature_c": temperature, "rh_pct": humidity}
    if not match[5]:
        return {**fields, "fields": 7}
    days, hours, minutes, seconds = map(int, match[5].split(b",")[1:])
    return {**fields, "fields": 11, "uptime_s": days * DAY_S + hours * HOUR_S + minutes * 60 + seconds}


def _extent(data: bytes, start: int) -> int | None:
    end = data.find(b"\n", start, start + _LONGEST_LINE)
    if end >= 0:
        return end + 1 - start
    return _LONGEST_LINE if len(data) - start >= _LONGEST_LINE else None


class SpecDgs(SerialDevice, frozen=True, kw_only=True, tag="spec_dgs"):
    decoders: ClassVar[Mapping[str, Decoder]] = {"dgs": decode}

    gas: Annotated[str, Meta(pattern="^[a-z][a-z0-9]*$")]
    serial: Annotated[str, Meta(pattern=r"^(\d{12})?$")] = ""  # a line does not say which gas it is
    warm_up_s: Annotated[float, Meta(ge=0, le=7 * DAY_S)] = float(HOUR_S)
    period_s: StreamPeriod = 2.0

    def signals(self) -> list[Signal]:
        return [Signal(self.gas, "ppb", 1 / self.period_s, self.label, 1.0)]

    def driver(self, bus: Port, context: Context) -> DgsDriver:
        return DgsDriver(self, bus, context)

    def emulator(self, surroundings: Surroundings) -> DgsEmulator:
        return DgsEmulator(self, surroundings)


class DgsDriver:
    """Each poll collects the line that the last one asked for, so a slow answer holds nothing up."""

    def __init__(self, device: SpecDgs, port: Port, context: Context) -> None:
        self._device, self._port, self._context = device, port, context
        self._lines = FrameStream(port, context, b"", _extent, decode)
        self._started_at = self._asked_at = context.clock.now()

    def poll(self) -> bool:
        device, asked_at = self._device, self._asked_at
        line = self._lines.newest("ppb")
        self._port.write(b"\r")
        self._asked_at = self._context.clock.now()
        if line is None:
            return False
        if device.serial not in ("", line["serial"]):
            raise DeviceError(f"the module on this port is number {line['serial']}, not {device.serial}")
        settled = line.get("uptime_s", asked_at - self._started_at) >= device.warm_up_s
        self._context.samples.add(asked_at, {device.gas: line["ppb"]}, 0 if settled else Flag.WARM_UP)
        return True


class DgsEmulator(SerialEmulator):
    def __init__(self, device: SpecDgs, surroundings: Surroundings) -> None:
        self._gas = device.gas
        self.serial = device.serial or "012345678901"
        self.zero_ppb = 0.0
        super().__init__(surroundings)

    def power_cycle(self, now: float) -> None:
        super().power_cycle(now)
        self._woken_at: float | None = None

    def hear(self, data: bytes, now: float) -> None:
        for character in data.decode("latin-1"):
            if self._woken_at is None:  # the first character only wakes it
                self._woken_at = now
            elif character == "\r":
                self.send(self.stream(now), now + 0.1)
            elif character == "c":
                self.stream_at = now + 1
            elif character == "Z":
                self.zero_ppb = self.surroundings.air(now).get(self._gas, 0.0)

    def stream(self, now: float) -> bytes:
        air = self.surroundings.air(now)
        ppb = round(air.get(self._gas, 0.0) - self.zero_ppb + self.surroundings.rng.gauss(0, 0.5))
        temperature, humidity = air["temperature"], air["humidity"]
        counts = (
            max(32768 + ppb, 0),
            round((temperature + 46.85) * 65536 / 175.72),
            round((humidity + 6) * 65536 / 125),
        )
        up = 0 if self._woken_at is None else int(now - self._woken_at)
        age = (f"{part:02}" for part in (up // DAY_S, up // HOUR_S % 24, up // 60 % 60, up % 60))
        return (
            ", ".join(
                map(str, [self.serial, ppb, round(temperature), round(humidity), *counts, *age])
            ).encode()
            + b"\r\n"
        )
