"""Total VOC is expressed as one gas at a site, and everything converts by that gas and names it."""

import gzip
import io
from pathlib import Path

import httpx
import pandas as pd
import pytest
from pytest import approx

from support.fake_box import DAY, HOUR, MINUTE, T0, Clock, FakeBox, deliver
from vocsense_core.flags import Flag
from vocsense_core.records import Event, GasPoint, Routine
from vocsense_gateway.alarms import queries
from vocsense_gateway.reports.certificates import certificate
from vocsense_gateway.reports.period import period_report
from vocsense_gateway.runtime.daemon import Gateway
from vocsense_gateway.site import Site
from vocsense_gateway.web.server import WebServer

BENZENE_UG = 78.11 / 24.055  # µg/m³ in 1 ppb


def hours(store, box):
    return store.means.hours(T0, T0 + 9 * DAY, ["voc"], [box])


def send(store, name, gas, hour, value, minutes=60):
    box = FakeBox(name, period_s=60, gas=gas)
    deliver(store, box, box.readings(T0 + round(hour * HOUR), [value] * minutes))


def changes(store):
    return [e.detail.partition(". The")[0] for e in store.audit.entries() if e.action == "change gas"]


def test_a_change_of_gas_is_logged_and_makes_no_step_in_the_series(store):
    send(store, "a", "isobutylene", 0, 100)
    assert changes(store) == []
    send(store, "a", "hexane", 1, 330)
    send(store, "a", "hexane", 2, 330)
    assert hours(store, "a")["mean"].tolist() == approx([100] * 3)
    assert changes(store) == [
        "From 2026-01-01T01:00:00Z the box reports voc as hexane, no longer as isobutylene"
    ]
    assert "as hexane" in store.records.find(Event, "a")[0].record.text


def test_a_change_is_logged_once_in_whatever_order_its_hours_come(store):
    for hour, gas in [(3, "benzene"), (2, "benzene"), (0, "toluene"), (1, "toluene"), (0, "toluene")]:
        send(store, "a", gas, hour, 1)
    assert changes(store) == [
        "From 2026-01-01T02:00:00Z the box reports voc as benzene, no longer as toluene"
    ]


def test_a_gas_that_was_tried_for_ten_minutes_is_logged_both_ways(store):
    box, other = FakeBox("a", period_s=600), FakeBox("a", period_s=600, gas="benzene")
    deliver(store, box, [*box.readings(T0, [1] * 2), *box.readings(T0 + 30 * MINUTE, [1] * 3)])
    deliver(store, other, other.readings(T0 + 20 * MINUTE, [1]))
    assert [text[16:21] for text in changes(store)] == ["00:20", "00:30"]


def test_a_gas_that_cannot_be_converted_is_flagged_and_off_the_map(store):
    send(store, "a", "benzene", 0, 10)
    send(store, "b", "limonene, 136.24 g/mol", 0, 10)
    assert hours(store, "b")[["mean", "flags"]].values.tolist() == [[10, Flag.OTHER_GAS]]
    assert store.means.hourly("voc", T0, T0 + HOUR).isna().iloc[0].to_dict() == {"a": False, "b": True}
    assert len(changes(store)) == 1


@pytest.mark.parametrize(
    ("unit", "gas", "value", "title"),
    [
        ("µg/m³", "benzene", 155, "500 µg/m³ as benzene"),
        ("µg/m³", "benzene", 153, None),
        ("ppb", "toluene", 501, "500 ppb as toluene"),
        ("ppb as benzene", "toluene", 520, None),
        ("ppb AS Benzene", "toluene", 529, "500 ppb as benzene"),
        ("ppb", "styrene", 430, "500 ppb as benzene"),  # 506 as the site's gas
        ("ppb as benzene", "limonene, 136.24 g/mol", 501, "500 ppb as limonene, 136.24 g/mol"),
    ],
)
def test_a_level_converts_by_the_gas_and_is_never_missed_for_it(tmp_path, unit, gas, value, title):
    levels = [{"quantity": "voc", "level": 500, "unit": unit}]
    site = Site.create(tmp_path, units={"voc": "ppb as benzene"}, alarms={"levels": levels})
    box = FakeBox("a", gas=gas)
    with Gateway(site, Clock(T0 + MINUTE), mqtt_port=0, ticking=False) as gateway:
        gateway.deliver(box.messages(box.readings(T0, [value] * 6)))
        gateway.settle()
        titles = [one.title for one in queries.open_incidents(gateway.store) if one.kind == "level"]
    assert titles == [f"voc above {title} at a"] * bool(title)


@pytest.fixture
def benzene(tmp_path):
    """Ten hours above 100 µg/m³ as benzene, of which seven would be as isobutylene."""
    levels = [{"quantity": "voc", "level": level, "unit": "µg/m³"} for level in (100, 500)]
    site, box = (
        Site.create(tmp_path / "site", alarms={"levels": levels}),
        FakeBox("a", period_s=3600, gas="benzene"),
    )
    point = GasPoint(1000, 95, 990, 1000, 200, True)
    span = Routine("r", "span", "voc", "passed", T0, T0 + MINUTE, True, 1, 0, "ppb", points=(point,))
    with Gateway(site, Clock(T0 + DAY), mqtt_port=0, ticking=False) as gateway:
        gateway.store.places.add("a", 50, 4)
        gateway.deliver(box.messages([*box.readings(T0, [35] * 3 + [50] * 7 + [10] * 14), span]))
        gateway.settle()
        yield gateway


