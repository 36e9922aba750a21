from pathlib import Path

import numpy as np
import pytest

from support.simulated.panels import outlook_of, panel_of, simulated
from vocsense_analysis.tables import read_panel
from vocsense_core.errors import VocsenseError
from vocsense_training.outlook.panel import build_panel
from vocsense_training.outlook.scenarios import build_scenarios, driver_growth, read_specs

EXAMPLE = Path(__file__).parents[2] / "examples/outlook-scenarios.toml"


@pytest.fixture
def specs(tmp_path):
    def read(text):
        (tmp_path / "s.toml").write_text(text, encoding="utf-8")
        return read_specs(tmp_path / "s.toml")

    return read


def test_rates_compound_by_year_and_region_and_leave_other_drivers_alone(specs):
    frame = simulated(years=16)
    panel = panel_of(frame, until=2017, last_year=2013)
    written = specs(
        "[scenario.a]\nGDP = { 2016 = -10, 2010 = 5 }\n[scenario.a.region.r01]\ngdp = { 2017 = 0 }"
    )
    (own, planned), _ = build_scenarios(panel, written, list(frame))
    factors = np.exp(np.diff(planned.drivers, axis=1, prepend=panel.history.drivers[:, -1:]))
    np.testing.assert_allclose(factors[:2, :, 0], [[1.05, 1.05, 0.9, 0.9], [1.05, 1.05, 0.9, 1]])
    np.testing.assert_allclose(planned.drivers[..., 1], own.drivers[..., 1])
    np.testing.assert_allclose(np.exp(own.drivers[:, :2, 0]).ravel(), frame["gdp"][frame["year"] > 2013])
    assert own.on_trend[0].tolist() == [False, False, True, True]


def test_scenarios_part_by_the_elasticity_and_a_turn_makes_a_peak(specs):
    written = specs("[scenario.up]\ngdp = 8\n[scenario.turn]\ngdp = { 2014 = 8, 2017 = -2 }")
    outlook = outlook_of(simulated(regions=20), specs=written)
    final = outlook.totals[outlook.totals["year"] == 2019].set_index("scenario")["value"]
    elasticity = np.log(final["up"] / final["turn"]) / (3 * np.log(1.08 / 0.98))
    assert elasticity == pytest.approx(0.8, abs=0.08)
    peaks = outlook.peaks[outlook.peaks["region"] == "all regions"].set_index("scenario")
    assert (peaks["course"]["up"], peaks["year"]["turn"]) == ("still rising", 2016)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "such as .scenario.baseline."),
        ("[scenarios.a]\ngdp = 1", "unknown key"),
        ("format = 2", "newer"),
        ("[scenario.given]\ngdp = 1", "another name"),
        ('[scenario.a]\ngdp = "4%"', "scenario.a.gdp must be % a year"),
        ("[scenario.a]\ngdp = nan", "must be % a year"),
        ("[scenario.a]\ngdp = true", "must be % a year"),
        ("[scenario.a]\ngdp = -100", "must be % a year"),
        ("[scenario.a]\ngdp = { soon = 1 }", "must be % a year"),
        ("[scenario.a]\ngdp = { 25 = 1 }", "must be % a year"),
        ("[scenario.a]\ngdp = 1\nGDP = 2", "sets gdp twice"),
        ("[scenario.a]\ngpd = 1", "sets gpd, which the panel has no column for"),
        ("[scenario.a]\nvoc = 1", "sets none of the drivers"),
        ('[scenario.a]\nregion = "r01"', "must hold tables"),
        ("[scenario.a.region.mars]\ngdp = 1", "mars, which is no region"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(specs, text, cause):
    frame = simulated()
    with pytest.raises(VocsenseError, match=cause):
        build_scenarios(panel_of(frame), specs(text), list(frame))


def test_the_papers_scenarios_fit_the_national_panel(data):
    table = read_panel(data / "emissions/china-national/panel.csv")
    panel = build_panel(table, "voc_t", ["floor_completed", "dev_cost_per_m2"], 2030, 2020)
    scenarios, notes = build_scenarios(panel, read_specs(EXAMPLE), list(table.frame))
    growth = driver_growth(panel, scenarios).loc["dev_cost_per_m2", ["baseline", "medium", "high"]]
    np.testing.assert_allclose(growth, [4.43, 4.93, 5.43])
    assert "rates for floor_completed have no effect" in notes[-1]
