"""Leaks in the report and in the CSV."""

import io

import httpx
import numpy as np
import pandas as pd
import pytest

from support.fake_box import HOUR, MINUTE
from tests.maps.leaking import FIRST, LEAK_FROM, UNPLACED, air, record, site_of
from tests.web.plant import MARKUP, NOW, degrees
from vocsense_core.times import iso
from vocsense_gateway.leaks import queries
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
        record(plant, leak=7, start_s=seconds(1.4), end_s=seconds(1.5), rate=None, plume=None)  # part of 2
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


def test_time_not_covered_is_given_by_its_reason(tmp_path):
    def weather(name, time_ms):
        found, minute = air(name, time_ms), (time_ms - START) // MINUTE
        found["voc"] = air("clean", time_ms)["voc"]
        found["voc"][(minute >= 0) & (minute < 12)] = np.nan
        found["wind_direction"][(minute >= 12) & (minute < 36)] = np.nan
        found["wind_speed"][(minute >= 36) & (minute < 72)] = 0.2
        return found

    rows = [
        f"{name},{degrees(*place)[1]},{degrees(*place)[0]}"
        for name, place in (("Tank", (450, 0)), ("Flare", (700, 0)))
    ]
    (tmp_path / "equipment.csv").write_text("\n".join(["equipment,latitude,longitude", *rows]))
    with site_of(tmp_path, air=weather, leaks={"equipment": "equipment.csv"}) as plant:
        found = cover(plant.site, plant.store, START, END)
        before = cover(plant.site, plant.store, FIRST - 9 * HOUR, FIRST - HOUR)
    assert found.shares.loc["Tank"].tolist() == pytest.approx([0.1, 0.2, 0.3, 0, 0.4], abs=0.02)
    assert found.shares.loc["Flare"].tolist() == pytest.approx([0.1, 0.2, 0.3, 0.4, 0], abs=0.02)
    assert found.smallest["Tank"] > 0
    assert np.isnan(found.smallest["Flare"])
    assert before.shares["No readings"].to_dict() == {"Tank": 1, "Flare": 1}


def test_a_site_with_no_equipment_list_is_covered_as_a_whole(plant):
    shares = cover(plant.site, plant.store, START, NOW).shares.loc[ANYWHERE]
    assert 0 < shares["Covered"] < 1
    assert shares["Covered"] + shares["No box downwind"] == pytest.approx(1)


def test_time_from_before_an_upgrade_is_not_called_covered(plant, monkeypatch):
    monkeypatch.setattr(queries, "searched_from", lambda store: END - HOUR // 2)
    shares = cover(plant.site, plant.store, START, END).shares.loc[ANYWHERE]
    assert shares["Not searched"] == 0.75
    assert shares.sum() == pytest.approx(1)
    assert 0 < shares["Covered"] < 0.25
    page = period_report(plant.site, plant.store, FIRST, START).html()
    assert "were not searched for" in page
    assert "100 % of the time" in page
