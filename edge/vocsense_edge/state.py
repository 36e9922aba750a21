"""`state.json`: calibrations, installed models and work in progress. The structs here are its format.

The file is replaced whole, so after a power cut it has both a calibration and its routine, or neither.
"""

import logging
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import field

from vocsense_core.errors import VocsenseError
from vocsense_core.files import write_whole
from vocsense_core.formats import decode_stored
from vocsense_core.records import Anchor, Routine

FORMAT = 1

_log = logging.getLogger(__name__)


class Deadline(msgspec.Struct, frozen=True):
    """A time that outlasts a restart, on a computer whose wall clock may then be wrong."""

    boot: int = field(name="boot")
    uptime_s: float = field(name="uptime_s")
    time_ms: int = field(name="time_ms")
    length_s: float = field(name="length_s")


class Sensor(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What routines have found of one quantity's sensor. None leaves the config's constant in force."""

    zero_mv: float | None = field(name="zero_mv", default=None)
    mv_per_ppb: float | None = field(name="mv_per_ppb", default=None)
    needs: tuple[str, ...] = field(name="needs", default=())  # "zero" and "span", after a new part
    zeroed_by: str = field(name="zeroed_by", default="")  # id of the last zero routine or replacement
    serial: str = field(name="serial", default="")  # from `replace`
    listed: str = field(name="listed", default="")  # the config's serial number when last seen
    basis: str = field(name="basis", default="")  # and its constants
    warming: Deadline | None = field(name="warming", default=None)
    checked: Anchor | None = field(name="checked", default=None)  # the last test with gas
    check_failed: bool = field(name="check_failed", default=False)
    model: str = field(name="model", default="")
    # Oldest first; "" is the physical value.
    earlier_models: tuple[str, ...] = field(name="earlier_models", default=())


class Hold(msgspec.Struct, frozen=True, kw_only=True):
    """Gas has been let in, and is not known to have cleared."""

    ambient_mv: float | None = field(name="ambient_mv")  # the signal before any gas
    applied_ppb: float = field(name="applied_ppb")
    shared: bool = field(name="shared")  # it flows over every sensor


class State(msgspec.Struct, frozen=True, kw_only=True):
    format: int = field(name="format", default=FORMAT)
    sensors: dict[str, Sensor] = field(name="sensors", default_factory=dict)
    anchor: Anchor | None = field(name="anchor", default=None)
    holds: dict[str, Hold] = field(name="holds", default_factory=dict)
    maintenance: Deadline | None = field(name="maintenance", default=None)
    # Routines that are not yet in the outbox. One that is under way is stored as "aborted".
    unfiled: tuple[Routine, ...] = field(name="unfiled", default=())
    # The outcomes of the gateway's latest commands, by id.
    commands: dict[str, tuple[bool, str]] = field(name="commands", default_factory=dict)


def read_state(path: Path) -> State:
    """Raises msgspec.DecodeError for a damaged file."""
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return State()
    return decode_stored(msgspec.json.decode, data, State, FORMAT, path)


class StateFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._unsaved = False
        self.damaged = False
        try:
            self.current = read_state(path)
        except msgspec.DecodeError, UnicodeDecodeError:
            self.current, self.damaged = State(), True
            with suppress(OSError):  # a damaged card turns read-only
                path.replace(path.with_suffix(".damaged"))

    def sensor(self, quantity: str) -> Sensor:
        return self.current.sensors.get(quantity, Sensor())

    def with_sensor(self, quantity: str, **changes: object) -> dict[str, Sensor]:
        return self.current.sensors | {quantity: msgspec.structs.replace(self.sensor(quantity), **changes)}

    def save(self, **changes: object) -> None:
        """Write the changes, or raise and change nothing."""
        state = msgspec.structs.replace(self.current, **changes)
        try:
            write_whole(self._path, msgspec.json.format(msgspec.json.encode(state)) + b"\n")
        except OSError as error:
            raise VocsenseError(f"{self._path} cannot be written: {error.strerror}.") from error
        self.current, self._unsaved = state, False

    def save_or_defer(self, **changes: object) -> None:
        """Keep the changes in memory even if the write fails. With no changes, retry a failed write."""
        if not changes and not self._unsaved:
            return
        try:
            self.save(**changes)
        except VocsenseError as error:
            if not self._unsaved:
                _log.error("%s", error)
            self.current, self._unsaved = msgspec.structs.replace(self.current, **changes), True
