"""Boxes and maps as GeoJSON."""

from typing import Any

import numpy as np

from vocsense_analysis.outlines import collection, feature
from vocsense_core.errors import NotFound
from vocsense_core.times import hour_of, iso
from vocsense_core.units import split_unit
from vocsense_gateway.maps.frames import Frame
from vocsense_gateway.reports.exports import Selection, has_simulated
from vocsense_gateway.reports.fleet import fleet
from vocsense_gateway.reports.map_view import map_parts
from vocsense_gateway.reports.numbers import numbers
from vocsense_gateway.site import Site
from vocsense_gateway.store.store import Store


def boxes_geojson(site: Site, store: Store) -> dict[str, Any]:
    features = []
    for box in fleet(site, store):
        if box.place is None:
            continue
        properties: dict[str, Any] = {"name": box.name, "state": box.state, "away": box.away}
        properties["concerns"] = "; ".join(concern.text for concern in box.concerns)
        if latest := box.latest:
            properties |= {"time": iso(1000 * latest.time), "simulated": latest.simulated}
            for name, found in latest.values.items():
                properties[name] = found.value if latest.current and found.counts else None
                properties[f"{name}_flags"] = " ".join(found.flags)
        features.append(feature("Point", [box.place.longitude, box.place.latitude], properties))
    units = {name: split_unit(unit) for name, unit in store.units.all().items()}
    gases = {name: gas for name, (_, gas) in units.items() if gas}
    return collection(features, units={name: unit for name, (unit, _) in units.items()}, gases=gases)


def map_geojson(
    site: Site, store: Store, quantity: str, grid: str | None, hour_ms: int | None
) -> dict[str, Any]:
    """An inset's cells come after the coarser ones that they lie on."""
    _, frames, leaks = map_parts(site, store, quantity, grid, hour_ms and hour_of(hour_ms))
    if not frames:
        raise NotFound(f"There is no map of {quantity} for that time.")
    return collection(
        [cell for frame in frames for cell in _cells(frame, quantity, store.units.require(quantity))],
        simulated=has_simulated(store, Selection()),
        modelled=frames[0].modelled,
        leaks=leaks,
    )


def _cells(frame: Frame, quantity: str, site_unit: str) -> list[dict[str, Any]]:
    latitudes, longitudes = frame.grid.projection.to_degrees(frame.grid.corners)
    corners = np.stack([longitudes, latitudes], axis=-1).round(7).tolist()
    layers: dict[str, Any] = {
        "value": frame.value,
        "lower90": frame.lower,
        "upper90": frame.upper,
        "aggregation": frame.index,
    }
    layers |= {f"chance_{level:g}": cells for level, cells in frame.chance.items()}
    cells = {name: numbers(layer) for name, layer in layers.items()}
    unit, gas = split_unit(site_unit)
    common = {
        "time": iso(1000 * frame.hour),
        "horizon": frame.horizon,
        "quantity": quantity,
        "unit": unit,
        "gas": gas,
        "cell_m": frame.grid.cell_m,
        "modelled": frame.modelled,
    }
    return [
        feature(
            "Polygon",
            [[corners[row + up][column + right] for up, right in ((0, 0), (0, 1), (1, 1), (1, 0), (0, 0))]],
            common | {name: layer[row][column] for name, layer in cells.items()},
        )
        for row, column in np.argwhere(np.isfinite(frame.value)).tolist()
    ]
