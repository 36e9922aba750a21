import html
import re

import numpy as np
import pytest

from support.fake_box import DAY, HOUR, MINUTE, T0, deliver
from vocsense_core.flags import Flag
from vocsense_core.records import Gap, GasPoint, Routine
from vocsense_gateway.alarms import actions, conditions, queries
from vocsense_gateway.health import checks
from vocsense_gateway.health.wear import wear
from vocsense_gateway.reports.certificates import certificate
from vocsense_gateway.reports.period import period_report
from vocsense_gateway.runtime import settings_log
from vocsense_gateway.site import Site


def routine(name, end_ms, kind="check", outcome="passed", share=1.0, **more):
    gas = 0.0 if kind == "zero" else 1000.0
    point = GasPoint(gas, 80.0, share * gas, share * gas, 300.0, outcome == "passed", 8.0)
    fields = {
        "unit": "ppb",
        "technician": "T",
        "sensor": "S1",
        "cylinder": "C-7",
        "next_due_ms": end_ms + 90 * DAY,
    }
    fields |= {"points": (point,), "sensitivity_mv_per_ppb": 0.03 * share if gas else None} | more
    return Routine(name, kind, "voc", outcome, end_ms - 5 * MINUTE, end_ms, True, 1, 0, **fields)


def rows_of(page):
    """The text of each table row."""
    rows = re.findall(r"<tr>(.*?)</tr>", page.rpartition("<h1>")[2])
    plain = str.maketrans("\u00a0\u2011", " -")
    return [
        [html.unescape(cell).translate(plain) for cell in re.findall(r"<td.*?>(.*?)</td>", row)]
        for row in rows
    ]


def hours_of(site, box="b"):
    site.store.rollups.catch_up()
    return site.store.means.hours(0, site.now, ["voc"], [box])


def test_flagging_recomputes_means_and_can_be_undone(plant, vocsense):
    site = plant(top={"zone": "Europe/Madrid"})
    box, folder = site.box("b", period_s=60), site.site.folder
    deliver(site.store, box, box.readings(T0, [100] * 10 + [10] * 50))
    period = ["--from", "2026-01-01T01:00", "--to", "2026-01-01T01:10"]
    vocsense("gateway", "flag", folder, "b", *period, status=2)
    assert (
        "did you mean b?"
        in vocsense("gateway", "flag", folder, "bb", *period, "--reason", "r", status=1).output
    )
    vocsense("gateway", "flag", folder, "b", *period, "--reason", "=Painting\nnearby", "--by", "Ops")
    assert site.store.means.hours(0, site.now)["mean"].tolist() == pytest.approx([10])
    assert "invalidated" in vocsense("gateway", "flag", folder, "b").output
    vocsense("gateway", "flag", folder, "b", "--undo", 1, "--reason", "Wrong box")
    assert site.store.means.hours(0, site.now)["mean"].tolist() == pytest.approx([25])
    _, flagged, unflagged = vocsense("gateway", "audit", folder, "--subject", "b").output.splitlines()
    assert "Ops" in flagged and "=Painting nearby" in flagged and "Wrong box" in unflagged
    vocsense("gateway", "audit", folder, "-o", folder / "log.csv")
    assert "Wrong box" in (folder / "log.csv").read_text()


def test_a_failed_check_marks_data_suspect_from_the_last_pass_to_the_next_even_if_they_come_late(plant):
    site = plant()
    box = site.box("b", period_s=60)

    def suspect(*routines):
        deliver(site.store, box, routines)
        conditions.report(
            site.store, site.settings, "failed_check", checks.mark_failed_checks(site.store), site.now
        )
        return np.flatnonzero(hours_of(site)["flags"] & int(Flag.SUSPECT)).tolist()

    deliver(site.store, box, box.readings(T0, [10] * 360))
    failed = routine("f", T0 + 4 * HOUR, outcome="failed", share=0.6)
    assert suspect(failed, failed, routine("z", T0 + 3 * HOUR, "zero")) == [0, 1, 2, 3, 4, 5]
    assert suspect(routine("p", T0 + 2 * HOUR)) == [2, 3, 4, 5]
    assert [alarm.kind for alarm in queries.active_alarms(site.store)["b"]] == ["failed_check"]
    assert suspect(routine("s", T0 + 5 * HOUR, "span")) == [2, 3, 4]
    assert not queries.active_alarms(site.store)
    (period,) = site.store.overlays.periods("b")
    site.store.overlays.unflag(period.id, who="qa", reason="The cylinder was empty")
    assert suspect(routine("later", T0 + 9 * HOUR)) == []


def test_a_changed_level_is_logged_once(plant):
    site = plant()
    for _ in range(2):
        settings_log.log_settings(site.site, site.store)
    path = site.site.folder / "gateway.toml"
    path.write_text(path.read_text().replace("level = 500", "level = 800"))
    settings_log.log_settings(Site(site.site.folder), site.store)
    logged = [(entry.action, entry.detail.split()[2]) for entry in site.store.audit.entries(subject="levels")]
    assert logged == [("set level", "500"), ("remove level", "500"), ("set level", "800")]


