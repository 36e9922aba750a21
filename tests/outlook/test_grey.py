import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.simulated.panels import panel_of, simulated
from vocsense_training.outlook.grey import (
    GreyModel,
    Unusable,
    check_trajectory,
    markov_corrected,
    residual_corrected,
)
from vocsense_training.outlook.methods import methods

SERIES = np.array([10.0, 11.2, 11.9, 13.4, 14.1, 15.8, 16.2, 18.0])
DRIVERS = np.array([[5.0, 5.4, 5.9, 6.6, 6.9, 7.8, 8.0, 8.9], [3.0, 3.1, 3.1, 3.2, 3.4, 3.4, 3.5, 3.7]]).T


def test_a_constant_series_stays_constant():
    np.testing.assert_allclose(GreyModel.fit(np.full(6, 7.0)).values(12), 7)


@given(st.integers(-6, 14), st.integers(-6, 14))
def test_the_drivers_units_do_not_matter(first, second):
    scaled = DRIVERS * 10.0 ** np.array([first, second])
    expected = GreyModel.fit(SERIES, DRIVERS).values(8, DRIVERS)
    np.testing.assert_allclose(GreyModel.fit(SERIES, scaled).values(8, scaled), expected, rtol=1e-8)


def test_more_parameters_than_years_is_refused():
    with pytest.raises(Unusable, match="9 parameters, and 8 years fix only 7"):
        GreyModel.fit(SERIES, np.random.default_rng(0).uniform(1, 2, (8, 8)))


@pytest.mark.parametrize("ahead", [[19, 60], [19, 2], [19, -1], [19, np.inf], [19, np.nan]])
def test_a_course_that_diverges_is_refused(ahead):
    check_trajectory(SERIES, np.array([*SERIES, 19, 21]))
    with pytest.raises(Unusable, match="diverges"):
        check_trajectory(SERIES, np.array([*SERIES, *ahead]))


def test_the_markov_correction_follows_errors_that_alternate():
    errors = np.array([0, 0.09, -0.09, 0.09, -0.09, 0.09])
    corrected = markov_corrected(100 / (1 - errors), np.full(8, 100.0))
    np.testing.assert_allclose(corrected, 100 / (1 - np.array([0, *[0.06, -0.06] * 3, 0.06])))


def test_a_markov_state_that_was_never_left_is_kept():
    errors = np.array([0, -0.09, -0.09, 0, 0.09])
    np.testing.assert_allclose(markov_corrected(100 / (1 - errors), np.full(7, 100.0))[5:], 100 / 0.94)


def test_the_residual_correction_takes_out_a_steady_bias():
    values = np.array([*SERIES, 19.0])
    biased = values + np.array([0, *[2] * 8])
    np.testing.assert_allclose(residual_corrected(SERIES, biased), values)


def test_the_combination_learns_what_the_grey_model_leaves():
    frame = simulated(regions=12, years=12, noise=0.002, drift=0)
    frame["voc"] *= np.where(frame["year"] == 2011, 1.25, 1)  # in every region, which one alone cannot see
    history = panel_of(frame, ["gdp"]).history
    futures = history.drivers[None, :, -1:]
    plain, combined = (methods()[name](history, futures) for name in ("gm1n-markov", "grey-catboost"))
    misses = [np.nanmean(np.abs(each.values[0, :, 0] - history.target[:, -1])) for each in (plain, combined)]
    assert misses[1] < 0.9 * misses[0]
