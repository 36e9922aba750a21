import numpy as np
import pytest

from support.simulated.panels import at, outlook_of, panel_of, simulated
from vocsense_core.errors import VocsenseError


@pytest.mark.parametrize(
    "disguise",
    [
        lambda frame: frame["voc"] * 1e-4,
        lambda frame: frame["voc"].map(lambda value: float(f"{value / 1.975:.3g}")),
        lambda frame: frame["voc"] * (1 + frame["region"].factorize()[0]),
        lambda frame: frame["voc"] * np.where(frame["year"] < 2007, 1, 0.8),
    ],
    ids=["scaled", "rounded", "a factor by region", "a revised factor"],
)
def test_the_target_rescaled_is_named_and_left_out(disguise):
    panel = panel_of(simulated().assign(floor=disguise), ["floor", "gdp", "voc"])
    assert panel.drivers == ["gdp"]
    assert "floor is only voc rescaled" in panel.notes[0]


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda f: f, {"drivers": ["oil"]}, "oil is not a column of the panel: .* voc, gdp, people"),
        (lambda f: f, {"until": 2013}, "known up to 2013"),
        (lambda f: f, {"until": 20300}, "over 50 years"),
        (lambda f: f, {"last_year": 2003}, "needs 5 years .* has 4"),
        (lambda f: f, {"last_year": 1990}, "nothing to forecast"),
        (lambda f: f.assign(year=f["year"].replace(2000, 1000)), {}, "runs from 1000 to 2013"),
        (lambda f: f.assign(voc=np.nan), {}, "voc has no values"),
        (lambda f: f.assign(gdp=f["gdp"].mask(at(f, "r02", 2004), -3)), {}, "gdp is -3 for r02 in 2004"),
        (lambda f: f.assign(gdp=f["gdp"].mask(at(f, "r02"))), {}, "gdp has no value above zero for r02"),
        (lambda f: f.assign(gdp=f["gdp"].mask(f["year"] > 2008)), {}, "--last-year 2008"),
    ],
)
def test_a_panel_that_cannot_serve_is_refused_with_the_cause(change, options, cause):
    with pytest.raises(VocsenseError, match=cause):
        panel_of(change(simulated()), **options)


def test_a_ragged_panel_is_forecast_region_by_region_with_notes():
    frame = simulated(regions=8)
    frame.loc[at(frame, "r00", 2005), "voc"] = np.nan
    frame.loc[at(frame, "r01", 2012, 2013), "voc"] = np.nan
    frame.loc[at(frame, "r02", 2012, 2013), "voc"] = 0
    frame.loc[at(frame, "r03"), "voc"] = np.nan
    frame.loc[at(frame, "r04", 2013), "gdp"] = np.nan
    frame.loc[at(frame, "r05", 2000, 2001), "gdp"] = np.nan
    frame = frame[~at(frame, "r06", *range(2000, 2013))]
    notes = "\n".join(panel_of(frame).notes)
    for words in ("zero years (1) in r00", "than 2013: r01", "ended: r02", "no voc: r03", "voc (2)"):
        assert words in notes
    assert "recent growth in r04" in notes

    outlook = outlook_of(frame)
    values = outlook.forecast.pivot(index="year", columns="region", values="value")
    assert values.apply(lambda column: column.first_valid_index()).to_dict() == {
        **dict.fromkeys(["r00", "r02", "r04", "r05", "r06", "r07"], 2014),
        "r01": 2012,
    }
    last = frame.dropna(subset="voc").groupby("region")["voc"].last()
    np.testing.assert_allclose(values.loc[2014], last, rtol=0.2)
    np.testing.assert_allclose(outlook.totals["value"], values.loc[2014:].sum(axis=1, skipna=False))
    assert values.index[-1] == 2019


def test_the_order_of_rows_and_the_units_do_not_matter():
    frame = simulated()
    other = frame.assign(voc=frame["voc"] * 1000, gdp=frame["gdp"] * 1e9).sample(frac=1, random_state=0)
    band = ["value", "lower90", "upper90"]
    np.testing.assert_allclose(outlook_of(other).forecast[band], 1000 * outlook_of(frame).forecast[band])
