"""Leaks as incidents, from estimates that the test makes up."""

from dataclasses import replace

import pytest

from support.fake_box import MINUTE
from tests.alarms.helpers import DUTY, post
from tests.alarms.test_services import alerts, pager, serve  # noqa: F401
from vocsense_analysis.leaks.estimate import Estimate, Place, Range
from vocsense_core.flags import Flag
from vocsense_gateway.leaks import history, queries

MANAGER = DUTY | {"name": "manager", "after_minutes": 30}


class Source:
    """Issues one leak's estimates, as the estimator would."""

    def __init__(self, site, boxes="a", north=0.0, name="Tank 3"):
        self.site, self.boxes, self.north, self.name = site, list(boxes), north, name
        self.start_s, self.number = site.now // 1000, -1

    def issue(self, rate=4.0, minutes=5, outside=0.0, chance=0.9, peak=100, air=(), **more):
        site = self.site
        site.blow(minutes, **dict(air))
        now_s = site.now // 1000
        place = Place(self.north, 0.0, 20.0, [], outside, [(self.name, chance)]) if rate else None
        fitted = {"place": place, "rate": Range(rate, rate / 2, rate * 2) if rate else None}
        times = {"issued_s": now_s, "start_s": self.start_s, "seen_s": now_s}
        estimate = Estimate(leak=self.number, boxes=self.boxes, peak=peak, bearing=0, **fitted, **times)
        known = [leak for leak in queries.going_on(site.store) if leak.number == self.number]
        history.record(site.site, site.store, (site.now, site.now), known, [replace(estimate, **more)])
        self.number = (
            self.number if known else max(leak.number for leak in queries.during(site.store, 0, site.now))
        )
        site.judge()
        return next(one for one in site.leaks() if one.leak and one.leak.id == self.number)

    def end(self):
        return self.issue(minutes=1, end_s=self.site.now // 1000, end_measured=True)


@pytest.fixture
def site(plant):
    site = plant(top={"zone": "Asia/Kolkata"}, routes=[DUTY, MANAGER])
    for name, east_m in {"a": 0, "b": 300, "far": 1400}.items():
        site.box(name, east_m, period_s=60)
    return site


def test_its_page_has_the_sentence_in_the_site_s_zone_and_it_escalates_and_ends(site):
    tank = Source(site)
    tank.issue()
    (page,) = site.told()
    assert page["sentence"] == "Tank 3 has been leaking about 4 kg/h as isobutylene since 05:30."
    assert (page["priority"], page["boxes"], page["leak"]["rate_kg_h"]["upper90"]) == ("medium", ["a"], 8)
    tank.issue(minutes=31)
    assert site.events("manager") == ["escalated"]
    tank.end()
    site.blow(31)
    assert site.told()[-1]["sentence"].endswith("from 05:30 to 06:06.") and site.told()[-1]["closed"]


def test_a_route_s_subject_and_text_have_the_sentence(plant, webhook, mailbox):
    site = plant(routes=[DUTY | {"url": webhook.url}, {"name": "mail", "url": mailbox.url}])
    site.box("a")
    Source(site).issue(doubt="The vanes differ.")
    post(site)
    sentence = "Tank 3 has been leaking about 4 kg/h as isobutylene since 00:00."
    assert mailbox[0]["Subject"] == f"[vocsense] MEDIUM: {sentence}"
    assert f"{sentence}\nThe vanes differ." in webhook.messages[0]["text"]
    assert "Rate: 4 kg/h (90 % interval 2 to 8)." in webhook.messages[0]["text"]


def test_what_is_learnt_is_told_once_and_corrections_thin_out(site):
    tank = Source(site)
    site.acknowledge(tank.issue(rate=0))
    tank.issue(chance=0.3, minutes=3)
    tank.issue(minutes=3)
    assert [m["sentence"].split()[0] for m in site.told() if m["event"] == "updated"] == ["Something", "Tank"]
    for revision in range(24):
        tank.name = f"Tank {revision % 2}"
        tank.issue(rate=3 + revision % 3)
    assert site.events().count("updated") <= 6 and len(site.pages()) == 1


def test_an_update_neither_calls_nor_acknowledges_at_a_paging_service(plant, pager):  # noqa: F811
    site = plant(routes=[pager.route])
    site.box("a")
    tank = Source(site)
    tank.issue(rate=0)
    tank.issue()
    assert site.events() == ["opened", "updated"] and alerts(site, pager) == (["open"], 1)
    assert "Tank 3" in str(pager.posts[-1])


@pytest.mark.parametrize("answer", ["none", "acknowledge", "shelve"])
@pytest.mark.parametrize("sizes", [[(4, 100), (7.9, 900), (8.1, 900)], [(0, 100), (0, 190), (4, 210)]])
def test_it_pages_again_at_twice_what_was_seen(site, answer, sizes):
    tank = Source(site)
    first, within, beyond = ({"rate": rate, "peak": peak} for rate, peak in sizes)
    incident = tank.issue(**first)
    {"none": id, "acknowledge": site.acknowledge, "shelve": lambda one: site.shelve(one, 2)}[answer](incident)
    with site.quiet():
        tank.issue(**within)
    with site.paging("a", "leak"):
        assert tank.issue(**beyond).state == "unacknowledged"


def test_an_answer_does_not_cover_what_it_grew_to_while_the_dialog_was_open(site):
    tank = Source(site)
    shown = tank.issue()
    tank.issue(rate=9)
    with site.paging("a", "leak"):
        site.acknowledge(shown, seen=shown.scope)


def test_an_answer_to_its_level_alarm_covers_the_leak_that_is_then_found(site):
    tank = Source(site)
    site.blow(2, a=900)
    site.acknowledge(site.leaks()[0])
    with site.quiet():
        tank.issue(air={"a": 900})
        incident = tank.issue(minutes=60)
    assert (incident.id, incident.kind, incident.end_ms, site.events()[-1]) == (1, "level", None, "updated")
    with site.paging("a"):
        tank.issue(rate=9)


def test_a_rise_with_no_rate_pages_once_when_it_passes_a_level(site):
    tank = Source(site)
    tank.issue(rate=0)
    tank.issue(rate=0, peak=900, air={"a": 900})
    assert site.events() == ["opened", "promoted"]


def test_a_level_alarm_across_the_site_joins_an_acknowledged_leak(site):
    site.acknowledge(Source(site).issue())
    with site.paging("far"):
        site.blow(1, far=900)
    assert [(one.kind, one.priority, one.level) for one in site.leaks()] == [("level", "high", 500)]


def test_a_second_leak_takes_its_own_level_alarms_to_its_own_incident(site):
    site.acknowledge(Source(site).issue())
    pump = Source(site, "b", north=0.003, name="Pump")
    pump.issue(air={"b": 900})
    found = [(one.leak.sentence[:4], one.boxes, one.priority) for one in site.leaks()]
    assert found == [("Tank", ["a"], "medium"), ("Pump", ["b"], "high")]


def test_an_acknowledged_leak_that_ends_and_starts_again_pages_in_the_same_incident(site):
    tank = Source(site)
    site.acknowledge(tank.issue())
    tank.end()
    site.blow(20)
    assert (Source(site).issue().id, site.pages()[-1]["event"]) == (1, "reopened")


def test_a_rate_from_a_sensor_at_its_rail_is_said_to_be_too_low(site):
    assert "may be higher" not in (tank := Source(site)).issue().leak.sentence
    site.blow(1, Flag.SATURATED)
    assert tank.issue().leak.sentence.endswith("so the rate may be higher.")


def test_a_shelf_outlasts_a_pause_but_is_not_for_another_source(site):
    vent = Source(site)
    vent.issue()
    site.shelve(vent.end(), 4)
    with site.quiet():
        site.blow(45)
        again = Source(site)
        assert again.issue().id == 1
        again.end()
        site.blow(10)
        other = Source(site, north=0.003, name="Pump")
        other.issue(rate=0)
    assert (other.issue().id, site.pages()[-1]["event"]) == (2, "opened")


@pytest.mark.parametrize("stops", [True, False])
def test_a_shelf_calls_only_if_the_leak_outlasts_it(site, stops):
    vent = Source(site)
    site.shelve(vent.issue(), 0.5)
    seen = {"seen_s": site.now // 1000} if stops else {}
    vent.issue(minutes=20, **seen)
    site.blow(15)
    assert ("unshelved" in site.events()) != stops
    vent.end()
    assert len(site.pages()) == 2 - stops


def test_one_from_outside_is_low_and_those_who_were_paged_hear_so(site):
    Source(site, "b", north=0.01).issue(outside=0.9)
    assert not site.told() and site.leaks()[0].priority == "low"
    unsure = Source(site)
    unsure.issue(rate=0)
    assert unsure.issue(outside=0.9).priority == unsure.issue(outside=0.6).priority == "low"
    assert site.events() == ["opened", "updated"] and "from outside" in site.told()[-1]["sentence"]
    with site.paging("a", "leak"):
        assert unsure.issue(outside=0.1).priority == "medium"


def test_one_that_turns_out_to_be_an_earlier_leak_is_withdrawn_and_people_hear_so(site):
    Source(site).issue()
    twin = Source(site, "b", north=0.003)
    twin.issue()
    (known,) = [leak for leak in queries.going_on(site.store) if leak.number == twin.number]
    last = replace(known.estimate, issued_s=site.now // 1000 + 60, end_s=site.now // 1000, rate=None)
    history.record(site.site, site.store, (site.now, site.now + MINUTE), [known], [last])
    assert [leak.incident for leak in queries.during(site.store, 0, site.now)] == [1]
    assert "was part of another" in site.told()[-1]["reason"] and site.told()[-1]["incident"] == 2


def test_a_site_sets_the_priority(plant):
    site = plant(top={"leaks": {"priority": "high"}})
    site.box("a")
    assert Source(site).issue().priority == "high"


def test_one_from_last_quarter_is_recorded_and_pages_nobody(site):
    old = Source(site)
    old.start_s -= 90 * 24 * 60 * MINUTE // 1000
    assert old.issue(end_s=old.start_s + 600).state == "past" and not site.told()
