"""From a box's publish to the webhook, through a broker and `gateway run`; and what alarms cost ingest."""

import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from support import servers
from support.fake_box import FakeBox
from support.webhook import serving_webhook
from vocsense_core import topics
from vocsense_core.mqtt import Link
from vocsense_gateway.alarms.level_filter import LevelFilter
from vocsense_gateway.config.alarms import AlarmSettings, Level
from vocsense_gateway.site import Site

LEVEL = {"quantity": "voc", "level": 500, "unit": "ppb"}


def seconds_to_page(leaks):
    """The broker's name, and for each leak the time from the reading that completes its duration."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        webhook, http_port = stack.enter_context(serving_webhook()), servers.free_port()
        broker = servers.find_program("mosquitto") and stack.enter_context(servers.mosquitto(folder))
        mqtt = {"embedded": not broker, "port": broker.port if broker else servers.free_port()}
        alarms = {"levels": [LEVEL], "routes": [{"name": "duty", "url": webhook.url}]}
        site = Site.create(folder / "site", mqtt=mqtt, web={"port": http_port}, alarms=alarms)
        boxes = [FakeBox(f"box-{i}") for i in range(leaks)]
        with site.open_store() as store:
            for i, box in enumerate(boxes):
                store.places.add(box.name, 0, i)  # far apart, so that each leak is an incident
        run = [*servers.VOCSENSE, "gateway", "run", site.folder]
        stack.enter_context(servers.Daemon(run, folder / "gateway.log", http_port))
        link = stack.enter_context(closing(Link("127.0.0.1", mqtt["port"], "box", [topics.acks("+")])))
        times = []
        for box in boxes:
            *early, last = box.readings(time.time() * 1000 - 30_000, [900] * 3)
            (opening,) = box.messages(early)
            servers.wait_until(lambda m=opening: (link.publish(*m), link.pump(1))[1], "an acknowledgement")
            link.pump(0.3)
            sent = time.monotonic()
            link.publish(*box.messages([last])[0])
            link.pump(1)
            pages = servers.wait_until(lambda: webhook.pages()[len(times) :], "the page")
            times.append(pages[0]["received"] - sent)
        return "mosquitto" if broker else "the embedded broker", np.array(times)


def screening_microseconds(boxes=10_000):
    """CPU time for a reading in clean air, when each comes alone."""
    fleet = [FakeBox(f"box-{i}", signals={"voc_recent": "ppb"}) for i in range(boxes)]
    fresh = [(box.layout, box.readings(0, [20], signals=20)) for box in fleet]
    with tempfile.TemporaryDirectory() as name, Site.create(Path(name)).open_store() as store, store.read():
        screen = LevelFilter(AlarmSettings(levels=(Level(**LEVEL),)), store)
        screen(fresh)
    began = time.process_time()
    for _ in range(10):
        screen(fresh)
    return (time.process_time() - began) / (10 * boxes) * 1e6
