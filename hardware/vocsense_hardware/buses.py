"""The I2C and serial interfaces that drivers use, and their implementations on smbus2 and pyserial."""

import errno
import logging
import select
import termios
from pathlib import Path
from typing import Protocol

import serial
from smbus2 import SMBus, i2c_msg

from vocsense_hardware.clock import Clock, Floats

log = logging.getLogger(__name__)

_TTY_BUFFER = 4095
_OPEN_ERRORS = {
    errno.ENOENT: "is missing",
    errno.EACCES: "may not be opened by this user",
    errno.EAGAIN: "is held by another program",
    errno.EBUSY: "is held by another program",
}
_I2C_ERRORS = {
    errno.EREMOTEIO: "does not acknowledge",
    errno.EIO: "does not acknowledge",
    errno.ENXIO: "does not acknowledge",
    errno.ETIMEDOUT: "timed out on a stuck bus",
}


class DeviceError(Exception):
    """A device or its bus failed. The message says how, for a technician."""


class DamagedFrame(DeviceError):
    """A frame that fails its checks, and must not be used."""


class I2c(Protocol):
    """One address on a bus, in wire order. SMBus calls would swap words or send a stray command byte."""

    def write(self, data: bytes) -> None: ...

    def read(self, length: int) -> bytes: ...

    def read_register(self, register: int, length: int) -> bytes:
        """Names the register and reads it in one transaction."""

    def sample_register(
        self, register: int, length: int, due: Floats, slack_s: float
    ) -> tuple[Floats, bytes]:
        """`read_register` at each time in `due`: when each was read, and the bytes end to end."""

    def close(self) -> None: ...


class Port(Protocol):
    def write(self, data: bytes) -> None: ...

    def receive(self, until: float = 0.0) -> bytes:
        """All that has arrived. If nothing has, waits for the first bytes until the time `until`."""

    def close(self) -> None: ...


class Buses(Protocol):
    """The machine's buses, or a simulated rig's."""

    def open_i2c(self, bus: int, address: int, clock: Clock) -> I2c: ...

    def open_port(self, name: str, baud: int, clock: Clock) -> Port: ...


def i2c_path(bus: int) -> str:
    return f"/dev/i2c-{bus}"


def i2c_error(address: int, number: int) -> DeviceError:
    return DeviceError(f"address {address:#04x} {_I2C_ERRORS.get(number, 'failed')} (errno {number})")


def open_error(name: str, number: int | None) -> DeviceError:
    return DeviceError(f"{name} {_OPEN_ERRORS.get(number or 0, 'cannot be opened as that kind of bus')}")


def debug_connector_warning(name: str, tty: str) -> str | None:
    if tty != "ttyAMA10":
        return None
    return f"{name} leads to ttyAMA10, the Pi 5's debug connector and not its header"


class LinuxI2c:
    def __init__(self, bus: int, address: int, clock: Clock) -> None:
        self._address, self._clock = address, clock
        self._bus = SMBus()
        try:
            self._bus.open(bus)
        except OSError as error:
            self._bus.close()
            raise open_error(i2c_path(bus), error.errno) from error

    def write(self, data: bytes) -> None:
        self._transfer(i2c_msg.write(self._address, data))

    def read(self, length: int) -> bytes:
        reply = i2c_msg.read(self._address, length)
        self._transfer(reply)
        return bytes(reply)

    def read_register(self, register: int, length: int) -> bytes:
        reply = i2c_msg.read(self._address, length)
        self._transfer(i2c_msg.write(self._address, [register]), reply)
        return bytes(reply)

    def sample_register(
        self, register: int, length: int, due: Floats, slack_s: float
    ) -> tuple[Floats, bytes]:
        pointer, reply = i2c_msg.write(self._address, [register]), i2c_msg.read(self._address, length)
        replies = []

        def read() -> None:
            self._transfer(pointer, reply)
            replies.append(bytes(reply))

        return self._clock.pace(due, slack_s, read), b"".join(replies)

    def close(self) -> None:
        self._bus.close()

    def _transfer(self, *messages: i2c_msg) -> None:
        try:
            self._bus.i2c_rdwr(*messages)
        except OSError as error:
            raise i2c_error(self._address, error.errno or 0) from error


class SerialPort:
    def __init__(self, name: str, baud: int, clock: Clock) -> None:
        self._name, self._clock = name, clock
        try:
            self._serial = serial.Serial(name, baud, timeout=0, write_timeout=1, exclusive=True)
        except (OSError, termios.error) as error:  # pyserial wraps only some in its own exception
            raise open_error(name, getattr(error, "errno", None)) from error
        except ValueError as error:
            raise DeviceError(f"{name} cannot run at {baud} baud") from error
        node = Path(name).resolve()
        log.info("Opened %s, which leads to %s", name, node)
        if warning := debug_connector_warning(name, node.name):
            log.warning(warning)

    def write(self, data: bytes) -> None:
        try:
            self._serial.write(data)
        except OSError as error:
            raise DeviceError(f"{self._name} has gone away") from error

    def receive(self, until: float = 0.0) -> bytes:
        try:
            if not select.select([self._serial], [], [], max(until - self._clock.now(), 0))[0]:
                return b""
            data = self._serial.read(_TTY_BUFFER)
            if len(data) < _TTY_BUFFER:
                return data
            # A full buffer holds only old bytes, so discard them all.
            while self._serial.read(_TTY_BUFFER):
                pass
        except OSError as error:
            raise DeviceError(f"{self._name} has gone away") from error
        return b""

    def close(self) -> None:
        self._serial.close()


class RealBuses:
    def open_i2c(self, bus: int, address: int, clock: Clock) -> I2c:
        return LinuxI2c(bus, address, clock)

    def open_port(self, name: str, baud: int, clock: Clock) -> Port:
        return SerialPort(name, baud, clock)
