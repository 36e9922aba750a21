"""A simulated site as the files that `vocsense leaks find` reads."""

import json

import numpy as np
import pandas as pd

from support.simulated import plumes
from vocsense_analysis.outlines import collection, feature
from vocsense_analysis.tables import write_table

LEAKING = "Tank 0"


def write(folder, hours, seed):
    """The first of five tanks leaks in the last two thirds of the time."""
    site = plumes.site(seed, hours, hours * 2 / 3)
    others = np.random.default_rng(seed).uniform(100, 900, (4, 2))
    tanks = plumes.spots("Tank ", [site.leaks[0].place, *others])
    parts = {
        "voc (ppb)": site.values,
        "wind_speed (m/s)": site.speeds,
        "wind_direction (degrees)": site.directions,
    }
    table = pd.DataFrame({name: part.stack() for name, part in parts.items()}).round(1)
    table = table.rename_axis(["time", "station"]).reset_index()
    write_table(table.assign(time=pd.to_datetime(table["time"], unit="s", utc=True)), folder / "minutes.csv")
    for name, kind, spots in (("boxes", "station", site.layout.boxes), ("equipment", "equipment", tanks)):
        places = pd.DataFrame([spot[:3] for spot in spots], columns=[kind, "latitude", "longitude"])
        write_table(places, folder / f"{name}.csv")
    shapes = [feature("Point", [tank.longitude, tank.latitude], {"name": tank.name}) for tank in tanks]
    shapes.append(feature("Polygon", [site.layout.fence_degrees], {"name": "Terminal"}))
    (folder / "plant.geojson").write_text(json.dumps(collection(shapes)))
    return site
