"""`gateway run` and mosquitto as processes, and boxes on their drivers, to a webhook and a mail server."""

import json
import subprocess
import time
from contextlib import ExitStack, closing

import numpy as np

from support.fake_box import HOUR, FakeBox
from support.plant import DEGREES_PER_METRE, LEVEL
from support.servers import VOCSENSE, Daemon, free_port, wait_until
from vocsense_core.flags import Flag
from vocsense_core.mqtt import Link
from vocsense_edge.config import load_config
from vocsense_edge.folder import BoxFolder
from vocsense_edge.simulation import SimulatedBox
from vocsense_gateway.alarms import queries
from vocsense_gateway.leaks import sources
from vocsense_gateway.site import Site

BOX = """
box = "{name}"
simulated = true
trust_clock = true
period_s = {period}
window_s = {window}
uplink = {{ port = {port} }}
routines = {{ stable_s = 3, clear_s = 1 }}
pid = {{ model = "minipid2-ppb" }}
device = [{{ type = "ads1115", channels = {{ pid_mv = 0 }} }}, {{ type = "sht4x" }}]
"""


def box_folder(tmp_path, name, port, period=10, window=60):
    (tmp_path / name).mkdir()
    (tmp_path / name / "box.toml").write_text(BOX.format(name=name, port=port, period=period, window=window))
    return tmp_path / name


def make_site(tmp_path, broker, webhook, url=None, level=LEVEL, more=(), **alarms):
    routes = [{"name": "duty", "url": webhook.url}, *more]
    alarms |= {"levels": [level], "routes": routes}
    mqtt = {"embedded": False, "port": broker.port}
    return Site.create(tmp_path / "site", name="Works", mqtt=mqtt, store={"url": url}, alarms=alarms)


def gateway(site, name="gateway"):
    port = free_port()
    return Daemon(
        [*VOCSENSE, "gateway", "run", site.folder, "--http-port", port], site.folder / f"{name}.log", port
    )


def publish_until(link, messages, condition):
    """Again and again, as a box does until it is acknowledged."""

    def attempt():
        for message in messages:
            link.publish(*message)
        link.pump(0.2)
        return condition()

    wait_until(attempt, "the readings to take effect")


def test_span_gas_does_not_page_and_a_pid_at_its_rail_does(tmp_path, mosquitto, webhook, mailbox):
    mail = {"name": "mail", "url": mailbox.url}
    site = make_site(
        tmp_path, mosquitto, webhook, level=LEVEL | {"duration_s": 2}, more=[mail], heartbeat_url=webhook.url
    )
    folder = box_folder(tmp_path, "fence-1", mosquitto.port, period=1, window=2)
    box = Daemon([*VOCSENSE, "edge", "run", "--folder", folder], tmp_path / "box.log")
    sampler = Link("127.0.0.1", mosquitto.port, "sampler", ["vocsense/alarms/sample/fence-1"])
    with gateway(site), box, site.open_store() as store, closing(sampler):

        def readings():
            blocks = store.readings.blocks("fence-1", store.now_ms() - HOUR, store.now_ms() + HOUR)
            return [
                (v, f)
                for b in blocks
                for v, f in zip(b.values[:, b.column("voc")], b.flags[:, b.column("voc")], strict=True)
            ]

        wait_until(readings, "a reading")
        gas = f'echo "${{VOCSENSE_PPB:+voc = $VOCSENSE_PPB}}" > {folder}/air.toml'
        labels = ["--technician", "t", "--cylinder", "c", "--expiry", "2099-01-01", "--gas-command", gas]
        subprocess.run(
            [*VOCSENSE, "edge", "check", "voc", "--ppb", "1000", "-y", *labels, "--folder", folder],
            check=True,
        )
        wait_until(lambda: not any(f & Flag.CALIBRATING for _, f in readings()[-4:]), "the gas to clear")
        assert sum(value > 800 for value, _ in readings()) >= 3
        assert not webhook.messages and not queries.open_incidents(store)

        wait_until(lambda: sampler.pump(0.05) is not None and sampler.connected, "the sampler to connect")
        (folder / "air.toml").write_text("pid_mv = 3200")
        (page,) = wait_until(webhook.pages, "the page")
        assert (page["priority"], page["boxes"], page["site"]) == ("high", ["fence-1"], "Works")
        assert "at least" in page["details"][0]
        (letter,) = wait_until(lambda: mailbox, "the e-mail")
        assert letter["Subject"] == "[Works] HIGH: voc above 500 ppb as isobutylene at fence-1"
        ((_, trigger),) = wait_until(lambda: sampler.pump(0.1), "the sampler's trigger")
        assert json.loads(trigger)["incident"] == page["incident"]
        assert webhook.beats


