import shutil

import numpy as np
import onnx
import pandas as pd
import pytest

from tests.maps.network import FENCE, HERE, air, at, seconds, table
from vocsense_analysis.forecast.runtime import Forecaster
from vocsense_analysis.tables import write_table
from vocsense_core.models import sealed
from vocsense_core.units import conversion
from vocsense_gateway.forecasts import scoring
from vocsense_gateway.maps import queries
from vocsense_gateway.runtime.cycle import ForecastCycle
from vocsense_gateway.store.database import LeaseLost
from vocsense_gateway.store.tables import quantities


def edited(model_file, path, old, new):
    """A copy of the model with other words on its card."""
    model = onnx.load(model_file)
    card = next(entry for entry in model.metadata_props if entry.key == "vocsense")
    assert old in card.value
    onnx.helper.set_model_props(model, {card.key: card.value.replace(old, new)})
    path.write_bytes(sealed(model.SerializeToString()))
    return path


def active_alarms(network):
    with network.store.read() as connection:
        return set(map(tuple, connection.exec_driver_sql("SELECT kind, subject FROM alarms WHERE active")))


def test_the_live_forecast_equals_the_backtests_and_is_scored_as_it_is(
    network, model_file, vocsense, tmp_path
):
    first, values = 30 * 24 + 18, air(31 * 24 + 6)
    values[np.random.default_rng(1).random(values.shape) < 0.05] = np.nan
    values[: first + 3, 7] = np.nan  # joins part-way
    vocsense("gateway", "deploy", network.site.folder, model_file)
    network.add(0, values[:first])
    live = []
    for origin in range(first, len(values)):
        network.add(origin, values[[origin]])
        network.now = seconds(origin + 1)
        if origin == first + 5:
            network.restart()
        network.cycle.tick(round(network.now * 1000), 0)
        found = network.latest()
        for (i, j), value in np.ndenumerate(found.value):
            key = found.origin, found.stations[i], found.forecast.horizons[j]
            live.append((*key, value, found.lower[90][i, j], found.upper[90][i, j]))

    latitudes, longitudes = HERE.to_degrees(list(FENCE.values()))
    stations = pd.DataFrame({"station": list(FENCE), "latitude": latitudes, "longitude": longitudes})
    stations.to_csv(tmp_path / "stations.csv", index=False)
    write_table(table(0, values), tmp_path / "readings.csv")
    files = "--readings", tmp_path / "readings.csv", "--stations", tmp_path / "stations.csv"
    since = pd.Timestamp(seconds(first), unit="s", tz="UTC").isoformat()
    vocsense("forecaster", "backtest", model_file, *files, "--from", since, "-o", tmp_path / "out.csv")
    key, numbers = ["origin", "station", "horizon"], ["forecast", "lower90", "upper90"]
    backtest = pd.read_csv(tmp_path / "out.csv").dropna(subset="forecast")
    backtest["origin"] = [int(pd.Timestamp(text).timestamp()) for text in backtest["origin"]]
    backtest = backtest.set_index(key)[numbers].sort_index()
    ours = pd.DataFrame(live, columns=key + numbers).dropna().set_index(key).sort_index()
    assert len(ours) == (12 * 8 - 3) * 4
    pd.testing.assert_frame_equal(ours, backtest, rtol=1e-5)  # the file has six digits

    rows = backtest.reset_index()
    origins, boxes = (rows["origin"] - seconds(0)) // 3600, rows["station"].map(list(FENCE).index)
    rows["truth"] = np.pad(values, ((0, 6), (0, 0)), constant_values=np.nan)[origins + rows["horizon"], boxes]
    rows["last"] = pd.DataFrame(values).ffill().to_numpy()[origins, boxes]
    skills = scoring.skill(network.store, "voc")
    for skill, (horizon, due) in zip(skills, rows.dropna().groupby("horizon"), strict=True):
        misses = due["forecast"] - due["truth"]
        assert (skill.horizon, skill.count) == (horizon, len(due))
        assert (skill.mae, skill.rmse) == pytest.approx(
            (misses.abs().mean(), (misses**2).mean() ** 0.5), rel=1e-4
        )
        assert skill.persistence_mae == pytest.approx((due["last"] - due["truth"]).abs().mean(), rel=1e-4)
        assert skill.coverage90 == due["truth"].between(due["lower90"], due["upper90"]).mean()
    assert skills[-1].mae < skills[-1].persistence_mae
    assert {skill.day for skill in scoring.daily_skill(network.store, "voc")} == {seconds(720), seconds(744)}


def test_backlog_corrects_the_scores_and_the_newest_forecast_but_not_an_earlier_one(networks, model_file):
    network, values = networks(), air(100)
    shutil.copy(model_file, network.site.folder / "models")
    network.add(0, values[:98])
    network.run(98)
    network.add(98, values[98:99, :4], list(FENCE)[:4])
    network.run(99)
    (earlier,) = network.issued(97)
    assert scoring.skill(network.store, "voc")[0].count == 4

    network.add(96, 2 * values[96:99, 4:], list(FENCE)[4:])
    network.run(99.5)
    assert scoring.skill(network.store, "voc")[0].count == 8
    (kept,) = network.issued(97)
    (newest,) = network.issued(98)
    assert kept.value.tolist() == earlier.value.tolist()
    assert newest.last_measured[4:] == pytest.approx(2 * values[98, 4:])


