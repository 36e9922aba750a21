"""Training rows, and the forward-chained folds on which every method is judged."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from vocsense_core.terms import Floats
from vocsense_training.calibration.data.roles import Roles
from vocsense_training.calibration.methods.stages import Affine

# Each fold trains on this first share of the rows, and is judged on the rows that follow.
ORIGINS = (0.35, 0.5, 0.65, 0.8)
REACH = 0.35

Rows = slice | NDArray[np.intp] | NDArray[np.bool_]


@dataclass(frozen=True)
class Samples:
    """In time order. `terms` begin with the inputs, as `vocsense_core.terms` lays them out."""

    times_s: Floats
    terms: Floats
    truth: Floats
    roles: Roles
    raw: Affine | None  # from terms to the uncalibrated reading in the truth's unit, where there is one

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, rows: Rows) -> Samples:
        return replace(self, times_s=self.times_s[rows], terms=self.terms[rows], truth=self.truth[rows])

    @property
    def inputs(self) -> Floats:
        return self.terms[:, : self.roles.width]

    def thinned(self, most: int) -> Samples:
        return self[:: -(-len(self) // most)]

    def without(self, inputs: list[int], centre: Floats, memories: int) -> Floats:
        """The terms with these inputs, and what is remembered of them, held at their centres."""
        terms = self.terms.copy()
        for block in range(1 + memories):
            terms[:, np.add(inputs, block * self.roles.width)] = centre[inputs]
        return terms


def forward_folds(count: int) -> list[tuple[slice, slice]]:
    cuts = [(round(origin * count), min(count, round((origin + REACH) * count))) for origin in ORIGINS]
    return [(slice(0, start), slice(start, stop)) for start, stop in cuts]
