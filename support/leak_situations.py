"""Situations with leaks, as in `situations`: a ring of boxes, and a mast in a swinging wind."""

import numpy as np

from support.fake_box import MINUTE
from support.situations import DAMP, PAGING, QUIET, WITH_HUMIDITY, pages, stays_quiet
from vocsense_core.flags import Flag
from vocsense_gateway.leaks import queries

__all__ = ["PAGING", "QUIET", "Ring"]

WIND = {"wind_speed": "m/s", "wind_direction": "degrees"}
TANK, PUMP = (0, 130), (0, -130)  # metres east and north
SMALL, LARGE = 6, 40  # kg/h: under the level of 500 ppb at every box, and over it
_SPEED = 3.0
_PPB = 1e9 / 3600 / 2.33  # times m³/s, in 1 kg/h of isobutylene


class Ring:
    """It starts with an hour of clean air. The plume is a plain Gaussian, with no travel time."""

    def __init__(self, site, boxes=10, radius_m=250, period_s=60):
        angles = np.arange(boxes) * 2 * np.pi / boxes
        self.site, self.points = site, radius_m * np.c_[np.sin(angles), np.cos(angles)]
        self.boxes = [
            site.box(f"b{i}", *point, quantities=WITH_HUMIDITY, period_s=period_s)
            for i, point in enumerate(self.points)
        ]
        self.mast = site.box("mast", quantities=WIND, period_s=60)
        self.unsent, self._random = [], np.random.default_rng(0)
        self.blow(60)

    def blow(self, minutes, leaks=(), step=25, held=(), more=0, flags=0, humidity=50, wind_from=270):
        """`leaks` are places with their rates. `held` boxes keep their readings until `send` is next called.

        `more`, in ppb, and `flags` have minutes down and boxes across. Boxes send every `step` minutes, and
        at 30 or more a daemon may find them silent.
        """
        site, shape = self.site, (minutes, len(self.boxes))
        at = site.now // MINUTE + np.arange(minutes)
        direction = wind_from + 30 * np.sin(at / 2.7) + 12 * np.sin(at / 0.8)
        voc = 20 + self._random.normal(0, 1.5, shape) + more
        voc += sum(rate * self._plume(place, direction) for place, rate in dict(leaks).items())
        flags, humidity = np.broadcast_to(flags, shape), np.broadcast_to(humidity, minutes)
        for first in range(0, minutes, step):
            rows = slice(first, first + step)
            wind = {"wind_speed": _SPEED, "wind_direction": direction[rows]}
            self.unsent.append((self.mast, self.mast.readings(site.now, wind)))
            for i, box in enumerate(self.boxes):
                each = box.layout.period_ms // MINUTE
                air = {"voc": voc[rows, i].reshape(-1, each).mean(axis=1), "humidity": humidity[rows][::each]}
                self.unsent.append((box, box.readings(site.now, air, {"voc": flags[rows, i][::each]})))
            site.wait(len(direction[rows]), tick=False)
            self.send(held)

    def send(self, held=()):
        due = [(box, readings) for box, readings in self.unsent if box.name not in held]
        self.unsent = [(box, readings) for box, readings in self.unsent if box.name in held]
        self.site.publish([message for box, readings in due for message in box.messages(readings)])
        self.site.judge()

    def _plume(self, place, direction):
        east, north = (self.points - place).T
        metres, bearing = np.hypot(east, north), np.degrees(np.arctan2(east, north))
        astray = np.radians((bearing - direction[:, None]) % 360 - 180)
        wide, deep = 0.2 * metres, 0.08 * metres
        return _PPB / (np.pi * _SPEED * wide * deep) * np.exp(-0.5 * (astray / 0.2) ** 2)


def _found(site, count=1):
    assert site.eventually(lambda: len([one for one in site.leaks() if one.leak]) >= count)
    assert len(site.leaks()) == count
    return site.leaks()[-1]


def _leaking(site, rate=SMALL, minutes=30):
    ring = Ring(site)
    ring.blow(minutes, {TANK: rate}, step=15)
    return ring, _found(site)


def _opened(site):
    return [
        page["incident"] for page in site.pages() if page["event"] == "opened" and page["kind"] != "silent"
    ]


@pages("A leak below every level, whose page has its sentence")
def _below_every_level(site):
    _, incident = _leaking(site)
    page = site.eventually(site.pages)[0]
    assert (page["kind"], page["priority"], incident.level) == ("leak", "medium", None)
    assert "has been leaking" in incident.leak.sentence and page["sentence"]


@pages(
    "A leak that grows past the level, in one incident, after it was",
    answer={"acknowledged": 0, "shelved": 2},
)
def _grows_past_the_level(site, answer):
    ring, incident = _leaking(site)
    site.shelve(incident, answer) if answer else site.acknowledge(incident)
    with site.paging("b2"):
        ring.blow(20, {TANK: LARGE})
    assert (_found(site).priority, _opened(site)) == ("high", [incident.id])


