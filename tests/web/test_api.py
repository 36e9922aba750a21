import io
import re
from urllib.parse import quote

import numpy as np
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.fake_box import DAY, HOUR, MINUTE, FakeBox
from tests.web import plant as story
from tests.web.plant import LEVEL, LEVELS, MARKUP, NOW, leak, raise_incident, running
from vocsense_analysis.forecast.history import NetworkHistory
from vocsense_core.flags import Flag
from vocsense_core.records import Health
from vocsense_gateway.ingest.importing import import_series
from vocsense_gateway.web.accounts import Accounts
from vocsense_gateway.web.server import WebServer

NOW_S = NOW // 1000
LAST_HOUR_S = NOW_S // 3600 * 3600 - 3600


def reader(client):
    def get(path, **query):
        answer = client.get(f"/api/{path}", params=query)
        assert answer.status_code == 200, answer.text
        if "csv" in answer.headers["content-type"]:
            return pd.read_csv(io.StringIO(answer.text))
        return answer.json() if "json" in answer.headers["content-type"] else answer.text

    return get


@pytest.fixture
def get(plant, client_of):
    return reader(client_of(plant))


def by_name(boxes):
    return {box["name"]: box for box in boxes}


@pytest.mark.parametrize(
    ("hours", "source"), [(1, "readings"), (48, "readings"), (168, "minutes"), (8760, "hours")]
)
def test_one_readings_spike_survives_every_zoom(get, hours, source):
    end = story.LEAK_FROM // 1000 - 1200
    series = get("boxes/north/series", quantity="voc", start=end - 3600 * hours, end=end, points=100)
    assert series["source"] == source
    assert len(series["time"]) <= 101
    (raw,) = series["raw"]
    assert max(series["peak"]) == story.SPIKE
    assert max(raw["peak"]) == pytest.approx(50 + 0.04 * story.SPIKE)


def test_imported_hours_and_readings_make_one_series(get):
    series = get("boxes/west/series", quantity="voc")
    ends = np.add(series["time"], series["length"])
    assert series["time"][0] <= NOW_S - 86_400
    assert ends[-1] == NOW_S
    assert ends[:-1].tolist() == series["time"][1:]
    assert series["physical"]["mean"][-1] == pytest.approx(1.1 * series["mean"][-1], rel=1e-3)


def test_span_gas_is_shown_as_left_out_and_never_as_air(get):
    series = get("boxes/west/series", quantity="voc")
    gas = [i for i, flags in enumerate(series["left_out"]) if flags & Flag.CALIBRATING]
    assert [series["time"][i] for i in gas] == [story.SPAN_GAS_AT / 1000 + 60 * minute for minute in range(5)]
    assert {(series["excluded"][i], series["mean"][i]) for i in gas} == {(1000, None)}
    assert max(filter(None, series["peak"])) < 100


def test_the_fleet_is_worst_first(get):
    found = [(box["name"], box["state"], [one["text"] for one in box["concerns"]]) for box in get("boxes")]
    assert found[:4] == [
        ("silent", "alarm", ["Silent"]),
        ("south-east", "alarm", ["pms5003: No frames arrive"]),
        ("south", "warning", ["Check due"]),
        ("east", "ok", []),
    ]
    status = get("status")
    assert (status["now"], status["simulated"], status["boxes"], status["boxes_reporting"]) == (
        NOW_S,
        True,
        7,
        6,
    )


