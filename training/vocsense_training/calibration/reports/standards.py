"""The US EPA's air sensor performance targets, and the expanded uncertainty of CEN/TS 17660.

The figures are those of EPA's sensortoolkit and of the Joint Research Centre's AirSensEUR code. Neither
standard covers total VOC, and a co-location alone confers neither a certificate nor a class.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from vocsense_analysis import metrics
from vocsense_core import averaging
from vocsense_core.errors import VocsenseError
from vocsense_core.terms import Floats
from vocsense_core.times import HOUR_MS, HOUR_S
from vocsense_core.units import PPB, UG_M3, conversion

_FEWEST_MEANS = 5


@dataclass(frozen=True)
class EpaTarget:
    unit: str
    hours: int
    r2: float
    slope: float  # either side of 1
    intercept: float
    rmse: float
    nrmse: float | None
    goal: float | None


@dataclass(frozen=True)
class CenObjective:
    limit: float  # µg/m³
    hours: int
    uncertainty: tuple[float, float, float]  # % at the limit value, for classes 1 to 3
    intercept: tuple[float, float, float]


EPA = {
    "pm25": EpaTarget(UG_M3, 24, 0.70, 0.35, 5, 7, 30, 25),
    "pm10": EpaTarget(UG_M3, 24, 0.70, 0.35, 10, 14, 30, 40),
    "o3": EpaTarget(PPB, 1, 0.80, 0.20, 5, 5, None, 60),
    "no2": EpaTarget(PPB, 1, 0.70, 0.35, 5, 15, None, 30),
    "so2": EpaTarget(PPB, 1, 0.70, 0.35, 5, 15, None, None),
    "co": EpaTarget("ppm", 1, 0.80, 0.20, 0.05, 0.15, None, 0.5),
}
CEN = {
    "no2": CenObjective(200, 1, (25, 75, 200), (9.8, 19, 33)),
    "no": CenObjective(200, 1, (25, 75, 200), (6.4, 12, 22)),
    "so2": CenObjective(350, 1, (25, 75, 200), (1.4, 2.5, 4.5)),
    "co": CenObjective(10_000, 1, (25, 75, 200), (180, 250, 400)),
    "o3": CenObjective(120, 1, (30, 75, 200), (9.8, 19, 33)),
    "benzene": CenObjective(5, 1, (30, 100, 200), (0.28, 0.58, 0.60)),
    "pm10": CenObjective(50, 24, (50, 100, 200), (3, 5, 7)),
    "pm25": CenObjective(30, 24, (50, 100, 200), (3, 5, 7)),
}
_CEN_SLOPES = ((0.78, 1.29), (0.60, 1.67), (0.43, 2.33))


@dataclass(frozen=True)
class Pairs:
    """Reference and calibrated values, each a mean over `interval_s`."""

    target: str
    unit: str | None
    interval_s: float
    times_s: Floats  # local, so that a day is the site's
    truth: Floats
    values: Floats

    def means(self, hours: int, unit: str) -> tuple[Floats, Floats]:
        """The complete means of the truth and of the values, in `unit`."""
        if self.unit is None:
            raise VocsenseError("the reference's unit is not stated")
        if self.interval_s > hours * HOUR_S:
            raise VocsenseError(f"it is defined on {hours} h means, and the reference is slower")
        spans = averaging.empty(np.round(1000 * self.times_s).astype(np.int64), 2)
        spans.mean[:], spans.covered_ms[:] = (
            np.column_stack([self.truth, self.values]),
            1000 * self.interval_s,
        )
        means = averaging.complete_means(averaging.combine(spans, hours * HOUR_MS, ()), hours * HOUR_MS)
        truth, values = means[np.isfinite(means).all(axis=1)].T * conversion(self.target, self.unit, unit)[0]
        if len(truth) < _FEWEST_MEANS or not np.ptp(truth):
            raise VocsenseError(f"the later data hold only {len(truth)} complete {hours} h means")
        return truth, values


@dataclass(frozen=True)
class Expanded:
    """An orthogonal regression of sensor on reference, in µg/m³."""

    intercept: float
    slope: float
    variance: float  # RSS / (n - 2)
    reference_uncertainty: float = 0.0

    def percent(self, level: Floats | float) -> Floats:
        """The relative expanded uncertainty at a concentration, with a coverage factor of 2."""
        random = max(self.variance - self.reference_uncertainty**2, 0.0)
        return np.asarray(200 * np.hypot(random**0.5, self.intercept + (self.slope - 1) * level) / level)

    def best_class(self, objective: CenObjective) -> int | None:
        """The best class whose uncertainty, slope and intercept are all met."""
        limits = zip(objective.uncertainty, objective.intercept, _CEN_SLOPES, strict=True)
        for number, (percent, intercept, (least, most)) in enumerate(limits, 1):
            line_fits = abs(self.intercept) <= intercept and least <= self.slope <= most
            if line_fits and self.percent(objective.limit) <= percent:
                return number
        return None


def goal_of(target: str, unit: str | None) -> float | None:
    """The concentration that the EPA asks a test to reach, in `unit`."""
    limits = EPA.get(target)
    try:
        return (
            limits.goal * conversion(target, limits.unit, unit)[0]
            if limits and limits.goal and unit
            else None
        )
    except VocsenseError:
        return None


def epa_table(pairs: Pairs) -> pd.DataFrame:
    limits = EPA[pairs.target]
    truth, values = pairs.means(limits.hours, limits.unit)
    slope, intercept = np.polyfit(truth, values, 1)
    r2, rmse = metrics.r2(values, slope * truth + intercept), metrics.rmse(truth, values)
    rows = [
        ("R²", r2, f"≥ {limits.r2:g}", r2 >= limits.r2),
        ("Slope", slope, f"1 ± {limits.slope:g}", abs(slope - 1) <= limits.slope),
        (
            f"Intercept, {limits.unit}",
            intercept,
            f"± {limits.intercept:g}",
            abs(intercept) <= limits.intercept,
        ),
        (f"RMSE, {limits.unit}", rmse, f"≤ {limits.rmse:g}", rmse <= limits.rmse),
    ]
    if limits.nrmse:
        nrmse = 100 * rmse / truth.mean()
        rows.append(("NRMSE, %", nrmse, f"≤ {limits.nrmse:g}", nrmse <= limits.nrmse))
    if limits.goal:
        reached = int((truth >= limits.goal).sum())
        rows.append((f"Periods at or above {limits.goal:g} {limits.unit}", reached, "≥ 1", reached > 0))
    table = pd.DataFrame(rows, columns=["Metric", "Found", "Target", "Met"])
    return table.assign(Met=table["Met"].map({True: "yes", False: "no"}))


def expanded_uncertainty(truth: Floats, values: Floats) -> Expanded:
    (xx, xy), (_, yy) = np.cov(truth, values)
    slope = float(np.tan(np.arctan2(2 * xy, xx - yy) / 2))
    intercept = float(values.mean() - slope * truth.mean())
    return Expanded(
        intercept, slope, float(((values - intercept - slope * truth) ** 2).sum()) / (len(truth) - 2)
    )


def precision(values: Floats) -> tuple[float, float]:
    """The EPA's SD and CV (%) between boxes, from a column for each over the periods that all have."""
    sd = float(np.sqrt(((values - values.mean(axis=1, keepdims=True)) ** 2).sum() / (values.size - 1)))
    return sd, 100 * sd / float(values.mean())
