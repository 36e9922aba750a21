"""Simulated sites. The plume is a train of Gaussian puffs carried by a meandering wind, with Briggs's
spreads, ground reflection and travel time: none of which the locator's own model has."""

import numpy as np
from scipy.signal import lfilter

from support.simulated import pid_zero
from vocsense_analysis.sources.series import Wind, from_minutes
from vocsense_core.times import HOUR_S

SIDE_M = 1000
BOXES = 12
PUFF_S = 15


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


def puffs(random, wind, source, boxes, first):
    """Concentration at each step and box from a leak that starts at step `first`."""
    angle = np.radians(wind.direction)
    track = np.cumsum(-np.c_[np.sin(angle), np.cos(angle)] * wind.speed[:, None] * PUFF_S, axis=0)
    run = np.cumsum(wind.speed * PUFF_S)
    across, up = random.choice([(0.11, 0.08), (0.08, 0.06), (0.06, 0.03)])  # classes C, D and E
    height = random.uniform(1, 8)
    mass = np.exp(0.4 * wander(random, len(run), 120)) * (np.arange(len(run)) >= first)
    total = np.zeros((len(run), len(boxes)))
    for age in range(1, 100):
        now, then = slice(first + age, None), slice(first, -age)
        travelled = (run[now] - run[then])[:, None]
        wide = 8 + across * travelled / np.sqrt(1 + 1e-4 * travelled)
        tall = 2 + up * travelled / np.sqrt(1 + 1.5e-3 * travelled)
        apart = ((source + track[now] - track[then])[:, None] - boxes) ** 2
        layer = sum(np.exp(-0.5 * ((2 + sign * height) / tall) ** 2) for sign in (-1, 1)) / tall
        total[now] += mass[then, None] * np.exp(-0.5 * apart.sum(axis=2) / wide**2) / wide**2 * layer
    return total * random.uniform(1, 5) * 2e6  # 100 to 500 ppb or so, 500 m downwind


def site(seed, hours=48, leak_hours=24, rows=from_minutes):
    """Each box's series, the boxes' places, and the leak's."""
    random = np.random.default_rng(seed)
    boxes, source = layout(random), random.uniform(0.1, 0.9, 2) * SIDE_M
    minutes, per_minute = hours * 60, 60 // PUFF_S
    wind = weather(random, minutes * per_minute)
    air = 20 * np.exp(0.5 * wander(random, minutes, 180))[:, None] + np.zeros(BOXES)
    fog = np.exp(-(((np.arange(minutes) - minutes + random.uniform(60, 1400)) / 90) ** 4))
    air += fog[:, None] * random.choice([0, 150]) * random.uniform(0.5, 1.5, BOXES)
    vehicles = random.random(air.shape) < 1 / 400
    air += lfilter([1, 0.6, 0.2], [1], vehicles * random.exponential(80, air.shape), axis=0)
    if leak_hours:
        plume = puffs(random, wind, source, boxes, round((hours - leak_hours) * 60) * per_minute)
        air += plume.reshape(minutes, per_minute, BOXES).mean(axis=1)
    read = air * random.lognormal(0, 0.15, BOXES) + random.normal(0, 10, BOXES)
    read += random.normal(0, 1.5, air.shape) + 3 * wander(random, minutes, 240, [BOXES])
    # One mast for the site, or a vane on each box; each is a few degrees out.
    errors = random.normal(0, 3, 1 if random.random() < 0.5 else BOXES)
    vanes = wind.direction[::per_minute, None] + errors + random.normal(0, 5, (minutes, len(errors)))
    vanes = np.broadcast_to(vanes % 360, air.shape)
    time_s, speed = np.arange(minutes) * 60, wind.speed[::per_minute]
    read, _ = pid_zero.reported(random, time_s, read)
    series = {f"box-{i}": rows(time_s, read[:, i], Wind(speed, vanes[:, i])) for i in range(BOXES)}
    return series, dict(zip(series, map(tuple, boxes), strict=True)), source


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
