import numpy as np
import pytest

from support.fake_box import DAY, HOUR, MINUTE, FakeBox
from support.plant import LEVEL
from vocsense_core.errors import VocsenseError
from vocsense_core.flags import Flag
from vocsense_gateway.alarms import queries
from vocsense_gateway.site import Site

LEAK, CLEAN = [900] * 4, [20] * 6


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_plume_over_many_boxes_is_one_incident(plant, database, request):
    site = plant(request.getfixturevalue("postgres_url") if database == "postgresql" else None)
    near = [site.box(f"b{i}", 200 * i) for i in range(3)]
    for i, box in enumerate(near):
        site.send(box, [900 + i] * 4)
        site.wait(1)
    (incident,) = site.incidents()
    assert (incident.boxes, incident.peak, incident.priority) == (["b2", "b1", "b0"], 902, "high")
    assert incident.title == "voc above 500 ppb as isobutylene at b2 and 2 more"
    assert not incident.at_least
    assert site.events() == ["opened", "spread"]
    assert [m["boxes"] for m in site.told("mqtt") if m["event"] == "sample"] == [["b0"], ["b1"], ["b2"]]
    site.send(site.box("town", 20_000), LEAK)
    assert site.events() == ["opened", "spread", "opened"]
    site.wait(6)
    for box in near:
        site.send(box, CLEAN)
    site.wait(0.1)
    assert [one.end_ms is not None for one in site.incidents()] == [True, False]
    assert len(queries.incident(site.store, incident.id).alarms) == 3


def test_a_crash_between_the_commit_and_the_look_loses_nothing(plant):
    site = plant()
    box = site.box("b")
    site.send(box, [900], ago_ms=20_000)
    site.restart()
    site.send(box, [900, 900], tick=False)
    site.restart()
    site.wait(0)
    site.restart()
    site.wait(1)
    assert site.events() == ["opened"]


@pytest.mark.parametrize("flag", [Flag.CALIBRATING, Flag.MAINTENANCE, Flag.WARM_UP, Flag.FAULT])
def test_flagged_readings_raise_nothing_below_the_rail(plant, flag):
    site = plant()
    site.send(box := site.box("b"), [3000] * 30, flag)
    assert not site.incidents()
    site.send(box, [3000] * 3, flag | Flag.SATURATED)
    assert len(site.incidents()) == (flag != Flag.CALIBRATING)


@pytest.mark.parametrize("levels", [[], [LEVEL | {"level": 10, "unit": "ppm"}]])
def test_a_pid_at_its_rail_pages_whatever_the_level(plant, levels):
    site = plant(levels=levels)
    site.send(site.box("b"), [3000] * 3, Flag.SATURATED | Flag.NEAR_CONDENSATION)
    (message,) = site.told()
    assert (message["priority"], message["level"]) == ("high", 10 if levels else 5000)
    assert "at least 3" in message["details"][0]
    assert site.incidents()[0].at_least


def test_a_level_in_another_unit_is_converted(plant):
    site = plant(levels=[LEVEL | {"level": 1000, "unit": "ug/m3"}])  # 428.7 ppb of isobutylene at 20 °C
    site.send(site.box("under"), [428] * 6)
    site.send(site.box("over"), [430] * 6)
    (incident,) = site.incidents()
    assert (incident.boxes, incident.peak) == (["over"], pytest.approx(1003, abs=0.5))


def test_the_newest_period_alarms_with_the_models_correction(plant):
    site = plant()
    signals = {"voc_recent": "ppb", "voc_physical": "ppb"}
    biased = {"voc_recent": [700] * 6, "voc_physical": [700] * 6}
    site.send(site.box("biased", signals=signals), [100] * 6, signals=biased)
    assert not site.incidents()
    window = [150, 300, 450]  # lags the leak
    site.send(
        site.box("b", signals=signals), window, signals={"voc_recent": [900] * 3, "voc_physical": window}
    )
    assert site.events() == ["opened"]


def test_a_leak_twenty_minutes_late_pages_but_takes_no_canister(plant):
    site = plant()
    box = site.box("b")
    site.send(box, CLEAN)
    site.send(box, LEAK, ago_ms=20 * MINUTE)
    assert site.events() == ["opened"]
    assert "sample" not in site.events("mqtt")


