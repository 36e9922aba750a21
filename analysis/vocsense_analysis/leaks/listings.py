"""Boxes, equipment and fences, from tables and outlines."""

import re
from pathlib import Path
from typing import Any, Literal

import numpy as np

from vocsense_analysis.leaks.layout import Layout, Ring, Spot
from vocsense_analysis.projection import Projection
from vocsense_analysis.table_options import TableOptions
from vocsense_analysis.tables import read_places
from vocsense_analysis.tables.listings import HIGHEST_M
from vocsense_core.errors import VocsenseError

MOST_EQUIPMENT = 2000
_FENCE = re.compile(r"\b(fence|fenceline|boundary|perimeter)\b", re.IGNORECASE)


def read_spots(
    path: Path, kind: Literal["station", "equipment"], options: TableOptions | None = None
) -> list[Spot]:
    places = read_places(path, kind, options).reindex(columns=["latitude", "longitude", "height", "radius"])
    if kind == "equipment" and len(places) > MOST_EQUIPMENT:
        raise VocsenseError(f"{path} has over {MOST_EQUIPMENT:,} pieces of equipment: list them in groups.")
    return [
        Spot(name, latitude, longitude, None if np.isnan(height) else height, float(np.nan_to_num(radius)))
        for name, latitude, longitude, height, radius in places.itertuples()
    ]


def spots_of_outlines(collection: dict[str, Any]) -> tuple[list[Spot], list[Ring]]:
    """Equipment and fences, from `read_outlines` with all properties.

    A fence is named or typed as one. Without such, it is a polygon that holds two others and lies in none.
    Equipment is every other named point or polygon that holds no other.
    """
    shapes = [
        (one["properties"], corners, one["geometry"]["type"])
        for one in collection["features"]
        for corners in _parts(one["geometry"])
    ]
    spots = [_spot(properties, corners) for properties, corners, _ in shapes]
    if len(spots) > MOST_EQUIPMENT:
        raise VocsenseError(f"The outlines have over {MOST_EQUIPMENT:,} shapes: keep the equipment alone.")
    rings = [at for at, (_, corners, _) in enumerate(shapes) if len(corners) > 3]
    marked = [at for at in rings if _is_fence(shapes[at][0])]
    holds, whole = np.zeros((len(spots), len(spots)), bool), Layout(tuple(spots))
    radii = np.array([spot.radius for spot in spots])
    for at in rings:
        if "Line" not in shapes[at][2]:
            inside = Layout(whole.boxes[:1], fence_degrees=shapes[at][1])
            holds[at] = inside.is_inside(inside.metres(spots)) & (radii < radii[at])
    fences = marked or [at for at in rings if holds[at].sum() >= 2 and not holds[:, at].any()]
    equipment = [
        spot
        for at, spot in enumerate(spots)
        if spot.name and at not in fences and "Line" not in shapes[at][2] and not holds[at].any()
    ]
    return equipment, [shapes[at][1] for at in fences]


def _is_fence(properties: dict[str, Any]) -> bool:
    words = " ".join(str(properties.get(key) or "") for key in ("name", "type", "kind", "barrier"))
    return properties.get("fence") is True or bool(_FENCE.search(words))


def _parts(geometry: dict[str, Any]) -> list[Ring]:
    """Each part's corners, without holes."""
    kind, parts = geometry["type"], geometry["coordinates"]
    parts = parts if kind.startswith("Multi") else [parts]
    parts = [[part] if "Point" in kind else part[0] if "Polygon" in kind else part for part in parts]
    return [[(longitude, latitude) for longitude, latitude in part] for part in parts]


def _spot(properties: dict[str, Any], corners: Ring) -> Spot:
    longitudes, latitudes = np.transpose(corners)
    projection = Projection.around(latitudes, longitudes)
    points = projection.to_metres(latitudes, longitudes)
    middle = (points.min(axis=0) + points.max(axis=0)) / 2
    latitude, longitude = map(float, projection.to_degrees(middle))
    name = str(properties.get("name") or "")
    return Spot(
        name, latitude, longitude, _height(name, properties), float(np.hypot(*(points - middle).T).max())
    )


def _height(name: str, properties: dict[str, Any]) -> float | None:
    if (given := properties.get("height")) in (None, ""):
        return None
    found = re.fullmatch(r"(\d+(?:\.\d*)?) ?m?", str(given).strip())
    if not found or float(found[1]) > HIGHEST_M:
        raise VocsenseError(
            f"The height of {name!r} is {given!r}: give metres above the ground, up to {HIGHEST_M}."
        )
    return float(found[1])
