import msgspec
import numpy as np
import pandas as pd
import pytest
from sqlalchemy.exc import DBAPIError

from support.fake_box import DAY, HOUR, MINUTE, T0, Clock, FakeBox, deliver, means_behind, received
from vocsense_core.errors import VocsenseError
from vocsense_core.flags import Flag, Use
from vocsense_core.records import Event
from vocsense_gateway.ingest.ingest import Ingest
from vocsense_gateway.site import Site
from vocsense_gateway.store import tables
from vocsense_gateway.store.disk import note_growth

approx = pytest.approx


def hour(store, quantity="voc", start_ms=T0):
    store.rollups.catch_up()
    (row,) = store.means.hours(start_ms, start_ms + HOUR, [quantity]).itertuples()
    return row


def send(store, values, start_ms=T0, flags=0, **layout):
    box = FakeBox("a", **layout)
    deliver(store, box, box.readings(start_ms, values, flags))


def flag(store, start_ms, end_ms, **more):
    return store.overlays.flag("a", start_ms, end_ms, reason="a test", who="tester", **more)


def thin(store, days=1):
    for job in store.rollups.retention_batches(days):
        store.rollups.delete_readings(*job)


def test_means_agree_with_pandas_whatever_the_order_of_arrival(store):
    random = np.random.default_rng(2)
    values = random.lognormal(3, 1, 1440).astype(np.float32)
    flags = random.choice([0, Flag.FAULT, Flag.SPIKE], 1440, p=[0.7, 0.24, 0.06])
    box, ingest = FakeBox("a"), Ingest(store)
    messages = box.messages(box.readings(T0, values, flags), size=97)
    for i in random.permutation(len(messages)):
        ingest.take([messages[i]])
        if i % 3 == 0:
            store.rollups.catch_up()
    unrolled = store.means.minutes(T0, T0 + DAY)
    store.rollups.catch_up()

    counted = pd.Series(np.where(flags == Flag.FAULT, np.nan, values.astype(float)))
    for found, size in (
        (store.means.hours(T0, T0 + DAY), 360),
        (store.means.minutes(T0, T0 + DAY), 6),
        (unrolled, 6),
    ):
        groups = counted.groupby(np.arange(1440) // size)
        expected = groups.mean().where(groups.count() >= 0.75 * size)
        assert 0 < expected.count() < len(expected)
        np.testing.assert_allclose(found["mean"], expected, rtol=1e-6)
        np.testing.assert_allclose(found[["minimum", "peak"]], groups.agg(["min", "max"]), rtol=1e-6)
        np.testing.assert_allclose(found["completeness"], groups.count() / size, atol=1e-6)


def test_an_hour_needs_45_minutes_and_late_backlog_completes_it(store):
    send(store, [10] * 269)
    _, cursor = store.changes.since()
    assert np.isnan(hour(store).mean)
    assert hour(store).partial == 10
    assert store.changes.since(cursor) == ([], cursor)

    box = FakeBox("a")
    Ingest(store).take(box.messages(box.readings(T0 + 269 * 10_000, [280])))
    assert means_behind(store, T0 + HOUR)
    assert (hour(store).mean, hour(store).completeness) == (approx(11), 0.75)
    assert store.changes.since(cursor)[0] == [T0]
    assert not means_behind(store, T0 + HOUR)


def test_readings_weigh_by_the_time_that_they_cover(store):
    send(store, [10] * 30, period_s=60, calibration="old")
    send(store, [20] * 1800, T0 + 30 * MINUTE, period_s=1, calibration="new")
    assert (hour(store).mean, hour(store).calibration) == (approx(15), "old new")
    assert store.means.minutes(T0 + 29 * MINUTE, T0 + 31 * MINUTE)["calibration"].tolist() == ["old", "new"]


def test_flags_act_as_their_table_says(store):
    flags = [Flag.CALIBRATING] * 30 + [Flag.SATURATED | Flag.UNCALIBRATED] * 30 + [0] * 300
    send(store, [5000] * 30 + [1100] * 30 + [0] * 299 + [np.inf], flags=flags)
    row = hour(store)
    assert (row.mean, row.peak) == (approx(1100 * 30 / 329), 1100)
    assert (row.flags, row.left_out) == (
        Flag.SATURATED | Flag.UNCALIBRATED,
        Flag.CALIBRATING | Flag.OUT_OF_RANGE,
    )
    assert store.means.hourly("voc", T0, T0 + HOUR)["a"].isna().all()
    wide = store.means.hourly("voc", T0 - HOUR, T0 + HOUR, Use.MEANS)
    assert (wide.index.tolist(), wide["a"].isna().tolist()) == ([T0 - HOUR, T0], [True, False])


def test_the_peak_is_the_box_s_own_and_millivolts_are_kept(store):
    box = FakeBox("a", signals={"voc_peak": "ppb", "pid_mv": "mV"})
    signals = {"voc_peak": [900] + [12] * 359, "pid_mv": [40, 60] * 180}
    deliver(store, box, box.readings(T0, [10] * 360, signals=signals, uncertainties=3))
    assert (hour(store).mean, hour(store).peak, hour(store).uncertainty) == (approx(10), 900, approx(3))
    assert store.means.raw_hours("a", T0, T0 + DAY).values.tolist() == [["pid_mv", T0, 50, 40, 60]]


def test_wind_direction_is_a_vector(store):
    wind = {"wind_direction": "degrees", "wind_speed": "m/s"}
    send(store, {"wind_direction": [350] * 180 + [10] * 180}, quantities=wind)
    send(store, {"wind_direction": [90, 0] * 180, "wind_speed": [3, 4] * 180}, T0 + HOUR, quantities=wind)
    assert hour(store, "wind_direction").mean == 0
    assert hour(store, "wind_direction", T0 + HOUR).mean == approx(np.degrees(np.arctan2(3, 4)))
    assert hour(store, "wind_speed", T0 + HOUR).mean == approx(3.5)


@pytest.mark.parametrize("shift_ms", [0, 3000])
def test_the_overlap_of_a_cloned_card_counts_once(store, shift_ms):
    send(store, [10] * 150)
    send(store, [30] * 150, T0 + shift_ms)
    assert len(received(store, "a")) == 300
    assert hour(store).completeness == approx(150 / 360, abs=1e-3)
    assert np.isnan(hour(store).mean)
    send(store, [50] * 150, T0 + 30 * MINUTE)
    assert hour(store).mean == approx(35, abs=0.02)
    assert [(filed.time_ms, filed.record.kind) for filed in store.records.find(Event)] == [(T0, "overlap")]


def test_a_quantity_has_one_unit(store):
    send(store, {"no2": [10] * 180, "temperature": 68}, quantities={"no2": "ppb", "temperature": "degF"})
    send(store, [19.125] * 180, T0 + 30 * MINUTE, quantities={"no2": "ug/m3"})
    send(store, [1] * 360, quantities={"no2": "index"})
    assert store.units.all() == {"no2": "ppb", "temperature": "°C"}
    assert hour(store, "no2").mean == approx(10, abs=1e-3)
    assert hour(store, "temperature").partial == approx(20)
    assert "no2 comes in index" in store.records.find(Event)[-1].record.text


def test_the_site_s_units_can_change_over_its_data(tmp_path):
    site = Site.create(tmp_path, units={"no2": "ug/m3"})
    with site.open_store() as store:
        send(store, [10] * 360, quantities={"no2": "ppb"})
        assert hour(store, "no2").mean == approx(19.125, abs=1e-3)
    settings = tmp_path / "gateway.toml"
    settings.write_text(settings.read_text().replace('no2 = "ug/m3"', 'no2 = "ppb"'))
    with Site(tmp_path).open_store() as store:
        assert (store.units.all(), hour(store, "no2").mean) == ({"no2": "ppb"}, approx(10))
        send(store, [30] * 360, quantities={"no2": "ppb"})
        assert hour(store, "no2").mean == approx(20)
        assert store.means.minutes(T0, T0 + MINUTE)["mean"].tolist() == [approx(20)]
    settings.write_text(settings.read_text().replace('no2 = "ppb"', 'no2 = "mV"'))
    with pytest.raises(VocsenseError, match="no2 in µg/m³ cannot be converted to mV"):
        Site(tmp_path).open_store()


def test_a_flag_period_is_reversible_audited_and_meets_later_readings(store):
    both = {"quantities": {"voc": "ppb", "no2": "ppb"}}
    send(store, [10] * 300, **both)
    number = flag(store, T0 + 55 * MINUTE + 1, T0 + HOUR, quantity="voc")
    send(store, [100] * 60, T0 + 50 * MINUTE, **both)
    assert (hour(store).mean, hour(store).left_out) == (approx(6000 / 330), Flag.INVALIDATED)
    assert hour(store, "no2").mean == approx(25)
    assert np.count_nonzero(store.readings.blocks("a", T0, T0 + DAY)[0].flags) == 30
    assert not store.readings.blocks("a", T0, T0 + DAY, flagged=False)[0].flags.any()

    store.overlays.unflag(number, who="tester")
    assert hour(store).mean == approx(25)
    assert (store.overlays.periods(), len(store.overlays.periods(removed=True))) == ([], 1)
    assert [entry.action for entry in store.audit.entries()] == ["flag", "unflag"]
    with pytest.raises(VocsenseError, match="already removed"):
        store.overlays.unflag(number, who="tester")
    with pytest.raises(VocsenseError, match="did you mean a"):
        store.overlays.flag("aa", T0, T0 + 1, reason="", who="")


@pytest.mark.parametrize("change", [tables.audit.delete(), tables.audit.update().values(who="nobody")])
def test_the_audit_log_is_append_only(store, change):
    store.audit.add("tester", "init", "site", "nul \0 and \udc80")
    with pytest.raises(DBAPIError, match="append-only"), store.write() as connection:
        connection.execute(change)
    assert store.audit.entries()[0].detail == "nul \ufffd and ?"


def test_a_box_away_stays_off_the_map_and_keeps_its_earlier_place(store):
    store.places.add("a", 40, -3)
    send(store, [10] * 1080)
    store.places.add("a", None, None, T0 + HOUR, away=True)
    store.places.add("a", 41, -4, T0 + 2 * HOUR)
    store.rollups.catch_up()
    assert store.means.hourly("voc", T0, T0 + 3 * HOUR)["a"].isna().tolist() == [False, True, False]
    assert (hour(store, start_ms=T0 + HOUR).mean, hour(store, start_ms=T0 + HOUR).flags) == (
        approx(10),
        Flag.COLOCATED,
    )
    assert [store.places.at(t)["a"].latitude for t in (T0, T0 + 2 * HOUR)] == [40, 41]
    with pytest.raises(VocsenseError, match="not a place on Earth"):
        store.places.add("a", float("nan"), 0)


def test_recalibration_keeps_the_originals_and_tells_twins_apart(store):
    send(store, [10] * 360, calibration="old")
    send(store, [30] * 360, calibration="old")
    for start_ms, factor in ((T0, 2), (T0 + 30 * MINUTE, 3)):
        (block,) = store.readings.blocks("a", start_ms, T0 + HOUR, flagged=False, recalibrated=False)
        store.overlays.recalibrate("a", block, "voc", f"x{factor}", block.values[:, 0] * factor, 5, 0)

    assert (hour(store).mean, hour(store).calibration, hour(store).uncertainty) == (
        approx(50),
        "x2 x3",
        approx(5),
    )
    blocks = store.readings.blocks("a", T0, T0 + HOUR)
    assert [(b.layout.quantities[0].calibration, set(b.values[:, 0])) for b in blocks] == [
        ("x2", {20, 60}),
        ("x3", {30, 90}),
    ]
    assert store.readings.newest()["a"].layout.quantities[0].calibration == "x3"
    assert {value for _, value in received(store, "a")} == {10, 30}
    store.overlays.undo_recalibration("a", "voc", T0 + 15 * MINUTE, T0 + HOUR)
    assert (hour(store).mean, hour(store).calibration) == (approx(25), "x2 old")


def test_the_open_hour_has_means_and_is_packed_when_it_closes(store):
    store.clock = clock = Clock(T0 + 30 * MINUTE)
    send(store, range(180))
    assert (hour(store).partial, store.rollups.open_batches()) == (approx(89.5), [])
    assert store.readings.newest()["a"].values.tolist() == [[179]]
    clock.now_ms += HOUR
    assert store.rollups.closed_batches() == [(T0, ["a"])]
    assert (hour(store).partial, store.rollups.closed_batches()) == (approx(89.5), [])
    assert (store.readings.span("a"), store.means.span("voc")) == ((T0, T0 + HOUR),) * 2


def test_readings_are_kept_unless_the_site_asks(store):
    send(store, [1] * 360)
    assert store.rollups.retention_batches(store.settings.keep_readings_days) == []


def test_retention_keeps_means_that_can_still_be_flagged_and_completed(store):
    store.clock = Clock(T0 + 900 * DAY)  # as if it had jumped
    box = FakeBox("a")
    messages = box.messages(box.readings(T0, [10] * 240 + [40] * 60))
    Ingest(store).take(messages)
    send(store, [7] * 360, T0 + HOUR)
    send(store, [8], T0 + DAY + 90 * MINUTE)
    number = flag(store, T0 + 40 * MINUTE, T0 + 50 * MINUTE)
    store.rollups.catch_up()
    before = store.means.hours(T0, T0 + DAY), store.means.minutes(T0, T0 + DAY)
    thin(store)
    Ingest(store).take(messages)  # a resend does not bring them back, to count twice

    assert {value for _, value in received(store, "a")} == {7, 8}
    pd.testing.assert_frame_equal(store.means.hours(T0, T0 + DAY), before[0])
    pd.testing.assert_frame_equal(store.means.minutes(T0, T0 + DAY), before[1])
    store.overlays.unflag(number, who="tester")
    assert hour(store).mean == approx(16)
    send(store, [100] * 60, T0 + 50 * MINUTE)
    assert (hour(store).mean, hour(store).completeness) == (approx(30), 1)
    thin(store)
    flag(store, T0, T0 + 10 * MINUTE)
    assert hour(store).mean == approx(34)


def test_days_left_follow_the_store_s_growth(store):
    store.clock = clock = Clock(T0 + 10 * DAY)
    note_growth(store, store.disk())
    before = store.disk()
    send(store, np.random.default_rng(3).random(20_000), period_s=1)
    clock.now_ms += DAY // 2
    used = store.disk().used_bytes
    capacity_gb = (used + 10 * (used - before.used_bytes)) / 1e9
    store.settings = msgspec.structs.replace(store.settings, capacity_gb=capacity_gb, reserve_mb=0)

    assert (before.days_left, before.finding(14)) == (None, "")
    assert store.disk().days_left == approx(5, rel=0.3)
    assert "will be full in" in store.disk().finding(14)
    assert store.disk().finding(2) == ""
