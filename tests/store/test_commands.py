import json
import tarfile
import threading

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.fake_box import DAY, HOUR, MINUTE, T0, FakeBox, deliver, received
from vocsense_analysis.tables import read_series
from vocsense_core import topics
from vocsense_core.errors import VocsenseError
from vocsense_core.flags import Flag
from vocsense_core.times import parse_time
from vocsense_gateway.ingest.ingest import Ingest
from vocsense_gateway.reports import exports
from vocsense_gateway.site import Site

READINGS = """\
time,station,pm25,no2 (ppb),wind_direction
2026-01-01T01:00:00+01:00,007,12.3,4,360
2026-01-01T01:00:00+01:00,=Nord,,5.5,10
2026-01-01T02:00:00+01:00,007,0.1,,
"""
STATIONS = "station,latitude,longitude\n007,40.1,-3.5\n=Nord,40.2,-3.6\n"


@pytest.fixture
def plain(tmp_path):
    return Site.create(tmp_path / "site", zone="Europe/Madrid")


@pytest.fixture
def tool(vocsense, tmp_path):
    class Tool:
        def load(self, site, readings, *more, status=0):
            (tmp_path / "r.csv").write_text(readings)
            return vocsense(
                "gateway", "import", site.folder, "--readings", tmp_path / "r.csv", *more, status=status
            )

        def export(self, site, *more):
            vocsense("gateway", "export", site.folder, "-o", tmp_path / "out.csv", *more)
            return (tmp_path / "out.csv").read_text().splitlines()

    return Tool()


def test_init_makes_a_private_site_once_and_leaves_none_after_a_mistake(vocsense, tmp_path):
    folder = tmp_path / 'a "site"'
    for mistake, cause in (
        ("--zone=Mars", "not a time zone"),
        ("--store=mysql://a:secret@b/c", "postgresql://"),
    ):
        said = vocsense("gateway", "init", folder, mistake, status=1).output
        assert (cause in said, "secret" in said) == (True, False)
    vocsense("gateway", "init", folder, "--host", "no spaces", status=1)
    assert "No alarm level is set" in vocsense("gateway", "init", folder).output
    assert (Site(folder).settings.name, (folder / "gateway.toml").stat().st_mode & 0o777) == (
        'a "site"',
        0o600,
    )
    assert "a site already" in vocsense("gateway", "init", folder, status=1).output
    assert "gateway init" in vocsense("gateway", "run", tmp_path, status=1).output


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("[[alarms.levels]]\nquantity = 'VOC'\nlevel = 1\nunit = 'ppb'", "'VOC' as 'voc'"),
        ("format = 2\nnew = 1", "format 2, newer"),
        ("[mqtt]\nhost = '192.0.2.1'", "built-in broker"),
        ("[mqtt]\nhost = '192.0.2.1'\nembedded = false", "plain_text = true"),
        ("[mqtt]\nembedded = false\nkey = 'k'", "needed together"),
        ("[store]\nkeep_reading_days = 3", "unknown key `keep_reading_days`"),
        ("[store]\nkeep_readings_days = 0", "keep_readings_days"),
        ("[units]\nwind_speed = 'mph'", "always in m/s"),
    ],
)
def test_settings_that_are_unsafe_or_mistaken_are_refused(tmp_path, text, cause):
    (tmp_path / "gateway.toml").write_text(text)
    with pytest.raises(VocsenseError, match=cause):
        Site(tmp_path)


def test_plain_text_off_loopback_can_be_asked_for(tmp_path):
    mqtt = {"host": "192.0.2.1", "embedded": False, "plain_text": True}
    assert Site.create(tmp_path, mqtt=mqtt).settings.mqtt.host == "192.0.2.1"


def test_times_are_in_the_site_s_zone_and_doubtful_ones_refused(plain):
    assert parse_time("2026-01-01", plain.zone) == parse_time("2025-12-31T23:00Z", plain.zone) == T0 - HOUR
    for text, cause in (
        ("2026-10-25T02:30", "offset"),
        ("2026-03-29T02:30", "offset"),
        ("1/2/26", "not a time"),
    ):
        with pytest.raises(VocsenseError, match=cause):
            parse_time(text, plain.zone)

    @given(st.text() | st.datetimes().map(str))
    def any_text(text):
        try:
            assert parse_time(text, plain.zone) >= 0
        except VocsenseError as error:
            assert text in str(error) or repr(text) in str(error)

    any_text()


