import math

import numpy as np
import pytest

from support.boxes import SHEET, START, box, delivered, line_model, power_cut, request, run, still
from vocsense_core.errors import VocsenseError
from vocsense_core.flags import Flag, Use, barred_from
from vocsense_core.pid import Pid
from vocsense_core.records import Event, Layout, Routine
from vocsense_edge.config import Routines
from vocsense_edge.control import Maintain, Replace, Status
from vocsense_edge.measuring.gauges import Scale

WORN = {"pid_lamp": 0.8, "pid_shift_mv": 3.0}
FROM_THE_SHEET = Scale(65, 0.03)


def counted(running, quantity="voc"):
    times, values, flags = delivered(running).series(quantity)
    usable = flags & barred_from(Use.ALARMS) == 0
    return times[usable], values[usable]


def in_gas(running, kind, ppb, seconds):
    procedure = running.begin(request(kind, ppb))
    running.gas = {"voc": ppb}
    running.proceed(procedure)
    run(running, seconds)
    return procedure


def test_zero_and_span_find_the_sensors_true_constants_and_record_everything(tmp_path):
    running = run(box(tmp_path, still(200, **WORN)), 60)
    zero, span = running.perform(request("zero")), running.perform(request("span", 1000))
    assert (zero.outcome, span.outcome) == ("passed", "passed")
    assert zero.points[0].as_found == pytest.approx(100, abs=2) and abs(zero.points[0].as_left) < 2
    [point] = span.points
    assert (point.as_found, point.as_left) == pytest.approx((800, 1000), abs=4)
    assert point.limit == 100 and point.t90_s == pytest.approx(8, abs=1.5)
    assert (span.zero_mv, span.sensitivity_mv_per_ppb) == pytest.approx((68, 0.024), rel=0.005)
    assert (span.technician, span.cylinder, span.cylinder_expiry, span.sensor) == (
        "T",
        "C1",
        "2099-01-01",
        "P1",
    )
    assert span.next_due_ms == span.end_ms + 60 * 86_400_000 and span.end_ms - span.start_ms >= 180_000
    got = delivered(run(power_cut(running), 300))
    assert got.of(Routine) == [zero, span]
    assert got.of(Layout)[-1].quantities[0].calibration == span.calibration != zero.calibration
    assert got.series("voc")[1][-1] == pytest.approx(200, abs=3) and got.series("voc")[2][-1] == 0


def test_no_gas_enters_a_mean_or_an_alarm_even_when_it_is_left_flowing(tmp_path):
    running = run(box(tmp_path, cells=True), 600)
    for kind, ppb in (("zero", 0), ("span", 1000)):
        assert in_gas(running, kind, ppb, 600).verdict.outcome == "passed"
    running.gas = {}
    times, voc = counted(run(running, 300))
    assert voc == pytest.approx(40, abs=4)
    assert times[times > START + 600][0] - START == pytest.approx(1800 + 140, abs=30)
    assert not any(START + 600 <= time < START + 1800 for time in counted(running, "no2")[0])


def test_gas_that_was_opened_before_the_routine_is_not_taken_for_the_air(tmp_path):
    running = box(tmp_path)
    running.gas = {"voc": 1000}
    in_gas(run(running, 60), "check", 1000, 900)
    assert counted(running)[0].max() < START + 60


def test_a_rise_in_the_air_during_a_routine_counts_soon_after_it(tmp_path):
    running = run(box(tmp_path), 60)
    running.perform(request("span", 1000))
    running.gas = {"voc": 350}
    assert counted(run(running, 180))[1][-1] == pytest.approx(350, abs=5)


@pytest.mark.parametrize(("ppb", "fading_s"), [(1000, 500), (10_000, 120)])
def test_gas_that_seeps_out_of_a_cap_is_not_taken_for_the_air(tmp_path, ppb, fading_s):
    running = run(box(tmp_path, still(pid_drift=0), rate_hz=10), 60)
    running.perform(request("check", ppb))
    for second in range(0, 1790, 10):
        running.gas = {"voc": 40 + ppb * math.exp(-second / fading_s)}
        run(running, 10)
    assert counted(run(running, 60))[1].max() < 70


