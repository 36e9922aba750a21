"""The HTML report on a backtest."""

from collections.abc import Sequence
from dataclasses import replace
from html import escape

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from vocsense_analysis import metrics
from vocsense_analysis.forecast.card import ForecasterCard
from vocsense_analysis.forecast.history import Array, NetworkHistory, hour_text
from vocsense_analysis.forecast.intervals import bounds
from vocsense_analysis.forecast.runtime import BLOCK, Forecaster
from vocsense_analysis.forecast.weather import WeatherForecast
from vocsense_analysis.report import COLOURS, Report
from vocsense_analysis.tables import header
from vocsense_core.errors import VocsenseError
from vocsense_core.times import HOUR_S
from vocsense_training.forecast.backtest import REPORTED, Backtest
from vocsense_training.forecast.baselines import ROWS, baseline_forecasts
from vocsense_training.forecast.examples import Advance
from vocsense_training.forecast.summary import facts
from vocsense_training.forecast.verification import (
    diebold_mariano,
    interval_scores,
    onset_scores,
    reliability,
)

_METRICS = {
    "RMSE": metrics.rmse,
    "MAE": metrics.mae,
    "MAPE (%)": metrics.mape,
    "R²": metrics.r2,
    "Agreement": metrics.index_of_agreement,
}
_COMPARED_HORIZONS = (1, 3, 6, 12, 24, 48, 72)
_COMPARED_ROWS = 12_000
_NOISES = (0.05, 0.10)
_HORIZON = "Horizon (h)"


def forecast_report(
    card: ForecasterCard,
    forecaster: Forecaster,
    history: NetworkHistory,
    weather: WeatherForecast | None,
    run: Backtest,
    levels: Sequence[float],
    advance: Advance,
) -> Report:
    """`run` is the backtest of `forecaster`, which is the model of `card` or its trial."""
    if np.isnan(run.observed).all(axis=0).any():
        raise VocsenseError("A report needs readings after the forecasts at every horizon: start earlier.")
    name, unit = run.quantity, run.unit
    period = f"{hour_text(int(run.origin[0]))} to {hour_text(int(run.origin[-1]))}"
    report = Report(f"Forecasts of {name}", f"{forecaster.name}, tested from {period}")
    if card.simulated:
        report.warning("This model was trained on simulated readings.")
    if not card.passed:
        report.warning(f"This model failed its quality gate, and a gateway will refuse it: {card.verdict}")
    report.facts(facts(card))
    nearest = {int(np.abs(np.subtract(run.horizons, h)).argmin()) for h in _COMPARED_HORIZONS}
    columns = list(range(len(run.horizons))) if len(run.horizons) <= 5 else sorted(nearest)
    label = header(name, unit)
    _accuracy(report, run, card.recipe.method, label, columns)
    # The model's own unit, in which its recipe is written.
    inner = history.in_units(forecaster.units)
    scale = run.offset / (card.recipe.target.offset or run.offset)
    _baselines(report, forecaster, inner, run, columns, scale, advance)
    _importance(report, card)
    _noise(report, forecaster, inner, weather, run, columns, scale)
    _intervals(report, run, columns, forecaster.intervals)
    for level in levels or [float(f"{np.nanquantile(run.observed[:, 0], 0.9):.2g}")]:
        _probabilities(report, run, columns, level, unit, chosen=bool(levels))
    return report


def _scores(observed: Array, forecast: Array) -> dict[str, float]:
    return {name: score(observed, forecast) for name, score in _METRICS.items()}


