"""A small site with a real gateway on a stopped clock: history, a forecaster, a leak, and ailing boxes."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pandas as pd

from support.fake_box import DAY, HOUR, MINUTE, T0, Clock, FakeBox
from support.servers import wait_until
from vocsense_analysis.forecast.history import NetworkHistory
from vocsense_core.flags import Flag
from vocsense_core.records import Event, GasPoint, Health, Routine
from vocsense_gateway.alarms import queries
from vocsense_gateway.forecasts import models
from vocsense_gateway.ingest.importing import import_series
from vocsense_gateway.leaks import sources
from vocsense_gateway.runtime.daemon import Gateway
from vocsense_gateway.site import Site
from vocsense_gateway.web.server import WebServer
from vocsense_training.forecast.train import train

NOW = T0 + 30 * DAY + 12 * HOUR + 20 * MINUTE
LIVE_FROM = NOW - 6 * HOUR - 20 * MINUTE
LEAK_FROM = NOW - 5 * HOUR
SPIKE_AT, SPIKE = LIVE_FROM + 10 * MINUTE, 140.0  # one reading at `north`
SPAN_GAS_AT = LIVE_FROM + 30 * MINUTE  # five minutes at `west`
LEVEL = 150
MARKUP = '=<img src=x onerror="alert(1)">\'; --'
SOURCE_M = np.array([80.0, 40.0])
METRES = {
    "north": (0, 400),
    "north-east": (380, 330),
    "east": (480, 0),
    "south-east": (350, -350),
    "south": (0, -420),
    "west": (-450, 30),
    "silent": (-350, 350),
}
UNITS = {"voc": "ppb", "wind_speed": "m/s", "wind_direction": "degrees"}


def degrees(east, north):
    """Longitude and latitude."""
    return [4.3 + east / 68_700, 51.9 + north / 111_250]


def _air(name, time_ms):
    random = np.random.default_rng([len(name), int(time_ms[0])])
    hours = (time_ms - NOW) / HOUR
    direction = (262 + 100 * np.sin(2.1 * hours)) % 360
    offset = np.array(METRES[name]) - SOURCE_M
    astray = (np.degrees(np.arctan2(*offset)) - direction) % 360 - 180
    plume = (time_ms >= LEAK_FROM) * 160_000 / np.hypot(*offset) * np.exp(-0.5 * (astray / 14) ** 2)
    daily = 25 + 2 * len(name) + 10 * np.sin(2 * np.pi * hours / 24) + random.normal(0, 1.5, len(hours))
    return {"voc": daily + plume, "wind_speed": 3 + 1.5 * np.sin(5 * hours), "wind_direction": direction}


def _history(start_ms, end_ms):
    time_ms = np.arange(start_ms, end_ms, HOUR)
    times = pd.to_datetime(time_ms, unit="ms", utc=True)
    return pd.concat(pd.DataFrame({"time": times, "station": name, **_air(name, time_ms)}) for name in METRES)


def _span(number, days_ago, sensitivity):
    end_ms = NOW - days_ago * DAY
    point = GasPoint(1000, 50 + 1000 * sensitivity, 960, 1000, 200, True, 12.0)
    return Routine(
        *(f"span-{number}", "span", "voc", "passed", end_ms - 5 * MINUTE, end_ms, True, 1, 0, "ppb"),
        technician=MARKUP,
        sensor="PID-1",
        points=(point,),
        sensitivity_mv_per_ppb=sensitivity,
        next_due_ms=end_ms + 30 * DAY,
    )


def _records(box):
    end_ms = NOW - (2 * HOUR if box.name == "silent" else 0)
    time_ms = np.arange(LIVE_FROM, end_ms, 10_000)
    air, flags = _air(box.name, time_ms), np.zeros(len(time_ms), int)
    if box.name == "north":
        air["voc"][time_ms == SPIKE_AT] = SPIKE
    if box.name == "west":
        gas = (time_ms >= SPAN_GAS_AT) & (time_ms < SPAN_GAS_AT + 5 * MINUTE)
        air["voc"][gas], flags[gas] = 1000, Flag.CALIBRATING
    signals = {"pid_mv": 50 + 0.04 * air["voc"], "voc_physical": 1.1 * air["voc"]}
    doubt = {"voc": 2 + 0.1 * air["voc"]}
    records = box.readings(LIVE_FROM, air, {"voc": flags}, signals, doubt)
    health = {"checks_due_ms": {"voc": NOW + (3 if box.name == "south" else 25) * DAY}}
    if box.name == "south-east":
        health["failing"] = {"pms5003": "No frames arrive."}
    records.append(
        Health(end_ms, True, "0.1.0", 0.0, 9 * 10**9, certificate_expires_ms=NOW + 900 * DAY, **health)
    )
    if box.name == "east":
        records += [_span(1, 28, 0.04), _span(2, 5, 0.037), Event(LIVE_FROM, "start", MARKUP)]
    return records


def _outlines():
    def square(name, east, north, half):
        corners = [(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)]
        ring = [degrees(east + half * x, north + half * y) for x, y in corners]
        return {
            "type": "Feature",
            "properties": {"name": name},
            "geometry": {"type": "Polygon", "coordinates": [ring]},
        }

    return json.dumps(
        {"type": "FeatureCollection", "features": [square("", 0, 0, 470), square("<b>Tanks</b>", 80, 40, 60)]}
    )


def _deploy_forecaster(site, store, frame):
    places = [degrees(*metres) for metres in METRES.values()]
    stations = pd.DataFrame(places, list(METRES), ["longitude", "latitude"])
    path = site.folder / "forecaster.onnx"
    path.write_bytes(
        train(NetworkHistory.from_table(frame, stations, UNITS), "voc", quick=True, simulated=True).data
    )
    models.deploy(site, store, *models.read_checked(site, store, path), "test")


@contextmanager
def running(folder, **settings):
    """An empty site, served on a free port of loopback."""
    clock = Clock(NOW)
    site = Site.create(folder, **settings)
    with (
        Gateway(site, clock, mqtt_port=0, ticking=False) as gateway,
        WebServer(site, gateway.store, port=0, vitals=gateway.vitals) as web,
    ):
        yield SimpleNamespace(site=site, gateway=gateway, store=gateway.store, clock=clock, url=web.url)


def raise_incident(plant, name="east", ppb=900):
    """A minute over the level, ending at the clock's time. Returns the open level incident."""
    box = FakeBox(name)
    plant.gateway.deliver(box.messages(box.readings(plant.clock.now_ms - MINUTE, [ppb] * 6)))
    plant.gateway.settle()
    return leak(plant)


