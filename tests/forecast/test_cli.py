import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from support.simulated.network import START, tables, town
from vocsense_analysis.forecast.intervals import Tracker
from vocsense_analysis.forecast.runtime import Forecaster
from vocsense_core.errors import VocsenseError

FROM = "2024-01-15T00:00:00+00:00"
NAMES = ("007", "<b>east</b>", "c", "d")


@pytest.fixture(scope="module")
def site(tmp_path_factory, vocsense):
    folder, history = tmp_path_factory.mktemp("site"), replace(town(stations=4, days=18), stations=NAMES)
    readings, stations = tables(history)
    readings.to_csv(folder / "all.csv", index=False)
    readings[readings["time"] < FROM].to_csv(folder / "past.csv", index=False)
    stations.to_csv(folder / "stations.csv", index=False)
    vocsense(*training(folder), "--report", folder / "trained.html", "-o", folder / "model.onnx")
    return folder, history


def training(folder, readings="past.csv"):
    files = "--readings", folder / readings, "--stations", folder / "stations.csv"
    return "forecaster", "train", *files, "--quantity", "PM2.5", "--horizons", "1-2,6", "--quick"


def replaying(folder, readings="all.csv", start=FROM, model="model.onnx"):
    files = "--readings", folder / readings, "--stations", folder / "stations.csv"
    return "forecaster", "backtest", folder / model, *files, "--from", start


def test_a_backtest_has_every_origin_station_and_horizon(site, vocsense, tmp_path):
    folder, history = site
    vocsense(*replaying(folder), "--level", 40, "-o", tmp_path / "out.csv")
    out = pd.read_csv(tmp_path / "out.csv", dtype={"station": str})
    assert list(out)[:6] == ["origin", "station", "horizon", "forecast", "lower90", "upper90"]
    assert len(out) == 4 * 24 * 4 * 3 and out["origin"][0] == FROM and set(out["station"]) == set(NAMES)
    nested = out[["lower99", "lower95", "lower90", "forecast", "upper90", "upper95", "upper99"]]
    assert (np.diff(nested) >= 0).all()
    assert ((out["chance_above_40"] > 0.5) == (out["forecast"] > 40)).all()
    model = Forecaster((folder / "model.onnx").read_bytes(), "model")
    live = model.issue(history.until(START + 14 * 24), Tracker())
    np.testing.assert_allclose(out["forecast"][:12], live.value.ravel(), rtol=1e-5)


@pytest.mark.parametrize("option", ["--to", "--until"])
def test_a_backtest_ends_before_its_end_and_is_scored_on_later_readings(option, site, vocsense, tmp_path):
    vocsense(*replaying(site[0]), "-o", tmp_path / "all.csv")
    words = option, "2024-01-15T04:00", "--zone", "Europe/Rome", "-o", tmp_path / "out.csv"
    scores = vocsense(*replaying(site[0]), *words).stderr
    out = pd.read_csv(tmp_path / "out.csv")
    assert out["origin"].iloc[-1] == "2024-01-15T02:00:00+00:00"
    pd.testing.assert_frame_equal(out, pd.read_csv(tmp_path / "all.csv")[: 3 * 4 * 3])
    assert scores.splitlines()[-1].split()[0] == "6"


@pytest.mark.parametrize(
    ("end", "message"), [("2024-01-15T00:00Z", "must end after"), ("2024-01-15T00:50Z", "no hour between")]
)
def test_a_period_without_an_origin_is_refused(end, message, site, vocsense, tmp_path):
    words = *replaying(site[0], start="2024-01-15T00:10Z"), "--to", end, "-o", tmp_path / "out.csv"
    assert message in vocsense(*words, status=1).stderr


def test_sparse_kde_intervals_have_one_width_for_each_horizon(site, vocsense, tmp_path):
    vocsense(*replaying(site[0]), "--intervals", "sparse-kde", "-o", tmp_path / "out.csv")
    out = pd.read_csv(tmp_path / "out.csv")
    reach = (out["upper95"] - out["forecast"]).groupby(out["horizon"])
    assert (reach.std() < 1e-4).all() and reach.mean()[6] > reach.mean()[1] > 0


def test_hours_labelled_on_the_half_hour_keep_their_labels(site, vocsense, tmp_path):
    readings = pd.read_csv(site[0] / "all.csv", dtype=str)
    readings["time"] = readings["time"].str.replace("+00:00", "+05:30")
    readings.to_csv(tmp_path / "india.csv", index=False)
    vocsense(
        *replaying(site[0], tmp_path / "india.csv", "2024-01-16T00:00+05:30"), "-o", tmp_path / "out.csv"
    )
    origins = pd.to_datetime(pd.read_csv(tmp_path / "out.csv")["origin"])
    assert origins.min() == pd.Timestamp("2024-01-16T00:00+05:30")
    assert origins.max() == pd.Timestamp("2024-01-18T23:00+05:30")