def test_fog_over_the_fleet_does_not_page_and_a_leak_in_it_does(tmp_path, mosquitto, webhook):
    site, start_s = make_site(tmp_path, mosquitto, webhook), time.time() // 60 * 60 - 25 * 60

    def fog(dirt_mv):
        return lambda t: {
            "voc": 20,
            "humidity": np.interp(t - start_s, [60, 600], [80, 99]),
            "pid_dirt_mv": dirt_mv,
        }

    with gateway(site), site.open_store() as store, ExitStack() as stack:
        boxes = []
        for i, dirt_mv in enumerate([28, 35, 40, 32]):
            folder = box_folder(tmp_path, f"b{i}", mosquitto.port)
            store.places.add(f"b{i}", 0, 200 * i * DEGREES_PER_METRE)
            box = SimulatedBox(folder, load_config(BoxFolder(folder)), start_s, fog(dirt_mv), seed=i)
            boxes.append(stack.enter_context(closing(box)))

        def run_to(minute):
            for box in boxes:
                box.advance(start_s + 60 * minute)
                box.drain()

        run_to(18)
        wait_until(
            lambda: [one for one in queries.open_incidents(store) if len(one.boxes) == 4], "the damp alarm"
        )
        # Neighbours get 30 s to come in, the gateway compares every 10, and a test waits behind any page.
        time.sleep(41)
        subprocess.run([*VOCSENSE, "gateway", "test-alarm", site.folder], check=True)
        assert [message["event"] for message in webhook.messages] == ["test"]
        assert [one.priority for one in queries.open_incidents(store)] == ["low"]

        boxes[1].gas = {"voc": 1500}  # less than `damp_limit_ppb`, so only the contrast can tell
        run_to(24)
        (page,) = wait_until(lambda: webhook.pages()[1:], "the page")
        assert (page["event"], page["priority"], page["boxes"][0]) == ("promoted", "high", "b1")
        wait_until(lambda: sources.source(store), "the look for a source")
    assert "Traceback" not in (site.folder / "gateway.log").read_text()


def test_two_gateways_page_once_and_the_second_takes_over_an_unsent_page(
    tmp_path, mosquitto, webhook, postgres_url
):
    site = make_site(tmp_path, mosquitto, webhook, postgres_url)
    link = Link("127.0.0.1", mosquitto.port, "box", [])
    with gateway(site, "first") as first, gateway(site, "second"), site.open_store() as store, closing(link):
        for name, longitude in ("a", 0), ("far", 1):
            store.places.add(name, 0, longitude)
        a, far = FakeBox("a"), FakeBox("far")
        publish_until(link, a.messages(a.readings(store.now_ms() - 30_000, [900] * 3)), webhook.pages)
        webhook.statuses += [503] * 1000
        publish_until(
            link, far.messages(far.readings(store.now_ms() - 30_000, [900] * 3)), lambda: webhook.refused
        )
        first.kill()
        webhook.statuses.clear()
        wait_until(lambda: len(webhook.pages()) > 1, "the second gateway")
        subprocess.run([*VOCSENSE, "gateway", "test-alarm", site.folder], check=True)
        assert [page["boxes"] for page in webhook.pages()] == [["a"], ["far"], []]
        assert webhook.pages()[1]["id"] == webhook.refused[0]["id"]
        wait_until(lambda: sources.source(store, 2), "the look for a source")
    assert "Traceback" not in (site.folder / "second.log").read_text()
