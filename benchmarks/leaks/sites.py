"""Simulated sites of 1 km with 12 drifting PIDs, in real winds."""

import numpy as np

from support import leak_trials
from support.figure import Figure
from support.simulated import plumes
from vocsense_core.times import HOUR_S

_HOURS, _LEAK_HOURS = 20, 6
_WINDS = {"metec": "METEC's winds", "spod": "the SPod day's winds"}


def placing(data, seeds):
    for wind, title in _WINDS.items():
        recorded = plumes.recorded_wind(data, wind)
        for turn in (0, 15):
            sites = [
                plumes.site(seed, _HOURS, _LEAK_HOURS, recorded=recorded, turn=turn * (-1) ** seed)
                for seed in seeds
            ]
            yield from _placed(f"{title}, plume {turn}° off the vanes", sites)


def _placed(title, sites):
    early, late, extra = [], [], 0
    for site in sites:
        issued, (leak,) = leak_trials.estimates(site), site.leaks
        early.append(leak_trials.outcome(site, leak, leak_trials.latest(issued, leak.start_s + HOUR_S)))
        late.append(leak_trials.outcome(site, leak, leak_trials.latest(issued)))
        extra += len(leak_trials.latest(issued)) > 1
    early, late = (np.array([one for one in outcomes if one], float) for outcomes in (early, late))
    metres, radius, held, outside, ratio, rate_held = late.T
    yield Figure(f"{title}: placed in 6 h, of {len(sites)}", len(late))
    yield Figure("  The area holds the leak, %", 100 * held.mean(), least=90)
    yield Figure(f"  And after 1 h, of {len(early)} placed, %", 100 * early[:, 2].mean())
    yield Figure("  Median error, m", np.median(metres))
    yield Figure("  Median radius, m", np.median(radius))
    yield Figure("  Median factor from the true rate", np.exp(np.nanmedian(np.abs(np.log(ratio)))))
    yield Figure("  The rate's interval holds it, %", 100 * rate_held[np.isfinite(ratio)].mean())
    yield Figure("  Said to be outside the fence", outside.sum())
    yield Figure("  Sites with more than the one leak", extra)


def hard_cases(data, seeds):
    """Each site has the winds of METEC or the SPod day in turn."""
    winds = [plumes.recorded_wind(data, wind) for wind in _WINDS]
    outside, both, doubted, false = [], 0, 0, 0
    for seed in seeds:
        recorded, random = winds[seed % 2], np.random.default_rng([seed, 1])
        site = plumes.site(seed, _HOURS, _LEAK_HOURS, recorded=recorded, outside=True)
        found = leak_trials.outcome(site, site.leaks[0], leak_trials.latest(leak_trials.estimates(site)))
        outside += [found.outside] if found else []
        leaks = [plumes.leak(random, _HOURS - hours) for hours in (_LEAK_HOURS, _LEAK_HOURS - 2)]
        site = plumes.site(seed, _HOURS, leaks=leaks, recorded=recorded)
        latest = leak_trials.latest(leak_trials.estimates(site))
        apart = leak_trials.are_told_apart(leaks, latest)
        both, doubted = both + apart, doubted + (not apart and any("another" in one.doubt for one in latest))
        false += len(leak_trials.latest(leak_trials.estimates(plumes.site(seed, 48, 0, recorded=recorded))))
    yield Figure(f"A source outside the fence: placed, of {len(seeds)}", len(outside))
    yield Figure("  Said to be outside", sum(outside))
    yield Figure(f"Two leaks at once: each placed by itself, of {len(seeds)}", both)
    yield Figure("  Of the rest, said to have perhaps another", doubted)
    yield Figure(f"Leaks opened by fog, traffic and zeros in {2 * len(seeds)} days", false)
