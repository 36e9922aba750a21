"""The outlook as an HTML report."""

from dataclasses import dataclass

import pandas as pd

from vocsense_analysis.report import Report
from vocsense_analysis.tables import header
from vocsense_training.outlook import charts
from vocsense_training.outlook.forecasting import Outlook
from vocsense_training.outlook.panel import ALL_REGIONS, Panel
from vocsense_training.outlook.ranking import RECENT_YEARS
from vocsense_training.outlook.region_map import Layer, Shapes, region_map
from vocsense_training.outlook.scenarios import Scenario, driver_growth
from vocsense_training.outlook.screening import FALSE_DISCOVERIES, LEAST_YEARS, Screening
from vocsense_training.outlook.stirpat import Stirpat
from vocsense_training.wording import listed

_TESTS = {"adf": "ADF", "phillips_perron": "Phillips-Perron", "johansen": "Johansen", "granger": "Granger"}


@dataclass(frozen=True)
class Findings:
    panel: Panel
    scenarios: list[Scenario]
    outlook: Outlook
    ranks: pd.DataFrame
    screening: Screening
    regression: Stirpat
    warnings: list[str]
    scenario_notes: list[str]


def outlook_report(findings: Findings, source: str, unit: str | None, shapes: Shapes | None) -> Report:
    panel, outlook, ranks = findings.panel, findings.outlook, findings.ranks
    quantity = header(panel.target, unit)
    report = Report(f"Outlook for {quantity} to {panel.until}", source)
    report.facts(
        {
            "Regions": len(ranks) if len(ranks) > 1 else ranks["region"][0],
            "Known years": f"{panel.past().index[0]} to {panel.last_year}",
            "Drivers": ", ".join(panel.drivers) or "none",
            "Method": outlook.method,
        }
    )
    for text in findings.warnings:
        report.warning(text)
    _scenarios(report, findings, quantity)
    _regions(report, findings, quantity, shapes)
    _backtest(report, outlook)
    _screening(report, findings.screening, len(panel.regions))
    if len(findings.regression.elasticities):
        _stirpat(report, findings.regression)
    return report


def _scenarios(report: Report, findings: Findings, quantity: str) -> None:
    panel, outlook = findings.panel, findings.outlook
    report.heading("Scenarios")
    report.text(
        "Each band is a 90 % interval from the backtest's errors. It holds if the drivers follow the "
        "scenario and the future is no harder to forecast than the past. It knows of no coming policy."
    )
    report.figure(charts.scenario_chart(panel, outlook, list(findings.ranks["region"]), quantity))
    final = outlook.totals[outlook.totals["year"] == panel.until].set_index("scenario")
    peaks = outlook.peaks.drop_duplicates("scenario").set_index("scenario")
    latest = panel.past().iloc[-1].sum(skipna=False)
    table = {
        f"Total in {panel.until}": final["value"],
        "Lower": final["lower90"],
        "Upper": final["upper90"],
        f"Change from {panel.last_year}, %": (100 * (final["value"] / latest - 1)).round(1),
        "Peak": _peak_words(peaks),
    }
    report.table(pd.DataFrame(table).rename_axis("Scenario"))
    report.text(f"A peak is uncertain where the interval for {panel.until} still reaches above it.")
    if panel.drivers:
        report.text(f"Growth of the drivers to {panel.until}, in % a year, in the median region:")
        report.table(driver_growth(panel, findings.scenarios).round(2).rename_axis("Driver"))
    if findings.scenario_notes:
        report.text(" ".join(findings.scenario_notes))


def _regions(report: Report, findings: Findings, quantity: str, shapes: Shapes | None) -> None:
    panel, outlook = findings.panel, findings.outlook
    scenario = outlook.totals["scenario"].iloc[0]
    rows = findings.ranks.set_index("region")
    latest = str(panel.last_year) if rows["last_year"].nunique() == 1 else "Last known"
    report.heading("Regions")
    report.text(f"The figures for {panel.until} are those of the scenario {scenario}.")
    if shapes:
        layers = [
            Layer(f"{quantity}, {latest.lower()}", rows["last_value"]),
            Layer(f"{quantity}, {panel.until}", rows["final_value"]),
            Layer(f"% a year to {panel.until}", rows["outlook_percent_a_year"], signed=True),
        ]
        report.figure(region_map(shapes, layers))
    if len(rows) > 1:
        report.figure(charts.trend_chart(panel, list(rows.index), quantity))
    peaks = outlook.peaks[outlook.peaks["scenario"] == scenario].drop_duplicates("region", keep="last")
    table = {
        "Rank": rows["rank"],
        "Region": rows.index.to_series(),
        latest: rows["last_value"],
        "Share, %": rows["share_percent"].round(1),
        f"% a year, last {RECENT_YEARS}": rows["recent_percent_a_year"].round(1),
        str(panel.until): rows["final_value"],
        f"% a year to {panel.until}": rows["outlook_percent_a_year"].round(1),
        "Peak": _peak_words(peaks.set_index("region")),
    }
    report.table(pd.DataFrame(table, index=rows.index).reset_index(drop=True))


