"""What a box tells the gateway. Every record goes through the outbox and never changes once written.

Records travel as MessagePack arrays, so field order is the format: add fields at the end, with defaults.
Times are UTC milliseconds since 1970.
"""

import hashlib
from typing import Literal

import msgspec

from vocsense_core.gases import ISOBUTYLENE, UNNAMED, Gas, gas_of_mass, listed_gas, parse_gas
from vocsense_core.units import VOC, as_gas

# A key of a layout's `sampling`, which its id covers in every release, and a column of tables.
GAS = "{}_gas"


class _Part(msgspec.Struct, frozen=True, array_like=True):
    pass


class Quantity(_Part, frozen=True):
    name: str
    unit: str
    calibration: str = ""  # id of the zero/span and model behind the value
    sensor: str = ""  # serial number
    molar_mass: float | None = None  # g/mol, where the name does not say which gas it is


class Signal(_Part, frozen=True):
    """Evidence: a raw signal or a window feature. `readings` names the ones with a fixed meaning."""

    name: str
    unit: str


class Layout(_Part, frozen=True, tag=0):
    """Names, units and ids, sent once for all the readings that share them."""

    box: str
    period_s: float
    quantities: tuple[Quantity, ...]
    signals: tuple[Signal, ...] = ()
    simulated: bool = False
    sampling: dict[str, float | str] = {}  # how the PID's window is taken, and under `GAS` its gas

    @property
    def period_ms(self) -> int:
        return round(self.period_s * 1000)

    def unit_of(self, quantity: Quantity) -> str:
        """The quantity's unit, with the gas that it is expressed as where its name does not say."""
        name, mass = quantity.name, quantity.molar_mass
        gas = parse_gas(str(self.sampling.get(GAS.format(name), "")))
        if gas is None and name == VOC:
            gas = gas_of_mass(mass) if mass else ISOBUTYLENE
        elif gas is None and mass:
            gas, listed = Gas(UNNAMED, mass), listed_gas(name)
            gas = None if listed and listed.is_same(gas) else gas
        return as_gas(quantity.unit, gas.label if gas else "")


def layout_id(layout: Layout) -> int:
    """63 bits of the SHA-256 of what the layout says, so that equal layouts share an id everywhere."""
    # Spelt out, so that a field added later cannot change the id of a layout that is already stored.
    words = [layout.box, str(layout.period_ms), str(int(layout.simulated))]
    for quantity in layout.quantities:
        molar_mass = f"{quantity.molar_mass:.3f}" if quantity.molar_mass else ""
        words += [quantity.name, quantity.unit, quantity.calibration, quantity.sensor, molar_mass]
    words += [word for signal in layout.signals for word in (signal.name, signal.unit)]
    words += [f"{k}={v if isinstance(v, str) else f'{v:g}'}" for k, v in sorted(layout.sampling.items())]
    return int.from_bytes(hashlib.sha256("\n".join(words).encode()).digest()[:8]) >> 1


class Reading(_Part, frozen=True, tag=1, gc=False):
    """One period's values. `readings.pack` and `readings.unpack` give `numbers` and `flags` their form."""

    layout: int
    time_ms: int  # start of the period, by the box's clock
    clock_trusted: bool
    boot: int  # 63 bits, new at each boot
    uptime_ms: int  # the same instant on that boot's monotonic clock
    numbers: bytes
    flags: bytes = b""


class Anchor(_Part, frozen=True, tag=2):
    """One instant on both clocks, which dates the boot's readings from before the clock was trusted."""

    boot: int
    uptime_ms: int
    time_ms: int


class Health(_Part, frozen=True, tag=3):
    time_ms: int
    clock_trusted: bool
    software: str
    backlog_hours: float
    disk_free_bytes: int
    failing: dict[str, str] = {}  # device: what is wrong
    checks_due_ms: dict[str, int] = {}  # quantity: when its next check is due
    models: dict[str, str] = {}  # quantity: id of the installed calibrator
    certificate_expires_ms: int | None = None


class GasPoint(_Part, frozen=True):
    """One gas in a routine, in the routine's unit."""

    applied: float
    signal_mv: float
    as_found: float
    as_left: float
    limit: float  # the largest error that passes
    passed: bool
    t90_s: float | None = None


class Routine(_Part, frozen=True, tag=4):
    """A technician's work on one sensor: all that its certificate shows."""

    id: str
    kind: Literal["zero", "span", "check", "multipoint", "capture", "replace", "maintenance"]
    quantity: str
    outcome: Literal["passed", "failed", "refused", "aborted", "done"]
    start_ms: int
    end_ms: int
    clock_trusted: bool
    boot: int
    end_uptime_ms: int
    unit: str = ""
    technician: str = ""
    sensor: str = ""
    cylinder: str = ""
    cylinder_expiry: str = ""  # ISO date
    points: tuple[GasPoint, ...] = ()
    zero_mv: float | None = None  # as left
    sensitivity_mv_per_ppb: float | None = None  # as measured
    calibration: str = ""  # id in force afterwards
    next_due_ms: int | None = None
    note: str = ""  # why it was refused or aborted, or the technician's words


class Gap(_Part, frozen=True, tag=5):
    """Readings that the box knows it has lost."""

    start_ms: int
    end_ms: int
    readings: int
    reason: str


class Event(_Part, frozen=True, tag=6):
    """Anything else worth a line in the box's history, such as a start or a new model."""

    time_ms: int
    kind: str
    text: str


class CommandResult(_Part, frozen=True, tag=7):
    time_ms: int
    command: str  # its id
    succeeded: bool
    text: str


Record = Layout | Reading | Anchor | Health | Routine | Gap | Event | CommandResult
