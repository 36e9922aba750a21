"""Filling missing hours, from that hour and earlier ones only. Arrays are [hours, stations], encoded."""

import numpy as np
from scipy.linalg import solve_triangular

from vocsense_analysis.forecast.arrays import Lookback, coalesce, exact, last_seen, weighted_mean
from vocsense_analysis.forecast.history import SILENCE_HOURS, Array

NEIGHBOURS = 20  # the paper's k
DONOR_HOURS = 480
_LEVEL_HOURS = 336
_FADE = 0.9  # what is left, each hour, of a station's own departure from its neighbours
_REGIONAL_FADE, _REGIONAL_HOURS = 0.97, 120
_SHRINKAGE = 0.1  # stations are so alike that their plain covariance is near singular


def fill_from_neighbours(values: Array, near: Array) -> Array:
    """A silent station keeps its usual level, and moves as its neighbours do."""
    level = Lookback(values, len(values)).mean(_LEVEL_HOURS)
    anomaly = values - level
    around, age = last_seen(coalesce(weighted_mean(anomaly, near), anomaly))
    around = np.where(age <= _REGIONAL_HOURS, around * _REGIONAL_FADE**age, 0)
    own, age = last_seen(anomaly - around)
    estimate = np.where(age <= SILENCE_HOURS, level + around + own * _FADE**age, np.nan)
    return coalesce(values, exact(estimate))


def fill_by_knn(values: Array, hours: int, *, mahalanobis: bool = False) -> Array:
    """Fills the last `hours`: a gap takes the distance-weighted mean of the 20 most similar earlier hours.

    Hours are compared on the stations that both have. Where none compares, the last value stands.
    """
    carried, age = last_seen(values)
    live = age <= SILENCE_HOURS
    filled = np.where(live, carried, np.nan)
    gaps = live & (age > 0)
    for hour in np.flatnonzero(gaps.any(axis=1) & (age == 0).any(axis=1)):
        if hour < len(values) - hours:
            continue
        earlier, known = values[max(hour - DONOR_HOURS, 0) : hour], age[hour] == 0
        distance = _distances(earlier[:, known], values[hour, known], mahalanobis)
        donors = earlier[:, gaps[hour]]
        distances = np.where(np.isnan(donors), np.inf, distance[:, None])
        nearest = np.argsort(distances, axis=0, kind="stable")[:NEIGHBOURS]
        weights = 1 / np.maximum(np.take_along_axis(distances, nearest, axis=0), 1e-9)
        total = (weights * coalesce(np.take_along_axis(donors, nearest, axis=0), 0)).sum(axis=0)
        with np.errstate(invalid="ignore"):
            estimate = exact(total / weights.sum(axis=0))
        filled[hour, gaps[hour]] = coalesce(estimate, carried[hour, gaps[hour]])
    return filled


def _distances(earlier: Array, now: Array, mahalanobis: bool) -> Array:
    known = ~np.isnan(earlier)
    differences = np.where(known, earlier - now, 0)
    if mahalanobis:
        centred = np.where(known, differences - differences.sum(axis=0) / np.maximum(known.sum(axis=0), 1), 0)
        covariance = centred.T @ centred / len(earlier)
        covariance += np.eye(len(now)) * (_SHRINKAGE * np.trace(covariance) / len(now) + 1e-9)
        differences = solve_triangular(np.linalg.cholesky(covariance), differences.T, lower=True).T
    shared = known.sum(axis=1)
    squares = np.einsum("ij,ij->i", differences, differences)
    return np.where(shared > 0, np.sqrt(squares / np.maximum(shared, 1)), np.inf)