def test_each_trouble_that_a_box_reports_is_a_concern(bare, client_of):
    box = FakeBox("ailing", {"voc": "ppb", "no2": "ppb"})
    readings = box.readings(NOW - 10_000, {"voc": [1], "no2": [2]}, {"voc": Flag.POSSIBLY_BLIND, "no2": 0})
    health = Health(NOW + 5 * MINUTE, True, "0.1", 3.0, 10**6, {}, {"voc": NOW - DAY}, {}, NOW + 9 * DAY)
    bare.gateway.deliver(box.messages([*readings, health]))
    bare.store.places.add("awaited", 51.9, 4.3)
    ailing, awaited = reader(client_of(bare))("boxes")
    assert [one["text"] for one in ailing["concerns"]] == [
        *("Possibly blind: voc", "Backlog", "Clock ahead", "Disk nearly full"),
        *("Check overdue", "Certificate ending", "No place on the map"),
    ]
    assert [one["text"] for one in awaited["concerns"]] == ["Never heard"]


def test_a_silent_boxs_last_value_is_never_given_as_current(get, plant, client_of):
    assert by_name(get("map", quantity="voc")["boxes"])["silent"]["value"] is None
    points = by_name(one["properties"] for one in get("export/boxes.geojson")["features"])
    assert points["silent"]["voc"] is None
    assert points["east"]["voc"] > LEVEL
    families = {
        one.name: one for one in text_string_to_metric_families(client_of(plant).get("/metrics").text)
    }
    values = {
        s.labels["box"]: s.value for s in families["vocsense_value"].samples if s.labels["quantity"] == "voc"
    }
    assert values == {name: point["voc"] for name, point in points.items() if name != "silent"}
    assert {s.labels["box"] for s in families["vocsense_box_reporting"].samples if not s.value} == {"silent"}
    assert families["vocsense_readings"].samples[0].value > 10_000


def test_the_map_runs_from_the_past_into_the_forecast(get):
    past, ahead = (get("map", quantity="voc", hour=LAST_HOUR_S + 3600 * hours) for hours in (0, 3))
    means = get("timeline", quantity="voc")
    assert past["horizon"] == 0
    assert (
        by_name(past["boxes"])["north"]["value"] == means["boxes"]["north"][means["hours"].index(LAST_HOUR_S)]
    )
    forecast = get("forecast", quantity="voc")
    own, box = forecast["boxes"]["north"], by_name(ahead["boxes"])["north"]
    assert (ahead["horizon"], forecast["hours"][2], forecast["levels"]) == (3, ahead["hour"], [LEVEL])
    assert [box[part] for part in ("value", "lower", "upper")] == [
        own[part][2] for part in ("value", "lower", "upper")
    ]
    assert (
        get("forecast", quantity="voc", box="north", interval=99)["boxes"]["north"]["upper"][2] > box["upper"]
    )
    assert get("map", quantity="voc")["wind"]["direction"] == pytest.approx(262, abs=2)


def test_exported_cells_lie_where_the_boxes_are(get):
    box = by_name(get("map", quantity="voc")["boxes"])["east"]
    cells = get("export/map.geojson", quantity="voc")
    own = min(cells["features"], key=lambda cell: abs(cell["properties"]["value"] - box["value"]))
    ring = np.array(own["geometry"]["coordinates"][0])
    place = [box["longitude"], box["latitude"]]
    assert (ring.min(axis=0) <= place).all()
    assert (ring.max(axis=0) >= place).all()
    (x, y), (u, v) = np.diff(ring[:3], axis=0)
    assert x * v - y * u > 0  # RFC 7946 winds outer rings anticlockwise
    assert cells["simulated"] is True


