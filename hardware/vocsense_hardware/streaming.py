"""Serial sensors that send frames continuously. Each poll drains the port and takes the newest."""

import logging
from collections.abc import Callable, Iterator
from typing import Annotated, Any

from msgspec import Meta

from vocsense_hardware.buses import DamagedFrame, DeviceError, Port
from vocsense_hardware.device import Context

log = logging.getLogger(__name__)

StreamPeriod = Annotated[float, Meta(ge=0.1, le=10)]  # longer, and the port's buffer could fill

# Some send nothing for over 9 s after power-on.
_SILENCE_LIMIT_S = 15.0


class FrameStream:
    """Finds frames in the bytes of a port. After a bad one it moves on a single byte, and so loses no other.

    `extent` gives the length of the frame that would start at an offset, None if more bytes must come first.
    """

    def __init__(
        self,
        port: Port,
        context: Context,
        header: bytes,
        extent: Callable[[bytes, int], int | None],
        decode: Callable[[bytes], dict[str, Any]],
    ) -> None:
        self._port, self._clock = port, context.clock
        self._header, self._extent, self._decode = header, extent, decode
        self._rest = b""
        self._heard = self._clock.now()
        self._stray_bytes = 0
        self.damaged = 0

    def newest(self, having: str) -> dict[str, Any] | None:
        """The newest frame with the field `having`, if one has come since the last call."""
        data = self._port.receive()
        frames = [frame for frame in self._frames(self._rest + data) if having in frame]
        if frames:
            self._heard, self._stray_bytes = self._clock.now(), 0
            return frames[-1]
        self._stray_bytes += len(data)
        if self._clock.now() - self._heard < _SILENCE_LIMIT_S:
            return None
        if self._stray_bytes:
            raise DeviceError(
                f"the port gives garbage ({self._stray_bytes} bytes and no good frame): "
                "check the device's type, the baud rate, and that no console uses the port"
            )
        raise DeviceError(
            "the port is silent: check power, that TX goes to RX, and that it is the right UART"
        )

    def _frames(self, data: bytes) -> Iterator[dict[str, Any]]:
        position = 0
        while position < len(data):
            start = data.find(self._header, position)
            if start < 0:
                position = max(position, len(data) - len(self._header) + 1)
                break
            length = self._extent(data, start)
            if length is None or start + length > len(data):
                position = start
                break
            try:
                frame = self._decode(data[start : start + length])
            except DamagedFrame as error:
                self.damaged += 1
                log.debug("Damaged frame number %d: %s", self.damaged, error)
                position = start + (1 if self._header else length)
            else:
                position = start + length
                yield frame
        self._rest = data[position:]
