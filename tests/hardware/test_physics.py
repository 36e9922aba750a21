"""Sensor physics against the makers' own tables and worked examples."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from vocsense_core.electrochemical import TYPICAL, Cell
from vocsense_core.flags import Flag
from vocsense_core.humidity import vapour_pressure_kpa
from vocsense_core.pid import MODELS, Pid
from vocsense_core.units import conversion


def test_saturation_vapour_pressure():
    found = [vapour_pressure_kpa(celsius, 100) for celsius in (0, 20, 40)]
    assert found == pytest.approx([0.6113, 2.339, 7.385], rel=0.003)


@pytest.mark.parametrize(("model", "percents"), [("ppm", [98, 97, 94, 91]), ("ppb", [91, 84, 74, 61])])
def test_humidity_quenches_as_in_the_manual(model, percents):
    pid = Pid(model=f"minipid2-{model}")
    found = [100 * pid.response(celsius, 100) / pid.response(celsius, 0) for celsius in (10, 20, 30, 40)]
    assert found == pytest.approx(percents, abs=1.5)


def test_temperature_and_missing_weather():
    pid = Pid()
    for celsius, graph in {-30: 1.12, 0: 1.06, 5: 1.045, 20: 1, 60: 0.94}.items():
        assert pid.response(celsius, 0) == pytest.approx(graph * 293.15 / (273.15 + celsius))
    assert pid.response(math.nan, math.nan) == 1
    assert pid.flags(np.full(9, 70.0), 20, math.nan, 65, 0.03) == Flag.MISSING_INPUT


@pytest.mark.parametrize(
    ("model", "celsius", "flags"),
    [("hs", -1, Flag.OUTSIDE_DOMAIN), ("hs", 41, Flag.OUTSIDE_DOMAIN), ("hs", 39, 0), ("ppb", -30, 0)],
)
def test_a_pid_beyond_its_rated_temperatures_is_flagged(model, celsius, flags):
    pid = Pid(model=f"minipid2-{model}")
    assert pid.flags(np.full(9, pid.zero), celsius, 50, pid.zero, pid.sensitivity) == flags


@given(st.sampled_from(list(MODELS)), st.floats(0.001, 1), st.floats(-20, 50), st.floats(0, 95))
def test_a_span_gives_back_its_gas(model, share, temperature, humidity):
    pid = Pid(model=model)
    ppb = share * pid.spec.range_ppb
    sensitivity = pid.span_sensitivity(500, ppb, temperature, humidity)
    assert pid.equivalents(560.0, 60, sensitivity) / pid.response(temperature, humidity) == pytest.approx(ppb)


def test_the_ppm_model_bends_as_in_the_manual_and_never_turns_back():
    pid = Pid(model="minipid2-ppm", mv_per_ppm=0.95)
    volts = [(pid.zero + pid.net_mv(ppm * 1000, pid.sensitivity)) / 1000 for ppm in (500, 2000, 4000)]
    assert volts == pytest.approx([0.5, 1.62, 2.7], abs=0.05)
    assert np.all(np.diff(pid.equivalents(np.arange(50.0, 3200), 58, 0.0001)) > 0)


@pytest.mark.parametrize(
    ("peak", "flags"), [(1200, 0), (1300, Flag.OVER_RANGE), (3190, Flag.OVER_RANGE | Flag.SATURATED)]
)
def test_high_readings_mean_at_least(peak, flags):
    assert Pid().flags(np.array([70.0, peak]), 20, 50, 65, 0.03) == flags


def test_low_but_healthy_signals_are_no_fault_and_a_brief_code_is():
    assert Pid(model="pid-ah2").fault(47.6) is None
    noisy = 51 + np.random.default_rng(0).normal(0, 0.5, 1000)
    assert noisy.min() < 50 and Pid().flags(noisy, 20, 50, 51, 0.03) == 0
    assert Pid().equivalents(50.4, 51, 0.03) == pytest.approx(-20)  # not clamped
    noisy[:20] = 2
    assert Pid().flags(noisy, 20, 50, 51, 0.03) == Flag.FAULT


def test_gases_and_mixtures():
    assert (Pid().factor, Pid().reported_gas.molar_mass) == (1, 56.11)
    benzene = Pid(gas="benzene")
    assert benzene.factor == pytest.approx(0.53)
    assert conversion("voc", f"ppb as {benzene.reported_gas.label}", "µg/m³")[0] == pytest.approx(
        3.247, abs=1e-3
    )
    solvent = Pid(gas={"isopropanol": 0.2, "acetone": 0.8})
    assert (solvent.factor, solvent.reported_gas.molar_mass) == pytest.approx((1.3628, 58.484), abs=1e-3)
    assert Pid(gas={"propane": 0.9, "isobutylene": 0.1}).factor == pytest.approx(10)
    assert Pid(gas="toluene", response_factor=0.5).reported_gas.molar_mass == pytest.approx(92.14)
    assert Pid(gas="limonene", response_factor=0.33, molar_mass=136.24).factor == 0.33


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gas": "methane"}, "cannot see methane"),
        ({"gas": "Toluol"}, "not one of .* toluene"),
        ({"gas": "limonene", "response_factor": 0.33}, "molar_mass"),
        ({"gas": {"benzene": 20, "toluene": 80}}, "add up to 1"),
        ({"gas": {}}, "add up to 1"),
        ({"model": "minipid"}, "minipid2-ppb"),
        ({"zero_mv": 32}, "zero_mv"),
    ],
)
def test_pid_settings_that_would_give_wrong_numbers_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        Pid(**settings)


SHEET = Cell(
    model="NO2-A43F", we_electronic_mv=300, ae_electronic_mv=310, we_zero_mv=6, ae_zero_mv=4, mv_per_ppb=0.2
)


@pytest.mark.parametrize(
    ("algorithm", "mv"),
    [(None, 30 - 2.2 * 5), (1, 19), (2, 30 - 1.25 * 1.5 * 5), (3, 30 - 2 - 1.7 * 5), (4, 30 - 6 - 22.5)],
)
def test_the_four_algorithms_at_35_degrees(algorithm, mv):
    assert replace(SHEET, algorithm=algorithm).ppb(330, 315, 35) == pytest.approx(mv / 0.2)


def test_ozone_is_corrected_for_no2_and_has_no_value_without_it():
    ox = TYPICAL["ox"]
    assert ox.quantity == "o3"
    assert ox.ppb(260 + 50 * 0.298 + 100 * 0.3, 300, 20, no2_ppb=100) == pytest.approx(50)
    assert math.isnan(ox.ppb(300, 300, 20))


def test_a_cell_beyond_its_table_or_without_a_temperature_is_flagged():
    assert [SHEET.flags(t) for t in (20, 55, math.nan)] == [0, Flag.OUTSIDE_DOMAIN, Flag.MISSING_INPUT]
    assert (SHEET.factor(55), SHEET.factor(math.nan)) == (3.6, 1.8)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"algorithm": 2, "ae_zero_mv": 0}, "divides by ae_zero_mv"),
        ({"model": "OX-A431"}, "needs no2_mv_per_ppb"),
        ({"model": "NO2"}, "NO2-B43F"),
    ],
)
def test_cell_settings_are_checked(change, message):
    with pytest.raises(ValueError, match=message):
        Cell(**{"model": "NO2-A43F", "we_electronic_mv": 1, "ae_electronic_mv": 1, "mv_per_ppb": 1} | change)
