"""Each trial runs the real daemon, with means, alarms and maps, behind mosquitto."""

import subprocess
import sys
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.request import urlopen

import numpy as np
from sqlalchemy import func, select

from benchmarks.gateway.load import Load, publication
from benchmarks.gateway.recording import HOUR, PERIOD_MS, Recording
from support import servers
from support.fake_box import means_behind
from vocsense_core import topics, wire
from vocsense_core.records import Layout, Record
from vocsense_core.times import HOUR_MS, hour_of
from vocsense_gateway.ingest.ingest import Ingest
from vocsense_gateway.site import Site
from vocsense_gateway.store import tables

_QUEUES = "max_queued_messages 1000000\n"  # or mosquitto would drop what the peer is too slow for
_LEVELS = [{"quantity": name, "level": 500, "unit": "ppb"} for name in ("voc", "no2")]


def _message(first: int, records: list[Record]) -> bytes:
    encoded = list(map(wire.encode_record, records))
    return wire.encode_message(1, first, encoded, compress=len(records) > 1)


def _packet(layout: Layout, first: int, records: list[Record]) -> bytes:
    return publication(topics.records(layout.box), _message(first, records))


@dataclass
class Running:
    site: Site
    publishers: Load
    pid: int
    layouts: list[Layout]

    def memory_mib(self) -> float:
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * 4096 / 2**20

    def cpu_s(self) -> float:
        return sum(map(int, Path(f"/proc/{self.pid}/stat").read_text().split()[13:15])) / 100

    def check_stored(self, expected: int) -> None:
        with self.site.open_store() as store, store.read() as connection:
            stored = connection.scalar(select(func.sum(tables.packs.c.readings))) or 0
            for data in connection.scalars(select(tables.arrivals.c.readings)):
                stored += len(wire.decode_records(data))
        if stored != expected:
            raise SystemExit(f"{expected:,} readings were acknowledged, and {stored:,} are stored.")


@contextmanager
def _gateway(
    folder: Path, recording: Recording, boxes: int, url: str | None = None, shift_s: float = 0.0
) -> Iterator[Running]:
    folder.mkdir()
    layouts = [recording.layout(f"box-{i:05}") for i in range(boxes)]
    with servers.mosquitto(folder, _QUEUES) as broker:
        port = servers.free_port()
        mqtt = {"embedded": False, "port": broker.port}
        site = Site.create(
            folder / "site", mqtt=mqtt, web={"port": port}, store={"url": url}, alarms={"levels": _LEVELS}
        )
        places = np.random.default_rng(0).uniform([40, -4], [41, -3], (boxes, 2)).tolist()
        with site.open_store() as store, store.write() as connection:
            store.boxes.add(*(layout.box for layout in layouts))
            rows = [(layout.box, 0, *place, False, "") for layout, place in zip(layouts, places, strict=True)]
            connection.execute(
                tables.placements.insert(),
                [dict(zip(tables.placements.c.keys(), row, strict=True)) for row in rows],
            )
        command = [sys.executable, "-m", "benchmarks.gateway.shifted", site.folder, shift_s]
        with (
            servers.Daemon(command, folder / "gateway.log", port) as daemon,
            closing(Load(broker.port)) as publishers,
        ):
            servers.wait_until(lambda: _healthy(port), "the gateway to subscribe")
            publishers.deliver({layout.box: [_packet(layout, 0, [layout])] for layout in layouts}, 1, 1)
            yield Running(site, publishers, daemon.process.pid, layouts)
            if not _healthy(port):
                raise SystemExit(f"The gateway is failing:\n{daemon.log.read_text()}")


def _healthy(port: int) -> bool:
    with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/healthz", timeout=60):
        return True
    return False


def peer(folder: Path, recording: Recording, count: int) -> tuple[float, float]:
    """Readings a second, and bytes a reading. It is sent everything at once, and owes no acknowledgement."""
    folder.mkdir()
    readings = recording.readings(recording.layout("box"), 0, count)
    flood = b"".join(
        publication(f"peer/box-{i % 1000}", recording.as_json(r)) for i, r in enumerate(readings)
    )
    with servers.mosquitto(folder, _QUEUES) as broker, closing(Load(broker.port)) as publishers:
        command = [sys.executable, "-m", "benchmarks.gateway.peer", broker.port, folder / "peer.db", count]
        with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout.readline() == b"ready\n"
                began = time.perf_counter()
                publishers.send(flood)
                assert process.stdout.readline() == b"done\n"
                seconds = time.perf_counter() - began
                process.wait(60)
            finally:
                process.kill()
    return count / seconds, (folder / "peer.db").stat().st_size / count


def singles(folder: Path, recording: Recording, boxes: int, each: int) -> tuple[float, float]:
    """Readings a second, and the gateway's processor time for one. A box waits for each acknowledgement."""
    with _gateway(folder, recording, boxes) as running:
        start_ms = round(time.time() * 1000) - each * PERIOD_MS
        packets = {
            layout.box: [
                _packet(layout, number, [reading])
                for number, reading in enumerate(recording.readings(layout, start_ms, each, skip), 1)
            ]
            for skip, layout in enumerate(running.layouts)
        }
        cpu_s = running.cpu_s()
        seconds = running.publishers.deliver(packets, 1, 1)
        cpu_s = running.cpu_s() - cpu_s
        running.check_stored(boxes * each)
    return boxes * each / seconds, cpu_s / (boxes * each)


