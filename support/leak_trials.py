"""The estimator and the neighbour comparison on simulated sites."""

from support.simulated import plumes
from vocsense_analysis.leaks.rises import rises
from vocsense_analysis.leaks.tracking import follow
from vocsense_analysis.sources.neighbours import compare, nearest, zero_error_of


def estimates(site):
    return list(follow(site.layout, rises(site.rows)))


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
