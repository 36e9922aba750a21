"""How commands talk to the running daemon: lines of JSON on a Unix socket in the box's folder.

A gas routine lasts as long as its connection, so Ctrl-C or a dropped SSH session ends it.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import msgspec

from vocsense_core.errors import VocsenseError
from vocsense_core.records import Health, Routine
from vocsense_edge.folder import BoxFolder

_TIMEOUT_S = 60.0  # the daemon answers at once, unless it is loading a model


class _Message(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    pass


class Gas(msgspec.Struct, frozen=True):
    ppb: float
    humidity: float | None = None  # to wait for, in a capture
    windows: int = 0  # to take, in a capture


class Status(_Message, frozen=True, kw_only=True):
    ready_for: tuple[str, str] | None = None  # a routine and its quantity: refused if it could not start


class Request(_Message, frozen=True, kw_only=True):
    """Start a gas routine."""

    kind: Literal["zero", "span", "check", "multipoint", "capture"]
    quantity: str
    gases: tuple[Gas, ...]
    technician: str = ""
    cylinder: str = ""
    expiry: str = ""  # ISO date
    note: str = ""


class Proceed(_Message, frozen=True, kw_only=True):
    """The gas that was asked for is flowing."""


class Replace(_Message, frozen=True, kw_only=True):
    quantity: str
    part: Literal["lamp", "sensor"]
    serial: str = ""
    technician: str = ""
    note: str = ""


class Maintain(_Message, frozen=True, kw_only=True):
    minutes: float  # 0 ends it
    technician: str = ""
    note: str = ""


class Install(_Message, frozen=True, kw_only=True):
    model: bytes
    name: str
    force: bool = False


class Rollback(_Message, frozen=True, kw_only=True):
    quantity: str = ""


class Value(msgspec.Struct, frozen=True):
    quantity: str
    value: float | None
    uncertainty: float | None
    unit: str
    flags: tuple[str, ...]
    model: str = ""
    sensor: str = ""
    gas: str = ""  # that the value is expressed as, where the quantity's name does not say


class Report(_Message, frozen=True, kw_only=True):
    box: str
    simulated: bool
    health: Health
    link: str  # what is wrong with it, if anything
    reading_age_s: float | None
    values: tuple[Value, ...]
    activity: str  # a routine, maintenance or clearing gas
    window: tuple[float, int] | None  # the PID's rate and samples
    response_factor: float


class Prompt(_Message, frozen=True, kw_only=True):
    gas: Gas
    step: int
    steps: int


class Progress(_Message, frozen=True, kw_only=True):
    phase: str
    elapsed_s: float
    ppb: float  # by the calibration in force


class Captured(_Message, frozen=True, kw_only=True):
    samples: bytes  # little-endian float32
    facts: dict[str, float]  # the other fields of `capture.Window`


class Finished(_Message, frozen=True, kw_only=True):
    routine: Routine


class Done(_Message, frozen=True, kw_only=True):
    text: str


class Refusal(_Message, frozen=True, kw_only=True):
    text: str


Command = Status | Request | Proceed | Replace | Maintain | Install | Rollback
Update = Prompt | Progress | Captured | Finished
Reply = Report | Done | Refusal | Update


def encode(message: Command | Reply) -> bytes:
    return msgspec.json.encode(message) + b"\n"


@contextmanager
def socket_address(folder: BoxFolder) -> Iterator[str]:
    """A short name for the socket, whose own may be over the kernel's 107 bytes."""
    descriptor = os.open(folder.path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{folder.socket.name}"
    finally:
        os.close(descriptor)


class Connection:
    def __init__(self, folder: BoxFolder) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(_TIMEOUT_S)
        self._lines = self._socket.makefile("rb")
        try:
            with socket_address(folder) as address:
                self._socket.connect(address)
        except OSError as error:
            self.close()
            if isinstance(error, PermissionError):
                cause = f"This user may not use {folder.path}: run the command with sudo."
            elif folder.config.exists():
                cause = (
                    f"The box in {folder.path} is not running: "
                    "start it with `sudo systemctl start vocsense-edge` or `vocsense edge run`."
                )
            else:
                cause = folder.no_box
            raise VocsenseError(cause) from error

    def send(self, command: Command) -> None:
        try:
            self._socket.sendall(encode(command))
        except ConnectionError:
            return  # the daemon's last reply says why

    def receive(self) -> Reply:
        try:
            line = self._lines.readline()
        except TimeoutError as error:
            raise VocsenseError("The box's daemon does not answer: see its log.") from error
        except ConnectionError:
            line = b""
        if not line.endswith(b"\n"):
            raise VocsenseError("The box's daemon stopped before it had finished.")
        try:
            reply: Reply = msgspec.json.decode(line, type=Reply)
        except msgspec.DecodeError as error:
            raise VocsenseError("The running daemon is of another release: restart it.") from error
        if isinstance(reply, Refusal):
            raise VocsenseError(reply.text)
        return reply

    def close(self) -> None:
        self._lines.close()
        self._socket.close()


def ask[R: (Report, Done)](folder: BoxFolder, command: Command, answer: type[R]) -> R:
    connection = Connection(folder)
    try:
        connection.send(command)
        reply = connection.receive()
    finally:
        connection.close()
    assert isinstance(reply, answer)
    return reply
