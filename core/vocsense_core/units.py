"""Unit spellings, default units and conversions.

A unit of concentration may name the gas that it is expressed as: `ppb as benzene`. That text goes wherever
the values go, and `conversion` is the one place that reads it.
"""

import re
from functools import lru_cache

from vocsense_core.errors import VocsenseError
from vocsense_core.gases import FORMULAS, ISOBUTYLENE, Gas, is_seen, listed_gas, parse_gas
from vocsense_core.spelling import folded

UG_M3 = "µg/m³"
PPB = "ppb"
MV = "mV"

VOC = "voc"
_AS = " as "
WEATHER_UNITS = {
    "temperature": "°C",
    "dew_point": "°C",
    "humidity": "%",
    "pressure": "hPa",
    "wind_speed": "m/s",
    "wind_direction": "degrees",
    "rain": "mm",
}
VOC_SPECIES = ("benzene", "toluene", "ethylbenzene", "xylene", "styrene")
QUANTITIES = {VOC, "isobutylene", *VOC_SPECIES, *FORMULAS, *WEATHER_UNITS, "pm1", "pm25", "pm10", "nmhc"}

# unit: (dimension, scale, offset to the dimension's base unit, other spellings)
_UNITS: dict[str, tuple[str, float, float, str]] = {
    UG_M3: ("mass", 1, 0, "ug/m3 ugm-3 ugm3 ug_m3 mcg/m3 ug/m3lc"),
    "mg/m³": ("mass", 1e3, 0, "mg/m3 mgm-3 mgm3 mg_m3"),
    "ng/m³": ("mass", 1e-3, 0, "ng/m3 ngm-3"),
    PPB: ("ratio", 1, 0, "ppbv nmol/mol"),
    "ppm": ("ratio", 1e3, 0, "ppmv umol/mol"),
    "°C": ("temperature", 1, 0, "c degc celsius"),
    "°F": ("temperature", 5 / 9, -160 / 9, "f degf fahrenheit"),
    "K": ("temperature", 1, -273.15, "kelvin"),
    "%": ("share", 1, 0, "%rh rh% percent"),
    "hPa": ("pressure", 1, 0, "mbar mb"),
    "kPa": ("pressure", 10, 0, ""),
    "Pa": ("pressure", 0.01, 0, ""),
    "m/s": ("speed", 1, 0, "ms-1 mps"),
    "km/h": ("speed", 1 / 3.6, 0, "kph kmh"),
    "mph": ("speed", 0.44704, 0, ""),
    "knots": ("speed", 1852 / 3600, 0, "kn kt"),
    "degrees": ("angle", 1, 0, "° deg degree"),
    MV: ("voltage", 1, 0, ""),
    "V": ("voltage", 1e3, 0, ""),
    "mm": ("depth", 1, 0, ""),
}
_PLAIN = str.maketrans("μ−", "u-", " ^·.")


def _plain(text: str) -> str:
    return re.sub("^°(?=[cf]$)", "", folded(text.replace("º", "°")).replace("∕", "/").translate(_PLAIN))


_SPELLINGS = {_plain(word): unit for unit, row in _UNITS.items() for word in (unit, *row[3].split())}


@lru_cache(maxsize=1024)
def known_unit(text: str) -> str | None:
    """Our spelling of a unit (`ug/m3` gives `µg/m³`), or None for text that is not a unit."""
    plain, label = split_unit(re.sub(r"\s+as\s+", _AS, text, flags=re.IGNORECASE))
    unit, gas = _SPELLINGS.get(_plain(plain)), parse_gas(label)
    if not (unit and label):
        return unit
    return as_gas(unit, gas.label) if gas and is_concentration(unit) else None


def split_unit(unit: str) -> tuple[str, str]:
    """The plain unit, and the label of its gas, which is empty where it names none."""
    plain, _, gas = unit.partition(_AS)
    return plain, gas


def as_gas(unit: str, gas: str) -> str:
    """`unit`, expressed as this gas if it is a concentration that names none."""
    return f"{unit}{_AS}{gas}" if gas and is_concentration(unit) else unit


def like(unit: str, other: str) -> str:
    """`unit`, expressed as the gas of `other` unless it names its own."""
    return as_gas(unit, split_unit(other)[1])


def expressed_as(quantity: str, unit: str) -> str:
    """The gas that a mass of the quantity is counted as; empty where the quantity is a gas itself."""
    return split_unit(unit)[1] or (ISOBUTYLENE.name if quantity == VOC else "")


def is_concentration(plain_unit: str) -> bool:
    known = _SPELLINGS.get(_plain(plain_unit))
    return known is not None and _UNITS[known][0] in ("mass", "ratio")


def check_quantity(name: str) -> None:
    """For settings, where `PM2.5` would otherwise name a quantity that no box reports."""
    ours = re.sub(r"[\s.-]", "", folded(name))
    if ours != name and ours in QUANTITIES:
        raise ValueError(f"write the quantity {name!r} as {ours!r}")


def default_unit(quantity: str) -> str:
    """The unit taken where none is stated."""
    if quantity.endswith(("_we", "_ae", "_mv")):
        return MV
    return WEATHER_UNITS.get(quantity, UG_M3)


def molar_volume(celsius: float = 20.0, kpa: float = 101.325) -> float:
    """Litres per mole of an ideal gas."""
    return 8.314463 * (celsius + 273.15) / kpa


def conversion(quantity: str, source: str, target: str, *, celsius: float = 20.0) -> tuple[float, float]:
    """`(scale, offset)` such that `value * scale + offset` is in `target`; gases at 101.325 kPa.

    A unit that names no gas has the quantity's own, or else the other unit's. Total VOC with no gas on
    either side is as isobutylene, and goes from one gas to another by their response factors.
    """
    if source == target:
        return 1.0, 0.0
    refusal = f"{quantity} in {source} cannot be converted to {target}"
    known_source, known_target = known_unit(source), known_unit(target)
    if known_source is None or known_target is None:
        raise VocsenseError(f"{refusal}: {target if known_source else source} is not a known unit.")
    kind, scale, offset, _ = _UNITS[split_unit(known_source)[0]]
    target_kind, target_scale, target_offset, _ = _UNITS[split_unit(known_target)[0]]
    if kind != target_kind and {kind, target_kind} != {"mass", "ratio"}:
        raise VocsenseError(f"{refusal}.")
    gas, target_gas = _gas(quantity, known_source, known_target), _gas(quantity, known_target, known_source)
    if gas is None or target_gas is None:
        if kind != target_kind:
            raise VocsenseError(f"{refusal}: its molar mass is not known.")
    elif kind != target_kind or not gas.is_same(target_gas):
        if quantity == VOC and not gas.is_same(target_gas):
            if not (gas.factor and target_gas.factor and is_seen(gas) and is_seen(target_gas)):
                raise VocsenseError(f"{refusal}: that needs the response factors of both gases.")
            scale *= target_gas.factor / gas.factor
        if kind == "mass":
            scale /= gas.molar_mass / molar_volume(celsius)
        if target_kind == "mass":
            scale *= target_gas.molar_mass / molar_volume(celsius)
    return scale / target_scale, (offset - target_offset) / target_scale


def _gas(quantity: str, unit: str, other: str) -> Gas | None:
    stated, others = (parse_gas(split_unit(one)[1]) for one in (unit, other))
    return stated or listed_gas(quantity) or others or (ISOBUTYLENE if quantity == VOC else None)