def leak(plant):
    return next(one for one in queries.open_incidents(plant.store) if one.kind == "level")


LEVELS = {"levels": [{"quantity": "voc", "level": LEVEL, "unit": "ppb"}]}


@contextmanager
def leaking(folder):
    folder.mkdir()
    (folder / "site.geojson").write_text(_outlines())
    settings = {"name": "Test works", "zone": "Europe/Amsterdam", "alarms": LEVELS}
    with running(folder, **settings, web={"outlines": "site.geojson"}) as plant:
        store, gateway, cut = plant.store, plant.gateway, LIVE_FROM - 4 * HOUR
        for name, metres in METRES.items():
            store.places.add(name, *degrees(*metres)[::-1])
        earlier = _history(cut - 21 * DAY, cut)
        import_series(store, earlier, UNITS)
        _deploy_forecaster(plant.site, store, earlier)
        for hour_ms in range(cut, LIVE_FROM, HOUR):
            import_series(store, _history(hour_ms, hour_ms + HOUR), UNITS)
            plant.clock.now_ms = hour_ms + HOUR + 10 * MINUTE
            gateway.leader.jobs.cycle.tick(plant.clock.now_ms)
        for name in sorted(METRES, key=lambda name: name != "silent"):
            plant.clock.now_ms = NOW - (2 * HOUR if name == "silent" else 0)
            signals = {"pid_mv": "mV", "voc_physical": "ppb"}
            box = FakeBox(name, UNITS, signals=signals, calibration="cal-1", sensor="PID-1", simulated=True)
            gateway.deliver(box.messages(_records(box)))
        gateway.settle()
        wait_until(
            lambda: any(one.kind == "level" for one in queries.open_incidents(store)), "the leak's incident"
        )
        sources.refresh(plant.site, store, plant.clock.now_ms)
        yield plant
