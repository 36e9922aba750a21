import numpy as np
import pandas as pd
import pytest

from support.servers import wait_until
from vocsense_gateway.forecasts.latest import latest_forecast
from vocsense_gateway.maps import frames as maps_frames
from vocsense_gateway.maps import queries
from vocsense_gateway.runtime.daemon import Gateway
from vocsense_gateway.site import Site


def test_madrids_toluene_gives_a_grid_a_forecast_and_an_aggregation_map(data, vocsense, tmp_path):
    madrid, folder = data / "network/madrid", tmp_path / "site"
    readings = pd.read_csv(madrid / "readings.csv.gz", usecols=["time", "station", "toluene"]).dropna()
    readings.to_csv(tmp_path / "toluene.csv", index=False)
    vocsense("gateway", "init", folder)
    vocsense(
        "gateway",
        "import",
        folder,
        "--readings",
        tmp_path / "toluene.csv",
        "--stations",
        madrid / "stations.csv",
    )
    last = readings[readings["time"] == readings["time"].iloc[-1]]
    newest = pd.Timestamp(last["time"].iloc[0]).timestamp()

    with Gateway(Site(folder), mqtt_port=0) as gateway:
        store = gateway.store
        wait_until(lambda: latest_forecast(store, "toluene"), "a forecast")
        (layer,) = queries.layers(store)
        frames = maps_frames.frames(store, "site", "toluene", newest - 7 * 86_400, newest + 25 * 3600)
        with store.read() as connection:
            assert not connection.exec_driver_sql("SELECT count(*) FROM alarms").scalar()

    assert layer.newest_hour == layer.origin == newest
    assert pd.Timestamp(newest, unit="s").year == 2019
    assert layer.persistence and layer.edges_source == "history"
    assert [frame.horizon for frame in frames[-25:]] == list(range(25))
    frame = frames[-25]
    assert 250 <= frame.grid.cell_m <= 1_000
    places = pd.read_csv(madrid / "stations.csv", index_col="station").loc[last["station"]]
    cells = frame.grid.cell_of(frame.grid.projection.to_metres(places["latitude"], places["longitude"]))
    assert frame.value.ravel()[cells] == pytest.approx(last["toluene"].to_numpy())
    worst = max(frames, key=lambda frame: frame.region.index)
    assert worst.region.index > 1 and np.nanmax(worst.index) > 0
