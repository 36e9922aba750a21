import pytest

from tests.alarms.helpers import DUTY, LEVEL
from vocsense_core.errors import VocsenseError
from vocsense_core.flags import Flag
from vocsense_gateway.alarms import actions, queries
from vocsense_gateway.alarms.notifier import deliver_next

MANAGER = DUTY | {"name": "manager", "priority": "high", "after_minutes": 20}


def leaking(plant, **alarms):
    site = plant(**alarms)
    box = site.box("b")
    site.send(box, [900] * 3)
    return site, box, (site.store, site.settings, site.incidents()[0].id)


def all_sent(site):
    for route in ("duty", "manager"):
        while deliver_next(site.store, route, lambda *_: None):
            pass


def test_it_repeats_and_escalates_until_acknowledged_though_the_plume_has_passed(plant):
    site, box, incident = leaking(plant, routes=[DUTY, MANAGER])
    for _ in range(8):
        all_sent(site)
        site.restart()
        site.wait(5, tick=False)
        site.send(box, [20] * 6)
        site.wait(0.1)
    assert site.events() == ["opened", "repeated", "escalated", "repeated", "ended"]
    assert site.events("manager") == ["escalated", "repeated", "ended"]
    actions.acknowledge(*incident, "Shift lead", "Valve shut")
    site.wait(120)
    assert site.events()[5:] == ["acknowledged"]
    detail = queries.incident(site.store, incident[2])
    assert (detail.incident.state, detail.incident.acknowledged_by) == ("closed", "Shift lead")
    assert site.store.audit.entries()[-1][2:] == ("Shift lead", "acknowledged", "incident 1", "Valve shut")


def test_a_route_that_is_down_does_not_collect_repeats(plant):
    site, _, _ = leaking(plant)
    for _ in range(4):
        site.wait(16)
    assert site.events() == ["opened"]


def test_an_acknowledged_leak_pages_again_when_it_doubles_or_later_spreads(plant):
    site, box, incident = leaking(plant)
    actions.acknowledge(*incident, "a", "seen")
    site.wait(1)
    site.send(box, [1700] * 3)
    site.send(site.box("next", 100), [900] * 3)
    assert site.events() == ["opened", "acknowledged"]
    site.wait(1)
    site.send(box, [1900] * 3)
    actions.acknowledge(*incident, "a", "seen again")
    site.wait(90)
    site.send(site.box("third", 900), [600] * 3)
    assert site.events()[2:] == ["worsened", "acknowledged", "spread"]


def test_a_shelf_is_silent_and_runs_out(plant):
    site, box, incident = leaking(plant)
    with pytest.raises(VocsenseError, match="up to 24 hours"):
        actions.shelve(*incident, "a", "tank cleaning", 25)
    actions.shelve(*incident, "a", "tank cleaning", 2)
    all_sent(site)
    site.wait(119)
    site.send(box, [5000] * 3)
    assert site.events() == ["opened", "shelved"]
    site.wait(2)
    assert site.events()[2:] == ["unshelved"]
    assert site.incidents()[0].state == "unacknowledged"


def test_a_higher_level_breaks_a_shelf(plant):
    site, box, incident = leaking(
        plant, levels=[LEVEL | {"priority": "medium"}, LEVEL | {"level": 2, "unit": "ppm"}]
    )
    actions.shelve(*incident, "a", "known", 8)
    site.wait(1)
    site.send(box, [2500] * 3)
    assert [(m["event"], m["priority"]) for m in site.told()][-1] == ("promoted", "high")
    assert site.incidents()[0].peak == 2500


def test_a_leak_an_hour_after_an_answered_one_is_new(plant):
    site, box, incident = leaking(plant)
    actions.acknowledge(*incident, "a", "seen")
    for minutes, value in [(6, 20), (5, 900), (6, 20), (60, 900)]:
        site.wait(minutes)
        site.send(box, [value] * 3)
        site.wait(0.1)
    assert site.events() == ["opened", "acknowledged", "ended", "opened"]
    assert "returned" in site.events("mqtt")


