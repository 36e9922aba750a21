import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import leak_trials
from support.simulated import plumes
from vocsense_analysis.sources.baseline import correct, events
from vocsense_analysis.sources.neighbours import compare, nearest
from vocsense_analysis.sources.polar import polar
from vocsense_analysis.sources.series import Wind, from_minutes, mean_wind
from vocsense_analysis.table_options import TableOptions
from vocsense_analysis.tables import read_series

MINUTES = np.arange(5 * 1440)


def days(extra=0.0, direction=0.0):
    """A zero that swings by 5 ppb each day, with 2 ppb of noise."""
    values = 50 + 5 * np.sin(2 * np.pi * MINUTES / 1440) + np.random.default_rng(1).normal(0, 2, len(MINUTES))
    return from_minutes(
        60 * MINUTES, values + extra, Wind(np.full(len(MINUTES), 3.0), direction + 0.0 * MINUTES)
    )


def test_clean_air_has_no_events_and_the_limit_is_three_deviations():
    clean = correct(days()).since(2 * 86_400)
    assert not events(clean)
    assert clean.limit[-1] == pytest.approx(3 * 2 * 0.916, rel=0.08)  # the median deviation of five samples


@settings(max_examples=20)
@given(st.integers(1, 100), st.sampled_from([1, 240]), st.sampled_from([100, 5000]))
def test_a_leak_of_twelve_hours_never_becomes_the_baseline(hour, ramp_minutes, size):
    since = MINUTES - 60 * hour
    leak = size * np.clip(since / ramp_minutes, 0, 1) * (since < 720)
    corrected = correct(days(leak))
    assert corrected.baseline.max() < (57 if hour >= 36 else 85)
    longest = max(events(corrected), key=lambda event: event.end_s - event.start_s)
    assert longest.end_s == 3600 * (hour + 12) and longest.end_s - longest.start_s >= 11.5 * 3600


@settings(max_examples=15)
@given(st.integers(0, 1439))
def test_no_row_depends_on_a_later_one(rows):
    whole = days(300 * (MINUTES % 900 < 200))
    early, late = correct(whole[np.arange(rows)]), correct(whole)
    np.testing.assert_array_equal(early.baseline, late.baseline[:rows])
    np.testing.assert_array_equal(early.limit, late.limit[:rows])


def test_wind_is_averaged_through_north():
    mean = mean_wind(np.zeros(3, int), 1, Wind(np.array([2.0, 2, np.nan]), np.array([350.0, 20, 180])))
    assert (mean.speed[0], mean.direction[0]) == (2, pytest.approx(5))


def test_the_polar_table_points_upwind():
    direction = MINUTES // 5 * 37.0 % 360
    plot = polar(correct(days(200 * (np.abs(direction - 225) < 11), direction)))
    assert plot.strongest == 225 and sum(cell.rows for cell in plot.cells) == 1440
    (cell,) = [cell for cell in plot.cells if cell.detected > 0.5]
    assert (cell.direction, cell.speed_from, cell.median) == (225, 2, pytest.approx(200, abs=5))
    assert polar(correct(days(0, direction))).strongest is None


def test_the_epa_spod_day(data):
    frame = read_series(data / "as-published/spod-pid.csv", TableOptions(day_first=False, zone="UTC")).frame
    minutes, groups = np.unique(frame["time"].astype("int64") // 10**9, return_inverse=True)
    wind = mean_wind(groups, len(minutes), Wind(*frame[["wind_speed", "wind_direction"]].to_numpy().T))
    corrected = correct(from_minutes(minutes, frame.groupby("time")["pid_mv"].mean().to_numpy(), wind))
    assert 130 < corrected.baseline.min() < corrected.baseline.max() < 165
    first, second = sorted(events(corrected), key=lambda event: -event.peak)[:2]
    at = lambda clock: np.datetime64(f"2023-06-07T{clock}", "s").astype(int)  # noqa: E731
    assert first.start_s <= at("15:18") < at("15:45") <= first.end_s
    assert second.start_s <= at("20:12") < second.end_s
    assert polar(corrected).calm > 0.7


def findings(means, places, direction):
    found = {
        box: compare(means[:, box], means[:, others], direction) for box, others in enumerate(nearest(places))
    }
    return {box: finding for box, finding in found.items() if finding}


@pytest.mark.parametrize("seed", range(4))
def test_only_the_box_that_lost_sensitivity_is_named(seed):
    found = findings(*plumes.weeks(seed))
    assert {box: (f.kind, f.size) for box, f in found.items()} == {
        0: ("sensitivity", pytest.approx(0.7, abs=0.1))
    }
    assert not findings(*plumes.weeks(seed, loss=0))


def test_a_shifted_zero_and_a_dead_sensor_are_named_despite_gaps():
    means, places, direction = plumes.weeks(5, loss=0)
    means[-300:, 4] -= 90
    means[-300:, 7] = 3 + np.random.default_rng(0).normal(0, 0.5, 300)
    means[np.random.default_rng(1).random(means.shape) < 0.1] = np.nan
    means[:, 9] = np.nan
    found = findings(means, places, direction)
    assert {box: finding.kind for box, finding in found.items()} == {4: "zero", 7: "missed"}
    assert found[4].size == pytest.approx(-90, abs=8)


def test_boxes_on_one_pole_are_not_their_own_neighbours():
    assert [sorted(row) for row in nearest(np.zeros((3, 2)))] == [[1, 2], [0, 2], [0, 1]]


def test_sound_pids_are_not_blamed_for_their_zeros():
    assert leak_trials.drift(0) == (None, set())
