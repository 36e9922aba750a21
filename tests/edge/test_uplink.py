import hashlib
import shutil
import time
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support import servers
from support.boxes import START, box, line_model, run
from support.receiver import BrokerReceiver
from vocsense_core import topics, wire
from vocsense_core.enrolment import Enrolment
from vocsense_core.records import CommandResult, Health, Reading
from vocsense_edge.clock import VirtualClock
from vocsense_edge.config import Uplink
from vocsense_edge.control import Status
from vocsense_edge.folder import BoxFolder
from vocsense_edge.provisioning import provision_box

DAY = timedelta(days=1)


def exchange(receiver, *boxes, until=None):
    def turn():
        for one in boxes:
            one.pump(0.01)
        receiver.pump()
        return until() if until else all(one.drained for one in boxes)

    servers.wait_until(turn, "delivery")
    return receiver


def command(receiver, running, id_, kind, data):
    message = wire.Command(1, id_, kind, "", data, len(data), hashlib.sha256(data).hexdigest())
    receiver.link.publish(topics.commands("b1"), wire.encode_reply(message))

    def answers():
        return [result for result in receiver.of(CommandResult) if result.command == id_]

    exchange(receiver, running, until=answers)
    return answers()[0]


def test_fault_26_a_box_starts_without_a_broker_and_hears_commands_after_it_restarts(tmp_path, mosquitto):
    mosquitto.kill()
    running = run(box(tmp_path / "box", uplink=Uplink(port=mosquitto.port)), 100)
    running.pump()
    assert "refused" in running.carry_out(Status()).link
    mosquitto.start()
    receiver = exchange(BrokerReceiver(mosquitto.port), running)
    mosquitto.kill()
    mosquitto.start()
    exchange(receiver, run(running, 100))
    assert command(receiver, running, "c1", "install", line_model()).succeeded
    assert len(receiver.of(Reading)) == 20 and running.uplink.link.connections == 2


def test_fault_22_rubbish_from_the_broker_or_an_exception_in_paho_does_not_stop_delivery(
    tmp_path, mosquitto, mocker
):
    running = run(box(tmp_path / "box", uplink=Uplink(port=mosquitto.port)), 10)
    receiver = exchange(BrokerReceiver(mosquitto.port), running)
    for topic in (topics.acks("b1"), topics.commands("b1")):
        for rubbish in (b"", b"\xc1", b"\x91" * 100_000, wire.encode_reply([1, 1, [[1, -5, 2**62]]])):
            receiver.link.publish(topic, rubbish)
    exchange(receiver, run(running, 10))
    mocker.patch.object(running.uplink.link._client, "_handle_publish", side_effect=KeyError("boom"))
    exchange(receiver, run(running, 10))
    assert len(receiver.of(Reading)) == 3 and running.uplink.link.connections == 2


def test_fault_22_a_connection_that_brings_no_acknowledgements_is_rebuilt(tmp_path, mosquitto):
    running = run(box(tmp_path / "box", uplink=Uplink(port=mosquitto.port)), 10)
    running.uplink.patience_s = 0.1
    servers.wait_until(lambda: running.pump(0.01) or running.uplink.link.connections == 2, "a new connection")
    assert "gateway does not acknowledge" in running.carry_out(Status()).link
    running.uplink.patience_s = 120
    assert len(exchange(BrokerReceiver(mosquitto.port), running).of(Reading)) == 1
    assert not running.carry_out(Status()).link


def test_a_cloned_card_and_its_original_both_stay_connected_and_lose_nothing(tmp_path, mosquitto):
    uplink = Uplink(port=mosquitto.port)
    run(box(tmp_path / "first", uplink=uplink), 100).close()
    shutil.copytree(tmp_path / "first", tmp_path / "clone")
    twins = [box(tmp_path / name, start_s=START + 100, uplink=uplink) for name in ("first", "clone")]
    receiver = BrokerReceiver(mosquitto.port)
    for _ in range(3):
        exchange(receiver, *(run(twin, 50) for twin in twins))
    assert len(receiver.of(Reading)) == 10 + 15 + 15
    assert [twin.uplink.link.connections for twin in twins] == [1, 1]


def test_a_metered_box_sends_batches_and_a_leak_at_once(tmp_path, mosquitto):
    running = box(
        tmp_path / "box", uplink=Uplink(port=mosquitto.port, metered=True, alarm_levels={"voc": 500})
    )
    receiver = exchange(BrokerReceiver(mosquitto.port), run(running, 10))

    def held_after(seconds, **gas):
        running.gas = gas
        run(running, seconds)
        released = running._dispatch._released
        exchange(receiver, running, until=lambda: released - 1 not in running.outbox.pending())
        return round((running.clock.now - START) / 10) - len(receiver.of(Reading))

    assert [held_after(290), held_after(10), held_after(100)] == [29, 0, 10]
    assert sum(isinstance(record, Reading) for record in receiver.messages[-1]) == 30
    assert held_after(10, voc=900) == 0  # by its peak: the window's mean is still low
    assert held_after(100) > 0


