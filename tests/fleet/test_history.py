"""Moves, co-location, recalibration and drift, on stored readings."""

import numpy as np
import pandas as pd
import pytest

from support.boxes import line_model
from support.fake_box import DAY, HOUR, T0, FakeBox, deliver
from vocsense_core import wire
from vocsense_core.flags import Flag, Use
from vocsense_core.records import CommandResult
from vocsense_gateway.fleet import commands
from vocsense_gateway.fleet.drift_correction import correct_followers
from vocsense_gateway.ingest.importing import import_series


@pytest.fixture
def gateway(vocsense, site):
    return lambda command, *words, status=0: (
        vocsense("gateway", command, site.folder, *words, status=status).output
    )


def hourly(store, box, quantity, hours, use=Use.MEANS):
    return store.means.hourly(quantity, T0, T0 + hours * HOUR, use)[box].to_numpy()


def test_a_moved_box_keeps_its_past_and_one_away_stays_off_the_map(gateway, store, tmp_path):
    gateway("enroll", "a", "--latitude", 50, "--longitude", 4, "-o", tmp_path / "a.json")
    box = FakeBox("a", period_s=60)
    deliver(store, box, box.readings(T0, [10] * 240))
    gateway("move", "a", "--latitude", 51, "--longitude", -4, "--since", "2026-01-01T01:00")
    gateway("move", "a", "--away", "--since", "2026-01-01T02:00")
    gateway("move", "a", "--back", "--since", "2026-01-01T03:00")
    assert [store.places.at(T0 + hour * HOUR)["a"].latitude for hour in (0, 1, 3)] == [50, 51, 51]
    assert np.isnan(hourly(store, "a", "voc", 4, Use.MAP)).tolist() == [False, False, True, False]
    assert not np.isnan(hourly(store, "a", "voc", 4)).any()


def test_recalibrating_redoes_the_means_keeps_faults_out_and_can_be_undone(gateway, store, tmp_path):
    box = FakeBox("a", period_s=60, sensor="P1", calibration="z")
    deliver(store, box, box.readings(T0, [10] * 175 + [999] * 5, flags=[0] * 175 + [Flag.FAULT] * 5))
    before = hourly(store, "a", "voc", 3)
    model = tmp_path / "m.onnx"
    for content, cause in [
        (line_model(serials={"voc": "P2"}), "sensor P2"),
        (line_model(passed=False), "--force"),
        (line_model()[:99], "cut short"),
    ]:
        model.write_bytes(content)
        assert cause in gateway("recalibrate", "a", model, "--from", "2026-01-01", status=1)
    model.write_bytes(line_model(gain=2))
    assert "no readings" in gateway("recalibrate", "a", model, "--from", "2026-02-01", status=1)
    for _ in range(2):  # the second starts from the raw signals again, not from the first's values
        assert "120 voc readings" in gateway("recalibrate", "a", model, "--from", "2026-01-01T01:00")
        np.testing.assert_allclose(hourly(store, "a", "voc", 3), before * [1, 2, 2], rtol=1e-6)
    gateway("recalibrate", "a", "--undo", "voc", "--from", "2026-01-01")
    np.testing.assert_allclose(hourly(store, "a", "voc", 3), before)


def test_a_raw_export_trains_as_it_is_and_following_takes_out_drift(gateway, vocsense, store, tmp_path):
    chance, hours = np.random.default_rng(1), 24 * 24
    truth = 20 + 10 * np.sin(np.arange(hours) / 3.82) + chance.gamma(2, 2, hours)
    drift = np.where(np.arange(hours) >= 14 * 24, 12, 0)
    box = FakeBox("a", {"no2": "ppb"}, 300, {"no2_we": "mV", "no2_ae": "mV"}, sensor="N1")
    auxiliary = 245 + chance.normal(0, 2, hours).repeat(12)
    working = auxiliary + 0.3 * (truth + drift).repeat(12) + chance.normal(0, 0.3, 12 * hours)
    signals = {"no2_we": working, "no2_ae": auxiliary}
    deliver(store, box, box.readings(T0, (working - 250) / 0.2, signals=signals, uncertainties=3))
    times = pd.date_range("2026-01-01", periods=hours, freq="h", tz="UTC")
    import_series(store, pd.DataFrame({"time": times, "station": "ref", "no2": truth}), {"no2": "ppb"})

    sensor, reference, model = (tmp_path / name for name in ("s.csv", "r.csv", "m.onnx"))
    gateway("export", "--raw", "--box", "a", "--to", "2026-01-13", "-o", sensor)
    gateway("export", "--hourly", "--box", "ref", "-o", reference)
    vocsense(
        "calibrator", "train", "--sensor", sensor, "--reference", reference, "--target", "no2", "-o", model
    )
    assert "N1" in vocsense("calibrator", "show", model).output

    def error_on_day(day):
        store.rollups.catch_up()
        ratio = hourly(store, "a", "no2", hours) / hourly(store, "ref", "no2", hours)
        return np.abs(ratio * truth - truth)[24 * day : 24 * day + 22].mean()

    gateway("recalibrate", "a", model, "--from", "2026-01-01")
    assert error_on_day(13) < 1
    assert error_on_day(23) > 10
    gateway("follow", "a", model, "--reference", "ref", "--from", "2026-01-12")
    store.clock = lambda: (T0 + 18 * DAY) / 1000
    correct_followers(store)
    store.clock = lambda: (T0 + 25 * DAY) / 1000
    assert "too high by ref" in correct_followers(store)["a", "no2"]
    assert error_on_day(14) > 10  # its own day's reference is not used
    assert error_on_day(23) < 2
    gateway("follow", "a", "--stop", "no2")
    assert correct_followers(store) == {}


def test_commands_go_in_order_repeat_slowly_and_only_their_own_box_can_answer(store):
    now, sent = [T0 / 1000], []
    store.clock = lambda: now[0]
    sender = commands.CommandSender(
        store, lambda _, payload: sent.append(wire.decode_command(payload).id) or True
    )
    box, other = FakeBox("a"), FakeBox("b")
    (first,), (second,) = (commands.queue(store, ["a"], "rollback", quantity) for quantity in ("voc", "no2"))

    def after(seconds, speaker=None, answer=None):
        now[0] += seconds
        if speaker:
            told = [CommandResult(T0, answer, True, "")] if answer else []
            deliver(store, speaker, [*speaker.readings(now[0] * 1000, [1]), *told])
        sender.send_due()
        return sent

    assert after(1000) == []
    assert after(10, box) == [first]
    assert after(100, box) == [first]
    assert after(10, other, first) == [first]
    assert after(100, box) == [first, first]
    assert after(100, box, first) == [first, first, second]


def test_recalibrating_says_what_it_did_not_reach(gateway, store, tmp_path):
    box = FakeBox("a", period_s=60)
    deliver(store, box, box.readings(T0, [10] * 120))
    assert "no recalibrated VOC" in gateway(
        "recalibrate", "a", "--undo", "VOC", "--from", "2026-01-01", status=1
    )
    store.rollups.catch_up()
    store.rollups.delete_readings(T0, ["a"])
    (tmp_path / "m.onnx").write_bytes(line_model(gain=2))
    for words in [tmp_path / "m.onnx"], ["--undo", "voc"]:
        assert "means stay as they are" in gateway("recalibrate", "a", *words, "--from", "2026-01-01")
        assert "from 2026-01-01T01:00" in store.audit.entries()[-1].detail
