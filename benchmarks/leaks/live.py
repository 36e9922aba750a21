"""The gateway's update of its leaks, from the store to the incident, for 100 simulated boxes with vanes."""

import tempfile
import time
from pathlib import Path

import numpy as np

from support.fake_box import HOUR, MINUTE, Clock, FakeBox
from support.figure import Figure
from support.simulated import plumes
from vocsense_gateway.ingest.ingest import Ingest
from vocsense_gateway.leaks import queries
from vocsense_gateway.leaks.live import LeakFinder
from vocsense_gateway.site import Site

_BOXES = 100
_HOURS, _CLEAN_HOURS = 40, 14  # so the leak fills the longest window that is fitted
_TIMED_MINUTES = 59  # all through an hour, as its readings are worked out afresh until it closes
_UNITS = {"voc": "ppb", "wind_speed": "m/s", "wind_direction": "degrees", "temperature": "°C"}


def _air(random):
    """The boxes' places, and each quantity with minutes down and boxes across."""
    points = (np.indices((10, 10)).reshape(2, -1).T + random.random((_BOXES, 2))) * plumes.SIDE_M / 10
    wind = plumes.weather(random, _HOURS * 60 * plumes.PER_MINUTE)
    leak = plumes.leak(random, _CLEAN_HOURS)
    gas = leak.rate * plumes.puffs(random, wind, leak.place, points, _CLEAN_HOURS * 60 * plumes.PER_MINUTE)
    voc = 20 + gas.reshape(-1, plumes.PER_MINUTE, _BOXES).mean(axis=1)
    speed, direction = (part[:: plumes.PER_MINUTE, None] for part in (wind.speed, wind.direction))
    noise = random.normal(size=(3, *voc.shape))
    air = voc + 1.5 * noise[0], speed + 0.1 * np.abs(noise[1]), (direction + 5 * noise[2]) % 360, 15 + 0 * voc
    return points, dict(zip(_UNITS, air, strict=True))


def _update_times(folder):
    points, air = _air(np.random.default_rng(1))
    clock, start_ms, first = Clock(), Clock().now_ms, (_HOURS - 1) * 60
    site = Site.create(folder / "site")
    with site.open_store(clock) as store:
        ingest, names = Ingest(store), [f"box-{i}" for i in range(_BOXES)]

        def send(boxes, minutes, per_minute, size):
            clock.now_ms = start_ms + minutes.stop * MINUTE + 6000
            for i, box in enumerate(boxes):
                own = {name: table[minutes, i].repeat(per_minute) for name, table in air.items()}
                ingest.take(box.messages(box.readings(start_ms + minutes.start * MINUTE, own), size))

        for name, point in zip(names, points, strict=True):
            store.places.add(name, *map(float, plumes.GROUND.to_degrees(point)))
        send([FakeBox(name, _UNITS, period_s=60) for name in names], slice(0, first), 1, HOUR // MINUTE)
        store.rollups.catch_up()
        finder = LeakFinder(site, store)
        while finder.judge(clock.now_ms):
            pass
        boxes, times = [FakeBox(name, _UNITS) for name in names], []
        for minute in range(first, first + _TIMED_MINUTES):
            store.rollups.catch_up()
            send(boxes, slice(minute, minute + 1), 6, 1)  # a message every 10 s, not yet in the means
            began = time.process_time()
            finder.judge(clock.now_ms)
            times.append(time.process_time() - began)
        return times, queries.going_on(store)


def figures():
    with tempfile.TemporaryDirectory() as folder:
        times, leaks = _update_times(Path(folder))
    yield Figure("Leaks that the gateway follows among 100 boxes, of 1", len(leaks), least=1, most=1)
    yield Figure("Its update, loading included, a day into the leak: median CPU s", np.median(times), most=1)
    yield Figure(f"The longest of {len(times)} updates, CPU s", max(times), most=1)


if __name__ == "__main__":
    for figure in figures():
        print(figure)
