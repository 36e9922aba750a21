"""Polar plots, source areas and drift, from a store."""

import numpy as np
import pandas as pd
import pytest

from support.fake_box import DAY, HOUR
from support.leak_situations import LARGE, TANK, Ring
from support.plant import DEGREES_PER_METRE
from support.simulated import plumes
from vocsense_gateway.alarms import conditions, queries
from vocsense_gateway.health import drift
from vocsense_gateway.ingest.importing import import_series
from vocsense_gateway.leaks import fenceline, sources

WIND = {"wind_speed": "m/s", "wind_direction": "degrees"}


def import_hours(site, columns, units):
    """`columns` has each station's quantities, for the hours up to now."""
    frames = [pd.DataFrame(own).assign(station=name) for name, own in columns.items()]
    times = pd.to_datetime(site.now - HOUR * np.arange(len(frames[0]), 0, -1), unit="ms", utc=True)
    import_series(site.store, pd.concat([frame.assign(time=times.as_unit("ns")) for frame in frames]), units)


def test_an_incident_has_its_leak_s_area_and_plots_from_a_mast(plant):
    site = plant()
    site.finding = True
    Ring(site).blow(60, {TANK: LARGE})
    sources.refresh(site.site, site.store, site.now)
    (incident,) = site.leaks()
    for found in sources.source(site.store), sources.source(site.store, incident.id):
        east, north = np.array([found.area.longitude, found.area.latitude]) / DEGREES_PER_METRE - TANK
        assert np.hypot(east, north) < 100 and found.area.explained > 0.5
        assert (found.area.outline, found.note) == (incident.leak.place.outline, incident.leak.sentence)
        assert {plot.wind_from for plot in found.polars} == {"mast"}


def test_a_polar_plot_points_at_the_leak(plant):
    simulated, site = plumes.site(13), plant()
    name = simulated.values.clip(lower=100).mean().idxmax()
    wind = {"wind_speed": simulated.speeds.iloc[:, 0], "wind_direction": simulated.directions.iloc[:, 0]}
    site.send(site.box("mast", 500, quantities=WIND, period_s=60), wind)
    site.send(site.box(name, period_s=60), simulated.values[name].to_numpy())
    (plot,) = fenceline.polars(site.store, site.settings, [name], "voc", site.now - DAY, site.now)
    box = simulated.layout.boxes[simulated.layout.names.index(name)]
    offset = simulated.leaks[0].place - plumes.GROUND.to_metres(box.latitude, box.longitude)
    assert abs((plot.strongest - np.degrees(np.arctan2(*offset)) + 180) % 360 - 180) <= 22.5
    assert plot.events


def test_imported_hours_alone_give_plots(plant):
    site, hours = plant(), np.arange(96)
    direction = 37.0 * hours % 360
    own = {"voc": 20 + 200 * (abs(direction - 90) < 20), "wind_speed": 3.0, "wind_direction": direction}
    import_hours(site, {"town": own}, WIND | {"voc": "ppb"})
    sources.refresh(site.site, site.store, site.now)
    found = sources.source(site.store)
    assert (found.area, found.note) == (None, "No leak has been found.")
    assert found.polars[0].strongest == pytest.approx(90, abs=22.5)


def test_without_wind_it_says_so(plant):
    site = plant()
    site.send(site.box("b"), [900] * 90)
    sources.refresh(site.site, site.store, site.now)
    found = sources.source(site.store, 1)
    assert (found.area, found.note) == (None, "No wind sensor serves these boxes.")


def test_a_box_that_has_lost_sensitivity_is_named(plant):
    means, places, direction = plumes.weeks(3)
    site = plant()
    for i, place in enumerate(places):
        site.box(f"b{i}", *place)
    columns = {f"b{i}": {"voc": column, "wind_direction": direction} for i, column in enumerate(means.T)}
    import_hours(site, columns, {"voc": "ppb", "wind_direction": "degrees"})
    for kind, findings in drift.drift_findings(site.store, site.settings, site.now).items():
        conditions.report(site.store, site.settings, kind, findings, site.now)
    ((box, (alarm,)),) = queries.active_alarms(site.store).items()
    assert (box, alarm.kind) == ("b0", "drift")
    assert 60 <= int(alarm.text.split("%")[0][-2:]) <= 80
