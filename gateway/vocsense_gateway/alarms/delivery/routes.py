"""Sending one message by one route, in the form that its service takes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import msgspec

from vocsense_core.mqtt import Publish
from vocsense_gateway.alarms.delivery import chat
from vocsense_gateway.alarms.delivery.http import Undelivered, request
from vocsense_gateway.alarms.rules.messages import Message
from vocsense_gateway.config.alarms import MQTT_ROUTE, Route
from vocsense_gateway.site import Site

_MAIL = ("mailto", "mailtos")
_PAGERS = ("pagerduty", "opsgenie")


@dataclass(frozen=True)
class Sender:
    name: str
    recipients: list[str]  # one that is empty, where they cannot be told apart
    send: Callable[[Message, str, str], None]  # is given a recipient and the MQTT topic; raises Undelivered


def senders(site: Site) -> list[Sender]:
    return [
        Sender(route.name, [""], partial(_post, route, site))
        if urlsplit(route.url).scheme in ("http", "https")
        else Sender(route.name, list(_services(route.url)), partial(_notify, route, site))
        for route in site.settings.alarms.routes
    ]


def mqtt_sender(site: Site, publish: Publish) -> Sender:
    def send(message: Message, _recipient: str, topic: str) -> None:
        if not publish(topic, msgspec.json.encode(_addressed(message, site)), confirmed=True):
            raise Undelivered("The broker is not connected, or did not acknowledge it.")

    return Sender(MQTT_ROUTE, [""], send)


def _addressed(message: Message, site: Site) -> Message:
    web = site.settings.web
    link = ""
    if message.incident and web.names:  # an address on loopback is of no use on a phone
        base = f"https://{web.names[0]}" + (f":{web.port}" if web.certificate else "")
        link = f"{base}/#/incidents/{message.incident}"
    return replace(message, site=site.settings.name, link=link)


def _post(route: Route, site: Site, message: Message, *_: str) -> None:
    message = _addressed(message, site)
    subject, details = message.subject(), message.below_subject(site.zone)
    service = route.service or chat.chat_at(route.url) or "webhook"
    if service == "webhook":
        request(
            "POST", route.url, msgspec.to_builtins(message) | {"text": chat.escaped(f"{subject}\n{details}")}
        )
    else:
        request("POST", route.url, chat.body(service, subject, details))


def _services(url: str) -> dict[str, Any]:
    """An Apprise service for each recipient. Only a mailbox is named, as other targets may be secret."""
    from apprise import Apprise

    first: Any = Apprise.instantiate(url)
    targets = getattr(first, "targets", None)
    if not isinstance(targets, list) or _scheme(url) in _PAGERS:
        return {"": first}
    if _scheme(url) in _MAIL:
        named = {
            pair[1]: pair for pair in [*targets, *((False, box) for box in sorted(first.cc | first.bcc))]
        }
    else:
        named = {f"recipient {number}": target for number, target in enumerate(targets, 1)}
    if len(named) < 2:
        return {"": first}
    services: dict[str, Any] = {name: Apprise.instantiate(url) for name in named}
    for name, service in services.items():
        service.targets = [named[name]]
        if _scheme(url) in _MAIL:
            service.cc, service.bcc = set(), set()
    return services


def _scheme(url: str) -> str:
    return url.partition("://")[0].lower()


def _notify(route: Route, site: Site, message: Message, recipient: str, _topic: str) -> None:
    import apprise

    from vocsense_gateway.alarms.delivery import pagers

    if (service := _services(route.url)[recipient]) is None:
        raise Undelivered("Apprise does not understand the address.")
    message, scheme = _addressed(message, site), _scheme(route.url)
    subject, details = message.subject(), message.body(site.zone)
    if scheme in _PAGERS:
        (pagers.to_pagerduty if scheme == "pagerduty" else pagers.to_opsgenie)(service, message, details)
        return
    if scheme not in _MAIL:
        subject, details = chat.inert(subject), chat.inert(message.below_subject(site.zone))
    if service.overflow_mode == apprise.OverflowMode.UPSTREAM:
        service.overflow_mode = apprise.OverflowMode.TRUNCATE
    urgent = apprise.NotifyType.FAILURE if message.priority == "high" else apprise.NotifyType.WARNING
    sent = apprise.Apprise([service]).notify(
        title=subject,
        body=details,
        body_format=apprise.NotifyFormat.TEXT,  # so that it is escaped for a service that shows HTML
        notify_type=urgent if message.page else apprise.NotifyType.INFO,
    )
    if not sent:
        raise Undelivered(f"The {service.service_name} server cannot be reached, or refused the message.")
