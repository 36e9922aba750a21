"""The pages in Chromium. Every test also fails on a console error, a dialog or a request to anywhere else."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from pyproj import Transformer

from support.fake_box import HOUR, MINUTE, FakeBox, deliver
from support.servers import wait_until
from tests.maps import leaking
from tests.web.plant import LEVEL, LIVE_FROM, MARKUP, NOW, leak, raise_incident, running
from vocsense_core.flags import Flag
from vocsense_gateway.alarms.delivery.queue import note_attempt
from vocsense_gateway.ingest.importing import import_series
from vocsense_gateway.web.accounts import Accounts
from vocsense_gateway.web.server import WebServer

PATIENCE_MS = 90_000
QUIET = (
    "--disable-background-networking --disable-component-update --disable-sync --disable-quic --no-first-run"
)
WALL, PHONE = {"width": 1920, "height": 1080}, {"width": 375, "height": 740}

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser(program):
    chromium = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET.split())
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Opens a page. `expected` matches the console errors that the test means to cause."""
    contexts, faults = [], []

    def open_page(site, address="", size=WALL, expected="^$", tiles=()):
        # The browser's zone is not the site's, and its clock is not the gateway's.
        context = browser.new_context(viewport=size, timezone_id="Asia/Tokyo")
        contexts.append(context)
        context.set_default_timeout(PATIENCE_MS)
        own = (site.url + "/", "data:", "blob:", *tiles)
        context.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        context.on(
            "console",
            lambda m: m.type == "error" and not re.search(expected, m.text) and faults.append(m.text),
        )
        page = context.new_page()
        page.goto(f"{site.url}/#/{address}")
        return loaded(page)

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


def loaded(page):
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")
    return page


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def trace(page, name):
    return page.locator(".series").evaluate(
        "(chart, name) => chart.data.find((one) => one.name === name)", name
    )


def test_the_overview_shows_each_leak_and_marks_what_is_modelled(visit, tmp_path):
    with leaking.site_of(tmp_path) as site:
        leaking.record(site, 30, (MARKUP, 0.9))
        page = visit(site)
        expect(page.locator(".leaks li")).to_contain_text(f"{MARKUP} has been leaking about 30 kg/h")
        expect(page.locator(".map-source")).to_have_text(f"{MARKUP}, 90\u00a0%")
        expect(page.locator(".caption")).to_contain_text("Modelled")
        leaking.record(site, leak=2, **leaking.UNPLACED)
        expect(page.locator(".leaks li").last).to_contain_text("Gas has been reaching east from the west")
        expect(page.locator(".caption")).to_contain_text("Hatched: not known")
        page.get_by_role("link", name="Export", exact=True).click()
        with page.expect_download() as download:
            button(page, "Leaks as CSV").click()
        assert pd.read_csv(download.value.path())["origin"].tolist() == ["site", "unknown"]
        page.close()


