"""Deciding, from the training data, how each quantity enters a model."""

import numpy as np
import pandas as pd

from vocsense_analysis.forecast.card import Channel, Imputation, Method, Recipe
from vocsense_analysis.forecast.history import Array, NetworkHistory
from vocsense_analysis.forecast.runtime import concentration_channel
from vocsense_analysis.forecast.weather import WeatherForecast
from vocsense_analysis.gridding.grid import spacing_m
from vocsense_analysis.projection import Projection
from vocsense_core.averaging import DIRECTION
from vocsense_core.units import WEATHER_UNITS

MOST_POLLUTANTS = 9
_LEAST_SHARE = 0.3  # of hours in which some station must have an input
_SEASONAL_HOURS = 18 * 730
_SKEWED = ("wind_speed", "rain")


def make_recipe(
    history: NetworkHistory,
    quantity: str,
    method: Method,
    horizons: tuple[int, ...],
    imputation: Imputation,
    weather: WeatherForecast | None,
) -> Recipe:
    projection = Projection.around(history.latitude, history.longitude)
    places = projection.to_metres(history.latitude, history.longitude)
    measuring = np.isfinite(history.values[quantity]).any(axis=0)
    spacing = spacing_m(places[measuring])
    context = [] if method == "graph-unet" else _context(history, quantity)
    columns = weather.values if weather else {}
    return Recipe(
        method=method,
        horizons=horizons,
        target=concentration_channel(quantity, history.units.get(quantity, ""), history.values[quantity]),
        context=tuple(_channel(name, history.units.get(name, ""), history.values[name]) for name in context),
        weather=tuple(
            _channel(name, weather.units.get(name, ""), values, linear=True)
            for name, values in columns.items()
            if weather and _varies(values)
        ),
        imputation=imputation,
        latitude=projection.latitude,
        longitude=projection.longitude,
        spacing_m=spacing,
        radius_m=max(float(np.abs(places[measuring]).max()), spacing),
        seasonal=history.last_hour - history.first_hour >= _SEASONAL_HOURS,
    )


def _context(history: NetworkHistory, quantity: str) -> list[str]:
    """The weather, and the pollutants that move most with the target."""
    regional = pd.DataFrame(
        {
            name: pd.DataFrame(history.window(name, history.first_hour, history.last_hour)).mean(axis=1)
            for name, values in history.values.items()
            if name == quantity or _varies(values)
        }
    )
    regional = regional[regional[quantity].notna()]
    usable = regional.columns[regional.notna().mean() >= _LEAST_SHARE].drop(quantity)
    pollutants = [name for name in usable if name not in WEATHER_UNITS]
    if len(pollutants) > MOST_POLLUTANTS:
        ranks = regional.rank()
        pollutants = list(ranks[pollutants].corrwith(ranks[quantity]).abs().nlargest(MOST_POLLUTANTS).index)
    return [name for name in usable if name in WEATHER_UNITS or name in pollutants]


def _varies(values: Array) -> bool:
    known = values[np.isfinite(values)]
    return bool(known.size and known.min() < known.max())


def _channel(name: str, unit: str, values: Array, *, linear: bool = False) -> Channel:
    if name == DIRECTION:
        return Channel(name, unit, low=0, high=360)
    low, middle, high = np.quantile(values[np.isfinite(values)].astype(float), [0.1, 0.5, 0.9]).tolist()
    if name in _SKEWED or not (linear or name in WEATHER_UNITS or middle < 0):
        return concentration_channel(name, unit, values)
    span = high - low or float(np.nanmax(values) - np.nanmin(values))
    return Channel(name, unit, low=low - 4 * span, high=high + 4 * span, centre=middle, scale=span / 2)
