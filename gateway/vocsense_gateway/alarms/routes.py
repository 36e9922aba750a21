"""Sending one message by one route. Addresses hold passwords and tokens, so no error repeats one."""

from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import msgspec
import requests

from vocsense_core.errors import VocsenseError
from vocsense_gateway.alarms.messages import Message
from vocsense_gateway.config.alarms import Route
from vocsense_gateway.site import Site

_TIMEOUT_S = 10


class Undelivered(VocsenseError):
    pass


def addressed(message: Message, site: Site) -> Message:
    web = site.settings.web
    link = ""
    if message.incident and web.names:  # an address on loopback is of no use on a phone
        base = f"https://{web.names[0]}" + (f":{web.port}" if web.certificate else "")
        link = f"{base}/#/incidents/{message.incident}"
    return replace(message, site=site.settings.name, link=link)


def send(route: Route, message: Message, site: Site) -> None:
    message = addressed(message, site)
    if urlsplit(route.url).scheme in ("http", "https"):
        # Chat services show `text`, and ignore the rest.
        text = f"{message.subject()}\n{message.body(site.zone).partition(chr(10))[2].strip()}"
        request("POST", route.url, msgspec.to_builtins(message) | {"text": text})
    else:
        _apprise(route.url, message, site)


def request(method: str, url: str, content: Any = None) -> None:
    try:
        # A redirect would turn a POST into a GET, which succeeds and delivers nothing.
        with requests.request(
            method, url, json=content, timeout=_TIMEOUT_S, allow_redirects=method == "GET", stream=True
        ) as answer:
            if not 200 <= answer.status_code < 300:
                raise Undelivered(f"The server answered with status {answer.status_code}.")
    except requests.Timeout:
        raise Undelivered(f"The server did not answer within {_TIMEOUT_S} s.") from None
    except requests.exceptions.SSLError:
        raise Undelivered("The server's TLS certificate or protocol was not accepted.") from None
    except requests.ConnectionError:
        raise Undelivered("The server cannot be reached.") from None
    except (requests.RequestException, ValueError):
        raise Undelivered("The address is not a valid URL.") from None


def _apprise(url: str, message: Message, site: Site) -> None:
    import apprise

    service = apprise.Apprise.instantiate(url)
    if service is None:
        raise Undelivered("Apprise does not understand the address.")
    urgent = apprise.NotifyType.FAILURE if message.priority == "high" else apprise.NotifyType.WARNING
    sent = apprise.Apprise([service]).notify(
        title=message.subject(),
        body=message.body(site.zone),
        body_format=apprise.NotifyFormat.TEXT,  # so that it is escaped for a service that shows HTML
        notify_type=urgent if message.page else apprise.NotifyType.INFO,
    )
    if not sent:
        raise Undelivered(f"The {service.service_name} server cannot be reached, or refused the message.")
