"""The one dispersion model: a Gaussian plume that follows the recorded wind.

The wind is the same all over a site. So what a source gives at a box depends only on the time and on the line
between them. For each row and distance, `Paths` has where the air came from and how far it had spread.
"""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vocsense_analysis.leaks.estimate import Plume
from vocsense_analysis.leaks.layout import on_circle
from vocsense_analysis.projection import Projection
from vocsense_analysis.sources.series import Floats, Times, Wind
from vocsense_core.averaging import direction_of, wind_vector
from vocsense_core.times import DAY_S, HOUR_S

DISTANCES = 5 * 1.6 ** np.arange(15)  # metres, at which paths are worked out
LEAD_S = HOUR_S  # the wind from so long before a row bears on it
CALM = 0.5  # m/s: below this a vane says little
UG_S = 1e9 / HOUR_S  # in 1 kg/h

_MEANDER = 0.15  # m/s across the wind, which does not die down with it
_SOURCE_WIDTH_M = 2.0  # of the wake of what leaks
_SOURCE_DEPTH_M = 0.5
_BRIGGS_S = 300  # the averaging time of the widths below; shorter means show a narrower plume
_WAKE = 0.45  # of a source's height: what it stands on mixes the plume so deep
# Briggs's open-country spreads for Pasquill's classes A to F: σ = a·x·(1 + b·x)^c
_NEUTRAL = 3
_NEUTRAL_M = 100  # nearer than their range, a plume is too shallow for heating or cooling to matter much
_ACROSS = [0.22, 0.16, 0.11, 0.08, 0.06, 0.04]
_UP = [
    (0.20, 0, 0),
    (0.12, 0, 0),
    (0.08, 2e-4, -0.5),
    (0.06, 1.5e-3, -0.5),
    (0.03, 3e-4, -1),
    (0.016, 3e-4, -1),
]
# Pasquill's classes, from 0 for A, by the sun's elevation (down) and the wind speed (across), in half cloud.
_ELEVATIONS = [-5, 7, 25, 47, 70]
_SPEEDS = [1.5, 2.5, 4, 5.5, 7]
_CLASSES = [[4.5, 4.5, 3.5, 3, 3], [3, 3, 3, 3, 3], [1, 2, 2, 3, 3], [0.5, 1, 1.5, 2.5, 3], [0, 0.5, 1, 2, 2]]


@dataclass(frozen=True, slots=True)
class Paths:
    """Times down, `DISTANCES` across; NaN where the wind is not known, or has not carried air so far."""

    bearing: Floats  # degrees, from a box to where its air was
    width: Floats  # degrees: the plume's standard deviation, as seen from the box
    depth: Floats  # metres: its standard deviation in height
    speed: Floats  # m/s
    travel_s: Floats


@dataclass(frozen=True, slots=True)
class Air:
    """A site's wind in rows of even steps, each labelled by its start. No row depends on a later one."""

    time_s: Times
    step_s: int
    wind: Wind
    paths: Paths

    @classmethod
    def of(cls, time_s: Times, step_s: int, wind: Wind, latitude: float, longitude: float) -> Self:
        stability = _stability(_sun_elevation(time_s + step_s / 2, latitude, longitude), wind.speed)
        return cls(time_s, step_s, wind, _paths(step_s, wind, stability))

    @property
    def is_moving(self) -> NDArray[np.bool_]:
        """The rows whose wind is known, and no calm."""
        return (self.wind.speed >= CALM) & np.isfinite(self.paths.bearing[:, 0])

    def upwind(self, weights: Floats) -> float:
        """The mean direction that the wind came from."""
        return float(direction_of(np.nansum(weights * wind_vector(self.wind.direction))))

    def __getitem__(self, rows: slice | Times) -> Air:
        paths = Paths(*(getattr(self.paths, field.name)[rows] for field in fields(Paths)))
        return Air(
            self.time_s[rows], self.step_s, Wind(self.wind.speed[rows], self.wind.direction[rows]), paths
        )


def dilution(
    air: Air,
    offsets: Floats,
    source_height: ArrayLike,
    box_height: ArrayLike,
    turn: float = 0,
    spread: float = 1,
) -> Floats:
    """µg/m³ for each kg/h. Times down; across, the `offsets` in metres from a box to a source.

    NaN where the wind is not known.
    """
    metres, bearing = polar(offsets)
    place = knot_of(metres)
    near = np.minimum(place.astype(int), len(DISTANCES) - 2)
    paths, share = air.paths, place - near

    def between(table: Floats) -> Floats:
        return table[:, near] * (table[:, near + 1] / table[:, near]) ** share

    along = paths.bearing[:, near] + share * turned(np.diff(paths.bearing))[:, near]
    width = between(paths.width) * spread
    across = crosswind(turned(bearing - turn - along), width) / metres
    found = (
        UG_S
        * across
        * vertical(between(paths.depth) * deepening(spread, metres), source_height, box_height)
        / between(paths.speed)
    )
    return np.where(np.isnan(paths.bearing[:, :1]), np.nan, np.nan_to_num(found))


def predicted(air: Air, plume: Plume, projection: Projection, points: Floats, heights: ArrayLike) -> Floats:
    """µg/m³ from a leak. Times down, `points` across."""
    offsets = projection.to_metres(plume.latitude, plume.longitude) - points
    return plume.rate * dilution(air, offsets, plume.height, heights, plume.turn, plume.spread)


