"""The newest forecast, and how earlier ones turned out."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from vocsense_core.times import DAY_S, HOUR_S
from vocsense_core.units import split_unit
from vocsense_gateway.forecasts import scoring
from vocsense_gateway.forecasts.latest import latest_forecast
from vocsense_gateway.reports.numbers import Numbers, numbers
from vocsense_gateway.site import Site
from vocsense_gateway.store.store import Store


@dataclass(frozen=True)
class BoxForecast:
    """`chances` has a list for each of the forecast's levels: the chance that the hour's mean passes it."""

    value: Numbers
    lower: Numbers
    upper: Numbers
    chances: list[Numbers]


@dataclass(frozen=True)
class Forecast:
    """`origin` is the last hour that it knew. With `persistence`, no model made it."""

    unit: str
    gas: str
    origin: int
    model: str
    persistence: bool
    interval: int
    levels: list[float]
    hours: list[int]
    boxes: dict[str, BoxForecast]


@dataclass(frozen=True)
class Day:
    """A UTC day's mean absolute errors, over all horizons."""

    day: int
    count: int
    mae: float
    persistence_mae: float


@dataclass(frozen=True)
class Scores:
    unit: str
    gas: str
    by_horizon: list[scoring.Skill]
    by_day: list[Day]


def forecast_view(site: Site, store: Store, quantity: str, box: str | None, coverage: int) -> Forecast | None:
    """At every box, or at one."""
    if box is not None:
        store.boxes.require(box)
    unit = store.units.require(quantity)
    if (found := latest_forecast(store, quantity)) is None:
        return None
    forecast, levels = found.latest.forecast, site.settings.alarms.level_values(quantity, unit, store.celsius)
    rows = [row for row, name in enumerate(forecast.stations) if box in (None, name)]
    parts = (numbers(part[rows]) for part in (forecast.value, *forecast.interval(coverage)))
    chances = (numbers(forecast.probability(level)[rows].round(3)) for level in levels)
    boxes = {
        forecast.stations[row]: BoxForecast(value, lower, upper, rest)
        for row, value, lower, upper, *rest in zip(rows, *parts, *chances, strict=True)
    }
    origin, hours = forecast.origin * HOUR_S, found.latest.hours.tolist()
    return Forecast(*split_unit(unit), origin, found.model, found.persistence, coverage, levels, hours, boxes)


def scores(store: Store, quantity: str, days: int | None) -> Scores:
    """Over the last `days`, or ever."""
    since = max(0, int(store.clock() - days * DAY_S)) if days else 0
    unit, by_day = store.units.require(quantity), []
    for day, group in groupby(scoring.daily_skill(store, quantity, since), lambda row: row.day or 0):
        rows = list(group)
        count = sum(row.count for row in rows)
        errors = np.array([row.count for row in rows]) @ [(row.mae, row.persistence_mae) for row in rows]
        by_day.append(Day(day, count, *(errors / count).tolist()))
    return Scores(*split_unit(unit), scoring.skill(store, quantity, since), by_day)
