"""Learns a PID's zero from its own readings, for the box, the gateway and tables. No I/O.

One filter has terms for temperature, humidity and the time of day. A second has the time of day alone, and
serves while there is no temperature. Both learn every five minutes from the median reading, which a short
plume does not move. A reading's zero therefore comes from earlier readings only.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import field
from numpy.typing import ArrayLike

from vocsense_core.flags import AT_LEAST, Use, barred_from
from vocsense_core.terms import Floats
from vocsense_core.times import DAY_S, HOUR_S
from vocsense_core.zero_filter import FilterState, Prior, ZeroFilter

# What a zero and a span may be out by, unless a box's routines are set otherwise.
ZERO_LIMIT_PPB, SPAN_LIMIT_PERCENT = 10.0, 10.0
EQUIVALENTS = "ppb as isobutylene"  # the unit that a zero is learnt in
WEATHER = ("temperature", "humidity")
LABEL = "zero"  # ends a calibration id where the learnt zero made the value
NOT_AIR = barred_from(Use.MEANS) | int(AT_LEAST)  # nothing is learnt from a reading with these flags

_STEP_S = 300
_LONGEST_GAP_S = 7 * DAY_S  # a longer one may be the clock being set
_WEATHER_LAG_S, _CELL_LAG_S = 600.0, HOUR_S
_WEATHER_HOLDS_S = 1800.0
# Sizes from here on are in detection limits.
_PLAUSIBLE_ZERO = 300.0  # a healthy PID's zero spanned 160 in a month
_LOWEST = -2000.0  # below the electrical zero of any PID, so a code for a missing value
# Every coefficient starts at 0, so no sign is taken from another sensor. The terms are:
# drift; a °C; 100 % of humidity; saturation; a °C that the cell lags by; the daily sine and cosine.
_WITH_WEATHER = Prior((10.0, 2.0, 15.0, 25.0, 2.0, 6.0, 6.0), spread=8.0, most_drift=100.0)
_WITHOUT_WEATHER = Prior((10.0, 15.0, 15.0), spread=15.0, most_drift=150.0)  # its drift holds the seasons


class Zero(NamedTuple):
    ppb: float
    uncertainty: float  # 95 % half-width

    def times(self, factor: float) -> Zero:
        return Zero(factor * self.ppb, factor * self.uncertainty)


class _Weather(msgspec.Struct):
    """Smoothed, with NaN for what has never been measured."""

    temperature: float = field(name="temperature", default=math.nan)
    cell_temperature: float = field(name="cell_temperature", default=math.nan)
    humidity: float = field(name="humidity", default=math.nan)
    first_temperature: float = field(name="first_temperature", default=math.nan)
    first_humidity: float = field(name="first_humidity", default=math.nan)
    measured_s: float = field(name="measured_s", default=-math.inf)


class ZeroState(msgspec.Struct):
    """Stored in a box's `memory.msgpack`."""

    first_s: float = field(name="first_s")
    last_s: float = field(name="last_s")
    weather: _Weather = field(name="weather")
    with_weather: FilterState | None = field(name="with_weather")
    without_weather: FilterState | None = field(name="without_weather")
    drifted: bool = field(name="drifted", default=False)  # implausibly far, at any time


@dataclass(slots=True)
class _Model:
    filter: ZeroFilter
    terms: list[float]
    excesses: list[float]  # of this step's readings
    deviation: float = math.nan


def dampness(humidity: float) -> float:
    """0 in dry air and 1 at saturation. Water on a cell's surfaces matters only above about 80 %."""
    return 0.0 if math.isnan(humidity) else (min(max(humidity, 0.0), 100.0) / 100) ** 8


