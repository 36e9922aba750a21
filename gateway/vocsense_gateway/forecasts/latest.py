"""Each quantity's newest forecast in full, as maps, alarms and the API read it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import select

from vocsense_analysis.forecast.runtime import Forecast
from vocsense_analysis.projection import Floats
from vocsense_core.times import HOUR_S
from vocsense_core.units import like
from vocsense_gateway.store import formats, tables
from vocsense_gateway.store.formats import Codec
from vocsense_gateway.store.store import Store


class Exceedance(NamedTuple):
    box: str
    hour: int  # the start of the first that is likely enough, in seconds
    chance: float  # the highest of any hour


@dataclass(frozen=True)
class LatestForecast:
    """Arrays have a row for each station, NaN for one that has no forecast."""

    forecast: Forecast
    latitudes: Floats
    longitudes: Floats
    unit: str
    issued_ms: int

    @property
    def hours(self) -> NDArray[np.int64]:
        """The start of each forecast hour, in seconds."""
        return (self.forecast.origin + np.array(self.forecast.horizons)) * HOUR_S

    def exceedances(self, level: float, chance: float, now_s: float) -> list[Exceedance]:
        """The boxes at least this likely to pass the level in an hour that has not yet ended."""
        chances = np.where(self.hours + HOUR_S > now_s, self.forecast.probability(level), 0)
        likely = (chances >= chance) & self.forecast.current[:, None]
        return [
            Exceedance(self.forecast.stations[i], int(self.hours[likely[i]][0]), chances[i].max())
            for i in np.flatnonzero(likely.any(axis=1))
        ]


class Labelled(NamedTuple):
    latest: LatestForecast
    model: str
    persistence: bool  # no trained model made it


codec = Codec[LatestForecast](
    formats.LatestForecast, {LatestForecast: formats.LatestForecast, Forecast: formats.Forecast}
)


def latest_forecast(store: Store, quantity: str) -> Labelled | None:
    """None too for one in a unit that the site has since left, until it is issued again."""
    table = tables.latest_forecasts.c
    query = select(table.outlook, table.label, table.persistence).where(table.quantity == quantity)
    with store.read() as connection:
        row = connection.execute(query).first()
    if row is None:
        return None
    latest, unit = codec.decode(row.outlook), store.units.require(quantity)
    return Labelled(latest, row.label, row.persistence) if like(latest.unit, unit) == unit else None
