"""The notifier: sends each route its stored messages in order, and tries again until the route takes them."""

import logging

import msgspec

from vocsense_gateway.alarms.delivery import queue
from vocsense_gateway.alarms.delivery.http import Needless, Refused, Undelivered
from vocsense_gateway.alarms.delivery.routes import Sender
from vocsense_gateway.alarms.rules.messages import Message
from vocsense_gateway.store.store import Store

log = logging.getLogger(__name__)

_FIRST_PAUSE_MS = 2000
_LONGEST_PAUSE_MS = 120_000

_decode = msgspec.json.Decoder(Message).decode


def deliver_next(store: Store, sender: Sender) -> bool:
    """Try the most urgent message that is due. Returns whether there was one."""
    if sender.recipients != [""]:
        queue.share_out(store, sender.name, sender.recipients)
    if (row := queue.next_due(store, sender.name)) is None:
        return False
    if store.now_ms() > row.expires_ms:
        queue.change(store, row, due_ms=None, problem=row.problem or "It could not be sent in time.")
        return True
    if row.recipient not in sender.recipients:  # it came just after they were shared out
        return True
    # Claimed first: that fails on a gateway that has lost the lease, and a crash in sending means a retry.
    pause_ms = min(_FIRST_PAUSE_MS << min(row.attempts, 10), _LONGEST_PAUSE_MS)
    queue.change(store, row, attempts=row.attempts + 1, due_ms=store.now_ms() + pause_ms)
    try:
        sender.send(_decode(row.message), row.recipient, row.topic)
    except Needless as reason:
        queue.change(store, row, problem=str(reason), due_ms=None)
        return True
    except Undelivered as error:
        log.warning("Alarm route %s: %s", f"{sender.name} {row.recipient}".strip(), error)
        # One that the service will never take must not hold back those behind it.
        hopeless = isinstance(error, Refused) or (row.rank < 0 and queue.passed_by_others(store, row))
        problem, sent_ms, due_ms = str(error), None, None if hopeless else store.now_ms() + pause_ms
    else:
        problem, sent_ms, due_ms = "", store.now_ms(), None
    with store.write():
        queue.change(store, row, problem=problem, sent_ms=sent_ms, due_ms=due_ms)
        queue.note_attempt(store, sender.name, row.recipient, problem)
    return True
