"""`test-alarm`: a test message for each route. A running gateway sends it, as it would a real one."""

import time
from collections.abc import Sequence

from sqlalchemy import select, update

from vocsense_core.errors import VocsenseError
from vocsense_core.times import to_datetime
from vocsense_gateway.alarms import routes
from vocsense_gateway.alarms.incidents import enqueue
from vocsense_gateway.alarms.messages import Message
from vocsense_gateway.config.alarms import MQTT_ROUTE
from vocsense_gateway.site import Site
from vocsense_gateway.store import tables
from vocsense_gateway.store.store import Store

_TAKEN_S = 4  # a running gateway looks for messages every second
_ANSWERED_S = 60
_sent = tables.deliveries.c


def try_routes(site: Site, store: Store, names: Sequence[str], who: str) -> tuple[bool, dict[str, str]]:
    """Whether a gateway is running, and each route's problem, which is empty where it took the message."""
    known = {route.name: route for route in site.settings.alarms.routes}
    if unknown := set(names) - {MQTT_ROUTE, *known}:
        raise VocsenseError(
            f"There is no route {min(unknown)!r}: there are {', '.join([MQTT_ROUTE, *known])}."
        )
    names = names or [MQTT_ROUTE, *known]
    title = "This is a test of the alarm route; nothing is wrong"
    message = Message(event="test", time=to_datetime(store.now_ms()), title=title, priority="high", who=who)
    with store.write() as connection:
        ids = [
            enqueue(connection, message, name, store.now_ms(), for_ms=_ANSWERED_S * 1000)
            for name in set(names)
        ]
    try:
        results = _await(store, ids)
    finally:
        with store.write() as connection:
            connection.execute(update(tables.deliveries).where(_sent.id.in_(ids)).values(due_ms=None))
    running = bool(results)
    for name in names:
        if running:
            results.setdefault(name, "The running gateway does not know this route: restart it.")
        elif name in known:
            try:
                routes.send(known[name], message, site)
                results[name] = ""
            except routes.Undelivered as error:
                results[name] = str(error)
    outcome = "; ".join(f"{name}: {problem or 'delivered'}" for name, problem in results.items())
    store.audit.add(who, "test-alarm", "alarms", outcome)
    return running, {name: results[name] for name in names if name in results}


def _await(store: Store, ids: list[int]) -> dict[str, str]:
    """The outcomes of the messages that a gateway takes up."""
    began = time.monotonic()
    while True:
        with store.read() as connection:
            rows = connection.execute(
                select(tables.deliveries).where(_sent.id.in_(ids), _sent.attempts > 0)
            ).all()
        waited, answered = time.monotonic() - began, all(row.sent_ms or row.problem for row in rows)
        if waited > _ANSWERED_S or (answered and (len(rows) == len(ids) or waited > _TAKEN_S)):
            return {row.route: "" if row.sent_ms else row.problem or "It gave no answer." for row in rows}
        time.sleep(0.1)
