from dataclasses import replace

import numpy as np
import pytest

from support.simulated import plumes
from vocsense_analysis.leaks.coverage import coverage, smallest_seen, usual_limits
from vocsense_analysis.leaks.dispersion import Air, dilution
from vocsense_analysis.leaks.layout import Layout, Spot
from vocsense_analysis.leaks.rises import rises
from vocsense_analysis.leaks.rows import Rows
from vocsense_analysis.leaks.tracking import follow
from vocsense_analysis.sources.series import Wind
from vocsense_core.errors import VocsenseError


def test_a_leak_is_seen_only_by_a_working_box_downwind_of_it():
    layout = Layout((Spot("box", 52.0, 4.0),))
    speed, value = np.full(60, 3.0), np.ones((60, 1))
    speed[40], speed[50], value[30] = 0.1, np.nan, np.nan
    air = Air.of(np.arange(60) * 60, 60, Wind(speed, np.full(60, 270.0)), 52, 4)
    west_and_east = np.array([[-200.0, 0], [200, 0]])
    rows, limit = Rows(value, air, np.full(60, 2.0)), np.full((60, 1), 10.0)
    west, east = smallest_seen(layout, rows, limit, layout.points + west_and_east).T
    assert west[20] * dilution(air, west_and_east, 2, 2)[20, 0] == pytest.approx(20)
    assert np.isinf(west[[30, 40, 50]]).all()
    assert np.isinf(east).all()


def fenced(*boxes, equipment=()):
    fence = plumes.spots("", [[0, 0], [0, 1000], [1000, 1000], [1000, 0], [0, 0]])
    return Layout(plumes.spots("box", boxes), equipment, [(one.longitude, one.latitude) for one in fence])


def westerly(hours=30):
    random = np.random.default_rng(0)
    wind = Wind(np.full(60 * hours, 3.0), 270 + 12 * plumes.wander(random, 60 * hours, 5))
    return Air.of(plumes.START_S + 60 * np.arange(60 * hours), 60, wind, 51.9, 4.3)


def test_in_a_prevailing_wind_only_what_lies_upwind_of_a_box_is_covered_and_another_box_goes_downwind():
    tanks = plumes.spots("tank", [[700, 850], [100, 850], [700, 150]])
    layout = fenced([1000, 850], [0, 150], equipment=(*tanks, tanks[0]._replace(height=30.0)))
    found = coverage(layout, westerly(), np.array([40.0, 40.0]), 6)
    near, far, beside, high = found.smallest.equipment
    assert near < far < np.inf == beside
    assert high > 1.5 * near
    assert np.isfinite(found.with_another.equipment[2])
    assert found.another[0] > layout.metres(tanks)[2, 0]
    assert found.with_another.blind < found.smallest.blind - 0.2


def test_the_rate_follows_the_box_s_own_limit_and_a_box_without_one_covers_nothing():
    layout = fenced([1000, 850], [1000, 150], equipment=plumes.spots("tank", [[700, 850], [700, 150]]))
    both, one = (coverage(layout, westerly(), np.array(limits), 6) for limits in ([40, 40], [120, np.nan]))
    assert one.smallest.equipment == pytest.approx([3 * both.smallest.equipment[0], np.inf])


def test_hours_without_wind_are_no_history_but_calm_ones_are_hours_in_which_nothing_is_found():
    layout, air = fenced([1000, 500]), westerly(48)

    def with_speed(speed):
        wind = Wind(np.where(np.arange(48 * 60) < 30 * 60, speed, 3), air.wind.direction)
        return Air.of(air.time_s, 60, wind, 51.9, 4.3)

    with pytest.raises(VocsenseError, match="too little wind history: 18 hours"):
        coverage(layout, with_speed(np.nan), np.array([40.0]), 6)
    assert coverage(layout, with_speed(0.1), np.array([40.0]), 6).smallest.blind == 1


def test_the_estimator_finds_a_leak_above_the_stated_rate_and_misses_one_well_below():
    boxes = plumes.layout(np.random.default_rng(1))
    trace = plumes.Leak(np.array([500.0, 500]), 1e-6, 24)
    site = plumes.site(1, 30, leaks=[trace], points=boxes)
    rows, layout = site.rows, replace(site.layout, equipment=plumes.spots("tank", [trace.place]))
    (rate,) = coverage(layout, rows.air, usual_limits(rises(rows)), 6).smallest.equipment

    def leaks(times):
        gas = times * rate / trace.rate * site.elsewhere[0]
        return list(follow(layout, rises(replace(rows, value=rows.value + gas)), since_s=trace.start_s))

    assert leaks(3)
    assert not leaks(0.03)