def test_last_quarters_backlog_is_recorded_and_pages_nobody(plant):
    site = plant()
    for name in "ab":
        site.send(site.box(name), LEAK + [20] * 1000 + LEAK, ago_ms=90 * DAY)
    site.wait(60)
    assert [(one.state, one.boxes) for one in site.incidents()] == [("past", ["a", "b"])] * 2
    assert site.told() == site.told("mqtt") == []


@pytest.mark.parametrize("live_first", [True, False])
def test_a_long_leak_in_a_backlog_pages_once(plant, live_first):
    site = plant(late_hours=12)
    box = site.box("b", period_s=60)
    for hours in [0, 18, 12, 6, 3] if live_first else [18, 12, 6, 3, 0]:
        site.send(box, [900] * (360 if hours > 3 else 180), ago_ms=hours * HOUR)
        site.wait(0.02)
    assert site.events() == ["opened"]
    assert len(queries.open_incidents(site.store)) == 1


def test_a_box_that_falls_silent_in_a_plume_does_not_clear_it(plant):
    site = plant()
    box = site.box("b")
    site.send(box, LEAK)
    site.wait(40)
    site.send(box, [0] * 6, Flag.FAULT)
    site.wait(1)
    assert site.incidents()[0].end_ms is None


def test_boxes_away_or_set_aside_raise_nothing(plant):
    site = plant()
    site.store.places.add("away", None, None, away=True)
    site.send(FakeBox("away"), LEAK)
    box = site.box("painted")
    site.store.overlays.flag("painted", site.now - HOUR, site.now + HOUR, reason="painting", who="t")
    site.send(box, LEAK)
    assert not site.incidents()


def fog(site, boxes, minutes, extra=None, delay=0, step=10):
    """It thickens over 15 minutes, `delay` minutes later at each box, and lifts each unequally."""
    gains = np.random.default_rng(3).uniform(0.65, 1.35, len(boxes))
    for minute in range(0, minutes, step):
        site.wait(step, tick=False)
        at = minute + np.arange(6 * step) / 6
        for i, box in enumerate(boxes):
            thick = np.clip((at - 10 - delay * i) / 15, 0, 1)
            values = 20 + 1000 * gains[i] * thick + (extra(at) if extra and i == 2 else 0)
            site.send(box, values, np.where(thick > 0, Flag.NEAR_CONDENSATION, 0), tick=False)
        site.wait(0)


@pytest.mark.parametrize("delay", [0, 1])
def test_fog_over_the_fleet_is_one_low_incident(plant, delay):
    site = plant()
    fog(site, [site.box(f"b{i}", 100 * i) for i in range(8)], 60, delay=delay)
    (incident,) = site.incidents()
    assert (incident.priority, len(incident.boxes)) == ("low", 8)
    assert (site.events(), site.events("mqtt")[0]) == ([], "opened")


def test_a_leak_smaller_than_the_fog_around_it_pages(plant):
    site = plant()
    fog(site, [site.box(f"b{i}", 100 * i) for i in range(8)], 60, lambda minute: 800 * (minute >= 55))
    (message,) = site.told()
    assert (message["event"], message["priority"], message["boxes"][0]) == ("promoted", "high", "b2")
    assert [m["boxes"] for m in site.told("mqtt") if m["event"] == "sample"] == [["b2"]]


def test_a_second_leak_in_fog_pages_after_the_first_was_answered(plant):
    site = plant()
    boxes = [site.box(f"b{i}", 100 * i) for i in range(6)]
    fog(site, boxes, 40)
    for box in boxes[0], boxes[5]:
        site.wait(0.5, tick=False)
        site.send(box, [9000] * 3, Flag.NEAR_CONDENSATION)
        site.acknowledge(site.incidents()[0])
    assert site.events() == ["promoted", "acknowledged", "spread", "acknowledged"]


