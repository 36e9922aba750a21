"""Which drivers move with the target: unit roots, cointegration and Granger's test, region by region."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from arch.unitroot import ADF, PhillipsPerron
from arch.utility.exceptions import InfeasibleTestException
from scipy import optimize, stats
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.multitest import multipletests
from statsmodels.tsa.coint_tables import c_sjt
from statsmodels.tsa.tsatools import lagmat
from statsmodels.tsa.vector_ar.vecm import coint_johansen

from vocsense_core.terms import Floats
from vocsense_training.outlook.panel import Panel

LEAST_YEARS = 8
FALSE_DISCOVERIES = 0.05
_UNTESTED = (np.nan, np.nan)

Result = tuple[float, float]  # the statistic and its p-value


@dataclass(frozen=True)
class Screening:
    """`q` is the p-value after Benjamini and Hochberg's correction, over all the tests of that kind."""

    stationarity: pd.DataFrame
    causality: pd.DataFrame


def screen(panel: Panel, lag: int = 1, step: Callable[[], None] = lambda: None) -> Screening:
    """In logs. `step` is called twice for each region."""
    logs = np.log(panel.rows.where(panel.rows > 0))
    regions = {region: logs.loc[region] for region in panel.regions}

    rows: list[tuple[Any, ...]] = []
    for region, frame in regions.items():
        for name in frame:
            level = _unbroken(frame[[name]])[:, 0]
            for form, series in (("level", level), ("difference", np.diff(level))):
                for test, run in (("adf", adf), ("phillips_perron", phillips_perron)):
                    rows.append((region, name, form, test, len(level), *_result_of(len(level), run, series)))
        step()
    stationarity = _corrected(rows, ["region", "variable", "form", "test"], ["form", "test"])
    levels = stationarity[stationarity["form"] == "level"]
    stationary = levels["significant"].eq("yes").groupby([levels["region"], levels["variable"]]).all()

    rows = []
    for region, frame in regions.items():
        for driver in panel.drivers:
            pair = _unbroken(frame[[panel.target, driver]])
            steady = [stationary[region, name] for name in (panel.target, driver)]
            # Cointegration is a question about two series that both wander.
            found = _UNTESTED if any(steady) else _result_of(len(pair), johansen, pair, lag)
            rows.append((region, driver, "level", "johansen", len(pair), *found))
            form, series = ("level", pair) if all(steady) else ("difference", np.diff(pair, axis=0))
            rows.append(
                (region, driver, form, "granger", len(pair), *_result_of(len(pair), granger, series, lag))
            )
        step()
    return Screening(stationarity, _corrected(rows, ["region", "driver", "form", "test"], ["test"]))


def adf(series: Floats) -> Result:
    """Against a unit root: a small p means stationary."""
    test = ADF(series, max_lags=int(np.cbrt(len(series) - 1)), method="aic")
    return test.stat, test.pvalue


def phillips_perron(series: Floats) -> Result:
    # Newey and West's bandwidth. The library's default is for long series, and exceeds a short one.
    test = PhillipsPerron(series, lags=int(4 * (len(series) / 100) ** (2 / 9)))
    return test.stat, test.pvalue


def johansen(pair: Floats, lag: int) -> Result:
    """The trace test against no cointegration, with `lag` lagged differences."""
    rows, parameters = len(pair) - lag - 1, 2 * (lag + 1)
    if rows <= parameters + 3:
        return _UNTESTED
    # Reinsel and Ahn's correction: on short series the plain statistic finds too much.
    trace = coint_johansen(pair, det_order=0, k_ar_diff=lag).lr1[0] * (rows - parameters) / rows
    return trace, trace_distribution().sf(trace)


@cache
def trace_distribution() -> Any:
    """The gamma distribution through the 90 and 99 % critical values; statsmodels gives no p-value."""
    low, _, high = c_sjt(2, 0)
    shape = optimize.brentq(
        lambda k: stats.gamma.ppf(0.99, k) / stats.gamma.ppf(0.9, k) - high / low, 0.5, 100
    )
    return stats.gamma(shape, scale=low / stats.gamma.ppf(0.9, shape))


def granger(pair: Floats, lag: int) -> Result:
    """The F test that the second column's past adds nothing to the first column's own."""
    if len(pair) - lag <= 2 * lag + 2:
        return _UNTESTED
    own, other = (lagmat(series, lag, trim="both") for series in pair.T)
    constant = np.ones(len(own))
    full = OLS(pair[lag:, 0], np.column_stack([constant, own, other])).fit()
    return full.compare_f_test(OLS(pair[lag:, 0], np.column_stack([constant, own])).fit())[:2]


def _unbroken(frame: pd.DataFrame) -> Floats:
    """The latest run of years without a gap. Interpolated years would pass for evidence."""
    known = frame.dropna()
    gaps = np.flatnonzero(np.diff(known.index) > 1)
    return known.to_numpy()[gaps[-1] + 1 if len(gaps) else 0 :]


def _result_of(years: int, test: Callable[..., Result], series: Floats, *settings: int) -> Result:
    """No result for a series that is too short, or that follows a formula and so has no noise to test."""
    if years < LEAST_YEARS or np.diff(series, axis=0).std(axis=0).min() < 1e-9:
        return _UNTESTED
    with warnings.catch_warnings(action="ignore"):
        try:
            statistic, p = test(series, *settings)
        except InfeasibleTestException, np.linalg.LinAlgError:
            return _UNTESTED
    return (statistic, p) if np.isfinite([statistic, p]).all() else _UNTESTED


def _corrected(rows: list[tuple[Any, ...]], keys: list[str], family: list[str]) -> pd.DataFrame:
    frame = pd.DataFrame(rows, columns=[*keys, "years", "statistic", "p"]).assign(q=np.nan)
    for _, tests in frame.dropna(subset="p").groupby(family):
        frame.loc[tests.index, "q"] = multipletests(tests["p"], method="fdr_bh")[1]
    verdicts = np.where(frame["q"] < FALSE_DISCOVERIES, "yes", "no")
    return frame.assign(significant=np.where(frame["q"].isna(), "untested", verdicts))
