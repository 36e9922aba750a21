"""A site on each database, and a box with a backlog, that release 0.1.0 made from simulated air.

Every table of the sites has rows. Each archive's `seen.json` is what that release then showed a user: API
answers, command output and exports. Later releases may add fields and columns. Never make these again.
"""

import io
import json
import shutil
import sqlite3
import subprocess
import tarfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import httpx
import msgspec
import pandas as pd
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from support.fake_box import HOUR, MINUTE, Clock, FakeBox
from support.servers import wait_until
from support.webhook import serving_webhook
from vocsense_edge.config import load_config
from vocsense_edge.folder import BoxFolder
from vocsense_edge.simulation import SimulatedBox
from vocsense_gateway.alarms import queries
from vocsense_gateway.leaks import sources
from vocsense_gateway.leaks.queries import searched_from
from vocsense_gateway.runtime.daemon import Gateway
from vocsense_gateway.site import Site
from vocsense_gateway.store import tables
from vocsense_gateway.web.accounts import Accounts
from vocsense_gateway.web.server import WebServer

FILES = Path(__file__).with_name("format-1")


def unpack(name, folder):
    with tarfile.open(FILES / name) as archive:
        for member in archive:
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / member.name).open("wb") as file:
                shutil.copyfileobj(archive.extractfile(member), file)
    return json.loads((folder / "seen.json").read_text())


def differences(then, now, where=""):
    if isinstance(then, dict) and isinstance(now, dict):
        return [d for key in then for d in differences(then[key], now.get(key, "absent"), f"{where}/{key}")]
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return [d for i, one in enumerate(then) for d in differences(one, now[i], f"{where}/{i}")]
    same = now == (
        pytest.approx(then, rel=2e-4, abs=1e-3) if isinstance(then, float) and then < 1e9 else then
    )
    return [] if same else [(where, then, now)]


def assert_same_output(vocsense, folder, seen):
    for words, printed in seen["printed"].items():
        assert vocsense("gateway", *words.replace("SITE", str(folder)).split()).stdout == printed
    for options, table in seen["exports"].items():
        vocsense("gateway", "export", folder, "-o", folder.parent / "out.csv", *options.split())
        then = pd.read_csv(io.StringIO(table))
        now = pd.read_csv(folder.parent / "out.csv")[then.columns]
        pd.testing.assert_frame_equal(now, then, rtol=1e-6, obj=f"export {options}")


@pytest.fixture(params=["sqlite", "postgresql"])
def released(request, tmp_path, program):
    folder = tmp_path / "site"
    seen, url = unpack(f"site-{request.param}.tar.xz", folder), ""
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres_url")
        subprocess.run([program("pg_restore"), "-e", "-O", "-d", url, folder / "store.dump"], check=True)
    with serving_webhook() as webhook:
        settings = (folder / "gateway.toml").read_text()
        (folder / "gateway.toml").write_text(
            settings.replace("WEBHOOK_URL", webhook.url).replace("STORE_URL", url)
        )
        site, clock = Site(folder), Clock(seen["now_ms"])
        with site.open_store(clock) as store:
            yield SimpleNamespace(site=site, store=store, clock=clock, seen=seen, webhook=webhook)


def test_it_has_today_s_tables_and_all_its_rows(released):
    with released.store.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
        for table, rows in released.seen["rows"].items():
            assert 0 < rows <= connection.scalar(text(f"SELECT count(*) FROM {table}")), table


@pytest.mark.parametrize("change", ["UPDATE audit SET who = 'nobody'", "DELETE FROM audit"])
def test_its_audit_log_is_still_append_only(released, change):
    with pytest.raises(DBAPIError, match="append-only"), released.store.write() as connection:
        connection.execute(text(change))


def test_its_commands_and_exports_give_what_they_gave(released, vocsense):
    assert_same_output(vocsense, released.site.folder, released.seen)