def test_a_fault_voltage_is_no_sign_that_the_gas_has_gone(tmp_path):
    running = run(box(tmp_path), 60)
    in_gas(running, "span", 1000, 100)
    running.gas = {"pid_mv": 2.0}
    run(running, 120).gas = {"voc": 1000}
    assert counted(run(running, 300))[0].max() < START + 60


def test_the_box_measures_again_in_the_end_if_the_signal_never_comes_back(tmp_path):
    running = run(box(tmp_path, routines=Routines(longest_clearing_s=300)), 60)
    in_gas(running, "check", 1000, 600)
    assert counted(running)[1][-1] == pytest.approx(1000, rel=0.1)
    assert "gas did not clear" in [event.kind for event in delivered(running).of(Event)]


def test_under_a_cap_the_gas_is_taken_as_dry_whatever_the_humidity_sensor_says(tmp_path):
    running = run(box(tmp_path, still(humidity=85), simulated=False), 60)
    running.gas = {"pid_mv": 65 + 30}  # dry gas at the PID, damp air at the humidity sensor
    routine = running.perform(request("span", 1000), supply=False)
    assert routine.sensitivity_mv_per_ppb == pytest.approx(0.03, rel=0.005)
    assert not delivered(running).series("humidity")[2].any()


@pytest.mark.parametrize(("quantity", "key"), [("no2", "no2"), ("o3", "ox")])
def test_a_cell_is_zeroed_and_spanned(tmp_path, quantity, key):
    running = run(
        box(tmp_path, still(**{f"{key}_response": 0.85, f"{key}_shift_mv": 9}), cells=True, rate_hz=5), 60
    )
    for name in dict.fromkeys(["no2", quantity]):
        running.calibrate(name, 400)
    got = delivered(running)
    assert got.of(Routine)[-1].points[0].t90_s == pytest.approx(80, abs=12)
    running.gas = {"no2": 0.0, quantity: 100.0}
    _, values, flags = delivered(run(running, 400)).series(quantity)
    assert values[-10:].mean() == pytest.approx(100, abs=3) and flags[-1] == 0


def test_ozone_is_no_better_than_the_no2_that_is_taken_from_it(tmp_path):
    running = run(box(tmp_path, still(no2_shift_mv=20), cells=True, rate_hz=5, simulated=False), 60)
    running.perform(request("zero", quantity="o3"))
    _, values, flags = delivered(run(running, 600)).series("o3")
    assert values[-1] < 0 and flags[-1] == Flag.UNCALIBRATED
    assert running._latest.uncertainties[0, running._latest.column("o3")] > 30 - values[-1]
    running.perform(request("zero", quantity="no2"))
    _, values, flags = delivered(run(running, 600)).series("o3")
    assert values[-10:].mean() == pytest.approx(30, abs=4) and flags[-1] == 0


def test_on_a_manifold_the_ozone_zero_does_not_take_in_the_error_of_an_unzeroed_no2_cell(tmp_path):
    with pytest.raises(VocsenseError, match="edge zero no2"):
        box(tmp_path, cells=True).begin(request("zero", quantity="o3"))


@pytest.mark.parametrize(("lamp", "outcome"), [(0.75, "passed"), (0.65, "failed"), (0, "failed")])
def test_a_check_adjusts_nothing_and_a_failed_one_makes_calibration_due(tmp_path, lamp, outcome):
    running = run(box(tmp_path, still(pid_lamp=lamp)), 60)
    routine = running.perform(request("check", 1000))
    [point] = routine.points
    assert routine.outcome == outcome and point.as_found == point.as_left == pytest.approx(1000 * lamp, abs=4)
    assert running.meter.pid.scale == FROM_THE_SHEET
    flags = delivered(run(running, 300)).series("voc")[2][-1]
    assert flags == (outcome == "failed") * Flag.CALIBRATION_OVERDUE | (lamp == 0) * Flag.POSSIBLY_BLIND