def test_wear_follows_the_newest_lamp_and_ignores_a_wrong_cylinder(plant):
    site = plant()
    start = site.now - 90 * DAY
    old = [
        routine("old", start - 9 * DAY, share=0.4),
        routine("new", start - DAY, "replace", "done", 0, points=()),
    ]
    months = [routine(f"m{i}", start + 30 * i * DAY, share=0.9**i) for i in range(3)]
    deliver(
        site.store,
        site.box("b"),
        [*old, *months, routine("x", site.now, "span", "refused", 5, next_due_ms=None)],
    )
    (worn,) = wear(site.store, "b")
    assert (worn.share_left, worn.per_month) == pytest.approx((0.81, -0.1))
    assert (worn.worn_out_ms - start) / DAY == pytest.approx(30 * np.log(0.5) / np.log(0.9))
    assert worn.next_due_ms == start + 150 * DAY


@pytest.mark.parametrize("kind", ["zero", "span", "check", "multipoint", "capture", "replace", "maintenance"])
def test_every_routine_has_a_certificate_in_which_names_stay_text(plant, kind):
    site = plant()
    done = routine("r", T0, kind, "failed", 0.6, technician="<b>T</b>", cylinder_expiry="2025-12-31")
    deliver(site.store, site.box("b"), [done])
    page = certificate(site.site, site.store, "b", "r").html()
    assert "&lt;b&gt;T" in page and "past its expiry" in page and "FAILED" in page
    assert rows_of(page)[1][-3:] == ["300", "8", "FAIL"]


def test_the_certificate_command_lists_and_writes(plant, vocsense, tmp_path):
    site = plant()
    deliver(site.store, site.box("b"), [routine("one", T0), routine("two", T0 + 30 * DAY, share=0.8)])
    listed = vocsense("gateway", "certificate", site.site.folder, "b").output
    assert "80% of the first sensitivity" in listed and "Next check due 2026-05-01" in listed
    vocsense("gateway", "certificate", site.site.folder, "b", "last", "-o", tmp_path / "c.html")
    assert "Sensitivity over time" in (tmp_path / "c.html").read_text()
    assert "no routine" in vocsense("gateway", "certificate", site.site.folder, "b", "three", status=1).output


def test_the_report_of_a_day(plant, vocsense, tmp_path):
    site = plant()
    site.clock.now_ms = T0 + DAY
    box, hour = site.box("b", period_s=60), np.arange(1440) // 60
    site.box("spare")
    values = np.where(hour == 20, 900, np.random.default_rng(0).normal(30, 2, 1440))
    readings = box.readings(T0, values, np.where(hour == 3, Flag.FAULT, 0))
    kept = [reading for reading, h in zip(readings, hour, strict=True) if h not in (6, 7, 12)]
    lost = Gap(T0 + 6 * HOUR, T0 + 8 * HOUR, 120, "The outbox was full")
    deliver(site.store, box, [*kept, lost, routine("r1", T0 + HOUR)], site.monitor)
    site.wait(0)
    actions.acknowledge(site.store, site.settings, 1, "Ops", "<i>Seal</i> replaced")
    site.store.overlays.flag("b", T0 + 15 * HOUR, T0 + 16 * HOUR, reason="Painting", who="Ops")
    vocsense("gateway", "report", site.site.folder, "--day", "2026-01-01", "-o", tmp_path / "day.html")
    page = (tmp_path / "day.html").read_text()
    rows = rows_of(page)
    assert ["b", "–", "79.1"] in rows
    assert [row[2:] for row in rows if row[1:2] == ["all"]] == [
        ["2026-01-01 03:00 UTC", "1", "Fault"],
        ["2026-01-01 06:00 UTC", "2", "The outbox was full"],
        ["2026-01-01 12:00 UTC", "1", "No readings arrived, and no reason is on record"],
        ["2026-01-01 15:00 UTC", "1", "Painting (Ops)"],
        ["2026-01-01 00:00 UTC", "24", "Not yet in service"],
    ]
    assert [
        "b",
        "voc 500 ppb as isobutylene",
        "2026-01-01 20:00 UTC",
        "60",
        "measured",
        "900 ppb",
        "high",
        "1",
    ] in rows
    (limit,) = [row[-1] for row in rows if "minute means" in row]
    assert float(limit) == pytest.approx(5.3, abs=0.5)
    assert "&lt;i&gt;Seal" in page and any(row[:1] == ["r1"] for row in rows)


def test_a_quarter_has_its_clock_change_and_a_bad_period_is_refused(plant, vocsense, tmp_path):
    site = plant(top={"zone": "Europe/Madrid"}, levels=[])
    site.box("b")
    vocsense("gateway", "report", site.site.folder, "--quarter", "2025q4", "-o", tmp_path / "q.html")
    page = (tmp_path / "q.html").read_text()
    assert f"of {92 * 24 + 1} hours" in page and "No alarm level is set" in page
    for words, status in (["--quarter", "2025Q5"], 2), (["--day", "1/2/26"], 2), (["--day", "2200-01-01"], 1):
        vocsense("gateway", "report", site.site.folder, *words, status=status)
    assert "so far" in period_report(site.site, site.store, T0, T0 + 90 * DAY).html()


def test_hours_away_from_the_site_are_a_gap_and_no_exceedance(plant):
    site = plant()
    box, hour = site.box("b", period_s=60), np.arange(1440) // 60
    site.store.places.add("b", None, None, since_ms=T0 + 18 * HOUR, away=True)
    deliver(site.store, box, box.readings(T0, np.where(hour < 18, 30, 900)))
    rows = rows_of(period_report(site.site, site.store, T0, T0 + DAY).html())
    assert ["b", "all", "2026-01-01 18:00 UTC", "6", "Away for co-location"] in rows
    assert ["b", "voc (ppb as isobutylene)", "30", "30", "30", "75", "0"] in rows
    assert not any("voc 500 ppb as isobutylene" in row for row in rows)
