"""The tensors that each method's ONNX graph takes.

Every graph gives `change`, [forecasts, horizons, 3]: the change in the encoded value from the origin, then
how far below and above it the truth is likely to lie. Forecasts are each origin's live stations, in order.
"""

from collections.abc import Iterator

import numpy as np

from vocsense_analysis.forecast.arrays import coalesce
from vocsense_analysis.forecast.features import Features
from vocsense_analysis.forecast.history import Array
from vocsense_analysis.forecast.origins import LAG_HOURS, Origins
from vocsense_analysis.forecast.weather import WeatherForecast

PAPER_LAGS = 3
_ROWS = 16_384  # in one call, which bounds the memory


def feeds(origins: Origins, weather: WeatherForecast | None) -> Iterator[dict[str, Array]]:
    """Batches whose outputs, joined, are the forecasts for `origins.live`."""
    recipe = origins.recipe
    if recipe.method == "auto":
        features, (origin, station) = Features(origins, weather), np.nonzero(origins.live)
        step = _ROWS // len(recipe.horizons)
        for start in range(0, len(origin), step):
            part = slice(start, start + step)
            yield {"rows": features.rows(origin[part, None], station[part, None], np.array(recipe.horizons))}
    elif recipe.method == "xgboost-gcn-mlr":
        _, lags, convolved = paper_lags(origins)
        yield {"lags": lags[origins.live], "convolved": convolved[origins.live]}
    else:
        used = origins.live.any(axis=0)
        window, present = recent_window(origins)[:, used], origins.live[:, used].astype(np.float32)
        adjacency = origins.neighbours.adjacency[np.ix_(used, used)].astype(np.float32)
        step = max(16 * _ROWS // max(adjacency.size, 1), 1)
        for start in range(0, len(window), step):
            part = slice(start, start + step)
            if present[part].any():
                yield {"window": window[part], "present": present[part], "adjacency": adjacency}


def paper_lags(origins: Origins) -> tuple[list[str], Array, Array]:
    """The last three hours of every quantity, plain and convolved: [origins, stations, names]."""
    lookbacks = {origins.recipe.target.name: origins.filled} | {q: origins.local(q) for q in origins.context}
    columns = {}
    for name, lookback in lookbacks.items():
        later = coalesce(lookback.mean(LAG_HOURS), 0)
        for lag in range(PAPER_LAGS):
            later = columns[f"{name}: {lag} h before the origin"] = coalesce(lookback.lag(lag), later)
    convolved = [origins.neighbours.convolve(column, origins.live) for column in columns.values()]
    plain = np.stack(list(columns.values()), axis=-1, dtype=np.float32)
    return list(columns), plain, np.stack(convolved, axis=-1, dtype=np.float32)


def recent_window(origins: Origins) -> Array:
    """The level, its changes over the last day and the time of day: [origins, stations, 27]."""
    turn = np.broadcast_to(2 * np.pi * (origins.hours[:, None] % 24) / 24, origins.base.shape)
    changes = [origins.filled.change(hours) for hours in range(1, LAG_HOURS + 1)]
    return np.nan_to_num(np.stack([origins.base, *changes, np.sin(turn), np.cos(turn)], -1, dtype=np.float32))
