"""Situations in which a site must be paged, and others in which it must not, under default settings.

Each takes a `Plant` with a level of 500 ppb, or the levels that it names, and fails by an assertion.
The tests play them on the store alone, and `make bench-alarms` through the daemon and a broker.
"""

from functools import partial

import numpy as np
import pandas as pd

from support.fake_box import DAY, HOUR, MINUTE, FakeBox
from support.plant import LEVEL
from vocsense_core.flags import Flag
from vocsense_gateway.fleet import membership
from vocsense_gateway.ingest.importing import import_series

PAGING, QUIET = {}, {}
RAIL, DAMP = Flag.SATURATED, Flag.NEAR_CONDENSATION
WITH_HUMIDITY = {"voc": "ppb", "humidity": "%"}


def _listed(table, name, levels=(LEVEL,), **cases):
    """`cases` gives one argument of the situation its values, by the words that complete the name."""

    def add(situation):
        for argument, values in cases.items():
            for words, value in values.items():
                table[f"{name} {words}"] = partial(situation, **{argument: value}), list(levels)
        if not cases:
            table[name] = situation, list(levels)
        return situation

    return add


pages, stays_quiet = partial(_listed, PAGING), partial(_listed, QUIET)
_ANSWERS = {
    "unanswered": lambda site, incident: None,
    "acknowledged": lambda site, incident: site.acknowledge(incident),
    "shelved": lambda site, incident: site.shelve(incident, 2),
}


def _leaking(site, ppb=600, **others):
    for name, east_m in {"a": 0, **others}.items():
        site.box(name, east_m)
    with site.paging("a"):
        site.blow(2, a=ppb)
    return site.leaks()[0]


def _states(site):
    return {box: one.state for one in site.leaks() for box in one.boxes}


# Worse than what was told or answered


@pages("A box 480 m away reads 70 times more than one that is", answer=_ANSWERS)
def _far_worse_next_door(site, answer):
    answer(site, _leaking(site, b=480))
    with site.paging("b"):
        site.blow(1, a=600, b=42_000)


@pages("The PID goes to its rail after 2,000 ppb was", answer=_ANSWERS)
def _rail_after_an_answer(site, answer):
    answer(site, _leaking(site, 2000))
    with site.paging("a"):
        site.blow(1, RAIL, a=3000)


@pages("A second level of 5,000 is passed after 3,000 was", [LEVEL, LEVEL | {"level": 5000}], answer=_ANSWERS)
def _second_level(site, answer):
    answer(site, _leaking(site, 3000))
    with site.paging("a"):
        site.blow(1, a=5200)


@pages("Acknowledged at 600 after a peak of 8,000, it is 15,000 at", box={"that box": "a", "the next": "b"})
def _old_peak(site, box):
    _leaking(site, 8000, b=200)
    site.blow(10, a=600)
    site.acknowledge(site.leaks()[0])
    with site.paging(box):
        site.blow(1, **{"a": 600, box: 15_000})


@pages(
    "A box 1.8 km away passes the level during an answer",
    seen={"on the dashboard": True, "by a script": False},
)
def _during_the_dialog(site, seen):
    shown = _leaking(site, b=1800)
    site.blow(1, a=600, b=700)
    with site.paging("b"):
        site.acknowledge(shown, **({"seen": shown.scope} if seen else {}))
    assert _states(site) == {"a": "acknowledged", "b": "unacknowledged"}


@pages("It trebles while the Acknowledge dialog is open")
def _worse_during_the_dialog(site):
    shown = _leaking(site)
    site.blow(1, a=1800)
    with site.paging("a"):
        site.acknowledge(shown, seen=shown.scope)


@pages("A box that had 600 earlier reads 15,000 beside a leak of 8,000 that is", answer=_ANSWERS)
def _old_box_beside_a_new_leak(site, answer):
    _leaking(site, b=400)
    site.blow(20)
    site.blow(3, b=8000)
    answer(site, site.leaks()[0])
    with site.paging("a"):
        site.blow(3, a=15_000, b=8000)


