"""Training a forecaster: fit without the last hours, score on them, then fit with all and write the model."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from vocsense_analysis import metrics
from vocsense_analysis.forecast.arrays import last_seen
from vocsense_analysis.forecast.card import KIND, ForecasterCard, Imputation, IntervalMethod, Method, Score
from vocsense_analysis.forecast.history import Array, NetworkHistory
from vocsense_analysis.forecast.inputs import feeds
from vocsense_analysis.forecast.intervals import PROBABILITIES
from vocsense_analysis.forecast.origins import Origins
from vocsense_analysis.forecast.runtime import Forecaster, blocks, concentration_channel, to_resolution
from vocsense_analysis.forecast.weather import WeatherForecast
from vocsense_core.errors import VocsenseError
from vocsense_core.models import Model
from vocsense_core.units import WEATHER_UNITS
from vocsense_training.forecast.examples import Advance, Examples, Learner
from vocsense_training.forecast.recipe import make_recipe
from vocsense_training.forecast.sparse_kde import SparseKde
from vocsense_training.onnx_graph import OnnxGraph

LONGEST_HORIZON = 72
LEAST_HOURS = 168
HELD_OUT = 0.15
EXPORT_TOLERANCE = 1e-4  # of the range
WORST_RATIO = 1.15  # to persistence, at any one horizon
_LEAST_EXAMPLES = 20
_LEAST_WEATHER = 0.2
_SCORED = 600_000  # forecasts, roughly; more would change no figure


@dataclass(frozen=True)
class Trained:
    data: bytes
    card: ForecasterCard
    trial: bytes  # the same model before it saw the hours from `card.scored_from` on
    export_error: float  # between ONNX and the fitted estimators, as a share of the range


def train(
    history: NetworkHistory,
    quantity: str,
    method: Method = "auto",
    horizons: Iterable[int] = range(1, 25),
    *,
    weather: WeatherForecast | None = None,
    imputation: Imputation | None = None,
    intervals: IntervalMethod = "adaptive",
    quick: bool = False,
    simulated: bool = False,
    advance: Advance = lambda share: None,
) -> Trained:
    """`quick` trains small models in seconds."""
    horizons = tuple(sorted(set(horizons)))
    if not horizons or horizons[0] < 1 or horizons[-1] > LONGEST_HORIZON:
        raise VocsenseError(f"Horizons must be from 1 to {LONGEST_HORIZON} hours.")
    if weather and method != "auto":
        raise VocsenseError(f"Only the method auto takes a weather forecast, and this is {method}.")
    history, hours = _measured_span(history, quantity)
    if weather and np.isin(hours, weather.hours).mean() < _LEAST_WEATHER:
        raise VocsenseError(
            f"The weather forecast covers under {_LEAST_WEATHER:.0%} of the readings' hours: training needs "
            "an archive of past forecasts."
        )
    imputation = imputation or ("neighbours" if method == "auto" else "knn-euclidean")
    recipe = make_recipe(history, quantity, method, horizons, imputation, weather)
    examples = Examples(recipe, history, weather)
    scored_from = int(hours[-max(int(HELD_OUT * len(hours)), horizons[-1] + 24)])
    _check_enough(examples, scored_from)

    learner = _learner(method, examples, quick)
    advance(0.1)
    learner.fit(scored_from - 1, lambda share: advance(0.25 * share))
    stations = int(np.isfinite(examples.observed).any(axis=0).sum())
    card = ForecasterCard(
        recipe=recipe,
        first_hour=history.first_hour,
        last_hour=scored_from - 1,
        stations=stations,
        simulated=simulated,
        intervals=intervals,
        scored_from=scored_from,
    )
    graph = _export(learner, horizons)
    card = _scored(Forecaster(graph.finish(card), "The trial model"), examples)
    trial = graph.finish(card)
    advance(0.1)

    learner.fit(history.last_hour, lambda share: advance(0.55 * share))
    stuck = {"Stuck hours left out": f"{examples.stuck_hours:,}"} if examples.stuck_hours else {}
    card = msgspec.structs.replace(
        card, last_hour=history.last_hour, importance=learner.importance, details=learner.details | stuck
    )
    data = _export(learner, horizons).finish(card)
    return Trained(data, card, trial, _export_error(learner, data, examples))


def _measured_span(history: NetworkHistory, quantity: str) -> tuple[NetworkHistory, Array]:
    """The history from the quantity's first value to its last, and the hours that have one."""
    if quantity not in history.values:
        raise VocsenseError(f"The readings have no {quantity}, only {', '.join(history.values) or 'times'}.")
    if quantity in WEATHER_UNITS:
        raise VocsenseError(f"{quantity} is weather, and a forecaster is for a concentration.")
    values = history.window(quantity, history.first_hour, history.last_hour)
    values = concentration_channel(quantity, "", values).valid(values)
    hours = history.first_hour + np.flatnonzero(np.isfinite(values).any(axis=1))
    if len(hours) < LEAST_HOURS:
        raise VocsenseError(f"Training needs {quantity} in {LEAST_HOURS} hours, and has it in {len(hours)}.")
    if not np.nanmax(values) > np.nanmin(values):
        raise VocsenseError(f"{quantity} never changes or is never above zero, so there is nothing to learn.")
    first, last = int(hours[0]), int(hours[-1])
    cut = {name: history.window(name, first, last) for name in history.values}
    return replace(history, first_hour=first, values=cut), hours