@pages("A level is passed before its leak is found, and an update has the sentence")
def _level_first(site):
    ring = Ring(site)
    ring.blow(3, {TANK: 10 * LARGE})
    assert not site.eventually(site.pages)[0]["sentence"]
    ring.blow(30, {TANK: 10 * LARGE}, step=15)
    assert _opened(site) == [_found(site).id]
    assert site.eventually(lambda: "kg/h" in site.told()[-1]["sentence"])


@pages("An acknowledged leak below every level grows fivefold")
def _fivefold(site):
    ring, incident = _leaking(site, 2)
    site.acknowledge(incident)
    with site.paging("b2", "leak"):
        ring.blow(45, {TANK: 10}, step=15)
    assert _opened(site) == [_found(site).id]


@pages("A second leak starts beside one that is acknowledged, and is another incident")
def _second_leak(site):
    ring, incident = _leaking(site, minutes=60)
    site.acknowledge(incident)
    ring.blow(60, {TANK: SMALL, PUMP: SMALL}, step=30)
    second = _found(site, 2)
    assert (site.leaks()[0].state, second.state) == ("acknowledged", "unacknowledged")
    assert site.leaks()[0].leak.place.latitude > 0 > second.leak.place.latitude


@pages("A leak at boxes that send", minutes={"every 5 minutes": 5, "three hours late": 180})
def _late_minutes(site, minutes):
    ring = Ring(site)
    downwind = [box.name for box in ring.boxes[:6]]
    for _ in range(max(30 // minutes, 1)):
        ring.blow(minutes, {TANK: SMALL}, held=downwind)
        ring.send()
    ring.blow(1, {TANK: SMALL}, held=downwind)
    incident = _found(site)
    assert incident.start_ms < site.now - 0.8 * max(minutes, 30) * MINUTE
    assert site.eventually(lambda: _opened(site)) == [incident.id]


@pages("A leak at boxes that take a reading every 5 minutes")
def _long_readings(site):
    ring = Ring(site, period_s=300)
    ring.blow(120)
    ring.blow(60, {TANK: SMALL}, step=30)
    assert _found(site).leak.place and site.eventually(site.pages)


@stays_quiet("An acknowledged leak goes on for two hours, and then stops")
def _steady_leak(site):
    ring, incident = _leaking(site, minutes=60)
    site.acknowledge(incident)
    with site.quiet():
        ring.blow(120, {TANK: SMALL})
        ring.blow(120)
    assert _found(site).end_measured and site.leaks()[0].state == "closed"
    assert site.events().count("updated") <= 3


@stays_quiet("The wind takes an acknowledged leak away from its boxes, and back")
def _turning_wind(site):
    ring, incident = _leaking(site, LARGE, 60)
    site.acknowledge(incident)
    with site.quiet():
        ring.blow(25, {TANK: LARGE}, wind_from=20)
        ring.blow(30, {TANK: LARGE})


def _no_leak(site):
    assert not queries.during(site.store, 0, site.now)


@stays_quiet("In a wind, no leak is opened by", cause={"span gas": Flag.CALIBRATING, "one spike": 0})
def _span_gas_or_spike(site, cause):
    ring, there = Ring(site), np.zeros((40, 10), int)
    there[5 : 20 if cause else 6, 2] = 1
    with site.quiet():
        ring.blow(40, more=there * (10_000 if cause else 450), flags=there * int(cause))
    _no_leak(site)


@stays_quiet(
    "No leak is opened by fog that lifts each box by its own share, to", ppb={"150 ppb": 150, "450": 450}
)
def _fog_over_the_fleet(site, ppb):
    ring, minute = Ring(site), np.arange(240)
    # It takes ten minutes to cross the site, and lifts after two hours.
    late = minute[:, None] - (ring.points[:, 0] + 250) / 50
    depth = np.interp(late, [10, 50, 130, 170], [0, 1, 1, 0])
    shares = np.random.default_rng(1).uniform(0.5, 1, 10)
    humidity = np.interp(minute, [0, 50, 140, 190], [88, 99, 99, 85])
    with site.quiet():
        ring.blow(240, more=ppb * shares * depth, flags=DAMP * (humidity[:, None] > 90), humidity=humidity)
    _no_leak(site)


@pages("A leak below every level on a damp night")
def _leak_in_damp_air(site):
    ring = Ring(site)
    ring.blow(30, more=np.arange(30)[:, None], flags=DAMP, humidity=95)
    ring.blow(30, {TANK: SMALL}, more=30, flags=DAMP, humidity=95)
    assert _found(site).priority == "medium" and site.eventually(site.pages)
