import numpy as np
import pytest

from support.fake_box import FakeBox, deliver
from tests.maps.network import FENCE, HERE, air, at, seconds
from vocsense_core.errors import VocsenseError
from vocsense_core.flags import Flag
from vocsense_gateway.forecasts import scoring
from vocsense_gateway.maps import frames as maps_frames
from vocsense_gateway.maps import queries
from vocsense_gateway.maps.frames import live_frame
from vocsense_gateway.reports.map_view import hour_frame
from vocsense_gateway.site import Site


def rewrite(network, text):
    (network.site.folder / "gateway.toml").write_text(text)
    network.restart()


def test_closed_hours_are_mapped_and_a_new_site_gets_a_labelled_persistence_forecast(network):
    values = air(3)
    network.add(0, values)
    network.run(2.9)
    (layer,) = queries.layers(network.store)
    assert (layer.first_hour, layer.newest_hour, layer.origin) == (seconds(0), seconds(1), seconds(1))
    assert layer.persistence and layer.model.startswith("persistence")
    assert layer.forecast_hours == tuple(seconds(hour) for hour in range(2, 26))
    assert layer.method == min(layer.map_errors, key=layer.map_errors.get)
    frames = maps_frames.frames(network.store, "site", "voc", seconds(0), seconds(4), [60])
    assert [frame.horizon for frame in frames] == [0, 0, 1, 2]
    for frame, expected in zip(frames, values[[0, 1, 1, 1]], strict=True):
        assert [at(frame, point) for point in FENCE.values()] == pytest.approx(expected)
        assert frame.value.shape == (frame.grid.rows, frame.grid.columns)
    band = network.latest(box="fence-0", levels=[60])
    assert at(frames[3], FENCE["fence-0"], network.frame(3, [60]).chance[60]) == pytest.approx(
        band.chance[60][1]
    )
    assert at(frames[3], FENCE["fence-0"], frames[3].upper) == pytest.approx(band.upper[90][1], rel=1e-5)
    assert (band.lower[99] < band.lower[90]).all() and (band.upper[95] > band.upper[90]).all()

    network.run(3)  # no new data, but the hour has closed
    assert network.frame(2).horizon == 0


def test_the_regional_index_runs_on_through_midnight_and_into_the_forecast(network):
    network.add(21, np.array([50, 80, 130, 130, 170, 100])[:, None] * np.ones(8))
    network.run(27)
    trend = network.trend(29)
    assert trend.weight.tolist() == [0, 0.2, 0.4, 0.4, 0.6, 0.2, 0.2, 0.2]
    assert trend.duration.tolist() == [0, 1, 2, 3, 4, 3, 3, 3]  # under persistence it stands
    assert trend.index == pytest.approx([0, 1.2, 1.8, 2.2, 3.4, 1.6, 1.6, 1.6])
    assert trend.forecast.tolist() == [False] * 6 + [True] * 2
    assert network.frame(25).region.index == pytest.approx(3.4)
    assert np.nanmax(network.frame(25).index) == pytest.approx(2.4)


def test_time_falls_through_hours_with_no_data(networks):
    network = networks()
    network.add(0, np.full((5, 8), 100))
    network.add(8, np.full((1, 8), 90))
    network.run(9)
    assert network.trend(9).duration.tolist() == [1, 2, 3, 4, 5, 3]


def test_late_backlog_gives_the_maps_that_timely_data_would_have(networks):
    settings = {"forecast": {"grids": [{"name": "site", "method": "idw", "reach_m": 900}]}}
    timely, late, values = networks(**settings), networks(**settings), air(12 * 24)
    values[40:, 2] = 200 + np.arange(len(values) - 40)  # a leak that grows for ten days
    timely.add(0, values)
    timely.run(len(values))
    held_back = values.copy()
    held_back[30:60, 2] = np.nan
    late.add(0, held_back)
    late.run(len(values))
    assert late.trend(288).duration[-1] == 228

    late.add(30, values[30:60, [2]], ["fence-2"])
    late.run(len(values))
    assert late.trend(288).duration[-1] >= 248
    assert late.trend(312).index.tolist() == timely.trend(312).index.tolist()
    assert at(late.frame(45), FENCE["fence-2"]) == 205


def test_an_old_map_is_drawn_again_as_it_first_was(networks):
    network, values = networks(), air(10 * 24)
    network.add(0, values[:30])
    network.run(30)
    first = network.frame(14, [60])
    network.add(30, values[30:])
    network.run(240)
    with network.store.read() as connection:
        assert connection.exec_driver_sql("SELECT count(*) FROM map_pictures").scalar() == 8 * 24 + 24
    again = network.frame(14, [60])
    for name in ("value", "upper", "index"):
        np.testing.assert_allclose(getattr(again, name), getattr(first, name), rtol=1e-6)
    assert again.region == first.region


