"""One run of `vocsense outlook forecast`, from the files that it reads to those that it writes."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from vocsense_analysis.tables import TableOptions, column_name, read_panel, write_table
from vocsense_core.commands import note, progress_bar
from vocsense_core.errors import VocsenseError
from vocsense_training.outlook.forecasting import Outlook, count_steps, make_outlook
from vocsense_training.outlook.methods import methods
from vocsense_training.outlook.panel import build_panel
from vocsense_training.outlook.ranking import ranking
from vocsense_training.outlook.region_map import read_shapes
from vocsense_training.outlook.report import Findings, outlook_report
from vocsense_training.outlook.scenarios import build_scenarios, read_specs
from vocsense_training.outlook.screening import screen
from vocsense_training.outlook.stirpat import stirpat
from vocsense_training.wording import listed


@dataclass(frozen=True)
class Study:
    """The command's options."""

    panel: Path
    target: str
    drivers: str
    until: int
    last_year: int | None
    method: str
    scenarios: Path | None
    outlines: Path | None
    lag: int
    ridge_k: float | None
    markov_states: int
    grey_residuals: bool
    table: TableOptions


def run_study(study: Study, folder: Path) -> Outlook:
    """Every input is checked before the slow part, and nothing is written until all is worked out."""
    table = read_panel(study.panel, study.table)
    drivers = [column_name(name) for name in study.drivers.split(",") if name.strip()]
    panel = build_panel(table, column_name(study.target), drivers, study.until, study.last_year)
    specs = read_specs(study.scenarios) if study.scenarios else []
    scenarios, scenario_notes = build_scenarios(panel, specs, list(table.frame))
    shapes = read_shapes(study.outlines, table) if study.outlines else None
    notes = [*table.notes, *panel.notes]
    if shapes and (unmapped := [region for region in panel.regions if region not in shapes]):
        notes.append(f"Not on the map, for want of an outline by that name: {listed(unmapped, 10)}.")
    note(*notes, *scenario_notes)

    candidates = methods(study.method, study.markov_states, study.grey_residuals)
    with progress_bar() as bar:

        def stage(title: str, steps: int) -> Callable[[], None]:
            task = bar.add_task(title, total=steps)
            return lambda: bar.advance(task)

        step = stage("Backtesting", count_steps(panel, candidates))
        outlook = make_outlook(panel, scenarios, candidates, study.method, step)
        screening = screen(panel, study.lag, stage("Screening drivers", 2 * len(panel.regions)))
        step = stage("Drawing the report", 2)
        regression, ranks = stirpat(panel, study.ridge_k), ranking(panel, outlook.forecast)
        step()
        findings = Findings(
            panel, scenarios, outlook, ranks, screening, regression, notes + outlook.notes, scenario_notes
        )
        report = outlook_report(findings, study.panel.name, table.units.get(panel.target), shapes)
        step()
    note(*outlook.notes)

    tables = {
        "forecast.csv": outlook.forecast,
        "totals.csv": outlook.totals,
        "peaks.csv": outlook.peaks,
        "ranking.csv": ranks,
        "backtest.csv": outlook.scores,
        "dropped.csv": outlook.dropped,
        "stationarity.csv": screening.stationarity,
        "causality.csv": screening.causality,
        "elasticities.csv": regression.elasticities,
        "ridge_trace.csv": regression.trace,
    }
    if study.panel.resolve() in [(folder / name).resolve() for name in tables]:
        raise VocsenseError(f"A result would replace {study.panel}: give another folder with -o.")
    folder.mkdir(parents=True, exist_ok=True)
    for name, frame in tables.items():
        write_table(frame, folder / name)
    report.write(folder / "report.html")
    return outlook
