"""Simulated panels with known elasticities, and ways to run the outlook on them."""

import numpy as np
import pandas as pd

from vocsense_analysis.tables import Table
from vocsense_training.outlook.forecasting import make_outlook
from vocsense_training.outlook.methods import methods
from vocsense_training.outlook.panel import build_panel
from vocsense_training.outlook.scenarios import build_scenarios

QUICK = ["last-value", "damped-trend", "pooled-growth", "gm11", "gm1n-markov"]


def simulated(regions=6, years=14, seed=0, noise=0.01, drift=-0.02):
    """From 2000 on. `voc` has an elasticity of 0.8 to `gdp`, and none to `people`."""
    random, shape = np.random.default_rng(seed), (regions, years)
    gdp = random.uniform(5, 9, (regions, 1)) + random.normal(0.04, 0.04, shape).cumsum(1)
    people = random.uniform(5, 9, (regions, 1)) + random.normal(0.005, 0.02, shape).cumsum(1)
    voc = 0.8 * gdp + random.normal(drift, noise, shape).cumsum(1)
    keys = pd.MultiIndex.from_product([[f"r{i:02}" for i in range(regions)], range(2000, 2000 + years)])
    columns = {"voc": voc, "gdp": gdp, "people": people}
    frame = pd.DataFrame({name: np.exp(logs).ravel() for name, logs in columns.items()}, keys)
    return frame.rename_axis(["region", "year"]).reset_index()


def as_table(frame):
    frame = frame.reset_index(drop=True)
    return Table(frame, {}, [], pd.DataFrame(index=frame.index))


def panel_of(frame, drivers=("gdp", "people"), until=2019, last_year=None):
    return build_panel(as_table(frame), "voc", drivers, until, last_year)


def outlook_of(frame, method="auto", specs=(), **options):
    """`auto` goes without CatBoost here, which takes most of its time."""
    panel = panel_of(frame, **options)
    scenarios, _ = build_scenarios(panel, list(specs), list(frame))
    candidates = {name: each for name, each in methods(method).items() if name in [*QUICK, method]}
    return make_outlook(panel, scenarios, candidates, method)


def at(frame, region, *years):
    return (frame["region"] == region) & (frame["year"].isin(years) if years else True)
