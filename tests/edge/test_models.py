import hashlib

import msgspec
import numpy as np
import pytest

from support.boxes import START, box, delivered, line_model, power_cut, run, still
from vocsense_core import wire
from vocsense_core.calibrating import calibrate_block, evidence_units
from vocsense_core.calibrator import Calibrator
from vocsense_core.capture import read_capture
from vocsense_core.errors import VocsenseError
from vocsense_core.features import sampling_of
from vocsense_core.flags import Flag
from vocsense_core.models import model_id
from vocsense_core.readings import unpack
from vocsense_core.records import CommandResult, Event, Health, Layout, Reading
from vocsense_edge.control import Captured, Gas, Replace, Request, Rollback, Status
from vocsense_edge.routines.capturing import keep_window, open_capture, still_wanted


def newest(running, name="voc"):
    _, values, flags = delivered(run(running, 10)).series(name)
    return values[-1], flags[-1]


def pushed(id_, data, **changes):
    command = wire.Command(1, id_, "install", "voc", data, len(data), hashlib.sha256(data).hexdigest())
    return msgspec.structs.replace(command, **changes)


def test_models_are_installed_and_rolled_back_without_a_restart_and_outlast_one(tmp_path):
    running = run(box(tmp_path, still(100)), 60)
    running.install(line_model(2))
    assert newest(running) == (pytest.approx(200, abs=3), 0)
    running.install(line_model(3))
    running.install(line_model(3))
    running = power_cut(running)
    assert newest(running)[0] == pytest.approx(300, abs=5)
    assert delivered(running).of(Layout)[-1].quantities[0].calibration.endswith(model_id(line_model(3)))
    for expected in (200, 100):
        running.carry_out(Rollback())
        assert newest(running)[0] == pytest.approx(expected, abs=3)
    assert not list(running.folder.models.iterdir())
    with pytest.raises(VocsenseError, match="no earlier model"):
        running.carry_out(Rollback(quantity="voc"))


@pytest.mark.parametrize(
    ("model", "words", "forced"),
    [
        (line_model()[:-40], "damaged or cut short", False),
        (line_model(source="no2_we", source_unit="mV"), "needs no2_we", False),
        (line_model(target="no2"), "gives no2", False),
        (line_model(source_unit="mV"), "voc in mV", False),
        (line_model(unit=None), "without a stated unit", False),
        (line_model(sampling=sampling_of(50, 3000)), "rate_hz 50", False),
        (line_model(serials={"voc": "P9"}), "sensor P9, not P1", False),
        (line_model(np.nan), "gives no value", False),
        (line_model(format=2), "format 2", False),
        (line_model(4, passed=False), "quality gate", True),
        (line_model(4, simulated=True), "simulated data", True),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_model_that_does_not_fit_is_refused_and_the_old_one_stays(tmp_path, model, words, forced):
    running = box(tmp_path, still(100), simulated=False)
    running.install(line_model(2))
    with pytest.raises(VocsenseError, match=words):
        running.install(model, force=not forced)
    assert newest(running)[0] == pytest.approx(200, abs=3)
    if forced:
        running.install(model, force=True)
        assert newest(running)[0] == pytest.approx(400, abs=6)


def test_a_model_in_other_units_is_converted(tmp_path):
    running = box(tmp_path, still(1000))
    running.install(line_model(2, source_unit="ppm", unit="ppm", offset=0.5))
    assert newest(running)[0] == pytest.approx(2500, abs=10)


def test_without_its_input_a_model_leaves_the_physical_value_and_says_so(tmp_path):
    running = box(tmp_path, still(100))
    running.install(line_model(1, 7, source="voc_f_mean"))
    assert newest(running) == (pytest.approx(100, abs=2), Flag.MISSING_INPUT)  # the first window is not whole
    assert newest(run(running, 60)) == (pytest.approx(92.2 + 7, abs=2), 0)


def test_a_model_never_hides_a_saturated_sensor_or_a_fault(tmp_path):
    running = box(tmp_path, still(1e6))
    running.install(line_model(0, 50))
    value, flags = newest(running)
    assert value > 40_000 and flags & Flag.SATURATED
    running.gas = {"pid_mv": 2.0}
    value, flags = newest(run(running, 10))
    assert value < 0 and flags == Flag.FAULT


def test_a_model_of_raw_signals_puts_an_unzeroed_cell_on_the_map(tmp_path):
    running = box(tmp_path, cells=True)
    running.install(line_model(1, -200, source="no2_we", source_unit="mV", target="no2"))
    assert newest(running, "no2") == (pytest.approx(25 + 20 * 0.309, abs=1), 0)
    assert newest(running, "o3") == (pytest.approx(30, abs=4), Flag.UNCALIBRATED)


def test_stored_evidence_gives_the_very_values_that_the_box_gave(tmp_path):
    running, model = box(tmp_path, lambda t: {"voc": t - START}), line_model(1.1, 3, source="voc_f_rms")
    running.install(model)
    got = delivered(run(running, 200))
    [layout], readings = got.of(Layout), got.of(Reading)
    block = unpack(layout, *zip(*((r.time_ms, r.numbers, r.flags) for r in readings), strict=True))
    calibrator = Calibrator(model, "model")
    value, _, flags = calibrate_block(block, calibrator.card, calibrator.start(evidence_units(layout), "ppb"))
    assert value.astype("f4").tolist() == block.values[:, 0].tolist()
    assert flags.tolist() == block.flags[:, 0].tolist()


def test_a_model_file_that_rots_is_reported_and_the_box_goes_on(tmp_path):
    running, model = box(tmp_path, still(100)), line_model(2)
    running.install(model)
    running.folder.model(model_id(model)).write_bytes(line_model(9))
    running = power_cut(running)
    assert newest(running)[0] == pytest.approx(100, abs=2)
    got = delivered(running)
    assert "is damaged" in got.of(Health)[-1].failing["voc model"]
    assert "model set aside" in [event.kind for event in got.of(Event)]


def test_a_command_is_carried_out_once_and_answered_each_time_even_after_a_restart(tmp_path):
    running = box(tmp_path, still(100))
    back = wire.Command(1, "c3", "rollback", "voc")
    for command in (pushed("c1", line_model(2)), pushed("c2", line_model(3)), back, back):
        running._remote.carry_out(command)
    running = power_cut(running)
    running._remote.carry_out(back)
    assert newest(running)[0] == pytest.approx(200, abs=3)
    results = [(result.command, result.succeeded) for result in delivered(running).of(CommandResult)]
    assert results == [("c1", True), ("c2", True), *[("c3", True)] * 3]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"size": 7}, "bytes, not 7"),
        ({"sha256": "0" * 64}, "wrong checksum"),
        ({"quantity": "no2"}, "gives voc, not no2"),
        ({"version": 2}, "format 2"),
        ({"kind": "certificate"}, "does not use TLS"),
    ],
)
def test_a_bad_push_is_answered_with_its_cause_and_changes_nothing(tmp_path, changes, words):
    running = box(tmp_path)
    running._remote.carry_out(pushed("c1", line_model(), **changes))
    [result] = delivered(running).of(CommandResult)
    assert not result.succeeded and words in result.text and not running.meter.models


