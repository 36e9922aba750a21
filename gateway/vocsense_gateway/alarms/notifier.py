"""The notifier: sends each route its stored messages, and tries again until the route takes them."""

import logging
from collections.abc import Callable
from functools import partial

import msgspec
from sqlalchemy import Row, func, select, update

from vocsense_core.mqtt import Publish
from vocsense_gateway.alarms import routes
from vocsense_gateway.alarms.messages import Message
from vocsense_gateway.alarms.routes import Undelivered
from vocsense_gateway.config.alarms import MQTT_ROUTE, Route
from vocsense_gateway.site import Site
from vocsense_gateway.store import tables
from vocsense_gateway.store.store import Store

log = logging.getLogger(__name__)

_FIRST_PAUSE_MS = 2000
_LONGEST_PAUSE_MS = 120_000

_decode = msgspec.json.Decoder(Message).decode
_sent = tables.deliveries.c

Send = Callable[[str, Message], None]  # is given the MQTT topic, and raises Undelivered


def senders(site: Site, publish: Publish) -> dict[str, Send]:
    """For each route by name, MQTT too."""

    def by_route(route: Route, _topic: str, message: Message) -> None:
        routes.send(route, message, site)

    def by_mqtt(topic: str, message: Message) -> None:
        if not publish(topic, msgspec.json.encode(routes.addressed(message, site)), confirmed=True):
            raise Undelivered("The broker is not connected, or did not acknowledge it.")

    return {route.name: partial(by_route, route) for route in site.settings.alarms.routes} | {
        MQTT_ROUTE: by_mqtt
    }


def deliver_next(store: Store, route: str, send: Send) -> bool:
    """Try the most urgent message that is due. Returns whether there was one."""
    due = select(tables.deliveries).where(_sent.route == route, _sent.due_ms <= store.now_ms())
    with store.read() as connection:
        row = connection.execute(due.order_by(_sent.rank.desc(), _sent.id).limit(1)).first()
    if row is None:
        return False
    if store.now_ms() > row.expires_ms:
        _change(store, row, due_ms=None, problem=row.problem or "No gateway was running to send it.")
        return True
    # Claimed first: that fails on a gateway that has lost the lease, and a crash in sending means a retry.
    pause_ms = min(_FIRST_PAUSE_MS << min(row.attempts, 10), _LONGEST_PAUSE_MS)
    _change(store, row, attempts=row.attempts + 1, due_ms=store.now_ms() + pause_ms)
    try:
        send(row.topic, _decode(row.message))
    except Undelivered as error:
        log.warning("Alarm route %s: %s", route, error)
        _change(store, row, problem=str(error), due_ms=store.now_ms() + pause_ms)
    else:
        with store.write():
            _change(store, row, problem="", due_ms=None, sent_ms=store.now_ms())
            _drop_overtaken(store, row)
    return True


def _drop_overtaken(store: Store, row: Row[tuple[object, ...]]) -> None:
    """An "ended" that came after the "reopened" would quieten a pager while the leak goes on."""
    if row.incident is not None:
        same = _sent.incident == row.incident, _sent.route == row.route, _sent.topic == row.topic
        older = update(tables.deliveries).where(
            *same, _sent.id < row.id, _sent.rank < 0, _sent.due_ms.is_not(None)
        )
        with store.write() as connection:
            connection.execute(older.values(due_ms=None, problem="Later news overtook it."))


def _change(store: Store, row: Row[tuple[object, ...]], **values: object) -> None:
    with store.write() as connection:
        connection.execute(update(tables.deliveries).where(_sent.id == row.id), values)


def abandon_others(store: Store, routes: list[str]) -> None:
    """Messages for a route that has been taken out of the settings."""
    with store.write() as connection:
        gone = _sent.route.not_in(routes), _sent.due_ms.is_not(None), _sent.event != "test"
        problem = func.coalesce(func.nullif(_sent.problem, ""), "The route was removed.")
        connection.execute(update(tables.deliveries).where(*gone).values(due_ms=None, problem=problem))