def test_a_metered_box_sends_a_leak_at_once_that_came_and_went_while_it_was_stalled(tmp_path):
    def air(time_s):
        return {"voc": 900 if 60 <= time_s - START < 70 else 40}

    running = run(box(tmp_path, air, uplink=Uplink(metered=True, alarm_levels={"voc": 500})), 50)
    running.clock.now += 60
    running._instruments.advance(running.clock.now)
    running.step()
    assert running._dispatch._released == running.outbox.next_id


class Authority:
    def __init__(self):
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.pem = self.issue("site", self.key)

    def issue(self, name, key, start=-DAY, end=DAY):
        def named(common):
            return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common)])

        now = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) + DAY / 2
        draft = x509.CertificateBuilder(
            named("site"), named(name), key.public_key(), 1, now + start, now + end
        )
        draft = draft.add_extension(x509.BasicConstraints(name == "site", None), True)
        draft = draft.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
        return draft.sign(self.key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    def enrol(self, folder, name, **dates):
        key = ec.generate_private_key(ec.SECP256R1())
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        pems = [pem.decode() for pem in (self.pem, self.issue(name, key, **dates), key.private_bytes(*form))]
        names = ("authority", "certificate", "key")
        provision_box(
            BoxFolder(folder),
            Enrolment(box=name, host="localhost", port=1, **dict(zip(names, pems, strict=True))),
        )
        return key


@pytest.fixture
def site(tmp_path, program):
    """Gives a TLS broker, whose certificate has the given dates, and the port of its plain listener."""
    program("mosquitto")
    authority, started = Authority(), []

    def start(**dates):
        authority.enrol(tmp_path / "broker", "broker", **dates)
        keys, port = BoxFolder(tmp_path / "broker"), servers.free_port()
        listener = (
            f"user root\nlistener {port} 127.0.0.1\ncafile {keys.authority}\nrequire_certificate true\n"
        )
        broker = servers.mosquitto(tmp_path, f"{listener}certfile {keys.certificate}\nkeyfile {keys.key}\n")
        started.append(broker.start())
        return authority, Uplink(host="localhost", port=port, tls=True), BrokerReceiver(broker.port)

    yield start
    started[0].stop()


def test_a_box_whose_clock_is_months_behind_connects_over_tls(tmp_path, site):
    authority, uplink, receiver = site(start=100 * DAY, end=400 * DAY)  # not yet valid, as the box sees it
    authority.enrol(tmp_path / "box", "b1")
    running = run(
        box(tmp_path / "box", uplink=uplink, clock=VirtualClock(time.time(), synchronised=False)), 30
    )
    assert exchange(receiver, running).of(Reading)


@pytest.mark.parametrize("cause", ["expired", "certificate verify failed", "mismatch"])
def test_a_broker_that_is_expired_a_stranger_or_under_another_name_is_refused(tmp_path, site, cause):
    authority, uplink, _ = site(**{"start": -9 * DAY, "end": -2 * DAY} if cause == "expired" else {})
    (Authority() if "verify" in cause else authority).enrol(tmp_path / "box", "b1")
    uplink = Uplink(host="127.0.0.1", port=uplink.port, tls=True) if cause == "mismatch" else uplink
    running = box(tmp_path / "box", uplink=uplink, start_s=time.time())
    servers.wait_until(lambda: running.pump(0.01) or cause in running.uplink.problem, "the refusal")
    assert not running.uplink.link.connections


def test_only_a_sound_renewed_certificate_replaces_the_old_one(tmp_path, site):
    authority, uplink, receiver = site()
    key = authority.enrol(tmp_path / "box", "b1")
    running = run(box(tmp_path / "box", uplink=uplink, start_s=time.time()), 30)
    [health] = exchange(receiver, running).of(Health)
    old = running.folder.certificate.read_bytes()
    unsound = {
        "damaged": b"rubbish",
        "this box's key": authority.issue("b1", authority.key),
        "authority gave": Authority().issue("b1", key),
        "made out to b1": authority.issue("b2", key),
        "expired": authority.issue("b1", key, -9 * DAY, -2 * DAY),
    }
    for words, pem in unsound.items():
        result = command(receiver, running, words, "certificate", pem)
        assert not result.succeeded and words in result.text
        assert running.folder.certificate.read_bytes() == old
    renewed = authority.issue("b1", key, end=366 * DAY)
    assert command(receiver, running, "renewed", "certificate", renewed).succeeded
    running.uplink.link.drop("to connect with the new one")
    expiry_ms = exchange(receiver, run(running, 310)).of(Health)[-1].certificate_expires_ms
    assert expiry_ms - health.certificate_expires_ms == 365 * 86_400_000
    assert running.folder.certificate.read_bytes() == renewed
