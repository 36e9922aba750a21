"""A `Plant` whose gateway is the daemon, in a process of its own, behind mosquitto and with a webhook.

Only the clock is not real: both processes read it from one file, which the caller moves on.
"""

import logging
import mmap
import sys
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

import httpx
from sqlalchemy import select

from support import servers
from support.fake_box import Clock
from support.plant import LEVEL, Plant
from support.webhook import serving_webhook
from vocsense_core import topics
from vocsense_core.mqtt import Link
from vocsense_gateway.site import Site
from vocsense_gateway.store import tables

_LOOK_S = 1.3  # the daemon looks at levels each second
_SLOWEST_LOOK_S = 11  # and at rises in damp air every ten


class SharedClock:
    def __init__(self, path):
        with path.open("r+b") as file:
            self._memory = memoryview(mmap.mmap(file.fileno(), 8)).cast("q")

    @property
    def now_ms(self):
        return self._memory[0]

    @now_ms.setter
    def now_ms(self, time_ms):
        self._memory[0] = time_ms

    def __call__(self):
        return self.now_ms / 1000


class DaemonPlant(Plant):
    def __init__(self, folder, stack, levels):
        self._folder, self._stack = folder, stack
        (folder / "clock").write_bytes(Clock().now_ms.to_bytes(8, sys.byteorder))
        self.webhook = stack.enter_context(serving_webhook())
        self.broker = stack.enter_context(servers.mosquitto(folder))
        route = {"name": "duty", "url": self.webhook.url}
        alarms = {
            "levels": levels,
            "routes": [route],
            "heartbeat_url": self.webhook.url,
            "heartbeat_minutes": 0.02,
        }
        site = Site.create(folder / "site", mqtt={"embedded": False, "port": self.broker.port}, alarms=alarms)
        super().__init__(site, SharedClock(folder / "clock"))
        stack.callback(self.store.close)
        self.gateway, self.api = self.start_gateway(site.folder)
        self.link = stack.enter_context(
            closing(Link("127.0.0.1", self.broker.port, "boxes", [topics.acks("+")]))
        )
        servers.wait_until(lambda: self.webhook.beats, "the first heartbeat")

    def start_gateway(self, site_folder):
        port = servers.free_port()
        command = [sys.executable, "-m", __name__, site_folder, self._folder / "clock", port]
        daemon = servers.Daemon(command, site_folder / "gateway.log", port, cwd=Path(__file__).parents[1])
        client = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)
        return self._stack.enter_context(daemon), self._stack.enter_context(client)

    def publish(self, messages):
        """Each message again and again until it is acknowledged, as a box does."""
        for message in messages:

            def acknowledged(message=message):
                self.link.publish(*message)
                return topics.acks(topics.box_of(message[0])) in dict(self.link.pump(1))

            servers.wait_until(acknowledged, "an acknowledgement")

    def judge(self, last=True):
        def judged():
            with self.store.read() as connection:
                return connection.scalar(select(tables.alarm_queue.c.id).limit(1)) is None

        servers.wait_until(judged, "the queue to be judged")
        time.sleep(_SLOWEST_LOOK_S if last else _LOOK_S)

    def acknowledge(self, incident, seen=None):
        self._answer(incident, "acknowledge", **({"seen": asdict(seen)} if seen else {}))

    def shelve(self, incident, hours):
        self._answer(incident, "shelve", hours=hours)

    def _answer(self, incident, how, **more):
        body = {"name": "Shift lead", "note": "Seen"} | more
        self.api.post(f"/api/incidents/{incident.id}/{how}", json=body).raise_for_status()

    def told(self, route="duty"):
        return list(self.webhook.messages)

    def eventually(self, condition):
        with suppress(TimeoutError):
            return servers.wait_until(condition, "it", 60)


@contextmanager
def daemon_plant(folder, levels=(LEVEL,)):
    with ExitStack() as stack:
        yield DaemonPlant(folder, stack, list(levels))


if __name__ == "__main__":
    from vocsense_gateway.cli.site import serve
    from vocsense_gateway.runtime.daemon import Gateway

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    serve(Gateway(Site(Path(sys.argv[1])), SharedClock(Path(sys.argv[2]))), int(sys.argv[3]))
