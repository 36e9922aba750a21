"""What mosquitto lets each certificate do, under the configuration that the gateway writes."""

import stat
import time
from datetime import UTC, datetime, timedelta

import pytest

from support.fake_box import DAY, Clock
from support.servers import wait_until
from vocsense_core import topics
from vocsense_core.mqtt import Link
from vocsense_edge.folder import BoxFolder
from vocsense_gateway.alarms import queries
from vocsense_gateway.fleet.authority import Authority, new_key, read_certificate, write_pair
from vocsense_gateway.fleet.membership import expiring
from vocsense_gateway.fleet.mosquitto import relocate
from vocsense_gateway.runtime.daemon import Gateway


def connected(link):
    wait_until(lambda: link.pump(0.05) or link.connected, "a connection")
    return link


def refused(link):
    def settled():
        link.pump(0.05)
        return link.connected or link.problem != "not connected yet"

    wait_until(settled, "the broker's verdict")
    return not link.connections


def exchange(sender, names, receiver):
    """The topics that get through, of which the last must: a broker keeps a sender's order."""
    for topic in names:
        assert sender.publish(topic, b"x")
    heard = []

    def last_arrived():
        sender.pump()
        heard.extend(topic for topic, _ in receiver.pump(0.05))
        return names[-1] in heard

    wait_until(last_arrived, names[-1])
    return heard


def channels(box):
    return [topics.commands(box), topics.acks(box), topics.records(box)]


def test_a_box_writes_only_its_own_records_and_reads_only_its_own_answers(network):
    network.enroll("b")
    box, gateway = connected(network.link(network.enroll("a"), "#")), connected(network.link(None, "#"))
    assert exchange(box, [topics.ALARMS, *channels("b"), *channels("a")], gateway) == [topics.records("a")]
    sent = [topics.ALARMS, *channels("b"), *reversed(channels("a"))]
    assert exchange(gateway, sent, box) == [topics.acks("a"), topics.commands("a")]


def test_a_listener_hears_alarms_and_no_readings(network):
    sampler = connected(network.link(network.enroll("sampler", "--alarms"), "#"))
    assert exchange(connected(network.link(None)), [*channels("a"), topics.ALARMS], sampler) == [
        topics.ALARMS
    ]


def test_strangers_are_refused(network):
    other = network.root / "other"
    other.mkdir()
    now, key = datetime.now(UTC), new_key()
    stranger, expired = BoxFolder(network.root / "stranger"), BoxFolder(network.root / "expired")
    for box, authority, days in [
        (stranger, Authority.create(other, now), 9),
        (expired, Authority.of(network.folder), -1),
    ]:
        write_pair(box.certificate, authority.issue("a", key.public_key(), now + timedelta(days)), key)
        box.certificate.with_suffix(".key").rename(box.key)
        assert refused(network.link(box))
    network.links.append(Link("127.0.0.1", network.port, "plain"))
    assert refused(network.links[-1])
    assert not refused(network.link(network.enroll("a")))


def test_revoking_silences_an_open_connection_and_refuses_the_next(network):
    first, second, kept = map(network.enroll, "abc")
    gateway, still_open = connected(network.link(None, "#")), connected(network.link(first))
    network.gateway("revoke", "a", "--reason", "stolen")
    network.gateway("revoke", "b")  # within the same second, and to a broker that holds the earlier lists
    wait_until(lambda: refused(network.link(second)), "the broker to reload")
    assert refused(network.link(first))
    assert still_open.publish(topics.records("a"), b"x")
    still_open.pump(0.2)
    assert exchange(connected(network.link(kept)), [topics.records("c")], gateway) == [topics.records("c")]

    place = ["--latitude", 1, "--longitude", 1, "-o", network.root / "again.json"]
    assert "restart mosquitto" in network.gateway("enroll", "a", *place, status=1)
    network.broker.stop()
    network.broker.start()
    again = connected(network.link(network.enroll("a", folder="again")))
    assert exchange(again, [topics.records("a")], connected(network.link(None, "#"))) == [topics.records("a")]
    assert refused(network.link(first))


def test_secrets_are_private_and_a_clock_years_behind_is_no_bar(network):
    box = network.enroll("a")
    secrets = [
        path for path in network.root.rglob("*") if path.is_file() and b"PRIVATE KEY" in path.read_bytes()
    ]
    assert len(secrets) == 5
    assert {stat.S_IMODE(path.stat().st_mode) for path in secrets} == {0o600}
    for path in (box.authority, box.certificate, network.folder / "broker/broker.crt"):
        assert read_certificate(path).not_valid_before_utc.year == 2000


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("enroll a --latitude 1 --longitude 1", 1, "enrolled already"),
        ("enroll @gateway --latitude 1 --longitude 1", 1, "not a box name"),
        ("enroll b --latitude 1", 2, "both"),
        ("enroll b --latitude nan --longitude 1", 2, "as numbers"),
        ("revoke nobody", 1, "nobody"),
        ("renew nobody", 1, "not an enrolled box"),
        ("move a", 2, "--away"),
    ],
)
def test_mistakes_are_named(network, monkeypatch, words, status, cause):
    monkeypatch.chdir(network.folder)
    network.enroll("a")
    assert cause in network.gateway(*words.split(), status=status)
    assert not list(network.folder.glob("*.json"))


def test_expiry_opens_an_incident_for_each_holder(network):
    network.enroll("a")
    with network.site.open_store() as store:
        assert expiring(network.site, store, store.now_ms() + 1700 * DAY) == {}
    with Gateway(network.site, Clock(round(time.time() * 1000) + 1740 * DAY), ticking=False) as gateway:
        gateway.settle()
        store = gateway.store
        told = str([queries.incident(store, incident.id) for incident in queries.open_incidents(store)])
    assert all(f"certificate of {holder} is valid until" in told for holder in ("a", "broker", "gateway"))


def test_a_moved_site_still_starts_its_broker(network):
    network.broker.stop()
    network.folder = network.folder.rename(network.root / "moved site")
    relocate(network.folder)
    network.broker.command[-1] = str(network.folder / "broker/mosquitto.conf")
    network.broker.start()
    assert not refused(network.link(None))
