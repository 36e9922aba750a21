"""A site with a simulated leak in a west wind, and leaks put on record by hand."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from support.fake_box import HOUR, MINUTE, FakeBox
from tests.web.plant import LEVELS, NOW, UNITS, degrees, running
from vocsense_analysis.leaks.estimate import Estimate, Place, Plume, Range
from vocsense_gateway.leaks import queries

FIRST = NOW - 3 * HOUR - 20 * MINUTE
LEAK_FROM = FIRST + 2 * HOUR
CLEAN, RISE = 20.0, 400.0  # ppb, and the rise at `east`
# In halves of the site's width, from the leak.
BOXES = {
    "east": (1, 0),
    "north-east": (1, 1),
    "south-east": (1, -1),
    "north": (0, 1),
    "south": (0, -1),
    "west": (-1, 0),
}


def air(name, time_ms):
    noise = np.random.default_rng(list(name.encode())).normal(0, 1, len(time_ms))
    voc = CLEAN + noise + RISE * (name == "east") * (time_ms >= LEAK_FROM)
    return {"voc": voc, "wind_speed": np.full(len(time_ms), 3.0), "wind_direction": 270 + noise}


@contextmanager
def site_of(folder, half_m=500, air=air, boxes=BOXES, **settings):
    with running(folder, zone="Asia/Kolkata", alarms=LEVELS, **settings) as plant:
        for name, place in boxes.items():
            plant.store.places.add(name, *degrees(*half_m * np.array(place))[::-1])
            box = FakeBox(name, UNITS, period_s=60, gas="isobutylene")
            plant.gateway.deliver(box.messages(box.readings(FIRST, air(name, np.arange(FIRST, NOW, MINUTE)))))
        # Only these jobs, so that the gateway finds no leak of its own.
        plant.store.rollups.catch_up()
        while plant.gateway.leader.jobs.cycle.tick(NOW):
            pass
        yield plant


def record(plant, kg_h=4.0, equipment=("Tank 3", 0.9), outside=0.0, **changes):
    """A leak at the middle of the site, which goes on unless `changes` end it."""
    longitude, latitude = degrees(0, 0)
    ring = [tuple(degrees(*corner)) for corner in [(-9, -9), (9, -9), (9, 9), (-9, 9), (-9, -9)]]
    estimate = Estimate(
        leak=1,
        issued_s=NOW // 1000,
        start_s=LEAK_FROM // 1000,
        seen_s=NOW // 1000,
        boxes=["east"],
        peak=RISE,
        bearing=270,
        place=Place(latitude, longitude, 13, ring, outside, [equipment]),
        rate=Range(kg_h, kg_h / 2, 2 * kg_h),
        plume=Plume(latitude, longitude, 2, kg_h),
    )
    estimate = replace(estimate, **changes)
    kg = kg_h * ((estimate.end_s or estimate.issued_s) - estimate.start_s) / 3600
    estimate = replace(estimate, mass=estimate.rate and Range(kg, kg / 2, 2 * kg))
    leak = queries.Leak(None, "voc", "ppb", "isobutylene", estimate, withdrawn=estimate.is_duplicate)
    queries.keep(plant.store, leak)


UNPLACED = {"place": None, "rate": None, "plume": None}
