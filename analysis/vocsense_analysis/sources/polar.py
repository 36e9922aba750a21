"""Signal by wind direction and speed."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from vocsense_analysis.sources.baseline import Corrected
from vocsense_analysis.sources.series import Floats

SECTORS = 16
SPEED_EDGES = (0.0, 1.0, 2.0, 4.0, 6.0)  # m/s; the last class is open. Under 1 m/s a vane says little.


@dataclass(frozen=True, slots=True)
class Cell:
    direction: float  # the sector's middle
    speed_from: float
    speed_to: float | None
    rows: int
    median: float  # these three are of the excess over the baseline
    mean: float
    peak: float
    detected: float  # the share of rows above the detection limit: the conditional probability function


@dataclass(frozen=True, slots=True)
class Polar:
    cells: list[Cell]
    sector_width: float
    rows: int
    calm: float  # the share of rows under 1 m/s
    strongest: float | None  # the direction that brings most, if the signal follows the wind at all


def polar(corrected: Corrected) -> Polar:
    wind, width = corrected.series.wind, 360 / SECTORS
    rows = pd.DataFrame(
        {
            "direction": np.round(wind.direction / width) % SECTORS * width,
            "speed": np.where(wind.speed >= 0, np.digitize(wind.speed, SPEED_EDGES) - 1, np.nan),
            "excess": corrected.excess,
            "detected": corrected.excess > corrected.limit,
        }
    ).dropna()
    groups = rows.groupby(["direction", "speed"])
    table = groups["excess"].agg(["size", "median", "mean", "max"]).assign(share=groups["detected"].mean())
    upper = (*SPEED_EDGES[1:], None)
    cells = [
        Cell(direction, SPEED_EDGES[int(speed)], upper[int(speed)], *statistics)
        for (direction, speed), *statistics in table.itertuples()
    ]
    calm = float((rows["speed"] == 0).mean()) if len(rows) else 0.0
    return Polar(cells, width, len(rows), calm, _strongest(rows[rows["speed"] > 0], corrected.limit))


def _strongest(windy: pd.DataFrame, limit: Floats) -> float | None:
    """The sector where the signal rises as the wind turns into it, and falls as the wind turns out.

    A high mean is not enough: fog or regional air can share its hours with one direction by chance.
    """
    steps, noise = np.diff(windy["excess"]), pd.Series(limit).median()
    for direction in windy.groupby("direction")["excess"].mean().sort_values(ascending=False).index[:3]:
        swings = np.diff((windy["direction"] == direction).to_numpy(int))
        rises = (steps * swings)[swings != 0]
        if len(rises) and rises.mean() > noise and rises.sum() >= 2 * np.sqrt(rises @ rises):
            return float(direction)
    return None