def test_show_gives_the_card(site, vocsense):
    text = vocsense("forecaster", "show", site[0] / "model.onnx").stdout
    assert "pm25 (µg/m³)" in text and "1, 2, 6 h" in text and "2024-01-14T23:00Z" in text
    card = json.loads(vocsense("forecaster", "show", site[0] / "model.onnx", "--json").stdout)
    assert card["format"] == 1 and [score["horizon"] for score in card["scores"]] == [1, 2, 6]


def test_the_report_compares_every_method_and_keeps_names_as_text(site, vocsense, tmp_path):
    readings = pd.read_csv(site[0] / "all.csv", dtype={"station": str})
    readings.loc[len(readings) - 3, "pm25 (µg/m³)"] = 900  # so that the report draws this station
    readings.to_csv(tmp_path / "peak.csv", index=False)
    words = "--level", 45, "--report", tmp_path / "report.html", "-o", tmp_path / "out.csv"
    vocsense(*replaying(site[0], tmp_path / "peak.csv"), *words)
    page = (tmp_path / "report.html").read_text()
    for cell in ("persistence", "MLR", "XGBoost", "GCN-MLR", "SVR", "MLP", "DM", "PINAW", "CWC", "Onsets"):
        assert f">{cell}</t" in page
    assert "passing 45 µg/m³" in page and "lt;b&gt;east" in page and "<b>east" not in page
    assert "Noise in the inputs" in (site[0] / "trained.html").read_text()


def test_a_model_is_deployable_only_once_its_units_are_stated(site, vocsense, tmp_path):
    tables(replace(site[1], units={}))[0].to_csv(tmp_path / "bare.csv", index=False)
    words, model = training(site[0], tmp_path / "bare.csv"), tmp_path / "model.onnx"
    assert "No unit is stated for pm25, no2" in vocsense(*words, "-o", model).stderr
    with pytest.raises(VocsenseError, match="no unit for pm25"):
        Forecaster(model.read_bytes(), "model").check_deployable()
    vocsense(*words, "--unit", "PM2.5,no2=mg/m3", "--default-units", "-o", model)
    stated = Forecaster(model.read_bytes(), "model")
    stated.check_deployable()
    assert stated.units == site[1].units | {"pm25": "mg/m³", "no2": "mg/m³"}


def test_a_backtest_says_which_inputs_it_lacks(site, vocsense, tmp_path):
    result = vocsense(*replaying(site[0]), "--rename", "no2 (µg/m³)=", "-o", tmp_path / "out.csv")
    assert "also takes no2" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": "2024-01-14T23:00Z"}, "start from 2024-01-15T00:00Z or later"),
        ({"start": "2023-01-01T00:00Z"}, "was trained on"),
        ({"start": "2024-02-01T00:00Z"}, "The readings end at 2024-01-18T23:00Z"),
        ({"start": "2024-01-16"}, "has no offset"),
        ({"start": "soon"}, "is not a time"),
        ({"model": "all.csv", "readings": "past.csv"}, "not an ONNX model"),
    ],
)
def test_a_backtest_that_cannot_be_run_says_why_and_writes_nothing(
    options, message, site, vocsense, tmp_path
):
    result = vocsense(*replaying(site[0], **options), "-o", tmp_path / "out.csv", status=1)
    assert message in result.stderr and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (("--horizons", "1-100"), 2, "from 1 to 72"),
        (("--horizons", "1,,x"), 2, "not a list of hours"),
        (("--unit", "pm25=ppb"), 1, "its header says µg/m³"),
        (("--unit", "pm25=pints"), 1, "not a known unit"),
        (("--report", "absent/report.html"), 1, "there is no folder"),
    ],
)
def test_wrong_options_are_refused_before_training(words, status, message, site, vocsense, tmp_path):
    assert message in vocsense(*training(site[0]), *words, "-o", tmp_path / "m.onnx", status=status).stderr


def test_an_input_is_never_overwritten(site, vocsense):
    assert "named twice" in vocsense(*replaying(site[0]), "-o", site[0] / "all.csv", status=1).stderr


def test_the_table_options_reach_the_stations_file(site, vocsense, tmp_path):
    tables(site[1])[1].rename(columns={"latitude": "Höhe N"}).to_csv(tmp_path / "s.csv", index=False)
    words = "--stations", tmp_path / "s.csv", "--rename", "Höhe N=latitude", "-o", tmp_path / "out.csv"
    assert "persistence" in vocsense(*replaying(site[0]), *words).stderr


def test_a_station_without_a_place_is_named(site, vocsense, tmp_path):
    tables(site[1])[1][:3].to_csv(tmp_path / "few.csv", index=False)
    result = vocsense(
        *training(site[0]), "--stations", tmp_path / "few.csv", "-o", tmp_path / "m.onnx", status=1
    )
    assert "does not place d." in result.stderr