def test_an_import_comes_back_out_and_can_be_repeated(site, tool, tmp_path):
    (tmp_path / "s.csv").write_text(STATIONS)
    for _ in range(2):
        said = tool.load(site, READINGS, "--stations", tmp_path / "s.csv").output
    assert "taken as: pm25 in µg/m³" in said
    assert tool.export(site, "--hourly") == [
        "time,station,no2 (ppb),pm25 (µg/m³),wind_direction (degrees)",
        "2026-01-01T00:00:00+00:00,007,4,12.3,0",
        "2026-01-01T00:00:00+00:00,'=Nord,5.5,,10",
        "2026-01-01T01:00:00+00:00,007,,0.1,",
    ]
    assert tool.export(site, "--hourly", "--box=007", "--quantity=PM2.5", "--from=2026-01-01T01:00") == [
        "time,station,pm25 (µg/m³)",
        "2026-01-01T01:00:00+00:00,007,0.1",
    ]
    tool.export(site, "--hourly", "--stations", tmp_path / "places.csv")
    assert (tmp_path / "places.csv").read_text() == STATIONS.replace("=", "'=")


def test_an_export_of_simulated_boxes_says_so(plain, vocsense, tmp_path):
    with plain.open_store() as store:
        for box in FakeBox("real"), FakeBox("made-up", simulated=True):
            deliver(store, box, box.readings(T0, [1]))
    words = "gateway", "export", plain.folder, "--hourly", "-o", tmp_path / "x.csv"
    assert "--simulated" in vocsense(*words).output
    assert "--simulated" not in vocsense(*words, "--box=real").output
    raw = vocsense("gateway", "export", plain.folder, "--raw", "--box=made-up", "-o", tmp_path / "x.csv")
    assert "This has simulated boxes.\n" in raw.output


def test_each_place_of_a_moved_box_is_a_station_of_its_own(plain, tool, tmp_path):
    with plain.open_store() as store:
        for hour, latitude in enumerate([50, 51, None, 52, 51]):
            store.places.add("a", latitude, 4, hour and T0 + hour * HOUR, away=latitude is None)
        box = FakeBox("a", period_s=3600)
        deliver(store, box, box.readings(T0, [50, 51, 0, 52, 51]))
    places = tmp_path / "places.csv"
    rows = [line.split(",")[1:3] for line in tool.export(plain, "--hourly", "--stations", places)[1:]]
    assert rows == [["a@1", "50"], ["a", "51"], ["a", ""], ["a@2", "52"], ["a", "51"]]
    assert places.read_text().splitlines()[1:] == ["a,51,4", "a@1,50,4", "a@2,52,4"]
    assert tool.export(plain, "--stations", places, "--to", "2026-01-01T01:00Z")[1].split(",")[1] == "a"
    assert places.read_text().splitlines()[1:] == ["a,50,4"]


def test_a_real_network_survives_the_round_trip_in_many_parts(plain, tool, data, tmp_path, monkeypatch):
    monkeypatch.setattr(exports, "_CELLS", 5000)
    source = pd.read_csv(data / "network/madrid/readings.csv.gz", dtype={"station": str}, nrows=3000)
    tool.load(plain, source.to_csv(index=False))
    tool.export(plain, "--hourly")
    before, after = (
        read_series(tmp_path / name).frame.set_index(["time", "station"]) for name in ("r.csv", "out.csv")
    )
    pd.testing.assert_frame_equal(after[before.columns], before.dropna(how="all").sort_index())


def test_finer_rows_are_averaged_by_the_75_percent_rule_and_converted(plain, tool):
    tool.load(plain, "time,no2 (ppb)\n2025-01-01T00:00Z,1\n", "--station", "ref")
    times = pd.date_range("2026-01-01", periods=8, freq="15min", tz="UTC")
    rows = zip(times, [19.125, 19.125, "", 76.5, 1, "", "", 1], strict=True)
    said = tool.load(
        plain, "time,no2\n" + "".join(f"{t.isoformat()},{v}\n" for t, v in rows), "--station=ref"
    ).output
    assert "Converted to the site's units: no2 to ppb" in said
    assert "stay off the map" in said
    assert (
        "spell them alike"
        in tool.load(plain, "time,no2\n2025-01-01T00:00Z,1\n", "--station=Ref", status=1).output
    )
    with plain.open_store() as store:
        np.testing.assert_allclose(store.means.hours(T0, T0 + DAY)["mean"], [20, np.nan], rtol=1e-4)


