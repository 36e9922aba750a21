import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from support.servers import free_port, wait_until
from tests.alarms.helpers import DUTY, post
from vocsense_core.mqtt import Link
from vocsense_gateway.alarms import actions, queries
from vocsense_gateway.alarms.delivery.http import Undelivered
from vocsense_gateway.alarms.delivery.notifier import deliver_next
from vocsense_gateway.alarms.delivery.queue import route_faults
from vocsense_gateway.alarms.delivery.routes import Sender, mqtt_sender
from vocsense_gateway.alarms.health_alarms import HealthAlarms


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
    assert [fault.route for fault in route_faults(site.store)] == ["duty"]
    site.wait(2)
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
    mocker.patch("vocsense_gateway.alarms.delivery.route_test._TAKEN_S", 0)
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
    assert [(message["event"], message["page"]) for message in webhook.messages] == [("test", True)]
    vocsense("gateway", "test-alarm", site.site.folder, "--route", "duty")


@pytest.mark.parametrize(("words", "cause"), [([], "wake nobody"), (["--route", "x"], "no route 'x'")])
def test_the_test_alarm_fails_without_a_route(plant, vocsense, mocker, words, cause):
    mocker.patch("vocsense_gateway.alarms.delivery.route_test._TAKEN_S", 0)
    assert cause in vocsense("gateway", "test-alarm", plant(routes=[]).site.folder, *words, status=1).output


def test_an_mqtt_event_is_sent_only_once_the_broker_has_acknowledged_it(plant, mosquitto, mocker):
    site = plant()
    site.send(site.box("b"), [900] * 3)
    link = Link("127.0.0.1", mosquitto.port, "gateway")
    publish = mqtt_sender(site.site, link.publish)

    def sent():
        with ThreadPoolExecutor() as thread:
            done = thread.submit(deliver_next, site.store, publish)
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


def test_after_an_outage_an_incidents_messages_come_in_order_and_none_is_dropped(plant, webhook):
    site = plant(routes=[DUTY | {"url": webhook.url}])
    webhook.statuses += [503] * 1000
    site.box("a")
    for minutes, ppb in (1, 900), (1, 9000), (50, 20):
        site.blow(minutes, a=ppb)
        post(site)
        if ppb > 20:
            site.acknowledge(site.incidents()[0])
    webhook.statuses.clear()
    site.blow(3)
    post(site)
    events = [message["event"] for message in webhook.messages]
    assert events == ["opened", "acknowledged", "worsened", "acknowledged", "ended"]
    assert not route_faults(site.store)


def test_another_incidents_page_goes_before_old_news(plant, webhook):
    site = plant(routes=[DUTY | {"url": webhook.url}])
    site.send(site.box("a"), [900] * 3)
    post(site)
    site.acknowledge(site.incidents()[0])
    site.send(site.box("far", 20_000), [900] * 3)
    post(site)
    assert [(m["incident"], m["event"]) for m in webhook.messages[1:]] == [(2, "opened"), (1, "acknowledged")]


def test_a_message_that_is_refused_for_good_holds_back_no_page(plant, webhook):
    site = plant(routes=[DUTY | {"url": webhook.url}])
    site.send(box := site.box("a"), [900] * 3)
    site.acknowledge(site.incidents()[0])
    site.send(box, [9000] * 3)
    webhook.statuses += [200, 400]
    post(site)
    assert [message["event"] for message in webhook.messages] == ["opened", "worsened"]


@pytest.mark.parametrize(
    "others", ["to=gone@example.org,b@example.org", "cc=gone@example.org&bcc=b@example.org"]
)
def test_a_refused_mailbox_is_a_fault_of_its_own_and_the_others_get_each_message_once(plant, mailbox, others):
    url = f"{mailbox.url},{others[3:]}" if others.startswith("to=") else f"{mailbox.url}&{others}"
    site = plant(routes=[DUTY | {"url": url}])
    site.box("a")
    for minute in range(12):
        site.blow(3, a=900)
        if minute == 8:
            site.acknowledge(site.incidents()[0])
        post(site)
    for recipient in "duty@example.org", "b@example.org":
        subjects = [letter["Subject"].split()[1] for letter in mailbox if letter["To"] == recipient]
        assert subjects == ["HIGH:", "HIGH:", "Acknowledged:"]
    assert len(mailbox) == 6
    assert [fault.recipient for fault in route_faults(site.store)] == ["gone@example.org"]


def test_news_that_alone_keeps_failing_is_given_up_for_the_page_behind_it(plant):
    site, sent = plant(), []
    site.health = True

    def send(message, *_):
        if message.event == "acknowledged":
            raise Undelivered("The server answered with status 500.")
        sent.append((message.kind, message.event))

    site.box("a")
    for minute in range(8):
        site.blow(1, a=900 if minute < 2 else 9000)
        if minute == 0:
            site.acknowledge(site.leaks()[0])
        while deliver_next(site.store, Sender("duty", [""], send)):
            pass
    assert [event for kind, event in sent if kind == "level"] == ["opened", "worsened"]
