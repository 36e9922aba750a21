"""What a device implements: a settings class, which also gives its driver, emulator and decoders.

A driver's constructor sets the device up, and `poll` takes one period's samples. Either raises DeviceError
to have the driver thrown away and a new one made. Drivers wait only through the clock and bus they are given.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Protocol

from msgspec import Meta

from vocsense_core.settings import Settings
from vocsense_hardware.buses import Buses, I2c, Port, i2c_path
from vocsense_hardware.clock import Clock
from vocsense_hardware.signals import Collector, Signal, measured_unit

if TYPE_CHECKING:
    from vocsense_hardware.emulation import Emulator
    from vocsense_hardware.surroundings import Surroundings

Decoder = Callable[[bytes], dict[str, Any]]


class Driver(Protocol):
    def poll(self) -> bool:
        """Take this period's samples. False if the device had nothing new."""


@dataclass(frozen=True, slots=True)
class Context:
    """A driver's clock, and the collector for its samples."""

    clock: Clock
    samples: Collector

    def sleep(self, seconds: float) -> None:
        self.clock.sleep_until(self.clock.now() + seconds)

    def report(self, values: dict[str, float], flags: int = 0) -> None:
        self.samples.add(self.clock.now(), values, flags)

    def polling(self, first_s: float, then_s: float, tries: int) -> Iterator[None]:
        """Sleeps before each of `tries` polls of a chip. They are counted, as a busy host can sleep late."""
        for turn in range(tries):
            self.sleep(then_s if turn else first_s)
            yield


class Device(Settings, frozen=True, kw_only=True, tag_field="type"):
    """One `[[device]]` table."""

    measures: ClassVar[tuple[str, ...]] = ()
    decoders: ClassVar[Mapping[str, Decoder]] = {}  # by the name that `vocsense edge decode` takes

    name: str = ""  # the type, unless given
    period_s: Annotated[float, Meta(ge=0.1, le=60)] = 2.0
    omit: tuple[str, ...] = ()  # quantities to leave to another device

    @property
    def label(self) -> str:
        return self.name or str(self.__struct_config__.tag)

    @property
    def path(self) -> str:
        """The bus's file under /dev."""
        raise NotImplementedError

    @property
    def line(self) -> str:
        """Devices on one line have to take turns, so they share a thread."""
        raise NotImplementedError

    def signals(self) -> list[Signal]:
        return [Signal(name, measured_unit(name), 1 / self.period_s, self.label) for name in self.measures]

    def open(self, buses: Buses, clock: Clock) -> I2c | Port:
        raise NotImplementedError

    def driver(self, bus: Any, context: Context) -> Driver:
        raise NotImplementedError

    def emulator(self, surroundings: Surroundings) -> Emulator:
        raise NotImplementedError


class I2cDevice(Device, frozen=True, kw_only=True):
    addresses: ClassVar[range]

    bus: Annotated[int, Meta(ge=0)] = 1
    address: int

    def __post_init__(self) -> None:
        if self.address not in self.addresses:
            first, last = self.addresses[0], self.addresses[-1]
            raise ValueError(f"the address of {self.label} is {first:#x} to {last:#x}, not {self.address:#x}")

    @property
    def path(self) -> str:
        return i2c_path(self.bus)

    @property
    def line(self) -> str:
        return f"{self.path} address {self.address:#x}"  # the kernel keeps transactions apart

    def open(self, buses: Buses, clock: Clock) -> I2c:
        return buses.open_i2c(self.bus, self.address, clock)


class SerialDevice(Device, frozen=True, kw_only=True):
    port: Annotated[str, Meta(min_length=1)]
    baud: Annotated[int, Meta(ge=1200, le=256_000)] = 9600

    @property
    def path(self) -> str:
        return self.port

    @property
    def line(self) -> str:
        return self.port

    def open(self, buses: Buses, clock: Clock) -> Port:
        return buses.open_port(self.port, self.baud, clock)