def test_a_live_pid_that_was_checked_with_an_empty_cylinder_counts_again_within_the_hour(tmp_path):
    running = run(box(tmp_path, rate_hz=10), 60)
    assert running.perform(request("check", 1000), supply=False).outcome == "failed"
    assert run(running, 600)._latest.flags[0, 0] & Flag.POSSIBLY_BLIND
    assert not run(running, 3300)._latest.flags[0, 0] & barred_from(Use.MEANS)


def test_calibration_is_overdue_from_its_due_date_until_the_next_pass(tmp_path):
    running = run(box(tmp_path, routines=Routines(check_days=0.01)), 60)
    due_s = running.perform(request("check", 1000)).next_due_ms / 1000
    run(running, 1000).perform(request("check", 1000))
    times, _, flags = delivered(run(running, 20)).series("voc")
    assert times[flags & Flag.CALIBRATION_OVERDUE != 0][0] == pytest.approx(due_s, abs=10)
    assert not flags[-1] & Flag.CALIBRATION_OVERDUE


def test_a_multipoint_fits_zero_and_sensitivity_and_fails_a_bent_response(tmp_path):
    running = run(box(tmp_path / "straight", still(**WORN)), 60)
    routine = running.perform(request("multipoint", 0, 250, 500, 750, 1000))
    assert routine.outcome == "passed"
    assert [point.as_left for point in routine.points] == pytest.approx([0, 250, 500, 750, 1000], abs=3)
    assert running.meter.pid.scale == pytest.approx((68, 0.024), rel=0.005)

    bent = run(box(tmp_path / "bent"), 60)
    for update in bent.follow(request("multipoint", 0, 250, 1000)):
        if bent.gas.get("voc") == 250:
            bent.gas["voc"] = 320
        last = update
    assert last.routine.outcome == "failed" and "in 250 ppb" in last.routine.note
    assert bent.meter.pid.scale == FROM_THE_SHEET


def test_the_last_gas_does_not_pass_for_the_next(tmp_path):
    running = run(box(tmp_path, still(0), routines=Routines(patience_s=60)), 60)
    routine = running.perform(request("multipoint", 0, 500, 1000), supply=False)
    assert routine.outcome == "aborted" and "did not move towards 500 ppb" in routine.note


@pytest.mark.parametrize(
    ("pid", "kind", "label", "truth", "words"),
    [
        (SHEET, "span", 1000, 500, "wrong cylinder"),
        (SHEET, "span", 1000, 1500, "wrong cylinder"),
        (SHEET, "span", 1000, 1e6, "off its scale"),
        (SHEET, "zero", 0, 1000, "wrong cylinder"),
        (Pid(zero_mv=65), "span", 1000, 40, "of the datasheet's"),
    ],
)
def test_the_wrong_gas_is_refused_and_the_old_calibration_stays(tmp_path, pid, kind, label, truth, words):
    running = run(box(tmp_path, pid=pid), 60)
    running.gas = {"voc": truth}
    routine = running.perform(request(kind, label), supply=False)
    assert routine.outcome == "refused" and words in routine.note
    assert power_cut(running).meter.pid.scale == FROM_THE_SHEET


@pytest.mark.parametrize(
    "unsteady", [lambda t: 1000 + 80 * math.sin(t / 3), lambda t: 800 + t / 2], ids=["ragged", "drifting"]
)
def test_an_unstable_signal_ends_the_routine_and_changes_nothing(tmp_path, unsteady):
    running = box(tmp_path, lambda t: {"voc": unsteady(t - START)}, routines=Routines(patience_s=200))
    routine = running.perform(request("span", 1000), supply=False)
    assert routine.outcome == "aborted" and "did not settle" in routine.note
    assert running.meter.pid.scale == FROM_THE_SHEET


def test_a_prompt_that_nobody_answers_or_a_sensor_that_fails_ends_the_routine(tmp_path):
    running = run(box(tmp_path, routines=Routines(patience_s=100)), 60)
    procedure = running.begin(request("zero"))
    assert counted(run(running, 300))[0][-1] == START + 350 and "Nobody answered" in procedure.verdict.note
    procedure = in_gas(running, "span", 1000, 30)
    running.gas = {"pid_mv": 2.0}
    run(running, 30)
    assert procedure.verdict.outcome == "aborted" and "no power" in procedure.verdict.note


