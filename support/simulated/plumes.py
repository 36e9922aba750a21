"""Simulated sites. The plume is a train of Gaussian puffs in a wind that varies within each minute. Its rate
wanders, and its stability class is drawn at random: the estimator's own model has none of that."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from support.simulated import pid_zero
from vocsense_analysis.leaks.layout import Layout, Spot, on_circle
from vocsense_analysis.leaks.rows import Rows, ug_m3_per_unit
from vocsense_analysis.projection import Projection
from vocsense_analysis.sources.series import Wind, mean_wind
from vocsense_analysis.table_options import TableOptions
from vocsense_analysis.tables import read_series
from vocsense_core.times import HOUR_S

START_S = 1_750_032_000  # a midnight in June, in UTC
GROUND = Projection(51.9, 4.3)  # has its origin at the site's south-west corner
UG_M3 = float(ug_m3_per_unit("voc", "ppb"))
SIDE_M = 1000
BOXES = 12
PUFF_S = 15
PER_MINUTE = 60 // PUFF_S


def wander(random, steps, memory, columns=()):
    """Noise of unit deviation that forgets itself in `memory` steps."""
    keep = np.exp(-1 / memory)
    shocks = random.normal(size=(steps, *columns))
    shocks[1:] *= np.sqrt(1 - keep**2)
    return lfilter([1], [1, -keep], shocks, axis=0)


def layout(random):
    """Boxes unevenly along the fence, or scattered over the site."""
    if random.random() < 0.5:
        cells = random.permutation(16)[:BOXES]
        return (np.c_[cells // 4, cells % 4] + random.random((BOXES, 2))) * SIDE_M / 4
    along = (np.arange(BOXES) + random.uniform(0, 0.8, BOXES)) * 4 / BOXES
    corners = np.array([[0, 0, 1, 1, 0], [0, 1, 1, 0, 0]]) * SIDE_M
    return np.column_stack([np.interp(along, range(5), axis) for axis in corners])


def weather(random, steps):
    hour = HOUR_S / PUFF_S
    veer = np.cumsum(random.normal(size=steps)) * 20 / np.sqrt(hour)
    meander = random.uniform(10, 20) * wander(random, steps, hour / 6) + 8 * wander(random, steps, 2)
    daily = 0.3 * np.sin(2 * np.pi * (np.arange(steps) / hour / 24 + random.random()))
    speed = random.uniform(1.8, 4.5) * np.exp(daily + 0.25 * wander(random, steps, hour))
    return Wind(speed, (random.uniform(0, 360) + veer + meander) % 360)


def recorded_wind(data, name):
    """By the minute: METEC's four days, or the SPod's one, which is mostly under 1 m/s."""
    path = {"metec": "releases/metec/readings.csv.gz", "spod": "as-published/spod-pid.csv"}[name]
    frame = read_series(data / path, TableOptions(day_first=False, zone="UTC")).frame
    minutes, groups = np.unique(frame["time"], return_inverse=True)
    wind = mean_wind(groups, len(minutes), Wind(*frame[["wind_speed", "wind_direction"]].to_numpy().T))
    return Wind(*pd.DataFrame(np.c_[wind.speed, wind.direction]).ffill().bfill().to_numpy().T)


def _played(random, recorded, minutes):
    """From a random minute of the record and turned at random, with gusts within each minute."""
    rows = np.repeat(
        (random.integers(len(recorded.speed)) + np.arange(minutes)) % len(recorded.speed), PER_MINUTE
    )
    direction = recorded.direction[rows] + random.uniform(0, 360) + 8 * wander(random, len(rows), 2)
    return Wind(recorded.speed[rows], direction % 360)


def puffs(random, wind, source, points, first, last=None):
    """ppb at each step and point, from a leak of 1 kg/h on average between the steps `first` and `last`."""
    track = np.cumsum(-on_circle(wind.direction) * wind.speed[:, None] * PUFF_S, axis=0)
    run = np.cumsum(wind.speed * PUFF_S)
    across, up = random.choice([(0.11, 0.08), (0.08, 0.06), (0.06, 0.03)])  # classes C, D and E
    height = random.uniform(1, 8)
    mass = np.zeros(len(run))
    mass[first:last] = np.exp(0.4 * wander(random, len(run), 120))[first:last]
    mass *= 1e9 / HOUR_S * PUFF_S / UG_M3 / mass[first:last].mean()
    total = np.zeros((len(run), len(points)))
    for age in range(1, min(HOUR_S // PUFF_S, len(run) - first)):
        now, then = slice(first + age, None), slice(first, -age)
        travelled = (run[now] - run[then])[:, None]
        wide = 8 + across * travelled / np.sqrt(1 + 1e-4 * travelled)
        tall = 2 + up * travelled / np.sqrt(1 + 1.5e-3 * travelled)
        east, north = (source + track[now] - track[then]).T[..., None] - points.T[:, None]
        layer = sum(np.exp(-0.5 * ((2 + sign * height) / tall) ** 2) for sign in (-1, 1)) / tall
        spread = np.minimum((east**2 + north**2) / wide**2, 100)
        total[now] += mass[then, None] * layer / wide**2 * np.exp(-0.5 * spread)
    return total / (2 * np.pi) ** 1.5


@dataclass
class Leak:
    """Metres from the site's south-west corner, kg/h, and hours from the start of the record."""

    place: np.ndarray
    rate: float
    start_h: float
    end_h: float | None = None

    @property
    def start_s(self):
        return START_S + round(self.start_h * HOUR_S)

    def metres_from(self, place):
        return float(np.hypot(*(GROUND.to_metres(place.latitude, place.longitude) - self.place)))