@pages("A leak 1.7 km from a shelved venting, which calls at its own time")
def _leak_beside_a_shelf(site):
    site.shelve(_leaking(site, b=1700), 0.5)
    with site.paging("b"):
        site.blow(2, a=600, b=700)
    assert _states(site) == {"a": "shelved", "b": "unacknowledged"}
    assert site.pages()[-1]["boxes"] == ["b"]
    site.acknowledge(site.leaks()[1])
    with site.paging("a"):
        site.blow(30, a=600, b=700)


@pages("Gas comes back after a shelf that ended in clean air")
def _back_after_a_shelf(site):
    site.shelve(_leaking(site), 0.25)
    with site.quiet():
        site.blow(20)
    with site.paging("a"):
        site.blow(1, a=600)


# Dose and damp air


@pages(
    "20 s at", puffs={"5,000 ppb in every 70 s": (5000, 70), "40,000 ppb in every 6 minutes": (40_000, 360)}
)
def _puffs(site, puffs):
    site.box("a")
    with site.paging("a"):
        site.blow(7, a=lambda minute: np.where(np.round(60 * minute) % puffs[1] < 20, puffs[0], 20))


@pages("A step to 2,900 ppb after hours of damp air, at", names={"a lone box": "a", "all three boxes": "abc"})
def _step_in_damp_air(site, names):
    for i, name in enumerate(names):
        box = site.box(name, 200 * i, quantities=WITH_HUMIDITY)
        site.send(box, {"voc": [20] * 1080, "humidity": 99.9}, {"voc": DAMP}, tick=False)
    with site.paging("a"):
        site.blow(2, DAMP, 99.9, **dict.fromkeys(names, 2900))


@pages("A lone box at 92 % humidity, in", ppb={"2,000 ppb": 2000, "700 ppb": 700})
def _lone_damp_box(site, ppb):
    site.box("a", quantities=WITH_HUMIDITY)
    with site.paging("a"):
        site.blow(1, DAMP, 92, a=ppb)
        site.blow(1, DAMP, 92, a=ppb)


@pages("A slow leak over the fleet, to", air={"620 ppb at 92 %": (620, 92), "2,900 ppb at 99 %": (2900, 99)})
def _slow_leak_in_damp_air(site, air):
    ppb, humidity = air
    for i, name in enumerate("abc"):
        site.box(name, 200 * i, quantities=WITH_HUMIDITY)
    with site.paging("a"):
        site.blow(40, DAMP, humidity, **dict.fromkeys("abc", lambda minute: ppb * minute / 40))
        site.blow(1, DAMP, humidity, **dict.fromkeys("abc", ppb))


# Boxes that cannot alarm

_EXCUSES = {"in maintenance": Flag.MAINTENANCE, "in warm-up": Flag.WARM_UP}


@pages(
    "A box at its rail while it is", flag=_EXCUSES | {"away": Flag.COLOCATED, "set aside": Flag.INVALIDATED}
)
def _rail_through_an_excuse(site, flag):
    site.box("a")
    if flag == Flag.COLOCATED:
        site.store.places.add("a", None, None, site.now - DAY, away=True)
    if flag == Flag.INVALIDATED:
        site.store.overlays.flag("a", site.now - HOUR, site.now + HOUR, reason="Painting", who="t")
    with site.paging("a"):
        site.blow(1, RAIL | flag * (flag in _EXCUSES.values()), a=3000)


@pages("A box away for 90 days")
def _away_for_good(site):
    site.box("a")
    with site.paging("a", "unwatched"):
        site.store.places.add("a", None, None, site.now - 90 * DAY, away=True)
        site.blow(1)


