"""Modbus RTU: a master on minimalmodbus, a frame decoder, and a slave for emulators."""

import struct
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Annotated, Any, ClassVar

import minimalmodbus
from msgspec import Meta

from vocsense_hardware.buses import DamagedFrame, DeviceError, Port
from vocsense_hardware.device import Context, Decoder, SerialDevice
from vocsense_hardware.emulation import SerialEmulator
from vocsense_hardware.surroundings import Surroundings

READ_HOLDING, READ_INPUT, WRITE_ONE, WRITE_SEVERAL = 3, 4, 6, 16
_EXCEPTION_BYTES = 5


def _crc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = crc >> 1 ^ 0xA001 if crc & 1 else crc >> 1
    return crc


_CRC = [_crc_of_byte(byte) for byte in range(256)]


def with_crc(body: bytes) -> bytes:
    """minimalmodbus has no public CRC, and an emulator should not share its master's."""
    crc = 0xFFFF
    for byte in body:
        crc = crc >> 8 ^ _CRC[(crc ^ byte) & 0xFF]
    return body + crc.to_bytes(2, "little")


def silence_s(baud: int) -> float:
    """What separates frames."""
    return max(3.5 * 11 / baud, 0.00175)


def decode(frame: bytes) -> dict[str, Any]:
    """A request or a reply, which may follow an adapter's echo of its request."""
    if len(frame) < _EXCEPTION_BYTES:
        raise DamagedFrame(f"a frame has at least 5 bytes, not {len(frame)}")
    if frame[8:9] == frame[:1] and with_crc(frame[:6]) + with_crc(frame[8:-2]) == frame:
        return {"echo_bytes": 8, **decode(frame[8:])}
    if (right := with_crc(frame[:-2])) != frame:
        raise DamagedFrame(
            f"its CRC is {frame[-2:].hex(' ').upper()} and should be {right[-2:].hex(' ').upper()}"
        )
    function, data = frame[1], frame[2:-2]
    head = {"address": frame[0], "function": function & 0x7F}
    if function & 0x80 and len(data) == 1:
        return {**head, "exception": data[0]}
    if function in (READ_HOLDING, READ_INPUT) and len(data) % 2 and data[0] == len(data) - 1:
        return {**head, "registers": _words(data[1:])}
    if function in (READ_HOLDING, READ_INPUT, WRITE_ONE, WRITE_SEVERAL) and len(data) == 4:
        register, second = _words(data)
        return {**head, "register": register, "value" if function == WRITE_ONE else "count": second}
    if function == WRITE_SEVERAL and len(data) > 5 and data[4] == len(data) - 5 == 2 * _words(data[:4])[1]:
        return {**head, "register": _words(data[:2])[0], "count": data[4] // 2, "registers": _words(data[5:])}
    if function in (READ_HOLDING, READ_INPUT, WRITE_ONE, WRITE_SEVERAL) or function & 0x80:
        raise DamagedFrame(f"its length does not fit function {function & 0x7F}")
    return {**head, "data_hex": data.hex()}


def _words(data: bytes) -> list[int]:
    return list(struct.unpack(f">{len(data) // 2}H", data))


class ModbusDevice(SerialDevice, frozen=True, kw_only=True):
    decoders: ClassVar[Mapping[str, Decoder]] = {"modbus": decode}

    address: Annotated[int, Meta(ge=1, le=247)] = 1
    timeout_s: Annotated[float, Meta(ge=0.02, le=5)] = 0.3


class Master(minimalmodbus.Instrument):  # type: ignore[misc]
    """minimalmodbus builds the requests and checks the replies, and this class does the exchange.

    The library's own exchange sleeps on the wall clock, must be told of an echo, and takes a late reply for
    the next answer.
    """

    def __init__(self, device: ModbusDevice, port: Port, context: Context) -> None:
        unused = SimpleNamespace(open=None, close=None, read=None, write=None, is_open=True)
        super().__init__(unused, device.address)
        self._device, self._port, self._clock = device, port, context.clock
        self._quiet_at = self._clock.now() + silence_s(device.baud)

    def read(self, function: int, first: int, count: int) -> list[int]:
        try:
            return self.read_registers(first, count, function)
        except minimalmodbus.ModbusException as error:
            raise self._failure(error) from error

    def write(self, first: int, values: list[int]) -> None:
        """By function 16, whose reply, unlike function 6's, cannot be taken for an echo."""
        try:
            self.write_registers(first, values)
        except minimalmodbus.ModbusException as error:
            raise self._failure(error) from error

    def _communicate(self, request: bytes, number_of_bytes_to_read: int) -> bytes:
        self._clock.sleep_until(self._quiet_at)
        self._port.receive()
        self._port.write(request)
        wire_s = (len(request) + number_of_bytes_to_read) * 10 / self._device.baud
        deadline = self._clock.now() + wire_s + self._device.timeout_s
        received = reply = b""
        # USB adapters deliver in bursts, so only the expected length marks the end of a frame.
        while data := self._port.receive(deadline):
            received += data
            reply = received.removeprefix(request)
            expected = _EXCEPTION_BYTES if reply[1:2] >= b"\x80" else number_of_bytes_to_read
            if (len(reply) >= expected and not request.startswith(received)) or len(received) > 512:
                break
        if not reply:
            raise minimalmodbus.NoResponseError
        self._quiet_at = self._clock.now() + silence_s(self._device.baud)
        return reply

    def _failure(self, error: Exception) -> DeviceError:
        """The error to raise. Any late reply is discarded first, or it would pass for the next one."""
        for _ in range(20):
            if not self._port.receive(self._clock.now() + self._device.timeout_s):
                break
        if isinstance(error, minimalmodbus.NoResponseError):
            cause = "is silent: check power, the address, the baud rate, and that A and B are not swapped"
        elif isinstance(error, minimalmodbus.SlaveReportedException):
            cause = f"refuses the request: {error}"
        else:
            cause = "answers with garbage: check the baud rate, the termination and the shield"
        return DeviceError(f"Modbus address {self.address} {cause}")


class Slave(SerialEmulator):
    """Answers from `registers` and `store`, which raise KeyError for a register that the part lacks."""

    def __init__(self, device: ModbusDevice, surroundings: Surroundings) -> None:
        self._address = device.address
        self.echo = False  # the adapter hands back what the host sends
        self.delay_s = 0.005
        super().__init__(surroundings)

    def registers(self, function: int, now: float) -> Mapping[int, int]:
        raise NotImplementedError

    def store(self, register: int, value: int) -> None:
        raise KeyError(register)

    def hear(self, data: bytes, now: float) -> None:
        if self.echo:
            self.send(data, now - self.wire_s(data))
        try:
            request = decode(data)
        except DamagedFrame:
            return
        if request["address"] == self._address:
            try:
                body = self._answer(request, data, now)
            except KeyError:
                body = bytes([self._address, data[1] | 0x80, 2 if "register" in request else 1])
            self.send(with_crc(body), now + silence_s(self.baud) + self.delay_s)

    def _answer(self, request: dict[str, Any], frame: bytes, now: float) -> bytes:
        first = request["register"]
        if request["function"] in (WRITE_ONE, WRITE_SEVERAL):
            for offset, value in enumerate(request.get("registers") or [request["value"]]):
                self.store(first + offset, value)
            return frame[:6]
        table = self.registers(request["function"], now)
        values = [table[first + offset] & 0xFFFF for offset in range(request["count"])]
        return frame[:2] + struct.pack(f">B{len(values)}H", 2 * len(values), *values)
