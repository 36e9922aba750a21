"""Conversions between units and gases, and the labels that carry a gas."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from vocsense_core.errors import VocsenseError
from vocsense_core.gases import FORMULAS, GASES, Gas, is_seen, mixture, parse_gas
from vocsense_core.pid import Pid
from vocsense_core.units import as_gas, conversion, known_unit

SEEN = sorted(name for name, gas in GASES.items() if is_seen(gas))
PLAIN = st.sampled_from(["ppb", "ppm", "µg/m³", "mg/m³", "ng/m³"])
CELSIUS = st.floats(-20, 40)
MASSES, FACTORS = st.floats(2, 1000), st.floats(0.01, 100)


@st.composite
def mixtures(draw):
    names = draw(st.lists(st.sampled_from(SEEN), min_size=2, max_size=5, unique=True))
    parts = [draw(st.integers(1, 1000)) for _ in names]
    return {name: part / sum(parts) for name, part in zip(names, parts, strict=True)}


PID_GASES = st.one_of(
    st.sampled_from(SEEN).map(GASES.get),
    mixtures().map(mixture),
    st.just(Gas("limonene", 136.24, 0.33)),
)
UNITS = st.builds(lambda unit, gas: as_gas(unit, gas.label), PLAIN, PID_GASES)


def scale(quantity, source, target, celsius=20.0):
    factor, offset = conversion(quantity, source, target, celsius=celsius)
    assert offset == 0
    return factor


@pytest.mark.parametrize(
    ("quantity", "source", "target", "expected"),
    [
        ("ammonia", "ppb", "µg/m³", 17.03 / 24.055),
        ("nh3", "ppm", "mg/m³", 17.03 / 24.055),
        ("hexane", "ppb", "µg/m³", 86.18 / 24.055),
        ("butadiene", "µg/m³", "ppb", 24.055 / 54.09),
        ("formaldehyde", "ppm", "µg/m³", 30_030 / 24.055),
        ("voc", "ppb", "µg/m³", 56.11 / 24.055),
        ("voc", "ppb as benzene", "µg/m³", 78.11 / 24.055),
        ("voc", "µg/m³", "ppb as benzene", 24.055 / 78.11),
        ("voc", "ppb as isobutylene", "ppb as benzene", 0.53),
        ("voc", "ppm as benzene", "ppb as toluene", 1000 * 0.56 / 0.53),
        ("voc", "µg/m³ as benzene", "µg/m³ as isobutylene", 56.11 / 78.11 / 0.53),
        ("voc", "ppb as benzene, factor 0.6", "ppb as benzene", 1),
        ("voc", "ppb as benzene, factor 0.6", "ppb as isobutylene", 1 / 0.6),
        ("voc", "ppb as isobutylene", "ppb as 0.5 benzene + 0.5 methane", 2 * 0.53),
    ],
)
def test_values_worked_by_hand(quantity, source, target, expected):
    assert scale(quantity, source, target) == pytest.approx(expected, rel=1e-4)


@given(st.sampled_from([*GASES, *FORMULAS]), PLAIN, PLAIN, CELSIUS)
def test_every_listed_gas_converts_there_and_back(name, source, target, celsius):
    assert scale(name, source, target, celsius) * scale(name, target, source, celsius) == pytest.approx(1)


@given(UNITS, UNITS, UNITS, CELSIUS)
def test_voc_converts_alike_by_any_route(first, second, third, celsius):
    there = scale("voc", first, second, celsius)
    assert there * scale("voc", second, first, celsius) == pytest.approx(1)
    assert there * scale("voc", second, third, celsius) == pytest.approx(scale("voc", first, third, celsius))


@given(st.permutations(["°C", "°F", "K"]), st.floats(-60, 400))
def test_a_temperature_comes_back_through_all_three_units(units, value):
    found = value
    for source, target in zip(units, [*units[1:], units[0]], strict=True):
        factor, offset = conversion("temperature", source, target)
        found = found * factor + offset
    assert found == pytest.approx(value, abs=1e-9)


@pytest.mark.parametrize("gas", ["methane", "ozone", "unnamed gas, 106.17 g/mol"])
def test_voc_does_not_change_gas_without_both_factors(gas):
    with pytest.raises(VocsenseError, match="response factors"):
        conversion("voc", f"ppb as {gas}", "ppb as benzene")


@given(st.one_of(st.sampled_from(list(GASES.values())), PID_GASES), PLAIN)
def test_a_label_reads_back_as_its_gas(gas, unit):
    assert parse_gas(gas.label) == gas == parse_gas(gas.label.upper())
    assert known_unit(as_gas(unit, gas.label)) == f"{unit} as {gas.label}"


@given(
    st.one_of(
        st.builds(Pid, gas=st.sampled_from(SEEN) | mixtures(), response_factor=st.none() | FACTORS),
        st.builds(Pid, gas=st.sampled_from(SEEN), molar_mass=MASSES),
        st.builds(
            Pid, gas=st.sampled_from(SEEN) | st.text(max_size=20), response_factor=FACTORS, molar_mass=MASSES
        ),
    )
)
@example(Pid(gas="¼", response_factor=1, molar_mass=2))
@example(Pid(gas=".", response_factor=1, molar_mass=2))
def test_the_gas_of_any_pid_survives_its_label(pid):
    gas = pid.reported_gas
    back = parse_gas(gas.label)
    assert (back.molar_mass, back.factor) == pytest.approx((gas.molar_mass, gas.factor), rel=1e-5)
    assert parse_gas(back.label) == back and known_unit(f"ppb as {gas.label}") == f"ppb as {back.label}"


@given(
    st.text(max_size=30)
    | st.from_regex(r"[\d.]{1,3} (nh3|xylene) \+ [-\d.e]{1,4} (benzene|x)", fullmatch=True)
)
def test_any_text_is_a_gas_or_none(text):
    assert (gas := parse_gas(text)) is None or gas.molar_mass > 0


@pytest.mark.parametrize(
    "text", ["", "benzine", "x, 0 g/mol", "benzene, factor 0", "0.5 benzene + 0.6 toluene"]
)
def test_what_is_no_gas_makes_no_unit(text):
    assert parse_gas(text) is None
    assert not text or known_unit(f"ppb as {text}") is None
