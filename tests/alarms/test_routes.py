import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest

from support.servers import free_port, wait_until
from tests.alarms.helpers import DUTY
from vocsense_core.mqtt import Link
from vocsense_gateway.alarms import actions, queries, routes
from vocsense_gateway.alarms.health_alarms import HealthAlarms
from vocsense_gateway.alarms.notifier import deliver_next, senders


def post(site):
    send = partial(routes.send, site.settings.routes[0])
    while deliver_next(site.store, "duty", lambda _, message: send(message, site.site)):
        pass


def test_a_refused_or_redirected_page_is_sent_again_with_the_same_id(plant, webhook):
    site = plant(routes=[DUTY | {"url": webhook.url}])
    site.send(site.box("b"), [900] * 3)
    webhook.statuses += [500, 302]
    for _ in range(5):
        post(site)
        site.wait(0.2)
    (page,) = webhook.messages
    assert [message["id"] for message in webhook.refused] == [page["id"]] * 2
    (delivery,) = [d for d in queries.incident(site.store, page["incident"]).deliveries if d.route == "duty"]
    assert (delivery.attempts, delivery.problem) == (3, "")


def test_a_dead_route_becomes_an_alarm_that_does_not_show_its_secret(plant, caplog):
    site = plant(routes=[DUTY | {"url": f"http://user:hunter2@127.0.0.1:{free_port()}/hunter2"}])
    site.send(site.box("b"), [900] * 3)
    post(site)
    site.wait(11)
    HealthAlarms(site.site, site.store).check(site.now)
    (alarm,) = queries.active_alarms(site.store)["duty"]
    assert alarm.text == "The server cannot be reached."
    assert "cannot be reached" in caplog.text and "hunter2" not in caplog.text


def test_a_note_stays_text_in_mail(plant, mailbox):
    site = plant(
        routes=[DUTY | {"url": mailbox.url}], top={"name": "Works\nBcc: x@example.org", "zone": "Asia/Tokyo"}
    )
    site.send(site.box("b"), [900] * 3)
    actions.acknowledge(site.store, site.settings, 1, "Zoë", "<img src=x> & shut")
    post(site)
    letter = mailbox[-1]
    assert letter["Bcc"] is None
    assert letter.get_content_type() == "text/plain"
    text = letter.get_content()
    assert "<img src=x> & shut" in text
    assert "acknowledged by Zoë" in text and "Began 2026-01-31 08:59:30 JST" in text


def test_the_test_alarm_says_which_route_failed(plant, webhook, vocsense, mocker):
    mocker.patch("vocsense_gateway.alarms.route_test._TAKEN_S", 0)
    broken = [
        {"name": "odd", "url": "nonsense://127.0.0.1"},
        {"name": "mail", "url": f"mailto://127.0.0.1:{free_port()}?from=a@example.org"},
    ]
    site = plant(routes=[DUTY | {"url": webhook.url}, *broken], levels=[])
    said = vocsense("gateway", "test-alarm", site.site.folder, status=1).output
    for words in [
        "No alarm level is set",
        "No gateway is running",
        "duty: delivered",
        "odd: FAILED",
        "mail: FAILED",
    ]:
        assert words in said
    assert [message["event"] for message in webhook.messages] == ["test"]
    vocsense("gateway", "test-alarm", site.site.folder, "--route", "duty")


@pytest.mark.parametrize(("words", "cause"), [([], "wake nobody"), (["--route", "x"], "no route 'x'")])
def test_the_test_alarm_fails_without_a_route(plant, vocsense, mocker, words, cause):
    mocker.patch("vocsense_gateway.alarms.route_test._TAKEN_S", 0)
    assert cause in vocsense("gateway", "test-alarm", plant(routes=[]).site.folder, *words, status=1).output


def test_an_mqtt_event_is_sent_only_once_the_broker_has_acknowledged_it(plant, mosquitto, mocker):
    site = plant()
    site.send(site.box("b"), [900] * 3)
    link = Link("127.0.0.1", mosquitto.port, "gateway")
    publish = senders(site.site, link.publish)["mqtt"]

    def sent():
        with ThreadPoolExecutor() as thread:
            done = thread.submit(deliver_next, site.store, "mqtt", publish)
            wait_until(lambda: link.pump(0.05) == [] and done.done(), "the attempt")
        assert done.result()
        return [d.sent_ms for d in queries.incident(site.store, 1).deliveries if d.sent_ms]

    with closing(link):
        wait_until(lambda: link.pump(0.05) == [] and link.connected, "the broker")
        mocker.patch("vocsense_core.mqtt._CONFIRM_S", 0.2)
        mosquitto.process.send_signal(signal.SIGSTOP)
        try:
            assert not sent()
        finally:
            mosquitto.process.send_signal(signal.SIGCONT)
        mocker.patch("vocsense_core.mqtt._CONFIRM_S", 100)
        site.wait(1, tick=False)
        assert sent()


def test_old_news_never_follows_the_page_that_overtook_it(plant, webhook):
    site = plant(routes=[DUTY | {"url": webhook.url}])
    site.send(site.box("b"), [900] * 3)
    actions.acknowledge(site.store, site.settings, 1, "a", "seen")
    site.send(site.box("far", 2000), [900] * 3)
    post(site)
    assert [message["event"] for message in webhook.messages] == ["opened", "spread"]
