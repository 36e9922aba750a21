"""What a box must remember besides its records: one JSON file, replaced whole.

A calibration and the routine that made it change in one write, so a power cut leaves both or neither.
"""

import logging
from contextlib import suppress
from pathlib import Path

import msgspec

from vocsense_core.errors import VocsenseError
from vocsense_core.files import write_whole
from vocsense_core.records import Anchor, Routine

FORMAT = 1

_log = logging.getLogger(__name__)


class Deadline(msgspec.Struct, frozen=True):
    """A time that outlasts a restart, on a computer whose wall clock may then be wrong."""

    boot: int
    uptime_s: float
    time_ms: int
    length_s: float


class Sensor(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What routines have found of one quantity's sensor. None leaves the config's constant in force."""

    zero_mv: float | None = None
    mv_per_ppb: float | None = None
    needs: tuple[str, ...] = ()  # "zero" and "span", after a replacement
    serial: str = ""  # from `replace`
    listed: str = ""  # the config's serial number, and its constants, when last seen
    basis: str = ""
    warming: Deadline | None = None
    checked: Anchor | None = None  # when the sensor was last tested with gas
    check_failed: bool = False
    model: str = ""
    earlier_models: tuple[str, ...] = ()  # oldest first; "" is the physical value


class Hold(msgspec.Struct, frozen=True, kw_only=True):
    """Gas has been let in, and is not known to have cleared."""

    ambient_mv: float | None  # the signal before any gas
    applied_ppb: float
    shared: bool  # it flows over every sensor


class State(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    sensors: dict[str, Sensor] = {}
    anchor: Anchor | None = None
    holds: dict[str, Hold] = {}
    maintenance: Deadline | None = None
    # Routines that are not yet in the outbox. One that is under way is here as it would read if cut short.
    unfiled: tuple[Routine, ...] = ()
    commands: dict[str, tuple[bool, str]] = {}  # id: the outcome, for the latest ones


class _Version(msgspec.Struct):
    format: int


def read_state(path: Path) -> State:
    """Raises msgspec.DecodeError for a damaged file."""
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return State()
    found = msgspec.json.decode(data, type=_Version).format
    if found > FORMAT:
        raise VocsenseError(f"{path} has format {found}, newer than this release's {FORMAT}: upgrade.")
    return msgspec.json.decode(data, type=State)


class StateFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._unsaved = False
        self.damaged = False
        try:
            self.current = read_state(path)
        except (msgspec.DecodeError, UnicodeDecodeError):
            self.current, self.damaged = State(), True
            with suppress(OSError):  # a damaged card turns read-only
                path.replace(path.with_suffix(".damaged"))

    def sensor(self, quantity: str) -> Sensor:
        return self.current.sensors.get(quantity, Sensor())

    def with_sensor(self, quantity: str, **changes: object) -> dict[str, Sensor]:
        return self.current.sensors | {quantity: msgspec.structs.replace(self.sensor(quantity), **changes)}

    def save(self, **changes: object) -> None:
        """Nothing changes unless it reaches the disk."""
        state = msgspec.structs.replace(self.current, **changes)
        try:
            write_whole(self._path, msgspec.json.format(msgspec.json.encode(state)) + b"\n")
        except OSError as error:
            raise VocsenseError(f"{self._path} cannot be written: {error.strerror}.") from error
        self.current, self._unsaved = state, False

    def save_or_defer(self, **changes: object) -> None:
        """For what has happened whether or not the disk can take it. With no changes, it tries again."""
        if not changes and not self._unsaved:
            return
        try:
            self.save(**changes)
        except VocsenseError as error:
            if not self._unsaved:
                _log.error("%s", error)
            self.current, self._unsaved = msgspec.structs.replace(self.current, **changes), True
