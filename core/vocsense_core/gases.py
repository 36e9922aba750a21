"""The one table of gases: their molar masses, and how strongly a 10.6 eV lamp responds to each.

True concentration = isobutylene equivalents × response factor, so a larger factor is a weaker response.
Factors differ by maker and edition: the sensor's own table, given as `response_factor`, comes first.
"""

import math
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from vocsense_core.spelling import folded

UNNAMED = "unnamed gas"
_SAME_MASS = 0.02  # g/mol: tables round differently
_NUMBER = r"(\d+(?:\.\d*)?(?:e[+-]?\d+)?)"
_LABEL = re.compile(rf"([\w .+-]{{1,400}})(?:, {_NUMBER} g/mol)?(?:, factor {_NUMBER})?")


class Gas(NamedTuple):
    name: str
    molar_mass: float  # g/mol
    factor: float | None = None  # None where it is not known, and infinite where the lamp cannot see the gas

    @property
    def label(self) -> str:
        """The name, then whatever the table does not give for it. `parse_gas` reads this back."""
        listed = _listed(self.name)
        mass = "" if listed and listed.molar_mass == self.molar_mass else f", {self.molar_mass:g} g/mol"
        factor = "" if self.factor in (None, listed and listed.factor) else f", factor {self.factor:g}"
        return self.name + mass + factor

    def is_same(self, other: Gas) -> bool:
        """Factors may differ: each sensor has its own for one gas."""
        names = {self.name, other.name} - {UNNAMED}
        return len(names) < 2 and abs(self.molar_mass - other.molar_mass) <= _SAME_MASS


GASES = {
    gas.name: gas
    for gas in [
        Gas("isobutylene", 56.11, 1.0),
        Gas("acetaldehyde", 44.05, 6.0),
        Gas("acetone", 58.08, 1.17),
        Gas("ammonia", 17.03, 8.5),
        Gas("benzene", 78.11, 0.53),
        Gas("butadiene", 54.09, 0.85),
        Gas("butanone", 72.11, 0.86),
        Gas("butyl_acetate", 116.16, 2.6),
        Gas("chlorobenzene", 112.56, 0.40),
        Gas("cyclohexane", 84.16, 1.4),
        Gas("ethanol", 46.07, 8.7),
        Gas("ethyl_acetate", 88.11, 4.6),
        Gas("ethylbenzene", 106.17, 0.52),
        Gas("heptane", 100.20, 2.5),
        Gas("hexane", 86.18, 3.3),
        Gas("hydrogen_sulfide", 34.08, 3.3),
        Gas("isobutanol", 74.12, 3.8),
        Gas("isoprene", 68.12, 0.63),
        Gas("isopropanol", 60.10, 4.0),
        Gas("mtbe", 88.15, 0.9),
        Gas("naphthalene", 128.17, 0.42),
        Gas("styrene", 104.15, 0.45),
        Gas("tetrachloroethylene", 165.83, 0.57),
        Gas("toluene", 92.14, 0.56),
        Gas("trichloroethylene", 131.39, 0.54),
        Gas("vinyl_chloride", 62.50, 2.2),
        Gas("xylene", 106.17, 0.43),
        # Their ionisation energy is above the lamp's. In a mixture they add mass and no signal.
        Gas("acetylene", 26.04, math.inf),
        Gas("chloroform", 119.38, math.inf),
        Gas("chloromethane", 50.49, math.inf),
        Gas("dichloromethane", 84.93, math.inf),
        Gas("ethane", 30.07, math.inf),
        Gas("formaldehyde", 30.03, math.inf),
        Gas("methane", 16.04, math.inf),
        Gas("methanol", 32.04, math.inf),
        Gas("propane", 44.10, math.inf),
        Gas("carbon_monoxide", 28.010),
        Gas("chlorine", 70.90),
        Gas("hydrogen_chloride", 36.46),
        Gas("nitric_oxide", 30.006),
        Gas("nitrogen_dioxide", 46.006),
        Gas("ozone", 47.998),
        Gas("sulfur_dioxide", 64.066),
    ]
}
FORMULAS = {
    "cl2": "chlorine",
    "co": "carbon_monoxide",
    "h2s": "hydrogen_sulfide",
    "hcho": "formaldehyde",
    "hcl": "hydrogen_chloride",
    "nh3": "ammonia",
    "no": "nitric_oxide",
    "no2": "nitrogen_dioxide",
    "nox": "nitrogen_dioxide",  # by convention
    "o3": "ozone",
    "so2": "sulfur_dioxide",
}
ISOBUTYLENE = GASES["isobutylene"]