def test_a_power_cut_in_span_gas_keeps_the_old_calibration_the_flags_and_a_record(tmp_path):
    running = run(box(tmp_path, still(**WORN)), 60)
    in_gas(running, "span", 1000, 170)
    running = power_cut(running)
    running.gas = {"voc": 1000}
    run(running, 300).gas = {}
    times, voc = counted(run(running, 300))
    assert running.meter.pid.scale == FROM_THE_SHEET
    assert voc.max() < 150 and times[-1] == running.clock.now - 10
    [routine] = delivered(power_cut(running)).of(Routine)
    assert (routine.kind, routine.outcome) == ("span", "aborted") and "lost power" in routine.note


def test_a_calibration_that_cannot_be_saved_is_not_used(tmp_path, mocker):
    running = run(box(tmp_path, still(**WORN)), 60)
    procedure = in_gas(running, "zero", 0, 100)
    mocker.patch("vocsense_edge.state.write_whole", side_effect=OSError(28, "No space left on device"))
    run(running, 100)
    assert (
        procedure.updates[-1].routine.outcome == "aborted"
        and "No space" in procedure.updates[-1].routine.note
    )
    assert running.meter.pid.scale == FROM_THE_SHEET


@pytest.mark.parametrize(
    ("settings", "asked", "words"),
    [
        ({}, request("span", 1000, expiry="2020-01-01"), "expired on 2020-01-01"),
        ({}, request("span", 1), "1 ppm is 1000 ppb"),
        ({}, request("multipoint", 500, 1000), "needs zero gas"),
        ({}, request("zero", quantity="humidity"), "not a PID or cell of this box, which has voc"),
        ({"pid": Pid()}, request("span", 1000), "no zero yet"),
        ({"pid": Pid(zero_mv=65)}, request("capture", 100), "no span yet"),
        ({"warm": False}, request("zero"), "try again in 15 min"),
    ],
)
def test_a_routine_that_cannot_be_right_does_not_start(tmp_path, settings, asked, words):
    running = box(tmp_path, **settings)
    with pytest.raises(VocsenseError, match=words):
        running.begin(asked)
    assert not delivered(run(running, 10)).series("voc")[2][0] & Flag.CALIBRATING


def test_only_one_routine_runs_at_a_time(tmp_path):
    running = box(tmp_path)
    running.begin(request("zero"))
    with pytest.raises(VocsenseError, match="zero is under way"):
        running.begin(request("check", 1000))


def test_a_new_lamp_asks_for_warm_up_zero_and_span_and_then_allows_a_large_change(tmp_path):
    running = run(box(tmp_path, still(pid_lamp=1.6), warm=False, rate_hz=10), 1000)
    running.install(line_model(1))
    running.carry_out(Replace(quantity="voc", part="lamp", technician="T"))
    run(running, 60).close()
    running = box(tmp_path, still(pid_lamp=1.6), clock=running.clock, rate_hz=10)
    assert running.carry_out(Status()).activity == "voc needs 14 min of warm-up, then a zero, then a span"
    assert delivered(run(running, 10)).series("voc")[2][-1] == Flag.WARM_UP | Flag.UNCALIBRATED
    with pytest.raises(VocsenseError, match="no zero yet"):
        run(running, 900).begin(request("span", 1000))
    running.calibrate()
    assert running.meter.pid.scale.mv_per_ppb == pytest.approx(0.048, rel=0.01)
    assert delivered(running).series("voc")[2][-1] == 0 and "voc" in running.meter.models
    running.gas = {"voc": 500}
    assert running.perform(request("span", 1000), supply=False).outcome == "refused"  # the allowance is used


def test_a_new_sensor_retires_its_model_for_good(tmp_path):
    running = box(tmp_path)
    model = line_model(serials={"voc": "P1"})
    running.install(model)
    text = running.carry_out(Replace(quantity="voc", part="sensor", serial="P2")).text
    running = run(power_cut(running), 10)
    assert "is retired" in text and not running.meter.models
    got = delivered(running)
    assert got.of(Layout)[-1].quantities[0].sensor == got.of(Routine)[0].sensor == "P2"
    with pytest.raises(VocsenseError, match="sensor P1, not P2"):
        running.install(model, force=True)


