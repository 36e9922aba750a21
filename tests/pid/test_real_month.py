import numpy as np
import pytest

from support import ivey
from support.pid_figures import LEAKS, detections, month, score
from vocsense_core.flags import Flag
from vocsense_core.records import Health
from vocsense_edge.measuring.quality import (
    BlindnessDetector,
    StuckDetector,
    VariabilityHistory,
    longest_rest_s,
)

PLUMES = [np.datetime64(time, "s").astype(int) for time in ("2021-02-23T14:02", "2021-03-03T02:47")]


@pytest.fixture(scope="module")
def log(data):
    return month(data)


def test_it_reads_as_the_chromatograph_does_within_its_uncertainty(data, log):
    before, after = (score(data, log.time_s, *log.corrected(subtract)) for subtract in (False, True))
    assert after.rmse < 0.45 * before.rmse
    assert all(one.coverage >= 0.9 and one.uncertainty <= 3 * one.rmse for one in (before, after))


@pytest.mark.parametrize("name", LEAKS)
def test_an_added_leak_stays(log, name):
    assert log.kept(LEAKS[name]) >= 0.8


@pytest.mark.parametrize("subtract", [False, True])
def test_little_of_it_is_an_event_and_its_two_plumes_are_the_largest(log, subtract):
    share, events = detections(log.time_s, log.corrected(subtract)[0])
    assert share < 0.1
    largest = sorted(sorted(events, key=lambda event: event.peak)[-2:], key=lambda event: event.start_s)
    assert all(one.start_s <= time_s < one.end_s for one, time_s in zip(largest, PLUMES, strict=True))


@pytest.mark.parametrize("step_mv", [0.0625, 0.125, 1.0, 2.0])
def test_it_is_neither_stuck_nor_blind_on_a_converter_s_steps(log, step_mv):
    resting_s = longest_rest_s(step_mv / 0.03)
    stuck = StuckDetector(1800, noiseless_limit_s=resting_s)
    blindness = BlindnessDetector(60, VariabilityHistory(), resting_s)
    for mv in (np.round(0.03 * log.ppb / step_mv) * step_mv).tolist():
        blindness.update(mv)
        assert not (stuck.update(mv, mv, 60) or blindness.blind)


def test_two_days_through_the_drivers_give_the_plume_and_no_health_flag(data):
    records = ivey.Month(data, noise_mv=0.0).play(period_s=30, first_day=16, days=2)
    time_s, values, flags = records.series("voc")
    assert abs(time_s[values.argmax()] - PLUMES[0]) < 180 and values.max() > 800
    assert abs(np.median(values)) < 3 and set(flags) <= {0, Flag.NEAR_CONDENSATION}
    assert not any(health.failing for health in records.of(Health))
