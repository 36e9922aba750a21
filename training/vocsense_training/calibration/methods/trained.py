"""The result of training, its quality gate, and its export to ONNX."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from vocsense_analysis import metrics
from vocsense_core.calibrator import CalibratorCard, Input, Score
from vocsense_core.terms import Floats
from vocsense_training.calibration.methods.domain import Guarded
from vocsense_training.calibration.methods.samples import Samples
from vocsense_training.calibration.methods.uncertainty import Band
from vocsense_training.onnx_graph import OnnxGraph
from vocsense_training.wording import rounded

if TYPE_CHECKING:
    from vocsense_training.calibration.methods.pca_ga_svr import PcaSvr

MODEL, RAW, MEAN, WITHOUT_SIGNAL = "model", "raw sensor", "training mean", "model without its signal"
_WINNING_RATIO = 0.98  # a model that merely equals an alternative would win half the time by luck


@dataclass(frozen=True)
class Validation:
    """Out-of-sample values from the forward folds. A row comes once for each fold that reaches it."""

    rows: NDArray[np.intp]
    values: dict[str, Floats]  # the model's and the plain alternatives'

    def scores(self, samples: Samples) -> dict[str, Score]:
        truth = samples.truth[self.rows]
        return {name: score(truth, values) for name, values in self.values.items()}

    def once(self) -> Validation:
        """Each row from the first fold that reaches it, which is the one trained longest before."""
        rows, first = np.unique(self.rows, return_index=True)
        return Validation(rows, {name: values[first] for name, values in self.values.items()})


@dataclass(frozen=True)
class Trained:
    data: bytes  # the model file
    card: CalibratorCard
    estimator: Guarded
    band: Band
    refit: Callable[[Samples], Guarded]  # the same method and settings on other rows
    samples: Samples
    validation: Validation
    weather: dict[str, Floats]  # humidity and temperature for each sample, by header
    utc_offset_s: int = 0
    pca: PcaSvr | None = None
    candidate_errors: dict[str, dict[str, float]] = field(
        default_factory=dict
    )  # of windows: RMSE by model and test


def join_folds(folds: list[tuple[NDArray[np.intp], dict[str, Floats]]]) -> Validation:
    values = {name: np.concatenate([fold[name] for _, fold in folds]) for name in folds[0][1]}
    return Validation(np.concatenate([rows for rows, _ in folds]), values)


def score(truth: Floats, values: Floats) -> Score:
    r2 = metrics.r2(truth, values)
    return Score(rmse=metrics.rmse(truth, values), mae=metrics.mae(truth, values), r2=r2 if r2 == r2 else 0.0)


def gate(scores: dict[str, Score]) -> tuple[bool, str]:
    """Whether the model beats every plain alternative on later data, and a sentence that says so."""
    own = scores[MODEL].rmse
    plain = {name: scores[name].rmse for name in (RAW, MEAN) if name in scores}
    lost = {name: rmse for name, rmse in plain.items() if not own < _WINNING_RATIO * rmse}
    listed = " and ".join(f"the {name} ({rounded(rmse)})" for name, rmse in (lost or plain).items())
    if lost:
        return False, f"On later data its RMSE of {rounded(own)} does not clearly beat {listed}."
    if WITHOUT_SIGNAL in scores and not own < _WINNING_RATIO * scores[WITHOUT_SIGNAL].rmse:
        return False, (
            "On later data it does as well without the sensor's own signal (RMSE "
            f"{rounded(scores[WITHOUT_SIGNAL].rmse)} against {rounded(own)}), so it would not see a rise."
        )
    return True, f"On later data its RMSE of {rounded(own)} beats {listed}."


def describe(name: str, unit: str | None, values: Floats, **role: Any) -> Input:
    """A column's range and spread, for the card. `role` is `essential` and `effect`."""
    low, high, centre, spread = (float(f(values)) for f in (np.min, np.max, np.mean, np.std))
    return Input(name=name, unit=unit, low=low, high=high, centre=centre, spread=spread, **role)


def export(estimator: Guarded, band: Band, terms: int, card: CalibratorCard) -> bytes:
    graph = OnnxGraph()
    value, outside = estimator.emit(graph, graph.input("terms", ["rows", terms]))
    uncertainty = band.emit(graph, value, outside, graph.input("age_days", ["rows"]))
    for name, tensor in {"value": value, "uncertainty": uncertainty, "outside": outside}.items():
        graph.output(name, tensor, ["rows"])
    return graph.finish(card)