def test_overview(visit, plant):
    page = visit(plant)
    expect(page.locator("#tools time")).to_contain_text("13:20:00")
    expect(page.locator(".marker")).to_have_count(7)
    expect(page.locator(".marker.alarm .name")).to_have_text("east")
    expect(page.locator(".marker.hollow")).to_have_attribute("aria-label", "silent: No current reading")
    expect(page.locator(".wind")).to_contain_text("From W")
    expect(page.locator(".map-names")).to_have_text("<b>Tanks</b>")
    expect(page.locator(".trend .bars .point").first).to_be_attached()

    # The cell that is drawn under a box holds that box's value.
    place = page.locator(".marker.alarm .value").bounding_box()
    value = page.locator(".marker.alarm .value").text_content().removeprefix("▲")
    page.add_style_tag(content=".marker { pointer-events: none }")
    page.mouse.move(place["x"] + place["width"] / 2, place["y"] + place["height"] / 2)
    assert float(page.locator(".tip b").text_content().split()[0]) == pytest.approx(float(value), rel=0.1)

    pictures = {page.locator(".map-field image").get_attribute("href")}
    for layer, title in [
        ("Uncertainty", "± ppb"),
        ("Exceedance", f"passing {LEVEL}"),
        ("Aggregation", "index"),
    ]:
        button(page, layer).click()
        expect(page.locator(".legend")).to_contain_text(title)
        pictures.add(page.locator(".map-field image").get_attribute("href"))
    assert len(pictures) == 4

    slider = page.get_by_role("slider", name="Time")
    slider.press("ArrowLeft")
    expect(page.locator(".caption")).to_contain_text("Sat 31 Jan 12:00–13:00")
    slider.press("End")
    expect(page.locator(".caption")).to_contain_text("Forecast for Sun 1 Feb 12:00–13:00")
    page.reload()
    expect(page.locator(".caption")).to_contain_text("24 h ahead")
    page.get_by_label("Day").fill("2026-01-29")
    expect(page.locator(".caption")).to_contain_text("Thu 29 Jan 23:00–00:00")
    button(page, "Now").click()
    expect(page.locator(".caption")).to_contain_text("Now, 13:20")
    page.locator(".ranking").get_by_role("link", name="east", exact=True).click()
    expect(page.locator("h1")).to_have_text("east")


def test_box(visit, plant):
    page = visit(plant, "boxes/east")
    for name in ("Calibrated", "95 % uncertainty", "Uncorrected", "Forecast, 90 %", "Raw pid_mv"):
        assert any(trace(page, name)["y"])
    peak = max(filter(None, trace(page, "Peak")["y"]))
    polar = page.locator(".polars .chart").evaluate("(chart) => chart.data[0].text")
    assert max(polar, key=lambda text: float(re.search(r"<br>(\S+)", text)[1].replace("−", "-"))).startswith(
        "From W"
    )
    expect(page.locator(".log")).to_contain_text(MARKUP)
    expect(page.get_by_text("93 % of what it was when new")).to_be_visible()

    button(page, "1 year").click()
    expect(page.get_by_text("From hour means")).to_be_visible()
    page.wait_for_function(
        "() => !document.querySelector('.series').data.some((one) => one.name === 'Uncorrected')"
    )
    assert max(filter(None, trace(page, "Peak")["y"])) == peak

    area = page.locator(".series .nsewdrag").first.bounding_box()
    page.mouse.move(area["x"] + 0.9 * area["width"], area["y"] + 50)
    page.mouse.down()
    page.mouse.move(area["x"] + 0.98 * area["width"], area["y"] + 50, steps=3)
    page.mouse.up()
    page.wait_for_url(re.compile("end="))
    assert int(re.search(r"span=(\d+)", page.url)[1]) == pytest.approx(0.08 * 365 * 86_400, rel=0.1)

    with page.expect_popup() as opened:
        page.get_by_role("link", name="Certificate").first.click()
    expect(opened.value.locator("body")).to_contain_text(MARKUP)
    expect(opened.value.locator(".js-plotly-plot")).to_be_visible()

    page.goto(f"{plant.url}/#/boxes/west?span=3600&end={LIVE_FROM // 1000 + 3600}")
    expect(page.locator(".series .annotation", has_text="Calibrating")).to_be_visible()


def test_fleet(visit, plant):
    page = visit(plant, "fleet")
    rows = page.locator("tbody tr")
    expect(rows.first).to_contain_text(re.compile(r"silentSilent2\sh ago–"))
    expect(rows.nth(1)).to_contain_text("pms5003: No frames arrive")
    page.get_by_label("Filter").fill("check")
    expect(rows).to_have_text([re.compile(r"^southCheck due.*in 3\sdays")])


