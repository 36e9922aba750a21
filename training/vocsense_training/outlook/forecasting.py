"""The outlook itself: backtest, forecast each scenario, and set out the results as tables."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from vocsense_analysis.metrics import mape
from vocsense_core.errors import VocsenseError
from vocsense_core.terms import Floats
from vocsense_training.outlook.backtest import (
    HORIZON,
    LEAST_SERVED,
    TREND_DRIVERS,
    TRUE_DRIVERS,
    Backtest,
    blend,
    origins,
    run_backtest,
)
from vocsense_training.outlook.history import Method, Prediction
from vocsense_training.outlook.intervals import region_widths, total_widths
from vocsense_training.outlook.methods import AUTO, BASELINE, IGNORING_DRIVERS
from vocsense_training.outlook.panel import ALL_REGIONS, Panel
from vocsense_training.outlook.peaks import find_peak
from vocsense_training.outlook.scenarios import Scenario
from vocsense_training.wording import figure_text, listed


@dataclass(frozen=True)
class Outlook:
    method: str
    forecast: pd.DataFrame
    totals: pd.DataFrame
    peaks: pd.DataFrame
    scores: pd.DataFrame
    dropped: pd.DataFrame
    origin_years: list[int]
    notes: list[str]

    def summary(self) -> list[str]:
        scores = self.scores.set_index("method")
        weights = scores["weight"][scores["weight"] > 0].sort_values(ascending=False)
        lines = [f"Weights: {', '.join(f'{name} {weight:.0%}' for name, weight in weights.items())}."]
        lines = lines if self.method == AUTO else []
        if np.isfinite(own := scores["mape"][self.method]):
            plain = own / scores["relative_mape"][self.method] if own else scores["mape"][BASELINE]
            lines.append(f"Backtest MAPE of {self.method}: {own:.1f} %; of the last value: {plain:.1f} %.")
        for row in self.totals.drop_duplicates("scenario", keep="last").dropna(subset="value").itertuples():
            value, lower, upper = map(figure_text, (row.value, row.lower90, row.upper90))
            band = f" (90 % interval {lower} to {upper})" if np.isfinite(row.lower90) else ""
            lines.append(f"Total in {row.year}, {row.scenario}: {value}{band}.")
        return lines


def count_steps(panel: Panel, methods: Mapping[str, Method]) -> int:
    return len(methods) * (len(origins(panel.history)) + 1)


def make_outlook(
    panel: Panel,
    scenarios: list[Scenario],
    methods: Mapping[str, Method],
    method: str,
    step: Callable[[], None] = lambda: None,
) -> Outlook:
    futures = np.stack([scenario.drivers for scenario in scenarios])
    predictions = {}
    for name, predict in methods.items():
        predictions[name] = predict(panel.history, futures)
        step()
    if method != AUTO and len(reasons := predictions[method].dropped) == len(panel.regions):
        raise VocsenseError(f"{method} can forecast no region: in {panel.regions[0]}, {reasons[0]}.")

    backtest = run_backtest(panel.history, panel.observed, methods, step)
    values = {name: prediction.values for name, prediction in predictions.items()}
    tested = dict(backtest.forecasts)
    weights = backtest.weights() if method == AUTO else {name: float(name == method) for name in methods}
    if method == AUTO:
        values[AUTO], tested[AUTO] = blend(values, weights), backtest.blended()

    forecast = _by_region(panel, scenarios, values[method], backtest, tested[method])
    totals = _totals(panel, scenarios, forecast, backtest, tested[method])
    scores = _scores(backtest, tested, weights)
    return Outlook(
        method=method,
        forecast=forecast,
        totals=totals,
        peaks=_peaks(panel, forecast, totals),
        scores=scores,
        dropped=_dropped(panel, predictions, scores if method == AUTO else scores[:0]),
        origin_years=[panel.last_year - panel.history.target.shape[1] + int(n) for n in backtest.known],
        notes=_warnings(panel, method, forecast, scores, len(scenarios)),
    )


def _band(values: Floats, widths: Floats) -> dict[str, Floats]:
    return {"value": values, "lower90": values / np.exp(widths), "upper90": values * np.exp(widths)}


def _by_region(
    panel: Panel, scenarios: list[Scenario], values: Floats, backtest: Backtest, tested: Floats
) -> pd.DataFrame:
    years, volatility = panel.future_years, panel.history.volatility()
    widths = [region_widths(each - backtest.actual, volatility, years.shape[1]) for each in tested]
    parts = []
    for scenario, logs in zip(scenarios, values, strict=True):
        band = _band(np.exp(logs).ravel(), _widest_so_far(scenario.on_trend, widths).ravel())
        keys = {"region": np.repeat(panel.regions, years.shape[1]), "year": years.ravel()}
        rows = [pd.DataFrame({**keys, "scenario": scenario.name, **band})]
        for region in panel.ceased:
            later = range(panel.rows.loc[region].index.max() + 1, panel.until + 1)
            zeros = _band(np.zeros(len(later)), np.zeros(len(later)))
            rows.append(pd.DataFrame({"region": region, "year": later, "scenario": scenario.name, **zeros}))
        parts.append(pd.concat(rows).sort_values(["region", "year"]))
    forecast = pd.concat(parts)
    return forecast[forecast["year"] <= panel.until].reset_index(drop=True)


def _widest_so_far(on_trend: np.ndarray, widths: list[Floats]) -> Floats:
    """Where drivers are themselves forecast, the errors are those made without the true drivers."""
    return np.maximum.accumulate(np.where(on_trend, widths[TREND_DRIVERS], widths[TRUE_DRIVERS]), axis=-1)


def _totals(
    panel: Panel, scenarios: list[Scenario], forecast: pd.DataFrame, backtest: Backtest, tested: Floats
) -> pd.DataFrame:
    years = np.arange(panel.last_year + 1, panel.until + 1)
    widths = [total_widths(each, backtest.actual, len(years)) for each in tested]
    parts = []
    for scenario in scenarios:
        rows = forecast[forecast["scenario"] == scenario.name]
        wide = rows.pivot(index="year", columns="region", values="value").combine_first(panel.past())
        values = wide.loc[years].sum(axis=1, skipna=False).to_numpy()
        on_trend = np.isin(years, panel.future_years[scenario.on_trend])
        band = _band(values, _widest_so_far(on_trend, widths))
        parts.append(pd.DataFrame({"year": years, "scenario": scenario.name, **band}))
    return pd.concat(parts, ignore_index=True)


def _peaks(panel: Panel, forecast: pd.DataFrame, totals: pd.DataFrame) -> pd.DataFrame:
    past, rows = panel.past(), []
    for scenario, ahead in forecast.groupby("scenario", sort=False):
        if past.shape[1] > 1:
            wide = past.combine_first(ahead.pivot(index="year", columns="region", values="value"))
            total = wide.loc[: panel.last_year].sum(axis=1, skipna=False)
            peak = find_peak(total, totals[totals["scenario"] == scenario].set_index("year"))
            rows.append({"region": ALL_REGIONS, "scenario": scenario, **peak})
        for region, future in ahead.set_index("year").groupby("region"):
            known = past[region].loc[: future.index[0] - 1]
            rows.append({"region": region, "scenario": scenario, **find_peak(known, future)})
    return pd.DataFrame(rows).astype({"year": "Int64", "value": float})


def _scores(backtest: Backtest, tested: dict[str, Floats], weights: dict[str, float]) -> pd.DataFrame:
    rows = []
    for name, forecast in tested.items():
        predicted = np.exp(forecast[TRUE_DRIVERS])
        actual = np.where(np.isnan(predicted), np.nan, np.exp(backtest.actual))
        own, plain = mape(actual, predicted), mape(actual, np.exp(tested[BASELINE][TRUE_DRIVERS]))
        rows.append(
            {
                "method": name,
                "mape": own,
                "relative_mape": own / plain if plain else np.nan,
                "mape_trend_drivers": mape(actual, np.exp(forecast[TREND_DRIVERS])),
                "served": backtest.served(forecast[TRUE_DRIVERS]),
                "weight": weights.get(name, np.nan),
                **{f"mape_year_{h + 1}": mape(actual[..., h], predicted[..., h]) for h in range(HORIZON)},
            }
        )
    return pd.DataFrame(rows).sort_values("relative_mape", kind="stable", ignore_index=True)


def _dropped(panel: Panel, predictions: dict[str, Prediction], scores: pd.DataFrame) -> pd.DataFrame:
    rows = [
        (name, ALL_REGIONS, f"it could forecast only {served:.0%} of the backtest's cases")
        for name, served in zip(scores["method"], scores["served"], strict=True)
        if served < LEAST_SERVED
        and name in predictions
        and len(predictions[name].dropped) < len(panel.regions)
    ]
    for name, prediction in predictions.items():
        rows += [(name, panel.regions[index], reason) for index, reason in sorted(prediction.dropped.items())]
    return pd.DataFrame(rows, columns=["method", "region", "reason"])


def _warnings(
    panel: Panel, method: str, forecast: pd.DataFrame, scores: pd.DataFrame, scenarios: int
) -> list[str]:
    notes, scores = [], scores.set_index("method")
    empty = forecast["value"].isna()
    if empty.any():
        regions = forecast["region"][empty].unique()
        notes.append(f"{method} is dropped in {listed(regions)}: values there, and the totals, are empty.")
    if forecast["upper90"][~empty].isna().any():
        notes.append("The backtest has too few errors for an interval, so none is given.")
    if scores["relative_mape"][method] > 1:
        notes.append(f"In the backtest, {method} did worse than repeating the last value.")
    if scenarios > 1 and (blind := scores["weight"][scores.index.isin(IGNORING_DRIVERS)].sum()) >= 0.5:
        notes.append(
            f"Methods that ignore drivers have {blind:.0%} of the weight, which narrows the scenarios."
        )
    tested = int(scores.filter(like="mape_year_").loc[method].notna().sum())
    if panel.until - panel.last_year > tested:
        notes.append(
            f"The backtest reaches {tested} years ahead: after {panel.last_year + tested}, "
            "nothing tests the outlook or its intervals."
        )
    return notes
