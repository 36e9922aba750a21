import numpy as np
import pytest

from support.fake_box import DAY, deliver
from support.plant import LEVEL
from vocsense_core.flags import Flag, may_alarm
from vocsense_core.records import Health
from vocsense_gateway.alarms import conditions, queries
from vocsense_gateway.alarms.health_alarms import HealthAlarms
from vocsense_gateway.reports.fleet import fleet
from vocsense_gateway.store.tables import revocations


def watching(site):
    watch = HealthAlarms(site.site, site.store)

    def look(minutes=0):
        site.wait(minutes)
        watch.check(site.now)
        return {
            box: [alarm.kind for alarm in found] for box, found in queries.active_alarms(site.store).items()
        }

    return look


def test_silent_boxes_share_an_incident_that_survives_a_restart(plant):
    site = plant()
    look, boxes = watching(site), [site.box(name) for name in ("a", "b", "revoked")]
    site.box("never-heard")
    for box in boxes:
        site.send(box, [20])
    with site.store.write() as connection:
        connection.execute(revocations.insert(), {"holder": "revoked", "time_ms": site.now})
    assert look(29) == {}
    assert look(2) == {"a": ["silent"], "b": ["silent"]}
    look = watching(site)
    assert look(1) == {"a": ["silent"], "b": ["silent"]}
    site.send(boxes[0], [20])
    assert look() == {"b": ["silent"]}
    assert [(m["event"], m["title"]) for m in site.told()] == [("opened", "Silent: a and 1 more")]


def test_a_gateway_whose_clock_is_set_back_still_finds_a_silent_box(plant):
    site = plant()
    look = watching(site)
    look(-10_000)
    site.send(site.box("a"), [20])
    assert look(31) == {"a": ["silent"]}


def test_the_gateways_own_absence_is_not_blamed_on_the_boxes(plant):
    site = plant()
    site.send(site.box("a"), [20])
    site.wait(600)
    look = watching(site)
    assert look(1) == {}
    assert look(10) == {"a": ["silent"]}


@pytest.mark.parametrize(
    ("flag", "kind"),
    [
        (Flag.FAULT, "fault"),
        (Flag.STUCK, "fault"),
        (Flag.POSSIBLY_BLIND, "blind"),
        (Flag.CALIBRATION_OVERDUE, "overdue"),
    ],
)
def test_a_sensors_flags_raise_and_clear_its_alarm(plant, flag, kind):
    site = plant()
    look, box = watching(site), site.box("a")
    site.send(box, [0], flag, ago_ms=7 * DAY)
    assert look() == look(3) == {}
    site.send(box, [0], flag)
    assert look() == ({} if kind == "fault" else {"a": [kind]})
    assert look(3) == {"a": [kind]}
    site.send(box, [20])
    assert look(2) == {}


@pytest.mark.parametrize(("bad", "pages"), [(1, 0), (8, 1)])
def test_a_sensor_that_fails_most_of_the_time_pages_once(plant, bad, pages):
    site = plant()
    look, box = watching(site), site.box("a")
    for count in range(120):
        site.send(box, [np.nan if count % 10 < bad else 20], tick=False)
        look(1 / 6)
    assert len(site.pages()) == pages


def test_a_boxs_own_report_of_a_failing_device_and_a_due_check(plant):
    site = plant()
    look, box = watching(site), site.box("a")
    site.send(box, [20])
    deliver(
        site.store, box, [Health(site.now, True, "1", 0, 1, {"sht4x": "no answer"}, {"voc": site.now - DAY})]
    )
    look()
    assert look(3) == {"a": ["fault", "overdue"]}
    assert site.told()[0]["details"] == ["a: sht4x: no answer"]


def test_a_misspelt_level_is_an_alarm(plant):
    site = plant(levels=[LEVEL | {"quantity": "vox"}])
    look = watching(site)
    site.send(site.box("a"), [20])
    assert look(11) == {"vox": ["setup"]}


def test_reported_findings_are_idempotent_and_a_flapping_one_is_told_once(plant):
    site = plant()
    for findings in [{("gateway", ""): "9 days left."}] * 2 + [{}, {("gateway", ""): "8 days left."}, {}]:
        conditions.report(site.store, site.settings, "disk", findings, site.now)
        site.wait(5)
    site.wait(30)
    assert site.events() == ["opened", "ended"]
    assert [one.state for one in site.incidents()] == ["closed"]


@pytest.mark.parametrize(("ago_ms", "cause"), [(2 * DAY, "Check its clock"), (-2 * DAY, "set aside")])
def test_a_box_that_is_heard_but_cannot_page_is_silent(plant, ago_ms, cause):
    site = plant()
    look, box = watching(site), site.box("a")
    site.send(site.box("one-backlog"), [20], ago_ms=DAY)
    for _ in range(3):
        site.send(box, [20], ago_ms=ago_ms)
        found = look(6)
    assert found == {"a": ["silent"]} and cause in site.told()[0]["details"][0]
    site.send(box, [20])
    assert look() == {}


@pytest.mark.parametrize("boxes", [[], ["a"]])
def test_a_level_that_no_reading_can_meet_is_an_alarm(plant, boxes):
    site = plant(levels=[LEVEL | {"quantity": "benzene", "boxes": boxes}])
    site.store.units.adopt({"benzene": "ppb"})  # as an import does
    look = watching(site)
    site.send(site.box("a"), [20])
    assert look(11) == {"benzene": ["setup"]}
    site.send(site.box("a", quantities={"benzene": "ppb"}), [1])
    assert look() == {}


@pytest.mark.parametrize("ago_minutes", [0, 10])
@pytest.mark.parametrize(
    "flag", [0, Flag.FAULT, Flag.STUCK, Flag.OUT_OF_RANGE, Flag.POSSIBLY_BLIND, Flag.SPIKE]
)
def test_the_fleet_page_asks_for_a_visit_where_an_alarm_does(plant, flag, ago_minutes):
    site = plant()
    look = watching(site)
    site.send(site.box("a"), [20], flag)
    look(ago_minutes)
    alarmed = bool(look(3))
    assert alarmed == (fleet(site.site, site.store)[0].state == "alarm") == (flag not in (0, Flag.SPIKE))


@pytest.mark.parametrize("answered", [True, False])
def test_a_box_that_came_back_pages_when_it_falls_silent_again_while_another_still_is(plant, answered):
    site = plant()
    look, back = watching(site), site.box("back")
    for box in back, site.box("gone"):
        site.send(box, [20])
    look(31)
    if answered:
        site.acknowledge(site.incidents()[0])
    site.send(back, [20])
    look()
    with site.paging("back", "silent"):
        look(31)


@pytest.mark.parametrize("flags", [0, *Flag])
@pytest.mark.parametrize("ppb", [20, np.nan])
def test_whatever_stops_a_watch_pages_in_the_end(plant, flags, ppb):
    site = plant()
    look, box = watching(site), site.box("a", period_s=3600)
    site.send(box, [ppb] * 30, flags)
    look(), look(3)
    (status,) = fleet(site.site, site.store)
    able = ppb == 20 and may_alarm(flags) and flags not in (Flag.STUCK, Flag.POSSIBLY_BLIND)
    assert (status.watch["voc"] == "watching") == able
    assert able or (status.state == "alarm" and site.pages())