def test_incidents(visit, plant):
    page = visit(plant, "incidents")
    expect(page.locator(".map-source .area")).to_be_visible()
    page.locator("tbody").get_by_role("link", name="<b>Tanks</b>").click()
    expect(page.locator("h1")).to_contain_text(re.compile(r"<b>Tanks</b>.* has been leaking about .* kg/h"))
    expect(page.locator(".lead")).to_contain_text(f"Total VOC above {LEVEL} ppb")
    expect(page.locator(".leak .tile")).to_have_text(
        [re.compile("Tanks.*Probability"), *[re.compile("interval")] * 2]
    )
    expect(page.locator(".source")).to_contain_text("Likeliest at 51.90")
    expect(page.locator(".polars .barlayer").nth(4)).to_be_visible()
    expect(page.locator(".legendtext")).to_have_count(5)


def test_skill(visit, plant, client_of):
    page = visit(plant, "skill")
    first = client_of(plant).get("/api/skill?quantity=voc").json()["by_horizon"][0]
    cells = page.locator("tbody tr").first.locator("td").all_text_contents()
    assert list(map(float, cells[:3])) == pytest.approx([1, first["mae"], first["persistence_mae"]], rel=0.01)
    expect(page.locator(".js-plotly-plot")).to_have_count(3)


def test_export(visit, plant):
    page = visit(plant, "export", expected="422")
    page.get_by_label("Layout").select_option("openair")
    with page.expect_download() as download:
        button(page, "Download CSV").click()
    assert download.value.suggested_filename == "vocsense-simulated-hours.csv"
    table = pd.read_csv(download.value.path())
    assert (table["date"][0], table["site"].nunique()) == ("2026-01-23 23:00:00", 7)  # midnight at the site
    page.get_by_label("Rows").select_option("reading")
    page.get_by_label("First day").first.fill("2020-01-01")
    button(page, "Download CSV").click()
    expect(page.get_by_role("alert")).to_contain_text("the limit is")
    with page.expect_popup() as opened:
        button(page, "Open report").click()
    expect(opened.value.get_by_role("heading", name="Completeness")).to_be_visible()


def test_every_page_fits_a_phone_and_says_that_it_is_simulated(visit, plant):
    page = visit(plant, size=PHONE)
    for address in ("fleet", "boxes/east", "incidents", f"incidents/{leak(plant).id}", "skill", "export", ""):
        page.locator("main").evaluate("(main) => (main.ariaBusy = 'true')")
        page.goto(f"{plant.url}/#/{address}")
        expect(loaded(page).locator(".simulated")).to_be_in_viewport()
        assert page.evaluate("() => document.documentElement.scrollWidth") <= PHONE["width"], address


def test_logging_in_and_acknowledging(visit, bare):
    number = raise_incident(bare).id
    for name, role in ("wall", "viewer"), ("night", "operator"):
        Accounts(bare.store).add_user(name, role, "a long password", "test")
    page = visit(bare, f"incidents/{number}", expected="401")

    def log_in(name, password="a long password"):
        page.get_by_label("Name").fill(name)
        page.get_by_label("Password").fill(password)
        button(page, "Log in").click()

    log_in("wall", "wrong")
    expect(page.get_by_role("alert")).to_have_text("Wrong name or password.")
    log_in("wall")
    expect(page.locator("h1")).to_contain_text("above 150")
    expect(button(page, "Acknowledge")).to_have_count(0)
    button(page, "Log out").click()
    log_in("night")
    button(page.locator(".notice.urgent"), "Acknowledge").click()
    page.get_by_label("Note").fill(MARKUP)
    button(page.get_by_role("dialog"), "Acknowledge").click()
    expect(page.locator(".facts")).to_contain_text("Acknowledged by night")
    expect(page.locator(".log p", has_text=MARKUP)).to_be_visible()
    expect(page.locator(".notice.urgent")).to_have_count(0)
    assert leak(bare).acknowledged_by == "night"
    page.close()


