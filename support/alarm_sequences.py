"""Seeded random hours of plumes, answers, shelves, outages, backlog and restarts, for the oracle to judge.

`RulesAlone` plays one on the rules with no I/O, and `OnStore` through ingest and the store.
"""

import itertools
import random
from collections import defaultdict
from contextlib import contextmanager
from datetime import datetime
from types import SimpleNamespace
from unittest.mock import patch

import msgspec

from support.alarm_oracle import LEVELS, RAIL, Broken, Oracle
from support.fake_box import MINUTE, Clock
from support.plant import LEVEL
from vocsense_core.flags import Flag
from vocsense_gateway.alarms import actions, storage
from vocsense_gateway.alarms.delivery.notifier import deliver_next
from vocsense_gateway.alarms.delivery.routes import Sender
from vocsense_gateway.alarms.rules import episodes, grouping, incidents, register, scope
from vocsense_gateway.config.alarms import AlarmSettings

ALARMS = {
    "levels": [LEVEL | {"level": level} for level in LEVELS],
    "routes": [{"name": "duty", "url": "http://127.0.0.1:9/unused"}],
}
_EAST_M = {"a": 0, "b": 300, "c": 700, "d": 2500}
_AROUND = SimpleNamespace(points={box: (m, 0.0, 0.0) for box, m in _EAST_M.items()}, away=(), celsius=20.0)
_PPB = [20, 20, 20, 20, 450, 600, 600, 900, 1500, 3500, 6000, 20_000, RAIL]
_RAIL_PPB = 40_000
_MINUTES = 180
_START_MS = Clock().now_ms


class RulesAlone:
    """Nothing outlives a register but what the store would hold, so each minute is a restart."""

    def __init__(self):
        self._settings = msgspec.convert(ALARMS, AlarmSettings)
        self._incidents, self._unraised, self._numbers = [], [], itertools.count(1)
        self._arrived_ms, self._told = defaultdict(list), []
        self.now_ms = _START_MS

    @contextmanager
    def _register(self):
        made = register.Register(
            self._settings, _AROUND, self.now_ms, self._incidents, self._unraised, self._numbers
        )
        yield made
        made.settle()
        self._incidents = list(made.incidents.values())
        self._unraised = [alarm for alarm in made.alarms if alarm.incident is None]
        self._told += [msgspec.to_builtins(one.message) for one in made.notices if "duty" in one.routes]

    def minute(self, now_ms, arrived):
        self.now_ms, settings = now_ms, self._settings
        with self._register() as made:
            for box, time_ms, ppb in arrived:
                self._arrived_ms[box].append((time_ms, time_ms + MINUTE))
                sample = episodes.Sample(time_ms, MINUTE, min(ppb, _RAIL_PPB), ppb == RAIL, False)
                for level in settings.levels:
                    if ppb >= level.clear_below:
                        made.absorb(box, level, [sample])
            for alarm in made.alarms:
                if alarm.text and not alarm.end_measured:
                    passed, measured = episodes.ending(
                        alarm, self._arrived_ms[alarm.subject], settings.hold_ms
                    )
                    if passed:
                        made.end(alarm, measured=measured)
            made.settle()
            made.pass_time()

    def restart(self):
        pass

    def open_incidents(self):
        return [one for one in self._incidents if one.closed_ms is None]

    def answer(self, number, hours, seen):
        with self._register() as made:
            incident = made.incidents[number]
            made.shelve(incident, "a", "n", hours, seen) if hours else made.acknowledge(
                incident, "a", "n", seen
            )

    def told(self):
        return self._told


class OnStore:
    def __init__(self, plant):
        self._plant, self.restart, self.told = plant, plant.restart, plant.told
        for box, east_m in _EAST_M.items():
            plant.box(box, east_m, period_s=60)

    def minute(self, now_ms, arrived):
        plant = self._plant
        plant.clock.now_ms = now_ms
        for name, own in itertools.groupby(arrived, key=lambda reading: reading[0]):
            box = plant.boxes[name]
            readings = [
                box.readings(ms, [min(v, _RAIL_PPB)], Flag.SATURATED * (v == RAIL))[0] for _, ms, v in own
            ]
            plant.deliver(box, readings)
        plant.judge()
        while deliver_next(plant.store, Sender("duty", [""], lambda *_: None)):  # or it would get no repeats
            pass

    def open_incidents(self):
        with self._plant.store.read() as connection:
            return storage.find_incidents(connection, storage.OPEN)[::-1]

    def answer(self, number, hours, seen):
        given = self._plant.store, self._plant.settings, number, "a", "n"
        actions.shelve(*given, hours, seen) if hours else actions.acknowledge(*given, seen)


