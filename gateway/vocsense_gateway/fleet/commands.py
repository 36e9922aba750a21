"""Commands wait in the store until their box is heard, and are repeated until it answers."""

import hashlib
import secrets
import time
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import Connection, Row, func, insert, select, update

from vocsense_core import topics, wire
from vocsense_core.calibrator import Calibrator
from vocsense_core.mqtt import Publish
from vocsense_core.records import CommandResult
from vocsense_core.times import HOUR_MS, MINUTE_MS
from vocsense_gateway.store.store import Store
from vocsense_gateway.store.tables import commands, payloads

_WAITING = commands.c.succeeded.is_(None)
# Slow to repeat, because a model is large on a metered link.
_FIRST_REPEAT_MS, _LONGEST_REPEAT_MS = 2 * MINUTE_MS, 6 * HOUR_MS
_BYTES_A_ROUND = 32 * 1024 * 1024  # leaves the link room for acknowledgements


def keep_payload(store: Store, payload: bytes) -> str:
    digest = hashlib.sha256(payload).hexdigest()
    with store.write() as connection:
        if not connection.scalar(select(payloads.c.sha256).where(payloads.c.sha256 == digest)):
            connection.execute(insert(payloads).values(sha256=digest, data=payload))
    return digest


def payload_of(connection: Connection, digest: str) -> bytes:
    return connection.execute(select(payloads.c.data).where(payloads.c.sha256 == digest)).scalar_one()


def queue(
    store: Store,
    boxes: Sequence[str],
    kind: str,
    quantity: str = "",
    payload: bytes = b"",
    force: bool = False,
) -> list[str]:
    """Returns each command's token."""
    with store.write() as connection:
        now_ms, digest = store.now_ms(), keep_payload(store, payload)
        common = {"kind": kind, "quantity": quantity, "sha256": digest, "force": force, "answer": ""}
        common |= {"queued_ms": now_ms, "due_ms": now_ms, "attempts": 0}
        tokens = [secrets.token_hex(8) for _ in boxes]
        rows = [{"token": token, "box": box, **common} for token, box in zip(tokens, boxes, strict=True)]
        connection.execute(insert(commands), rows)
    return tokens


def push(store: Store, boxes: Sequence[str], model: bytes, force: bool, who: str) -> list[str]:
    calibrator = Calibrator(model, "The model")
    target = calibrator.card.target
    with store.write():
        for box in boxes:
            store.audit.add(who, "push", box, f"{target} model {calibrator.id}{', forced' * force}")
        return queue(store, boxes, "install", target, model, force)


def roll_back(store: Store, boxes: Sequence[str], quantity: str, who: str) -> list[str]:
    with store.write():
        for box in boxes:
            store.audit.add(who, "rollback", box, quantity)
        return queue(store, boxes, "rollback", quantity)


def await_answers(
    store: Store, tokens: Sequence[str], seconds: float, progress: Callable[[float], object]
) -> None:
    deadline, share = time.monotonic() + seconds, 0.0
    while share < 1 and time.monotonic() < deadline:
        time.sleep(0.25)
        progress(share := sum(row.succeeded is not None for row in listed(store, tokens)) / len(tokens))


def withdraw(connection: Connection, box: str, reason: str) -> None:
    waiting = update(commands).where(commands.c.box == box, _WAITING)
    connection.execute(waiting.values(succeeded=False, answer=reason))


def listed(store: Store, tokens: Sequence[str] | None = None) -> Sequence[Row[Any]]:
    """These commands, or else each box's last of each kind and quantity."""
    last = select(func.max(commands.c.id)).group_by(commands.c.box, commands.c.kind, commands.c.quantity)
    chosen = commands.c.id.in_(last) if tokens is None else commands.c.token.in_(tokens)
    with store.read() as connection:
        return connection.execute(select(commands).where(chosen).order_by(commands.c.id)).all()


class CommandSender:
    def __init__(self, store: Store, publish: Publish) -> None:
        self._store, self._publish = store, publish
        self._cursor = 0  # of the records that may hold answers

    def send_due(self) -> None:
        """Note the answers that have come, and send each box that is listening its oldest command."""
        with self._store.read() as connection:
            waiting = connection.execute(select(commands).where(_WAITING).order_by(commands.c.id)).all()
        if not waiting:
            return
        answered = self._note_answers({row.token: row for row in waiting})
        heard, room = self._store.boxes.heard(), _BYTES_A_ROUND
        oldest = {row.box: row for row in reversed(waiting) if row.token not in answered}
        for row in oldest.values():
            if room > 0 and heard.get(row.box, -1) >= row.due_ms:
                room -= self._send(row)

    def _note_answers(self, waiting: dict[str, Row[Any]]) -> set[str]:
        answered = set()
        for stored in self._store.records.find(CommandResult, after_id=self._cursor):
            result, row = stored.record, waiting.get(stored.record.command)
            if row is not None and row.box == stored.box and row.token not in answered:
                with self._store.write() as connection:
                    done = {"succeeded": result.succeeded, "answer": result.text}
                    connection.execute(update(commands).where(commands.c.id == row.id).values(done))
                    outcome = "done" if result.succeeded else "refused"
                    self._store.audit.add(row.box, f"{row.kind} {outcome}", row.box, result.text)
                answered.add(row.token)
            self._cursor = stored.id
        return answered

    def _send(self, row: Row[Any]) -> int:
        with self._store.read() as connection:
            payload = payload_of(connection, row.sha256)
        command = wire.Command(
            wire.VERSION, row.token, row.kind, row.quantity, payload, len(payload), row.sha256, row.force
        )
        if self._publish(topics.commands(row.box), wire.encode_reply(command)):
            due_ms = self._store.now_ms() + min(_FIRST_REPEAT_MS << row.attempts, _LONGEST_REPEAT_MS)
            with self._store.write() as connection:
                again = {"due_ms": due_ms, "attempts": row.attempts + 1}
                connection.execute(update(commands).where(commands.c.id == row.id).values(again))
        return len(payload)
