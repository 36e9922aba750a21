"""Fixtures: a site on a clock that the test moves, and servers on loopback that keep what they are sent."""

import email
import email.policy

import pytest
from aiosmtpd.controller import Controller

from support.plant import LEVEL, Plant
from support.servers import free_port
from support.webhook import serving_webhook
from vocsense_gateway.alarms.delivery.notifier import deliver_next
from vocsense_gateway.alarms.delivery.routes import senders
from vocsense_gateway.site import Site

DUTY = {"name": "duty", "url": "http://127.0.0.1:9/unused"}


def post(site):
    """Send all that is due."""
    for sender in senders(site.site):
        while deliver_next(site.store, sender):
            pass


@pytest.fixture
def plant(tmp_path):
    """Makes one, with a level of 500 ppb and one route unless told otherwise."""
    made = []

    def make(url=None, top=(), **alarms):
        alarms = {"levels": [LEVEL], "routes": [DUTY]} | alarms
        made.append(Plant(Site.create(tmp_path / "site", alarms=alarms, store={"url": url}, **dict(top))))
        return made[-1]

    yield make
    for one in made:
        one.store.close()


@pytest.fixture
def webhook():
    with serving_webhook() as server:
        yield server


class Mailbox(list):
    refused = ("gone@example.org",)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refused:
            return "550 No such mailbox"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@pytest.fixture
def mailbox():
    box, port = Mailbox(), free_port()
    box.url = f"mailto://127.0.0.1:{port}?from=voc@example.org&to=duty@example.org"
    server = Controller(box, "127.0.0.1", port, server_hostname="sink", ready_timeout=60)
    server.start()
    yield box
    server.stop()
