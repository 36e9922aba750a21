"""How long a leak takes to page while another box floods the gateway with one kind of record."""

import itertools
import multiprocessing
import time
from contextlib import closing

import msgspec
import numpy as np

from support import servers
from support.daemon_plant import daemon_plant
from support.fake_box import DAY, FakeBox
from vocsense_core import topics
from vocsense_core.mqtt import Link
from vocsense_core.records import Anchor, Event, Health, Quantity, Routine

_LEAKS = 8
_RECORDS = 60_000  # in a flood, which is sent at once and then again until the leaks have paged
_LONGEST_S = 120


def _routine(i, now_ms):
    start_ms = now_ms - DAY - 1000 * i
    return Routine(
        f"r{i}", "check", "voc", "failed" if i % 2 else "passed", start_ms, start_ms + 500, True, 1, 0
    )


def _plumes(box, now_ms):
    values = np.where(np.arange(_RECORDS) % 100 < 60, 900, 20)
    return box.readings(now_ms - 10_000 * _RECORDS, values)


FLOODS = {
    "nothing": lambda box, now_ms: [],
    "routines": lambda box, now_ms: [_routine(i, now_ms) for i in range(_RECORDS)],
    "anchors and routines": lambda box, now_ms: [
        Anchor(i, 0, now_ms) if i % 2 else _routine(2 * i, now_ms) for i in range(_RECORDS)
    ],
    "layouts": lambda box, now_ms: [
        msgspec.structs.replace(box.layout, sampling={"n": i}) for i in range(_RECORDS)
    ],
    "layouts with new quantities": lambda box, now_ms: [
        msgspec.structs.replace(box.layout, quantities=(*box.layout.quantities, Quantity(f"q{i}", "ppb")))
        for i in range(_RECORDS)
    ],
    "events and reports": lambda box, now_ms: [
        Event(now_ms, "note", "x" * 200) if i % 2 else Health(now_ms, True, "1", 0, 10**9)
        for i in range(_RECORDS)
    ],
    "damaged records": lambda box, now_ms: [msgspec.msgpack.encode([99, i]) for i in range(_RECORDS)],
    "a week's backlog of plumes": _plumes,
}


def _flood(port, kind, now_ms, ready):
    """As new streams, so that none of it is a duplicate."""
    records, deadline = FLOODS[kind](FakeBox("noisy"), now_ms), time.monotonic() + _LONGEST_S
    with closing(Link("127.0.0.1", port, "noisy", [topics.acks("noisy")])) as link:
        servers.wait_until(lambda: link.pump(0.1) == [] and link.connected, "the broker")
        for stream in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count(1)):
            box = FakeBox("noisy")
            box.stream = stream
            for message in box.messages(records):
                link.publish(*message)
            link.pump(0)
            ready.set()
            for _ in range(30):
                link.pump(0.1), time.sleep(0.1)


def seconds_to_page(folder, kind):
    """For each leak, from the publish of its readings to the webhook."""
    context, times = multiprocessing.get_context("spawn"), []
    with daemon_plant(folder) as site:
        site.box("noisy", -100_000)
        boxes = [site.box(f"b{i}", 20_000 * i) for i in range(_LEAKS)]
        for box in boxes:
            site.send(box, [20], ago_ms=30_000, tick=False)
        ready = context.Event()
        flood = context.Process(target=_flood, args=(site.broker.port, kind, site.now, ready))
        flood.start()
        try:
            ready.wait(60)
            for box in boxes:
                sent = time.monotonic()
                site.send(box, [900] * 3, tick=False)
                pages = servers.wait_until(
                    lambda b=box: [p for p in site.pages() if b.name in p["boxes"]], "the page"
                )
                times.append(pages[0]["received"] - sent)
                time.sleep(0.7)
        finally:
            flood.terminate()
            flood.join()
    return times
