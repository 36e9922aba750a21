"""STIRPAT: a ridge regression of the log of the target on the logs of its drivers."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from vocsense_core.terms import Floats
from vocsense_training.outlook.panel import ALL_REGIONS, LEAST_YEARS, Panel

TRACE = np.geomspace(1e-4, 10, 51)
_BLOCKS = 5
_COLUMNS = ["region", "driver", "elasticity", "standard_error", "standardised", "vif", "k", "r2", "rows"]


@dataclass(frozen=True)
class Stirpat:
    elasticities: pd.DataFrame  # over all regions, and then of each
    trace: pd.DataFrame  # of the first of those fits


def stirpat(panel: Panel, k: float | None = None) -> Stirpat:
    """Each region has its own constant, so an elasticity is about change over time, not about size."""
    logs = np.log(panel.rows.where(panel.rows > 0)).dropna()
    logs = logs[logs.groupby("region")[panel.target].transform("size") >= LEAST_YEARS]
    centred = logs - logs.groupby("region").transform("mean")
    groups = list(centred.groupby("region"))
    if len(groups) > 1:
        groups.insert(0, (ALL_REGIONS, centred))
    rows, traces = [], []
    for region, frame in groups:
        frame = frame.loc[:, frame.std() > 1e-9]
        if panel.target in frame and frame.shape[1] > 1:
            fit, trace = _fit(frame, k)
            rows += fit.assign(region=region)[_COLUMNS].to_numpy().tolist()
            traces.append(trace)
    empty = pd.DataFrame(columns=["k", "driver", "standardised", "elasticity"])
    return Stirpat(pd.DataFrame(rows, columns=_COLUMNS), traces[0] if traces else empty)


def _fit(frame: pd.DataFrame, k: float | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The target is the first column."""
    spread = frame.to_numpy().std(axis=0)
    values, drivers, to_elasticity = frame.to_numpy() / spread, frame.columns[1:], spread[0] / spread[1:]
    # Neighbouring years repeat each other, so whole regions are left out in turn, or else runs of years.
    regions = frame.index.get_level_values("region").factorize()[0]
    years = frame.index.get_level_values("year").factorize(sort=True)[0]
    blocks = regions % 20 if regions.max() + 1 >= _BLOCKS else years * _BLOCKS // (years.max() + 1)
    folds = []
    for block in np.unique(blocks):
        kept = values[blocks != block]
        folds.append((kept - kept.mean(axis=0), values[blocks == block] - kept.mean(axis=0)))
    if k is None:
        misses = sum(
            ((out[:, 0] - _ridge(kept, TRACE) @ out[:, 1:].T) ** 2).sum(axis=1) for kept, out in folds
        )
        k = float(TRACE[np.argmin(misses)])

    chosen = np.array([k])
    standardised = _ridge(values, chosen)[0]
    jackknife = np.concatenate([_ridge(kept, chosen) for kept, _ in folds])
    correlation = values[:, 1:].T @ values[:, 1:] / len(values)
    fit = {
        "driver": drivers,
        "elasticity": standardised * to_elasticity,
        "standard_error": jackknife.std(axis=0) * np.sqrt(len(folds) - 1) * to_elasticity,
        "standardised": standardised,
        "vif": np.diag(np.linalg.inv(correlation + 1e-9 * np.eye(len(drivers)))),
        "k": k,
        "r2": 1 - np.mean((values[:, 0] - values[:, 1:] @ standardised) ** 2),
        "rows": len(values),
    }
    path = _ridge(values, TRACE)
    trace = {
        "k": np.repeat(TRACE, len(drivers)),
        "driver": np.tile(drivers, len(TRACE)),
        "standardised": path.ravel(),
        "elasticity": (path * to_elasticity).ravel(),
    }
    return pd.DataFrame(fit), pd.DataFrame(trace)


def _ridge(values: Floats, ks: Floats) -> Floats:
    """(R + K I)⁻¹ r on the correlation scale, a row for each K."""
    moments = values.T @ values / len(values)
    penalties = np.maximum(ks, 1e-12)[:, None, None] * np.eye(len(moments) - 1)
    return np.asarray(np.linalg.solve(moments[1:, 1:] + penalties, moments[1:, 0]), np.float64)
