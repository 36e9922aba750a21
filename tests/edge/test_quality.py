import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vocsense_edge.measuring.quality import (
    BlindnessDetector,
    SpikeDetector,
    StuckDetector,
    VariabilityHistory,
    peak_of,
)

HOUR = 360


def hours_until_blind(means):
    blindness = BlindnessDetector(10, VariabilityHistory())
    for count, mean in enumerate(means, 1):
        blindness.update(mean)
        if blindness.blind:
            return count / HOUR
    return None


def air(chance, hours, mv):
    """Wander that keeps its memory for some minutes."""
    steps = chance.normal(size=hours * HOUR + 99)
    kernel = np.exp(-np.arange(100) / 20)
    return 150 + mv * np.convolve(steps, kernel / np.linalg.norm(kernel), "valid")


@pytest.mark.parametrize("noise_mv", [0.0, 0.01, 0.1, 0.4])
@pytest.mark.parametrize("hours_alive", [0, 48])
def test_a_dead_lamp_is_found_through_noise_glitches_and_drift_with_temperature(noise_mv, hours_alive):
    chance = np.random.default_rng(1)
    hours = np.arange(24 * HOUR) / HOUR
    dead = 60 + 2 * np.sin(hours * np.pi / 12) + chance.normal(0, noise_mv, len(hours))
    dead[::1000] += 30
    alive = air(chance, hours_alive, 1.5) if hours_alive else []
    assert hours_alive < hours_until_blind([*alive, *dead]) < hours_alive + 24


def test_calm_nights_and_a_calm_spell_after_stormy_days_are_not_blindness():
    chance = np.random.default_rng(2)
    days = [part for _ in range(5) for part in (air(chance, 16, 30), air(chance, 8, 0.5))]
    assert hours_until_blind(np.concatenate([*days, air(chance, 72, 0.4)])) is None
    assert hours_until_blind(np.concatenate([air(chance, 30, 30), air(chance, 72, 0.05)])) is None


def test_a_dead_lamp_whose_electronics_wander_is_found_against_its_own_past():
    chance = np.random.default_rng(3)
    assert 72 < hours_until_blind(np.concatenate([air(chance, 72, 1.5), air(chance, 24, 0.1) - 90])) < 96


@given(st.floats(1, 3000), st.floats(0.05, 10), st.floats(0.1, 8), st.integers(1, 900))
def test_no_plume_that_a_sensor_could_follow_is_a_spike_or_loses_its_peak(height, length_s, lag_s, cut):
    times = np.arange(2000) / 100 - 5
    rise = 1 - np.exp(-times.clip(0, length_s) / lag_s)
    plume = 60 + height * rise * np.exp(-(times - length_s).clip(0) / lag_s)
    spikes = SpikeDetector(2.0)
    results = [spikes.update(part) for part in np.split(plume, [cut])]
    assert max(peak_of(smooth, int(100 * 2.3 * lag_s / 20)) for _, smooth in results) == pytest.approx(
        plume.max(), rel=0.1
    )
    assert not any(spiked for spiked, _ in results)


def test_a_spike_at_the_edge_of_a_period_is_found():
    spikes = SpikeDetector(2.0)
    results = [spikes.update(np.array([60, 60, 60, last])) for last in (500.0, 60.0)]
    assert [(spiked, smooth.max()) for spiked, smooth in results] == [(False, 60), (True, 60)]


def test_stuck_needs_one_value_throughout_and_spares_resting_values():
    stuck, calm = StuckDetector(30), StuckDetector(30, resting=(0.0,))
    ranges = [(5, 5)] * 5 + [(5, 6), (6, 6)]
    assert [stuck.update(*pair, 10) for pair in ranges] == [False] * 3 + [True] * 2 + [False] * 2
    assert not any(calm.update(0.0, 0.0, 10) for _ in range(9))


@pytest.mark.parametrize(("noise", "periods"), [(1, 3), (0, 30)])
def test_a_signal_without_noise_may_rest_for_longer(noise, periods):
    stuck = StuckDetector(30, noiseless_limit_s=300)
    assert not any(stuck.update(code, code + noise, 10) for code in range(20))
    assert [stuck.update(50, 50, 10) for _ in range(40)].index(True) == periods