def test_a_box_that_joins_widens_the_grid_and_time_carries_over(networks):
    network = networks()
    network.add(0, np.full((30, 8), 100))
    network.run(30)
    network.place("gate", (3_000, 0))
    network.add(30, [[100] * 8 + [300]], [*FENCE, "gate"])
    network.run(31)
    assert np.isnan(at(network.frame(23), (3_000, 0)))
    frame = network.frame(30)
    assert (at(frame, (3_000, 0)), at(frame, (3_000, 0), frame.duration)) == (300, 1)
    assert at(frame, FENCE["fence-4"], frame.duration) == 31
    assert np.isnan(at(frame, (1_800, 0)))
    assert network.latest(box="gate").value[0] == pytest.approx(300)


def test_a_moved_box_leaves_its_earlier_hours_at_the_earlier_place(network):
    values = np.full((6, 8), 20.0)
    values[:, 0] = [400, 401, 402, 403, 30, 31]
    network.add(0, values[:4])
    network.run(4)
    network.place("fence-0", (0, 0), since=3.5)
    network.run(4)
    assert at(network.frame(2), FENCE["fence-0"]) == 402
    assert np.nanmax(network.frame(3).value) == 20  # the hour of the move belongs to neither place
    assert network.latest(box="fence-0") is None
    network.add(4, values[4:])
    network.run(6)
    assert at(network.frame(5), (0, 0)) == 31
    assert at(network.frame(2), FENCE["fence-0"]) == 402
    assert at(network.frame(7), (0, 0)) == pytest.approx(31)


def test_a_silent_box_is_masked_and_its_last_value_leaves_the_forecast_map(networks):
    network = networks(places={**FENCE, "far": (3_000, 0)})
    network.add(0, air(30))
    network.add(0, np.full((20, 1), 300), ["far"])
    network.run(22)
    assert np.isnan(at(network.frame(21), (3_000, 0)))
    assert at(network.frame(22), (3_000, 0)) == pytest.approx(300)
    network.run(30)
    assert network.frame(29).grid == network.frame(10).grid
    assert np.isnan(at(network.frame(30), (3_000, 0)))


def test_uncalibrated_colocated_and_unplaced_boxes_stay_off_the_map(networks):
    network = networks(places={**FENCE, "new": (0, 0), "away": (100, 100), "good": (-200, 0)})
    network.add(0, np.full((1, 8), 10), unit="ppb")
    network.place("away", (100, 100), since=-1, away=True)
    network.now = seconds(1)
    for name, value, flags in [
        ("new", 900, Flag.UNCALIBRATED),
        ("away", 900, 0),
        ("lost", 900, 0),
        ("good", 12, 0),
    ]:
        deliver(
            network.store, box := FakeBox(name), box.readings(seconds(0) * 1000, [value] * 360, flags=flags)
        )
    network.run(1)
    assert np.nanmax(network.frame(0).value) == at(network.frame(0), (-200, 0)) == pytest.approx(12)
    assert at(network.frame(0), (-200, 0), network.frame(0).uncertainty) > 0
    assert np.nanmax(network.frame(1).value) == pytest.approx(12)
    assert queries.layers(network.store)[0].edges[0] == pytest.approx(75 * 24.055 / 56.11, rel=1e-4)


def test_flagging_hours_takes_them_off_the_maps_and_the_forecast_until_it_is_undone(network):
    network.add(0, [[400], [500]], ["fence-0"])
    network.run(2)
    period = network.store.overlays.flag(
        "fence-0", seconds(0) * 1000, seconds(2) * 1000, reason="paint", who="t"
    )
    network.run(2)
    assert maps_frames.frames(network.store, "site", "voc", seconds(0), seconds(30)) == []
    assert network.latest() is None
    network.store.overlays.unflag(period, who="t")
    network.run(2)
    assert at(network.frame(5), FENCE["fence-0"]) == pytest.approx(500)


