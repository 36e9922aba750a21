"""A site's store and alarms on a clock that the caller moves, with boxes that send what they are told to."""

from contextlib import contextmanager

import msgspec
import numpy as np
from sqlalchemy import select

from support.fake_box import MINUTE, Clock, FakeBox
from vocsense_gateway.alarms import actions, queries
from vocsense_gateway.alarms.damp_check import DampCheck
from vocsense_gateway.alarms.health_alarms import HealthAlarms
from vocsense_gateway.alarms.monitor import LevelMonitor
from vocsense_gateway.alarms.stations import StationLevels
from vocsense_gateway.ingest.ingest import Ingest
from vocsense_gateway.leaks.live import LeakFinder
from vocsense_gateway.store import tables

LEVEL = {"quantity": "voc", "level": 500, "unit": "ppb"}
DEGREES_PER_METRE = 1 / 111_195
CLEAN_PPB = 20
_STEP_MINUTES = 10


class Plant:
    """Boxes' health is judged only with `health`, so that a test of levels need not keep its boxes heard.

    Leaks are looked for only with `finding`.
    """

    def __init__(self, site, clock=None, *, health=False, finding=False):
        self.site, self.clock, self.health, self.finding = site, clock or Clock(), health, finding
        self.store, self.settings = site.open_store(self.clock), site.settings.alarms
        self.boxes = {}  # those that `blow` feeds
        self.restart()

    @property
    def now(self):
        return self.clock.now_ms

    def restart(self):
        self.monitor = LevelMonitor(self.store, self.settings)
        self._damp, self._stations = (
            DampCheck(self.store, self.settings),
            StationLevels(self.store, self.settings),
        )
        self._health, self._finder = HealthAlarms(self.site, self.store), LeakFinder(self.site, self.store)

    def box(self, name, east_m=0, north_m=0, **layout):
        self.store.places.add(name, north_m * DEGREES_PER_METRE, east_m * DEGREES_PER_METRE)
        self.boxes[name] = FakeBox(name, **layout)
        return self.boxes[name]

    def deliver(self, box, records):
        self.publish(box.messages(records))

    def publish(self, messages):
        Ingest(self.store, self.monitor).take(messages)
        self.store.rollups.catch_up()

    def send(self, box, values, flags=0, ago_ms=0, tick=True, **more):
        """Readings that ended `ago_ms` ago."""
        count = max(map(np.size, values.values())) if isinstance(values, dict) else len(values)
        start_ms = self.now - ago_ms - count * box.layout.period_ms
        self.deliver(box, box.readings(start_ms, values, flags, **more))
        if tick:
            self.judge()

    def blow(self, minutes, flags=0, humidity=50, **air):
        """Let time pass while every box reports. A value is in ppb, or a function of the minute."""
        for done in np.arange(0, minutes, _STEP_MINUTES):
            step = min(_STEP_MINUTES, minutes - done)
            for name, box in self.boxes.items():
                at = done + np.arange(0, step * MINUTE, box.layout.period_ms) / MINUTE
                columns = {"voc": air.get(name, CLEAN_PPB), "humidity": humidity, "flags": flags}
                columns = {
                    k: np.broadcast_to(v(at) if callable(v) else v, at.shape) for k, v in columns.items()
                }
                self.deliver(box, box.readings(self.now, columns, {"voc": columns["flags"]}))
            self.wait(step, tick=False)
            self.judge(last=done + step >= minutes)

    def wait(self, minutes, tick=True):
        self.clock.now_ms += round(minutes * MINUTE)
        if tick:
            self.judge()

    def judge(self, last=True):
        """`last` is False while more air is to follow at once."""
        self._stations.check(self.now)
        while self.monitor.judge(self.now):
            pass
        self._damp.check(self.now)
        while self.finding and self._finder.judge(self.now):
            pass
        if self.health:
            self._health.check(self.now)

    def incidents(self):
        return queries.incidents_during(self.store, 0, 2**62)

    def leaks(self):
        return [one for one in self.incidents() if one.kind in ("level", "leak")]

    def acknowledge(self, incident, **seen):
        actions.acknowledge(self.store, self.settings, incident.id, "Shift lead", "Seen", **seen)

    def shelve(self, incident, hours):
        actions.shelve(self.store, self.settings, incident.id, "Shift lead", "Venting", hours)

    def told(self, route="duty"):
        sent = tables.deliveries.c
        with self.store.read() as connection:
            found = connection.scalars(select(sent.message).where(sent.route == route).order_by(sent.id))
            return [msgspec.json.decode(message) for message in found]

    def events(self, route="duty"):
        return [message["event"] for message in self.told(route)]

    def pages(self):
        return [message for message in self.told() if message["page"]]

    def eventually(self, condition):
        return condition()

    @contextmanager
    def paging(self, box, *kinds):
        """The block must bring a new page that names the box; one of a level, unless `kinds` are given."""
        before = len(self.pages())
        yield

        def paged():
            new = [page for page in self.pages()[before:] if page["event"] != "repeated"]
            return any(box in page["boxes"] and page["kind"] in (kinds or ["level"]) for page in new)

        assert self.eventually(paged), f"no page for {box}, only {self.events()}"

    @contextmanager
    def quiet(self):
        before = len(self.pages())
        yield
        self.judge()
        assert not self.pages()[before:], [(page["event"], page["title"]) for page in self.pages()[before:]]
