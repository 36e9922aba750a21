from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from support.calibration import TRAINING_HOURS, model, part, rows_of, trained, two_months
from support.simulated.colocation import colocation
from vocsense_core.calibrator import misfit
from vocsense_core.flags import Flag
from vocsense_core.terms import Clock, TermBuilder

METHODS = pytest.mark.parametrize("method", ["auto", "sra-svr"])


def usual(method="auto", **changes):
    card = trained(method).card
    return model(method).start().apply(card.period[1], {i.name: i.centre for i in card.inputs} | changes)


def test_memories_are_exponential_means_of_finished_intervals():
    random = np.random.default_rng(0)
    hours = np.sort(random.choice(3000, 800, replace=False))  # with gaps, and longer than one stretch
    values = random.normal(10, 2, (800, 1))
    history = TermBuilder(Clock(interval_s=3600, memories_s=(7200.0,)), np.zeros(1), np.array([[-99], [99]]))
    weights = np.tril(np.exp(-np.abs(hours[:, None] - hours) / 2) * np.expm1(0.5), -1)
    expected = (weights @ values + 0.01 * values) / (weights.sum(axis=1, keepdims=True) + 0.01)
    assert history.terms(hours * 3600.0, values)[:, 1:] == pytest.approx(expected)


@METHODS
def test_the_graph_agrees_with_the_estimator_inside_and_outside_the_domain(method):
    result = trained(method)
    terms = np.vstack([result.samples.terms * scale for scale in (1, 1.01)] + [result.samples.terms[:50] * 9])
    terms[800:1200, 0] *= 3
    ages = np.linspace(-5, 90, len(terms))
    value, uncertainty, outside = model(method).evaluate(terms, ages)
    assert ((outside > 0) & (outside < 1)).any() and (outside == 1).any()
    assert np.abs(value - result.estimator(terms)[0]).max() < 1e-8 * np.ptp(result.samples.truth)
    assert uncertainty == pytest.approx(result.band(value, outside, ages))


@settings(max_examples=15)
@given(st.lists(st.integers(0, 1080), max_size=6), st.integers(0, 9))
def test_any_batching_and_restart_gives_the_same_values(cuts, seed):
    times, columns = rows_of(colocation(0.125, step_s=10, seed=seed)[0])
    for name in ("no2", "humidity"):
        columns[name] = np.where(np.random.default_rng(len(name)).random(1080) < 0.1, np.nan, columns[name])
    loaded, state, parts = model(), None, []
    for a, b in pairwise([0, *sorted(cuts), 1080]):
        run = loaded.start(state=state)
        parts.append(run.apply(times[a:b], {name: values[a:b] for name, values in columns.items()}))
        state = run.snapshot()
    np.testing.assert_allclose(np.hstack(parts), loaded.start().apply(times, columns), atol=1e-6)


@METHODS
def test_rows_10_s_apart_give_the_hourly_model_s_means(method):
    times, columns = rows_of(colocation(3, step_s=10, seed=3)[0])
    hourly = {name: values.reshape(-1, 360).mean(axis=1) for name, values in columns.items()}
    slow = model(method).start().apply(times[::360], hourly)[0]
    fast = model(method).start().apply(times, columns)[0].reshape(-1, 360).mean(axis=1)
    assert np.sqrt(np.mean((fast - slow) ** 2)) < 0.05 * trained(method).card.scores["model"].rmse


@METHODS
def test_a_leak_in_mid_hour_reads_high_at_once_and_leaves_no_shadow(method):
    times, columns = rows_of(colocation(0.25, step_s=10, seed=4)[0])
    clean = model(method).start().apply(times, columns)[0]
    top = trained(method).card.reference.high
    columns["no2"] = columns["no2"].copy()
    columns["no2"][600:630] = 10 * top
    value, uncertainty, flags = model(method).start().apply(times, columns)
    assert (value[600:630] > 7 * top).all() and (flags[600:630] == Flag.OUTSIDE_DOMAIN).all()
    assert (np.abs(value - clean) < uncertainty)[630:].all()


@METHODS
def test_the_hand_over_is_smooth_and_never_reads_mid_range(method):
    high = trained(method).card.inputs[0].high
    value, uncertainty, _ = np.hstack([usual(method, no2=level) for level in np.linspace(high, 5 * high, 60)])
    assert 0 < np.diff(value).min() <= np.diff(value).max() < 3 * np.diff(value).mean()
    assert uncertainty[-1] / value[-1] > 2 * uncertainty[0] / value[0]


def test_weather_far_from_training_is_flagged_and_less_certain():
    _, hot, flags = usual(temperature=70.0)
    assert flags[0] == Flag.OUTSIDE_DOMAIN and hot > 1.2 * usual()[1]


def test_a_missing_covariate_is_guessed_and_a_missing_signal_is_not():
    times, columns = rows_of(part(two_months()[0], slice(TRAINING_HOURS, TRAINING_HOURS + 60)))
    clean = model().start().apply(times, columns)
    columns = {name: values.copy() for name, values in columns.items()}
    columns["temperature"][10], columns["no2"][20] = np.nan, np.inf
    value, uncertainty, flags = model().start().apply(times, columns)
    assert np.flatnonzero(np.isnan(value)).tolist() == [20]
    assert np.flatnonzero(flags & Flag.MISSING_INPUT).tolist() == [10, 20]
    assert abs(value[10] - clean[0][10]) < uncertainty[10] > 1.5 * clean[1][10]
    assert value[21:] == pytest.approx(clean[0][21:], abs=0.5)


def test_a_clock_set_back_starts_the_past_afresh():
    times, columns = rows_of(part(two_months()[0], slice(24)))
    twice = model().start().apply(np.tile(times, 2), {n: np.tile(v, 2) for n, v in columns.items()})[0]
    assert twice[24:] == pytest.approx(twice[:24])


def test_units_are_converted_in_and_out():
    card = trained().card
    columns = {i.name: i.centre for i in card.inputs}
    columns |= {"no2": columns["no2"] / 1000, "temperature": columns["temperature"] + 273.15}
    value = model().start({"no2": "ppm", "temperature": "K"}, "µg/m³").apply(card.period[1], columns)[0]
    assert value == pytest.approx(usual()[0] * 1.9125, rel=1e-3)


def test_misfit_names_each_cause():
    card = replace(trained().card, sampling={"rate_hz": 100.0}, serials={"no2": "A"})
    units = {i.name: i.unit for i in card.inputs}
    fitting = {"units": units | {"no2": "µg/m³"}, "sampling": card.sampling, "serials": card.serials}
    assert misfit(card, **fitting) is None
    assert "needs o3, co" in misfit(card, **fitting | {"units": {"no2": "ppb"}})
    assert "has it in mV" in misfit(card, **fitting | {"units": units | {"o3": "mV"}})
    assert "rate_hz 100.0, not 50" in misfit(card, **fitting | {"sampling": {"rate_hz": 50}})
    assert "sensor A, not B" in misfit(card, **fitting | {"serials": {"no2": "B"}})
    assert "without a stated unit for no2" in misfit(replace(card, unit=None), **fitting)