@pytest.mark.parametrize(
    ("readings", "cause"),
    [
        ("time,no2\n2026-01-01T00:00Z,1\n", "--station"),
        ("time,station,no2\n2126-01-01T00:00Z,a,1\n", "in the future"),
        ("time,station,o3,humidity (ppb)\n2026-01-01T00:00Z,a,1,1\n", "cannot be converted"),
        ("time,station,no2 (mV)\n2026-01-01T00:00Z,a,1\n", "cannot be converted"),
    ],
)
def test_a_refused_import_leaves_nothing(plain, tool, readings, cause):
    assert cause in tool.load(plain, readings, status=1).output
    with plain.open_store() as store:
        assert (store.boxes.names(), store.units.all()) == ([], {})


def test_imported_hours_give_way_to_measured_ones_and_can_be_flagged(site, store, tool):
    tool.load(site, "time,station,voc (ppb)\n" + "".join(f"2026-01-01T0{h}:00Z,a,1\n" for h in range(3)))
    box = FakeBox("a")
    deliver(store, box, box.readings(T0, [2] * 400))
    assert store.means.hourly("voc", T0, T0 + 3 * HOUR)["a"].tolist() == [2, 1, 1]
    _, cursor = store.changes.since()
    number = store.overlays.flag("a", T0 + 150 * MINUTE, T0 + DAY, reason="a test", who="tester")
    assert store.means.hours(T0, T0 + DAY)["left_out"].tolist() == [0, 0, Flag.INVALIDATED]
    assert T0 + 2 * HOUR in store.changes.since(cursor)[0]
    store.overlays.unflag(number, who="tester")
    assert store.means.hours(T0, T0 + DAY)["mean"].tolist() == [2, 1, 1]


def test_exports_carry_flags_calibration_ids_and_evidence(plain, tool):
    signals = {"pid_mv": "mV", "voc_physical": "ppb"}
    box = FakeBox("a", signals=signals, period_s=1800, calibration="c1", sensor="0012")
    with plain.open_store() as store:
        flags = [Flag.SPIKE | Flag.UNCALIBRATED, 0, Flag.FAULT]
        deliver(store, box, box.readings(T0, [10.1, 20, np.nan], flags, {"pid_mv": 65.5, "voc_physical": 9}))
        (block,) = store.readings.blocks("a", T0 + 1, T0 + HOUR)
        store.overlays.recalibrate("a", block, "voc", "c2", [30], [2], [0])

    assert tool.export(plain) == [
        "time,station,voc (ppb),voc_uncertainty (ppb),voc_flags,voc_calibration,voc_gas",
        "2026-01-01T00:00:00+00:00,a,10.1,1,spike uncalibrated,c1,isobutylene",
        "2026-01-01T00:30:00+00:00,a,30,2,,c2,isobutylene",
        "2026-01-01T01:00:00+00:00,a,,1,fault,c1,isobutylene",
    ]
    assert tool.export(plain, "--original")[2] == "2026-01-01T00:30:00+00:00,a,20,1,,c1,isobutylene"
    assert tool.export(plain, "--raw", "--box=a")[:2] == [
        "time,pid_mv (mV),voc (ppb),flags,voc_serial,voc_gas",
        "2026-01-01T00:00:00+00:00,65.5,9,spike uncalibrated,0012,isobutylene",
    ]
    assert tool.export(plain, "--hourly", "--flags")[1:] == [
        "2026-01-01T00:00:00+00:00,a,20.05,10.1,30,1.5,1,spike uncalibrated,,c1 c2,isobutylene",
        "2026-01-01T01:00:00+00:00,a,,,,,0,,fault,,isobutylene",
    ]
    assert tool.export(plain, "--minutes", "--box=a")[1] == "2026-01-01T00:00:00+00:00,a,10.1,isobutylene"
    # Not for the map, and a plain table of the network could not say so.
    assert tool.export(plain, "--hourly")[1] == "2026-01-01T00:00:00+00:00,a,,isobutylene"
    assert tool.export(plain, "--hourly", "--from=2027-01-01") == ["time,station,voc (ppb),voc_gas"]


def test_flags_go_with_readings_from_one_site_to_another(plain, tool, tmp_path):
    box, other = FakeBox("a", period_s=600), Site.create(tmp_path / "other")
    with plain.open_store() as store:
        deliver(
            store, box, box.readings(T0, [1000, 2, 2, 2, 2, 7], [Flag.CALIBRATING, Flag.SUSPECT, 0, 0, 0, 0])
        )
    tool.load(other, "\n".join(tool.export(plain)))
    with other.open_store() as store:
        found = store.means.hours(T0, T0 + DAY)[["quantity", "mean", "flags", "left_out"]]
    assert found.values.tolist() == [["voc", 3, Flag.SUSPECT, Flag.CALIBRATING]]