@pages(
    "A box",
    excuse={"in maintenance for a day": (Flag.MAINTENANCE, 24), "in warm-up for 6 h": (Flag.WARM_UP, 6)},
)
def _endless_excuse(site, excuse):
    flag, hours = excuse
    with site.paging("a", "unwatched"):
        site.send(site.box("a", period_s=60), [20] * 60 * hours, flag)


_DEAD = {
    "unflagged NaN": ({"voc": "ppb"}, np.nan),
    "-9999": ({"voc": "ppb"}, -9999),
    "a unit that does not convert": ({"voc": "mV"}, 50),
    "a layout without it": ({"humidity": "%"}, 0),
}


@pages("A sensor sent as", sensor=_DEAD)
def _dead_sensor(site, sensor):
    site.send(site.box("a"), [20] * 720)
    site.box("a", quantities=sensor[0])
    with site.paging("a", "unwatched", "fault"):
        for _ in range(2):
            site.blow(3, a=sensor[1])


@pages("An enrolled box that is never heard")
def _never_heard(site):
    membership.enroll(site.site, site.store, "a", (0, 0), site.site.folder / "a.json", "t")
    with site.paging("a", "silent"):
        site.wait(31)


@pages("A box that falls silent")
def _silent(site):
    site.send(site.box("a"), [20])
    with site.paging("a", "silent"):
        site.wait(31)


# Wrong clocks, backlog, no level, and stations


@pages("A leak at a box whose trusted clock is", ago_ms={"two hours ahead": -2 * HOUR, "a day behind": DAY})
def _wrong_clock(site, ago_ms):
    with site.paging("a"):
        site.send(site.box("a"), [900] * 6, ago_ms=ago_ms)


@pages("Four hours at 30,000 ppb that ended 13 hours ago")
def _late_leak(site):
    with site.paging("a"):
        site.send(site.box("a", period_s=60), [30_000] * 240 + [20] * 780)
    assert site.pages()[0]["end_measured"]


@pages("A three-hour leak that arrives box by box is one incident", hours={"after 2 h": 2, "after 20 h": 20})
def _box_by_box(site, hours):
    for i in (0, 3, 1, 2):
        values = np.full(180 + 60 * hours, 20)
        values[45 * i : 45 * i + 45] = 900
        site.send(site.box(f"b{i}", 200 * i, period_s=60), values)
    assert [len(one.boxes) for one in site.leaks()] == [4]
    assert site.eventually(site.pages)


@pages("30,000 ppb where no level is set", [])
def _no_level(site):
    site.box("a")
    with site.paging("a"):
        site.blow(1, a=30_000)


def _import(site, ppb, ago_ms=0):
    end_ms = site.now - ago_ms
    times = pd.to_datetime(end_ms - end_ms % HOUR - HOUR * np.arange(len(ppb), 0, -1), unit="ms", utc=True)
    import_series(site.store, pd.DataFrame({"time": times, "station": "town", "voc": ppb}), {"voc": "ppb"})
    site.judge()


@pages("An imported station reads 900")
def _station(site):
    with site.paging("town"):
        _import(site, [20.0, 20.0, 900.0])


@pages("A station's feed fills a gap with hours of 9,000")
def _backfill(site):
    _import(site, [20.0] * 5, 30 * HOUR)
    _import(site, [20.0] * 2)
    with site.paging("town"):
        _import(site, [9000.0] * 2, 27 * HOUR)


@pages("An imported station's feed has stopped for three days")
def _stopped_feed(site):
    with site.paging("town", "silent"):
        _import(site, [20.0] * 48, 3 * DAY)


@pages("A box dies in a plume, and the record says that the end is unknown")
def _dies_in_a_plume(site):
    site.acknowledge(_leaking(site))
    with site.paging("a", "silent"):
        site.wait(180)
    site.blow(1)
    (leak,) = site.leaks()
    assert (leak.end_ms - leak.start_ms, leak.end_measured) == (2 * MINUTE, False)


# Quiet


@stays_quiet("An hour just under the level")
def _just_under(site):
    site.box("a")
    with site.quiet():
        site.blow(60, a=lambda minute: 490 + 9 * np.sin(7 * minute))