def crosswind(off_axis: NDArray[Any], width: NDArray[Any]) -> NDArray[Any]:
    """The share of the plume in each radian. Both arguments are in degrees."""
    return np.exp(-0.5 * np.minimum((off_axis / width) ** 2, 60)) / (np.radians(width) * (2 * np.pi) ** 0.5)


def vertical(depth: Floats, source_height: ArrayLike, box_height: ArrayLike) -> Floats:
    """The share of the plume in each metre of height, with what the ground reflects."""
    source, box = np.asarray(source_height), np.asarray(box_height)
    depth = np.hypot(depth, _WAKE * source)
    both = np.exp(-0.5 * ((box - source) / depth) ** 2) + np.exp(-0.5 * ((box + source) / depth) ** 2)
    return both / (depth * (2 * np.pi) ** 0.5)


def deepening(spread: float, metres: Floats) -> Floats:
    """Far from its source, a plume that is wider than the model's is in less stable air, and so deeper."""
    return spread ** _far(metres) ** 2


def _far(metres: Floats) -> Floats:
    return metres / (metres + _NEUTRAL_M)


def polar(offsets: Floats) -> tuple[Floats, Floats]:
    """Metres, no fewer than the model resolves, and degrees clockwise from north."""
    east, north = offsets[..., 0], offsets[..., 1]
    return np.maximum(np.hypot(east, north), DISTANCES[0]), np.degrees(np.arctan2(east, north))


def knot_of(metres: Floats) -> Floats:
    """Where a distance falls among `DISTANCES`, as a fractional index."""
    return np.interp(np.log(metres), np.log(DISTANCES), range(len(DISTANCES)))


def turned(degrees: NDArray[Any]) -> NDArray[Any]:
    """Between −180 and 180."""
    return degrees - 360 * np.rint(degrees / 360)


def _paths(step_s: int, wind: Wind, stability: Floats) -> Paths:
    known = np.isfinite(wind.speed) & np.isfinite(wind.direction)
    speed = np.where(known, np.maximum(wind.speed, CALM), CALM)
    upwind = np.where(known[:, None], on_circle(wind.direction) * speed[:, None], 0)
    edges = np.arange(len(speed) + 1.0) * step_s
    run, east, north, gaps = (np.r_[0, np.cumsum(part * step_s)] for part in (speed, *upwind.T, ~known))
    # Air arrives all through a row, so it is followed back from three moments.
    arrived = (edges[:-1, None] + step_s * np.array([1, 3, 5]) / 6)[..., None]
    left = np.interp(np.interp(arrived, edges, run) - DISTANCES, run, edges)

    def since(total: Floats) -> Floats:
        return (np.interp(arrived, edges, total) - np.interp(left, edges, total)).mean(axis=1)

    travel_s, moved, length = since(edges), since(north) + 1j * since(east), since(run)
    lost = ~known[:, None] | (travel_s > LEAD_S) | (since(gaps) > np.maximum(travel_s / 2, step_s))
    mean_speed = length / travel_s
    across, up = _spreads(stability)
    across *= (step_s / _BRIGGS_S) ** 0.2
    bent = np.maximum(1 - np.abs(moved) / length, 0)  # half the variance of the directions on the way
    width = np.sqrt(across**2 + (_MEANDER / mean_speed) ** 2 + (_SOURCE_WIDTH_M / DISTANCES) ** 2 + bent)
    parts = (
        np.angle(moved, deg=True),
        np.degrees(width),
        np.hypot(up, _SOURCE_DEPTH_M),
        mean_speed,
        travel_s,
    )
    return Paths(*(np.where(lost, np.nan, part) for part in parts))


def _spreads(stability: Floats) -> tuple[Floats, Floats]:
    """σy in radians and σz in metres, between the classes on either side."""
    across = np.outer(_ACROSS, (1 + 1e-4 * DISTANCES) ** -0.5)
    up = np.array([a * DISTANCES * (1 + b * DISTANCES) ** c for a, b, c in _UP])
    shares, far = _shares(stability, range(len(_UP))), _far(DISTANCES)
    logs = np.log([across, up])
    sideways, upward = np.exp(far * (shares @ logs) + (1 - far) * logs[:, None, _NEUTRAL])
    return sideways, upward


def _stability(elevation: Floats, speed: Floats) -> Floats:
    return (
        _shares(elevation, _ELEVATIONS) @ np.array(_CLASSES) * _shares(np.nan_to_num(speed), _SPEEDS)
    ).sum(axis=1)


def _shares(values: Floats, knots: ArrayLike) -> Floats:
    """Each knot's weight in a linear interpolation."""
    at = np.asarray(knots, float)
    return np.column_stack([np.interp(values, at, one) for one in np.eye(len(at))])


def _sun_elevation(time_s: Floats, latitude: float, longitude: float) -> Floats:
    """In degrees, to within four or so."""
    days = time_s / DAY_S
    declination = np.radians(-23.44) * np.cos(2 * np.pi * (days + 10) / 365.2422)
    hour_angle, north = 2 * np.pi * (days - 0.5 + longitude / 360), np.radians(latitude)
    sine = np.sin(north) * np.sin(declination) + np.cos(north) * np.cos(declination) * np.cos(hour_angle)
    return np.degrees(np.arcsin(sine))
