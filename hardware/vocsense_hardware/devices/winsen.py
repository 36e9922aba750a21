"""Winsen gas modules, in streaming mode: the frames that answer a question do not say their unit."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from vocsense_core.flags import Flag
from vocsense_core.times import DAY_S
from vocsense_hardware.buses import DamagedFrame, DeviceError, Port
from vocsense_hardware.device import Context, Decoder, SerialDevice
from vocsense_hardware.emulation import SerialEmulator
from vocsense_hardware.signals import Signal
from vocsense_hardware.streaming import FrameStream, StreamPeriod
from vocsense_hardware.surroundings import Surroundings

_GAS_CODES = {
    "nh3": 2,
    "h2s": 3,
    "co": 4,
    "hcho": 0x17,
    "o3": 0x2A,
    "so2": 0x2B,
    "no2": 0x2C,
    "hcl": 0x2E,
    "cl2": 0x31,
}
_GASES = {code: gas for gas, code in _GAS_CODES.items()}
_UNITS = {3: "ppm", 4: "ppb"}
_HOST, _SET_MODE, _READ = 0x01, 0x78, 0x86
_MODES = {0x03: "streaming mode", 0x40: "streaming mode", 0x04: "question mode", 0x41: "question mode"}


def framed(*body: int) -> bytes:
    return b"\xff" + bytes(body).ljust(7, b"\0") + bytes([-sum(body) % 256])


def decode(frame: bytes, answer: Literal["ze03", "ze07", "mhz19"] = "ze07") -> dict[str, Any]:
    """`answer` says whose layout a frame that starts FF 86 has."""
    if len(frame) != 9 or frame[0] != 0xFF:
        raise DamagedFrame("a frame has 9 bytes, and starts with FF")
    if sum(frame[1:]) % 256:
        raise DamagedFrame(f"its checksum is {frame[8]:02X} and should be {-sum(frame[1:8]) % 256:02X}")
    first, second, third = (int.from_bytes(frame[start : start + 2]) for start in (2, 4, 6))
    if frame[1] == _HOST and frame[2] in (_READ, _SET_MODE):
        return {"command": "read" if frame[2] == _READ else _MODES.get(frame[3], "unknown mode")}
    if frame[1] == _SET_MODE:
        return {"ack": "mode"}
    if frame[1] == _READ:
        if answer == "ze03":
            return {"gas_code": frame[4], "gas": _GASES.get(frame[4]), "raw": first}
        return {"ug_m3": first, "ppb": third} if answer == "ze07" else {"concentration": first}
    if frame[2] not in _UNITS or frame[3] > 3:
        raise DamagedFrame(f"its unit {frame[2]:02X} or its {frame[3]} decimals are not a Winsen module's")
    scale = 10 ** frame[3]
    head = {"gas_code": frame[1], "gas": _GASES.get(frame[1]), "unit": _UNITS[frame[2]], "decimals": frame[3]}
    return {**head, "concentration": second / scale, "full_scale": third / scale}


def decode_ze03(frame: bytes) -> dict[str, Any]:
    return decode(frame, "ze03")


class Winsen(SerialDevice, frozen=True, kw_only=True, tag="winsen"):
    decoders: ClassVar[Mapping[str, Decoder]] = {
        **dict.fromkeys(["ze07", "ze08", "ze12a", "ze25"], decode),
        "ze03": decode_ze03,
        "mhz19": lambda frame: decode(frame, "mhz19"),
    }

    model: Literal["ze03", "ze07", "ze08", "ze12a", "ze25"]
    gas: str
    ppm_per_count: Annotated[float, Meta(gt=0, le=100)] | None = None
    warm_up_s: Annotated[float, Meta(ge=0, le=7 * DAY_S)] = 180.0
    period_s: StreamPeriod = 2.0

    def __post_init__(self) -> None:
        if self.gas not in _GAS_CODES:
            raise ValueError(f"the gas of a Winsen module is one of {', '.join(_GAS_CODES)}")
        # Sources disagree by up to a hundred times, so no default would be safe.
        if (self.model == "ze03") != (self.ppm_per_count is not None):
            raise ValueError("a ZE03, and no other module, needs ppm_per_count: the resolution on its sheet")

    def signals(self) -> list[Signal]:
        step = 1000 * self.ppm_per_count if self.ppm_per_count else 1.0
        return [Signal(self.gas, "ppb", 1 / self.period_s, self.label, step)]

    def driver(self, bus: Port, context: Context) -> WinsenDriver:
        return WinsenDriver(self, bus, context)

    def emulator(self, surroundings: Surroundings) -> WinsenEmulator:
        return WinsenEmulator(self, surroundings)


class WinsenDriver:
    def __init__(self, device: Winsen, port: Port, context: Context) -> None:
        self._device, self._context = device, context
        port.write(framed(_HOST, _SET_MODE, 0x03 if device.model == "ze03" else 0x40))
        self._frames = FrameStream(
            port, context, b"\xff", lambda data, start: 9, Winsen.decoders[device.model]
        )
        self._settled_at = context.clock.now() + device.warm_up_s

    def poll(self) -> bool:
        device = self._device
        frame = self._frames.newest("gas_code")
        if frame is None:
            return False
        if frame["gas"] not in (device.gas, None):
            raise DeviceError(f"the module measures {frame['gas']}, not {device.gas}")
        flags = Flag.WARM_UP if self._context.clock.now() < self._settled_at else 0
        if "raw" in frame:
            ppb = 1000 * frame["raw"] * device.ppm_per_count
        else:
            ppb = frame["concentration"] * (1000 if frame["unit"] == "ppm" else 1)
            if frame["concentration"] * 10 ** frame["decimals"] >= 0x8000:  # the top bit is a fault flag
                flags |= Flag.FAULT
            elif frame["concentration"] >= frame["full_scale"] > 0:
                flags |= Flag.OVER_RANGE
        self._context.report({device.gas: ppb}, flags)
        return True


class WinsenEmulator(SerialEmulator):
    _FULL_SCALE_PPB = 10_000

    def __init__(self, device: Winsen, surroundings: Surroundings) -> None:
        self._device = device
        self.gas = device.gas
        super().__init__(surroundings)

    def power_cycle(self, now: float) -> None:
        super().power_cycle(now)
        self.stream_at = now + 1

    def hear(self, data: bytes, now: float) -> None:
        try:
            asked = decode(data).get("command")
        except DamagedFrame:
            return
        ze03 = self._device.model == "ze03"
        if asked == "read":
            frame = self.stream(now)
            self.send(frame if ze03 else framed(_READ, 0, 0, 0, 0, *frame[4:6]), now)
        elif asked in _MODES.values() and ze03 == (data[3] < 0x40):
            self.stream_at = now + 1 if asked == "streaming mode" else math.inf
            if ze03:
                self.send(framed(_SET_MODE, 1), now)

    def stream(self, now: float) -> bytes:
        ppb = max(self.surroundings.air(now).get(self.gas, 0.0) + self.surroundings.rng.gauss(0, 0.5), 0)
        code = _GAS_CODES[self.gas]
        if self._device.ppm_per_count:
            return framed(
                _READ, *min(round(ppb / 1000 / self._device.ppm_per_count), 65535).to_bytes(2), code
            )
        value = min(round(ppb), self._FULL_SCALE_PPB)
        return framed(code, 4, 0, *value.to_bytes(2), *self._FULL_SCALE_PPB.to_bytes(2))