def test_fault_21_inference_leaves_no_threads_to_spin():
    options = Calibrator(line_model(), "model")._session.get_session_options()
    assert options.intra_op_num_threads == options.inter_op_num_threads == 1
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"


def capture(running, folder, levels, humidities, each=1, stop_after=None):
    opened = open_capture(folder, running.carry_out(Status()))
    gases = still_wanted(opened, levels, humidities, each, 1.0)
    for update in running.follow(Request(kind="capture", quantity="voc", gases=gases)):
        if isinstance(update, Captured):
            keep_window(opened, update)
            if stop_after and len(opened.windows()) == stop_after:
                running.abandon(running.routines.procedure, "Stopped.")
    return update.routine


def test_a_capture_is_resumed_and_its_windows_are_labelled_and_apart(tmp_path):
    running, folder = box(tmp_path / "box"), tmp_path / "capture"
    assert capture(running, folder, [0, 500], [20, 80], 2, stop_after=3).outcome == "aborted"
    assert capture(running, folder, [0, 500], [20, 80], 2).outcome == "done"
    setup, windows = read_capture(folder)
    assert (setup.rate_hz, setup.samples, setup.sensor, setup.simulated) == (100, 6000, "P1", True)
    labels = [(window.concentration, round(window.humidity, -1)) for window in windows]
    assert labels == [(ppb, humidity) for humidity in (20, 80) for ppb in (0, 0, 500, 500)]
    assert [window.physical for window in windows] == pytest.approx([ppb for ppb, _ in labels], abs=3)
    assert windows[-1].samples.mean() == pytest.approx(500 * np.exp(-0.07 * 0.8 * 2.34), abs=3)
    assert np.diff([window.time_s for window in windows]).min() >= 60


def test_windows_of_one_second_can_be_captured(tmp_path):
    running = box(tmp_path / "box", period_s=1, window_s=1)
    assert capture(running, tmp_path / "capture", [500], [], 2).outcome == "done"


def test_a_capture_of_the_wrong_gas_keeps_no_window(tmp_path):
    running = box(tmp_path, still(3000))
    asked = Request(kind="capture", quantity="voc", gases=(Gas(1000, None, 1),))
    updates = list(running.follow(asked, supply=False))
    assert updates[-1].routine.outcome == "refused" and not any(
        isinstance(item, Captured) for item in updates
    )


def test_after_losing_40_percent_and_shifting_10_mv_a_zero_and_span_restore_a_trained_model(
    tmp_path, vocsense
):
    running, folder, model = box(tmp_path / "box", rate_hz=20), tmp_path / "capture", tmp_path / "m.onnx"
    capture(running, folder, [0, 100, 250, 500, 750, 1000, 1500, 2000], [10, 35, 60, 85])
    vocsense("calibrator", "train", "--windows", folder, "--method", "pca-ga-svr", "-o", model)
    running.install(model.read_bytes(), force=True)
    levels = [150, 600, 1200, 1800]

    def errors(**wear):
        found = []
        for ppb in levels:
            running.gas = {"voc": ppb, "humidity": 45, **wear}
            found.append(abs(float(run(running, 120)._latest.values[0, 0]) / ppb - 1))
        running.gas = wear
        return np.array(found)

    wear = {"pid_lamp": 0.6, "pid_shift_mv": 10}
    assert errors().mean() < 0.1 < 0.2 < errors(**wear).mean()
    running.carry_out(Replace(quantity="voc", part="lamp"))
    run(running, 700).calibrate()
    assert errors(**wear).mean() < 0.1 and "voc" in running.meter.models
