"""The estimator and the neighbour comparison on simulated sites."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from support.simulated import plumes
from vocsense_analysis.leaks.rises import rises
from vocsense_analysis.leaks.tracking import follow
from vocsense_analysis.sources.neighbours import compare, nearest, zero_error_of


def estimates(site):
    return list(follow(site.layout, rises(site.rows)))


def latest(issued, until_s=np.inf):
    """Each leak's last estimate by then."""
    return list({one.leak: one for one in issued if one.issued_s <= until_s}.values())


class Outcome(NamedTuple):
    """Of a true leak that was placed."""

    metres: float
    radius: float
    held: bool  # by both the radius and the outline
    outside: bool
    rate_ratio: float
    rate_held: bool


def outcome(site, leak, found):
    """By the leak among `found` that was seen longest. None if that has no place."""
    during = [one for one in found if one.seen_s > leak.start_s]
    main = max(during, key=lambda one: one.seen_s - max(one.start_s, leak.start_s), default=None)
    if main is None or main.place is None:
        return None
    area = replace(site.layout, fence_degrees=main.place.outline)
    truth = area.metres(plumes.spots("", [leak.place]))
    metres, rate = leak.metres_from(main.place), main.rate
    held = metres <= main.place.radius and bool(area.is_inside(truth)[0])
    ratio, rate_held = (
        (rate.best / leak.rate, rate.lower90 <= leak.rate <= rate.upper90) if rate else (np.nan, False)
    )
    return Outcome(metres, main.place.radius, held, main.is_outside, ratio, rate_held)


def are_told_apart(leaks, found, within_m=150):
    """Whether each true leak is the nearest to an estimate that lies close to it."""
    metres = [[leak.metres_from(one.place) for leak in leaks] for one in found if one.place]
    return len({np.argmin(each) for each in metres if min(each) < within_m}) == len(leaks)


def drift(seed, regional_ppb=30, pids=True):
    """The day on which box 0 is first named (None if never), and the other boxes named on any day."""
    means, places, direction = plumes.weeks(seed, regional_ppb=regional_ppb)
    means, uncertainties = plumes.through_pids(seed, means) if pids else (means, 0 * means)
    found, blamed = None, set()
    for day in range(1, 15):
        so_far = means[: (28 + day) * 24]
        for box, others in enumerate(nearest(places)):
            error = zero_error_of(so_far[:, box], uncertainties[: len(so_far), box])
            if finding := compare(so_far[:, box], so_far[:, others], direction[: len(so_far)], error):
                if box:
                    blamed.add(box)
                elif found is None and finding.kind == "sensitivity" and finding.size < 1:
                    found = day
    return found, blamed
