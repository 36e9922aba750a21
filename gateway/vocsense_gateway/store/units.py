"""The site's one unit for each quantity. Means, forecasts and incidents are all kept in it."""

from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

from sqlalchemy import select

from vocsense_core.errors import VocsenseError
from vocsense_core.gases import gas_of_mass
from vocsense_core.records import Quantity
from vocsense_core.units import QUANTITIES, WEATHER_UNITS, as_gas, conversion, default_unit, known_unit
from vocsense_gateway.store.database import insert_rows
from vocsense_gateway.store.tables import quantities

if TYPE_CHECKING:
    from vocsense_gateway.store.store import Store

_ALL = select(quantities).order_by(quantities.c.name)


@lru_cache(maxsize=4096)
def _conversion(
    name: str, source: str, target: str, molar_mass: float | None, celsius: float
) -> tuple[float, float] | None:
    try:
        return conversion(
            name, as_gas(source, gas_of_mass(molar_mass).label if molar_mass else ""), target, celsius=celsius
        )
    except VocsenseError:
        return None


def _site_unit(name: str, seen: str) -> str:
    """Weather has our units, and one box's mistake must not fix a gas in millivolts for ever."""
    usual = default_unit(name)
    if name in WEATHER_UNITS or (name in QUANTITIES and _conversion(name, seen, usual, 1.0, 20.0) is None):
        return usual
    return known_unit(seen) or seen


class Units:
    def __init__(self, store: "Store") -> None:
        self._store = store

    def all(self) -> dict[str, str]:
        with self._store.read() as connection:
            return {name: unit for name, unit in connection.execute(_ALL)}  # noqa: C416 (rows are not pairs)

    def adopt(self, seen: Mapping[str, str]) -> dict[str, str]:
        """A new quantity keeps the unit that it is first seen in, if that can be right. Returns `all()`."""
        with self._store.write() as connection:
            units = self.all()
            new = {name: _site_unit(name, unit) for name, unit in seen.items() if name not in units}
            insert_rows(connection, quantities, list(new.items()))
        return units | new

    def fix(self, chosen: Mapping[str, str]) -> None:
        """Take up the site's [units], which cannot change what is already stored."""
        if not chosen:
            return
        units = self.all()
        if chosen.keys() - units.keys():
            units = self.adopt(chosen)
        for name, unit in chosen.items():
            if units[name] != (known_unit(unit) or unit):
                raise VocsenseError(
                    f"[units] asks for {name} in {unit}, but this store keeps it in {units[name]}, "
                    "and that cannot change."
                )

    def conversion(
        self, quantity: Quantity, units: Mapping[str, str] | None = None
    ) -> tuple[float, float] | None:
        """`(scale, offset)` to the site's unit, or None if there is no way. `units` spares a query."""
        target = (self.all() if units is None else units).get(quantity.name, quantity.unit)
        return _conversion(quantity.name, quantity.unit, target, quantity.molar_mass, self._store.celsius)