@pytest.mark.parametrize(("later_ppb", "priority"), [(0, "low"), (400, "high")])
def test_a_lone_box_stays_low_while_it_follows_the_humidity(plant, later_ppb, priority):
    site = plant()
    site.box("b", quantities={"voc": "ppb", "humidity": "%"})
    damp = Flag.NEAR_CONDENSATION
    site.blow(40, damp, lambda minute: 90 + minute / 5, b=lambda minute: 20 + minute**2 / 2)
    site.blow(240, damp, 98, b=820)
    site.blow(40, damp, 98, b=lambda minute: 820 + later_ppb * minute / 40)
    assert [one.priority for one in site.incidents()] == [priority]


def test_backlog_turns_an_unknown_end_into_a_measured_one(plant):
    site = plant()
    site.send(box := site.box("b"), LEAK)
    site.wait(60)
    site.send(box, CLEAN)
    site.wait(0.1)
    assert [one.end_measured for one in site.incidents()] == [False]
    site.send(box, CLEAN * 59, ago_ms=MINUTE)
    site.wait(0.1)
    assert [one.end_measured for one in site.incidents()] == [True]


@pytest.mark.parametrize(
    ("alarms", "cause"),
    [
        ({"levels": [LEVEL | {"unit": "parts"}]}, "not a known unit"),
        ({"levels": [LEVEL | {"clear": 600}]}, "no higher than level"),
        ({"levels": [LEVEL, LEVEL | {"boxes": ["b"]}]}, "given twice"),
        ({"levels": [{"quantity": "voc", "level": 5}]}, "missing key `unit`"),
        ({"routes": [{"name": "a", "url": "duty@example.org"}]}, "Apprise address"),
    ],
)
def test_bad_settings_are_refused_by_name(tmp_path, alarms, cause):
    with pytest.raises(VocsenseError, match=cause):
        Site.create(tmp_path, alarms=alarms)


@pytest.mark.parametrize("level", [LEVEL, LEVEL | {"level": 1, "unit": "mg/m3"}])
@pytest.mark.parametrize(("ppb", "priority"), [(2900, "low"), (3100, "high")])
def test_more_than_damp_can_cause_pages_before_any_comparison(plant, level, ppb, priority):
    site = plant(levels=[level])
    site.send(site.box("b"), [ppb] * 3, Flag.NEAR_CONDENSATION, tick=False)
    site.monitor.judge(site.now)
    assert [one.priority for one in site.incidents()] == [priority]


@pytest.mark.parametrize("mild", [{"priority": "low"}, {"duration_s": 3600}, {"unit": "mV"}])
def test_a_mild_slow_or_unusable_level_does_not_hush_a_pid_at_its_rail(plant, mild):
    site = plant(levels=[LEVEL | mild])
    site.send(site.box("b"), [3000] * 3, Flag.SATURATED)
    assert [(m["event"], m["priority"]) for m in site.told()] == [("opened", "high")]


def test_a_leak_that_is_set_aside_for_its_time_pages_at_once_and_is_judged_when_retried(plant, vocsense):
    site = plant()
    site.send(site.box("b"), LEAK, ago_ms=-2 * HOUR)  # the gateway's clock is two hours slow
    assert [one.start_ms for one in site.incidents()] == [site.now - 30_000]
    vocsense("gateway", "set-aside", site.site.folder, "--retry")
    site.wait(125)
    assert (site.events()[0], site.incidents()[0].last_ms) == ("opened", site.now - 5 * MINUTE)


@pytest.mark.parametrize(("unit", "scale"), [("ppb", 1), ("ppm", 1e-3), ("ug/m3", 1)])
@pytest.mark.parametrize("impossible", [-9999, 1e9, np.inf])
def test_a_value_that_cannot_be_true_is_flagged_and_left_out_of_means(plant, unit, scale, impossible):
    site = plant()
    site.send(site.box("b", quantities={"voc": unit}), [20 * scale] * 359 + [impossible])
    (hour,) = site.store.means.hours(0, site.now).itertuples()
    assert (hour.mean, hour.peak, hour.left_out) == (*[pytest.approx(20 * scale)] * 2, Flag.OUT_OF_RANGE)
    assert site.store.readings.newest()["b"].flags[0, 0] == Flag.OUT_OF_RANGE
