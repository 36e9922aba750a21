"""Paths of the drivers: those that the panel gives, their own trend, and growth rates from a TOML file."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vocsense_analysis.tables import column_name
from vocsense_core.errors import VocsenseError
from vocsense_core.settings import Settings, read_settings
from vocsense_core.terms import Floats
from vocsense_training.outlook.history import PanelHistory
from vocsense_training.outlook.panel import Panel
from vocsense_training.wording import listed

GIVEN, TREND = "given", "trend"
MOST_SCENARIOS = 20

Rate = dict[int, float]  # % a year, from each year on


@dataclass(frozen=True)
class ScenarioSpec:
    """A scenario as it is written."""

    name: str
    growth: dict[str, Rate]
    regions: dict[str, dict[str, Rate]]

    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for rates in (self.growth, *self.regions.values()) for name in rates))


@dataclass(frozen=True)
class Scenario:
    name: str
    drivers: Floats  # logs: region, year ahead, driver
    on_trend: NDArray[np.bool_]  # region, year ahead: some driver is itself a forecast


class _File(Settings, frozen=True):
    format: int = 1
    scenario: dict[str, dict[str, Any]] = msgspec.field(default_factory=dict)


def read_specs(path: Path) -> list[ScenarioSpec]:
    tables = read_settings(path, _File).scenario
    if not 1 <= len(tables) <= MOST_SCENARIOS:
        raise VocsenseError(f"{path} must have 1 to {MOST_SCENARIOS} tables such as [scenario.baseline].")
    specs = []
    for name, table in tables.items():
        place = f"{path}: scenario.{name}"
        if name in (GIVEN, TREND) or not name.strip():
            raise VocsenseError(f"{place} needs another name: {GIVEN} and {TREND} are the panel's own.")
        regions = table.pop("region", {})
        if not isinstance(regions, dict) or not all(isinstance(rates, dict) for rates in regions.values()):
            raise VocsenseError(f"{place}.region must hold tables such as [scenario.{name}.region.Hubei].")
        by_region = {region: _rates(rates, f"{place}.region.{region}") for region, rates in regions.items()}
        specs.append(ScenarioSpec(name, _rates(table, place), by_region))
    return specs


def continued(history: PanelHistory, given: Floats) -> Floats:
    """Where `given` ends, each driver goes on at its recent growth."""
    steps = np.diff(given, axis=1, prepend=history.drivers[:, -1:])
    return history.drivers[:, -1:] + np.where(
        np.isnan(steps), history.driver_growth()[:, None], steps
    ).cumsum(1)


def build_scenarios(
    panel: Panel, specs: list[ScenarioSpec], columns: list[str]
) -> tuple[list[Scenario], list[str]]:
    """The panel's own path first. `columns` are all of the table's. Also returns notes."""
    wanted = panel.future_years <= panel.until
    missing = np.isnan(panel.given) & wanted[..., None]
    name = GIVEN if np.isfinite(panel.given[wanted]).any() else TREND
    own = Scenario(name, continued(panel.history, panel.given), np.any(missing, axis=2))
    scenarios, notes = [own], []
    if lacking := _named(panel, missing):
        notes.append(f"The scenario {name} carries {lacking} on at recent growth, where the panel ends.")
    if specs and not panel.drivers:
        raise VocsenseError("Scenarios act through drivers, and there are none: name some with --drivers.")
    for spec in specs:
        rates = _log_rates(panel, spec, columns)
        steps = np.diff(own.drivers, axis=1, prepend=panel.history.drivers[:, -1:])
        path = panel.history.drivers[:, -1:] + np.where(np.isnan(rates), steps, rates).cumsum(axis=1)
        scenarios.append(Scenario(spec.name, path, np.any(missing & np.isnan(rates), axis=2)))
        if unset := _named(
            panel, np.isnan(rates) & (wanted & (panel.future_years > panel.last_year))[..., None]
        ):
            notes.append(f"Where the scenario {spec.name} sets no rate for {unset}, it follows {name}.")
    named = dict.fromkeys(column for spec in specs for column in spec.columns())
    if idle := [column for column in named if column not in [*panel.drivers, *panel.rescaled]]:
        notes.append(
            f"The scenarios' rates for {listed(idle, 30)} have no effect: they are not drivers here."
        )
    notes += [
        f"The scenarios' rates for {column} have no effect, as it is left out. If they held, "
        f"{panel.target} would change at those same rates, whatever this outlook says."
        for column in panel.rescaled
        if column in named
    ]
    return scenarios, notes


def driver_growth(panel: Panel, scenarios: list[Scenario]) -> pd.DataFrame:
    """% a year up to `until` in the median region: a row for each driver, a column for each scenario."""
    years = panel.until - panel.last_years
    growth = {}
    for scenario in scenarios:
        change = scenario.drivers[np.arange(len(years)), years - 1] - panel.history.drivers[:, -1]
        growth[scenario.name] = 100 * np.expm1(np.median(change / years[:, None], axis=0))
    return pd.DataFrame(growth, index=panel.drivers)


def _rates(table: dict[str, Any], place: str) -> dict[str, Rate]:
    rates = {}
    for key, value in table.items():
        steps = value if isinstance(value, dict) else {"1000": value}  # before any panel's years
        for year, rate in steps.items():
            if (
                not re.fullmatch("[12][0-9]{3}", year)
                or type(rate) not in (int, float)
                or not -100 < rate <= 100
            ):
                raise VocsenseError(
                    f"{place}.{key} must be % a year, above -100 and up to 100, without quotes: "
                    "as 4.5, or by year as { 2025 = 4.5, 2030 = 3 }."
                )
        if column_name(key) in rates:
            raise VocsenseError(f"{place} sets {column_name(key)} twice.")
        rates[column_name(key)] = {int(year): rate for year, rate in steps.items()}
    return rates


def _log_rates(panel: Panel, spec: ScenarioSpec, columns: list[str]) -> Floats:
    """NaN where the scenario sets no rate."""
    if unknown := [name for name in spec.columns() if name not in columns]:
        raise VocsenseError(
            f"Scenario {spec.name} sets {listed(unknown)}, which the panel has no column for."
        )
    if unknown := [name for name in spec.regions if name not in [*panel.regions, *panel.ceased]]:
        raise VocsenseError(f"Scenario {spec.name} names {listed(unknown)}, which is no region of the panel.")
    if not set(spec.columns()) & set(panel.drivers):
        raise VocsenseError(f"Scenario {spec.name} sets none of the drivers: {listed(panel.drivers, 30)}.")
    rates, years = np.full(panel.given.shape, np.nan), panel.future_years
    for row, region in enumerate(panel.regions):
        for growth in (spec.growth, spec.regions.get(region, {})):
            for column, driver in enumerate(panel.drivers):
                for start, rate in sorted(growth.get(driver, {}).items()):
                    rates[row, years[row] >= max(start, panel.last_year + 1), column] = np.log1p(rate / 100)
    return rates


def _named(panel: Panel, cells: NDArray[np.bool_]) -> str:
    return listed(np.array(panel.drivers)[cells.any(axis=(0, 1))], 30)