def test_each_grid_has_its_own_boxes_and_cells_and_each_quantity_its_own_bands(networks):
    towns = {f"town-{i}": (20 * x, 20 * y) for i, (x, y) in enumerate(FENCE.values())}
    (south, north), (west, east) = (d.tolist() for d in HERE.to_degrees([[-15_000] * 2, [15_000] * 2]))
    area = {"south": south, "west": west, "north": north, "east": east}
    grids = [{"name": "fence", "boxes": ["fence-*"]}, {"name": "towns", "area": area, "cell_m": 3_000}]
    bands = {"benzene": {"edges": [0.005, 0.01, 0.02, 0.04, 0.08], "unit": "mg/m3"}}
    network = networks(places=FENCE | towns, forecast={"grids": grids, "bands": bands})
    for quantity in ("voc", "benzene", "toluene", "no2"):
        network.add(0, [[30] * 8 + [6] * 8], FENCE | towns, quantity)
    network.run(1)
    layers = {(layer.grid, layer.quantity): layer for layer in queries.layers(network.store)}
    assert set(layers) == {(g, q) for g in ("fence", "towns") for q in ("voc", "benzene", "toluene")}
    assert [layers["fence", q].edges_source for q in ("voc", "benzene", "toluene")] == [
        "published",
        "set",
        "history",
    ]
    assert layers["fence", "toluene"].edges == (30, 50, 64, 76, 100)
    fence, region = (network.frame(0, grid=name, quantity="benzene") for name in ("fence", "towns"))
    assert (fence.grid.cell_m, np.nanmin(fence.value), fence.region.weight) == (50, 30, 0.6)
    assert (region.grid.cell_m, at(region, towns["town-0"]), at(region, towns["town-0"], region.weight)) == (
        3_000,
        6,
        0.2,
    )
    assert network.frame(0, grid="fence").region.index == 0


def test_new_bands_apply_to_the_whole_history(networks):
    network = networks()
    network.add(0, np.full((10 * 24, 8), 50))
    network.run(240)
    assert network.trend(240).index.max() == 0
    rewrite(network, '[forecast.bands.voc]\nedges = [10, 20, 30, 60, 90]\nunit = "ug/m3"')
    network.run(240)
    assert network.trend(240).index == pytest.approx(0.6 * np.arange(1, 241) + 1)


def test_a_misplaced_box_a_grid_too_large_and_a_misspelt_quantity_are_named(networks):
    grids = [
        {"name": "site"},
        {"name": "fine", "cell_m": 50, "area": {"south": 51, "west": 4, "north": 52, "east": 5}},
    ]
    network = networks(forecast={"grids": grids, "quantities": ["voc", "tolune"]})
    network.store.places.add("swapped", 4.3, 51.9)
    network.add(0, air(2, 9), [*FENCE, "swapped"])
    network.run(2)
    assert network.frame(1).grid.cell_m == 50
    large, misspelt, misplaced = queries.problems(network.store)
    assert "grid fine" in large and "tolune" in misspelt and misplaced.startswith("swapped is left off")
    network.place("swapped", (0, 0))
    rewrite(network, "format = 1")
    network.run(2)
    assert queries.problems(network.store) == []


def test_the_live_map_shows_a_leak_before_any_hour_has_closed(networks):
    network = networks()
    network.add(0, air(1))
    network.run(0.2)
    newest = dict.fromkeys(FENCE, 20.0) | {"fence-1": 5_000.0, "unplaced": 9e9}
    frame = live_frame(network.store, "site", "voc", newest, network.now, [500])
    assert np.nanmax(frame.value) == at(frame, FENCE["fence-1"]) == 5_000
    network.add(0, np.full((3, 8), 100))
    network.run(3.5)
    frame = live_frame(network.store, "site", "voc", newest, network.now)
    assert (frame.grid, at(frame, FENCE["fence-1"], frame.index)) == (network.frame(2).grid, 3)
    frame = live_frame(network.store, "site", "voc", newest | {"fence-2": 5_000.0}, network.now)
    assert frame.method == "idw" and at(frame, np.mean([FENCE["fence-1"], FENCE["fence-2"]], axis=0)) > 4_000


def test_queries_of_nothing_give_nothing(network):
    network.run(1)
    store = network.store
    assert (queries.layers(store), scoring.skill(store, "voc"), network.latest()) == (
        [],
        [],
        None,
    )
    assert network.frame(0) is None and network.trend(5).hours.size == 0
    assert hour_frame(store, "site", "voc", 1e30) is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[forecast.bands.voc]\nedges = [5, 4, 6, 7, 8]\nunit = "ppb"', "rising"),
        ('[forecast.bands.voc]\nedges = [1, 2, 3, 4, 5]\nunit = "pbb"', "pbb"),
        ('[[forecast.grids]]\nname = "a"\n[[forecast.grids]]\nname = "a"', "two grids"),
        ('[[forecast.grids]]\nname = "a"\ncell_m = 10', "cell_m"),
        ('[[forecast.grids]]\nname = "a"\narea = {south = 1, north = 2, west = 5, east = 4}', "west"),
    ],
)
def test_wrong_settings_are_named(tmp_path, text, cause):
    (tmp_path / "gateway.toml").write_text(text)
    with pytest.raises(VocsenseError, match=cause):
        Site(tmp_path)


def test_a_clock_that_is_set_back_loses_no_map(networks):
    network, values = networks(), air(6)
    network.add(0, values)
    for hour in (6, 2, 6):
        network.restart()
        network.run(hour)
        assert network.trend(7).forecast.tolist() == [False] * 6 + [True]
