"""The page that says that no leak can be heard, for when the store cannot hold it. It keeps all in memory."""

import logging

from vocsense_core.times import MINUTE_MS, to_datetime
from vocsense_gateway.alarms.delivery import routes
from vocsense_gateway.alarms.delivery.http import Undelivered
from vocsense_gateway.alarms.rules.messages import CONDITIONS, Message
from vocsense_gateway.site import Site

_log = logging.getLogger(__name__)

OUTAGE_MS = MINUTE_MS  # a restart of the broker or the database is shorter


class OutagePager:
    """Nobody can acknowledge it, so it repeats and escalates until the fault is over."""

    def __init__(self, site: Site) -> None:
        self._settings = site.settings.alarms
        self._senders = routes.senders(site)
        self._since_ms: int | None = None
        self._told: dict[tuple[str, str], tuple[int, str]] = {}  # by route and recipient: when, and the kind

    def check(self, kind: str, problem: str, now_ms: int) -> None:
        """`problem` is empty while all is well. What a route does not take is tried at the next call."""
        self._since_ms = (now_ms if self._since_ms is None else self._since_ms) if problem else None
        waited_ms = now_ms - (self._since_ms or now_ms) - (0 if kind == "disk_full" else OUTAGE_MS)
        for route, sender in zip(self._settings.routes, self._senders, strict=True):
            for recipient in sender.recipients:
                key = route.name, recipient
                told_ms, told_kind = self._told.get(key, (None, kind))
                if problem and waited_ms >= route.after_minutes * MINUTE_MS:
                    event = "opened" if told_ms is None else "repeated"
                    due = told_ms is None or now_ms - told_ms >= self._settings.repeat_minutes * MINUTE_MS
                else:
                    event, due = "ended", told_ms is not None and not problem
                if due and self._send(sender, recipient, event, told_kind, problem, now_ms):
                    self._told[key] = now_ms, told_kind
                    if not problem:
                        del self._told[key]

    def _send(
        self, sender: routes.Sender, recipient: str, event: str, kind: str, problem: str, now_ms: int
    ) -> bool:
        message = Message(
            event=event,
            time=to_datetime(now_ms),
            title=f"{CONDITIONS[kind][1]}: gateway",
            page=bool(problem),
            priority="high",
            kind=kind,
            start=to_datetime(self._since_ms) if self._since_ms else None,
            details=[problem or "The gateway works again."],
        )
        try:
            sender.send(message, recipient, "")
        except Undelivered as error:
            _log.warning("Alarm route %s: %s", sender.name, error)
            return False
        return True
