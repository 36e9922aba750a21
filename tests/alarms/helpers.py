"""A site on a clock that the test moves, and servers on loopback that keep what they are sent."""

import email
import email.policy

import msgspec
import pytest
from aiosmtpd.controller import Controller
from sqlalchemy import select

from support.fake_box import MINUTE, Clock, FakeBox, deliver
from support.servers import free_port
from support.webhook import serving_webhook
from vocsense_gateway.alarms import queries
from vocsense_gateway.alarms.monitor import LevelMonitor
from vocsense_gateway.site import Site
from vocsense_gateway.store import tables

LEVEL = {"quantity": "voc", "level": 500, "unit": "ppb"}
DUTY = {"name": "duty", "url": "http://127.0.0.1:9/unused"}
DEGREES_PER_METRE = 1 / 111_195


class Plant:
    def __init__(self, site):
        self.site, self.clock = site, Clock()
        self.store, self.settings = site.open_store(self.clock), site.settings.alarms
        self.restart()

    @property
    def now(self):
        return self.clock.now_ms

    def restart(self):
        self.monitor = LevelMonitor(self.store, self.settings)

    def box(self, name, east_m=0, north_m=0, **layout):
        self.store.places.add(name, north_m * DEGREES_PER_METRE, east_m * DEGREES_PER_METRE)
        return FakeBox(name, **layout)

    def send(self, box, values, flags=0, ago_ms=0, tick=True, **more):
        """Readings that ended `ago_ms` ago."""
        count = max(map(len, values.values())) if isinstance(values, dict) else len(values)
        start_ms = self.now - ago_ms - count * round(box.layout.period_s * 1000)
        deliver(self.store, box, box.readings(start_ms, values, flags, **more), self.monitor)
        if tick:
            self.judge()

    def wait(self, minutes, tick=True):
        self.clock.now_ms += round(minutes * MINUTE)
        if tick:
            self.judge()

    def judge(self):
        while self.monitor.judge(self.now):
            pass

    def incidents(self):
        return queries.incidents_during(self.store, 0, 2**62)

    def told(self, route="duty"):
        sent = tables.deliveries.c
        with self.store.read() as connection:
            found = connection.scalars(select(sent.message).where(sent.route == route).order_by(sent.id))
            return [msgspec.json.decode(message) for message in found]

    def events(self, route="duty"):
        return [message["event"] for message in self.told(route)]


@pytest.fixture
def plant(tmp_path):
    """Makes one, with a level of 500 ppb and one route unless told otherwise."""
    made = []

    def make(url=None, top=(), **alarms):
        alarms = {"levels": [LEVEL], "routes": [DUTY]} | alarms
        made.append(Plant(Site.create(tmp_path / "site", alarms=alarms, store={"url": url}, **dict(top))))
        return made[-1]

    yield make
    for one in made:
        one.store.close()


@pytest.fixture
def webhook():
    with serving_webhook() as server:
        yield server


class Mailbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@pytest.fixture
def mailbox():
    box, port = Mailbox(), free_port()
    box.url = f"mailto://127.0.0.1:{port}?from=voc@example.org&to=duty@example.org"
    server = Controller(box, "127.0.0.1", port, server_hostname="sink", ready_timeout=60)
    server.start()
    yield box
    server.stop()
