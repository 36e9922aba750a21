"""SRA-SVR as published: stepwise regression, and an SVR on its residuals."""

import numpy as np

from vocsense_core.terms import Floats
from vocsense_training.calibration.methods.stages import Chain, Sum, standardiser
from vocsense_training.calibration.methods.stepwise import stepwise
from vocsense_training.calibration.methods.svr import fit_svr

MOST_ROWS = 9000  # a year of hours; an SVR's time grows with the square of its rows


def fit_sra_svr(rows: Floats, truth: Floats) -> Sum:
    line = stepwise(rows, truth).line
    return Sum(line, fit_automatic_svr(rows, truth - line(rows)))


def fit_automatic_svr(rows: Floats, truth: Floats) -> Chain:
    """The paper's automatic settings: C = IQR/1.349, ε = IQR/13.49, and a kernel scale of √P/4."""
    spread = float(np.subtract(*np.percentile(truth, [75, 25]))) / 1.349 or float(truth.std()) or 1.0
    scaler = standardiser(rows)
    every = -(-len(rows) // MOST_ROWS)
    gamma = 16 / rows.shape[1]
    return Chain(
        scaler,
        fit_svr(scaler(rows[::every]), truth[::every], scale=spread, penalty=1, gamma=gamma, epsilon=0.1),
    )
