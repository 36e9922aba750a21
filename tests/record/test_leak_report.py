"""Leaks in the report and in the CSV."""

import io

import httpx
import pandas as pd
import pytest

from support.fake_box import HOUR
from tests.maps.leaking import FIRST, LEAK_FROM, UNPLACED, record, site_of
from tests.web.plant import MARKUP, NOW
from vocsense_core.times import iso
from vocsense_gateway.reports.leak_cover import ANYWHERE, cover
from vocsense_gateway.reports.leak_masses import by_equipment, leak_table
from vocsense_gateway.reports.period import period_report

START, END = FIRST + HOUR, FIRST + 3 * HOUR


def seconds(hours):
    return int(START // 1000 + 3600 * hours)


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    with site_of(tmp_path_factory.mktemp("leaks")) as plant:
        record(plant, 4, leak=1, start_s=seconds(-1), end_s=seconds(0.5), end_measured=True)
        record(plant, 6, leak=2, start_s=seconds(1))
        record(plant, 50, outside=0.9, leak=3, start_s=seconds(1.1), boxes=["west"])
        record(plant, 2, (MARKUP, 0.3), leak=4, start_s=seconds(1.2), end_s=seconds(1.7))
        record(plant, leak=5, start_s=seconds(1.3), **UNPLACED)
        record(plant, leak=6, start_s=seconds(-2), end_s=seconds(-1))
        yield plant


def test_only_the_sites_own_mass_within_the_period_is_summed(plant):
    table = leak_table(plant.site, plant.store, START, END)
    assert table["origin"].tolist() == ["site", "site", "outside", "site", "unknown"]
    sums = by_equipment(table).set_index("equipment")
    assert sums["mass"].to_dict() == {"Tank 3": 4 * 0.5 + 6 * 1, "Not identified": 2 * 0.5}
    assert sums.loc["Tank 3", ["mass_lower90", "mass_upper90", "leaks"]].tolist() == [4, 16, 2]
    halves = [
        leak_table(plant.site, plant.store, *half)["mass"].sum()
        for half in ((START, LEAK_FROM), (LEAK_FROM, END))
    ]
    assert sum(halves) == pytest.approx(table["mass"].sum())
    assert leak_table(plant.site, plant.store, START, END, ["west"])["leak"].tolist() == [3]


def test_the_report_lists_each_leak(plant):
    page = period_report(plant.site, plant.store, START, END).html().replace("\u00a0", " ")
    assert "3 on the site, 1 from outside, 1 not placed" in page
    assert "9 kg (4.5 to 18) as isobutylene" in page
    for text in (
        "Tank 3 (90 %), within 13 m",
        "6 kg/h (3 to 12)",
        "not ours",
        "going on",
        "or later",
        "Time not covered",
    ):
        assert text in page
    assert MARKUP not in page
    assert (
        "No leak is on record"
        in period_report(plant.site, plant.store, FIRST - 9 * HOUR, FIRST - HOUR).html()
    )


def test_the_csv_is_the_same_by_command_and_by_api(plant, vocsense, tmp_path):
    period = {"start": iso(START), "end": iso(END)}
    text = httpx.get(f"{plant.url}/api/export/leaks.csv", params=period, trust_env=False, timeout=60).text
    words = "--from", iso(START), "--to", iso(END), "-o", tmp_path / "r.html", "--leaks", tmp_path / "l.csv"
    vocsense("gateway", "report", plant.site.folder, *words)
    assert (tmp_path / "l.csv").read_text() == text
    table = pd.read_csv(io.StringIO(text))
    assert table["start"][1] == "2026-01-31T16:30:00+05:30"
    assert table["end"].isna().tolist() == [False, True, True, False, True]
    assert table["equipment"][3] == "'" + MARKUP


def test_a_site_with_no_equipment_list_is_covered_as_a_whole(plant):
    shares = cover(plant.site, plant.store, START, NOW).shares.loc[ANYWHERE]
    assert 0 < shares["Covered"] < 1
    assert shares["Covered"] + shares["No box downwind"] == pytest.approx(1)
