"""The inputs of the `auto` method: a row for each origin, station and horizon.

Levels are given relative to the station's value at the origin, so one model serves every station, and one
that joins later. Each station's climatology comes from its own last four weeks. NaN is unknown.
"""

from collections.abc import Iterator

import numpy as np

from vocsense_analysis.forecast.arrays import Lookback, coalesce, exact, regional_mean, weighted_mean
from vocsense_analysis.forecast.history import Array
from vocsense_analysis.forecast.neighbours import SECTORS
from vocsense_analysis.forecast.origins import Origins, wind_components
from vocsense_analysis.forecast.weather import WeatherForecast
from vocsense_core.units import WEATHER_UNITS

Columns = Iterator[tuple[str, Array]]

_YEAR_HOURS = 365.2422 * 24


class Features:
    """Names read `source: what`. Rows are made on demand, since all of them would not fit in memory."""

    def __init__(self, origins: Origins, weather: WeatherForecast | None = None) -> None:
        self.origins = origins
        self._weather = weather
        count = len(origins.hours)
        # The same hour on earlier days, for each hour of the day that ends at an origin.
        day = Lookback(origins.measured.values, count + 23)
        self._daily = {
            "yesterday": origins.filled.values[1:],
            "usual over 7 days": day.periodic_mean(24, 7),
            "usual over 4 weeks": day.periodic_mean(24, 27),
        }
        self._daily |= {f"{name}, regional": regional_mean(v) for name, v in self._daily.items()}
        self._weekly = Lookback(origins.measured.values, count + 167).periodic_mean(168, 3)
        self._wind: dict[str, Array] = {}
        now = dict(self._own()) | dict(self._context()) | dict(self._around())
        self._now = np.empty((*origins.base.shape, len(now)), np.float32)
        for index, column in enumerate(now.values()):
            self._now[..., index] = column
        none = np.zeros(0, np.intp)
        self.names = [*now, *(name for name, _ in self._ahead(none, none, none))]

    def rows(self, origin: Array, station: Array, horizon: Array) -> Array:
        """[..., names], for indices of origins and stations, and horizons in hours, broadcast together."""
        rows = np.empty((*np.broadcast(origin, station, horizon).shape, len(self.names)), np.float32)
        known = self._now.shape[-1]
        rows[..., :known] = self._now[origin, station]
        for index, (_, column) in enumerate(self._ahead(origin, station, horizon), known):
            rows[..., index] = column
        return rows

    def _own(self) -> Columns:
        origins = self.origins
        base, filled, measured = origins.base, origins.filled, origins.measured
        yield "own: level", base
        yield "own: silence", np.log1p(origins.silent_h)
        for hours in (1, 2, 3, 4, 6, 9, 12, 18, 23, 24):
            yield f"own: change in {hours} h", filled.change(hours)
        for hours in (6, 24, 72):
            yield f"own: mean of {hours} h", measured.mean(hours) - base
        day = np.stack([filled.lag(hours) for hours in range(24)])
        yield "own: highest of 24 h", np.fmax.reduce(day) - base
        yield "own: lowest of 24 h", np.fmin.reduce(day) - base
        steps = Lookback(np.abs(np.diff(measured.values, axis=0)), len(base))
        for hours in (4, 24, 168):
            yield f"own: volatility over {hours} h", np.sqrt(steps.mean(hours))
        for days in (7, 28):
            yield f"climate: mean of {days} days", measured.mean(24 * days) - base
        yield "climate: level", measured.mean(672)
        yield "climate: usual now, over 7 days", self._daily["usual over 7 days"][23:] - base
        yield "climate: usual now, over 4 weeks", self._daily["usual over 4 weeks"][23:] - base
        yield "place: east", np.clip(origins.neighbours.east_m / origins.recipe.radius_m, -1, 1)
        yield "place: north", np.clip(origins.neighbours.north_m / origins.recipe.radius_m, -1, 1)

    def _context(self) -> Columns:
        for name, values in self.origins.context.items():
            local, region = self.origins.local(name), Lookback(regional_mean(values), len(self.origins.hours))
            yield f"{name}: level", local.lag()
            yield f"{name}: change in 1 h", local.change(1)
            yield f"{name}: above the day's mean", local.lag() - local.mean(24)
            yield f"{name}: regional change in 3 h", region.change(3)
            if name in ("wind_east", "wind_north"):
                self._wind[name] = exact((local.lag() + region.lag()) / 2)
                yield f"{name}: regional", region.lag()
                yield f"{name}: regional mean of 12 h", region.mean(12)
            elif name in WEATHER_UNITS:
                yield f"{name}: regional change in 24 h", region.change(24)
            else:
                yield f"{name}: regional change in 1 h", region.change(1)
                yield f"{name}: above the region", local.lag() - region.lag()

    def _around(self) -> Columns:
        origins = self.origins
        base, near, measured = origins.base, origins.neighbours.near, origins.measured
        anomaly = measured.lag() - measured.mean(168)
        own_anomaly = base - measured.mean(168)
        yield "neighbours: level", weighted_mean(measured.lag(), near) - base
        yield "neighbours: anomaly", weighted_mean(anomaly, near) - own_anomaly
        yield "neighbours: regional level", regional_mean(measured.lag()) - base
        yield "neighbours: regional anomaly", regional_mean(anomaly) - own_anomaly
        yield "neighbours: regional scatter", regional_mean(np.abs(anomaly - regional_mean(anomaly)))
        yield "neighbours: regional mean of 24 h", regional_mean(measured.mean(24) - measured.lag())
        for hours in (1, 2, 4):
            yield f"neighbours: change in {hours} h", weighted_mean(measured.change(hours), near)
        for hours in (1, 3, 8):
            yield f"neighbours: regional change in {hours} h", regional_mean(measured.change(hours))
        for name, field, own in (("anomaly", anomaly, own_anomaly), ("change", measured.change(1), 0)):
            sides = [mean - own for mean in origins.neighbours.sector_means(field)]
            for sector, side in zip(SECTORS, sides, strict=True):
                yield f"neighbours: {name} to the {sector}", side
            north, east, south, west = (coalesce(side, 0) for side in sides)
            present = np.where(np.isnan(field), np.nan, 0)
            yield f"neighbours: {name}, slope north", regional_mean(north - south + present)
            yield f"neighbours: {name}, slope east", regional_mean(east - west + present)
            if self._wind:
                u, v = self._wind["wind_east"], self._wind["wind_north"]
                upwind = np.abs(u) * np.where(u > 0, east, west) + np.abs(v) * np.where(v > 0, north, south)
                yield f"neighbours: {name} upwind", upwind

    def _ahead(self, origin: Array, station: Array, horizon: Array) -> Columns:
        origins = self.origins
        base, hour = origins.base[origin, station], origins.hours[origin] + horizon
        yield "clock: horizon", np.log(horizon)
        yield from self._clock(hour)
        same_hour = origin + (horizon - 1) % 24
        for name, values in self._daily.items():
            source = "own" if name.startswith("yesterday") else "climate"
            if name.endswith("regional"):
                yield f"{source}: {name} change", values[same_hour, 0] - values[origin + 23, 0]
            else:
                yield f"{source}: {name}", values[same_hour, station] - base
        usual = self._daily["usual over 4 weeks"]
        yield "climate: usual change", usual[same_hour, station] - usual[origin + 23, station]
        yield "climate: same weekday", self._weekly[origin + horizon - 1, station] - base
        yield from self._weather_ahead(hour, horizon)

    def _clock(self, hour: Array) -> Columns:
        """Mean solar time at the network's centre, which needs no time zone."""
        recipe = self.origins.recipe
        solar = hour + 0.5 + recipe.longitude / 15
        turn = 2 * np.pi * (solar % 24) / 24
        for harmonic in (1, 2):
            yield f"clock: sine {harmonic}", exact(np.sin(harmonic * turn))
            yield f"clock: cosine {harmonic}", exact(np.cos(harmonic * turn))
        yield "clock: hour", solar % 24
        weekday = (solar // 24 + 3) % 7  # 1970 began on a Thursday
        yield "clock: weekday", weekday
        for day, name in ((0, "Monday"), (4, "Friday"), (5, "Saturday"), (6, "Sunday")):
            yield f"clock: {name}", weekday == day
        declination = np.radians(-23.44) * np.cos(2 * np.pi * (hour + 240) / _YEAR_HOURS)
        north = np.radians(recipe.latitude)
        sun = np.sin(north) * np.sin(declination) - np.cos(north) * np.cos(declination) * np.cos(turn)
        yield "clock: sun's height", np.rint(16 * np.maximum(sun, -0.25))  # coarse, or it would be a date
        if recipe.seasonal:
            yield "clock: season", np.rint(10 * declination)

    def _weather_ahead(self, hour: Array, horizon: Array) -> Columns:
        """At the forecast hour, halfway to it, and as a change since the origin's next hour."""
        then, halfway, soon = (
            self._weather_at(hour - horizon + lead, lead) for lead in (horizon, (horizon + 1) // 2, 1)
        )
        for name, values in then.items():
            yield f"forecast: {name}", values
            yield f"forecast: {name} halfway", halfway[name]
            yield f"forecast: {name} change", values - soon[name]

    def _weather_at(self, hour: Array, lead: Array | int) -> dict[str, Array]:
        found, speed = {}, np.ones(hour.shape)
        for channel in self.origins.recipe.weather:
            values = np.full(hour.shape, np.nan)
            if self._weather:
                values = self._weather.known(channel, hour, np.asarray(lead))
            found[channel.name] = channel.encode(values)
            if channel.name == "wind_speed":
                speed = channel.valid(values) / np.exp(channel.centre)
        return wind_components(found.pop("wind_direction", None), speed) | found
