"""Issuing forecasts, for both the gateway and a backtest.

`replay` converts the history to the model's units and predicts a block of origins at once. Then, origin by
origin, the tracker scores the forecasts that have fallen due and sets the widths of the new intervals.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from vocsense_analysis.forecast.arrays import Lookback, coalesce, last_seen
from vocsense_analysis.forecast.card import KIND, Channel, ForecasterCard, IntervalMethod
from vocsense_analysis.forecast.history import HISTORY_HOURS, SILENCE_HOURS, Array, NetworkHistory
from vocsense_analysis.forecast.inputs import feeds
from vocsense_analysis.forecast.intervals import (
    MEDIAN,
    PROBABILITIES,
    Tracker,
    bounds,
    exceedance,
    station_keys,
)
from vocsense_analysis.forecast.origins import Origins
from vocsense_analysis.forecast.weather import WeatherForecast
from vocsense_analysis.noise import noise_floor
from vocsense_core.errors import VocsenseError
from vocsense_core.models import Model
from vocsense_core.units import conversion

_CURRENT_HOURS = 6
BLOCK = 40_000  # station-hours worked on at once


@dataclass(frozen=True)
class Forecast:
    """From one origin, in the history's unit. A station that has no forecast is NaN throughout."""

    origin: int
    stations: tuple[str, ...]
    horizons: tuple[int, ...]
    quantiles: Array  # [stations, horizons, intervals.PROBABILITIES]
    persistence: Array  # each station's last value
    silent_h: Array  # and that value's age
    offset: float

    @property
    def value(self) -> Array:
        """The median: [stations, horizons]."""
        return self.quantiles[..., MEDIAN]

    @property
    def current(self) -> Array:
        """Which stations were heard lately enough for their forecasts to be mapped and alarmed on."""
        return self.silent_h <= _CURRENT_HOURS

    def interval(self, coverage: int = 90) -> tuple[Array, Array]:
        return bounds(self.quantiles, coverage)

    def probability(self, level: float) -> Array:
        """That the hour's mean is above `level`."""
        return exceedance(self.quantiles, level, self.offset)


@dataclass(frozen=True)
class Prediction:
    """A model's output before its intervals are adapted: [origins, stations, horizons]."""

    value: Array
    below: Array  # the spread on each side, in logarithms
    above: Array


class Issuer(ABC):
    """What a trained forecaster and persistence share."""

    id: str
    method: str
    quantity: str
    horizons: tuple[int, ...]
    units: dict[str, str]
    _spread_quantiles: Array

    @property
    def quantities(self) -> tuple[str, ...]:
        return tuple(self.units)

    def issue(
        self, history: NetworkHistory, tracker: Tracker, weather: WeatherForecast | None = None
    ) -> Forecast:
        """From the history's last hour."""
        return next(self.replay(history, history.last_hour, tracker, weather))

    def replay(
        self, history: NetworkHistory, first: int, tracker: Tracker, weather: WeatherForecast | None = None
    ) -> Iterator[Forecast]:
        """From every hour since `first`, each as it would have been issued then."""
        if not history.stations:
            raise VocsenseError("There is no station to forecast for.")
        unit, site_unit = self.units[self.quantity], history.units.get(self.quantity, "")
        scale = conversion(self.quantity, unit or site_unit, site_unit or unit, celsius=history.celsius)[0]
        history, keys = history.in_units(self.units), station_keys(history.stations)
        for start, end in self._blocks(history, first):
            channel = self._channel(history.until(start))
            offset, oldest = channel.offset or 0.0, start - HISTORY_HOURS + 1
            observed = channel.valid(history.window(self.quantity, oldest, end))
            carried, age = last_seen(observed)
            prediction = self.predict(history, start, end, weather)
            tracker.follow(self.id, self.horizons, _high_level(observed[:HISTORY_HOURS], offset))
            for index, origin in enumerate(range(start, end + 1)):
                tracker.learn(origin, keys, lambda hour: _row(observed, hour - oldest))  # noqa: B023
                quantiles = self._quantiles(prediction, index, offset, tracker)
                tracker.remember(origin, keys, quantiles)
                live = np.where(age[origin - oldest] <= SILENCE_HOURS, 1, np.nan)
                last, silent_h = carried[origin - oldest] * live * scale, age[origin - oldest] * live
                yield Forecast(
                    origin, history.stations, self.horizons, quantiles * scale, last, silent_h, offset * scale
                )

    def _quantiles(self, prediction: Prediction, index: int, offset: float, tracker: Tracker) -> Array:
        value, table = prediction.value[index], self._spread_quantiles
        spread = np.where(table < 0, prediction.below[index, ..., None], prediction.above[index, ..., None])
        # Stretched as a logarithm below and as a plain distance above, so that neither side runs away.
        reach = tracker.stretch(value, np.where(table > 0, np.expm1(table * spread), table * spread))
        relative = np.where(reach < 0, np.expm1(np.minimum(reach, 0)), reach)
        return np.maximum(value[..., None] + (value[..., None] + offset) * relative, 0)

    @abstractmethod
    def predict(
        self, history: NetworkHistory, first: int, last: int, weather: WeatherForecast | None
    ) -> Prediction:
        """For the origins `first` to `last`, from a history that is already in `self.units`."""

    @abstractmethod
    def _channel(self, history: NetworkHistory) -> Channel: ...

    @abstractmethod
    def _blocks(self, history: NetworkHistory, first: int) -> Iterator[tuple[int, int]]: ...


