"""For the report only: the paper's baseline methods, and a learning curve."""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from sklearn.tree import DecisionTreeRegressor

from vocsense_analysis.metrics import rmse
from vocsense_core.terms import Floats
from vocsense_training.calibration.methods import blending
from vocsense_training.calibration.methods.samples import Samples
from vocsense_training.calibration.methods.sra_svr import fit_automatic_svr, fit_sra_svr
from vocsense_training.calibration.methods.stages import standardiser
from vocsense_training.calibration.methods.stepwise import stepwise
from vocsense_training.calibration.methods.trained import RAW, Trained

THIS = "this model"
_SPLIT = 0.7  # the paper's, but in time order
_MOST_ROWS = 3000  # enough to place a baseline on the diagram
_SHARES = (0.125, 0.25, 0.5, 0.75, 1.0)
_FEWEST_ROWS = 8
_LEVEL = 0.95  # the curve is level when doubling the rows gains less than 5 %


@dataclass(frozen=True)
class LearningCurve:
    rows: list[int]
    seen: list[float]  # RMSE on the rows that were fitted
    later: list[float]

    @property
    def enough(self) -> bool:
        return self.later[-1] > _LEVEL * self.halfway

    @property
    def halfway(self) -> float:
        return float(np.interp(self.rows[-1] / 2, self.rows, self.later))


def split(samples: Samples) -> tuple[Samples, Samples]:
    cut = round(_SPLIT * len(samples))
    return samples[:cut], samples[cut:].thinned(blending.MOST_ROWS)


def baselines(trained: Trained) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """Values on the later part of `split`: the paper's comparison, and the candidates of a blend."""
    seen, later = split(trained.samples)
    few = seen.thinned(_MOST_ROWS)
    scaler, centre, spread = standardiser(few.inputs), few.truth.mean(), few.truth.std() or 1.0
    network = MLPRegressor(hidden_layer_sizes=(10,), activation="tanh", solver="lbfgs", random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # stopping early suits it
        network.fit(scaler(few.inputs), (few.truth - centre) / spread)
    tree = DecisionTreeRegressor(min_samples_leaf=4, random_state=0).fit(few.inputs, few.truth)
    values = {THIS: trained.refit(seen)(later.terms)[0]}
    if later.raw:
        values[RAW] = later.raw(later.terms)
    values |= {
        "SRA": stepwise(seen.inputs, seen.truth).line(later.inputs),
        "SVR": fit_automatic_svr(few.inputs, few.truth)(later.inputs),
        "decision tree": tree.predict(later.inputs),
        "MLP": network.predict(scaler(later.inputs)) * spread + centre,
    }
    card = trained.card
    if card.method != "sra-svr":
        values["SRA-SVR"] = fit_sra_svr(few.inputs, few.truth)(later.inputs)
    candidates = blending.fit_all(seen, card.clock).each(later.terms) if card.clock and card.blend else {}
    return values, {name: each for name, each in candidates.items() if name != RAW}


def learning_curve(trained: Trained) -> LearningCurve:
    """The same later rows, from fits to more and more of the rows just before them."""
    seen, later = split(trained.samples)
    sizes = sorted({max(_FEWEST_ROWS, round(share * len(seen))) for share in _SHARES})
    own, unseen = [], []
    for size in sizes:
        estimator, fitted = trained.refit(seen[-size:]), seen[-size:].thinned(_MOST_ROWS)
        own.append(rmse(fitted.truth, estimator(fitted.terms)[0]))
        unseen.append(rmse(later.truth, estimator(later.terms)[0]))
    return LearningCurve(sizes, own, unseen)
