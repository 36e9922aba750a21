"""The metadata in a forecaster's model file."""

from typing import Literal

import msgspec
import numpy as np

from vocsense_analysis.forecast.arrays import exact
from vocsense_analysis.forecast.history import Array
from vocsense_core.models import Card

KIND = "forecaster"

Method = Literal["auto", "xgboost-gcn-mlr", "graph-unet"]
Imputation = Literal["neighbours", "knn-euclidean", "knn-mahalanobis"]
IntervalMethod = Literal["adaptive", "sparse-kde"]


class Channel(msgspec.Struct, frozen=True):
    """How one quantity enters a model. Concentrations go in as logarithms: their errors are relative."""

    name: str
    unit: str  # empty where the training table stated none
    low: float  # outside `low` to `high` a value is taken as an instrument's fault, so as missing
    high: float | None = None
    offset: float | None = None  # added before the logarithm; None for a linear scale
    centre: float = 0.0
    scale: float = 1.0

    def valid(self, values: Array) -> Array:
        high = np.finfo(np.float32).max if self.high is None else self.high
        values = np.where((values >= self.low) & (values <= high), values, np.nan).astype(float)
        return values if self.offset is None else np.maximum(values, 0)

    def encode(self, values: Array) -> Array:
        values = self.valid(values)
        if self.offset is not None:
            values = np.log(values + self.offset)
        return exact((values - self.centre) / self.scale)

    def decode(self, encoded: Array) -> Array:
        values = encoded * self.scale + self.centre
        return values if self.offset is None else np.maximum(np.exp(values) - self.offset, 0)


class Recipe(msgspec.Struct, frozen=True, kw_only=True):
    """All that turns a history into a model's inputs. It names no station, so any network can use it."""

    method: Method
    horizons: tuple[int, ...]
    target: Channel
    context: tuple[Channel, ...]  # other pollutants, and measured weather
    weather: tuple[Channel, ...] = ()  # columns of a weather forecast
    imputation: Imputation
    latitude: float  # of the training network's centre
    longitude: float
    spacing_m: float  # between its neighbouring stations
    radius_m: float
    seasonal: bool  # whether training saw enough years to learn the seasons


class Score(msgspec.Struct, frozen=True):
    """One horizon, on hours later than any that the scored model was fitted to."""

    horizon: int
    forecasts: int
    mae: float
    persistence_mae: float


class ForecasterCard(Card, frozen=True, kw_only=True):
    kind: str = KIND
    recipe: Recipe
    first_hour: int
    last_hour: int
    stations: int
    simulated: bool = False
    resolution: float = 0.0  # the step that readings come in, if they do; forecasts keep to it
    intervals: IntervalMethod = "adaptive"
    # A row for each horizon, a column for each of `intervals.PROBABILITIES`.
    spread_quantiles: tuple[list[float], ...] = ()  # errors over the model's own spread, in logarithms
    kde_quantiles: tuple[list[float], ...] = ()  # errors in the quantity's unit
    scored_from: int = 0
    scores: tuple[Score, ...] = ()
    importance: dict[str, float] = msgspec.field(default_factory=dict)  # shares of the trees' gain
    details: dict[str, str] = msgspec.field(default_factory=dict)
    passed: bool = False
    verdict: str = ""

    @property
    def units(self) -> dict[str, str]:
        return {channel.name: channel.unit for channel in (self.recipe.target, *self.recipe.context)}
