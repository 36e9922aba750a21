"""`box.toml`: what is fitted, where the broker is, and the limits of the routines."""

import math
from typing import Annotated

import msgspec
from msgspec import Meta

from vocsense_core.electrochemical import Cell
from vocsense_core.errors import VocsenseError
from vocsense_core.mqtt import is_loopback
from vocsense_core.pid import Pid
from vocsense_core.settings import Settings, read_settings
from vocsense_core.times import DAY_S, HOUR_S
from vocsense_core.topics import check_box_name
from vocsense_core.units import MV
from vocsense_core.zero import SPAN_LIMIT_PERCENT, ZERO_LIMIT_PPB
from vocsense_edge.folder import BoxFolder
from vocsense_hardware.analogue import PID
from vocsense_hardware.registry import AnyDevice, check_devices

FORMAT = 1
MOST_SAMPLES = 60_000  # in a window

Percent = Annotated[float, Meta(gt=0, le=100)]
Seconds = Annotated[float, Meta(ge=1, le=HOUR_S)]


class Uplink(Settings, frozen=True, kw_only=True):
    host: Annotated[str, Meta(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Meta(ge=1, le=65535)] = 1883
    tls: bool = False
    allow_plain_text: bool = False
    metered: bool = False
    batch_minutes: Annotated[float, Meta(gt=0, le=60)] = 5.0
    alarm_levels: dict[str, Annotated[float, Meta(ge=0)]] = msgspec.field(default_factory=dict)
    outbox_mb: Annotated[float, Meta(ge=1, le=1e6)] = 1000.0

    def __post_init__(self) -> None:
        if not (self.tls or self.allow_plain_text or is_loopback(self.host)):
            raise ValueError(
                f"{self.host} is another machine and there is no TLS: "
                "enrol the box with a certificate, or set allow_plain_text = true"
            )
        if self.metered and not self.alarm_levels:
            raise ValueError(
                "a metered box needs alarm_levels, such as { voc = 200 }, to send a leak at once"
            )


class Routines(Settings, frozen=True, kw_only=True):
    """The defaults follow the US EPA's procedure for SPod fenceline sensors."""

    zero_limit_ppb: Annotated[float, Meta(gt=0, le=1e6)] = ZERO_LIMIT_PPB
    span_limit_percent: Percent = SPAN_LIMIT_PERCENT
    check_limit_percent: Percent = 30.0
    check_days: Annotated[float, Meta(gt=0, le=3660)] | None = None  # each sensor has its own default
    stable_s: Annotated[float, Meta(ge=3, le=HOUR_S)] | None = None  # a minute, or more for a slow sensor
    patience_s: Seconds = 900.0
    clear_s: Seconds = 60.0
    longest_clearing_s: Annotated[float, Meta(ge=1, le=DAY_S)] = 1800.0
    shared_manifold: bool = False


class BoxConfig(Settings, frozen=True, kw_only=True):
    format: int = FORMAT
    box: str
    simulated: bool = False
    period_s: Annotated[int, Meta(ge=1, le=300)] = 10
    window_s: Annotated[int, Meta(ge=1, le=600)] = 60
    trust_clock: bool = False
    uplink: Uplink = Uplink()
    routines: Routines = Routines()
    pid: Pid | None = None
    cells: dict[str, Cell] = msgspec.field(default_factory=dict)
    device: tuple[AnyDevice, ...] = ()

    def __post_init__(self) -> None:
        try:
            check_box_name(self.box)
        except VocsenseError as error:
            raise ValueError(str(error).rstrip(".")) from error
        if HOUR_S % self.period_s:
            raise ValueError("period_s must divide an hour")
        signals = check_devices(self.device)
        if (self.pid is None) == (PID in signals):
            raise ValueError(f"a [pid] section and a channel called {PID} go together, and one is missing")
        quantities = [name for name, signal in signals.items() if signal.unit != MV]
        if self.pid is not None:
            quantities.append("voc")
            self._check_window(signals[PID].rate_hz)
        for key, cell in self.cells.items():
            expected = "ox" if cell.quantity == "o3" else cell.quantity
            if key != expected:
                raise ValueError(f"a {cell.model} belongs in [cells.{expected}], not [cells.{key}]")
            if not {f"{key}_we", f"{key}_ae"} <= signals.keys():
                raise ValueError(f"[cells.{key}] needs channels called {key}_we and {key}_ae")
            quantities.append(cell.quantity)
        if not quantities:
            raise ValueError("the box measures nothing: add a [[device]]")
        for name in (name for name in quantities if quantities.count(name) > 1):
            raise ValueError(f'two sensors give {name}: add omit = ["{name}"] to the digital one')
        if "ox" in self.cells and "no2" not in quantities:
            raise ValueError("an OX cell sees NO2 as well as O3, so the box needs an NO2 sensor too")
        for name in self.uplink.alarm_levels.keys() - quantities:
            raise ValueError(f"alarm_levels names {name}, and this box measures {', '.join(quantities)}")

    def _check_window(self, rate_hz: float) -> None:
        if self.window_s % self.period_s:
            raise ValueError("window_s must be a whole number of periods")
        if not 4 <= math.floor(self.window_s * rate_hz) <= MOST_SAMPLES:
            raise ValueError(f"window_s at {rate_hz:g} Hz must give from 4 to {MOST_SAMPLES} samples")


def load_config(folder: BoxFolder) -> BoxConfig:
    if not folder.config.exists():
        raise VocsenseError(folder.no_box)
    return read_settings(folder.config, BoxConfig, newest_format=FORMAT)
