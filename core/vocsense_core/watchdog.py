"""systemd's notification protocol (sd_notify), for units with `Type=notify` and `WatchdogSec=`."""

import os
import socket
import time
from contextlib import suppress


class Watchdog:
    """Does nothing outside systemd. Call `feed` whenever work has advanced; it limits its own rate."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._interval_s = int(os.environ.get("WATCHDOG_USEC", "0")) / 1e6 / 4
        self._fed = -self._interval_s

    def ready(self) -> None:
        self._notify("READY=1")

    def feed(self) -> None:
        now = time.monotonic()
        if self._interval_s and now - self._fed >= self._interval_s:
            self._fed = now
            self._notify("WATCHDOG=1")

    def stopping(self) -> None:
        self._notify("STOPPING=1")

    def _notify(self, message: str) -> None:
        if self._address:
            # A supervisor that is not listening must not stop the measuring.
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)
