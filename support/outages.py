"""Situations in which the gateway, its broker or a route fails. Each takes a `DaemonPlant`."""

import resource
import time

from support.servers import wait_until
from vocsense_gateway.runtime.backup import back_up, restore

OUTAGES = {}
_BEATS_S = 4  # several of the plant's heartbeats


def _listed(name):
    return lambda situation: OUTAGES.setdefault(name, situation)


def _beating(site):
    before = site.webhook.beats
    time.sleep(_BEATS_S)
    return site.webhook.beats > before


def _pass_until(site, condition):
    """A quarter of a minute at a time, so that retries fall due."""

    def step():
        site.wait(0.25, tick=False)
        time.sleep(0.4)
        return condition()

    return wait_until(step, "it", 60)


def _failing(api):
    answer = api.get("/healthz")
    return " ".join(answer.json()["faults"]) if answer.status_code == 503 else ""


@_listed("The broker is dead")
def _dead_broker(site):
    site.send(site.box("a"), [20], tick=False)
    site.broker.kill()
    (page,) = _pass_until(site, site.pages)
    assert (page["kind"], page["priority"]) == ("outage", "high") and "broker" in page["details"][0]
    assert not _beating(site) and "broker" in _failing(site.api)
    site.wait(40)
    assert {page["kind"] for page in site.pages()} == {"outage"}  # the box is not to blame
    site.broker.start()
    assert site.eventually(lambda: _beating(site))


@_listed("Not a byte can be written")
def _no_room(site):
    def limit(size):
        resource.prlimit(site.gateway.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    box = site.box("a")
    limit(0)
    messages = box.messages(box.readings(site.now, [20]))

    def paged():
        site.link.publish(*messages[0]), site.link.pump(0.05)
        return site.pages()

    (page,) = _pass_until(site, paged)
    assert (page["priority"], page["incident"]) == ("high", None) and "store" in page["details"][0]
    assert not _beating(site) and _failing(site.api)
    limit(resource.RLIM_INFINITY)
    _pass_until(site, lambda: paged() and site.events()[-1] == "ended")
    assert site.eventually(lambda: _beating(site))


@_listed("The only route is down: a standing notice, no heartbeat, and then every message in order")
def _dead_route(site):
    def notices():
        return site.api.get("/api/status").json()["failing_routes"]

    site.webhook.statuses += [503] * 10_000
    site.send(site.box("a"), [900] * 3, tick=False)
    assert site.eventually(notices)[0]["since_ms"] == site.now
    site.acknowledge(site.incidents()[0])
    site.blow(50)
    assert notices() and not _beating(site) and "route" in _failing(site.api)
    site.webhook.statuses.clear()

    def events():
        return [message["event"] for message in site.told() if message["kind"] == "level"]

    _pass_until(site, lambda: len(events()) == 3)
    assert events() == ["opened", "acknowledged", "ended"] and not notices()
    assert site.eventually(lambda: _beating(site))


@_listed("A restored copy is started beside the live gateway, and pages nobody")
def _restored_copy(site):
    site.send(box := site.box("a"), [900] * 3, tick=False)
    site.eventually(site.pages)
    backup, copy = (site.site.folder.with_name(name) for name in ("backup.tar.gz", "copy"))
    back_up(site.site, backup)
    restore(backup, copy, None, "t")
    site.acknowledge(site.incidents()[0])
    site.blow(20, a=900)  # the copy's incident is due to repeat
    _, api = site.start_gateway(copy)
    assert site.eventually(lambda: "Another gateway" in _failing(api))
    with site.paging("a"):
        site.send(box, [9000] * 3)
    assert site.events() == ["opened", "acknowledged", "worsened"] and not _failing(site.api)
    assert "vocsense_messages_total 0.0" in api.get("/metrics").text
