"""The locator and the neighbour comparison on simulated sites."""

import numpy as np
from scipy.spatial import Delaunay

from support.simulated import plumes
from vocsense_analysis.sources.baseline import correct
from vocsense_analysis.sources.locator import SourceArea, locate, locate_recent
from vocsense_analysis.sources.neighbours import compare, nearest, zero_error_of
from vocsense_analysis.sources.series import each_minute
from vocsense_core.times import HOUR_S


def place(seed, leak_hours=24):
    """The error in metres, whether the area holds the leak, and its radius; None if no source is given."""
    series, places, source = plumes.site(seed, leak_hours=leak_hours)
    _, area = locate_recent({name: correct(rows) for name, rows in series.items()}, places, 48 * HOUR_S)
    return _scored(area, source)


def place_young(seed, leak_hours=1):
    """The same from the last hour's minute means, as for an incident that began an hour ago."""
    series, places, source = plumes.site(seed, leak_hours=leak_hours, rows=each_minute)
    return _scored(
        locate({name: correct(rows).since(47 * HOUR_S) for name, rows in series.items()}, places), source
    )


def _scored(area, source):
    if not isinstance(area, SourceArea):
        return None
    error = np.hypot(area.east - source[0], area.north - source[1])
    return error, Delaunay(area.outline).find_simplex(source) >= 0, area.radius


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
