"""Stepwise regression: inputs enter and leave by partial F-tests."""

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc

from vocsense_core.terms import Floats
from vocsense_training.calibration.methods.stages import Affine, standardiser

ENTER_P = 0.05
REMOVE_P = 0.10
_TOLERANCE = 1e-8  # an input with less than this share of its variance its own is a twin of others


@dataclass(frozen=True)
class Step:
    column: int
    entered: bool
    f: float
    p: float
    r2: float  # after the step


@dataclass(frozen=True)
class Stepwise:
    line: Affine
    chosen: list[int]
    steps: list[Step]
    r2: float


def stepwise(rows: Floats, truth: Floats) -> Stepwise:
    count, width = rows.shape
    scaler = standardiser(rows)
    scaled = np.column_stack([scaler(rows), truth - truth.mean()])
    swept = scaled.T @ scaled / count
    total = swept[-1, -1] or 1.0
    inside = np.zeros(width, bool)
    steps: list[Step] = []
    while len(steps) < 4 * width:
        # After sweeping, this is the sum of squares that each input would add or take away.
        pivots = np.abs(np.diag(swept)[:-1])
        partial = swept[:-1, -1] ** 2 / np.maximum(pivots, _TOLERANCE) * (pivots > _TOLERANCE)
        freedom = count - inside.sum() - 2 + inside
        left = np.maximum(swept[-1, -1] - partial * ~inside, 1e-14 * total)
        f = partial * np.maximum(freedom, 0) / left
        p = fdtrc(1, np.maximum(freedom, 1), f)
        pick = int(np.argmin(np.where(inside, f, np.inf)))
        if not (inside[pick] and p[pick] > REMOVE_P):
            pick = int(np.argmax(np.where(inside, -np.inf, f)))
            if inside[pick] or p[pick] >= ENTER_P:
                break
        _sweep(swept, pick)
        inside[pick] = not inside[pick]
        steps.append(Step(pick, bool(inside[pick]), f[pick], p[pick], 1 - swept[-1, -1] / total))
    line = scaler.then(Affine(swept[:-1, -1] * inside, truth.mean()))
    return Stepwise(line, np.flatnonzero(inside).tolist(), steps, steps[-1].r2 if steps else 0.0)


def _sweep(matrix: Floats, k: int) -> None:
    """Goodnight's sweep operator, which is its own inverse."""
    pivot, down = matrix[k, k], matrix[:, k].copy()
    across = matrix[k] / pivot
    matrix -= np.outer(down, across)
    matrix[k], matrix[:, k] = across, -down / pivot
    matrix[k, k] = 1 / pivot
