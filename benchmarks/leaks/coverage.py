"""Whether simulated leaks above the coverage layer's rate are found, and those well below it are not."""

import sys
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from support.figure import Figure
from support.simulated import plumes
from support.simulated.plumes import GROUND, SIDE_M
from vocsense_analysis.leaks.coverage import coverage, usual_limits
from vocsense_analysis.leaks.dispersion import Air
from vocsense_analysis.leaks.layout import Layout
from vocsense_analysis.leaks.rises import HISTORY_S, rises, sustained
from vocsense_analysis.sources.series import Wind
from vocsense_core.times import HOUR_S

SEEDS = range(3000, 3040)
_HOURS, _WITHIN_H = 80, 24
# Required in METEC's wind only: in the SPod's calms, leaks are found that the layer does not count on.
_FACTORS = {3: {"least": 90}, 1: {}, 0.1: {"most": 20}}


def figures(data: Path, seeds=SEEDS):
    for name in ("metec", "spod"):
        recorded, found = plumes.recorded_wind(data, name), defaultdict(list)
        for seed in seeds:
            for factor, outcome in _trial(seed, recorded):
                found[factor].append(outcome)
        for factor, limits in _FACTORS.items():
            label = f"Coverage, {name}'s wind: found at {factor} times the rate, % of {len(found[factor])}"
            yield Figure(label, round(100 * np.mean(found[factor]), 1), **(limits if name == "metec" else {}))
    yield Figure("Coverage of 100 boxes in 28 days of wind, CPU s", round(_seconds(recorded), 1), most=10)


def _trial(seed, recorded, factors=_FACTORS):
    """A leak anywhere, in the last day. Its gas is added to the readings, so one plume serves each rate."""
    trace = plumes.Leak(np.random.default_rng([seed, 3]).random(2) * SIDE_M, 1e-6, _HOURS - _WITHIN_H)
    boxes = plumes.layout(np.random.default_rng(seed))
    site = plumes.site(seed, _HOURS, leaks=[trace], recorded=recorded, points=boxes)
    layout, rows = site.layout, site.rows
    stated = coverage(layout, rows.air, usual_limits(rises(rows)), _WITHIN_H)
    inside = np.flatnonzero(~np.isnan(stated.smallest.cells))
    away = stated.grid.centres[inside] - layout.projection.to_metres(*GROUND.to_degrees(trace.place))
    rate = stated.smallest.cells[inside[np.hypot(*away.T).argmin()]]
    lately = slice(-(HISTORY_S + _WITHIN_H * HOUR_S) // 60, None)
    for factor in factors if np.isfinite(rate) else ():
        gas = factor * rate / trace.rate * site.elsewhere[0]
        found = rises(replace(rows, value=rows.value + gas)[lately])
        # A rise counts only where the leak's own gas was at least half the limit.
        own = np.where(gas[lately] > found.limit / 2, found.excess, 0)
        yield factor, sustained(own, found.limit, 60).any()


def _seconds(recorded):
    random = np.random.default_rng(0)
    layout = Layout(plumes.spots("box", random.random((100, 2)) * 2 * SIDE_M))
    time_s = plumes.START_S + 60 * np.arange(28 * 1440)
    wind = Wind(*(np.resize(part, len(time_s)) for part in (recorded.speed * 3, recorded.direction)))
    began = time.process_time()
    coverage(
        layout, Air.of(time_s, 60, wind, GROUND.latitude, GROUND.longitude), np.full(100, 50.0), _WITHIN_H
    )
    return time.process_time() - began


if __name__ == "__main__":
    for figure in figures(Path(sys.argv[1])):
        print(figure, flush=True)
