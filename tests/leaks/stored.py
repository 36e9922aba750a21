"""A simulated site's minutes in a gateway's store."""

import json

import numpy as np

from support.fake_box import FakeBox, deliver
from support.simulated import plumes
from vocsense_analysis.outlines import collection, feature

_WIND = {"wind_speed": "m/s", "wind_direction": "degrees"}


def outlines(site, tanks):
    """`tanks` are metres by name."""
    shapes = [feature("Polygon", [site.layout.fence_degrees], {"name": "Fence"})]
    for name, spot in zip(tanks, plumes.spots("", list(tanks.values())), strict=True):
        shapes.append(feature("Point", [spot.longitude, spot.latitude], {"name": name}))
    return json.dumps(collection(shapes))


def fill(store, site, end_ms, names=(), silent=()):
    """It ends at `end_ms`. `names` replace the first boxes' own, and the `silent` send only an hour."""
    start_ms = end_ms - 60_000 * len(site.values)
    for at, spot in enumerate(site.layout.boxes):
        name, values = names[at] if at < len(names) else spot.name, {"voc": site.values[spot.name]}
        if spot.name in site.speeds:
            values |= {"wind_speed": site.speeds[spot.name], "wind_direction": site.directions[spot.name]}
        values = {key: np.asarray(column)[: 60 if name in silent else None] for key, column in values.items()}
        store.places.add(name, spot.latitude, spot.longitude)
        box = FakeBox(name, {"voc": "ppb"} | (_WIND if len(values) > 1 else {}), 60, simulated=True)
        deliver(store, box, box.readings(start_ms, values))
