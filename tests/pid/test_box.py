import numpy as np
import pytest
from msgspec.structs import replace

from support.boxes import PID_ADC, SHEET, START, box, delivered, line_model, power_cut, request, run, still
from support.fake_box import Clock, FakeBox, deliver
from vocsense_core.flags import Flag
from vocsense_core.records import Health
from vocsense_edge.control import Replace
from vocsense_gateway.reports.series import box_series
from vocsense_hardware.surroundings import default_air

HOUR = 3600
QUICK = {"device_period_s": 60, "period_s": 60, "step_s": 60, "rate_hz": 2}


def clean(time_s):
    return default_air(time_s) | {"voc": 0.0}


def cooling(time_s):
    fall = min(8 * (time_s - START) / HOUR, 24)
    return {"voc": 0.0, "temperature": 20 - fall, "pid_drift": 0, "pid_shift_mv": -0.06 * fall}


def learnt(running):
    return float(running._latest.signal("voc_zero")[0])


def cooled(folder):
    running = run(box(folder, cooling, step_s=5, rate_hz=2), 3.5 * HOUR)
    assert learnt(running) < -25
    return running


@pytest.mark.parametrize("settings", [{}, {"device": (replace(PID_ADC, period_s=60, rate_hz=2),)}])
def test_a_box_reads_clean_air_as_clean_with_or_without_a_weather_sensor(tmp_path, settings):
    running = box(tmp_path, clean, **QUICK, **settings)
    running.gas = {"temperature": 20.0}
    run(running, 60).gas = {}
    got = delivered(run(running, 36 * HOUR))
    value, physical, zero = (got.series(name)[1] for name in ("voc", "voc_physical", "voc_zero"))
    assert physical.std() > 5 and value.std() < 0.25 * physical.std()
    np.testing.assert_allclose(value, physical - zero, atol=1e-3)


def test_a_box_that_does_not_subtract_its_zero_says_how_wrong_it_may_be(tmp_path):
    running = run(box(tmp_path, cooling, pid=replace(SHEET, subtract_zero=False), **QUICK), 4 * HOUR)
    block = running._latest
    assert 25 < -block.values[0, 0] < block.uncertainties[0, 0] and block.signal("voc_zero") is None


def test_the_zero_outlasts_a_power_cut_and_starts_again_at_a_zero_or_a_new_lamp(tmp_path):
    running = run(power_cut(cooled(tmp_path)), 10)
    assert learnt(running) < -25
    assert running.perform(request("zero", 0)).outcome == "passed"
    running = run(power_cut(running), 10)  # before the memory is saved again
    assert learnt(running) == pytest.approx(0, abs=1)
    running.gas = {"pid_shift_mv": -3.0}
    assert learnt(run(running, HOUR / 2)) < -25
    running.carry_out(Replace(quantity="voc", part="lamp"))
    assert learnt(run(running, 10)) == 0


def test_a_check_with_zero_air_tests_the_learnt_zero(tmp_path):
    running = cooled(tmp_path)
    routine = running.perform(request("check", 0))
    assert routine.outcome == "passed" and abs(routine.points[0].as_found) < 20
    running.gas = {"pid_shift_mv": 3.0}
    assert run(running, 300).perform(request("check", 0)).outcome == "failed"


def test_a_zero_that_falls_implausibly_far_is_reported(tmp_path):
    running = run(box(tmp_path, still(0), **QUICK), HOUR)
    assert not any(health.failing for health in delivered(running).of(Health))
    running.gas = {"pid_shift_mv": -11}
    assert "implausibly far" in delivered(run(running, HOUR)).of(Health)[-1].failing["voc zero"]


@pytest.mark.parametrize("of_windows", [False, True])
def test_a_model_of_windows_has_the_zero_taken_off_and_another_learns_its_own(tmp_path, of_windows):
    running = run(box(tmp_path, cooling, **QUICK), 4 * HOUR)
    sampling = {k: v for k, v in running.meter.layout.sampling.items() if k != "voc_gas"}
    running.install(line_model(1.0, **({"sampling": sampling} if of_windows else {})))
    block = run(running, 120)._latest
    physical = block.signal("voc_physical")[0]
    assert physical < -25 and block.values[0, 0] == pytest.approx(physical - of_windows * learnt(running))


def test_the_gateway_learns_the_same_zero_from_a_box_that_subtracts_none(tmp_path, site, store, vocsense):
    sent = {}
    for subtract in (True, False):
        pid = replace(SHEET, subtract_zero=subtract)
        running = run(box(tmp_path / str(subtract), clean, pid=pid, **QUICK | {"device_period_s": 1}), 600)
        run(running, HOUR).calibrate()
        sent[subtract] = delivered(run(running, 2 * HOUR))
    store.clock = Clock(1000 * (START + 4 * HOUR))
    sender = FakeBox("b1")
    sender.introduced = True
    deliver(store, sender, list(sent[False].stored.values()))

    def stored():
        series = box_series(store, "b1", "voc", 1000 * START, 1000 * (START + 4 * HOUR), 5000)
        return np.array(series.mean, float)

    before, (times, expected, flags) = stored(), sent[True].series("voc")
    period = "--from", "2027-01-15T10:00Z", "--to", "2027-01-16T00:00Z"
    assert "Subtracted" in vocsense("gateway", "recalibrate", site.folder, "b1", "--zero", *period).stdout
    later = (times >= START + 2 * HOUR) & (flags & Flag.CALIBRATING.value == 0)
    np.testing.assert_allclose(stored()[later], expected[later], atol=0.05)
    np.testing.assert_array_equal(stored()[times < START + 2 * HOUR], before[times < START + 2 * HOUR])
    assert np.abs(before - expected)[later].mean() > 2
    vocsense("gateway", "recalibrate", site.folder, "b1", "--undo", "voc", *period)
    np.testing.assert_array_equal(stored(), before)


def test_the_gateway_shows_the_zero_and_takes_it_off_peaks(store):
    signals = {"voc_physical": 50, "voc_zero": 48, "voc_peak": 55}
    sender = FakeBox("b", signals=dict.fromkeys(signals, "ppb"))
    store.clock = Clock(1000 * (START + HOUR))
    deliver(store, sender, sender.readings(1000 * START, [2.0] * 6, signals=signals))
    series = box_series(store, "b", "voc", 1000 * START, 1000 * (START + 60), 100)
    assert (series.peak[0], series.physical.mean[0], series.zero.mean[0]) == (7, 50, 48)
    assert store.means.minutes(1000 * START, 1000 * (START + 60), ["voc"])["peak"].tolist() == [7]