def listed_gas(name: str) -> Gas | None:
    name = folded(name).replace(" ", "_")
    return GASES.get(FORMULAS.get(name, name))


@lru_cache(maxsize=1024)
def gas_of_mass(molar_mass: float) -> Gas:
    """For a box that states only a mass: the one gas that a PID sees and that has it, if there is one."""
    unnamed = Gas(UNNAMED, round(molar_mass, 3))
    fitting = [gas for gas in GASES.values() if gas.is_same(unnamed) and is_seen(gas)]
    return fitting[0] if len(fitting) == 1 else unnamed


def is_seen(gas: Gas) -> bool:
    return gas.factor is not None and math.isfinite(gas.factor)


@lru_cache(maxsize=1024)
def parse_gas(label: str) -> Gas | None:
    """`benzene`, `0.2 benzene + 0.8 toluene` or `limonene, 136.24 g/mol, factor 0.33`; else None."""
    if not (found := _LABEL.fullmatch(folded(label))):
        return None
    name, mass, factor = found.groups()
    gas = _listed(name) or Gas(name, 0.0)
    gas = Gas(gas.name, float(mass or gas.molar_mass), float(factor) if factor else gas.factor)
    return gas if 0 < gas.molar_mass < math.inf and gas.factor != 0 else None


def mixture_factor(fractions: Iterable[float], factors: Iterable[float]) -> float:
    """The factor of a mixture, from mole fractions: signals add, so the reciprocals do."""
    return 1 / sum(fraction / factor for fraction, factor in zip(fractions, factors, strict=True))


def mixture(fractions: Mapping[str, float]) -> Gas:
    """Gases by mole fraction, as one gas. A ValueError says why a PID cannot report it."""
    # In order of name, so that one mixture has one label.
    pairs = sorted((_with_factor(name), share) for name, share in fractions.items())
    parts, given = [part for part, _ in pairs], [share for _, share in pairs]
    if not (math.isclose(sum(given), 1, abs_tol=0.011) and min(given) > 0):
        raise ValueError("the mole fractions of a mixture must be above 0 and add up to 1")
    if not any(map(is_seen, parts)):
        raise ValueError(f"a 10.6 eV lamp cannot see {' or '.join(fractions)}")
    if len(parts) == 1:
        return parts[0]
    shares = [fraction / sum(given) for fraction in given]
    return Gas(
        " + ".join(f"{fraction} {part.name}" for fraction, part in zip(given, parts, strict=True)),
        sum(share * part.molar_mass for share, part in zip(shares, parts, strict=True)),
        mixture_factor(shares, (part.factor or math.inf for part in parts)),
    )


def _with_factor(name: str) -> Gas:
    gas = listed_gas(name)
    if gas is None or gas.factor is None:
        known = ", ".join(gas.name for gas in GASES.values() if is_seen(gas))
        raise ValueError(f"the gas {name!r} needs response_factor and molar_mass: it is not one of {known}")
    return gas


def _listed(name: str) -> Gas | None:
    """A gas of the table, or a mixture of them."""
    if " + " not in name:
        return listed_gas(name)
    try:
        return mixture({gas: float(share) for share, gas in (p.split(" ", 1) for p in name.split(" + "))})
    except ValueError:
        return None
