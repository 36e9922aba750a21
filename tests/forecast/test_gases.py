"""A forecaster of total VOC, trained as one gas and tested on readings as another."""

from dataclasses import replace

import pandas as pd
import pytest

from support.simulated.network import tables, town

FROM = "2024-01-15T00:00:00+00:00"
BENZENE_PPB_TO_TOLUENE_UG = 0.56 / 0.53 * 92.14 / 24.055


@pytest.fixture
def run(vocsense, tmp_path, monkeypatch):
    """Runs a `forecaster` command on the town's readings under `header`, times `scale`."""
    monkeypatch.chdir(tmp_path)
    history = town(stations=3, days=17)
    readings, stations = tables(replace(history, values={"voc": history.values["pm25"]}, units={}))
    stations.to_csv("stations.csv", index=False)

    def run(words, header, *more, scale=1.0, status=0, **columns):
        rows = readings[readings["time"] < FROM] if words == "train" else readings
        rows = rows.assign(voc=scale * rows["voc"].astype(float), **columns)
        rows.rename(columns={"voc": header}).to_csv("readings.csv", index=False)
        rest = (
            "--quantity voc --horizons 1 --quick -o M.onnx" if words == "train" else f"M.onnx --from {FROM}"
        )
        files = "--readings readings.csv --stations stations.csv"
        return vocsense("forecaster", *f"{words} {rest} {files}".split(), *more, status=status)

    return run


def test_a_backtest_converts_by_the_gas_and_names_it(run, vocsense, tmp_path):
    run("train", "voc (ppb)", voc_gas="benzene")
    assert "voc (ppb as benzene)" in vocsense("forecaster", "show", "M.onnx").stdout
    run("backtest", "voc (ppb as benzene)", "-o", "own.csv")
    own = pd.read_csv("own.csv")
    for header, scale, gas in [
        ("voc (ug/m3 as toluene)", BENZENE_PPB_TO_TOLUENE_UG, "toluene"),
        ("voc (ug/m3)", 78.11 / 24.055, "benzene"),
    ]:
        run("backtest", header, "-o", "out.csv", scale=scale)
        out = pd.read_csv("out.csv")
        assert (out["forecast"] / own["forecast"]).to_numpy() == pytest.approx(scale, rel=0.01)
        assert set(out["voc_gas"]) == {gas}
    run("backtest", "voc (ppb as toluene)", "-o", "out.csv", "--level", 40, "--report", "R.html")
    assert "passing 40 ppb as toluene" in (tmp_path / "R.html").read_text()


@pytest.mark.parametrize(
    ("header", "columns", "options", "unit"),
    [
        ("voc", {}, ["--unit", "voc=PPB as Benzene"], "ppb as benzene"),
        ("voc (ppb)", {}, ["--unit", "voc=ppb as benzene"], "ppb as benzene"),
        ("voc (ppb as benzene)", {}, ["--unit", "voc=ppb"], "ppb as benzene"),
        ("voc", {"voc_gas": "benzene"}, ["--default-units"], "µg/m³ as benzene"),
    ],
)
def test_options_add_the_unit_or_gas_that_the_table_leaves_out(run, header, columns, options, unit):
    assert f"voc ({unit})" in run("train", header, *options, **columns).stdout


@pytest.mark.parametrize("header", ["voc", "voc (ppb)"])
def test_an_option_cannot_overrule_the_table_s_gas(run, header):
    refused = run("train", header, "--unit", "voc=ppb as toluene", status=1, voc_gas="benzene")
    assert "says ppb as benzene" in refused.stderr
