import csv
import math

import msgspec
import numpy as np
import pytest

from support.boxes import PID_ADC, PMS, SHT, START, box, delivered, run, still
from vocsense_core.flags import Flag, Use, barred_from
from vocsense_core.pid import Pid
from vocsense_core.records import Event, Health, Layout
from vocsense_edge.measuring.sample_buffer import SampleBuffer
from vocsense_hardware.signals import Signal, Trace

FLAT_OUT = {"device_period_s": 10, "step_s": 10}


def test_a_reading_has_the_air_its_evidence_and_a_round_time(tmp_path):
    air = still(500, temperature=30, humidity=70, pid_drift=0)
    got = delivered(run(box(tmp_path, air, cells=True, start_s=START + 3), 117))
    times, voc, flags = got.series("voc")
    assert times.tolist() == list(range(START, START + 120, 10))
    assert voc == pytest.approx(500, abs=3) and not flags.any()
    assert got.series("pid_mv")[1][-1] == pytest.approx(
        65 + 15 * 0.99 * 0.967 * math.exp(-0.07 * 2.97), abs=0.1
    )
    assert got.series("no2")[1].mean() == pytest.approx(20, abs=1.5)
    assert got.series("o3")[1].mean() == pytest.approx(30, abs=2)
    assert set(got.series("o3")[2]) == {Flag.UNCALIBRATED}
    means = got.series("voc_f_mean")[1]  # before humidity is allowed for, and only of whole windows
    assert np.isnan(means[:5]).all() and means[5:] == pytest.approx(389, abs=3)
    [layout] = got.of(Layout)
    assert layout.simulated and layout.sampling["samples"] == 6000


def test_an_unzeroed_pid_stays_off_the_map_with_a_wide_uncertainty(tmp_path):
    running = run(box(tmp_path, pid=Pid()), 10)
    assert delivered(running).series("voc")[2][0] & barred_from(Use.MAP) == Flag.UNCALIBRATED
    assert running._latest.uncertainties[0, 0] > 1000


def test_a_response_factor_scales_the_value_and_names_the_molar_mass(tmp_path):
    got = delivered(run(box(tmp_path, still(1000), pid=Pid(zero_mv=65, gas="benzene")), 60))
    assert got.series("voc")[1][-1] == pytest.approx(530, rel=0.01)
    assert got.of(Layout)[0].quantities[0].molar_mass == pytest.approx(78.11)


def test_a_short_plume_shows_in_the_newest_period_and_is_no_spike(tmp_path):
    got = delivered(run(box(tmp_path, lambda t: {"voc": 9000 if 100 <= t - START < 108 else 0}), 110))
    assert got.series("voc_peak")[1][-1] == pytest.approx(0.9 * 9000, rel=0.02)
    assert got.series("voc")[1][-1] == pytest.approx(got.series("voc_recent")[1][-1] / 6, rel=0.01)
    assert not got.series("voc")[2].any()


def test_a_lone_wild_sample_is_flagged_as_a_spike_and_makes_no_peak(tmp_path):
    running = run(box(tmp_path), 65)
    running._buffer.add(
        {"pid_mv": Trace(np.array([START + 65.0]), np.array([900.0]), np.zeros(1, np.uint32))}
    )
    got = delivered(run(running, 15))
    assert got.series("voc")[2].tolist() == [0] * 6 + [Flag.SPIKE, 0]
    assert (got.series("voc_peak")[1] < got.series("voc_recent")[1] + 5).all()


@pytest.mark.parametrize("leak", [{"voc": 1e6}, {"pid_mv": 3200.0}], ids=["noisy", "on one code"])
def test_a_pid_at_its_rail_counts_and_alarms_for_its_whole_window(tmp_path, leak):
    running = box(tmp_path, lambda t: leak if t - START < 4000 else {"voc": 0}, **FLAT_OUT)
    _, voc, flags = delivered(run(running, 4030)).series("voc")
    assert (flags & Flag.SATURATED).all() and voc.min() > 40_000
    assert not (flags & (barred_from(Use.ALARMS) | barred_from(Use.MEANS))).any()


