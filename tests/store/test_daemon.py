import json
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import httpx
import msgspec
import pytest
from sqlalchemy import func, select, text

from support import servers
from support.fake_box import DAY, HOUR, T0, FakeBox, means_behind, received
from support.servers import wait_until
from support.webhook import serving_webhook
from vocsense_core import topics, wire
from vocsense_core.errors import VocsenseError
from vocsense_core.mqtt import Link
from vocsense_gateway.runtime.daemon import Gateway
from vocsense_gateway.site import Site
from vocsense_gateway.store import tables as alarm_tables
from vocsense_gateway.store.database import LeaseLost
from vocsense_gateway.store.lease import Lease
from vocsense_gateway.store.tables import revocations
from vocsense_gateway.web.server import WebServer

EXAMPLE = Path(__file__).parents[2] / "examples/own_box.py"


def send(port, messages):
    """Resend until acknowledged, as a box does."""
    with closing(Link("127.0.0.1", port, "test", [topics.acks(topics.ANY_BOX)])) as link:

        def answered():
            for message in messages:
                link.publish(*message)
            return link.pump(0.5)

        return wire.decode_ack(wait_until(answered, "an acknowledgement")[0][1])


def count(store, table):
    with store.read() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def test_readings_through_the_built_in_broker_get_means_and_are_counted(site):
    box = FakeBox("a")
    with Gateway(site) as gateway, WebServer(site, gateway.store, vitals=gateway.vitals) as web:
        assert send(gateway.mqtt_port, box.messages(box.readings(T0, [4] * 360))).ranges[0][2] == 361
        wait_until(lambda: not means_behind(gateway.store, T0 + HOUR), "the means")
        assert gateway.store.means.hours(T0, T0 + DAY)["mean"].tolist() == [4]
        assert "vocsense_readings_total 360.0" in httpx.get(f"{web.url}/metrics", timeout=60).text
        assert httpx.get(f"{web.url}/healthz", timeout=60).json() == {"status": "ok", "faults": []}
    assert not servers.listening(gateway.mqtt_port)