def test_an_answer_covers_what_its_dialog_showed_and_leaves_a_routes_notice(visit, bare):
    number = raise_incident(bare).id
    note_attempt(bare.store, "duty", "", "The server cannot be reached.")
    page = visit(bare, f"incidents/{number}")
    button(page.locator(".notice.urgent"), "Acknowledge").click()
    bare.clock.now_ms += MINUTE
    raise_incident(bare, ppb=9000)
    page.get_by_label("Your name").fill("Night shift")
    page.get_by_label("Note").fill("Seen at 900")
    button(page.get_by_role("dialog"), "Acknowledge").click()
    expect(page.locator(".log p", has_text="Seen at 900")).to_be_visible()
    expect(page.locator(".facts")).to_contain_text("Unacknowledged")
    expect(page.locator(".notice", has_text="Alarms are not reaching duty.")).to_be_visible()
    bare.clock.now_ms += HOUR
    raise_incident(bare, ppb=20)
    expect(page.locator(".facts")).to_contain_text("At least 2 min, end unknown")
    page.close()


def test_a_page_updates_itself_ages_its_data_and_says_when_the_gateway_is_lost(visit, bare):
    server = WebServer(bare.site, bare.store, port=0)
    server.start()
    try:
        page = visit(server, expected="ERR_CONNECTION|ERR_EMPTY|Failed to fetch")
        expect(page.get_by_text("No readings yet")).to_be_visible()
        bare.store.places.add("east", 51.9, 4.3)
        raise_incident(bare)
        expect(page.locator(".marker .value")).to_have_text("▲900")
        expect(page.locator(".notice.urgent")).to_contain_text("above 150")
        expect(page.locator(".simulated")).to_have_count(0)
        bare.clock.now_ms += 10 * MINUTE
        expect(page.locator(".marker .value")).to_have_text("?")
        expect(page.locator(".caption")).to_contain_text("No current readings")
    finally:
        server.stop()
    expect(page.locator(".notice.urgent")).to_contain_text("Gateway lost.")
    expect(page.locator("main")).to_have_css("filter", "grayscale(1)")
    server = WebServer(bare.site, bare.store, port=server.port)
    server.start()
    try:
        expect(page.get_by_text("Connected")).to_be_visible()
        page.close()
    finally:
        server.stop()


