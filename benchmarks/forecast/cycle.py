"""The gateway's hourly cycle on a large simulated network, and the maps' errors on real ones."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from vocsense_analysis.forecast.history import CONTEXT_HOURS, HISTORY_HOURS, NetworkHistory
from vocsense_analysis.gridding.recipe import METHODS, WINDOW_HOURS, Z90, choose, leave_one_out
from vocsense_analysis.projection import Projection
from vocsense_analysis.tables import read_series, read_stations
from vocsense_core.times import HOUR_MS, HOUR_S
from vocsense_gateway.forecasts import models
from vocsense_gateway.ingest.importing import import_series
from vocsense_gateway.maps import queries
from vocsense_gateway.reports.map_view import hour_frame
from vocsense_gateway.runtime.cycle import ForecastCycle
from vocsense_gateway.site import Site

NETWORKS = {
    "beijing-12": ["pm25"],
    "beijing-35": ["pm25"],
    "madrid": ["toluene", "benzene", "nmhc"],
    "euskadi": ["toluene"],
}
_MIDNIGHT = 20_000 * 24
_CELL_M = 500


def cycle_seconds(model: bytes, boxes: int = 500, cells: int = 2500) -> float:
    """The slowest of four cycles around midnight, when the most is scored and the method is chosen anew.

    Each reads the new hour from SQLite, maps it, scores, forecasts, maps every horizon and commits.
    """
    random, side, here = np.random.default_rng(0), round(cells**0.5), Projection(51.9, 4.3)
    half_m = (side / 2 - 0.5) * _CELL_M
    (south, north), (west, east) = (d.tolist() for d in here.to_degrees([[-half_m] * 2, [half_m] * 2]))
    area = {"south": south, "west": west, "north": north, "east": east}
    grid = {"name": "all", "area": area, "cell_m": _CELL_M, "reach_m": 5_000}
    points, names = random.uniform(-half_m, half_m, (boxes, 2)), [f"box-{i}" for i in range(boxes)]
    mixing = np.linalg.cholesky(0.9 * np.exp(-cdist(points, points) / half_m) + 0.1 * np.eye(boxes)).T

    first, end = _MIDNIGHT - 26, _MIDNIGHT + 2  # a day's forecasts first, so that there are some to score
    hours = np.arange(first - HISTORY_HOURS, end)

    def readings(length: int) -> np.ndarray:
        noise = random.normal(size=(len(hours), boxes)) @ mixing
        values = 50 * np.exp(0.4 * noise + np.sin(hours / 9)[:, None])
        values[random.random(values.shape) < 0.03] = np.nan  # so no two hours share their weights
        values[hours < first - length] = np.nan
        return values.ravel()

    with tempfile.TemporaryDirectory() as name:
        site = Site.create(Path(name) / "site", forecast={"grids": [grid]})
        (site.folder / "model.onnx").write_bytes(model)
        with site.open_store() as store:
            forecaster, _ = models.read_checked(site, store, site.folder / "model.onnx")
            models.deploy(site, store, forecaster, model, "benchmark")
            with store.write():
                for box, *place in zip(names, *(d.tolist() for d in here.to_degrees(points)), strict=True):
                    store.places.add(box, *place)
            columns = {
                q: readings(HISTORY_HOURS if q == forecaster.quantity else CONTEXT_HOURS)
                for q in forecaster.units
            }
            times = pd.to_datetime(hours.repeat(boxes) * HOUR_S, unit="s", utc=True)
            import_series(
                store,
                pd.DataFrame({"time": times, "station": names * len(hours), **columns}),
                forecaster.units,
            )
            service, seconds = ForecastCycle(site, store), []
            for open_hour in range(first, end + 1):
                store.changes.note([(open_hour - 1) * HOUR_MS])  # as if it had only now arrived
                start = time.perf_counter()
                service.tick(open_hour * HOUR_MS, old_days_s=0)
                seconds.append(time.perf_counter() - start)
            last = hour_frame(store, "all", forecaster.quantity, (end - 1 + forecaster.horizons[-1]) * HOUR_S)
            if last is None or queries.problems(store) or np.isfinite(last.value).sum() < 0.95 * side**2:
                raise RuntimeError(f"The cycle did not map its forecast. {queries.problems(store)}")
    return max(seconds[-4:])


def map_errors(data: Path) -> list[str]:
    """Each station from the others, in the last fifth of each network, by a recipe from the days before."""
    lines = ["Map error (MAE), leaving one station out: " + ", ".join([*METHODS, "auto"]) + "; 90 % coverage"]
    for network, quantities in NETWORKS.items():
        folder = data / "network" / network
        table = read_series(folder / "readings.csv.gz").frame[["time", "station", *quantities]]
        history = NetworkHistory.from_table(table, read_stations(folder / "stations.csv"))
        places = history.latitude, history.longitude
        points = Projection.around(*places).to_metres(*places)
        for quantity in quantities:
            *errors, coverage = _left_out(points, history.values[quantity].astype(float))
            figures = "".join(f"{error:8.3g}" for error in errors)
            lines.append(f"  {network:11}{quantity:8}{figures}{100 * coverage:7.1f} %")
    return lines


def _left_out(points: np.ndarray, values: np.ndarray) -> list[float]:
    between, days = cdist(points, points), []
    for start in range(len(values) * 4 // 5, len(values), 24):
        recipe, day = choose(points, values[max(start - WINDOW_HOURS, 0) : start]), values[start : start + 24]
        if recipe.error is not None:
            outcomes = {name: leave_one_out(replace(recipe, method=name), between, day) for name in METHODS}
            estimate, doubt = outcomes[recipe.method]
            inside = np.abs(recipe.squash(estimate) - recipe.squash(day)) <= Z90 * recipe.error * doubt
            misses = [np.abs(outcomes[name][0] - day) for name in (*METHODS, recipe.method)]
            days.append(np.stack([*misses, inside])[:, np.isfinite(estimate)])
    return np.hstack(days).mean(axis=1).tolist()