def test_a_mistaken_export_names_the_mistake_and_writes_nothing(plain, vocsense, tmp_path):
    for words, cause in (
        (["--box=nobody"], "no box or station named 'nobody'"),
        (["--quantity=voc"], "no quantity named 'voc'"),
        (["--from=2026-01-02", "--to=2026-01-01"], "end after it starts"),
    ):
        assert (
            cause
            in vocsense("gateway", "export", plain.folder, "-o", tmp_path / "x.csv", *words, status=1).output
        )
    assert not (tmp_path / "x.csv").exists()


def test_set_aside_lists_reasons_as_plain_text(plain, vocsense):
    with plain.open_store() as store:
        Ingest(store).take([(topics.records("a\x1b[2J"), b"junk")])
    said = vocsense("gateway", "set-aside", plain.folder, "--retry").output
    assert "a?[2J  1  The message has 4 bytes" in said


def test_a_backup_taken_during_ingest_restores_to_the_other_database_with_keys_and_a_new_epoch(
    site, store, vocsense, tmp_path, request
):
    (site.folder / "keys").mkdir(0o700)
    (site.folder / "keys/authority.key").touch(0o600)
    store.audit.add("tester", "before", "site")
    box, ingest, stop = FakeBox("a"), Ingest(store), threading.Event()
    sent = [box.messages(box.readings(T0 + i * MINUTE, [i] * 6)) for i in range(600)]
    ingest.take([message for messages in sent[:120] for message in messages])
    store.rollups.catch_up()

    def keep_sending():
        for messages in sent[120:]:
            if not stop.wait(0.002):
                ingest.take(messages)

    thread = threading.Thread(target=keep_sending)
    thread.start()
    vocsense("gateway", "backup", site.folder, "-o", tmp_path / "b.tar.gz")
    stop.set()
    thread.join()
    new, where = (
        tmp_path / "new",
        ["--store", request.getfixturevalue("postgres_url")] if store.file else ["--sqlite"],
    )
    vocsense("gateway", "restore", new, tmp_path / "b.tar.gz", *where)

    modes = [
        path.stat().st_mode & 0o777
        for path in (tmp_path / "b.tar.gz", new / "keys/authority.key", new / "keys")
    ]
    assert modes == [0o600, 0o600, 0o700]
    with Site(new).open_store() as restored:
        assert (store.file or restored.file).stat().st_mode & 0o777 == 0o600
        assert bool(restored.file) != bool(store.file)
        assert restored.counter("epoch") != store.counter("epoch")
        assert restored.means.hours(T0, T0 + HOUR)["mean"].tolist() == [29.5]
        restored.audit.add("tester", "after", "site")
        assert [entry.action for entry in restored.audit.entries()] == ["before", "restore", "after"]
        Ingest(restored).take([message for messages in sent for message in messages])
        assert [value for _, value in received(restored, "a")] == [i for i in range(600) for _ in range(6)]
    if not store.file:
        said = vocsense("gateway", "restore", tmp_path / "third", tmp_path / "b.tar.gz", status=1).output
        assert "is in use" in said


def test_restore_refuses_what_is_damaged_newer_or_would_overwrite(plain, vocsense, tmp_path):
    good, new = tmp_path / "b.tar.gz", tmp_path / "new"
    vocsense("gateway", "backup", plain.folder, "-o", good)
    assert (
        "inside the site"
        in vocsense("gateway", "backup", plain.folder, "-o", plain.folder / "b", status=1).output
    )
    assert "not empty" in vocsense("gateway", "restore", plain.folder, good, status=1).output
    data = good.read_bytes()
    for damaged in (b"", b"text", data[: len(data) // 2], data[:-6] + bytes(2) + data[-4:]):
        good.write_bytes(damaged)
        assert "is damaged" in vocsense("gateway", "restore", new, good, status=1).output
    (tmp_path / "backup.json").write_text(json.dumps({"format": 2}))
    with tarfile.open(good, "w:gz") as archive:
        archive.add(tmp_path / "backup.json", "backup.json")
    assert "upgrade" in vocsense("gateway", "restore", new, good, status=1).output
    (tmp_path / "backup.json").write_text(json.dumps({"format": 1, "time": ""}))
    with tarfile.open(good, "w:gz") as archive:
        for name in ("backup.json", "../../outside"):
            archive.add(tmp_path / "backup.json", name)
    assert "is damaged" in vocsense("gateway", "restore", new, good, status=1).output
    assert {path.name for path in tmp_path.iterdir()} == {"site", "b.tar.gz", "backup.json"}
