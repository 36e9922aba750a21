"""PagerDuty and Opsgenie, where an incident is one alert that opens, is updated and resolves.

Apprise reads their addresses, but cannot keep an alert in step, so the requests are made here. Neither
service calls again for an alert that someone has acknowledged there, which the gateway cannot know. So a
page for something new resolves the alert and opens it afresh, under the same key.
"""

import hashlib
import html
import time
from contextlib import suppress
from typing import Any

import msgspec
from apprise.plugins import opsgenie, pagerduty

from vocsense_gateway.alarms.delivery.chat import cut
from vocsense_gateway.alarms.delivery.http import Needless, Undelivered, request
from vocsense_gateway.alarms.rules.messages import Message

_SEVERITIES = {"high": "critical", "medium": "warning", "low": "info"}
_PRIORITIES = {"high": "P1", "medium": "P3", "low": "P5"}
_CLOSING_LOOKS, _CLOSING_PAUSE_S = 10, 0.3


def _steps(message: Message) -> list[str]:
    if message.page:
        if message.event == "repeated" and message.end:
            raise Needless("The service does its own repeating.")
        return ["resolve", "trigger"] if message.renewed else ["trigger"]
    if message.event == "updated":
        return ["update"]
    return ["resolve"] if message.closed or message.event == "ended" else ["acknowledge"]


def _key(message: Message) -> str:
    """Sites that share a service each number their incidents from 1."""
    site = hashlib.sha256(message.site.encode()).hexdigest()[:8]
    return f"vocsense-{site}-{message.incident or message.kind}"


def to_pagerduty(service: Any, message: Message, text: str) -> None:
    for step in _steps(message):
        if step == "update":  # a trigger adds to the log of an alert that is open, and calls nobody
            if message.end:
                raise Needless("It would open an alert that has been resolved there.")
            step = "trigger"
        event: dict[str, Any] = {
            "routing_key": service.integration_key,
            "event_action": step,
            "dedup_key": _key(message),
        }
        if step == "trigger":
            payload = {
                "summary": cut(f"{message.subject()} {message.reason}".strip(), 1024),
                "source": cut(message.site, 255) or "vocsense",
                "severity": service.severity or _SEVERITIES[message.priority],
                "group": service.group,
                "class": service.class_id,
                "custom_details": service.details | {"details": text},
            }
            event["payload"] = {name: value for name, value in payload.items() if value}
            event["links"] = [{"href": link} for link in (message.link, service.click) if link]
        request("POST", pagerduty.PAGERDUTY_API_LOOKUP[service.region_name], event)


def to_opsgenie(service: Any, message: Message, text: str) -> None:
    url, key = opsgenie.OPSGENIE_API_LOOKUP[service.region_name], _key(message)
    headers = {"Authorization": f"GenieKey {service.apikey}"}
    text = cut(html.escape(text, quote=False), 15_000)  # it shows HTML
    for step in _steps(message):
        if step == "trigger":
            alert = {
                "message": cut(message.subject().replace("<", "‹"), 130),
                "alias": key,
                "description": text,
                # All that is added to an alert that is open already.
                "note": f"{message.reason} {message.sentence}".strip(),
                "priority": f"P{service.priority}"
                if service.priority != 3
                else _PRIORITIES[message.priority],
                "responders": service.targets,
                "entity": service.entity,
                "details": service.details,
                "source": "vocsense",
            }
            request("POST", url, {name: value for name, value in alert.items() if value}, headers)
            continue
        action = {"resolve": "close", "update": "notes"}.get(step, step)
        note = {"source": "vocsense", "note": text}
        answer = request("POST", f"{url}/{key}/{action}?identifierType=alias", note, headers)
        if message.page:
            _await_processing(url, answer, headers)


def _await_processing(url: str, answer: bytes, headers: dict[str, str]) -> None:
    """Opsgenie works in the background, and must not close the alert that is about to be opened."""
    with suppress(msgspec.DecodeError, KeyError, TypeError):
        status_url = f"{url}/requests/{msgspec.json.decode(answer)['requestId']}"
        for _ in range(_CLOSING_LOOKS):
            with suppress(Undelivered):
                request("GET", status_url, headers=headers)
                return
            time.sleep(_CLOSING_PAUSE_S)