def leak(random, start_h, end_h=None, outside=False):
    """100 to 500 ppb or so, 500 m downwind. One outside lies 0.3 to 1.5 km off, and is larger."""
    place, rate = random.uniform(0.1, 0.9, 2) * SIDE_M, 17.6 * random.uniform(1, 5)
    if outside:
        way = on_circle(random.uniform(0, 360))
        place = SIDE_M / 2 + way * (SIDE_M / 2 / np.abs(way).max() + random.uniform(300, 1500))
    return Leak(place, rate * (4 if outside else 1), start_h, end_h)


@dataclass
class Site:
    layout: Layout
    values: pd.DataFrame  # ppb, with minutes down and boxes across, as have the next two
    speeds: pd.DataFrame
    directions: pd.DataFrame
    leaks: list[Leak]
    elsewhere: np.ndarray  # true ppb: leak, minute, point

    @property
    def rows(self):
        tables = self.values, self.speeds, self.directions
        return Rows.of(self.layout, self.values.index.to_numpy(), 60, *tables, UG_M3)


def spots(prefix, points):
    return tuple(
        Spot(f"{prefix}{i}", *map(float, GROUND.to_degrees(point))) for i, point in enumerate(points)
    )


def site(seed, hours=48, leak_hours=24, *, leaks=None, recorded=None, turn=0, outside=False, points=()):
    """A fenced square kilometre, with one leak in its last `leak_hours` unless `leaks` lists others.

    The wind is made up unless it is `recorded`. The air moves `turn` degrees clockwise of what all vanes say.
    """
    random = np.random.default_rng(seed)
    boxes, minutes = layout(random), hours * 60
    if leaks is None:
        leaks = [leak(random, hours - leak_hours, outside=outside)] if leak_hours else []
    wind = _played(random, recorded, minutes) if recorded else weather(random, minutes * PER_MINUTE)
    air = 20 * np.exp(0.5 * wander(random, minutes, 180))[:, None] + np.zeros(BOXES)
    fog = np.exp(-(((np.arange(minutes) - minutes + random.uniform(60, 1400)) / 90) ** 4))
    air += fog[:, None] * random.choice([0, 150]) * random.uniform(0.5, 1.5, BOXES)
    vehicles = random.random(air.shape) < 1 / 400
    air += lfilter([1, 0.6, 0.2], [1], vehicles * random.exponential(80, air.shape), axis=0)
    everywhere = np.vstack([boxes, np.reshape(points, (-1, 2))])
    gas = np.zeros((len(leaks), minutes, len(everywhere)))
    for at, one in enumerate(leaks):
        steps = (h and round(h * 60) * PER_MINUTE for h in (one.start_h, one.end_h))
        plume = puffs(random, wind, one.place, everywhere, *steps)
        gas[at] = one.rate * plume.reshape(minutes, PER_MINUTE, -1).mean(axis=1)
    read = (air + gas.sum(axis=0)[:, :BOXES]) * random.lognormal(0, 0.15, BOXES) + random.normal(0, 10, BOXES)
    read += random.normal(0, 1.5, air.shape) + 3 * wander(random, minutes, 240, [BOXES])
    # One mast for the site, or a vane on each box; each is a few degrees out.
    errors = random.normal(-turn, 3, 1 if random.random() < 0.5 else BOXES)
    measured = mean_wind(np.arange(len(wind.speed)) // PER_MINUTE, minutes, wind)
    vanes = measured.direction[:, None] + errors + random.normal(0, 5, (minutes, len(errors)))
    time_s = START_S + np.arange(minutes) * 60
    read, _ = pid_zero.reported(random, time_s, read)
    fence = spots("", np.array([[0, 0], [0, 1], [1, 1], [1, 0], [0, 0]]) * SIDE_M)
    placed = Layout(spots("box-", boxes), (), [(corner.longitude, corner.latitude) for corner in fence])
    tables = (
        pd.DataFrame(table, time_s, placed.names[: table.shape[1]])
        for table in (read, measured.speed[:, None] + 0 * errors, vanes % 360)
    )
    return Site(placed, *tables, leaks, gas[..., BOXES:])


def weeks(seed, loss=0.3, days_before=28, days_after=14, regional_ppb=30):
    """A fleet's hourly means, places and wind directions, from sensors whose zeros are steady.

    Box 0 loses sensitivity after `days_before`, at once or over three days. Box 1 stands 30 to 80 m from a
    real source, which starts then, stops then, or runs throughout.
    """
    random = np.random.default_rng(seed)
    boxes, hours = layout(random), (days_before + days_after) * 24
    day = np.arange(hours) / 24
    speed = 3 * np.exp(0.3 * np.sin(2 * np.pi * day) + 0.4 * wander(random, hours, 12))
    direction = 100 * wander(random, hours, 30) + random.uniform(0, 360)
    # Still air raises both the region's VOC and a plume, which is what makes the two hard to tell apart.
    regional = regional_ppb * (3 / speed) ** 0.6 * np.exp(0.4 * wander(random, hours, 18))
    air = regional[:, None] * np.exp(0.08 * wander(random, hours, 4, [BOXES]))
    side = random.uniform(0, 2 * np.pi)
    offset = boxes[1] + random.uniform(30, 80) * np.array([np.sin(side), np.cos(side)]) - boxes
    turn = (direction[:, None] - np.degrees(np.arctan2(*offset.T)) + 180) % 360 - 180
    running = [day >= 0, day >= days_before, day < days_before][random.integers(3)]
    strength = running * random.uniform(100, 1000) * 3 / speed * random.lognormal(0, 0.4, hours)
    air += strength[:, None] * np.exp(-np.abs(turn) / 18) * (50 / np.hypot(*offset.T)) ** 1.5
    gain = random.lognormal(0, 0.05, BOXES) * np.exp(0.02 * wander(random, hours, 200, [BOXES]))
    gain[:, 0] *= 1 - loss * np.clip((day - days_before) / random.choice([0.01, 3]), 0, 1)
    zero = random.normal(0, 8, BOXES) + 2 * wander(random, hours, 48, [BOXES])
    return air * gain + zero + random.normal(0, 1, air.shape), boxes, direction % 360


def through_pids(seed, means):
    """Hourly means and their uncertainties, as boxes with drifting PIDs would report this air."""
    per_hour, hours = 12, len(means)
    time_s = np.arange(hours * per_hour) * HOUR_S / per_hour
    fine = np.transpose([np.interp(time_s, (np.arange(hours) + 0.5) * HOUR_S, box) for box in means.T])
    reported = pid_zero.reported(np.random.default_rng([seed, 1]), time_s, fine)
    return tuple(part.reshape(hours, per_hour, -1).mean(axis=1) for part in reported)
