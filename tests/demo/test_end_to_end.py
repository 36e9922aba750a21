"""Recordings through the emulated registers, the drivers, the outbox, the broker and the gateway."""

import re

import httpx
import numpy as np
import pandas as pd
import pytest

from support import servers
from vocsense_analysis.tables import TableOptions, read_series
from vocsense_core.units import conversion
from vocsense_gateway.alarms import queries as alarms
from vocsense_gateway.health.status import assess
from vocsense_gateway.leaks import queries as leaks
from vocsense_gateway.maps import queries as maps
from vocsense_gateway.reports.map_view import hour_frame, map_view
from vocsense_gateway.site import Site


@pytest.fixture
def replayed(vocsense, tmp_path):
    def replay(source, *words):
        vocsense("demo", "--replay", source, "--headless", "--site", tmp_path / "site", *words)
        return tmp_path / "site"

    return replay


def exported(vocsense, site, *words):
    vocsense("gateway", "export", site, *words, "-o", site / "out.csv")
    return read_series(site / "out.csv")


def test_delhi_electrodes_arrive_as_what_calibrator_apply_gives(vocsense, data, replayed):
    source = data / "colocation/delhi-october"
    site = replayed(source, "--hours", 12)
    arrived = exported(vocsense, site).frame.set_index("time").drop(columns="station")
    quarters = arrived.resample("15min").mean()
    for gas in ("no2", "o3"):
        vocsense(
            "calibrator", "apply", site / f"{gas}.onnx", source / "sensor.csv", "-o", site / "applied.csv"
        )
        applied = read_series(site / "applied.csv").frame.set_index("time")["value"][quarters.index[0] :]
        assert len(applied) >= 40
        assert np.ptp(applied) > 20
        np.testing.assert_allclose(quarters[gas][applied.index], applied, atol=0.5)


def test_the_spod_day_arrives_with_its_peaks(vocsense, data, replayed):
    source = data / "as-published/spod-pid.csv"
    site = replayed(source, "--month-first")
    recorded = read_series(source, TableOptions(day_first=False)).frame.set_index("time")["pid_mv"]
    arrived = exported(vocsense, site, "--raw", "--box", "spod-pid").frame.set_index("time")
    peaks = recorded.resample("h").max().dropna()
    assert peaks.max() > 2 * recorded.median()
    np.testing.assert_allclose(arrived["pid_mv"].resample("h").max()[peaks.index], peaks, rtol=0.1)
    top = arrived["voc_peak"].idxmax()
    assert top.floor("min") == recorded.idxmax()
    assert arrived["voc_peak"][top] > 0.9 * (recorded.max() - recorded.quantile(0.02)) / 0.6


def test_madrid_toluene_gives_a_grid_a_forecast_and_an_aggregation_map(vocsense, data, replayed):
    source = data / "network/madrid"
    site = replayed(source, "--hours", 3)
    arrived = exported(vocsense, site, "--hourly").frame.set_index(["time", "station"])["voc"]
    recorded = (
        read_series(source / "readings.csv.gz").frame.set_index(["time", "station"])["toluene"].dropna()
    )
    last = recorded[recorded.index.get_level_values("time") >= arrived.index.levels[0][-3]]
    assert len(last) >= 15
    # Each simulated PID's zero is out by up to its detection limit of 0.5 ppb, and by the same each hour.
    error_ppb = (arrived[last.index] - last) / conversion("toluene", "ppb", "µg/m³")[0]
    assert error_ppb.abs().max() < 0.75
    assert error_ppb.groupby("station").std().max() < 0.1
    with Site(site).open_store() as store:
        layer = next(layer for layer in maps.layers(store) if layer.quantity == "voc")
        assert not layer.persistence
        assert len(layer.forecast_hours) >= 23
        for hour in (layer.newest_hour, layer.forecast_hours[-1]):
            frame = hour_frame(store, layer.grid, "voc", hour)
            assert 0.2 * last.min() < np.nanmean(frame.value) < 3 * last.max()
            assert np.isfinite(frame.index).sum() == np.isfinite(frame.value).sum() > 20


def test_a_real_release_comes_up_named_and_weighed_with_its_plume(data, replayed, tmp_path):
    source, folder = data / "releases/metec", tmp_path / "metec"
    folder.mkdir()
    for name in ("stations.csv", "equipment.csv"):
        (folder / name).write_bytes((source / name).read_bytes())
    readings = pd.read_csv(source / "readings.csv.gz")
    readings[readings["time"].between("2022-05-12T17", "2022-05-12T20")].to_csv(
        folder / "readings.csv", index=False
    )
    truth = pd.read_csv(source / "releases.csv").iloc[-1]
    site = Site(replayed(folder))
    assert "recorded methane" in site.settings.name
    with site.open_store() as store:
        [leak] = leaks.going_on(store)
        assert (leak.estimate.equipment[0], leak.gas) == (truth["equipment"], "methane")
        assert 1 / 3 < leak.estimate.rate.best / truth["rate"] < 3
        assert [one.id for one in alarms.open_incidents(store)] == [leak.incident]
        shown = map_view(site, store, "voc", None, leak.start_ms)
        assert shown.cells.modelled
        assert shown.leaks[0].drawn


def test_the_demo_serves_a_simulated_map_with_a_forecast_and_the_leak(tmp_path):
    port, site = servers.free_port(), tmp_path / "site"
    command = [*servers.VOCSENSE, "demo", "--http-port", port, "--site", site]
    with servers.Daemon(command, tmp_path / "log") as demo:
        servers.wait_until(
            lambda: "dashboard is at" in demo.log.read_text() or demo.process.poll(), "the demo", 400
        )
        assert httpx.get(f"http://127.0.0.1:{port}/healthz", trust_env=False, timeout=60).status_code == 200
        with Site(site).open_store() as store:
            boxes = assess(Site(site), store, store.now_ms())
            assert len(boxes) == 12
            assert all(box.newest.layout.simulated and not box.newest.flags[0, 0] for box in boxes)
            layer = next(layer for layer in maps.layers(store) if layer.quantity == "voc")
            assert layer.forecast_hours
            assert not layer.persistence
            assert "level" in {incident.kind for incident in alarms.open_incidents(store)}
            # The truth may be any tank at any time of day, and an hour does not always tell tanks apart.
            told = re.search(r"Tank \d leaks (\d+) kg/h", demo.log.read_text())
            found = max(leaks.going_on(store), key=lambda leak: leak.estimate.peak).estimate
            assert found.equipment[0].startswith("Tank")
            assert 1 / 5 < found.rate.best / float(told[1]) < 5
    assert demo.process.returncode == 0
    assert "Traceback" not in demo.log.read_text()


def test_simulated_readings_never_go_into_an_existing_site(vocsense, tmp_path):
    vocsense("gateway", "init", tmp_path)
    assert "not empty" in vocsense("demo", "--headless", "--site", tmp_path, status=1).output
