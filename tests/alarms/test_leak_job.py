"""The job that finds leaks: restarts, minutes that change, and the site's files."""

import json

import pytest

from support.fake_box import HOUR, MINUTE
from support.leak_situations import SMALL, TANK, Ring
from support.plant import DEGREES_PER_METRE
from vocsense_analysis.outlines import collection, feature
from vocsense_analysis.table_options import TableOptions
from vocsense_gateway.ingest.importing import import_files
from vocsense_gateway.leaks import inputs, queries

LEAK = {TANK: SMALL}


def leaking(plant, **settings):
    site = plant(**settings)
    site.finding = True
    ring = Ring(site)
    ring.blow(30, LEAK)
    return site, ring


def on_record(site):
    return queries.during(site.store, 0, site.now)


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_restart_changes_nothing_and_the_time_that_it_was_down_is_judged(plant, request, database):
    site, ring = leaking(plant, url=request.getfixturevalue("postgres_url") if database != "sqlite" else None)
    site.acknowledge(site.leaks()[0])
    site.restart()
    with site.quiet():
        ring.blow(1, LEAK)
        site.finding = False
        ring.blow(30, LEAK)
        stopped_ms = site.now
        ring.blow(240, step=240)
        site.finding = True
        site.restart()
    ((incident,), (leak,)) = site.leaks(), on_record(site)
    assert leak.incident == incident.id and incident.end_ms == pytest.approx(stopped_ms, abs=10 * MINUTE)


def test_a_flag_withdraws_a_leak_and_lifting_it_brings_the_same_one_back(plant):
    site, ring = leaking(plant)
    (before,), stopped_ms = on_record(site), site.now
    ring.blow(600, step=600)
    flags = [
        site.store.overlays.flag(box.name, stopped_ms - HOUR // 2, stopped_ms, reason="Painting", who="t")
        for box in ring.boxes
    ]
    with site.quiet():
        ring.blow(1)
        assert not on_record(site) and site.leaks()[0].title == "voc leak, withdrawn"
        for flag in flags:
            site.store.overlays.unflag(flag, who="t")
        ring.blow(1)
    assert [(leak.number, leak.incident) for leak in on_record(site)] == [(before.number, before.incident)]


def test_backlog_that_joins_two_leaks_leaves_the_one_that_is_open_and_pages_no_more(plant):
    site, ring = leaking(plant)
    everyone = [box.name for box in ring.boxes]
    ring.blow(480, LEAK, step=240, held=everyone)
    backlog, ring.unsent = ring.unsent, []
    ring.blow(30, LEAK)
    first, second = site.leaks()
    assert (first.end_measured, second.end_ms) == (False, None)
    site.acknowledge(second)
    ring.unsent = backlog
    with site.quiet():
        ring.blow(1, LEAK)
    assert [(leak.incident, leak.start_ms, leak.active) for leak in on_record(site)] == [
        (second.id, first.start_ms, True)
    ]


def test_a_leak_stays_on_record_when_its_boxes_are_taken_away(plant):
    site, ring = leaking(plant)
    for box in ring.boxes[:5]:
        site.store.places.add(box.name, None, None, site.now, away=True)
    ring.blow(5, LEAK)
    (leak,) = on_record(site)
    assert not leak.active and not leak.estimate.end_measured and leak.estimate.rate


def outlines(height):
    east, north = (metres * DEGREES_PER_METRE for metres in TANK)
    fence = [[x * 0.003, y * 0.003] for x, y in [(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)]]
    tank = feature("Point", [east, north], {"name": "Tank 3", "height": height})
    return json.dumps(collection([tank, feature("Polygon", [fence], {"name": "Fence"})]))


def test_a_bad_file_is_told_and_leaks_are_found_without_it_until_it_is_mended(plant):
    site = plant(top={"web": {"outlines": "site.geojson"}, "leaks": {"equipment": "gone.csv"}})
    site.finding = True
    (site.site.folder / "site.geojson").write_text(outlines("tall"))
    ring = Ring(site)
    ring.blow(30, LEAK)
    problem = site.told("mqtt")[0]["details"][0]
    assert (
        "site.geojson: The height of 'Tank 3' is 'tall'" in problem and "gone.csv cannot be read" in problem
    )
    assert site.leaks()[0].leak.sentence.startswith("Something")
    (site.site.folder / "site.geojson").write_text(outlines(3))
    ring.blow(5, LEAK)
    assert "Tank 3" in site.leaks()[0].leak.sentence
    (site.site.folder / "gone.csv").write_text("Equipment;Lat;Lon;Height\nPump;0,001;0,001;1,5\n")
    ring.blow(1, LEAK)
    (layout,) = inputs.layouts(site.site, site.store, site.now)
    assert [(one.name, one.height) for one in layout.equipment] == [("Pump", 1.5)] and layout.fence_degrees
    assert [one.end_ms is None for one in site.incidents() if one.kind == "leak_setup"] == [False]


def test_a_table_of_stations_gives_heights_and_the_settings_overrule_it(plant, tmp_path):
    site = plant(top={"leaks": {"heights": {"b": 6}}})
    for name in "abc":
        site.send(site.box(name), [20] * 6)
    (tmp_path / "stations.csv").write_text("station,latitude,longitude,height\na,0,0,3.5\nb,0,0,4\nc,0,0,\n")
    import_files(site.store, None, tmp_path / "stations.csv", None, TableOptions(), "t")
    assert inputs.layouts(site.site, site.store, site.now)[0].heights.tolist() == [3.5, 6, 2]


@pytest.mark.parametrize("limit", ["MOST_BOXES", "MOST_GROUPS"])
def test_too_many_boxes_are_told_and_the_job_goes_on(plant, mocker, limit):
    mocker.patch.object(inputs, limit, 0)
    site, _ = leaking(plant)
    assert [one.kind for one in site.incidents()] == ["leak_setup"]
    assert "name those to use" in site.told("mqtt")[0]["details"][0]
