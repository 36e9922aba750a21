import numpy as np
import pytest
from sklearn.linear_model import Ridge
from statsmodels.tsa.coint_tables import c_sjt
from statsmodels.tsa.stattools import grangercausalitytests

from support.simulated.panels import at, panel_of, simulated
from vocsense_training.outlook.screening import granger, screen, trace_distribution
from vocsense_training.outlook.stirpat import stirpat


def found(tests, **keys):
    """The share of the tests that are significant."""
    for key, value in keys.items():
        tests = tests[tests[key] == value]
    return (tests["significant"] == "yes").sum() / (tests["significant"] != "untested").sum()


def test_screening_tells_a_leading_driver_from_an_unrelated_one():
    frame = simulated(regions=8, years=60)
    noise = np.exp(np.random.default_rng(1).normal(0, 0.01, (2, len(frame))))
    frame = frame.assign(voc=frame.groupby("region")["gdp"].shift() * noise[0], weather=noise[1])
    result = screen(panel_of(frame, ["gdp", "people", "weather"], until=2060))
    for test in ("adf", "phillips_perron"):
        assert found(result.stationarity, test=test, variable="weather", form="level") == 1
        assert found(result.stationarity, test=test, variable="gdp", form="level") < 0.2
        assert found(result.stationarity, test=test, variable="gdp", form="difference") > 0.8
    for test in ("johansen", "granger"):
        assert found(result.causality, test=test, driver="gdp") > 0.8
        assert found(result.causality, test=test, driver="people") < 0.2
    assert set(result.causality.query("test == 'granger'")["form"]) == {"difference"}


def test_chance_findings_among_many_tests_are_corrected_away():
    tests = screen(panel_of(simulated(regions=60, years=20), ["people"], until=2020)).causality
    tests = tests[tests["test"] == "granger"]
    assert (tests["p"] < 0.05).any()
    assert found(tests) == 0


def test_short_broken_and_noiseless_series_are_not_tested():
    frame = simulated(regions=2).assign(people=lambda f: 1.02 ** (f["year"] - 2000))
    frame.loc[at(frame, "r01", 2008), "voc"] = np.nan
    tested = screen(panel_of(frame)).stationarity.dropna(subset="p")
    assert set(tested["region"] + " " + tested["variable"]) == {"r00 voc", "r00 gdp"}


@pytest.mark.parametrize("lag", [1, 2])
def test_granger_agrees_with_statsmodels_own(lag):
    pair = np.random.default_rng(0).normal(size=(15, 2))
    np.testing.assert_allclose(
        granger(pair, lag), grangercausalitytests(pair, [lag])[lag][0]["ssr_ftest"][:2]
    )


def test_johansens_p_value_meets_the_critical_value_that_it_was_not_fitted_to():
    assert trace_distribution().sf(c_sjt(2, 0)[1]) == pytest.approx(0.05, abs=0.001)


def test_stirpat_recovers_the_elasticities():
    result = stirpat(panel_of(simulated(regions=20, drift=0)))
    pooled = result.elasticities[result.elasticities["region"] == "all regions"]
    assert (np.abs(pooled["elasticity"] - [0.8, 0]) < 3 * pooled["standard_error"]).all()
    assert (pooled["standard_error"] < 0.1).all()
    assert (np.diff((result.trace["standardised"] ** 2).groupby(result.trace["k"]).sum()) < 0).all()


def test_k_is_on_the_correlation_scale():
    frame = simulated(regions=1)
    logs = np.log(frame[["voc", "gdp", "people"]].to_numpy())
    standard = (logs - logs.mean(axis=0)) / logs.std(axis=0)
    expected = Ridge(alpha=len(logs) * 0.113).fit(standard[:, 1:], standard[:, 0]).coef_
    np.testing.assert_allclose(stirpat(panel_of(frame), 0.113).elasticities["standardised"], expected)
