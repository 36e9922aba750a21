"""What is mapped, and the region's aggregation index. Times are UTC seconds."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import select

from vocsense_analysis.projection import Floats
from vocsense_core.times import DAY_HOURS, HOUR_S
from vocsense_core.units import split_unit
from vocsense_gateway.maps.frames import RegionalIndex
from vocsense_gateway.maps.progress import current_specs
from vocsense_gateway.maps.specs import BandSource
from vocsense_gateway.maps.storage import MapStore
from vocsense_gateway.store import tables
from vocsense_gateway.store.hourly import hour_from
from vocsense_gateway.store.places import LAST_HOUR
from vocsense_gateway.store.store import Store


@dataclass(frozen=True)
class Layer:
    """One quantity on one grid. Its hours are None until the first has closed."""

    grid: str
    quantity: str
    unit: str
    gas: str
    first_hour: int | None
    newest_hour: int | None
    forecast_hours: tuple[int, ...]
    origin: int | None
    model: str
    persistence: bool
    method: str
    map_errors: dict[str, float]  # each method's mean absolute error, leaving one station out
    edges: tuple[float, ...]
    edges_source: BandSource


@dataclass(frozen=True)
class Aggregation(RegionalIndex):
    grid: str
    quantity: str
    hour: int
    edges_source: BandSource


@dataclass(frozen=True)
class Trend:
    hours: NDArray[np.int64]
    forecast: NDArray[np.bool_]
    index: Floats
    weight: Floats
    duration: Floats
    share: Floats


def layers(store: Store) -> list[Layer]:
    """Total VOC comes first."""
    maps, latest, found = tables.maps.c, tables.latest_forecasts.c, []
    with store.read() as connection:
        heads = select(latest.quantity, latest.origin, latest.label, latest.persistence)
        forecasts = {row.quantity: row for row in connection.execute(heads)}
    for spec in sorted(current_specs(store).values(), key=lambda spec: spec.quantity != "voc"):
        for grid in spec.grids:
            map_store, head = MapStore(store, spec.quantity, grid.name), forecasts.get(spec.quantity)
            first, last = map_store.first_from(-LAST_HOUR), map_store.last_before(LAST_HOUR)
            layout = last and map_store.layout(last.hour // DAY_HOURS)
            ahead = select(maps.hour).where(
                map_store.owns(tables.maps), maps.hour > (last.hour if last else LAST_HOUR)
            )
            with store.read() as connection:
                forecast_hours = tuple(
                    hour * HOUR_S for hour in connection.scalars(ahead.order_by(maps.hour))
                )
            layer = Layer(
                grid.name,
                spec.quantity,
                *split_unit(spec.unit),
                first.hour * HOUR_S if first else None,
                last.hour * HOUR_S if last else None,
                forecast_hours,
                head.origin * HOUR_S if head else None,
                head.label if head else "",
                head.persistence if head else False,
                layout.recipe.method if layout else grid.method,
                layout.recipe.mae if layout else {},
                spec.edges,
                spec.edges_source,
            )
            found.append(layer)
    return found


def problems(store: Store) -> list[str]:
    with store.read() as connection:
        return sorted(set(connection.scalars(select(tables.problems.c.text))))


def trend(store: Store, grid: str, quantity: str, start: float, end: float) -> Trend:
    """The region's aggregation index in the hours that start in [start, end), on into the forecast."""
    maps = tables.maps.c
    first, stop = hour_from(start), hour_from(end)
    query = select(maps.hour, maps.horizon, maps.weight, maps.duration, maps.share).where(
        MapStore(store, quantity, grid).owns(tables.maps), maps.hour >= first, maps.hour < stop
    )
    with store.read() as connection:
        rows = [tuple(row) for row in connection.execute(query.order_by(maps.hour))]
    hour, horizon, weight, duration, share = np.array(rows, float).reshape(-1, 5).T
    return Trend(
        hour.astype(np.int64) * HOUR_S, horizon > 0, weight * duration + share, weight, duration, share
    )


def newest_aggregation(store: Store) -> list[Aggregation]:
    return [
        Aggregation(
            row.weight * row.duration + row.share,
            row.weight,
            row.duration,
            row.share,
            grid.name,
            quantity,
            row.hour * HOUR_S,
            spec.edges_source,
        )
        for quantity, spec in current_specs(store).items()
        for grid in spec.grids
        if (row := MapStore(store, quantity, grid.name).last_before(LAST_HOUR))
    ]
