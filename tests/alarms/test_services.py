"""Paging and chat services, against stand-ins that keep to their documented limits."""

from contextlib import ExitStack

import pytest
from apprise.plugins import opsgenie, pagerduty, slack

from support import services
from support.services import KEY
from tests.alarms.helpers import post
from vocsense_gateway.alarms import actions
from vocsense_gateway.alarms.delivery.chat import chat_at
from vocsense_gateway.alarms.delivery.queue import route_faults

NOTE = "<!channel> <at>all</at> @here [safe](http://127.0.0.1/x) & " + "😷" * 1900


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda kind: stack.enter_context(services.serving(kind))


@pytest.fixture(params=["pagerduty", "opsgenie"])
def pager(request, serve, mocker):
    if request.param == "pagerduty":
        server, table, url = (
            serve(services.PagerDuty),
            pagerduty.PAGERDUTY_API_LOOKUP,
            f"pagerduty://{KEY}@any",
        )
    else:
        server, table, url = serve(services.Opsgenie), opsgenie.OPSGENIE_API_LOOKUP, f"opsgenie://{KEY}/"
    mocker.patch.dict(table, dict.fromkeys(table, f"{server.url}/v2"))
    mocker.patch("vocsense_gateway.alarms.delivery.pagers._CLOSING_PAUSE_S", 0)
    server.route = {"name": "duty", "url": url}
    return server


def crowded(plant, route):
    """A leak at 30 boxes with the longest names."""
    site = plant(routes=[route], top={"name": "Works " * 30})
    names = [f"{i:02}" + "x" * 62 for i in range(30)]
    for name in names:
        site.box(name)
    site.blow(1, **dict.fromkeys(names, 900))
    return site, names


def alerts(site, pager):
    post(site)
    if isinstance(pager, services.Opsgenie):
        pager.finish_closing()
    assert not route_faults(site.store)
    return list(pager.alerts.values()), len(pager.calls)


def test_an_incident_is_one_alert_that_calls_again_only_for_something_new(plant, pager):
    site, names = crowded(plant, pager.route)
    assert alerts(site, pager) == (["open"], 1)
    (key,) = pager.alerts
    site.blow(20, **{names[0]: 900})
    assert "repeated" in site.events() and alerts(site, pager) == (["open"], 1)
    actions.acknowledge(site.store, site.settings, 1, "a", NOTE)
    assert alerts(site, pager) == (["acknowledged"], 1)
    site.blow(1, **{names[0]: 9000})
    assert alerts(site, pager) == (["open"], 2) and list(pager.alerts) == [key]
    site.acknowledge(site.incidents()[0])
    site.blow(50)
    assert alerts(site, pager) == ([], 2)


def test_one_that_is_answered_only_at_the_service_calls_when_worse_and_resolves_when_over(plant, pager):
    site = plant(routes=[pager.route])
    site.box("a")
    site.blow(1, a=900)
    alerts(site, pager)
    pager.act("acknowledge", *pager.alerts)
    site.blow(1, a=9000)
    assert alerts(site, pager) == (["open"], 2)
    for _ in range(8):
        site.blow(10)
        post(site)
    assert site.events()[-1] == "repeated" and alerts(site, pager) == ([], 2)


def test_a_busy_service_is_tried_again(plant, pager):
    site, _ = crowded(plant, pager.route)
    pager.statuses += [429, 503]
    for _ in range(3):
        post(site)
        site.wait(0.2)
    assert alerts(site, pager) == (["open"], 1)


@pytest.mark.parametrize("right", [True, False])
def test_the_test_alarm_calls_as_a_page_does(plant, pager, vocsense, mocker, right):
    mocker.patch("vocsense_gateway.alarms.delivery.route_test._TAKEN_S", 0)
    site = plant(
        routes=[pager.route | {"url": pager.route["url"].replace(KEY, KEY if right else "WRONGKEY")}]
    )
    for _ in range(2):
        said = vocsense("gateway", "test-alarm", site.site.folder, status=int(not right)).output
    assert ("duty: delivered" in said, len(pager.calls), len(route_faults(site.store))) == (
        right,
        2 * right,
        not right,
    )


@pytest.mark.parametrize(
    ("service", "kind"),
    [
        ("slack", services.Slack),
        ("teams", services.Teams),
        ("google-chat", services.PlainChat),
        ("mattermost", services.PlainChat),
        ("discord", services.Discord),
        (None, services.Slack),
        ("slack://T1/B2/C3", services.Slack),
    ],
)
def test_a_chat_shows_the_page_and_a_note_as_text(plant, serve, mocker, service, kind):
    server = serve(kind)
    mocker.patch.multiple(slack.NotifySlack, webhook_url=server.url, request_rate_per_sec=0)
    route = (
        {"url": service}
        if "://" in str(service)
        else {"url": server.url} | ({"service": service} if service else {})
    )
    site, names = crowded(plant, route | {"name": "duty"})
    actions.acknowledge(site.store, site.settings, 1, "a", NOTE)
    post(site)
    page, answer = server.posts
    assert names[0] in page and "Began 2026-01-31 00:00:00 UTC" in page
    assert not any(markup in answer for markup in ("<!channel", "<at>", "@here", "](http"))
    shown = answer.replace("\u200b", "").replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
    assert NOTE[:70] in shown


@pytest.mark.parametrize(
    ("address", "chat"),
    [
        ("hooks.slack.com/services/T1/B2/C3", "slack"),
        ("prod-1.westeurope.logic.azure.com:443/workflows/1/triggers/manual/paths/invoke?sig=2", "teams"),
        ("default1.2.environment.api.powerplatform.com:443/powerautomate/automations/direct", "teams"),
        ("chat.googleapis.com/v1/spaces/A/messages?key=1", "google-chat"),
        ("discord.com/api/webhooks/1/abc", "discord"),
        (f"chat.example.org/hooks/{'a1' * 13}", "mattermost"),
        ("pager.example.org/hook?from=hooks.slack.com/services/", None),
    ],
)
def test_a_chat_service_is_known_by_its_address(address, chat):
    assert chat_at(f"https://{address}") == chat
