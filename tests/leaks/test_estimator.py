from dataclasses import replace
from datetime import UTC
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from support import leak_trials
from support.simulated import plumes
from vocsense_analysis.leaks import dispersion
from vocsense_analysis.leaks.estimate import Estimate, Place, Range, sentence
from vocsense_analysis.leaks.layout import Layout, Spot, on_circle
from vocsense_analysis.leaks.rises import rises
from vocsense_analysis.leaks.rows import site_wind, ug_m3_per_unit
from vocsense_analysis.leaks.tracking import follow
from vocsense_analysis.sources.series import Wind

MINUTES = 8 * 60
TIMES = plumes.START_S + 60 * np.arange(MINUTES)
RING = 500 + 450 * on_circle(np.arange(0, 360, 30.0))
WEST, EAST = plumes.Leak(np.array([300.0, 550]), 40, 2), plumes.Leak(np.array([700.0, 250]), 40, 4)


@cache
def gas(east, north, start_h, end_h):
    """ppb for 1 kg/h in a wind that swings about the west, and that wind by the minute."""
    random, steps = np.random.default_rng(3), np.arange(MINUTES * plumes.PER_MINUTE)
    wind = Wind(
        np.full(len(steps), 3.0), 270 + 45 * np.sin(steps / 45) + 8 * plumes.wander(random, len(steps), 8)
    )
    first, last = (hours and round(hours * 60) * plumes.PER_MINUTE for hours in (start_h, end_h))
    ppb = plumes.puffs(random, wind, np.array([east, north]), RING, first, last)
    return ppb.reshape(MINUTES, -1, len(RING)).mean(axis=1), wind.direction.reshape(MINUTES, -1).mean(axis=1)


def site(*leaks, speed=3.0):
    layout = Layout(plumes.spots("b", RING))
    ppb = np.random.default_rng(0).normal(20, 1, (MINUTES, len(RING)))
    ppb += sum(one.rate * gas(*one.place, one.start_h, one.end_h)[0] for one in leaks)
    direction = gas(*WEST.place, WEST.start_h, None)[1][:, None] + np.zeros(3)
    tables = (
        pd.DataFrame(t, TIMES, layout.names[: t.shape[1]]) for t in (ppb, 0 * direction + speed, direction)
    )
    return plumes.Site(layout, *tables, list(leaks), np.empty(0))


def found(site):
    return leak_trials.latest(leak_trials.estimates(site))


def assert_placed(site, leak, estimate):
    outcome = leak_trials.outcome(site, leak, [estimate])
    assert outcome.held and outcome.radius < 150 and outcome.rate_held and not outcome.outside


@pytest.mark.parametrize("speed", [0.8, 6])
@pytest.mark.parametrize("metres", [30, 700])
def test_the_plume_carries_all_that_is_released(speed, metres):
    air = dispersion.Air.of(TIMES, 60, Wind(np.full(MINUTES, speed), np.full(MINUTES, 359.0)), 52, 4)[-1:]
    bearings, heights = np.arange(-90, 90, 0.5), np.arange(0.125, 600, 0.25)
    offsets = np.repeat(metres * on_circle(bearings), len(heights), axis=0)
    ug_m3 = dispersion.dilution(air, offsets, 3, np.tile(heights, len(bearings)))
    kg_h = ug_m3.sum() * np.radians(0.5) * metres * 0.25 * speed * 3600 / 1e9
    assert kg_h == pytest.approx(1, rel=0.02)


def test_the_air_is_followed_back_through_a_turn_of_the_wind():
    direction = np.where(np.arange(MINUTES) < 100, 270.0, 0)
    paths = dispersion.Air.of(TIMES, 60, Wind(np.full(MINUTES, 2.0), direction), 52, 4).paths
    metres, north = dispersion.DISTANCES[11], 2 * 150
    assert paths.bearing[102, 0] == pytest.approx(0, abs=0.1)
    assert paths.bearing[102, 11] == pytest.approx(-np.degrees(np.arctan2(metres - north, north)), abs=1)


def test_a_rate_is_in_the_quantity_s_own_gas_and_air():
    assert ug_m3_per_unit("methane", "ppm", 0, 840) == pytest.approx(16.04e3 * 84 / 8.3145 / 273.15, rel=1e-3)
    assert ug_m3_per_unit("voc", "ppb as benzene") == pytest.approx(78.11 / 24.055, rel=1e-3)
    assert ug_m3_per_unit("voc", "mg/m³", 0, 840) == 1000


def test_a_leak_is_found_placed_weighed_and_seen_to_end():
    leak = replace(WEST, end_h=5)
    (first, *_, last) = issued = leak_trials.estimates(ours := site(leak))
    assert {one.leak for one in issued} == {1} and first.issued_s - leak.start_s <= 20 * 60
    assert_placed(ours, leak, last)
    assert last.end_measured and (last.end_s - last.start_s) / 3600 == pytest.approx(3, abs=0.3)
    assert last.mass.lower90 < 120 < last.mass.upper90
    assert last.place.radius < first.place.radius


def test_the_listed_equipment_is_named():
    ours = site(WEST)
    tanks = plumes.spots("Tank ", np.array([[300, 300], WEST.place, [550, 600]]))
    (leak,) = found(replace(ours, layout=replace(ours.layout, equipment=tanks)))
    assert leak.equipment[0] == "Tank 1" and leak.equipment[1] > 0.8


