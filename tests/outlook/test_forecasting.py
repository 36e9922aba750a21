import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.simulated.panels import QUICK, at, outlook_of, panel_of, simulated
from vocsense_analysis.metrics import mape
from vocsense_core.errors import VocsenseError
from vocsense_training.outlook.backtest import run_backtest
from vocsense_training.outlook.methods import methods
from vocsense_training.outlook.peaks import find_peak


def backtest_of(frame):
    panel = panel_of(frame)
    return run_backtest(
        panel.history, panel.observed, {name: methods()[name] for name in QUICK}, lambda: None
    )


def test_auto_finds_the_drivers_and_its_intervals_cover_later_years():
    covered = []
    for seed in range(3):
        frame = simulated(regions=20, years=20, seed=seed)
        outlook = outlook_of(frame, last_year=2013)
        rows = outlook.forecast.merge(frame)
        plain = rows["region"].map(frame[frame["year"] == 2013].set_index("region")["voc"])
        assert mape(rows["voc"], rows["value"]) < 0.45 * mape(rows["voc"], plain)  # the noise is about 0.3
        assert outlook.scores.set_index("method")["weight"]["pooled-growth"] > 0.8
        covered += rows["voc"].between(rows["lower90"], rows["upper90"]).tolist()
    assert 0.83 < np.mean(covered) < 0.97


def test_catboost_by_name_learns_from_the_drivers():
    scores = outlook_of(simulated(regions=20, years=9), "catboost").scores.set_index("method")
    assert scores["relative_mape"]["catboost"] < 0.6


def test_intervals_are_wider_where_the_drivers_are_themselves_forecast():
    frame = simulated(regions=20, years=20)
    true, trend = outlook_of(frame, last_year=2013), outlook_of(frame[frame["year"] <= 2013])
    assert (set(true.forecast["scenario"]), set(trend.forecast["scenario"])) == ({"given"}, {"trend"})
    narrow, wide = (np.log(each.forecast["upper90"] / each.forecast["value"]) for each in (true, trend))
    assert (wide > 2 * narrow).all()


def test_the_backtest_sees_no_later_target():
    frame = simulated()
    frame.loc[at(frame, "r00", 2008), "voc"] = np.nan  # bridged with the help of 2009
    changed = frame.assign(voc=frame["voc"] * np.where(frame["year"] > 2008, 3, 1))
    first, second = backtest_of(frame), backtest_of(changed)
    early = first.known <= 9
    np.testing.assert_array_equal(first.blended()[:, early], second.blended()[:, early])
    assert np.isfinite(first.blended()[:, early, 1:, 0]).all()
    assert not np.allclose(first.blended()[:, ~early, :, 0], second.blended()[:, ~early, :, 0])


def test_a_longer_outlook_leaves_the_first_years_as_they_were():
    short, long = (outlook_of(simulated(), "pooled-growth", until=year).forecast for year in (2015, 2040))
    pd.testing.assert_frame_equal(short, long[long["year"] <= 2015].reset_index(drop=True))


def test_a_grey_model_is_dropped_where_it_diverges():
    frame = simulated(regions=2, years=16, noise=0.002, drift=0)
    frame.loc[at(frame, "r01", 2014, 2015), "gdp"] *= 1000
    outlook = outlook_of(frame, "gm1n", drivers=["gdp"], last_year=2013, until=2015)
    assert outlook.dropped["region"].tolist() == ["r01"]
    assert "diverges" in outlook.dropped["reason"][0]
    assert set(outlook.forecast["region"][outlook.forecast["value"].isna()]) == {"r01"}
    assert outlook.totals["value"].isna().all()
    assert "gm1n is dropped in r01" in outlook.notes[0]


def test_a_grey_model_with_too_many_parameters_is_dropped_with_the_reason():
    random, frame = np.random.default_rng(0), simulated(years=6)
    frame = frame.assign(**{name: random.uniform(1, 2, len(frame)) for name in "abcde"})
    outlook = outlook_of(frame, drivers=list("abcde"), until=2007)
    assert set(outlook.dropped["reason"]) == {"it has 6 parameters, and 6 years fix only 5"}
    assert outlook.scores.set_index("method")["weight"]["gm1n-markov"] == 0
    assert outlook.forecast["value"].notna().all()
    with pytest.raises(VocsenseError, match="gm1n can forecast no region: in r00, it has 6 parameters"):
        outlook_of(frame, "gm1n", drivers=list("abcde"), until=2007)


@settings(max_examples=25)
@given(st.integers(0, 10_000), st.integers(1, 4), st.sampled_from([0, 0.02, 0.5]), st.floats(0, 0.6))
def test_any_holes_give_ordered_positive_numbers(seed, regions, noise, holes):
    frame = simulated(regions, 8, seed, noise)
    kept = (np.random.default_rng(seed).random(len(frame)) > holes) | at(frame, "r00", 2000, 2007)
    rows = outlook_of(frame[kept], until=2010).forecast
    assert (np.isfinite(rows["value"]) & (rows["value"] > 0)).all()
    assert not ((rows["lower90"] > rows["value"]) | (rows["upper90"] < rows["value"])).any()


@pytest.mark.parametrize(
    ("past", "future", "expected"),
    [
        ([1, 2, 3], [4, 5, 4], (2004, "peak ahead", "yes")),
        ([1, 5, 4], [4.8, 4.8, 4.8], (2001, "peaked", "no")),
        ([1, 2, 3], [4, 5, 6], (None, "still rising", None)),
        ([1, 5, 4], [4, 5, 6], (None, "still rising", None)),
        ([1, 2, 3], [3, 3, 3], (None, "level", None)),
        ([5, 4, 3], [3, 2, 1], (None, "highest in its first year", None)),
        ([1, 2, 3], [np.nan] * 3, (None, "no forecast", None)),
    ],
)
def test_the_peak_year_is_given_only_where_there_is_one(past, future, expected):
    ahead = pd.DataFrame({"value": future, "upper90": 1.1 * np.array(future)}, range(2003, 2006))
    peak = find_peak(pd.Series(past, range(2000, 2003)), ahead)
    assert (peak["year"], peak["course"], peak["clear"]) == expected