def _accuracy(report: Report, run: Backtest, method: str, label: str, columns: list[int]) -> None:
    report.heading("Accuracy").text(
        "At the stations themselves, on hours later than any the model had seen. A forecast is a median, so "
        "MAE is the score that it aims at. Persistence repeats the last value."
    )
    table = pd.DataFrame(
        {_HORIZON: horizon, "Forecasts": int((~np.isnan(truth)).sum()), **_scores(truth, value)}
        | {"MAE of persistence": metrics.mae(truth, run.persistence)}
        for horizon, truth, value in zip(run.horizons, run.observed.T, run.value.T, strict=True)
    )
    figure = go.Figure(layout={"xaxis_title": _HORIZON, "yaxis_title": escape(f"MAE of {label}")})
    for name, errors in ((method, table["MAE"]), ("persistence", table["MAE of persistence"])):
        figure.add_scatter(x=run.horizons, y=errors, name=name, mode="lines+markers")
    report.figure(figure.update_yaxes(rangemode="tozero")).table(table)
    report.figure(_worst_fortnight(run, columns[len(columns) // 2], label))


def _worst_fortnight(run: Backtest, column: int, label: str) -> go.Figure:
    peak, horizon = int(np.nanargmax(run.observed[:, column])), run.horizons[column]
    shown = (run.station == run.station[peak]) & (np.abs(run.origin - run.origin[peak]) <= 168)
    time = pd.to_datetime((run.origin[shown] + horizon) * HOUR_S, unit="s")
    lower, upper = bounds(run.quantiles[shown, column], 90)
    title = f"{horizon} h ahead at {run.stations[run.station[peak]]}, around the highest reading"
    figure = go.Figure(layout={"title": escape(title), "xaxis_title": "UTC", "yaxis_title": escape(label)})
    figure.add_scatter(x=time, y=upper, mode="lines", line_width=0, showlegend=False, name="upper")
    band = {"fill": "tonexty", "fillcolor": "rgba(0,114,178,0.2)", "line_width": 0}
    figure.add_scatter(x=time, y=lower, mode="lines", name="90 % interval", **band)
    figure.add_scatter(x=time, y=run.value[shown, column], name="forecast", line_color=COLOURS[0])
    return figure.add_scatter(
        x=time, y=run.observed[shown, column], name="measured", line={"color": "black", "width": 1}
    )


def _baselines(
    report: Report,
    forecaster: Forecaster,
    history: NetworkHistory,
    run: Backtest,
    columns: list[int],
    scale: float,
    advance: Advance,
) -> None:
    # A stride that shares no factor with 24 meets every hour of the day.
    stride = next(k for k in range(len(run.origin) // _COMPARED_ROWS + 1, 10**9) if np.gcd(k, 24) == 1)
    rows = np.flatnonzero((run.origin - run.origin[0]) % stride == 0)
    baselines = baseline_forecasts(forecaster.card.recipe, history, run, rows, columns, advance)
    report.heading("Beside other methods")
    if baselines:
        report.text(
            "The others take the last three hours of every quantity, in the same logarithms, and are fitted "
            f"to up to {ROWS['MLR']:,} examples from before the test ({ROWS['MLP']:,} for the MLP, "
            f"{ROWS['SVR']:,} for the SVR). All are scored on the same forecasts"
            + (f", one origin in {stride}." if stride > 1 else ".")
        )
    else:
        report.warning("The readings start too close to the test to fit the other methods.")
    report.text(
        "DM is the Diebold-Mariano statistic on absolute errors, averaged over the stations at each origin. "
        f"Where it is negative and p is under 0.05, {forecaster.method} is the better by more than chance."
    )
    lines = []
    for place, column in enumerate(columns):
        truth, own, horizon = run.observed[rows, column], run.value[rows, column], run.horizons[column]
        lines.append({_HORIZON: horizon, "Method": forecaster.method, **_scores(truth, own)})
        others = {"persistence": run.persistence[rows]} | {
            n: scale * v[:, place] for n, v in baselines.items()
        }
        for name, other in others.items():
            gaps = pd.Series(np.abs(own - truth) - np.abs(other - truth)).groupby(run.origin[rows]).mean()
            statistic, p = diebold_mariano(gaps.dropna().to_numpy(), -(-(horizon + 24) // stride))
            shown = "–" if np.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"
            lines.append(
                {_HORIZON: horizon, "Method": name, **_scores(truth, other), "DM": statistic, "p": shown}
            )
    table = pd.DataFrame(lines)
    errors = table.pivot(index=_HORIZON, columns="Method", values="MAE")
    figure = go.Figure(layout={"xaxis_title": _HORIZON, "yaxis_title": "MAE over that of persistence"})
    for name in (forecaster.method, *baselines):
        figure.add_bar(x=errors.index, y=errors[name] / errors["persistence"], name=name)
    report.figure(figure.update_xaxes(type="category").add_hline(y=1, line_dash="dot")).table(table)


def _importance(report: Report, card: ForecasterCard) -> None:
    report.heading("What it relies on")
    if not card.importance:
        report.text("The graph U-Net takes only the last day of the quantity itself, and ranks no inputs.")
        return
    report.text("Each input's share of the gain in XGBoost's trees, over all horizons: the first twenty.")
    names, gains = zip(*list(card.importance.items())[:20], strict=True)
    bars = go.Bar(x=100 * np.array(gains), y=[escape(name, False) for name in names], orientation="h")
    layout = {"height": 120 + 22 * len(names), "xaxis_title": "Share of the gain (%)"}
    report.figure(go.Figure(bars, layout).update_yaxes(autorange="reversed"))


def _noise(
    report: Report,
    forecaster: Forecaster,
    history: NetworkHistory,
    weather: WeatherForecast | None,
    run: Backtest,
    columns: list[int],
    scale: float,
) -> None:
    first, horizons = int(run.origin[0]), np.array(forecaster.horizons)
    last = min(first + BLOCK // len(history.stations), int(run.origin[-1]))
    later = forecaster.card.recipe.target.valid(
        history.window(forecaster.quantity, first, last + horizons[-1])
    )
    truth = later[np.arange(last - first + 1)[:, None] + horizons].swapaxes(1, 2)
    table = pd.DataFrame({_HORIZON: horizons[columns]})
    for noise in (0, *_NOISES):
        value = forecaster.predict(_noisy(history, forecaster.card, noise), first, last, weather).value
        errors = np.array([scale * metrics.mae(truth[..., c], value[..., c]) for c in columns])
        table[f"MAE, {noise:.0%} noise" if noise else "MAE"] = errors
        if noise:
            table[f"Rise at {noise:.0%} (%)"] = (100 * (errors / table["MAE"] - 1)).round(1)
    report.heading("Noise in the inputs").text(
        "Gaussian noise is added to every reading that the model takes: 5 or 10 % of each concentration, and "
        f"of the weather's usual range. Origins up to {hour_text(last)}, scored against the clean readings."
    ).table(table)


def _noisy(history: NetworkHistory, card: ForecasterCard, noise: float) -> NetworkHistory:
    random, values = np.random.default_rng(0), dict(history.values)
    for channel in (card.recipe.target, *card.recipe.context):
        if (clean := values.get(channel.name)) is not None:
            draw = noise * random.standard_normal(clean.shape, np.float32)
            if channel.name == "wind_direction":
                values[channel.name] = (clean + 180 * draw) % 360
            else:
                values[channel.name] = clean + draw * (clean if channel.offset else 2 * channel.scale)
    return replace(history, values=values)


def _intervals(report: Report, run: Backtest, columns: list[int], kind: str) -> None:
    lines = []
    for column in columns:
        known = ~np.isnan(run.observed[:, column])
        truth, value = run.observed[known, column], run.value[known, column]
        top = value >= np.quantile(value, 0.9)
        for coverage in REPORTED:
            lower, upper = bounds(run.quantiles[known, column], coverage)
            scores = {n: round(s, 4) for n, s in interval_scores(truth, lower, upper, coverage).items()}
            high = interval_scores(truth[top], lower[top], upper[top], coverage)["PICP"]
            lines.append(
                {_HORIZON: run.horizons[column], "Interval (%)": coverage}
                | scores
                | {"PICP, top tenth": high}
            )
    report.heading("Intervals").text(
        f"These are {kind}. PICP is the share of readings inside, and ACE its excess over the share "
        "promised. PINAW is the mean width over the range of the readings. CWC is PINAW, at least doubled "
        "where ACE is negative. The last column is for the highest tenth of the forecasts."
    ).table(pd.DataFrame(lines))


def _probabilities(
    report: Report, run: Backtest, columns: list[int], level: float, unit: str, chosen: bool
) -> None:
    report.heading(f"The chance of passing {level:g} {unit}".strip())
    if not chosen:
        report.text("No --level was given, so this is the level that about a tenth of the readings pass.")
    axes = {"xaxis_title": "Chance given (%)", "yaxis_title": "How often it happened (%)"}
    reliable = go.Figure(layout={"title": "Reliability: the dotted line is perfect"} | axes)
    reliable.add_shape(type="line", x0=0, y0=0, x1=100, y1=100, line={"dash": "dot", "width": 1})
    axes = {"xaxis_title": "Warnings that were false (%)", "yaxis_title": "Onsets caught (%)"}
    trade = go.Figure(layout={"title": "Warning at chances from 90 % down to 5 %"} | axes)
    chances, lines = run.probability(level), []
    for column in columns:
        known, name = ~np.isnan(run.observed[:, column]), f"{run.horizons[column]} h"
        chance, happened = chances[known, column], run.observed[known, column] > level
        bins = reliability(chance, happened).query("forecasts >= 10")
        hover = [f"{count:,} forecasts" for count in bins["forecasts"]]
        reliable.add_scatter(x=100 * bins["chance"], y=100 * bins["happened"], name=name, text=hover)
        calm = run.persistence[known] <= level
        steps = np.arange(90, 0, -5)
        curve = pd.DataFrame(onset_scores(chance[calm] >= step / 100, happened[calm]) for step in steps)
        trade.add_scatter(
            x=curve["False (%)"], y=curve["Caught (%)"], name=name, text=[f"at {s} %" for s in steps]
        )
        rules = {"the forecast passes it": run.value[known, column] > level}
        rules |= {f"the chance reaches {step} %": chance >= step / 100 for step in (25, 10)}
        for rule, warned in rules.items():
            scores = onset_scores(warned[calm], happened[calm])
            lines.append({_HORIZON: run.horizons[column], "Warn when": rule} | scores)
    report.figure(reliable).text(
        "An onset is an hour above the level whose forecast was made while the station was at or below it. A "
        "median forecast misses most of them; warning at a lower chance catches more, at a cost."
    ).figure(trade).table(pd.DataFrame(lines).round(1))