def _minute(time_ms):
    return round((time_ms - _START_MS) / MINUTE)


def _in_minutes(message):
    first, last = (message["start"], message["end"] or message["last_seen"] or message["time"])
    first, last = (_minute(1000 * datetime.fromisoformat(time).timestamp()) for time in (first, last))
    return message | {"first": first, "last": last}


def play(seed, site):
    """Raises Broken at the first page that is missing or needless. Returns the events that were sent."""
    chance, oracle, seen = random.Random(seed), Oracle(), 0
    air, links, held = dict.fromkeys(_EAST_M, 20), dict.fromkeys(_EAST_M, "up"), defaultdict(list)
    gateway_up, restless = True, chance.choice([0.01, 0.03, 0.08])

    def new_messages():
        nonlocal seen
        messages, seen = site.told()[seen:], len(site.told())
        return list(map(_in_minutes, messages))

    for now in range(1, _MINUTES):
        if chance.random() < 0.02:
            air = dict.fromkeys(air, 20)
        for box in air:
            air[box] = chance.choice(_PPB) if chance.random() < restless else air[box]
            if chance.random() < (0.005 if links[box] == "up" else 0.08):
                links[box] = chance.choice(["down", "dead"]) if links[box] == "up" else "up"
            if links[box] != "dead":
                held[box].append((box, now - 1, air[box]))
        if chance.random() < (0.005 if gateway_up else 0.15):
            gateway_up = not gateway_up
            site.restart()
        if not gateway_up:
            continue
        arrived = []
        for box in (box for box in air if links[box] == "up"):  # the live reading, and some of the backlog
            arrived += [held[box].pop(), *(held[box].pop(0) for _ in range(min(len(held[box]), 6)))]
        site.minute(_START_MS + now * MINUTE, [(box, _START_MS + t * MINUTE, v) for box, t, v in arrived])
        oracle.step(now, arrived, new_messages())
        if chance.random() < 0.15 and (waiting := [one for one in site.open_incidents() if not one.answer]):
            shown, hours = chance.choice(waiting), chance.choice([0, 0, 0.25, 1])
            boxes, first, last = (
                {a.subject for a in shown.alarms},
                _minute(shown.start_ms),
                _minute(shown.last_ms),
            )
            site.answer(shown.id, hours, shown.scope(_AROUND))
            oracle.answer(now, shown.id, boxes, first, last, hours)
            oracle.step(now, [], new_messages(), answering=True)
    return [message["event"] for message in site.told()]


def _never_calls(incident, now, now_ms):
    incident.shelved_until_ms, incident.shelf = None, scope.Scope()
    return []


def _whole_peak(incident, celsius):
    return incident.marks(((alarm, alarm.height) for alarm in incident.alarms), celsius)


def _any_box(incident, *others, review=incidents.review):
    if incident.answer:
        highest = (incident.cover | incident.shelf).highest()
        incident.cover = scope.Scope({alarm.member: highest for alarm in incident.alarms})
    return review(incident, *others)


BROKEN_RULES = {
    "an answer covers four times what was read": (scope, "WORSE", 4.0),
    "an answer covers no rise at all": (scope, "WORSE", 1.0),
    "an answer covers the old peak": (incidents.Incident, "readings", _whole_peak),
    "an answer covers a higher level": (
        scope.Mark,
        "exceeds",
        lambda mark, other: mark.reading > 2 * other.reading,
    ),
    "an answer covers any box": (incidents, "review", _any_box),
    "an acknowledgement outlasts clean air": (incidents, "lapse", lambda incident: None),
    "a shelf runs out in silence": (incidents, "unshelve", _never_calls),
    "every rise is an incident of its own": (grouping, "fitting", lambda *_: []),
    "every end counts as measured": (incidents.Incident, "end_measured", True),
}


def sequences_to_catch(rule, most):
    """How many sequences it takes for the oracle to object to a broken rule; None if it never does."""
    with patch.object(*BROKEN_RULES[rule]):
        for seed in range(most):
            try:
                play(seed, RulesAlone())
            except Broken:
                return seed + 1
    return None