@pytest.mark.parametrize(
    ("number", "who", "note", "cause"),
    [(1, " ", "n", "name and a note"), (1, "a", "", "name and a note"), (2**70, "a", "n", "no incident")],
)
def test_bad_acknowledgements_change_nothing(plant, number, who, note, cause):
    site, _, _ = leaking(plant)
    with pytest.raises(VocsenseError, match=cause):
        actions.acknowledge(site.store, site.settings, number, who, note)
    assert site.incidents()[0].state == "unacknowledged"


def test_a_night_of_plumes_that_nobody_answers_is_one_incident_that_pages_on_each_return(plant):
    site, box, _ = leaking(plant)
    for minutes, value in [(6, 20), (90, 900)]:
        site.wait(minutes)
        site.send(box, [value] * 3)
        site.wait(0.1)
    assert (site.events(), len(site.incidents())) == (["opened", "ended", "reopened"], 1)


def test_backlog_that_carries_on_a_closed_incident_opens_it_again(plant):
    site, box, incident = leaking(plant)
    actions.acknowledge(*incident, "a", "seen")
    for minutes in (13 * 60, 31):
        site.wait(minutes)
    assert site.incidents()[0].state == "closed"
    site.send(box, [900] * 6 * (13 * 60 + 31))
    assert (site.events()[-1], [one.state for one in site.incidents()]) == ("reopened", ["unacknowledged"])


def answer(how, incident):
    if how == "shelved":
        actions.shelve(*incident, "a", "tank cleaning", 8)
    else:
        actions.acknowledge(*incident, "a", "seen")


@pytest.mark.parametrize("how", ["acknowledged", "shelved"])
@pytest.mark.parametrize(
    ("fence_m", "paged"),
    [([100, 200, 300], True), ([2000], True), ([300, 200, 100], False)],
    ids=["boxes between saw nothing", "far off", "next along the fence"],
)
def test_an_answer_does_not_cover_a_smaller_leak_elsewhere(plant, how, fence_m, paged):
    site, _, incident = leaking(plant)
    *_, last = (site.box(f"at-{east_m}", east_m) for east_m in fence_m)
    answer(how, incident)
    site.wait(2)
    site.send(last, [600] * 3)
    assert site.events() == ["opened", how] + ["spread"] * paged
    assert site.incidents()[0].state == ("unacknowledged" if paged else how)


@pytest.mark.parametrize(
    ("how", "answered_after", "back_after", "paged"),
    [
        ("acknowledged", 0, 10, False),  # the plume meanders
        ("acknowledged", 0, 20, True),
        ("acknowledged", 7, 10, True),  # whoever answered saw clean air
        ("shelved", 0, 20, False),
    ],
)
def test_a_new_rise_at_the_same_box_pages_unless_the_answer_covers_it(
    plant, how, answered_after, back_after, paged
):
    site, box, incident = leaking(plant)
    for minute in range(back_after):
        if minute == answered_after:
            answer(how, incident)
        site.wait(1, tick=False)
        site.send(box, [20] * 6)
    site.wait(0.5, tick=False)
    site.send(box, [600] * 3)
    assert site.events() == ["opened", how] + ["reopened"] * paged


def test_a_second_leak_in_fog_pages_after_the_first_was_answered(plant):
    site = plant()
    boxes = [site.box(f"b{i}", 100 * i) for i in range(6)]
    for box in boxes:
        site.send(box, [900] * 3, Flag.NEAR_CONDENSATION)
    for box in boxes[0], boxes[5]:
        site.wait(0.5, tick=False)
        site.send(box, [9000] * 3, Flag.NEAR_CONDENSATION)
        actions.acknowledge(site.store, site.settings, 1, "a", "seen")
    assert site.events() == ["promoted", "acknowledged", "spread", "acknowledged"]
