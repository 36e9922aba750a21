"""A complaint and the coverage, by the commands, the API and the pages, on a site that is not in UTC."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from support.fake_box import MINUTE
from support.simulated import plumes
from tests.leaks import stored
from tests.web.plant import MARKUP, NOW, running
from tests.web.test_pages import PHONE, browser, button, visit  # noqa: F401
from vocsense.cli import main
from vocsense_analysis.leaks.layout import on_circle

ZONE, TANK = "America/St_Johns", np.array([420.0, 560])
SMELT_S = NOW // 1000 - 3600
SMELT = f"{pd.Timestamp(SMELT_S, unit='s', tz=ZONE):%Y-%m-%dT%H:%M}"


@pytest.fixture(scope="module")
def works(tmp_path_factory):
    """The tank has leaked for three hours, and `place` is the home that got most of it an hour ago."""
    homes = 500 + 800 * on_circle(np.arange(0, 360, 10.0))
    site = plumes.site(8, 27, leaks=[plumes.Leak(TANK, 60, 24)], points=homes)
    folder = tmp_path_factory.mktemp("works")
    (folder / "site.geojson").write_text(stored.outlines(site, {MARKUP: TANK, "Flare": [850, 850]}))
    with running(folder, zone=ZONE, web={"outlines": "site.geojson"}) as works:
        stored.fill(works.store, site, NOW, [f"{at:-<64}" for at in range(11)], silent=["box-11"])
        home = homes[site.elsewhere[0, -70:-50].mean(axis=0).argmax()]
        works.place = dict(
            zip(("latitude", "longitude"), map(float, plumes.GROUND.to_degrees(home)), strict=True)
        )
        yield works


def gateway(works, command, *words):
    return CliRunner().invoke(main, ["gateway", command, str(works.site.folder), *map(str, words)])


def test_the_command_answers_on_one_sheet_of_a4(works, browser, tmp_path):  # noqa: F811
    place = [f"--{name}={value}" for name, value in works.place.items()]
    said = gateway(works, "complaint", *place, "--at", SMELT, "-o", tmp_path / "page.html").stdout
    assert said.startswith("Likely ours.")
    assert f"{SMELT.replace('T', ' ')} N" in said
    assert "11 of 12 had readings" in said
    with browser.new_page() as page:
        page.set_content((tmp_path / "page.html").read_text())
        expect(page.locator("body")).to_contain_text("A PID does not see every smell")
        expect(page.locator(".legendtext")).to_have_count(6)
        expect(page.locator("img")).to_have_count(0)
        printed = page.pdf(format="A4", margin=dict.fromkeys(["top", "bottom", "left", "right"], "10mm"))
    assert len(re.findall(rb"/Type\s*/Page\b", printed)) == 1


def test_coverage_is_written_for_spreadsheets_and_maps(works, tmp_path):
    end = pd.Timestamp(NOW, unit="ms", tz="UTC").isoformat()
    files = [f"--output={tmp_path}/c.{kind}" for kind in ("csv", "geojson")]
    said = gateway(works, "coverage", "--hours=6", "--to", end, *files).stdout
    assert "Another box would do most at" in said
    assert "1 of 12 boxes" in said
    table = pd.read_csv(tmp_path / "c.csv")
    assert set(table["name"].dropna()) == {f"'{MARKUP}", "Flare"}
    assert table["kind"].value_counts().to_dict() == {"cell": 900, "equipment": 2, "another box": 1}
    assert not (table["with_another"] > table["smallest"]).any()
    features = json.loads((tmp_path / "c.geojson").read_text())["features"]
    smallest = np.array([one["properties"]["smallest"] for one in features], float)
    np.testing.assert_allclose(smallest, table["smallest"])


@pytest.mark.parametrize(
    ("path", "query", "status", "cause"),
    [
        ("complaint", {"latitude": 4.3, "longitude": 51.9}, 422, "latitude first"),
        ("complaint", {"latitude": "nan"}, 422, "no latitude and longitude"),
        ("complaint", {"time": (NOW + MINUTE) // 1000}, 422, "still to come"),
        ("complaint", {"time": "2001-01-01T00:00Z"}, 404, "No box with a place"),
        ("complaint/report", {"minutes": 1000}, 422, "1 to 180 minutes"),
        ("coverage", {}, 422, "too little wind history: 27 hours"),
        ("coverage", {"hours": 0}, 422, "1 to 168 hours"),
        ("coverage/report", {"start": "2001-01-01T00:00Z"}, 422, "up to 92 days"),
        ("export/coverage.geojson", {"box": "nobody"}, 404, "nobody is not among"),
    ],
)
def test_what_cannot_be_answered_is_refused_with_the_cause(works, client_of, path, query, status, cause):
    refusal = client_of(works).get(f"/api/{path}", params=works.place | query)
    assert (refusal.status_code, cause in refusal.json()["detail"]) == (status, True), refusal.text


def test_a_complaint_is_typed_or_picked_on_the_map(works, visit):  # noqa: F811
    page = visit(works, "leaks/complaint")
    place = page.get_by_label("Place:")
    surface = page.locator(".surface").bounding_box()
    page.mouse.click(surface["x"] + 0.8 * surface["width"], surface["y"] + 0.5 * surface["height"])
    east, north = plumes.GROUND.to_metres(*map(float, place.input_value().split(",")))
    assert east > 1000
    assert 0 < north < 1000
    place.fill("{latitude}, {longitude}".format(**works.place))
    page.get_by_label("Time at the site").fill(SMELT)
    button(page, "Ask").click()
    expect(page.locator(".verdict h2")).to_have_text("Likely ours")
    assert f"time={SMELT_S}" in page.url
    expect(page.locator(".legendtext")).to_have_count(6)
    # The browser is in Tokyo, and the data must still lie on the axis.
    first, start = page.locator(".js-plotly-plot").evaluate(
        "chart => [chart.calcdata[0][0].x, Date.parse(`${chart.layout.xaxis.range[0]}Z`)]"
    )
    assert first == start
    place.fill("51.9")
    expect(page.locator(".verdict")).to_be_hidden()
    button(page, "Ask").click()
    expect(page.get_by_role("alert")).to_contain_text("latitude and then the longitude")


def test_the_coverage_page_says_when_the_wind_is_too_short_and_fits_a_phone(works, visit):  # noqa: F811
    page = visit(works, "leaks/coverage", PHONE, expected="422")
    expect(page.locator("main")).to_contain_text("too little wind history")
    button(page, "6 h").click()
    expect(page.locator(".map-source")).to_contain_text("Another box")
    expect(page.locator("tbody")).to_contain_text(MARKUP)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
