"""Complaints about a square kilometre in a westerly, with boxes along its east and west fences."""

from dataclasses import replace

import numpy as np
import pytest

from support.simulated import plumes
from support.simulated.plumes import GROUND, START_S
from vocsense_analysis.leaks.complaint import Complaint, Verdict, answer, nearest_site
from vocsense_analysis.leaks.dispersion import Air
from vocsense_analysis.leaks.layout import Layout
from vocsense_analysis.leaks.rises import rises
from vocsense_analysis.leaks.rows import Rows
from vocsense_analysis.sources.series import Wind
from vocsense_core.errors import VocsenseError

MINUTES, AT = 300, 230
EAST, WEST = (1400, 500), (-400, 500)
DENSE = [(x, y) for x in (1000, 0) for y in range(50, 1000, 100)]
WALL = [(1000, y) for y in range(25, 1000, 50)] + DENSE[10:]
CORNERS = [(0, 0), (0, 1000), (1000, 1000), (1000, 0)]
FENCE = [(one.longitude, one.latitude) for one in plumes.spots("", [*CORNERS, (0, 0)])]


def ask(
    place,
    source=None,
    *,
    boxes=DENSE,
    speed=3.0,
    vanes=0,
    down=(),
    fence=FENCE,
    back=None,
    noise=1.5,
    rate=40,
    until=MINUTES,
):
    """`speed` is what the mast says. The wind blows from the east from minute `back` on."""
    random, per_minute = np.random.default_rng(1), plumes.PER_MINUTE
    steps = MINUTES * per_minute
    direction = 270 + 10 * plumes.wander(random, steps, 30)
    direction[(back or MINUTES) * per_minute :] -= 180
    value = 30 + random.normal(0, noise, (MINUTES, len(boxes)))
    if source:
        wind = Wind(np.full(steps, 3.0), direction)
        gas = plumes.puffs(random, wind, np.array(source), np.array(boxes), 150 * per_minute)
        value += rate * gas.reshape(MINUTES, per_minute, -1).mean(axis=1)
    value[120:, list(down)] = np.nan
    wind = Wind(np.full(MINUTES, speed), direction[::per_minute] + vanes)
    air = Air.of(START_S + 60 * np.arange(MINUTES), 60, wind, GROUND.latitude, GROUND.longitude)
    layout = Layout(plumes.spots("box-", boxes), plumes.spots("Tank ", [(500, 500)]) if fence else (), fence)
    found = rises(Rows(value, air, np.full(MINUTES, plumes.UG_M3))[:until])
    return answer(layout, found, complaint_at(place))


def complaint_at(place):
    return Complaint(*map(float, GROUND.to_degrees(place)), START_S + 60 * AT)


@pytest.mark.parametrize("until", [MINUTES, AT], ids=["afterwards", "at once"])
def test_a_smell_in_our_leak_s_plume_is_likely_ours(until):
    found = ask(EAST, (500, 500), until=until)
    assert found.verdict == Verdict.OURS
    assert "Tank 0" in found.reason
    assert found.smell.travel_s == pytest.approx(900 / 3, rel=0.05)
    first = found.smell.seen[0]
    assert (first.upwind, first.on_path, DENSE[first.box][0]) == (False, True, 1000)
    assert all(path[-1, 0] < found.smell.layout.fence[:, 0].min() for path in found.smell.paths)


@pytest.mark.parametrize("vanes", [-15, 15])
def test_vanes_that_are_off_do_not_clear_us(vanes):
    assert ask((2000, 950), (800, 950), boxes=CORNERS, vanes=vanes).verdict != Verdict.OUTSIDE


def test_a_smell_upwind_is_from_outside_although_we_leak():
    found = ask(WEST, (500, 500))
    assert found.verdict == Verdict.OUTSIDE
    assert "had not crossed the site" in found.reason


def test_air_that_left_the_site_before_the_wind_turned_does_not_clear_us():
    assert ask(WEST, boxes=CORNERS, back=AT - 5).verdict == Verdict.UNKNOWN


def test_gas_that_came_in_over_the_upwind_fence_is_from_outside():
    found = ask((2000, 500), (-400, 500), boxes=WALL, noise=0.1, rate=4)
    assert found.verdict == Verdict.OUTSIDE
    assert "beyond the fence" in found.reason
    assert found.smell.seen[0].upwind


def test_quiet_boxes_across_the_path_clear_us_only_if_they_are_about_as_keen_as_a_nose():
    assert "below what they detect" in ask((2000, 500), boxes=WALL).reason
    found = ask((2000, 500), boxes=WALL, noise=0.1)
    assert found.verdict == Verdict.OUTSIDE
    assert "saw too little gas" in found.reason


@pytest.mark.parametrize(
    ("place", "changes", "reason"),
    [
        (WEST, {"speed": 0.2}, "calm"),
        (WEST, {"speed": np.nan}, "wind was not recorded"),
        (EAST, {"boxes": CORNERS}, "No box stood where"),
        ((5500, 500), {"boxes": CORNERS[:2]}, "No box stood where"),
        (EAST, {"down": range(10)}, "had no readings"),
        (EAST, {"down": range(20)}, "had no readings"),
        ((-6000, 500), {}, "more than 5 km"),
        (WEST, {"boxes": CORNERS[:2], "fence": ()}, "no outline"),
    ],
)
def test_doubt_gives_cannot_tell_and_says_why(place, changes, reason):
    found = ask(place, **changes)
    assert found.verdict == Verdict.UNKNOWN
    assert reason in found.reason


def test_the_nearest_site_answers_and_swapped_coordinates_are_refused():
    near, far = (Layout(plumes.spots("box", [(east, 0)])) for east in (0, 9000))
    asked = complaint_at(EAST)
    assert nearest_site([far, near], asked) is near
    with pytest.raises(VocsenseError, match="latitude first"):
        nearest_site([near], replace(asked, latitude=asked.longitude, longitude=asked.latitude))