@stays_quiet("One spike of", ppb={"5,000 ppb": 5000, "30,000 ppb": 30_000, "1e9": 1e9, "-9999": -9999})
def _spike(site, ppb):
    site.box("a")
    with site.quiet():
        site.blow(20, a=lambda minute: np.where(minute == 5, ppb, 20))


@stays_quiet("Span gas", flags={"of 10 ppm": Flag.CALIBRATING, "at the rail": Flag.CALIBRATING | RAIL})
def _span_gas(site, flags):
    site.box("a")
    with site.quiet():
        site.blow(10, flags, a=10_000)
        site.blow(5)


_FOGS = {"as the humidity rises": lambda minute: np.minimum(88 + minute / 4, 99), "in saturated air": 99}


@stays_quiet("Slow fog that lifts four boxes to 520 to 700 ppb", humidity=_FOGS)
def _fog(site, humidity):
    tops = dict(zip("abcd", (520, 580, 640, 700), strict=True))
    for i, name in enumerate(tops):
        site.box(name, 200 * i, quantities=WITH_HUMIDITY)
    lifted = {name: partial(np.interp, xp=[8, 48], fp=[20, top]) for name, top in tops.items()}
    with site.quiet():
        site.blow(70, DAMP, humidity, **lifted)
    assert [(one.priority, len(one.boxes)) for one in site.leaks()] == [("low", 4)]


@stays_quiet("A steady acknowledged leak that swings between its boxes")
def _steady(site):
    swinging = {
        "a": lambda minute: np.where(minute % 20 < 12, 900 + 300 * np.sin(5 * minute), 20),
        "b": lambda minute: np.where(minute % 20 > 9, 800 + 300 * np.sin(3 * minute), 20),
    }
    site.box("a"), site.box("b", 200)
    site.blow(20, **swinging)
    site.acknowledge(site.leaks()[0])
    with site.quiet():
        site.blow(120, **swinging)


@stays_quiet("An acknowledged leak through a link outage, with the newest readings first")
def _link_outage(site):
    site.acknowledge(_leaking(site))
    with site.quiet():
        site.wait(25, tick=False)
        site.send(site.boxes["a"], [600] * 6)
        site.send(site.boxes["a"], [600] * 144, ago_ms=MINUTE)


@stays_quiet("Last quarter's backlog, box by box, which is one past incident")
def _old_backlog(site):
    with site.quiet():
        for i in (0, 3, 1, 2):
            site.send(site.box(f"b{i}", 200 * i), [20], tick=False)
            site.send(
                FakeBox(f"b{i}", period_s=60), [30_000] * 45 + [20] * 10, ago_ms=90 * DAY - 45 * i * MINUTE
            )
    assert [(one.state, len(one.boxes)) for one in site.leaks()] == [("past", 4)]


@stays_quiet("Shelved venting that pauses for 40 minutes, and has finished when its shelf ends")
def _venting(site):
    site.shelve(_leaking(site), 1.5)
    with site.quiet():
        for minutes, ppb in (50, 20), (10, 700), (60, 20):
            site.blow(minutes, a=ppb)
    assert _states(site) == {"a": "closed"}
    assert len(site.leaks()) == 1


@stays_quiet("A working day of maintenance, and the warm-up after it")
def _maintenance(site):
    box = site.box("a", period_s=60)
    with site.quiet():
        site.send(box, [3000] * 500, [Flag.MAINTENANCE] * 480 + [Flag.WARM_UP] * 20)
        site.blow(10)


@stays_quiet("A station's history, and an acknowledged hour that its feed imports again")
def _history(site):
    with site.quiet():
        _import(site, [900.0] * 24 + [20.0] * 48)
    _import(site, [8000.0, 900.0])
    site.acknowledge(site.eventually(site.leaks)[0])
    with site.quiet():
        _import(site, [8000.0, 900.0])
