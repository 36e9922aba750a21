import math

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.pid_figures import Leak, Log
from support.simulated.pid_zero import logged
from vocsense_core.flags import Flag
from vocsense_core.zero import ZeroState, ZeroTracker, corrected_rows

LOG = Log(*logged(8, seed=1, step_s=150))


def follow(tracker, log, flags=0):
    return corrected_rows(tracker, log.time_s, log.ppb, flags, (log.temperature, log.humidity))


def part(log, rows):
    return Log(*(column[rows] for column in log))


def rms(values):
    return np.sqrt(np.mean(values**2))


@pytest.mark.parametrize("size", [1, -1, 0.3])
@pytest.mark.parametrize("step_s", [20, 300, 3600])
@pytest.mark.parametrize("weather", [True, False])
def test_a_zero_of_any_sign_is_learnt_within_its_uncertainty(size, step_s, weather):
    log = Log(*logged(5, seed=2, step_s=step_s))
    log = (log if weather else log.without_weather())._replace(ppb=size * log.ppb)
    values, uncertainties = log.corrected()
    assert rms(values) < 0.5 * rms(log.ppb)
    assert np.mean(np.abs(values) <= uncertainties) > 0.9
    as_read, wider = log.corrected(subtract=False)
    assert (as_read == log.ppb).all() and np.mean(np.abs(as_read) <= wider) > 0.9


@settings(max_examples=15)
@given(st.floats(0.1, 4), st.sampled_from([0.02, 3, 30]), st.sampled_from([200, 500, 20_000]), st.booleans())
def test_a_leak_is_not_learnt_and_clean_air_reads_clean_after_it(day, rise_hours, ppb, weather):
    log, leak = LOG if weather else LOG.without_weather(), Leak(day, rise_hours, 60, ppb)
    assert log.kept(leak) * ppb > ppb - 50
    values, uncertainties = log._replace(ppb=log.ppb + leak.at(log.time_s)).corrected()
    assert (np.abs(values) < uncertainties)[-500:].all()


@pytest.mark.parametrize("ppb", [10, 20, 30, 60])
def test_a_steady_background_is_shown_or_is_within_the_uncertainty(ppb):
    values, uncertainties, _ = corrected_rows(ZeroTracker(1.0), np.arange(0, 2e5, 150), ppb, 0, (20.0, 50.0))
    assert (np.abs(values - ppb) < uncertainties).all()


def test_a_leak_that_grows_for_months_shows_in_the_end_and_is_a_finding():
    time_s = np.arange(0, 100 * 86_400, 1800.0)
    tracker, ppb = ZeroTracker(1.0), 300 * time_s / time_s[-1]
    assert corrected_rows(tracker, time_s, ppb, 0, (20.0, 50.0))[0][-1] > 130
    assert tracker.implausible


@pytest.mark.parametrize(("shift", "implausible"), [(0, False), (-60, False), (-400, True), (400, False)])
def test_a_fall_is_followed_and_a_large_one_is_a_finding(shift, implausible):
    tracker = ZeroTracker(1.0)
    values, *_ = follow(tracker, LOG._replace(ppb=LOG.ppb + shift * (np.arange(len(LOG.ppb)) > 2000)))
    assert values[-200:].mean() == pytest.approx(max(shift, 0), abs=25)
    assert tracker.implausible == implausible


@pytest.mark.parametrize(
    "flag",
    [Flag.CALIBRATING, Flag.FAULT, Flag.WARM_UP, Flag.MAINTENANCE, Flag.STUCK, Flag.POSSIBLY_BLIND],
)
def test_nothing_is_learnt_from_a_flagged_reading(flag):
    log = part(LOG, slice(1000))
    marked = np.arange(1000) // 100 == 5
    low, missing = (log._replace(ppb=np.where(marked, ppb, log.ppb)) for ppb in (-900, np.nan))
    zeros = [follow(ZeroTracker(1.0), one, marked * flag.value)[2] for one in (low, missing)]
    np.testing.assert_array_equal(*zeros)


@settings(max_examples=10)
@given(st.integers(1, 999))
def test_no_value_uses_a_later_row_and_a_stored_state_carries_on(cut):
    log, tracker = part(LOG, slice(1000)), ZeroTracker(1.0)
    whole = follow(ZeroTracker(1.0), log)[0]
    np.testing.assert_array_equal(follow(tracker, part(log, slice(cut)))[0], whole[:cut])
    state = msgspec.msgpack.decode(msgspec.msgpack.encode(tracker.state), type=ZeroState)
    later = follow(ZeroTracker(1.0, state), part(log, slice(cut, None)))[0]
    assert np.abs(later - whole[cut:]).max() < 5  # the open five minutes are not stored


def test_a_weather_sensor_that_fails_and_returns_makes_no_false_plume():
    hours = (LOG.time_s - LOG.time_s[0]) / 3600
    temperature = np.where(
        (hours > 60) & (hours < 100), np.nan, np.where(hours > 170, -9999, LOG.temperature)
    )
    values, uncertainties = LOG._replace(temperature=temperature).corrected()
    assert (values < uncertainties).all() and rms(values) < 0.25 * rms(LOG.ppb)


def test_a_ppm_range_pid_is_the_same_in_its_own_detection_limits():
    large = follow(ZeroTracker(100.0), LOG._replace(ppb=100 * LOG.ppb))[2]
    np.testing.assert_allclose(large, 100 * follow(ZeroTracker(1.0), LOG)[2], atol=1e-6)


@given(st.lists(st.tuples(st.floats(0, 4e9), st.floats(width=32), st.floats(), st.floats()), max_size=30))
def test_any_clock_and_any_numbers_leave_the_zero_finite(rows):
    tracker = ZeroTracker(1.0)
    for time_s, ppb, temperature, humidity in rows:
        assert all(map(math.isfinite, tracker.update(time_s, ppb, 0, temperature, humidity)))