def test_a_fault_voltage_is_kept_flagged_reported_and_left_out_of_later_windows(tmp_path):
    running = run(box(tmp_path), 60)
    running.gas = {"pid_mv": 41.0}
    run(running, 20).gas = {}
    got = delivered(run(running, 30))
    _, voc, flags = got.series("voc")
    assert (flags[6:8] == Flag.FAULT).all() and voc[7] < -500
    assert not flags[9:].any() and voc[9:] == pytest.approx(40, abs=5)
    assert ["oscillator" in health.failing.get("voc sensor", "") for health in got.of(Health)] == [0, 1, 0]


def test_warm_up_follows_power_on_and_a_long_fault(tmp_path):
    running = run(box(tmp_path, warm=False, **FLAT_OUT), 1200)
    running.gas = {"pid_mv": 2.0}
    run(running, 120).gas = {}
    times, _, flags = delivered(run(running, 1200)).series("voc")
    usable = times[flags == 0] - START
    assert usable[0] == 950 and usable[usable > 1200][0] == pytest.approx(1320 + 950, abs=10)


def test_an_unplugged_device_is_missing_not_zero_and_others_carry_on(tmp_path):
    running = run(box(tmp_path, cells=True), 30)
    running.rig.emulators["sht4x"].unplugged = True
    run(running, 60).rig.emulators["sht4x"].unplugged = False
    got = delivered(run(running, 60))
    _, humidity, flags = got.series("humidity")
    assert np.isnan(humidity[4:9]).all() and (flags[4:9] == Flag.FAULT).all()
    assert humidity[-1] == pytest.approx(50, abs=1)
    _, voc, flags = got.series("voc")
    assert np.isfinite(voc).all() and flags[5] == Flag.MISSING_INPUT and flags[-1] == 0
    assert [event.text.split()[2] for event in got.of(Event) if event.kind == "device"] == ["down:", "back"]


def test_there_is_no_ozone_without_no2_and_an_unpowered_cell_is_a_fault(tmp_path):
    got = delivered(run(box(tmp_path, still(no2_we=0, no2_ae=0), cells=True), 20))
    assert got.series("no2")[2][-1] & Flag.FAULT
    assert np.isnan(got.series("o3")[1]).all() and got.series("o3")[2][-1] & Flag.MISSING_INPUT


@pytest.mark.parametrize("electrode", ["no2_we", "no2_ae"])
def test_one_broken_wire_of_a_cell_is_a_fault_and_not_hundreds_of_ppb(tmp_path, electrode):
    got = delivered(run(box(tmp_path, still(**{electrode: 0}), cells=True), 20))
    assert got.series("no2")[2][-1] & Flag.FAULT and np.isnan(got.series("o3")[1]).all()
    assert electrode in got.of(Health)[-1].failing["no2 sensor"]


def test_damp_air_is_flagged_and_still_counts(tmp_path):
    flags = delivered(run(box(tmp_path, still(humidity=97)), 20)).series("voc")[2]
    assert set(flags) == {Flag.NEAR_CONDENSATION}


def test_one_code_for_half_an_hour_is_stuck_and_clean_air_particles_are_not(tmp_path):
    devices = tuple(msgspec.structs.replace(device, period_s=10) for device in (PID_ADC, SHT, PMS))
    running = run(box(tmp_path, still(pm25=0), device=devices, step_s=10), 600)
    running.gas = {"pid_mv": 2140.4}
    run(running, 2400).gas = {}
    got = delivered(run(running, 60))
    times, _, flags = got.series("voc")
    stuck = times[flags & Flag.STUCK != 0] - START
    assert (stuck[0], stuck[-1]) == (pytest.approx(2410, abs=20), pytest.approx(2990, abs=10))
    assert not (got.series("pm25")[2] & Flag.STUCK).any()