def test_its_api_gives_what_it_gave_to_the_same_users(released):
    secrets, server = (
        released.seen["secrets"],
        WebServer(released.site, released.store, port=0),
    )
    assert Accounts(released.store).user_of(secrets["session"], released.clock(), 60).name == "wall"
    server.start()
    try:
        with httpx.Client(base_url=f"{server.url}/api/", trust_env=False) as client:
            assert client.get("site").status_code == 401
            token = {"Authorization": f"Bearer {secrets['token']}"}
            now = {path: client.get(path, headers=token).json() for path in released.seen["api"]}
            client.post("session", json={"name": "night-shift", "password": secrets["password"]})
            assert client.get("site").json()["visitor"] == {"name": "night-shift", "role": "operator"}
    finally:
        server.stop()
    assert differences(released.seen["api"], now) == []


def test_its_gateway_carries_on(released):
    """The queued reading is judged, the shelf runs out and calls, and the deployed model forecasts."""
    site, clock, store = released.site, released.clock, released.store
    (leak,) = (one for one in queries.open_incidents(store) if one.kind == "level")
    box = FakeBox("east", {"voc": "ppb", "pm25": "µg/m³"}, 60)
    with Gateway(site, clock, mqtt_port=0, ticking=False) as gateway:
        gateway.settle()
        leaks = [(one.state, one.peak) for one in queries.open_incidents(store) if one.kind == "level"]
        assert leaks == [("unacknowledged", 9000), ("shelved", leak.peak)]
        start_ms = clock.now_ms
        clock.now_ms += 4 * HOUR + 10 * MINUTE
        gateway.deliver(box.messages(box.readings(start_ms, {"voc": [400] * 250, "pm25": 20})))
        gateway.settle()
        wait_until(lambda: leak.id in [page["incident"] for page in released.webhook.pages()], "the page")
    with store.read() as connection:
        newest = text("SELECT model, origin FROM forecasts WHERE quantity = 'pm25' ORDER BY origin DESC")
        assert connection.execute(newest).first() == ("5d9d2ebf5485", clock.now_ms // HOUR - 1)


def test_its_incident_keeps_its_source_area_and_its_past_is_known_not_to_have_been_searched(released):
    site, store, now_ms = released.site, released.store, released.clock.now_ms
    before = sources.source(store, 3)
    sources.refresh(site, store, now_ms + HOUR)
    assert before.area and sources.source(store, 3) == before
    assert now_ms - HOUR < searched_from(store) <= now_ms + HOUR


def test_an_hour_that_it_averaged_with_an_impossible_value_is_worked_out_again(tmp_path):
    unpack("site-sqlite.tar.xz", tmp_path)
    (tmp_path / "gateway.toml").write_text("format = 1")
    hour = "box = 'north' AND quantity = 'voc' AND time_ms = 1769853600000"
    with closing(sqlite3.connect(tmp_path / "store.db")) as old, old:
        ((mean,),) = old.execute(f"SELECT mean FROM hours WHERE {hour}")
        old.execute(f"UPDATE hours SET mean = -7.8, minimum = -9999 WHERE {hour}")
    with Site(tmp_path).open_store() as store:
        store.rollups.catch_up()
        with store.read() as connection:
            assert connection.scalar(text(f"SELECT mean FROM hours WHERE {hour}")) == pytest.approx(mean)


def test_a_box_delivers_its_whole_backlog(vocsense, tmp_path):
    seen, site = unpack("box.tar.xz", tmp_path / "box"), Site.create(tmp_path / "site")
    config, clock = load_config(BoxFolder(tmp_path / "box")), Clock(seen["now_ms"])
    with Gateway(site, clock, mqtt_port=0, ticking=False) as gateway:
        uplink = msgspec.structs.replace(config.uplink, port=gateway.mqtt_port)
        box = SimulatedBox(tmp_path / "box", msgspec.structs.replace(config, uplink=uplink), clock())
        box.drain()
        box.close()
        gateway.settle()
    assert_same_output(vocsense, site.folder, seen)