def test_the_report_and_certificates_convert_by_the_gas_and_name_it(benzene):
    report = period_report(benzene.site, benzene.store, T0, T0 + DAY).html()
    assert "<td>voc 100 µg/m³ as benzene</td><td>10</td>" in report.replace(' class="number"', "")
    assert "voc (ppb as benzene)" in report
    page = certificate(benzene.site, benzene.store, "a", "r").html()
    assert (
        page.index("Calibration gas")
        < page.index("isobutylene")
        < page.index("reports as")
        < page.index("benzene")
    )


def test_the_api_converts_by_the_gas_and_names_it(benzene):
    with WebServer(benzene.site, benzene.store, port=0) as web, httpx.Client(base_url=web.url) as client:
        (voc,) = client.get("/api/site").json()["quantities"]
        assert [level["value"] for level in voc["levels"]] == approx([30.8, 154.0], abs=0.05)
        routes = ["map", "forecast", "skill", "boxes/a/series", "boxes/a/polar"]
        answers = [voc, *(client.get(f"/api/{route}?quantity=voc").json() for route in routes)]
        answers += client.get("/api/maps").json()
        assert {(answer["unit"], answer["gas"]) for answer in answers} == {("ppb", "benzene")}
        assert client.get("/api/export/boxes.geojson").json()["gases"] == {"voc": "benzene"}
        assert 'gas="benzene"' in client.get("/metrics").text
        table = pd.read_csv(io.StringIO(client.get("/api/export/series.csv?unit=voc=ug/m3").text))
        assert table.iloc[0, 2:].to_dict() == {
            "voc (µg/m³)": approx(35 * BENZENE_UG, 1e-4),
            "voc_gas": "benzene",
        }
        assert client.get("/api/export/series.csv?unit=voc=mV").status_code == 422


def test_an_export_in_any_unit_comes_back_as_it_was(benzene, vocsense, tmp_path):
    out, folder = tmp_path / "out.csv", benzene.site.folder
    vocsense("gateway", "export", folder, "--hourly", "--unit", "voc=mg/m3 as toluene", "-o", out)
    first = pd.read_csv(out).iloc[0]
    assert (first["voc (mg/m³)"], first["voc_gas"]) == (
        approx(35 / 0.53 * 0.56 * 92.14 / 24_055, 1e-4),
        "toluene",
    )
    pd.read_csv(out).assign(station="copy").to_csv(out, index=False)
    vocsense("gateway", "import", folder, "--readings", out)
    assert hours(benzene.store, "copy")["mean"].tolist() == approx(hours(benzene.store, "a")["mean"].tolist())
    pd.read_csv(out).assign(voc_gas=["toluene", "benzene"] * 12).to_csv(out, index=False)
    assert (
        "line 3: voc changes from"
        in vocsense("gateway", "import", folder, "--readings", out, status=1).output
    )


def test_a_site_can_change_its_unit_and_gas_and_maps_and_forecasts_follow(benzene):
    benzene.stop()
    settings = benzene.site.folder / "gateway.toml"
    settings.write_text(settings.read_text().replace("[units]", '[units]\nvoc = "ug/m3 as isobutylene"'))
    site, expected = Site(benzene.site.folder), approx(10 / 0.53 * 56.11 / 24.055, 1e-3)
    with (
        Gateway(site, benzene.clock, mqtt_port=0, ticking=False) as gateway,
        WebServer(site, gateway.store, port=0) as web,
        httpx.Client(base_url=f"{web.url}/api/", params={"quantity": "voc"}) as client,
    ):
        # Until they are made again, nothing is shown in the old unit under the new name.
        last = {"hour": (T0 + DAY - HOUR) // 1000}
        assert (client.get("forecast").json(), client.get("map", params=last).json()["cells"]) == (None, None)
        gateway.settle()
        assert client.get("forecast").json()["boxes"]["a"]["value"][0] == expected
        shown = client.get("map", params=last).json()
        assert (
            [cell for row in shown["cells"]["value"] for cell in row if cell]
            == [shown["boxes"][0]["value"]]
            == [expected]
        )
        assert gateway.store.audit.entries(subject="units")[0].detail.startswith(
            "voc in ug/m3 as isobutylene"
        )


def test_history_that_names_no_gas_takes_the_first_box_s(store, site, vocsense, tmp_path):
    (tmp_path / "old.csv").write_text("time,station,voc (ppb)\n2026-01-01T00:00Z,a,7\n")
    vocsense("gateway", "import", site.folder, "--readings", tmp_path / "old.csv")
    send(store, "a", "benzene", 1, 8)
    assert (store.units.all(), hours(store, "a")["mean"].tolist()) == ({"voc": "ppb as benzene"}, [7, 8])


def test_a_first_release_site_of_several_gases_is_brought_to_one(tmp_path):
    """Made by 0.1.0: `a` on benzene, `b` moved to it from isobutylene, one on toluene, one on a mixture."""
    fixture = Path(__file__).parent.parent / "formats/format-1/store-gases.db.gz"
    (tmp_path / "store.db").write_bytes(gzip.decompress(fixture.read_bytes()))
    with Site.create(tmp_path).open_store() as store:
        store.rollups.catch_up()
        assert store.units.all() == {"voc": "ppb as benzene"}
        found = store.means.hours(T0, T0 + 3 * DAY)
        assert found["box"].tolist() == ["a", "b", "b", "b", "mixture", "toluene"]
        # Retention has deleted the readings of b's first hour, and the mixture's factor is not known.
        assert found["mean"].tolist() == approx([53, 100, 53, 53, 55, 53])
        assert (found["flags"] == int(Flag.OTHER_GAS)).tolist() == [False, True, False, False, True, False]
        assert len(changes(store)) == 3