class ZeroTracker:
    """Starts at a zero routine. It takes physical values, which are after that zero and a span."""

    def __init__(self, detection_ppb: float, state: ZeroState | None = None) -> None:
        self.detection_ppb = detection_ppb
        state = state or ZeroState(math.nan, math.nan, _Weather(), None, None)
        self._first_s, self._last_s, self._weather = state.first_s, state.last_s, state.weather
        self._with_weather = _Model(ZeroFilter(_WITH_WEATHER, state.with_weather), [], [])
        self._without = _Model(ZeroFilter(_WITHOUT_WEATHER, state.without_weather), [], [])
        self._opened_s, self._span_s = self._last_s, float(_STEP_S)
        self._in_force, self._drifted = self._without, state.drifted

    @property
    def state(self) -> ZeroState:
        filters = self._with_weather.filter.state, self._without.filter.state
        weather = msgspec.structs.replace(self._weather)
        return ZeroState(self._first_s, self._last_s, weather, *filters, self._drifted)

    @property
    def implausible(self) -> bool:
        """Whether the zero has moved farther than a healthy sensor's does."""
        model = self._in_force
        return self._drifted or abs(model.filter.level(model.terms)) > _PLAUSIBLE_ZERO

    def update(self, time_s: float, ppb: float, flags: int, temperature: float, humidity: float) -> Zero:
        """The zero of one reading, which is then learnt from. Weather that is missing is NaN."""
        if math.isnan(self._first_s):
            self._first_s = self._last_s = self._opened_s = time_s
        models = self._with_weather, self._without
        new_step = time_s // _STEP_S != self._last_s // _STEP_S or not self._without.terms
        if new_step:
            for model in models:
                if excesses := sorted(model.excesses):
                    model.filter.learn(model.terms, excesses[(len(excesses) - 1) // 2], self._span_s)
                    model.excesses.clear()
        self._follow_weather(time_s, temperature, humidity)
        self._last_s = time_s
        self._with_weather.terms, self._without.terms = self._terms(self._weather.humidity)
        if new_step:
            self._open_step(time_s)
        has_weather = abs(time_s - self._weather.measured_s) <= _WEATHER_HOLDS_S
        self._in_force = self._with_weather if has_weather else self._without
        if _LOWEST < ppb / self.detection_ppb < math.inf and not flags & NOT_AIR:
            for model in models if has_weather else models[1:]:
                model.excesses.append(ppb / self.detection_ppb - model.filter.level(model.terms))
        model = self._in_force
        self._drifted |= model.filter.drifted
        return Zero(model.filter.level(model.terms), 2 * model.deviation).times(self.detection_ppb)

    def in_dry_gas(self) -> Zero:
        """What gas from a cylinder of zero air should read now."""
        model = self._in_force
        if not model.terms:
            return Zero(0.0, 0.0)
        terms = self._terms(0.0)[model is self._without]
        return Zero(model.filter.level(terms), 2 * model.filter.deviation(terms)).times(self.detection_ppb)

    def _open_step(self, time_s: float) -> None:
        elapsed_s = min(max(time_s - self._opened_s, 0.0), _LONGEST_GAP_S)
        self._opened_s, self._span_s = time_s, min(max(elapsed_s, _STEP_S), HOUR_S)
        for model, damp in ((self._with_weather, dampness(self._weather.humidity)), (self._without, 0.0)):
            model.filter.advance(elapsed_s, damp)
            model.deviation = model.filter.deviation(model.terms)

    def _follow_weather(self, time_s: float, temperature: float, humidity: float) -> None:
        weather = self._weather
        if not -60 <= temperature <= 90:  # missing, or a failed sensor's
            return
        elapsed_s, weather.measured_s = abs(time_s - weather.measured_s), time_s
        if math.isnan(weather.temperature):
            weather.temperature = weather.cell_temperature = weather.first_temperature = temperature
        share = -math.expm1(-elapsed_s / _WEATHER_LAG_S)
        weather.temperature += share * (temperature - weather.temperature)
        weather.cell_temperature -= math.expm1(-elapsed_s / _CELL_LAG_S) * (
            temperature - weather.cell_temperature
        )
        if 0 <= humidity <= 110:  # in fog, a sound sensor reads a little over 100
            if math.isnan(weather.humidity):
                weather.humidity = weather.first_humidity = humidity
            weather.humidity += share * (humidity - weather.humidity)

    def _terms(self, humidity: float) -> tuple[list[float], list[float]]:
        """With and without weather. All but the drift's are 0 at the start, when the zero was right."""
        weather = self._weather
        now, first = (2 * math.pi * (time_s / DAY_S % 1) for time_s in (self._last_s, self._first_s))
        daily = [math.sin(now) - math.sin(first), math.cos(now) - math.cos(first)]
        terms = (
            weather.temperature - weather.first_temperature,
            (humidity - weather.first_humidity) / 100,
            dampness(humidity) - dampness(weather.first_humidity),
            weather.temperature - weather.cell_temperature,
        )
        return [1.0, *(0.0 if math.isnan(term) else term for term in terms), *daily], [1.0, *daily]


def zero_limit_ppb(detection_ppb: float, wanted_ppb: float = ZERO_LIMIT_PPB) -> float:
    """No sensor can be zeroed to less than twice its detection limit."""
    return max(wanted_ppb, 2 * detection_ppb)


def corrected(
    physical: float, zero: Zero, offset_ppb: float, share: float, *, subtract: bool = True
) -> tuple[float, float]:
    """A reading's value and 95 % half-width. `offset_ppb` and `share` are the errors of the zero and span."""
    uncertainty = math.hypot(offset_ppb, zero.uncertainty, share * (physical - zero.ppb))
    return (physical - zero.ppb, uncertainty) if subtract else (physical, uncertainty + abs(zero.ppb))


def corrected_rows(
    tracker: ZeroTracker,
    times_s: ArrayLike,
    ppb: ArrayLike,
    flags: ArrayLike,
    weather: tuple[ArrayLike, ArrayLike],
    *,
    subtract: bool = True,
) -> tuple[Floats, Floats, Floats]:
    """Values, uncertainties and zeros of rows in time order, as a box with the default limits gives them."""
    errors = zero_limit_ppb(tracker.detection_ppb), SPAN_LIMIT_PERCENT / 100
    columns = [column.tolist() for column in np.broadcast_arrays(times_s, ppb, flags, *weather)]
    results = np.empty((len(columns[0]), 3))
    for i, row in enumerate(zip(*columns, strict=True)):
        zero = tracker.update(*row)
        results[i] = *corrected(row[1], zero, *errors, subtract=subtract), zero.ppb
    return results[:, 0], results[:, 1], results[:, 2]
