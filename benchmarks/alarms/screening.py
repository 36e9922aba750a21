"""What alarms cost ingest."""

import tempfile
import time
from pathlib import Path

from support.fake_box import FakeBox
from support.plant import LEVEL
from vocsense_gateway.alarms.level_filter import LevelFilter
from vocsense_gateway.config.alarms import AlarmSettings, Level
from vocsense_gateway.site import Site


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
