import json

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from support.simulated.panels import as_table, simulated
from vocsense_core.errors import VocsenseError
from vocsense_training.outlook.cli import forecast
from vocsense_training.outlook.methods import methods
from vocsense_training.outlook.region_map import read_shapes

MARKUP = "=<img src=x onerror=alert(1)></script>"


def squares(path, properties):
    features = []
    for x, own in enumerate(properties):
        ring = [[x, 50], [x + 1, 50], [x + 1, 51], [x, 51], [x, 50]]
        features.append(
            {"type": "Feature", "properties": own, "geometry": {"type": "Polygon", "coordinates": [ring]}}
        )
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


@pytest.fixture
def inventory(vocsense, tmp_path):
    def run(*options, area="1000000", status=0):
        (tmp_path / "in.csv").write_text(f"Province,Year,Floor,gdp\nA,2020,{area},5\nA,2021,,6\n")
        words = ["--area", "Floor", "--area-unit", "m2", "-o", tmp_path / "out.csv", *options]
        result = vocsense("outlook", "inventory", tmp_path / "in.csv", *words, status=status)
        return result.output if status else pd.read_csv(tmp_path / "out.csv")

    return run


def test_the_default_inventory_is_197_51925_g_per_m2_and_keeps_the_panel(inventory):
    rows = inventory()
    assert rows.iloc[0].tolist() == ["A", 2020, 197.51925, 75, 6.993, 115.52625, 1e6, 5]
    assert rows.iloc[1].dropna().tolist() == ["A", 2021, 6]


def test_every_ratio_and_factor_can_be_set(inventory):
    assert inventory("--interior-ratio", 0.7, "--exterior-ratio", 2.5)["voc_t"][0] == 458.56875
    paints = ["--interior-paint", 100, "--exterior-paint", 200, "--water-based-share", 0.25]
    factors = ["--interior-factor", 10, "--water-based-factor", 20, "--solvent-based-factor", 400]
    assert inventory(*paints, *factors)["voc_t"][0] == pytest.approx(2.5 + 0.7 + 42)


def test_a_wrong_share_or_area_is_refused(inventory):
    assert "share is 18.5, not from 0 to 1" in inventory("--water-based-share", 18.5, status=1)
    assert "floor is -5 for A in 2020" in inventory(area="-5", status=1)


def test_every_method_is_offered_by_name():
    option = next(option for option in forecast.params if option.name == "method")
    assert list(option.type.choices) == ["auto", *methods()]


@pytest.fixture(scope="module")
def results(vocsense, tmp_path_factory):
    folder = tmp_path_factory.mktemp("outlook")
    frame = simulated(regions=4, years=12).replace("r00", MARKUP)
    frame.assign(voc=frame["voc"].mask(frame["year"] > 2008), floor=frame["voc"] * 3).to_csv(
        folder / "panel.csv", index=False
    )
    (folder / "s.toml").write_text('[scenario."<b>slow</b>"]\ngdp = 1\n')
    squares(folder / "map.json", [{"NAME": name} for name in (MARKUP, "R01", "r02", "elsewhere")])
    words = ["--target", "VOC", "--drivers", "gdp, floor", "--until", 2011, "-o", folder / "out"]
    files = ["--scenarios", folder / "s.toml", "--map", folder / "map.json"]
    return folder / "out", vocsense("outlook", "forecast", folder / "panel.csv", *words, *files)


def test_the_forecast_has_a_row_for_each_region_year_and_scenario(results):
    out, result = results
    rows = pd.read_csv(out / "forecast.csv")
    assert list(rows) == ["region", "year", "scenario", "value", "lower90", "upper90"]
    assert len(rows.drop_duplicates(["region", "year", "scenario"])) == len(rows) == 4 * 3 * 2
    assert rows.iloc[0, :3].tolist() == ["'" + MARKUP, 2009, "given"]
    assert ((rows["lower90"] < rows["value"]) & (rows["value"] < rows["upper90"])).all()
    assert set(pd.read_csv(out / "backtest.csv")["method"]) == {"auto", *methods()}
    assert "floor is only voc rescaled" in result.stderr
    assert "by that name: r03" in result.stderr


def test_the_ranking_follows_the_panel(results):
    known = simulated(regions=4, years=12).pivot(index="region", columns="year", values="voc")
    known = known.sort_values(2008, ascending=False)
    ranks = pd.read_csv(results[0] / "ranking.csv")
    np.testing.assert_allclose(ranks["last_value"], known[2008])
    np.testing.assert_allclose(ranks["recent_percent_a_year"], 100 * ((known[2008] / known[2003]) ** 0.2 - 1))


def test_the_report_draws_with_no_request_and_keeps_text_as_text(results, program):
    address, requests, errors = (results[0] / "report.html").as_uri(), [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(offline=True)
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(address)
        page.wait_for_function("document.querySelectorAll('.js-plotly-plot .scatterlayer').length >= 5")
        chart, outlines = page.locator("figure").nth(0), page.locator("figure").nth(1)
        fills = "figure => figure.querySelector('.js-plotly-plot').data.slice(1, -1).map(t => t.fillcolor)"
        before = outlines.evaluate(fills)
        outlines.locator(".updatemenu-button").last.click()
        outlines.locator(".cbfill").first.wait_for(state="attached")
        assert len(before) == 3
        assert outlines.evaluate(fills) != before
        assert "<b>slow</b>" in chart.locator(".legendtext").all_text_contents()
        assert page.get_by_role("cell", name=MARKUP, exact=True).count() == 1
        assert page.locator("img").count() == 0
    assert (requests, errors) == ([address], [])


@pytest.mark.parametrize("drivers", ["", "gdp"])
def test_one_short_constant_series_stays_constant(vocsense, tmp_path, drivers):
    simulated(regions=1, years=5).assign(voc=7).to_csv(tmp_path / "panel.csv", index=False)
    words = ["--target", "voc", "--drivers", drivers, "--until", 2006, "-o", tmp_path]
    result = vocsense("outlook", "forecast", tmp_path / "panel.csv", *words)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "forecast.csv")["value"], [7, 7], rtol=1e-3)
    assert "too few errors for an interval" in result.stderr


def test_a_result_never_replaces_the_panel(vocsense, tmp_path):
    simulated(regions=1, years=5).to_csv(panel := tmp_path / "totals.csv", index=False)
    words = ["--target", "voc", "--until", 2006, "--method", "gm11", "-o", tmp_path]
    assert "would replace" in vocsense("outlook", "forecast", panel, *words, status=1).output
    assert list(tmp_path.iterdir()) == [panel]


def test_outlines_are_matched_by_the_property_and_column_that_fit_best(tmp_path):
    table = as_table(simulated(regions=2))
    table.text["code"] = table.frame["region"].map({"r00": "AA", "r01": "BB"})
    pairs = [("AA", "AA"), ("BB", "BB"), ("AA", "CC")]
    path = squares(tmp_path / "m.json", [{"sovereign": state, "iso": code} for state, code in pairs])
    wests = {
        region: [polygon[0][0][0] for polygon in own] for region, own in read_shapes(path, table).items()
    }
    assert wests == {"r00": [0], "r01": [1], "": [2]}
    with pytest.raises(VocsenseError, match="names a region of the panel, such as r00"):
        read_shapes(squares(path, [{"name": "Mars"}]), table)