def test_a_dropped_model_is_taken_up_once_it_is_whole_and_can_be_withdrawn(networks, model_file, vocsense):
    network, data = networks(), model_file.read_bytes()
    network.add(0, air(50))
    dropped = network.site.folder / "models" / "new.onnx"
    dropped.write_bytes(data[: len(data) // 2])
    network.run(50)
    assert network.latest().persistence
    assert "new.onnx is not an ONNX model, or is damaged or cut short" in queries.problems(network.store)[0]

    dropped.write_bytes(data)
    network.run(50)
    (layer,), model_id = queries.layers(network.store), Forecaster(data, "").id
    assert (layer.persistence, layer.model) == (False, f"auto {model_id} (trained on simulated data)")
    assert layer.forecast_hours == tuple(seconds(49 + horizon) for horizon in (1, 2, 3, 6))
    assert queries.problems(network.store) == []
    assert (dropped.parent / "deployed" / f"{model_id}.onnx").read_bytes() == data
    band = network.latest(box="fence-2")
    assert at(network.frame(55), FENCE["fence-2"]) == pytest.approx(band.value[-1])

    vocsense("gateway", "deploy", network.site.folder, "--withdraw", "VOC")
    network.run(50)
    assert network.latest().persistence
    assert [e.action for e in network.store.audit.entries(subject="voc")] == [
        "deploy forecaster",
        "withdraw forecaster",
    ]


def test_a_model_in_other_units_is_converted_at_the_sites_temperature(networks, model_file, vocsense):
    scale = conversion("voc", "µg/m³", "ppb", celsius=25)[0]
    in_mass, in_ppb = networks(), networks(celsius=25)
    in_mass.add(0, air(50))
    in_ppb.add(0, air(50) * scale, unit="ppb")
    for network in (in_mass, in_ppb):
        said = vocsense("gateway", "deploy", network.site.folder, model_file).output
        network.run(50)
    assert "converted from the site's ppb to the model's µg/m³" in said
    expected = in_mass.latest().value * scale
    assert in_ppb.latest().value == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"passed":true', '"passed":false', "failed its quality gate"),
        ('"unit":"µg/m³"', '"unit":""', "no unit for voc"),
        ('"unit":"µg/m³"', '"unit":"mV"', "cannot be converted"),
        ('"name":"voc"', '"name":"no2"', "not among the quantities"),
        ('"kind":"forecaster"', '"kind":"calibrator"', "not a forecaster"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(networks, model_file, vocsense, tmp_path, old, new, cause):
    network = networks(forecast={"quantities": ["voc"]})
    network.add(0, air(2))
    unfit = edited(model_file, tmp_path / "unfit.onnx", old, new)
    assert cause in vocsense("gateway", "deploy", network.site.folder, unfit, status=1).output
    network.run(2)
    assert network.latest().persistence


def test_a_model_that_turns_out_not_to_fit_and_a_bad_weather_file_do_not_stop_the_forecast(
    networks, model_file
):
    network = networks()
    shutil.copy(model_file, network.site.folder / "models")
    network.run(0)
    (network.site.folder / "weather.csv").write_text("wind\n")
    with network.store.write() as connection:  # no import or box can bring this about for a known gas
        connection.execute(quantities.insert().values(name="voc", unit="mV"))
    network.add(0, air(2), unit="mV")
    (network.site.folder / "gateway.toml").write_text(
        '[forecast.bands.voc]\nedges = [1, 2, 3, 4, 5]\nunit = "V"'
    )
    network.restart()
    network.run(2)
    assert network.latest().persistence
    model, weather = queries.problems(network.store)
    assert "cannot be converted" in model and "weather.csv" in weather


def test_two_gateways_never_double_a_forecast(network):
    former, latter = (
        ForecastCycle(network.site, network.store.fenced(network.store.count("term"))) for _ in range(2)
    )
    network.add(0, air(3))
    with pytest.raises(LeaseLost):
        former.tick(seconds(3))
    assert network.latest() is None
    latter.tick(seconds(3))
    network.run(3)  # a third takes over within the hour
    with network.store.read() as connection:
        assert connection.exec_driver_sql("SELECT count(*) FROM forecasts").scalar() == 1


def test_likely_exceedances_and_build_ups_raise_alarms_only_while_they_are_current(networks, model_file):
    levels = [
        {"quantity": "voc", "level": 0.06, "unit": "mg/m3", "boxes": ["fence-0", "fence-1"]},
        {"quantity": "voc", "level": 5, "unit": "ppm"},
    ]
    network, values = networks(alarms={"levels": levels}), air(54)
    network.add(0, 3 * values)
    network.run(54)
    assert active_alarms(network) == {("aggregation", "site")}
    shutil.copy(model_file, network.site.folder / "models")
    network.run(54)
    assert active_alarms(network) == {
        ("aggregation", "site"),
        ("forecast", "fence-0"),
        ("forecast", "fence-1"),
    }
    network.run(54 + 24)
    assert active_alarms(network) == set()


def test_time_counts_every_hour_of_a_forecast_that_skips_horizons(networks, model_file):
    network = networks(forecast={"bands": {"voc": {"edges": [1, 2, 3, 4, 5], "unit": "ug/m3"}}})
    shutil.copy(model_file, network.site.folder / "models")
    network.add(0, air(72)[:70])  # ends as the daily cycle starts to rise
    network.run(70)
    band = network.latest(box="fence-0")
    assert (np.diff([at(network.frame(69), FENCE["fence-0"]), *band.value]) > 0).all()
    frames = [network.frame(69 + horizon) for horizon in (0, 1, 2, 3, 6)]
    assert np.diff([at(frame, FENCE["fence-0"], frame.duration) for frame in frames]).tolist() == [1, 1, 1, 3]
