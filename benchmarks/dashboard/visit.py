"""A gateway process, simulated boxes, and a client that asks as the pages do."""

import re
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import Popen
from typing import NamedTuple

import httpx
import numpy as np

from support.servers import VOCSENSE, Daemon, free_port, wait_until
from support.simulated.large_site import ROUTINE, WATCHED, LargeSite
from vocsense_core.times import DAY_S, HOUR_S
from vocsense_gateway.site import Site
from vocsense_gateway.web.accounts import Accounts

_LOGIN = {"name": "benchmark", "password": "not a real password"}
_COMPLAINT = "latitude=51.92&longitude=4.33"
_SPANS = {
    "10 min": 600,
    "24 h": DAY_S,
    "2 days": 2 * DAY_S,
    "7 days": 7 * DAY_S,
    "30 days": 30 * DAY_S,
    "year": 365 * DAY_S,
}


class Visit(NamedTuple):
    now: int
    by_page: dict[str, list[float]]  # milliseconds, in each round
    by_path: dict[str, list[float]]
    sizes: dict[str, int]
    untimed: list[str]  # routes of the API that were not asked
    rate: float  # readings stored a second, meanwhile


def pages(now: int, leak: int, leaking: list[str], days: int) -> dict[str, list[str]]:
    """All that each page asks for when it is first opened."""
    hour, box, voc = now // HOUR_S * HOUR_S, f"boxes/{WATCHED}", "quantity=voc"
    source = f"source?incident={leak}"

    def overview(end: int, shown: str) -> list[str]:
        hours = f"timeline?{voc}&start={end - 2 * DAY_S}&end={end + (3 * DAY_S if end == hour else 0)}"
        return ["maps", hours, f"forecast?{voc}", "incidents", source, f"map?{voc}{shown}", "outlines"]

    def box_page(span: int) -> list[str]:
        wind = min(7 * DAY_S, max(6 * HOUR_S, span))
        series = f"{box}/series?{voc}&start={now - span}&points=1900"
        return [
            box,
            series,
            f"forecast?{voc}&box={WATCHED}",
            f"{box}/history",
            f"{box}/polar?{voc}&start={now - wind}",
        ]

    long_ago = hour - (days - 3) * DAY_S
    around = [f"boxes/{name}/series?{voc}&start={now - HOUR_S}&points=600" for name in leaking[:5]]
    found = {
        "overview, now": overview(hour, ""),
        "overview, 6 h ahead": overview(hour, f"&hour={hour + 6 * HOUR_S}"),
        "overview, an early day": overview(long_ago, f"&hour={long_ago}"),
        **{f"box, {name}": box_page(span) for name, span in _SPANS.items()},
        "fleet": ["boxes"],
        "incidents": ["incidents", "incidents?state=closed", "source", "boxes", "outlines"],
        "incident": [f"incidents/{leak}", "boxes", source, "outlines", *around],
        "was it us": ["boxes", "outlines", f"complaint?{_COMPLAINT}"],
        "forecast skill": ["maps", f"skill?{voc}"],
        "export": ["boxes", "audit"],
    }
    return {name: [f"/api/{path}" for path in ("status", "site", *paths)] for name, paths in found.items()}


def others(now: int, leak: int) -> list[tuple[str, str, object]]:
    note = {"note": "Benchmark.", "hours": 1}
    year = f"start={now - 365 * DAY_S}"
    reads = [
        *("/healthz", "/metrics", "/api/export/boxes.geojson", "/api/export/map.geojson?quantity=voc"),
        *("/api/export/size", "/api/export/series.csv", f"/api/export/series.csv?box={WATCHED}&{year}"),
        f"/api/export/series.csv?box={WATCHED}&resolution=reading&layout=openair",
        *(f"/api/boxes/{WATCHED}/certificate?routine={ROUTINE}", "/api/report"),
        f"/api/complaint/report?{_COMPLAINT}",
        *(
            f"/api/{route}?hours=1&box={WATCHED}"
            for route in ("coverage", "coverage/report", "export/coverage.geojson")
        ),
    ]
    changes = [f"/api/incidents/{leak}/{verb}" for verb in ("shelve", "unshelve", "acknowledge", "notes")]
    return [
        *(("GET", path, None) for path in reads),
        *(("POST", path, note) for path in changes),
        ("DELETE", "/api/session", None),
        ("POST", "/api/session", _LOGIN),
    ]


def timed(client: httpx.Client, method: str, path: str, body: object = None) -> tuple[float, int]:
    """Milliseconds and bytes."""
    began = time.perf_counter()
    answer = client.request(method, path, json=body).raise_for_status()
    return 1000 * (time.perf_counter() - began), len(answer.content)


def visit(client: httpx.Client, days: int, rounds: int) -> Visit:
    def get(path: str) -> object:
        return client.get(f"/api/{path}").raise_for_status().json()

    def ingested() -> float:
        return float(
            re.findall(r"^vocsense_readings_total (\S+)", client.get("/metrics").text, re.MULTILINE)[0]
        )

    def ready() -> bool:
        first_hours = [layer["first_hour"] or np.inf for layer in get("maps")]
        status = get("status")
        return (
            max(first_hours) < status["now"] - (days - 2) * DAY_S
            and status["boxes_reporting"] == status["boxes"]
        )

    wait_until(ready, "the history to be mapped and every box to report", 1800)
    leak = wait_until(
        lambda: next((one for one in get("incidents") if one["kind"] == "level"), None), "the leak"
    )
    wait_until(lambda: get(f"source?incident={leak['id']}") and get("source"), "source areas", 600)
    began, before, now = time.monotonic(), ingested(), int(time.time())
    asked = pages(now, leak["id"], leak["boxes"], days)
    by_page, by_path, sizes = defaultdict(list), defaultdict(list), {}
    for _ in range(rounds):
        for page, paths in asked.items():
            for path in paths:
                spent, sizes[path] = timed(client, "GET", path)
                by_path[path].append(spent)
            by_page[page].append(sum(by_path[path][-1] for path in paths))
    rate = (ingested() - before) / (time.monotonic() - began)
    rest = others(now, leak["id"])
    for method, path, body in rest:
        name = path if method == "GET" else f"{method} {path}"
        spent, sizes[name] = timed(client, method, path, body)
        by_path[name].append(spent)

    covered = {path.split()[-1].partition("?")[0] for path in by_path}
    routes = client.get("/openapi.json").json()["paths"]
    untimed = [route for route in routes if route.format(box=WATCHED, number=leak["id"]) not in covered]
    return Visit(now, by_page, by_path, sizes, untimed, rate)


@contextmanager
def serving(large_site: LargeSite, folder: Path) -> Iterator[tuple[Popen[bytes], httpx.Client]]:
    """The gateway of the site that `large_site` built in `folder`, and a client that has logged in."""
    http_port, mqtt_port, stopping = free_port(), free_port(), threading.Event()
    with Site(folder).open_store() as store:
        Accounts(store).add_user(_LOGIN["name"], "operator", _LOGIN["password"], "benchmark")
    command = [*VOCSENSE, "gateway", "run", folder, "--http-port", http_port, "--mqtt-port", mqtt_port]
    publisher = threading.Thread(target=large_site.publish, args=(mqtt_port, stopping))
    with (
        Daemon(command, folder.with_name("gateway.log"), http_port) as gateway,
        httpx.Client(base_url=f"http://127.0.0.1:{http_port}", trust_env=False, timeout=300) as client,
    ):
        publisher.start()
        try:
            client.post("/api/session", json=_LOGIN).raise_for_status()
            yield gateway.process, client
        finally:
            stopping.set()
            publisher.join()