def _check_enough(examples: Examples, scored_from: int) -> None:
    known, split = np.isfinite(examples.observed), scored_from - examples.first
    longest = examples.recipe.horizons[-1]
    for horizon in examples.recipe.horizons:
        pairs = (known[:-horizon] & known[horizon:]).sum(axis=1)
        if min(pairs[: max(split - longest, 0)].sum(), pairs[split:].sum()) < _LEAST_EXAMPLES:
            raise VocsenseError(
                f"Too few values of {examples.recipe.target.name} are {horizon} h apart to train on and to "
                "test: give more hourly history, or other horizons."
            )


def _learner(method: Method, examples: Examples, quick: bool) -> Learner:
    if method == "graph-unet":
        from vocsense_training.forecast.graph_unet import GraphUnet

        return GraphUnet(examples, quick)
    if method == "xgboost-gcn-mlr":
        from vocsense_training.forecast.gcn_mlr import XgboostGcnMlr

        return XgboostGcnMlr(examples, quick)
    from vocsense_training.forecast.auto import Auto

    return Auto(examples, quick)


def _export(learner: Learner, horizons: tuple[int, ...]) -> OnnxGraph:
    graph = OnnxGraph()
    graph.output("change", learner.export(graph), ["forecasts", len(horizons), 3], np.float32)
    return graph


def _export_error(learner: Learner, data: bytes, examples: Examples) -> float:
    """The largest difference between ONNX and the fitted estimators over the last two days."""
    origins = Origins(examples.recipe, examples.history, examples.last - 47, examples.last)
    model, decode = Model(data, "The model", KIND, ForecasterCard), examples.recipe.target.decode
    changes = np.concatenate(
        [[model.run(f)[0], learner.predict(f)] for f in feeds(origins, examples.weather)], 1
    )
    exported, fitted = decode(origins.base[origins.live][:, None] + changes[..., 0])
    error = float(
        np.abs(exported - fitted).max() / (np.nanmax(examples.observed) - np.nanmin(examples.observed))
    )
    if not error <= EXPORT_TOLERANCE:
        raise VocsenseError(
            f"The ONNX model is {error:.2g} of the range away from the fitted one: report this."
        )
    return error


def _scored(trial: Forecaster, examples: Examples) -> ForecasterCard:
    """The card with its scores, its verdict and the spread of its errors, all from the hours held out."""
    card, horizons = trial.card, trial.horizons
    truth, last, value, below, above = _held_out(trial, examples)
    step = _resolution(examples.observed)
    value, offset = to_resolution(value, step), card.recipe.target.offset or 0.0
    errors = np.log((truth + offset) / (value + offset))
    errors /= np.where(errors < 0, below, above)
    scores, spread, kde = [], [], []
    for column, horizon in enumerate(horizons):
        known = ~np.isnan(errors[:, column])
        y, forecast = truth[known, column], value[known, column]
        scores.append(Score(horizon, len(y), metrics.mae(y, forecast), metrics.mae(y, last[known, column])))
        least = 0.05 * float(np.abs(errors[known, column]).mean()) + 1e-3
        spread.append(_around_zero(np.quantile(errors[known, column], PROBABILITIES), least))
        kde.append(_around_zero(SparseKde.fit(y - forecast).quantiles(PROBABILITIES), 0))
    passed, verdict = _gate(scores)
    return msgspec.structs.replace(
        card,
        resolution=step,
        scores=tuple(scores),
        spread_quantiles=tuple(spread),
        kde_quantiles=tuple(kde),
        passed=passed,
        verdict=verdict,
    )


def _held_out(trial: Forecaster, examples: Examples) -> list[Array]:
    """The truth, persistence, the forecast and its two spreads: [forecasts, horizons]."""
    carried, parts = last_seen(examples.observed)[0], []
    first, horizons = trial.card.scored_from, np.array(trial.horizons)
    share = min(_SCORED / (np.isfinite(examples.observed[first - examples.first :]).sum() * len(horizons)), 1)
    for start, end in blocks(examples.history, first, examples.last):
        end = min(start + int(share * (end - start)) + 24, end)
        index = np.arange(start, end + 1) - examples.first
        made = trial.predict(examples.history, start, end, examples.weather)
        truth = examples.observed[index[:, None] + horizons].swapaxes(1, 2)
        arrays = np.broadcast_arrays(truth, carried[index, :, None], made.value, made.below, made.above)
        parts.append([array[~np.isnan(made.value[..., 0])] for array in arrays])
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _resolution(values: Array) -> float:
    """The largest power of ten that nearly all values are multiples of; 0 for none."""
    known = values[values > 0]
    for step in (10.0**power for power in range(3, -4, -1)):
        if (np.abs(to_resolution(known, step) / known - 1) < 1e-6).mean() > 0.98:
            return step
    return 0.0


def _around_zero(quantiles: Array, least: float) -> list[float]:
    """Quantiles forced to their own side of zero, and at least `least` from it."""
    side = np.sign(PROBABILITIES - 0.5)
    return [float(f"{value:.5g}") for value in side * np.maximum(side * quantiles, least)]


def _gate(scores: list[Score]) -> tuple[bool, str]:
    ratios = np.array([(score.mae + 1e-12) / (score.persistence_mae + 1e-12) for score in scores])
    overall, worst = float(np.exp(np.log(ratios).mean())), int(ratios.argmax())
    verdict = f"on later hours its error was {overall:.2f} times that of persistence"
    if overall < 1 and ratios[worst] > WORST_RATIO:
        return False, f"{verdict}, but {ratios[worst]:.2f} times at {scores[worst].horizon} h."
    return overall < 1, f"{verdict}."
