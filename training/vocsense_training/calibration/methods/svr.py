"""Support vector regression with a Gaussian kernel, fitted by scikit-learn and kept as plain arrays."""

import numpy as np
from sklearn.svm import SVR

from vocsense_core.terms import Floats
from vocsense_training.calibration.methods.stages import Affine, Chain, Kernels


def solver(penalty: float, epsilon: float, **kernel: float | str) -> SVR:
    # The default tolerance would be as wide as a narrow tube.
    return SVR(C=penalty, epsilon=epsilon, tol=min(1e-3, epsilon / 5), **kernel)


def fit_svr(
    rows: Floats, truth: Floats, *, scale: float, penalty: float, gamma: float, epsilon: float
) -> Chain:
    """`penalty` and `epsilon` are for `truth / scale`, so that the solver stops alike in any unit."""
    fitted = solver(penalty, epsilon, gamma=gamma).fit(rows, truth / scale)
    centres, weights = fitted.support_vectors_, fitted.dual_coef_.ravel()
    if not len(centres):  # every row lay inside the tube
        centres, weights = rows[:1], np.zeros(1)
    return Chain(Kernels(centres, gamma), Affine(scale * weights, scale * float(fitted.intercept_[0])))