@pytest.mark.parametrize("hours_alive", [0, 5])
def test_a_lamp_that_dies_at_60_mv_is_possibly_blind_within_a_day(tmp_path, hours_alive):
    settings = {"pid": Pid(zero_mv=60), "rate_hz": 10, "period_s": 60, "device_period_s": 60, "step_s": 60}
    running = run(box(tmp_path, **settings), hours_alive * 3600)
    running.gas = {"pid_lamp": 0}
    run(running, 10 * 3600).close()
    running = box(tmp_path, start_s=running.clock.now, **settings)  # a restart does not start the count again
    running.gas = {"pid_lamp": 0}
    run(running, 14 * 3600).gas = {"voc": 500}
    got = delivered(run(running, 600))
    times, _, flags = got.series("voc")
    blind = (times[flags & Flag.POSSIBLY_BLIND != 0] - START) / 3600 - hours_alive
    assert 12 < blind[0] < 24 and blind[-1] == pytest.approx(24, abs=0.1)
    assert got.series("pid_mv")[1][-20] == pytest.approx(60, abs=0.1)


def test_a_live_lamp_in_perfectly_still_air_is_not_blind(tmp_path):
    running = box(tmp_path, still(0), period_s=60, device_period_s=60, step_s=60)
    assert not (delivered(run(running, 30 * 3600)).series("voc")[2] & Flag.POSSIBLY_BLIND).any()


def test_the_real_spod_day_keeps_its_peaks_and_is_never_blind_stuck_or_spiked(tmp_path, data):
    with (data / "as-published/spod-pid.csv").open(encoding="utf-8-sig") as file:
        mv = np.array([float(row[3]) for row in list(csv.reader(file))[3:]])
    pid = Pid(model="minipid2-hs", zero_mv=102.7, mv_per_ppm=737)

    def air(time_s):
        return {"pid_mv": mv[min(int(time_s - START) // 10, len(mv) - 1)], "humidity": 0.0}

    running = run(box(tmp_path, air, pid=pid, rate_hz=10, **FLAT_OUT), 10 * len(mv))
    got = delivered(running)
    assert not (got.series("voc")[2] & (Flag.POSSIBLY_BLIND | Flag.STUCK | Flag.SPIKE)).any()
    assert len(running.meter.pid.blindness.memory.hours) == len(mv) // 360  # not one hour was quiet
    assert got.series("voc_peak")[1].max() == pytest.approx((mv.max() - 102.7) / 0.737, rel=0.01)


def test_wind_direction_is_averaged_around_north_and_late_samples_wait():
    intake = SampleBuffer({"wind_direction": Signal("wind_direction", "degrees", 1, "mast")}, 10)
    intake.add(
        {"wind_direction": Trace(np.array([1.0, 5, 11]), np.array([350.0, 20, 180]), np.zeros(3, np.uint32))}
    )
    assert [intake.cut(end)["wind_direction"].mean for end in (10, 20)] == pytest.approx([5, 180])
    assert intake.cut(30)["wind_direction"].flags == Flag.FAULT


def test_a_device_slower_than_the_period_stands_only_until_it_is_next_due():
    intake = SampleBuffer({"pm25": Signal("pm25", "µg/m³", 1 / 30, "sps30")}, 10)
    intake.add({"pm25": Trace(np.array([1.0]), np.array([7.0]), np.zeros(1, np.uint32))})
    assert [intake.cut(end)["pm25"].mean == 7 for end in range(10, 90, 10)] == [True] * 6 + [False] * 2


@pytest.mark.parametrize(("speeds", "expected"), [([2, 2, 2, 3, 3], 35), ([], 23.69), ([0] * 5, 23.69)])
def test_a_period_s_wind_direction_is_weighted_by_speed_where_there_is_one(speeds, expected):
    samples = {"wind_direction": [350, 350, 350, 80, 80], "wind_speed": speeds}
    buffer = SampleBuffer({name: Signal(name, "", 0.5, "wind") for name in samples}, 10)
    for name, values in samples.items():
        if count := len(values):
            buffer.add({name: Trace(2.0 * np.arange(count), np.array(values, float), np.zeros(count, "u4"))})
    assert buffer.cut(10)["wind_direction"].mean == pytest.approx(expected, abs=0.01)
