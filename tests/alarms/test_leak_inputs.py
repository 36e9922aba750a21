"""What the leak estimator is given of a site, and its estimates in the store."""

from dataclasses import replace

import numpy as np
import pytest

from support.fake_box import HOUR, MINUTE
from support.plant import DEGREES_PER_METRE
from vocsense_analysis.leaks.estimate import Estimate, Place, Plume, Range
from vocsense_core.flags import Flag
from vocsense_gateway.leaks import inputs, queries

WIND = {"wind_speed": "m/s", "wind_direction": "degrees"}


def last_hour(site):
    (layout,) = inputs.layouts(site.site, site.store, site.now)
    return layout, inputs.load(site.site, site.store, layout, site.now - HOUR, site.now)


def vane(site, name, east_m, direction, **more):
    box = site.box(name, east_m, quantities=WIND | dict.fromkeys(more, "ppb"), period_s=60)
    site.send(box, {"wind_speed": [3] * 60, "wind_direction": direction, **more})


def test_a_layout_has_the_boxes_in_service_that_measure_the_gas(plant):
    site = plant(top={"leaks": {"heights": {"b": 4}}})
    for name, east_m in {"a": 0, "b": 100, "away": 200, "distant": 9000}.items():
        site.send(site.box(name, east_m), [20] * 60)
    vane(site, "mast", 50, 270)
    site.store.places.add("away", None, None, site.now - MINUTE, away=True)
    near, far = inputs.layouts(site.site, site.store, site.now)
    assert (near.names, near.heights.tolist(), far.names) == (["a", "b"], [2, 4], ["distant"])


def test_calibration_gas_and_readings_from_another_place_are_left_out(plant):
    site = plant()
    site.send(site.box("a", period_s=60), range(60), [0] * 50 + [Flag.CALIBRATING] * 10)
    site.send(site.box("b", 100, period_s=60), range(60), Flag.UNCALIBRATED)
    site.store.places.add("b", 0, 300 * DEGREES_PER_METRE, site.now - 20 * MINUTE)
    _, rows = last_hour(site)
    minutes = np.arange(60.0)
    np.testing.assert_equal(rows.value.T, np.where([minutes < 50, minutes >= 40], minutes, np.nan))
    assert np.isnan(rows.air.wind.speed).all()


def test_a_reading_of_five_minutes_stands_in_each_of_them(plant):
    site = plant()
    site.send(site.box("slow", period_s=300), range(13), [0] * 11 + [Flag.MAINTENANCE, 0])
    site.wait(-2, tick=False)
    expected = np.r_[np.arange(11).repeat(5), [np.nan] * 5, [12] * 3]
    np.testing.assert_equal(last_hour(site)[1].value[:, 0], expected[3:])


@pytest.mark.parametrize(("wind_from", "direction"), [({}, 100), ({"a": "mast"}, 110)])
def test_the_wind_is_that_of_the_site_s_vanes(plant, wind_from, direction):
    site = plant(wind_from=wind_from)
    vane(site, "a", 0, 90, voc=20)
    vane(site, "mast", 300, 110)
    vane(site, "distant", 4000, 300)
    assert last_hour(site)[1].air.wind.direction == pytest.approx([direction] * 60)


def test_cold_air_holds_more_gas_for_each_ppb(plant):
    site = plant()
    box = site.box("a", quantities={"voc": "ppb", "temperature": "°C"}, period_s=60, gas="benzene")
    site.send(box, {"voc": [20] * 60, "temperature": 0})
    assert last_hour(site)[1].ug_m3 == pytest.approx([78.11 / 22.414] * 60, rel=1e-3)


def test_a_leak_is_read_back_as_it_was_stored(store):
    place = Place(1.0, 2.0, np.float64(9), [(2.0, 1.0)] * 4, 0.1, [("Tank 3", 0.9)])
    fitted = {"place": place, "rate": Range(4, 2, 8), "plume": Plume(1, 2, 3, 4)}
    estimate = Estimate(leak=1, issued_s=900, start_s=600, seen_s=900, boxes=["a"], peak=50, **fitted)
    leak = queries.Leak(None, "voc", "ppb", "benzene", estimate)
    queries.keep(store, leak)
    assert queries.going_on(store) == queries.during(store, HOUR, 2 * HOUR) == [leak]
    queries.keep(store, over := replace(leak, estimate=replace(estimate, end_s=900)))
    assert queries.going_on(store) == queries.during(store, HOUR, 2 * HOUR) == []
    assert queries.during(store, 0, HOUR) == [over]