@pytest.mark.parametrize(
    ("model", "new"),
    [
        (line_model(1 / 0.03, -65 / 0.03, "pid_mv", "mV"), Replace(quantity="voc", part="lamp")),
        (line_model(1, 0, "no2_we", "mV", target="o3"), Replace(quantity="no2", part="sensor", serial="N2")),
        (
            line_model(1, 0, "o3", target="o3", serials={"no2": "N1"}),
            Replace(quantity="no2", part="sensor", serial="N2"),
        ),
    ],
    ids=["the old lamp's millivolts", "another cell's millivolts", "another cell's serial number"],
)
def test_a_new_part_retires_every_model_that_a_zero_and_span_cannot_restore(tmp_path, model, new):
    running = box(tmp_path, cells=True)
    running.install(model)
    assert "is retired" in running.carry_out(new).text and not running.meter.models
    running = power_cut(running)
    assert not running.meter.models and not running.meter.broken_models


@pytest.mark.parametrize(
    ("before", "after", "kept"),
    [
        (Pid(serial="P1"), Pid(serial="P2"), False),
        (Pid(), Pid(model="pid-ah2"), False),
        (Pid(), Pid(serial="P1", gas="toluene"), True),
    ],
)
def test_another_sensor_in_the_config_does_not_inherit_the_calibration(tmp_path, before, after, kept):
    running = box(tmp_path, pid=before)
    running.calibrate()
    running.close()
    flags = delivered(run(box(tmp_path, pid=after, clock=running.clock), 10)).series("voc")[2]
    assert flags[-1] == (0 if kept else Flag.UNCALIBRATED)


def test_a_damaged_state_file_is_reported_and_readings_are_uncalibrated(tmp_path):
    running = box(tmp_path, pid=Pid())
    running.calibrate()
    running.folder.state.write_bytes(b"\0" * 99)
    got = delivered(run(power_cut(running), 10))
    assert got.series("voc")[2][-1] == Flag.UNCALIBRATED
    assert "state damaged" in [event.kind for event in got.of(Event)]


def test_a_damaged_state_file_on_a_read_only_card_does_not_stop_the_measuring(tmp_path, mocker):
    (tmp_path / "state.json").write_bytes(b"\0" * 99)
    mocker.patch("pathlib.Path.replace", side_effect=OSError(30, "Read-only file system"))
    assert counted(run(box(tmp_path), 10))[1] == pytest.approx([40], abs=4)


def test_a_state_file_of_a_newer_format_is_refused(tmp_path):
    (tmp_path / "state.json").write_text('{"format": 2, "sensors": []}')
    with pytest.raises(VocsenseError, match="format 2, newer"):
        box(tmp_path)


@pytest.mark.parametrize("error_s", [0, -1e7])
def test_maintenance_flags_everything_outlasts_a_reboot_and_expires(tmp_path, error_s):
    running = run(box(tmp_path), 60)
    running.carry_out(Maintain(minutes=10, technician="T", note="Filter."))
    running = run(power_cut(run(running, 60), synchronised=not error_s, error_s=error_s), 800)
    got = delivered(running)
    flags = got.series("humidity")[2]
    assert np.flatnonzero(flags).tolist() == list(range(6, 72 if error_s else 60))
    assert set(flags) == {0, Flag.MAINTENANCE}
    [routine] = got.of(Routine)
    assert (routine.kind, routine.outcome, routine.note) == ("maintenance", "done", "Filter.")


def test_maintenance_can_be_ended_early(tmp_path):
    running = box(tmp_path)
    running.carry_out(Maintain(minutes=60))
    run(running, 25).carry_out(Maintain(minutes=0))
    got = delivered(run(running, 75))
    assert np.count_nonzero(got.series("humidity")[2]) == 3 and np.count_nonzero(got.series("voc")[2]) == 8
    assert got.of(Routine)[0].end_ms - got.of(Routine)[0].start_ms == 25_000
