import pytest

from support.fake_box import HOUR, MINUTE
from support.plant import LEVEL
from tests.alarms.helpers import DUTY
from vocsense_core.errors import VocsenseError
from vocsense_gateway.alarms import actions, queries
from vocsense_gateway.alarms.delivery.notifier import deliver_next
from vocsense_gateway.alarms.delivery.routes import Sender

MANAGER = DUTY | {"name": "manager", "priority": "high", "after_minutes": 20}


def leaking(plant, **alarms):
    site = plant(**alarms)
    box = site.box("b")
    site.send(box, [900] * 3)
    return site, box, (site.store, site.settings, site.incidents()[0].id)


def all_sent(site):
    for route in ("duty", "manager"):
        while deliver_next(site.store, Sender(route, [""], lambda *_: None)):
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


def test_an_acknowledged_leak_pages_again_when_it_doubles_or_spreads(plant):
    site, box, incident = leaking(plant)
    actions.acknowledge(*incident, "a", "seen")
    site.wait(1)
    site.send(box, [1700] * 3)
    assert site.events() == ["opened", "acknowledged"]
    site.wait(1)
    site.send(box, [1900] * 3)
    actions.acknowledge(*incident, "a", "seen again")
    site.blow(90, b=1900)
    site.send(site.box("third", 900), [600] * 3)
    assert site.events()[2:] == ["worsened", "acknowledged", "spread"]


def test_a_shelf_is_silent_and_runs_out(plant):
    site, box, incident = leaking(plant)
    with pytest.raises(VocsenseError, match="up to 24 hours"):
        actions.shelve(*incident, "a", "tank cleaning", 25)
    actions.shelve(*incident, "a", "tank cleaning", 2)
    all_sent(site)
    site.wait(119)
    site.send(box, [1800] * 3)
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


@pytest.mark.parametrize(
    ("how", "east_m", "event", "states"),
    [
        ("acknowledged", 100, "spread", ["unacknowledged"]),
        ("acknowledged", 2000, "opened", ["acknowledged", "unacknowledged"]),
        ("shelved", 100, "opened", ["shelved", "unacknowledged"]),
    ],
)
def test_an_answer_does_not_cover_a_smaller_leak_elsewhere(plant, how, east_m, event, states):
    site, _, incident = leaking(plant)
    answer(how, incident)
    site.wait(2)
    site.send(site.box("other", east_m), [600] * 3)
    assert (site.events(), [one.state for one in site.incidents()]) == (["opened", how, event], states)


def test_a_plume_that_reaches_box_after_box_pages_every_two_minutes_at_most(plant):
    site = plant()
    names = [site.box(f"b{i}", 100 * i).name for i in range(12)]
    for count in range(1, 14):
        site.blow(0.5, **dict.fromkeys(names[:count], 900))
    assert [(m["event"], len(m["boxes"])) for m in site.told()] == [
        ("opened", 1),
        ("spread", 5),
        ("spread", 9),
        ("spread", 12),
    ]


def test_a_shelf_outlives_a_page_and_its_acknowledgement_and_calls_at_its_time(plant):
    site, _, incident = leaking(plant)
    actions.shelve(*incident, "a", "venting", 2)
    site.blow(1, b=9000)
    actions.acknowledge(*incident, "a", "a puff")
    for minutes, ppb in (50, 20), (60, 900):
        site.blow(minutes, b=ppb)
    assert site.events() == ["opened", "shelved", "worsened", "acknowledged"]
    site.blow(10, b=900)
    assert site.events()[4:] == ["unshelved"]


@pytest.mark.parametrize(("clean_minutes", "events"), [(0, ["unshelved"]), (10, ["ended"])])
def test_unshelving_pages_only_if_the_gas_is_there(plant, clean_minutes, events):
    site, _, incident = leaking(plant)
    actions.shelve(*incident, "a", "venting", 2)
    site.blow(clean_minutes)
    actions.unshelve(*incident, "a")
    assert site.events()[2:] == events


def test_getting_worse_does_not_put_off_an_escalation_whose_route_then_hears_the_end(plant):
    site, _, incident = leaking(plant, routes=[DUTY, MANAGER])
    for minutes, ppb in (12, 900), (9, 9000):
        site.blow(minutes, b=ppb)
    for ppb in 90_000, 20:
        actions.acknowledge(*incident, "a", "seen")
        site.blow(1 if ppb > 20 else 50, b=ppb)
    assert site.events("manager") == ["escalated", "acknowledged", "acknowledged", "ended"]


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


def test_a_leak_that_grows_slowly_pages_anew_at_each_doubling_though_it_repeats(plant):
    site, _, _ = leaking(plant)
    site.blow(120, b=lambda minute: 900 * 2 ** (minute / 35))
    assert [m["renewed"] for m in site.pages()].count(True) >= 2


def test_a_leak_that_comes_and_goes_unanswered_still_escalates(plant):
    site, _, _ = leaking(plant, routes=[DUTY, MANAGER | {"after_minutes": 60}])
    for minutes, ppb in (50, 20), (2, 900), (10, 20):
        site.blow(minutes, b=ppb)
    assert site.events("manager") == ["escalated"]


def test_a_backlog_of_many_plumes_is_one_page(plant):
    site = plant()
    box = site.box("b", period_s=60)
    for hours in range(48, 0, -2):
        site.send(box, [900] * 10 + [20] * 110, ago_ms=(hours - 2) * HOUR)
    assert site.events() == ["opened"]


def test_a_box_whose_readings_lag_is_answered_for_what_it_last_read(plant):
    site, box, incident = leaking(plant)
    late = site.box("late", 200)
    for minute in range(6):
        site.wait(1, tick=False)
        site.send(box, [900] * 6)
        site.send(late, [8000] * 6, ago_ms=8 * MINUTE)
        if minute == 2:
            actions.acknowledge(*incident, "a", "seen")
    assert site.events() == ["opened", "worsened", "acknowledged"]


def test_a_page_names_first_where_the_gas_is_now(plant):
    site, _, _ = leaking(plant)
    site.box("south", 4000)
    site.blow(60)
    site.blow(1, south=600)
    page = site.pages()[-1]
    assert (page["boxes"], page["details"][1][:11]) == (["south", "b"], "b, earlier:")
