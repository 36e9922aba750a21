"""The built-in broker, for one machine. It checks nobody's rights, so it listens on loopback only."""

import asyncio
import logging
import socket
import threading
from concurrent.futures import Future
from contextlib import suppress

from vocsense_core.errors import VocsenseError


class EmbeddedBroker:
    def __init__(self, host: str, port: int) -> None:
        """Listens on return. Port 0 takes any free one."""
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            with socket.create_server((host, port), family=family) as probe:
                self.port: int = probe.getsockname()[1]
        except OSError as error:
            cause = (error.strerror or str(error)).partition(" (while")[0]
            raise VocsenseError(
                f"The built-in broker cannot listen on {host} port {port} ({cause}): choose another with "
                "--mqtt-port, or set `embedded = false` under [mqtt] to use the broker that is there."
            ) from error
        self._address = f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
        self._stopping = asyncio.Event()
        started: Future[asyncio.AbstractEventLoop] = Future()
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._serve(started)], name="broker", daemon=True
        )
        self._thread.start()
        self._loop = started.result()

    async def _serve(self, started: Future[asyncio.AbstractEventLoop]) -> None:
        try:
            from amqtt.broker import Broker

            for name in ("amqtt", "transitions"):  # they log every client that leaves as a fault
                logging.getLogger(name).setLevel(logging.CRITICAL)
            anyone = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
            listeners = {"default": {"type": "tcp", "bind": self._address}}
            broker = Broker({"listeners": listeners, "plugins": anyone, "session_expiry_interval": 60})
            await broker.start()
        except Exception as error:
            started.set_exception(error)
            return
        started.set_result(asyncio.get_running_loop())
        await self._stopping.wait()
        with suppress(TimeoutError):
            await asyncio.wait_for(broker.shutdown(), 3)

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join(10)
