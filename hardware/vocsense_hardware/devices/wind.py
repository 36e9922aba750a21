"""A Modbus wind sensor. Register maps differ by product: the defaults are the DFRobot SEN0658's."""

from typing import Annotated, Literal

from msgspec import Meta

from vocsense_core.possible import possible
from vocsense_hardware.buses import Port
from vocsense_hardware.device import Context
from vocsense_hardware.modbus import Master, ModbusDevice, Slave
from vocsense_hardware.surroundings import Surroundings

Register = Annotated[int, Meta(ge=0, le=0xFFFF)]
Scale = Annotated[float, Meta(gt=0, le=100)]


class ModbusWind(ModbusDevice, frozen=True, kw_only=True, tag="modbus_wind"):
    """A separate anemometer and vane are two devices, each omitting what the other gives."""

    measures = ("wind_speed", "wind_direction")

    baud: Annotated[int, Meta(ge=1200, le=256_000)] = 4800
    function: Literal[3, 4] = 3
    speed_register: Register = 0x01F4
    speed_scale: Scale  # m/s for each count; it has no default, as sources differ by ten times on one product
    direction_register: Register = 0x01F7
    direction_scale: Scale = 1.0
    north_offset: Annotated[float, Meta(ge=-360, le=360)] = 0.0  # the true bearing of the north mark

    @property
    def registers(self) -> dict[str, int]:
        both = {"wind_speed": self.speed_register, "wind_direction": self.direction_register}
        return {name: register for name, register in both.items() if name not in self.omit}

    def __post_init__(self) -> None:
        if len(set(self.registers.values())) != len(self.registers) or not self.registers:
            raise ValueError(
                f"{self.label} needs a register of its own for speed, for direction, or for each"
            )

    def driver(self, bus: Port, context: Context) -> WindDriver:
        return WindDriver(self, bus, context)

    def emulator(self, surroundings: Surroundings) -> WindEmulator:
        return WindEmulator(self, surroundings)


class WindDriver:
    def __init__(self, device: ModbusWind, port: Port, context: Context) -> None:
        self._device, self._context = device, context
        self._master = Master(device, port, context)
        # Neighbours are read in one request: two alike could each be given the other's late reply.
        low, high = min(device.registers.values()), max(device.registers.values())
        self._blocks = (
            [range(low, high + 1)] if high - low < 16 else [range(low, low + 1), range(high, high + 1)]
        )

    def poll(self) -> bool:
        device, counts = self._device, dict[int, int]()
        for block in self._blocks:
            counts.update(
                zip(block, self._master.read(device.function, block.start, len(block)), strict=True)
            )
        values = {}
        if "wind_speed" in device.registers:
            values["wind_speed"] = counts[device.speed_register] * device.speed_scale
        if "wind_direction" in device.registers:
            bearing = counts[device.direction_register] * device.direction_scale
            sound = possible("wind_direction", bearing)  # wrapping would make any count look like a bearing
            values["wind_direction"] = (bearing + device.north_offset) % 360 if sound else bearing
        self._context.report(values)
        return True


class WindEmulator(Slave):
    """Mounted as its settings say, with its mark off north by `north_offset`."""

    def __init__(self, device: ModbusWind, surroundings: Surroundings) -> None:
        self._device = device
        super().__init__(device, surroundings)

    def registers(self, function: int, now: float) -> dict[int, int]:
        device, air = self._device, self.surroundings.air(now)
        counts = {
            "wind_speed": round(air["wind_speed"] / device.speed_scale),
            "wind_direction": round(
                (air["wind_direction"] - device.north_offset) % 360 / device.direction_scale
            ),
        }
        first = min(device.registers.values())
        table = dict.fromkeys(range(first, first + 16), 0)
        table |= {register: counts[name] for name, register in device.registers.items()}
        return table if function == device.function else {}