def test_old_recordings_are_dated_and_a_site_with_no_level_is_told(visit, tmp_path):
    with running(tmp_path) as site:
        times = pd.to_datetime(
            (NOW // HOUR - 400 * 24) * HOUR + HOUR * pd.RangeIndex(30), unit="ms", utc=True
        )
        for i, name in enumerate([MARKUP, "b", "c"]):
            site.store.places.add(name, 40.4 + 0.02 * i, -3.7 + 0.03 * (i % 2))
            import_series(site.store, pd.DataFrame({"time": times, "station": name, "toluene": 2.0 + i}), {})
        site.store.places.add("other", 40.42, -3.65)
        import_series(site.store, pd.DataFrame({"time": times, "station": "other", "temperature": 9.0}), {})
        site.gateway.settle()
        page = visit(site)
        expect(page.locator(".marker.hollow")).to_have_attribute("aria-label", "other: No such sensor")
        expect(page.locator("#remarks")).to_contain_text("No alarm level is set")
        expect(page.locator(".caption")).to_contain_text(
            re.compile(r"28 Dec 2024 17:00–18:00.*399\sdays ago")
        )
        expect(page.locator(".marker .value")).to_have_text(["2", "3", "4"])
        expect(button(page, "Exceedance")).to_be_disabled()
        page.locator(".ranking").get_by_role("link", name=MARKUP).click()
        expect(page.locator("h1")).to_have_text(MARKUP)
        assert set(trace(loaded(page), "Calibrated")["y"]) == {2}
        page.close()


def test_a_site_with_tiles_gets_the_ones_under_its_boxes(visit, tmp_path):
    asked = []

    class Tiles(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(tuple(map(int, self.path.strip("/").split("/"))))
            self.send_response(200)
            self.send_header("Content-Type", "image/svg+xml")
            self.end_headers()
            self.wfile.write(b'<svg xmlns="http://www.w3.org/2000/svg" width="256" height="256"/>')

    with ThreadingHTTPServer(("127.0.0.1", 0), Tiles) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        origin = f"http://127.0.0.1:{server.server_port}/"
        with running(tmp_path, web={"tiles": origin + "{z}/{x}/{y}", "tiles_credit": "Test tiles"}) as site:
            site.store.places.add("east", 51.9, 4.3)
            deliver(site.store, box := FakeBox("east"), box.readings(NOW - 10_000, [20]))
            page = visit(site, tiles=[origin])
            expect(page.locator(".credit")).to_have_text("Test tiles")
            x, y = Transformer.from_crs(4326, 3857).transform(51.9, 4.3)
            wait_until(lambda: asked, "a tile")
            zoom = asked[0][0]
            under = zoom, *(int(2**zoom * (0.5 + metres / 40_075_016.686)) for metres in (x, -y))
            wait_until(lambda: under in asked, "the tile under the box")
            page.close()
        server.shutdown()


def test_a_forecast_does_not_reassure_during_a_leak_that_it_has_not_seen(visit, bare):
    times = pd.to_datetime(NOW // HOUR * HOUR - HOUR * pd.RangeIndex(1, 30), unit="ms", utc=True)
    bare.store.places.add("east", 51.9, 4.3)
    import_series(bare.store, pd.DataFrame({"time": times, "station": "east", "voc": 20.0}), {"voc": "ppb"})
    raise_incident(bare)
    page = visit(bare)
    expect(page.locator(".tile", has_text="Chance of passing")).to_contain_text(
        "–Lags behind the present rise"
    )
    page.get_by_role("slider", name="Time").press("End")
    expect(page.locator(".caption")).to_contain_text(re.compile("by persistence.*A level is passed now"))
    page.close()


def test_an_incident_shows_its_exact_level_and_the_flagged_readings_that_raised_it(visit, tmp_path):
    levels = [{"quantity": "voc", "level": 12.5, "unit": "ppb"}]
    with running(tmp_path / "site", alarms={"levels": levels}) as site:
        site.store.places.add("east", 51.9, 4.3)
        box = FakeBox("east")
        span_gas = box.readings(NOW - 10 * MINUTE, [5000] * 6, Flag.CALIBRATING)
        railed = box.readings(NOW - MINUTE, [900] * 6, Flag.POSSIBLY_BLIND | Flag.OVER_RANGE)
        site.gateway.deliver(box.messages(span_gas + railed))
        site.gateway.settle()
        page = visit(site, f"incidents/{leak(site).id}")
        expect(page.locator(".facts")).to_contain_text(re.compile(r"PeakAt least 900\sppbLevel12\.5\sppb"))
        expect(page.locator(".marker .value")).to_have_text("≥900")
        drawn = page.locator(".incident .chart").first.evaluate("chart => chart.data[0].y")
        assert set(drawn) - {None} == {900}
        page.close()


def test_span_gas_is_not_given_as_a_silent_boxs_last_value(visit, bare):
    box = FakeBox("east")
    bare.gateway.deliver(box.messages(box.readings(NOW - HOUR, [5000] * 6, Flag.CALIBRATING)))
    bare.gateway.settle()
    page = visit(bare, "boxes/east")
    expect(page.locator(".values .tile")).to_contain_text("Last one left out")
    page.close()


def test_a_leak_that_is_over_does_not_hide_one_that_goes_on(visit, bare, client_of):
    times = pd.to_datetime(NOW // HOUR * HOUR - HOUR * pd.RangeIndex(1, 30), unit="ms", utc=True)
    bare.store.places.add("east", 51.9, 4.3)
    import_series(bare.store, pd.DataFrame({"time": times, "station": "east", "voc": 20.0}), {"voc": "ppb"})
    raise_incident(bare)
    [going_on] = [one for one in client_of(bare).get("/api/incidents").json() if one["kind"] == "level"]
    page = visit(bare)
    page.route("**/api/incidents", lambda route: route.fulfill(json=[going_on | {"end_ms": NOW}, going_on]))
    page.reload()
    loaded(page).get_by_role("slider", name="Time").press("End")
    expect(page.locator(".caption")).to_contain_text("A level is passed now")
    page.close()