class Forecaster(Issuer):
    """A model file. `intervals` overrides the kind that it was trained to give."""

    def __init__(self, data: bytes, name: str, intervals: IntervalMethod | None = None) -> None:
        self._model = Model(data, name, KIND, ForecasterCard)
        self.name, self.id, self.card = name, self._model.id, self._model.card
        recipe = self.card.recipe
        self.method, self.quantity, self.horizons = recipe.method, recipe.target.name, recipe.horizons
        self.units = self.card.units
        self.intervals = intervals or self.card.intervals
        self._spread_quantiles = np.array(self.card.spread_quantiles)
        self._kde_quantiles = np.array(self.card.kde_quantiles)

    def check_deployable(self) -> None:
        if not self.card.passed:
            raise VocsenseError(f"{self.name} failed its quality gate: {self.card.verdict}")
        if unstated := [quantity for quantity, unit in self.units.items() if not unit]:
            raise VocsenseError(
                f"{self.name} was trained with no unit for {', '.join(unstated)}: train again with "
                "units in the table's header, or with --unit or --default-units."
            )

    def predict(
        self, history: NetworkHistory, first: int, last: int, weather: WeatherForecast | None
    ) -> Prediction:
        origins = Origins(self.card.recipe, history, first, last)
        change = np.full((*origins.live.shape, len(self.horizons), 3), np.nan)
        if origins.live.any():
            change[origins.live] = np.concatenate([self._model.run(f)[0] for f in feeds(origins, weather)])
        value = self.card.recipe.target.decode(origins.base[..., None] + change[..., 0])
        widening = _silence_factor(origins.silent_h[..., None], self.horizons)
        return Prediction(
            to_resolution(value, self.card.resolution), widening * change[..., 1], widening * change[..., 2]
        )

    def _quantiles(self, prediction: Prediction, index: int, offset: float, tracker: Tracker) -> Array:
        if self.intervals == "adaptive":
            return super()._quantiles(prediction, index, offset, tracker)
        return np.maximum(prediction.value[index, ..., None] + self._kde_quantiles, 0)

    def _channel(self, history: NetworkHistory) -> Channel:
        return self.card.recipe.target

    def _blocks(self, history: NetworkHistory, first: int) -> Iterator[tuple[int, int]]:
        return blocks(history, first, history.last_hour)


class Persistence(Issuer):
    """Repeats the last value, for a site with too little history to train on. It needs no model file."""

    def __init__(self, quantity: str, horizons: Iterable[int] = range(1, 25)) -> None:
        self.id = self.method = "persistence"
        self.quantity, self.horizons, self.units = quantity, tuple(horizons), {quantity: ""}
        laplace = -np.sign(PROBABILITIES - 0.5) * np.log(1 - 2 * np.abs(PROBABILITIES - 0.5))
        self._spread_quantiles = np.tile(laplace, (len(self.horizons), 1))

    def predict(
        self, history: NetworkHistory, first: int, last: int, weather: WeatherForecast | None
    ) -> Prediction:
        channel, count = self._channel(history.until(first)), last - first + 1
        values = history.window(self.quantity, first - SILENCE_HOURS - max(self.horizons), last)
        value, age = (a[-count:, :, None] for a in last_seen(channel.valid(values)))
        encoded, spreads = channel.encode(values), []
        for horizon in self.horizons:
            # The station's own errors over the last week, starting from what is usual in urban air.
            errors = np.abs(encoded[horizon:] - encoded[:-horizon])
            seen = SILENCE_HOURS * Lookback(1.0 - np.isnan(errors), count).mean(SILENCE_HOURS)
            own = coalesce(Lookback(errors, count).mean(SILENCE_HOURS), 0)
            spreads.append((seen * own + 6 * 0.2 * horizon**0.35) / (seen + 6))
        spread = np.stack(spreads, axis=-1) * _silence_factor(age, self.horizons)
        value = np.where(age <= SILENCE_HOURS, value, np.nan).repeat(len(self.horizons), axis=-1)
        return Prediction(value, spread, spread)

    def _channel(self, history: NetworkHistory) -> Channel:
        recent = history.window(self.quantity, history.last_hour - SILENCE_HOURS, history.last_hour)
        return concentration_channel(self.quantity, "", recent)

    def _blocks(self, history: NetworkHistory, first: int) -> Iterator[tuple[int, int]]:
        # Its scale comes from the week before each origin.
        return ((hour, hour) for hour in range(first, history.last_hour + 1))


def blocks(history: NetworkHistory, first: int, last: int) -> Iterator[tuple[int, int]]:
    step = max(BLOCK // len(history.stations), 24)
    return ((start, min(start + step - 1, last)) for start in range(first, last + 1, step))


def to_resolution(values: Array, step: float) -> Array:
    """Round to the readings' step, as their median would be."""
    return np.rint(values / step) * step if step else values


def concentration_channel(name: str, unit: str, values: Array) -> Channel:
    """A log scale. Slightly negative values are noise and far lower ones faults; there is no upper limit."""
    known = values[np.isfinite(values)].astype(float)
    positive = known[known > 0] if (known > 0).any() else np.ones(1)
    usual, high = np.quantile(positive, [0.5, 0.9])
    floor = noise_floor(known)
    offset, low = max(0.25 * float(usual), floor), -max(float(high), 10 * floor)
    return Channel(name, unit, low=low, offset=offset, centre=float(np.log(usual + offset)))


def _silence_factor(silent_h: Array, horizons: tuple[int, ...]) -> Array:
    """Widens a silent station's intervals, since its forecast looks further ahead than its horizon."""
    return np.minimum(1 + silent_h / np.array(horizons), 24) ** 0.25


def _row(values: Array, index: int) -> Array:
    return values[index] if index >= 0 else np.full(values.shape[1], np.nan)


def _high_level(observed: Array, offset: float) -> float:
    known = observed[~np.isnan(observed)]
    return max(float(np.quantile(known, 0.9)), offset) if known.size else np.nan
