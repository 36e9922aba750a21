"""Polar plots, source areas and drift, from a store."""

import numpy as np
import pandas as pd
import pytest

from support.fake_box import DAY, HOUR
from support.plant import DEGREES_PER_METRE, LEVEL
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


def miss_m(area, source):
    return np.hypot(
        area.longitude / DEGREES_PER_METRE - source[0], area.latitude / DEGREES_PER_METRE - source[1]
    )


def test_an_incident_is_located_from_boxes_that_share_a_mast(plant):
    series, places, source = plumes.site(13)
    site = plant(levels=[LEVEL | {"level": 250}])
    mast = site.box("mast", 500, 500, quantities=WIND, period_s=60)
    wind = series["box-0"].wind
    site.send(mast, {"wind_speed": wind.speed.repeat(5), "wind_direction": wind.direction.repeat(5)})
    noise = np.random.default_rng(0).normal(0, 1.5, 48 * 60)
    for name, rows in series.items():
        site.send(site.box(name, *places[name], period_s=60), rows.value.repeat(5) + noise, tick=False)
    site.wait(0)
    sources.refresh(site.site, site.store, site.now)
    incident = queries.open_incidents(site.store)[0]
    for found in sources.source(site.store), sources.source(site.store, incident.id):
        assert miss_m(found.area, source) < min(100, found.area.radius_m)
        assert {plot.wind_from for plot in found.polars} == {"mast"}
    (plot,) = fenceline.polars(
        site.store, site.settings, found.area.boxes[:1], "voc", site.now - DAY, site.now
    )
    bearing = np.degrees(np.arctan2(*(source - places[plot.box])))
    assert abs((plot.strongest - bearing + 180) % 360 - 180) <= 22.5
    assert plot.events and plot.detection_limit == pytest.approx(36, rel=0.2)


def test_imported_hours_alone_give_plots_and_an_area(plant):
    series, places, source = plumes.site(2, hours=96, leak_hours=96)
    site, columns = plant(), {}
    for name, rows in series.items():
        site.box(name, *places[name])
        angle = np.exp(1j * np.radians(rows.wind.direction)).reshape(-1, 12).mean(axis=1)
        hourly = [values.reshape(-1, 12).mean(axis=1) for values in (rows.value, rows.wind.speed)]
        columns[name] = dict(zip(["voc", *WIND], [*hourly, np.degrees(np.angle(angle)) % 360], strict=True))
    import_hours(site, {"box-0": columns["box-0"]}, WIND | {"voc": "ppb"})
    sources.refresh(site.site, site.store, site.now)
    assert sources.source(site.store).area is None
    import_hours(site, columns, WIND | {"voc": "ppb"})
    sources.refresh(site.site, site.store, site.now)
    found = sources.source(site.store)
    assert miss_m(found.area, source) < 100
    assert len(found.polars) == 12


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
