"""The stored messages that wait for each route and recipient, and which of those are failing."""

from dataclasses import dataclass
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, func, insert, select, update

from vocsense_gateway.alarms.rules.register import Notice
from vocsense_gateway.config.alarms import MQTT_ROUTE, RANK
from vocsense_gateway.store import tables
from vocsense_gateway.store.store import Store

_sent, _faults = tables.deliveries.c, tables.route_faults.c
_WAITING = _sent.due_ms.is_not(None)

Delivery = Row[Any]


@dataclass(frozen=True, slots=True)
class RouteFault:
    """It stands from a failed attempt until one succeeds."""

    route: str
    recipient: str  # empty where the route has only one
    since_ms: int
    problem: str


def enqueue(connection: Connection, notice: Notice, now_ms: int) -> None:
    message, routes = notice.message, notice.routes
    earlier = _sent.incident == message.incident, _WAITING, _sent.route.in_(routes)
    if message.event == "repeated":  # a route that is down gets one page when it is back, not the night's
        failing = set(
            connection.scalars(select(_sent.route).where(*earlier, _sent.rank >= 0, _sent.recipient == ""))
        )
        routes = [route for route in routes if route not in failing]
    elif message.page:  # what stands before it is tried again now
        connection.execute(update(tables.deliveries).where(*earlier).values(due_ms=now_ms))
    row = {
        "incident": message.incident,
        "topic": notice.topic,
        "event": message.event,
        "rank": RANK[message.priority] if message.page else -1,
        "message": msgspec.json.encode(message),
        "queued_ms": now_ms,
        "due_ms": now_ms,
        "expires_ms": now_ms + notice.lifetime_ms,
        "attempts": 0,
        "problem": "",
        "recipient": "",
    }
    if routes:
        connection.execute(insert(tables.deliveries), [row | {"route": route} for route in routes])


def share_out(store: Store, route: str, recipients: list[str]) -> None:
    """Give each recipient its own copy of the route's new messages, so that one's failure is its own."""
    new = select(tables.deliveries).where(_sent.route == route, _WAITING, _sent.recipient == "")
    with store.read() as connection:
        if connection.execute(new.limit(1)).first() is None:
            return
    with store.write() as connection:
        for row in connection.execute(new.order_by(_sent.id)).mappings().all():
            behind = select(_sent.recipient).where(
                _sent.route == route, _WAITING, _sent.incident == row["incident"], _sent.rank >= 0
            )
            skipped = set(connection.scalars(behind)) if row["event"] == "repeated" else set()
            copy = {name: value for name, value in row.items() if name != "id"}
            if copies := [copy | {"recipient": one} for one in recipients if one not in skipped]:
                connection.execute(insert(tables.deliveries), copies)
            connection.execute(tables.deliveries.delete().where(_sent.id == row["id"]))


def next_due(store: Store, route: str) -> Delivery | None:
    """Only the oldest of an incident's messages can go. The incident with the most urgent page is first."""
    heads = (
        select(func.min(_sent.id).label("id"), func.max(_sent.rank).label("rank"))
        .where(_sent.route == route, _WAITING)
        .group_by(_sent.recipient, _sent.topic, _sent.incident)
        .subquery()
    )
    due = select(tables.deliveries).join(heads, heads.c.id == _sent.id).where(_sent.due_ms <= store.now_ms())
    with store.read() as connection:
        return connection.execute(
            due.order_by(heads.c.rank.desc(), _sent.attempts, _sent.id).limit(1)
        ).first()


def passed_by_others(store: Store, delivery: Delivery) -> bool:
    """Whether it keeps failing, though its recipient has taken a newer message."""
    same = _sent.route == delivery.route, _sent.recipient == delivery.recipient
    taken = select(_sent.id).where(*same, _sent.id > delivery.id, _sent.sent_ms.is_not(None))
    with store.read() as connection:
        return delivery.attempts >= 2 and connection.scalar(taken.limit(1)) is not None


def change(store: Store, delivery: Delivery, **values: object) -> None:
    with store.write() as connection:
        connection.execute(update(tables.deliveries).where(_sent.id == delivery.id).values(**values))


def note_attempt(store: Store, route: str, recipient: str, problem: str) -> None:
    """When a recipient is back, all that waits for it is due."""
    this, now_ms = (_faults.route == route, _faults.recipient == recipient), store.now_ms()
    with store.write() as connection:
        since_ms = connection.scalar(tables.route_faults.delete().where(*this).returning(_faults.since_ms))
        if problem:
            fault = {
                "route": route,
                "recipient": recipient,
                "since_ms": since_ms or now_ms,
                "problem": problem,
            }
            connection.execute(insert(tables.route_faults), fault)
        elif since_ms is not None:
            own = _sent.route == route, _sent.recipient == recipient, _WAITING
            connection.execute(update(tables.deliveries).where(*own).values(due_ms=now_ms))


def route_faults(store: Store) -> list[RouteFault]:
    """The broker is left out, as the gateway tells of that itself."""
    query = select(tables.route_faults).where(_faults.route != MQTT_ROUTE)
    with store.read() as connection:
        return [
            RouteFault(*row) for row in connection.execute(query.order_by(_faults.route, _faults.recipient))
        ]


def abandon_others(store: Store, recipients: dict[str, list[str]]) -> None:
    """For routes and recipients that have been taken out of the settings."""
    problem = func.coalesce(func.nullif(_sent.problem, ""), "It was removed from the settings.")
    with store.write() as connection:
        waiting = select(_sent.route, _sent.recipient).where(_WAITING, _sent.event != "test").distinct()
        for route, recipient in connection.execute(waiting).all():
            if route not in recipients or recipient not in ("", *recipients[route]):
                gone = _sent.route == route, _sent.recipient == recipient, _WAITING
                connection.execute(
                    update(tables.deliveries).where(*gone).values(due_ms=None, problem=problem)
                )
        for route, recipient, *_ in connection.execute(select(tables.route_faults)).all():
            if recipient not in recipients.get(route, ()):
                this = _faults.route == route, _faults.recipient == recipient
                connection.execute(tables.route_faults.delete().where(*this))
