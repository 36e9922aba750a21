"""A box's devices as emulators, behind buses that the real drivers use."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from vocsense_core.electrochemical import Cell
from vocsense_core.pid import Pid
from vocsense_hardware.buses import I2c, Port
from vocsense_hardware.clock import Clock
from vocsense_hardware.device import Device, I2cDevice, SerialDevice
from vocsense_hardware.emulation import I2cEmulator, SerialEmulator, SimulatedI2c, SimulatedPort
from vocsense_hardware.surroundings import Air, OverriddenAir, Surroundings, default_air


class Rig:
    """The simulated sensors have the constants of `pid` and `cells`, until the air says that they have worn.

    `overrides` is a TOML file that need not exist, whose values replace the air's while it does.
    """

    def __init__(
        self,
        devices: Sequence[Device],
        pid: Pid | None = None,
        cells: Mapping[str, Cell] | None = None,
        air: Air | None = None,
        *,
        seed: int = 0,
        step_s: float = 1.0,
        overrides: Path | None = None,
    ) -> None:
        air = air or default_air
        air = OverriddenAir(air, overrides) if overrides else air
        self.surroundings = Surroundings(air, pid, cells or {}, seed, step_s)
        self.emulators = {device.label: device.emulator(self.surroundings) for device in devices}
        self._chips: dict[tuple[int, int], I2cEmulator] = {}
        self._ports: dict[str, list[SerialEmulator]] = {}
        for device, emulator in zip(devices, self.emulators.values(), strict=True):
            if isinstance(device, I2cDevice) and isinstance(emulator, I2cEmulator):
                self._chips[device.bus, device.address] = emulator
            elif isinstance(device, SerialDevice) and isinstance(emulator, SerialEmulator):
                emulator.baud = device.baud
                self._ports.setdefault(device.port, []).append(emulator)

    def open_i2c(self, bus: int, address: int, clock: Clock) -> I2c:
        return SimulatedI2c(self._chips[bus, address], address, clock)

    def open_port(self, name: str, baud: int, clock: Clock) -> Port:
        return SimulatedPort(self._ports[name], name, clock)