def _backtest(report: Report, outlook: Outlook) -> None:
    first, last = outlook.origin_years[0], outlook.origin_years[-1]
    span = first if first == last else f"each of {first} to {last}"
    report.heading("Backtest")
    report.text(
        f"Each method was fitted on the years up to {span}, "
        "and scored on the years after: once with the true drivers, and once with drivers at their recent "
        "growth. A method is scored only where it was not dropped. The row for auto uses, at each origin, "
        "the weights that it would have chosen then."
    )
    scores = outlook.scores.set_index("method")
    table = {
        "MAPE, %": scores["mape"].round(1),
        "Against the last value": scores["relative_mape"].round(2),
        "MAPE with trend drivers, %": scores["mape_trend_drivers"].round(1),
        "Cases served, %": (100 * scores["served"]).round(),
        "Weight, %": (100 * scores["weight"]).round(),
    }
    report.table(pd.DataFrame(table).rename_axis("Method"))
    report.figure(charts.backtest_chart(outlook.scores))
    if len(outlook.dropped):
        causes = outlook.dropped["reason"].str.partition(", to ")[0].rename("Reason")
        where = outlook.dropped.groupby([outlook.dropped["method"].rename("Dropped"), causes])["region"]
        report.table(where.agg(listed).to_frame("Where"))


def _screening(report: Report, screening: Screening, regions: int) -> None:
    report.heading("Driver screening")
    shown = "corrected p-value" if regions == 1 else "count of regions in which the test is significant"
    report.text(
        f"All tests are in logs, on {LEAST_YEARS} or more unbroken years, and corrected together for a false "
        f"discovery rate of {100 * FALSE_DISCOVERIES:g} %. Each cell is the {shown}. On few years the tests "
        "miss much, so they inform the choice of drivers and do not make it."
    )
    report.text("Where ADF and Phillips-Perron are significant, the series is stationary.")
    tests = screening.stationarity
    report.table(_verdicts(tests, "variable", tests["test"].map(_TESTS) + ", " + tests["form"], regions))
    if len(tests := screening.causality):
        report.text(
            "Where Johansen's test is significant, the driver and the target share a long-run path. Where "
            "Granger's is, the driver's past helps to predict the target, which is no proof of a cause."
        )
        report.table(_verdicts(tests, "driver", tests["test"].map(_TESTS), regions))


def _verdicts(tests: pd.DataFrame, rows: str, columns: pd.Series, regions: int) -> pd.DataFrame:
    groups = tests.assign(found=tests["significant"] == "yes").groupby([rows, columns], sort=False)
    counts = groups["found"].sum().astype(str) + " of " + groups["q"].count().astype(str)
    cells = groups["q"].first() if regions == 1 else counts
    table = cells.unstack().reindex(index=tests[rows].unique(), columns=columns.unique())
    return table.rename_axis(index=rows.capitalize(), columns=None)


def _stirpat(report: Report, regression: Stirpat) -> None:
    fits = regression.elasticities
    first = fits.iloc[0]
    rows = fits[fits["region"] == first["region"]].set_index("driver")
    scope = "all regions, each with its own constant" if first["region"] == ALL_REGIONS else first["region"]
    report.heading("Elasticities (STIRPAT)")
    report.text(
        f"A ridge regression in logs over {scope}: {first['rows']} rows, R² {first['r2']:.2f}. "
        "An elasticity is the % change in the target that went with 1 % more of the driver. Above a "
        "variance inflation of about 10, the drivers move too much alike to be told apart."
    )
    names = {
        "elasticity": "Elasticity",
        "standard_error": "Standard error",
        "standardised": "Standardised",
        "vif": "Variance inflation",
    }
    report.table(rows[list(names)].round(3).rename(columns=names).rename_axis("Driver"))
    report.figure(charts.ridge_chart(regression))


def _peak_words(peaks: pd.DataFrame) -> pd.Series:
    years = peaks["year"].astype(str) + peaks["clear"].map({"yes": "", "no": ", uncertain"}).astype(str)
    return years.where(peaks["year"].notna(), peaks["course"])