def test_two_leaks_at_once_are_two():
    ours = site(WEST, EAST)
    for leak, estimate in zip(ours.leaks, found(ours), strict=True):
        assert_placed(ours, leak, estimate)


def test_a_source_outside_the_fence_is_said_to_be():
    (leak,) = found(site(plumes.Leak(np.array([-600.0, 600]), 200, 2)))
    assert leak.is_outside and "from outside the fence, west of" in sentence(leak, UTC)


def test_boxes_that_drop_out_and_a_stuck_vane_do_no_harm():
    ours = site(WEST)
    ours.values.iloc[200:, 3] = ours.values.iloc[150:260, 2] = np.nan
    ours.directions.iloc[:, 0] = 10.0
    (leak,) = found(ours)
    assert_placed(ours, WEST, leak)
    assert leak.end_s is None


def test_vanes_that_are_all_off_are_found_out():
    ours = site(WEST)
    ours.directions -= 16
    (leak,) = found(ours)
    assert_placed(ours, WEST, leak)
    assert leak.plume.turn == pytest.approx(16, abs=4)


def test_boxes_that_fall_silent_give_no_measured_end():
    ours = site(WEST)
    ours.values.iloc[180:] = np.nan
    later = pd.RangeIndex(TIMES[0], TIMES[0] + 10 * 3600, 60)
    (leak,) = found(replace(ours, values=ours.values.reindex(later)))
    assert leak.end_s <= TIMES[180] and not leak.end_measured


@pytest.mark.parametrize(("speed", "why"), [(0.2, "in a calm"), (np.nan, "without a wind sensor")])
def test_without_wind_a_leak_is_found_and_not_placed(speed, why):
    (leak,) = found(site(WEST, speed=speed))
    assert (leak.place, leak.rate) == (None, None) and why in leak.doubt


def test_a_leak_that_grows_is_not_hidden_by_its_mean():
    before, after = (found(site(WEST, *more))[0] for more in ([], [replace(WEST, rate=400, start_h=7.2)]))
    assert after.rate.best > 4 * before.rate.best and after.mass.best < 3.5 * before.mass.best


def test_a_steady_leak_does_not_become_the_baseline():
    ours = site()
    ours.values.iloc[120:, 0] += 900
    (leak,) = found(ours)
    assert leak.end_s is None and leak.seen_s > TIMES[-40] and leak.issued_s > TIMES[-40]


def test_sensors_that_read_nothing_in_clean_air_find_a_leak():
    ours = site(WEST)
    (leak,) = found(replace(ours, values=(ours.values - 30).clip(lower=0).round()))
    assert_placed(ours, WEST, leak)
    assert leak.start_s - WEST.start_s < 20 * 60 and leak.end_s is None


def test_vehicles_a_zero_s_ramp_and_fog_are_no_leak():
    ours, minutes = site(), np.arange(MINUTES)
    for minute in (100, 115):
        ours.values.iloc[minute : minute + 3, 0] += [3000, 1500, 400]
    ours.values.iloc[:, 1] += np.clip(minutes - 150, 0, 120) / 2
    ours.values += np.outer(np.exp(-(((minutes - 340) / 60) ** 4)), np.linspace(100, 200, len(RING)))
    assert found(ours) == []


def test_minute_by_minute_gives_what_the_whole_record_does():
    ours, known, issued = site(WEST), {}, []
    rows = ours.rows[:150]
    for end in range(115, 151):
        for estimate in follow(ours.layout, rises(rows[:end]), list(known.values()), TIMES[end - 1]):
            known[estimate.leak] = estimate
            issued.append(estimate)
    assert issued and issued == list(follow(ours.layout, rises(rows)))


def test_the_site_s_wind_is_the_median_through_north():
    wind = site_wind(np.array([[2.0, 3, 40, np.nan]]), np.array([[350.0, 10, 0, np.nan]]))
    assert (wind.speed[0], wind.direction[0]) == (3, 0)


def test_boxes_far_apart_are_sites_of_their_own():
    boxes = plumes.spots("b", np.array([[0, 0], [9000, 0], [300, 0]]))
    near, far = Layout.apart(boxes, [Spot("Pump", *boxes[1][1:3]), Spot("Lost", 0, 0)])
    assert (near.names, near.equipment, [one.name for one in far.equipment]) == (["b0", "b2"], (), ["Pump"])


def test_the_sentence_is_in_the_site_s_time():
    start_s = plumes.START_S + 600
    place = Place(0, 0, 5, [], 0, [("Tank 3", 0.9)])
    facts = {"leak": 1, "start_s": start_s, "seen_s": start_s, "boxes": ["north"], "peak": 1, "bearing": 180}
    leak = Estimate(issued_s=start_s + 60, place=place, rate=Range(4.04, 2, 8), **facts)
    zone = ZoneInfo("Europe/Amsterdam")
    assert sentence(leak, zone) == "Tank 3 has been leaking about 4 kg/h since 02:10."
    unsure = replace(leak, place=replace(place, equipment=[("Tank 3", 0.3)]), end_s=start_s + 86_400)
    assert sentence(replace(unsure, issued_s=unsure.end_s), zone, "benzene") == (
        "Something south of north leaked about 4 kg/h as benzene from 02:10 on 16 Jun to at least 02:10 "
        "on 17 Jun."
    )