def backlog(folder: Path, recording: Recording, boxes: int, hours: int) -> tuple[float, float]:
    """Readings a second until all are acknowledged, and until all are packed and have their means."""
    size, window = 500, 4  # as a box sends them
    count = hours * HOUR // size * size
    with _gateway(folder, recording, boxes) as running, running.site.open_store() as store:
        start_ms = hour_of(store.now_ms()) - (hours + 1) * HOUR_MS
        packets = {}
        for skip, layout in enumerate(running.layouts):
            readings = recording.readings(layout, start_ms, count, skip)
            packets[layout.box] = [
                _packet(layout, 1 + i, readings[i : i + size]) for i in range(0, count, size)
            ]
        began = time.perf_counter()
        seconds = running.publishers.deliver(packets, size, window)
        servers.wait_until(lambda: not means_behind(store, store.now_ms()), "the means", 600)
        rolled_s = time.perf_counter() - began
        running.check_stored(boxes * count)
    return boxes * count / seconds, boxes * count / rolled_s


def disk(
    folder: Path, recording: Recording, boxes: int, hours: int, url: str | None = None
) -> tuple[float, float]:
    """Bytes that the store grows by for a reading, means included; and seconds to close a box's hour.

    Readings come singly, as live ones do. Two first hours make room for the open one, uncounted.
    """
    layouts = [recording.layout(f"box-{i:05}") for i in range(boxes)]
    start_ms = now_ms = hour_of(round(time.time() * 1000))
    readings = [recording.readings(layout, start_ms, hours * HOUR, i) for i, layout in enumerate(layouts)]
    sizes, closing_s = [], 0.0
    with Site.create(folder, store={"url": url}).open_store(lambda: now_ms / 1000) as store:
        ingest = Ingest(store)
        ingest.take([(topics.records(layout.box), _message(0, [layout])) for layout in layouts])
        for i in range(hours * HOUR):
            now_ms += PERIOD_MS
            pairs = zip(layouts, readings, strict=True)
            ingest.take([(topics.records(one.box), _message(i + 1, [own[i]])) for one, own in pairs])
            if (i + 1) % HOUR == 0:
                now_ms += 60_000
                began = time.perf_counter()
                store.rollups.catch_up()
                closing_s += time.perf_counter() - began
                now_ms -= 60_000
                with store.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
                    if store.file:
                        sizes.append(connection.exec_driver_sql("PRAGMA page_count").scalar_one() * 4096)
                    else:  # as autovacuum would have by now
                        connection.exec_driver_sql("VACUUM")
                        sizes.append(store.disk().used_bytes)
    return (sizes[-1] - sizes[1]) / (boxes * HOUR * (hours - 2)), closing_s / (boxes * hours)


@dataclass
class Endurance:
    lag_s: tuple[float, float]  # the median over the second and the last round
    worst_lag_s: float
    memory_mib: tuple[float, float]  # half way, and at the end
    cpu_share: float
    means_left: int  # boxes whose closed hour still has no mean


def endurance(folder: Path, recording: Recording, boxes: int, rounds: int, url: str) -> Endurance:
    """In real time, evenly spread over each 10 s. An hour closes early in the run."""
    lead_s = 30 + boxes / 1000  # to start up, and hear the layouts
    close_ms = hour_of(round(time.time() * 1000)) + HOUR_MS
    shift_s = close_ms / 1000 - lead_s - time.time()
    with _gateway(folder, recording, boxes, url, shift_s) as running:
        first_ms = min(round((time.time() + shift_s) * 1000), close_ms) // PERIOD_MS * PERIOD_MS - PERIOD_MS
        model = [recording.readings(layout, first_ms, rounds, i) for i, layout in enumerate(running.layouts)]
        in_flight, lags, memory = defaultdict(deque), [[] for _ in range(rounds)], []
        total, step_s = boxes * rounds, PERIOD_MS / 1000 / boxes
        sent = heard = 0
        began, cpu_s = time.perf_counter(), running.cpu_s()
        while heard < total and (elapsed_s := time.perf_counter() - began) < 10 * rounds + 120:
            packets = []
            for turn in range(sent, min(int(elapsed_s / step_s) + 1, total)):
                number, i = divmod(turn, boxes)
                packets.append(_packet(running.layouts[i], number + 1, [model[i][number]]))
                in_flight[running.layouts[i].box].append(turn)
                if i == boxes - 1:
                    memory.append(running.memory_mib())
            sent += len(packets)
            running.publishers.send(b"".join(packets))
            with suppress(TimeoutError):
                for box, count in running.publishers.acknowledged(0.005):
                    heard += count
                    for turn in [in_flight[box].popleft() for _ in range(count)]:
                        lags[turn // boxes].append(time.perf_counter() - began - turn * step_s)
        share = (running.cpu_s() - cpu_s) / (time.perf_counter() - began)
        running.check_stored(total)
        with running.site.open_store() as store, store.read() as connection:
            left = connection.scalar(select(func.count()).where(tables.open_hours.c.hour_ms < close_ms))
    medians = float(np.median(lags[1])), float(np.median(lags[-1]))
    return Endurance(medians, max(map(max, lags)), (memory[rounds // 2], memory[-1]), share, left)
