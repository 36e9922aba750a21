import msgspec
import numpy as np
import pytest

from support.calibration import TRAINING_HOURS, model, rows_of, two_months
from support.simulated.colocation import colocation
from vocsense_analysis.drift import DriftTracker
from vocsense_analysis.metrics import rmse
from vocsense_core.errors import VocsenseError

LATER = slice(TRAINING_HOURS + 96, None)


@pytest.fixture(scope="module")
def aged():
    """After training, the sensor loses a third of its span and its zero moves."""
    times, columns = rows_of(two_months()[0])
    columns["no2"] = np.where(np.arange(1440) < TRAINING_HOURS, columns["no2"], 0.67 * columns["no2"] - 2)
    return times, columns, two_months()[1].frame["no2"].to_numpy()


def tracked(times, columns, truth, reference_times=None, interval_s=3600):
    tracker = DriftTracker(model())
    tracker.add_reference(times if reference_times is None else reference_times, truth, interval_s)
    return tracker.apply(times, columns)


def test_a_changed_zero_and_span_are_followed(aged):
    times, columns, truth = aged
    frozen = model().start().apply(times, columns)[0]
    value, uncertainty, _ = tracked(*aged)
    assert rmse(truth[LATER], value[LATER]) < 0.25 * rmse(truth[LATER], frozen[LATER])
    assert np.mean((np.abs(value - truth) <= uncertainty)[LATER]) > 0.93


def test_a_daily_reference_serves_too(aged):
    times, columns, truth = aged
    value = tracked(times, columns, truth.reshape(-1, 24).mean(axis=1), times[::24], 86400)[0]
    assert abs(np.mean((value - truth)[-240:])) < 1


def test_no_value_uses_its_own_day_s_reference(aged):
    times, columns, truth = aged
    spoiled = tracked(times, columns, truth + 1000 * (np.arange(1440) >= 960))[0]
    clean = tracked(*aged)[0]
    assert spoiled[:984] == pytest.approx(clean[:984]) and spoiled[984] != pytest.approx(clean[984])


def test_without_a_reference_it_is_the_frozen_model(aged):
    times, columns, truth = aged
    np.testing.assert_allclose(tracked(times, columns, truth * np.nan), model().start().apply(times, columns))


def test_a_gateway_s_trickle_with_restarts_and_repeats_gives_the_same(aged):
    times, columns, truth = aged
    loaded, state, parts = model(), None, []
    for start in range(0, 1440, 17):
        tracker, rows = DriftTracker(loaded, state=state), slice(start, start + 17)
        known = slice(max(0, start - 17), start + 17)
        tracker.add_reference(times[known], truth[known], 3600)
        parts.append(tracker.apply(times[rows], {name: values[rows] for name, values in columns.items()}))
        state = tracker.snapshot()
    np.testing.assert_allclose(np.hstack(parts), tracked(*aged), atol=1e-6)
    assert len(state) < 100_000


def test_a_reference_that_comes_a_week_late_still_counts(aged):
    times, columns, truth = aged
    tracker = DriftTracker(model())
    tracker.apply(times[:1200], {name: values[:1200] for name, values in columns.items()})
    tracker.add_reference(times[:1032], truth[:1032], 3600)
    value = tracker.apply(times[1200:], {name: values[1200:] for name, values in columns.items()})[0]
    assert rmse(truth[1200:], value) < 4


def test_span_gas_left_in_the_reference_does_little_harm(aged):
    times, columns, truth = aged
    value = tracked(times, columns, np.where(np.arange(1440) % 168 == 23, 400, truth))[0]
    assert rmse(truth[LATER], value[LATER]) < 1.3 * rmse(truth[LATER], tracked(*aged)[0][LATER])


def test_fast_rows_follow_an_hourly_reference_in_another_unit():
    sensor, reference = colocation(6, step_s=60, seed=5)
    times, columns = rows_of(sensor)
    truth = 1.9125 * (reference.frame["no2"].to_numpy() + 10)
    tracker = DriftTracker(model(), unit="µg/m³")
    tracker.add_reference(times[::60], truth.reshape(-1, 60).mean(axis=1), 3600)
    error = tracker.apply(times, columns)[0] - truth
    assert error[:1440].mean() < -15 and abs(error[-1440:].mean()) < 2


def test_a_newer_or_damaged_state_is_refused():
    with pytest.raises(VocsenseError, match="newer than"):
        DriftTracker(model(), state=msgspec.msgpack.encode({"format": 2}))
    with pytest.raises(VocsenseError, match="damaged"):
        DriftTracker(model(), state=DriftTracker(model()).snapshot()[:-9])


def test_a_snapshot_has_fixed_keys_and_needs_no_format_number():
    stored = msgspec.msgpack.decode(DriftTracker(model()).snapshot())
    size = stored["arrays"]["mean"][0][0]
    assert {key: shape for key, (shape, _) in stored["arrays"].items()} == {
        **{"mean": [size], "covariance": [size, size], "buckets": [0, 5 + size], "references": [0, 4]},
        **{"day": [], "learnt": [], "last_error": [2], "misses": [2]},
    }
    for value, (key, (shape, _)) in enumerate(stored["arrays"].items()):
        stored["arrays"][key] = [shape, np.full(shape, value, "<f8").tobytes()]
    bare = {key: stored[key] for key in ("model", "run", "arrays")}
    tracker = DriftTracker(model(), state=msgspec.msgpack.encode(bare))
    assert msgspec.msgpack.decode(tracker.snapshot()) == stored and stored["format"] == 1
    assert [tracker._filter.day, tracker._filter.last_error[0], tracker._filter.misses[0]] == [4, 6, 7]
