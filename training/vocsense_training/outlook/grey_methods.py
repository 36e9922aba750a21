"""The grey models as methods: fitted region by region, and dropped where they are unusable."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from vocsense_core.terms import Floats
from vocsense_training.outlook.boosting import fit_trees
from vocsense_training.outlook.grey import (
    GreyModel,
    Unusable,
    check_trajectory,
    markov_corrected,
    residual_corrected,
)
from vocsense_training.outlook.history import PanelHistory, Prediction


@dataclass(frozen=True)
class Grey:
    use_drivers: bool
    residuals: bool = False  # correct by a GM(1,1) of the residuals
    states: int = 0  # of the Markov correction; 0 for none
    boosted: bool = False  # the paper's combination: CatBoost, over all regions, on what is left

    def __call__(self, history: PanelHistory, futures: Floats) -> Prediction:
        known = history.target.shape[1]
        past = np.broadcast_to(history.drivers, (len(futures), *history.drivers.shape))
        drivers = np.concatenate([past, futures], axis=2)
        trajectories = np.full(drivers.shape[:3], np.nan)  # the fit, and then the forecast
        dropped: dict[int, str] = {}
        starts = np.isnan(history.target).sum(axis=1)
        series = [np.exp(row[start:]) for row, start in zip(history.target, starts, strict=True)]

        @contextmanager
        def dropping(region: int) -> Iterator[None]:
            try:
                yield
            except Unusable as reason:
                dropped[region] = str(reason)
                trajectories[:, region] = np.nan

        for region, start in enumerate(starts):
            with dropping(region):
                trajectories[:, region, start:] = self._trajectories(
                    series[region], np.exp(drivers[:, region, start:])
                )
        if self.boosted and len(dropped) < len(series):
            trajectories += _boosted_residuals(history, drivers, trajectories[0, :, :known])
        for region in set(range(len(series))) - set(dropped):
            with dropping(region):
                for course in trajectories[:, region, starts[region] :]:
                    check_trajectory(series[region], np.exp(course))
        return Prediction(trajectories[..., known:], dropped)

    def _trajectories(self, series: Floats, scenarios: Floats) -> Floats:
        if self.use_drivers and not scenarios.shape[-1]:
            raise Unusable("it needs drivers")
        model = GreyModel.fit(series, scenarios[0, : len(series)] if self.use_drivers else None)
        trajectories = []
        for drivers in scenarios:
            values = model.values(len(drivers), drivers if self.use_drivers else None)
            check_trajectory(series, values)
            if self.residuals:
                values = residual_corrected(series, values)
                check_trajectory(series, values)
            trajectories.append(markov_corrected(series, values, self.states) if self.states else values)
        return np.log(trajectories)


def _boosted_residuals(history: PanelHistory, drivers: Floats, fitted: Floats) -> Floats:
    """From the year, the region's size, and its drivers against their last known values."""
    known = fitted.shape[1]
    inputs = np.empty((*drivers.shape[:3], drivers.shape[3] + 2))
    inputs[..., 0] = np.arange(drivers.shape[2])
    inputs[..., 1] = history.target[:, -1:]
    inputs[..., 2:] = drivers - history.drivers[:, -1:]
    residuals = history.target - fitted
    usable = np.isfinite(residuals)
    return fit_trees(inputs[0, :, :known][usable], residuals[usable], np.ones(usable.sum()))(inputs)
