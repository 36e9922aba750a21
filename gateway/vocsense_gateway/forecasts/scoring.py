"""The forecasts that were issued, against what then happened and against persistence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import Column, Connection, func, select

from vocsense_analysis.aggregation import Values
from vocsense_core.times import DAY_HOURS, DAY_S
from vocsense_gateway.store import formats, tables
from vocsense_gateway.store.formats import Codec
from vocsense_gateway.store.hourly import Hourly, hour_from
from vocsense_gateway.store.places import Position
from vocsense_gateway.store.store import Store

_LONGEST_HORIZON = 72


@dataclass(frozen=True)
class Issued:
    """What is kept of every forecast. Arrays are (places, horizons)."""

    places: tuple[tuple[str, float, float], ...]  # box, latitude, longitude
    horizons: tuple[int, ...]
    value: Values
    lower90: Values
    upper90: Values
    last_measured: Values  # (places,): what persistence would have said

    def converted(self, scale: float, offset: float) -> Issued:
        arrays = self.value, self.lower90, self.upper90, self.last_measured
        return Issued(self.places, self.horizons, *((a * scale + offset).astype(np.float32) for a in arrays))


@dataclass(frozen=True)
class Skill:
    horizon: int
    count: int
    mae: float
    rmse: float
    persistence_mae: float
    coverage90: float
    day: int | None = None  # its start, where the scores are of one day


issued_codec = Codec[Issued](formats.Issued, {Issued: formats.Issued})


def score_day(
    store: Store, hourly: Hourly, quantity: str, positions: Sequence[Position], day: int, end: int
) -> list[dict[str, Any]]:
    """Rows of the table of scores, for the models' forecasts of that day's hours before `end`."""
    start, issued = day * DAY_HOURS, tables.issued.c
    query = select(issued.origin, issued.forecast).where(
        issued.quantity == quantity,
        issued.origin.between(start - _LONGEST_HORIZON, end - 2),
        ~issued.persistence,
    )
    with store.read() as connection:
        rows = connection.execute(query).all()
    if not rows:
        return []
    # The extra column is for a place that the box has since turned out not to have been at.
    happened = np.pad(
        hourly.values(quantity, positions, start, end).T, ((0, 1), (0, 0)), constant_values=np.nan
    )
    index = {position.place: i for i, position in enumerate(positions)}
    to_site = store.units.from_stored().get(quantity, (1.0, 0.0))
    sums = np.zeros((_LONGEST_HORIZON + 1, 5))
    for origin, data in rows:
        forecast = issued_codec.decode(data).converted(*to_site)
        horizons = np.array(forecast.horizons)
        due = (origin + horizons >= start) & (origin + horizons < end)
        truth = happened[[index.get(place, -1) for place in forecast.places]][
            :, origin + horizons[due] - start
        ]
        truth = np.maximum(
            truth, 0
        )  # as in a backtest: clean air reads either side of 0, and forecasts do not
        miss = np.abs(forecast.value[:, due] - truth)
        covered = (forecast.lower90[:, due] <= truth) & (truth <= forecast.upper90[:, due])
        terms = [np.ones_like(miss), miss, miss**2, np.abs(forecast.last_measured[:, None] - truth), covered]
        sums[horizons[due]] += np.array(terms).sum(axis=1, where=np.isfinite(miss)).T
    return [
        {
            "quantity": quantity,
            "day": day,
            "horizon": horizon,
            "count": int(count),
            "absolute": absolute,
            "squared": squared,
            "persistence": persistence,
            "covered": int(inside),
        }
        for horizon, (count, absolute, squared, persistence, inside) in enumerate(sums.tolist())
        if count
    ]


def save_scores(connection: Connection, quantity: str, day: int, rows: list[dict[str, Any]]) -> None:
    scores = tables.scores
    connection.execute(scores.delete().where(scores.c.quantity == quantity, scores.c.day == day))
    if rows:
        connection.execute(scores.insert(), rows)


def skill(store: Store, quantity: str, since: float = 0) -> list[Skill]:
    """Of the models' forecasts for the UTC days from that of `since`, by horizon."""
    return _skill(store, quantity, since, [tables.scores.c.horizon])


def daily_skill(store: Store, quantity: str, since: float = 0) -> list[Skill]:
    return _skill(store, quantity, since, [tables.scores.c.day, tables.scores.c.horizon])


def _skill(store: Store, quantity: str, since: float, keys: list[Column[Any]]) -> list[Skill]:
    scores = tables.scores.c
    sums = [func.sum(scores[name]) for name in ("count", "absolute", "squared", "persistence", "covered")]
    query = select(*keys, *sums).where(
        scores.quantity == quantity, scores.day >= hour_from(since) // DAY_HOURS
    )
    with store.read() as connection:
        rows = connection.execute(query.group_by(*keys).order_by(*keys)).all()
    return [
        Skill(
            horizon,
            n,
            absolute / n,
            (squared / n) ** 0.5,
            persisted / n,
            covered / n,
            *(d * DAY_S for d in day),
        )
        for *day, horizon, n, absolute, squared, persisted, covered in rows
    ]
