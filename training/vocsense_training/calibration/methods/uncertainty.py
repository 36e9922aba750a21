"""The 95 % half-width of each value, from the errors that the method made on later data."""

from dataclasses import dataclass

import numpy as np

from vocsense_core.terms import Floats
from vocsense_training.calibration.methods.stages import Limits
from vocsense_training.onnx_graph import OnnxGraph

_MOST_GROWTH = 3.0  # of the variance with age; past that, only a new co-location can say
_OPTIMISM = 1.15  # the folds share rows and one season, and the blend was weighed on them
_PHYSICAL_SHARE = 0.3  # a PID passes its check within 30 %, and nothing better is known outside the domain


@dataclass(frozen=True)
class Band:
    """`floor + slope |value|`, widened with age and outside the domain."""

    floor: float
    slope: float
    doubling_days: float  # the variance has doubled at this age
    inherited: float = 0.0  # from a calibrated box that stood in for the reference

    def __call__(self, value: Floats, outside: Floats, age_days: Floats) -> Floats:
        base = (self.floor + self.slope * np.abs(value)) * (1 + outside)
        growth = self._growth(1 + age_days / self.doubling_days)
        return np.sqrt(base**2 * growth + (_PHYSICAL_SHARE * outside * value) ** 2 + self.inherited**2)

    def emit(self, graph: OnnxGraph, value: str, outside: str, age_days: str) -> str:
        op = graph.op
        line = op("Add", op("Mul", op("Abs", value), self.slope), self.floor)
        base = op("Mul", line, op("Add", outside, 1.0))
        growth = self._growth.emit(graph, op("Add", op("Div", age_days, self.doubling_days), 1.0))
        handed = op("Mul", op("Mul", outside, value), _PHYSICAL_SHARE)
        variance = op("Add", op("Mul", op("Mul", base, base), growth), op("Mul", handed, handed))
        return op("Sqrt", op("Add", variance, self.inherited**2))

    _growth = Limits(1.0, _MOST_GROWTH)


def fit_band(values: Floats, truth: Floats, doubling_days: float, inherited: float = 0.0) -> Band:
    """The shape is a line through the sizes of the errors, and the scale is their conformal quantile."""
    sizes, levels = np.abs(values - truth), np.abs(values)
    typical = float(sizes.mean()) or 1e-9
    slope = float(np.cov(levels, sizes)[0, 1] / levels.var(ddof=1)) if np.ptp(levels) > 0 else 0.0
    # At least 30 % of the typical error stays in the floor.
    slope = float(np.clip(slope, 0, 0.7 * typical / (levels.mean() or 1.0)))
    floor = typical - slope * float(levels.mean())
    rank = min(1.0, 0.95 * (len(sizes) + 1) / len(sizes))
    scale = _OPTIMISM * max(float(np.quantile(sizes / (floor + slope * levels), rank, method="higher")), 2.0)
    return Band(scale * floor, scale * slope, doubling_days, inherited)
