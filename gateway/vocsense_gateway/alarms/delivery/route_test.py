"""`test-alarm`: a page for each route. A running gateway sends it, as it would a real one."""

import time
from collections.abc import Sequence

from sqlalchemy import func, select, update

from vocsense_core.errors import VocsenseError
from vocsense_core.times import to_datetime
from vocsense_gateway.alarms.delivery import routes
from vocsense_gateway.alarms.delivery.http import Undelivered
from vocsense_gateway.alarms.delivery.queue import enqueue, note_attempt
from vocsense_gateway.alarms.rules.messages import Message
from vocsense_gateway.alarms.rules.register import Notice
from vocsense_gateway.config.alarms import MQTT_ROUTE
from vocsense_gateway.site import Site
from vocsense_gateway.store import tables
from vocsense_gateway.store.store import Store

_TAKEN_S = 4  # a running gateway looks for messages every second
_ANSWERED_S = 60
_sent = tables.deliveries.c

Outcomes = dict[tuple[str, str], str]  # by route and recipient: the problem, or nothing where it was taken


def try_routes(site: Site, store: Store, names: Sequence[str], who: str) -> tuple[bool, dict[str, str]]:
    """Whether a gateway is running, and the outcome for each route, or each recipient of it."""
    known = {sender.name: sender for sender in routes.senders(site)}
    if unknown := set(names) - {MQTT_ROUTE, *known}:
        raise VocsenseError(
            f"There is no route {min(unknown)!r}: there are {', '.join([MQTT_ROUTE, *known])}."
        )
    names = list(dict.fromkeys(names or [MQTT_ROUTE, *known]))
    message = Message(
        event="test",
        kind="test",
        time=to_datetime(store.now_ms()),
        title="This is a test of the alarm route; nothing is wrong",
        priority="high",
        page=True,
        renewed=True,
        who=who,
    )
    outcomes = _by_gateway(store, Notice(message, names, lifetime_ms=_ANSWERED_S * 1000))
    running = bool(outcomes)
    for name in names:
        if running and all(route != name for route, _ in outcomes):
            outcomes[name, ""] = "The running gateway does not know this route: restart it."
        for recipient in known[name].recipients if name in known and not running else ():
            try:
                known[name].send(message, recipient, "")
                outcomes[name, recipient] = ""
            except Undelivered as error:
                outcomes[name, recipient] = str(error)
            note_attempt(store, name, recipient, outcomes[name, recipient])
    in_order = sorted(outcomes, key=lambda key: names.index(key[0]))
    results = {", ".join(filter(None, key)): outcomes[key] for key in in_order}
    summary = "; ".join(f"{name}: {problem or 'delivered'}" for name, problem in results.items())
    store.audit.add(who, "test-alarm", "alarms", summary)
    return running, results


def _by_gateway(store: Store, notice: Notice) -> Outcomes:
    """The outcomes of the messages that a gateway takes up."""
    with store.write() as connection:
        these = _sent.event == "test", _sent.id > (connection.scalar(select(func.max(_sent.id))) or 0)
        enqueue(connection, notice, store.now_ms())
    began = time.monotonic()
    try:
        while True:
            with store.read() as connection:
                rows = connection.execute(select(tables.deliveries).where(*these)).all()
            taken = [row for row in rows if row.attempts or row.recipient]
            waited, answered = time.monotonic() - began, all(row.sent_ms or row.problem for row in taken)
            if waited > _ANSWERED_S or (answered and (len(taken) == len(rows) or waited > _TAKEN_S)):
                return {
                    (r.route, r.recipient): "" if r.sent_ms else r.problem or "It gave no answer."
                    for r in taken
                }
            time.sleep(0.1)
    finally:
        with store.write() as connection:
            connection.execute(update(tables.deliveries).where(*these).values(due_ms=None))
