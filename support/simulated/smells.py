"""Complaints about a simulated site, from people who truly stood in a plume and give the time roughly."""

from dataclasses import dataclass

import numpy as np

from support.simulated import plumes
from support.simulated.plumes import GROUND, SIDE_M, START_S
from vocsense_analysis.leaks.complaint import Complaint
from vocsense_analysis.leaks.dispersion import polar, turned
from vocsense_analysis.leaks.layout import on_circle

HOURS = 19
_FIRST_H = 13  # the baselines need the hours before
_HOMES = 60
_EACH = 2  # complaints of each kind, and three times as many about our own leak


@dataclass(frozen=True)
class Smelt:
    complaint: Complaint
    ours: bool  # our leak gave most of the gas there and then
    kind: str  # "ours", or where the other source lay: "upwind", "beside" or "downwind" of the site


def _leak(random, outside):
    """Two in three go on for hours, the rest for 20 to 90 minutes, at 1/16 to 1 times the usual rate."""
    start_h = _FIRST_H + random.uniform(0, 3)
    end_h = start_h + random.uniform(20, 90) / 60 if random.random() < 1 / 3 else None
    leak = plumes.leak(random, start_h, end_h, outside)
    leak.rate /= 16 ** random.random()
    return leak


def _homes(random):
    """50 m to 2.5 km beyond the fence."""
    ways = on_circle(random.uniform(0, 360, _HOMES))
    return (
        SIDE_M / 2
        + ways * (SIDE_M / 2 / np.abs(ways).max(axis=1) + random.uniform(50, 2500, _HOMES))[:, None]
    )


def site(seed, recorded=None):
    """A site with its own leak, a source outside, or both, by the seed; and the smells that they caused."""
    random = np.random.default_rng([seed, 2])
    outside = [[False], [True], [False, True]][seed % 3]
    leaks, homes = [_leak(random, one) for one in outside], _homes(random)
    made = plumes.site(seed, HOURS, leaks=leaks, recorded=recorded, points=homes)
    own = made.elsewhere[~np.array(outside)].sum(axis=0)
    other = made.elsewhere[np.array(outside)].sum(axis=0)
    # Each person notices a minute's mean of 2 to 50 ppb.
    smelt = own + other >= 2 * 25 ** random.random(_HOMES)
    bearing = polar(leaks[-1].place - SIDE_M / 2)[1]
    off_wind = np.abs(turned(made.directions.to_numpy()[:, :1] - bearing))
    kinds = np.where(
        own > other, "ours", np.select([off_wind < 45, off_wind < 135], ["upwind", "beside"], "downwind")
    )
    smells = []
    for kind in ("ours", "upwind", "beside", "downwind"):
        cases = random.permutation(np.argwhere(smelt & (kinds == kind)))
        for minute, home in cases[: _EACH * (3 if kind == "ours" else 1)]:
            # Ten minutes out, and then to the quarter hour.
            told_s = min(round((minute + random.normal(0, 10)) / 15) * 900, HOURS * 3600)
            latitude, longitude = GROUND.to_degrees(homes[home] + random.normal(0, 20, 2))
            complaint = Complaint(float(latitude), float(longitude), START_S + told_s)
            smells.append(Smelt(complaint, kind == "ours", kind))
    return made, smells