def test_a_leak_is_listed_and_is_its_incident_s(get, plant):
    (listed,) = get("leaks")
    detail = get(f"incidents/{leak(plant).id}")
    assert listed == detail["incident"]["leak"] == detail["leaks"][0]
    assert listed["place"]["equipment"][0][0] == "<b>Tanks</b>" and "since 08:" in listed["sentence"]
    assert listed["rate_kg_h"]["lower90"] < listed["rate_kg_h"]["best"] < listed["mass_kg"]["best"]
    assert get("leaks", end=(story.LEAK_FROM - story.HOUR) // 1000) == []


def test_the_source_area_is_at_the_leak(get, plant):
    area = get("source", incident=leak(plant).id)["area"]
    assert [area["longitude"], area["latitude"]] == pytest.approx(story.degrees(*story.SOURCE_M), abs=1e-3)
    cells = get("boxes/east/polar", quantity="voc")["cells"]
    assert max(cells, key=lambda cell: cell["peak"])["direction"] == 270


def test_daily_skill_adds_up_to_the_skill_by_horizon(get):
    scores = get("skill", quantity="voc")
    totals = [sum(row["count"] * row["mae"] for row in scores[part]) for part in ("by_horizon", "by_day")]
    assert totals[0] == pytest.approx(totals[1])
    assert totals[0] > 0


def test_csv_is_the_commands_csv(plant, client_of, vocsense, tmp_path):
    vocsense("gateway", "export", plant.site.folder, "--hourly", "-o", tmp_path / "out.csv")
    served = client_of(plant).get("/api/export/series.csv", params={"start": NOW_S - 40 * 86_400})
    assert served.content == (tmp_path / "out.csv").read_bytes()


def test_openairs_layout(get):
    hours = get("export/series.csv", layout="openair", box="east", start=LAST_HOUR_S, end=LAST_HOUR_S + 3600)
    assert list(hours) == ["date", "site", "voc", "wd", "ws", "voc_gas"]
    assert hours[["date", "site"]].to_numpy().tolist() == [["2026-01-31 11:00:00", "east"]]
    readings = get("export/series.csv", layout="openair", box="west", resolution="reading")
    assert readings["voc"].isna().sum() == 30
    assert readings["voc"].max() < 100
    assert get("export/series.csv", layout="openair", start=1, end=2).empty


def test_an_incident_is_shelved_brought_back_acknowledged_and_annotated(bare, client_of):
    client, path = client_of(bare), f"/api/incidents/{raise_incident(bare).id}"
    assert "name" in client.post(f"{path}/acknowledge", json={"note": "No name."}).json()["detail"]
    assert "up to 24" in client.post(f"{path}/shelve", json={"name": "a", "note": "b", "hours": 99}).text
    states = {
        "shelve": "shelved",
        "unshelve": "unacknowledged",
        "acknowledge": "acknowledged",
        "notes": "acknowledged",
    }
    for action, state in states.items():
        assert (
            client.post(f"{path}/{action}", json={"name": "shift", "note": MARKUP, "hours": 1}).status_code
            == 204
        )
        assert client.get(path).json()["incident"]["state"] == state
    assert (
        client.get(path).json()["timeline"][-1]["text"]
        == client.get("/api/audit").json()[0]["detail"]
        == MARKUP
    )


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("boxes/eats", 404, "did you mean east"),
        ("boxes/east/series", 422, "quantity: field required"),
        ("boxes/east/series?quantity=radon", 404, "no quantity named 'radon'"),
        ("boxes/east/series?quantity=voc&start=1", 422, "too long"),
        ("boxes/east/series?quantity=voc&points=99999", 422, "points"),
        ("boxes/east/series?quantity=voc&start=2026-01-01T00:00", 422, "timezone"),
        ("boxes/east/series?quantity=voc&start=9999-01-01T00:00Z", 422, "year"),
        ("boxes/east/certificate?routine=none", 404, "no routine"),
        ("timeline?quantity=voc&start=5&end=5", 422, "before end"),
        ("map?quantity=voc&grid=town", 404, "No grid named 'town'"),
        ("export/map.geojson?quantity=voc&hour=3600", 404, "no map"),
        ("export/series.csv?resolution=reading&start=1", 422, "limit is 2,000,000"),
        (f"report?start={NOW_S - 365 * 86_400}", 422, "box-days"),
        ("incidents/999", 404, "999"),
        (f"incidents/{10**30}", 422, "number"),
    ],
)
def test_a_bad_or_oversized_query_is_refused_with_its_cause(plant, client_of, path, status, cause):
    answer = client_of(plant).get(f"/api/{path}")
    assert answer.status_code == status
    assert cause in answer.json()["detail"]


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_every_route_copes_with_odd_names_on_each_database(request, tmp_path, client_of, database):
    url = request.getfixturevalue("postgres_url") if database == "postgresql" else None
    odd = f"{MARKUP}/é"
    with running(tmp_path, store={"url": url}, alarms=LEVELS) as plant:
        times = pd.to_datetime(NOW // HOUR * HOUR - HOUR * np.arange(1, 9), unit="ms", utc=True)
        import_series(plant.store, pd.DataFrame({"time": times, "station": odd, "voc": 7.0}), {"voc": "ppb"})
        plant.store.places.add(odd, 51.9, 4.3)
        raise_incident(plant)
        client, accounts = client_of(plant), Accounts(plant.store)
        accounts.add_user("day", "viewer", "a long password", "test")
        assert client.post("/api/session", json={"name": "day", "password": "a long password"}).is_success
        paths = [
            path for path, methods in client.get("/openapi.json").json()["paths"].items() if "get" in methods
        ]
        for path in paths:
            answer = client.get(path.format(box=quote(odd, safe=""), number=1), params={"quantity": "voc"})
            assert (
                answer.is_success
                or path.endswith(("certificate", "map.geojson"))
                or re.search("complaint|coverage", path)
            ), (path, answer.text)
            nul = client.get(
                path.format(box="%00", number=1), params=dict.fromkeys(["quantity", "grid", "box"], "\0")
            )
            assert nul.status_code < 500, path
        get = reader(client)
        assert get(f"boxes/{quote(odd, safe='')}/series", quantity="voc")["mean"] == [7] * 8
        assert f"'{odd}" in set(get("export/series.csv")["station"])
        assert "<img" not in get("report").rpartition("</head>")[2].partition("<script")[0]


def test_health_fails_with_the_cause(bare, client_of):
    vitals = {"broker_connected": 1, "alarms_ok": 1}
    server = WebServer(bare.site, bare.store, port=0, vitals=lambda: vitals)
    server.start()
    try:
        client = client_of(server)
        assert client.get("/healthz").json() == {"status": "ok", "faults": []}
        vitals.update(broker_connected=0, alarms_ok=0)
        answer = client.get("/healthz")
        assert answer.status_code == 503
        assert ["alarms" in fault or "broker" in fault for fault in answer.json()["faults"]] == [True, True]
        assert client.get("/api/status").json()["faults"] == answer.json()["faults"]
    finally:
        server.stop()


def test_one_table_has_one_mean_on_charts_in_the_store_and_in_training(bare, client_of):
    air = {
        "wind_direction": [90] * 4 + [270] * 2,
        "wind_speed": [1] * 4 + [9] * 2,
        "voc": [500] + [np.nan] * 5,
    }
    units, start_ms = (
        {"wind_direction": "degrees", "wind_speed": "m/s", "voc": "ppb"},
        NOW // HOUR * HOUR - HOUR,
    )
    box = FakeBox("a", units, period_s=600)
    bare.gateway.deliver(box.messages(box.readings(start_ms, air)))
    bare.gateway.settle()
    stored = bare.store.means.hours(start_ms, start_ms + HOUR).set_index("quantity")["mean"]
    query = {"quantity": "wind_direction", "start": (NOW - 9 * HOUR) // 1000, "points": 10}
    charted = client_of(bare).get("/api/boxes/a/series", params=query).json()
    table = pd.DataFrame(
        {"time": pd.to_datetime(start_ms + 600_000 * np.arange(6), unit="ms", utc=True), **air}
    )
    trained = NetworkHistory.from_table(table, pd.DataFrame({"latitude": 1, "longitude": 2}, ["a"])).values
    assert [stored["wind_direction"], *charted["mean"], trained["wind_direction"].item()] == [270] * 3
    assert np.isnan([stored["voc"], trained["voc"].item()]).all()
