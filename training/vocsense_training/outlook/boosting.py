"""CatBoost, set up for panels of a few hundred to a few thousand rows."""

from collections.abc import Callable

import numpy as np

from vocsense_core.terms import Floats


def fit_trees(inputs: Floats, outcomes: Floats, weights: Floats) -> Callable[[Floats], Floats]:
    """Returns the predictor. The inputs are along the last axis."""
    from catboost import CatBoostRegressor

    if np.ptp(outcomes) < 1e-6 or np.ptp(inputs, axis=0).max() < 1e-6:  # CatBoost refuses both
        return lambda rows: np.full(rows.shape[:-1], np.median(outcomes))
    model = CatBoostRegressor(
        loss_function="MAE",
        iterations=150,
        learning_rate=0.06,
        depth=4,
        border_count=32,
        random_seed=0,
        thread_count=1,  # at this size more threads only wait for each other
        allow_writing_files=False,
        logging_level="Silent",
    ).fit(inputs, outcomes, sample_weight=weights)
    return lambda rows: model.predict(rows.reshape(-1, rows.shape[-1])).reshape(rows.shape[:-1])
