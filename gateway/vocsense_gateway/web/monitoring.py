"""/healthz and /metrics, for whatever watches the gateway."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from vocsense_core.errors import VocsenseError
from vocsense_core.units import split_unit
from vocsense_gateway.alarms import queries as alarms
from vocsense_gateway.alarms.delivery.queue import route_faults
from vocsense_gateway.config.alarms import RANK
from vocsense_gateway.health.findings import WATCHING
from vocsense_gateway.leaks import queries as leaks
from vocsense_gateway.maps import queries as maps
from vocsense_gateway.reports.fleet import fleet
from vocsense_gateway.runtime.presence import SecondGateway
from vocsense_gateway.web.access import viewer
from vocsense_gateway.web.context import Context, Here

router = APIRouter(tags=["monitoring"])

_FAULTS = {
    "disk": "Its disk is full.",
    "means": "Some hourly means cannot be worked out: see its log.",
    "delivery": "No alarm route takes its messages.",
    "alone": str(SecondGateway()),
}


@dataclass(frozen=True)
class Health:
    status: Literal["ok", "failing"]
    faults: list[str]


def faults_of(vitals: Mapping[str, float]) -> list[str]:
    stopped = [
        name.removesuffix("_ok") for name, value in vitals.items() if name.endswith("_ok") and not value
    ]
    faults = [_FAULTS.get(part, f"Its {part} service is failing: see its log.") for part in stopped]
    if not vitals.get("broker_connected", 1):
        faults.append("It has no connection to the MQTT broker, so no readings arrive.")
    return faults


@router.get("/healthz", responses={503: {"model": Health}})
def health(here: Here, response: Response) -> Health:
    """Whether the store, the broker link and every service work. It needs no login."""
    try:
        faults = faults_of(here.vitals())
        here.store.boxes.names()
    except VocsenseError:
        faults = ["Its store does not answer."]
    response.status_code = 503 if faults else 200
    return Health("failing" if faults else "ok", faults)


@router.get("/metrics", dependencies=[viewer], response_class=PlainTextResponse)
def metrics(here: Here) -> Response:
    """Prometheus's text format. A value that is old or left out is absent, not repeated."""
    return Response(generate_latest(_Gateway(here)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _gauge(name: str, meaning: str, labels: str, rows: Iterable[tuple[str | float | None, ...]]) -> Metric:
    family = GaugeMetricFamily(f"vocsense_{name}", meaning, labels=labels.split())
    for *values, value in rows:
        if value is not None:
            family.add_metric(list(map(str, values)), float(value))
    return family


class _Gateway(Collector):
    def __init__(self, here: Context) -> None:
        self._here = here

    def collect(self) -> Iterator[Metric]:
        store, units = self._here.store, self._here.store.units.all()
        for name, value in self._here.vitals().items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            yield kind(f"vocsense_{name}", f"The gateway's {name.replace('_', ' ')}.", value)

        every = fleet(self._here.site, store)
        boxes = [box for box in every if box.in_service]
        reporting = {box.name: box.latest for box in boxes if box.latest and box.latest.current}
        for name, meaning, read in (
            ("box_reporting", "1 while the box has a current reading.", lambda box: box.name in reporting),
            ("box_heard_timestamp_seconds", "When the box was last heard.", lambda box: box.heard),
            ("box_concerns", "Things amiss with the box.", lambda box: len(box.concerns)),
            ("box_backlog_seconds", "Unsent readings.", lambda box: box.health and box.health.backlog),
        ):
            yield _gauge(name, meaning, "box", ((box.name, read(box)) for box in boxes))
        watched = (
            (box.name, quantity, state, state == WATCHING)
            for box in every
            for quantity, state in box.watch.items()
        )
        yield _gauge("box_watching", "1 while a leak would raise an alarm.", "box quantity state", watched)
        failing = {fault.route for fault in route_faults(store)}
        routes = ((route.name, route.name in failing) for route in self._here.site.settings.alarms.routes)
        yield _gauge("route_failing", "1 from a failed message until one gets through.", "route", routes)
        values = (
            (box, quantity, *split_unit(units.get(quantity, "")), str(latest.simulated).lower(), found.value)
            for box, latest in reporting.items()
            for quantity, found in latest.values.items()
            if found.counts
        )
        yield _gauge("value", "The newest reading.", "box quantity unit gas simulated", values)

        incidents: Counter[tuple[str, str]] = Counter(
            (one.priority, one.state) for one in alarms.open_incidents(store)
        )
        counts = (
            (p, s, incidents[p, s]) for p in RANK for s in ("unacknowledged", "acknowledged", "shelved")
        )
        yield _gauge("open_incidents", "Incidents that are open.", "priority state", counts)
        going_on = [alarms.shown(store, leak) for leak in leaks.going_on(store)]
        sides = (
            (side, sum(one.outside == (side == "true") for one in going_on)) for side in ("false", "true")
        )
        yield _gauge("leaks_going_on", "Leaks that have not ended.", "outside", sides)
        rates = (
            (one.id, one.quantity, one.gas, str(one.outside).lower(), name, value)
            for one in going_on
            if one.rate_kg_h
            for name, value in asdict(one.rate_kg_h).items()
        )
        labels = "leak quantity gas outside estimate"
        yield _gauge("leak_rate_kg_per_hour", "The rate of each leak that goes on.", labels, rates)
        hours = ((layer.grid, layer.quantity, layer.newest_hour) for layer in maps.layers(store))
        yield _gauge("map_hour_timestamp_seconds", "The newest mapped hour.", "grid quantity", hours)