def test_a_port_that_is_taken_is_named_and_the_lease_let_go(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        site = Site.create(tmp_path, mqtt={"port": taken.getsockname()[1]})
        with pytest.raises(VocsenseError, match="--mqtt-port"):
            Gateway(site).start()
    with Gateway(site, mqtt_port=0) as gateway:
        assert gateway.vitals()["leader"] == 1


def test_of_two_gateways_one_acts_and_the_other_takes_over(site, mosquitto):
    levels = [{"quantity": "voc", "level": 100, "unit": "ppb", "duration_s": 10}]
    mqtt = {"embedded": False, "port": mosquitto.port}
    (site.folder / "gateway.toml").unlink()
    site = Site.create(site.folder, store=site.settings.store, mqtt=mqtt, alarms={"levels": levels})
    box = FakeBox("a")
    leak = box.messages(box.readings(time.time() * 1000 - 60_000, [900] * 6))
    first = Gateway(site).start()
    with Gateway(site) as second:
        try:
            send(mosquitto.port, leak)
            wait_until(lambda: count(second.store, alarm_tables.incidents), "the incident")
            assert (first.vitals()["leader"], second.vitals()["leader"]) == (1, 0)
        finally:
            first.stop()
        send(mosquitto.port, leak)
        second.settle()
        assert (second.vitals()["readings_total"], second.vitals()["duplicates_total"] > 0) == (0, True)
        assert (count(second.store, alarm_tables.incidents), len(received(second.store, "a"))) == (1, 6)


def test_a_former_holder_of_the_lease_can_write_nothing(store):
    first, second = Lease(store), Lease(store)
    former = store.fenced(first.take())
    former.boxes.add("a")
    assert second.take() is None
    first.release()
    store.fenced(second.take()).boxes.add("b")
    with pytest.raises(LeaseLost):
        former.boxes.add("c")
    second.release()
    assert store.boxes.names() == ["a", "b"]


def test_postgresql_takes_the_lease_from_a_frozen_gateway(tmp_path, postgres_url):
    with Site.create(tmp_path, store={"url": postgres_url}).open_store() as store:
        frozen, other = Lease(store, seconds=0.2), Lease(store)
        term = frozen.take()
        assert wait_until(other.take, "the lease to lapse") == term + 1
        assert (frozen.keep(), other.keep()) == (False, True)
        frozen.release()
        other.release()


def test_a_gateway_carries_on_after_postgresql_ends_its_connections(tmp_path, postgres_url):
    port = servers.free_port()
    site, box = Site.create(tmp_path, store={"url": postgres_url}, mqtt={"port": port}), FakeBox("a")
    with Gateway(site) as gateway:
        send(port, box.messages(box.readings(T0, [1])))
        with gateway.store.read() as connection:
            others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
            connection.execute(text(f"SELECT pg_terminate_backend(pid) {others}"))
        wait_until(lambda: gateway.store.counter("term") == 2, "the lease to be taken again")
        send(port, box.messages(box.readings(T0 + HOUR, [2])))
        assert received(gateway.store, "a") == [(T0, 1), (T0 + HOUR, 2)]


def test_a_full_disk_stops_acknowledgements_and_raises_an_incident_until_there_is_room(tmp_path):
    box = FakeBox("a")
    messages = box.messages(box.readings(T0, [1]))
    site = Site.create(tmp_path, store={"reserve_mb": 1e9}, mqtt={"port": 0})
    with Gateway(site) as gateway:
        assert gateway.deliver(messages) == []
        assert (gateway.vitals()["disk_ok"], gateway.vitals()["ingest_ok"], gateway.alive) == (0, 0, True)
        wait_until(lambda: count(gateway.store, alarm_tables.incidents), "the incident")
        gateway.leader.store.settings = msgspec.structs.replace(site.settings.store, reserve_mb=0)
        wait_until(lambda: gateway.deliver(messages), "an acknowledgement")
        assert (gateway.vitals()["ingest_ok"], received(gateway.store, "a")) == (1, [(T0, 1)])


def test_a_revoked_box_is_ignored(tmp_path):
    site, a, b = Site.create(tmp_path, mqtt={"port": 0}), FakeBox("a"), FakeBox("b")
    with site.open_store() as store, store.write() as connection:
        connection.execute(revocations.insert().values(holder="a", time_ms=0))
    with Gateway(site) as gateway:
        assert [topic for topic, _ in gateway.deliver(a.messages([]) + b.messages([]))] == [topics.acks("b")]
        assert (gateway.vitals()["revoked_messages_total"], gateway.store.boxes.names()) == (1, ["b"])


def test_a_failing_hour_shows_in_health_and_stops_nothing_else(tmp_path):
    a, b = FakeBox("a"), FakeBox("b")
    with Gateway(Site.create(tmp_path, mqtt={"port": 0})) as gateway:
        with gateway.store.write() as connection:
            connection.execute(text("INSERT INTO arrivals VALUES ('a', :t, 1, x'c1')"), {"t": T0})
        gateway.deliver(a.messages(a.readings(T0, [1] * 360)) + b.messages(b.readings(T0, [2] * 360)))
        wait_until(lambda: len(gateway.store.means.hours(T0, T0 + DAY, boxes=["b"])), "the other box's mean")
        wait_until(lambda: gateway.vitals()["means_ok"] == 0, "the fault")
        assert gateway.vitals()["ingest_ok"] == 1


def test_every_job_s_failure_reaches_healthz_and_the_metrics_until_it_is_mended(tmp_path):
    with serving_webhook() as hook:
        alarms = {"routes": [{"name": "duty", "url": hook.url}], "heartbeat_url": hook.url}
        site = Site.create(tmp_path, mqtt={"port": 0}, web={"port": 0}, alarms=alarms)
        with Gateway(site) as gateway, WebServer(site, gateway.store, vitals=gateway.vitals) as web:

            def healthz():
                return httpx.get(f"{web.url}/healthz", timeout=60)

            assert len(gateway.leader.scheduler.jobs) > 12
            for job in gateway.leader.scheduler.jobs:
                wait_until(lambda: healthz().status_code == 200, "health")
                works, job.run = job.run, lambda _: 1 / 0
                job.wake.set()
                wait_until(lambda: healthz().status_code == 503, f"the failure of {job.name}")
                assert len(healthz().json()["faults"]) == 1
                assert f"vocsense_{job.part}_ok 0.0" in httpx.get(f"{web.url}/metrics", timeout=60).text
                job.run = works
                job.wake.set()
            assert gateway.vitals()["job_failures_total"] >= len(gateway.leader.scheduler.jobs)


def test_the_heartbeat_stops_while_delivery_raises(tmp_path, mocker):
    broken = mocker.patch(
        "vocsense_gateway.alarms.delivery.notifier.deliver_next", side_effect=ZeroDivisionError
    )
    with serving_webhook() as hook:
        site = Site.create(
            tmp_path, mqtt={"port": 0}, alarms={"heartbeat_url": hook.url, "heartbeat_minutes": 0.001}
        )
        with Gateway(site) as gateway:
            wait_until(lambda: broken.call_count > 1 and gateway.vitals()["broker_connected"], "the failure")
            beats, calls = hook.beats, broken.call_count
            wait_until(lambda: broken.call_count > calls + 3, "more failures")
            assert (hook.beats, gateway.vitals()["alarms_ok"]) == (beats, 0)
            broken.side_effect, broken.return_value = None, False
            wait_until(lambda: hook.beats > beats, "the heartbeat")


def test_the_daemon_tells_systemd_and_another_maker_s_box_joins_over_tls(
    vocsense, program, tmp_path, monkeypatch
):
    folder, port, http_port = tmp_path / "site", servers.free_port(), servers.free_port()
    vocsense("gateway", "init", folder, "--host", "127.0.0.1", "--mqtt-port", port)
    vocsense(
        "gateway", "enroll", folder, "own", "--latitude", 1, "--longitude", 2, "-o", tmp_path / "own.json"
    )
    assert json.loads((tmp_path / "own.json").read_text())["certificate"]
    systemd = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    systemd.bind(f"\0vocsense-test-{port}")
    systemd.settimeout(120)
    monkeypatch.setenv("NOTIFY_SOCKET", f"@vocsense-test-{port}")
    monkeypatch.setenv("WATCHDOG_USEC", "60000000")
    command = [*servers.VOCSENSE, "gateway", "run", folder, "--http-port", http_port]
    with systemd, servers.Daemon(command, tmp_path / "gateway.log", http_port) as gateway:
        assert [systemd.recv(99), systemd.recv(99)] == [b"READY=1", b"WATCHDOG=1"]
        health = httpx.get(f"http://127.0.0.1:{http_port}/healthz", timeout=60)
        assert (health.status_code, "broker" in health.text) == (503, True)
        monkeypatch.delenv("NOTIFY_SOCKET")
        broker = [program("mosquitto"), "-c", folder / "broker/mosquitto.conf"]
        with servers.Daemon(broker, tmp_path / "broker.log", port):
            example = [sys.executable, EXAMPLE, "own", "--enrolment", tmp_path / "own.json"]
            said = subprocess.run(example, check=True, capture_output=True, text=True, timeout=120).stdout
        gateway.process.send_signal(signal.SIGINT)
        assert gateway.process.wait(120) == 0

    assert said == "The gateway has stored 7 records of own.\n"
    assert "Traceback" not in gateway.log.read_text()
    with Site(folder).open_store() as store:
        assert [value for _, value in received(store, "own")] == [40, 41, 42, 43, 44, 45]
        assert store.records.set_aside() == []
