"""Replaying a history hour by hour, as the gateway would have received it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from vocsense_analysis import metrics
from vocsense_analysis.forecast.history import Array, NetworkHistory, hour_text
from vocsense_analysis.forecast.intervals import MEDIAN, Tracker, bounds, exceedance
from vocsense_analysis.forecast.runtime import Forecaster
from vocsense_analysis.forecast.weather import WeatherForecast
from vocsense_analysis.tables.writing import with_gas_column
from vocsense_core.errors import VocsenseError
from vocsense_core.times import HOUR_S
from vocsense_core.units import like
from vocsense_training.forecast.examples import Advance

REPORTED = (90, 95, 99)


@dataclass(frozen=True)
class Backtest:
    """A row for each origin and station that had a forecast, in the history's unit."""

    stations: tuple[str, ...]
    horizons: tuple[int, ...]
    origin: Array
    station: Array
    quantiles: Array  # [rows, horizons, probabilities]
    persistence: Array
    observed: Array  # [rows, horizons]
    offset: float
    quantity: str
    unit: str  # empty where it is not stated

    @property
    def value(self) -> Array:
        return self.quantiles[..., MEDIAN]

    def probability(self, level: float) -> Array:
        return np.concatenate(
            [exceedance(self.quantiles[rows], level, self.offset) for rows in self._parts()]
        )

    def tables(
        self, levels: Sequence[float], past_the_hour_s: int, advance: Advance
    ) -> Iterator[pd.DataFrame]:
        """A line for each row and horizon, a part at a time."""
        count = len(self.horizons)
        for rows in self._parts():
            origin = pd.to_datetime(self.origin[rows] * HOUR_S + past_the_hour_s, unit="s", utc=True)
            quantiles = self.quantiles[rows].reshape(len(origin) * count, -1)
            columns = {
                "origin": origin.repeat(count),
                "station": pd.Categorical.from_codes(self.station[rows].repeat(count), self.stations),
                "horizon": np.tile(self.horizons, len(origin)),
                "forecast": quantiles[:, MEDIAN],
            }
            for coverage in REPORTED:
                columns[f"lower{coverage}"], columns[f"upper{coverage}"] = bounds(quantiles, coverage)
            for level in levels:
                columns[f"chance_above_{level:g}"] = exceedance(quantiles, level, self.offset).round(4)
            yield with_gas_column(pd.DataFrame(columns), self.quantity, self.unit)
            advance(len(origin) / len(self.origin))

    def _parts(self) -> Iterator[slice]:
        step = 100_000 // len(self.horizons)
        return (slice(start, start + step) for start in range(0, len(self.origin), step))

    def skill(self) -> pd.DataFrame:
        """By horizon, against the hours that the history goes on to give."""
        rows = []
        for column, horizon in enumerate(self.horizons):
            known = ~np.isnan(self.observed[:, column])
            truth, (lower, upper) = self.observed[known, column], bounds(self.quantiles[known, column], 90)
            if known.any():
                errors = (metrics.mae(truth, v) for v in (self.value[known, column], self.persistence[known]))
                rows.append(
                    (horizon, len(truth), *errors, 100 * np.mean((lower <= truth) & (truth <= upper)))
                )
        return pd.DataFrame(rows, columns=["horizon", "forecasts", "MAE", "persistence", "in 90 % interval"])


def backtest(
    forecaster: Forecaster,
    history: NetworkHistory,
    first: int,
    weather: WeatherForecast | None = None,
    advance: Advance = lambda share: None,
    last: int | None = None,
) -> Backtest:
    """From the origins `first` to `last`, both included; by default, to the end of the history."""
    card, quantity = forecaster.card, forecaster.quantity
    if quantity not in history.values:
        raise VocsenseError(f"{forecaster.name} forecasts {quantity}, which the readings do not have.")
    if first > history.last_hour:
        raise VocsenseError(f"The readings end at {hour_text(history.last_hour)}, before {hour_text(first)}.")
    if first <= card.last_hour and history.last_hour >= card.first_hour:
        raise VocsenseError(
            f"{forecaster.name} was trained on {hour_text(card.first_hour)} to {hour_text(card.last_hour)}, "
            f"so its forecasts there prove nothing: start from {hour_text(card.last_hour + 1)} or later."
        )
    known = history if last is None else history.until(last)
    first = max(first, history.first_hour)
    if first > known.last_hour:
        raise VocsenseError("The readings have no hour between --from and --to.")
    parts, offset = [], 0.0
    for forecast in forecaster.replay(known, first, Tracker(), weather):
        live, offset = np.flatnonzero(~np.isnan(forecast.silent_h)), forecast.offset
        quantiles = forecast.quantiles[live].astype(np.float32)
        parts.append((np.full(len(live), forecast.origin), live, quantiles, forecast.persistence[live]))
        advance(1 / (known.last_hour - first + 1))
    origin, station, quantiles, persistence = map(np.concatenate, zip(*parts, strict=True))
    if not len(origin):
        raise VocsenseError(f"No station has {quantity} from a week before {hour_text(first)} on.")
    span = quantity, first, history.last_hour + forecaster.horizons[-1]
    faulty = np.isnan(
        card.recipe.target.valid(history.in_units({quantity: card.units[quantity]}).window(*span))
    )
    later = np.where(faulty, np.nan, np.maximum(history.window(*span), 0))
    observed = later[origin[:, None] - first + forecaster.horizons, station[:, None]]
    unit = like(history.units.get(quantity) or card.units[quantity], card.units[quantity])
    rows = origin, station, quantiles, persistence, observed
    return Backtest(history.stations, forecaster.horizons, *rows, offset, quantity, unit)


def caveats(forecaster: Forecaster, history: NetworkHistory, weather: WeatherForecast | None) -> list[str]:
    """Where the tables differ from those that the model was trained on."""
    found, wanted = [], [channel.name for channel in forecaster.card.recipe.weather]
    absent = [name for name in forecaster.quantities if name not in history.values]
    absent += [f"forecast {name}" for name in wanted if not weather or name not in weather.values]
    if absent:
        found.append(f"{forecaster.name} also takes {', '.join(absent)}, and does less well without.")
    if weather and not wanted:
        found.append(f"{forecaster.name} was trained without a weather forecast, and does not use this one.")
    stated = {name: (unit, history.units.get(name)) for name, unit in forecaster.units.items()}
    if half := [
        name for name, pair in stated.items() if name in history.values and any(pair) and not all(pair)
    ]:
        found.append(
            f"Only one of the model and the readings has a unit for {', '.join(half)}: taken as alike."
        )
    return found
