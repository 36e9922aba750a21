"""The map during a leak."""

import httpx
import numpy as np
import pytest

from support.fake_box import HOUR
from tests.maps.leaking import BOXES, CLEAN, LEAK_FROM, RISE, UNPLACED, air, record, site_of
from tests.web.plant import LEVEL, degrees
from vocsense_gateway.reports.map_view import map_view


def shown(plant, hour_ms=None):
    return map_view(plant.site, plant.store, "voc", None, hour_ms)


def at(cells, east, north, layer=None):
    (west, south), _, (right, top), _ = cells.grid.corners
    longitude, latitude = degrees(east, north)
    row = int((latitude - south) / (top - south) * cells.grid.rows)
    return (layer or cells.value)[row][int((longitude - west) / (right - west) * cells.grid.columns)]


@pytest.mark.parametrize(("half_m", "rate"), [(50, 0.3), (500, 30)])
@pytest.mark.parametrize("hour_ms", [None, LEAK_FROM])
def test_the_map_is_the_background_plus_the_plume(tmp_path, half_m, rate, hour_ms):
    with site_of(tmp_path, half_m) as plant:
        assert not shown(plant, hour_ms).cells.modelled
        record(plant, rate)
        found = shown(plant, hour_ms)
    cells = found.cells
    assert cells.modelled
    assert cells.grid.cell_m <= half_m / 15
    assert at(cells, 0.2 * half_m, 0) > at(cells, 0.6 * half_m, 0) > LEVEL
    for clean in ((0.3 * half_m, 0.6 * half_m), (-0.4 * half_m, 0)):
        assert at(cells, *clean) == pytest.approx(CLEAN, abs=5)
        assert at(cells, *clean, cells.chances[0].cells) < 0.05
    lower, value, upper = (at(cells, 0.5 * half_m, 0, one) for one in (cells.lower, cells.value, cells.upper))
    assert 2 * lower < value < upper / 2
    east = next(box for box in found.boxes if box.name == "east")
    assert east.value == pytest.approx(CLEAN + RISE, abs=4)
    assert at(cells, half_m, 0) == pytest.approx(east.value, rel=0.05)
    [leak] = found.leaks
    assert (leak.drawn, leak.place.equipment) == (True, [("Tank 3", 0.9)])
    assert leak.sentence.endswith("kg/h as isobutylene since 16:30.")


def test_an_hour_has_the_plume_for_as_long_as_it_had_the_leak(tmp_path):
    with site_of(tmp_path) as plant:
        record(plant, 30)
        record(plant, leak=2, end_s=LEAK_FROM // 1000 + 600, rate=None, plume=None)  # part of the first
        whole = at(shown(plant, LEAK_FROM).cells, 150, 0) - CLEAN
        record(plant, 30, end_s=LEAK_FROM // 1000 + 1800)
        assert at(shown(plant, LEAK_FROM).cells, 150, 0) - CLEAN == pytest.approx(whole / 2, rel=0.15)
        for other in (shown(plant, LEAK_FROM - HOUR), shown(plant), shown(plant, LEAK_FROM + 3 * HOUR)):
            assert not other.cells.modelled
            assert not other.leaks


def windless(name, time_ms):
    found = air(name, time_ms)
    found["wind_direction"][time_ms >= LEAK_FROM] = np.nan
    return found


@pytest.mark.parametrize(("weather", "changes"), [(air, UNPLACED), (windless, {})])
def test_a_plume_that_cannot_be_drawn_leaves_the_air_between_boxes_unknown(tmp_path, weather, changes):
    with site_of(tmp_path, air=weather) as plant:
        record(plant, **changes)
        for found in (shown(plant), shown(plant, LEAK_FROM)):
            assert not found.leaks[0].drawn
            assert [at(found.cells, east, 0) for east in (-250, 0, 250)] == [None] * 3
            assert at(found.cells, 500, 0) == pytest.approx(CLEAN + RISE, abs=4)
            assert at(found.cells, -500, 0) == pytest.approx(CLEAN, abs=4)


def test_a_rise_that_the_leak_cannot_explain_stays_on_the_map(tmp_path):
    def also_upwind(name, time_ms):
        found = air(name, time_ms)
        found["voc"][-3:] += 900 * (name == "west")
        return found

    with site_of(tmp_path, air=also_upwind) as plant:
        record(plant)
        assert at(shown(plant).cells, -330, 0) > 500


def test_a_grid_of_a_whole_region_has_an_inset_round_the_site(tmp_path):
    towns = {"town": (30, 20), "village": (-25, 30), "port": (10, -35)}
    with site_of(tmp_path, boxes=BOXES | towns) as plant:
        coarse = shown(plant).cells.grid
        record(plant, 30)
        found = shown(plant)
    [inset] = found.insets
    assert (found.cells.grid, found.cells.modelled) == (coarse, True)
    assert inset.grid.cell_m < coarse.cell_m / 10
    assert at(inset, 200, 0) > LEVEL > at(inset, 200, 300)
    assert at(found.cells, 15_000, 10_000) == pytest.approx(CLEAN, abs=4)


def test_the_api_and_the_export_say_what_is_modelled(tmp_path):
    with site_of(tmp_path) as plant, httpx.Client(base_url=plant.url, trust_env=False, timeout=60) as client:
        assert client.get("/api/export/map.geojson?quantity=voc").json()["modelled"] is False
        record(plant, 30)
        exported = client.get("/api/export/map.geojson?quantity=voc").json()
        cells = client.get("/api/map?quantity=voc").json()["cells"]
    assert exported["modelled"] is cells["modelled"] is True
    assert exported["leaks"][0]["sentence"].startswith("Tank 3 has been leaking about 30 kg/h")
    assert all(one["properties"]["modelled"] for one in exported["features"])
    values = [value for row in cells["value"] for value in row if value is not None]
    assert [one["properties"]["value"] for one in exported["features"]] == values
