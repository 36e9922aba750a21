"""Each quantity's unit at this site, with the gas that it is expressed as.

Means are stored in the unit that the quantity first came in, for good. They are converted to the one in
gateway.toml as they are read, so a site can change that at any time. A box's readings keep the box's unit.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from sqlalchemy import select

from vocsense_core.errors import NotFound, VocsenseError
from vocsense_core.flags import Flag
from vocsense_core.gases import UNNAMED, listed_gas, parse_gas
from vocsense_core.records import Layout, Quantity
from vocsense_core.units import (
    QUANTITIES,
    WEATHER_UNITS,
    conversion,
    default_unit,
    known_unit,
    like,
    split_unit,
)
from vocsense_gateway.store.database import Database, fetch_rows, insert_rows
from vocsense_gateway.store.tables import quantities

_ALL = select(quantities).order_by(quantities.c.name)


class Conversion(NamedTuple):
    scale: float
    offset: float
    flags: int = 0  # that the converted values earn


@lru_cache(maxsize=4096)
def _conversion(name: str, source: str, target: str, celsius: float) -> Conversion | None:
    """Where only the gas stands in the way, values keep their own, and are flagged."""
    for unit, flags in ((target, 0), (split_unit(target)[0], int(Flag.OTHER_GAS))):
        try:
            return Conversion(*conversion(name, source, unit, celsius=celsius), flags)
        except VocsenseError:
            continue
    return None


def _adopted(name: str, stored: str | None, seen: str) -> str:
    """The unit to store a quantity in, now that it has been seen in this one."""
    seen = known_unit(seen) or seen
    plain, label = split_unit(seen)
    if stored is None:
        # Weather has our units, and one box's mistake must not fix a gas in millivolts for ever.
        usual = default_unit(name)
        fits = _conversion("voc", plain, usual, 20.0) is not None
        stored = usual if name in WEATHER_UNITS or (name in QUANTITIES and not fits) else plain
    own, gas = parse_gas(split_unit(stored)[1]), parse_gas(label)
    named = gas and (own is None or (own.name == UNNAMED and own.is_same(gas)))
    return like(split_unit(stored)[0], seen) if named and not listed_gas(name) else stored


class Units:
    def __init__(self, db: Database, chosen: Mapping[str, str], celsius: float) -> None:
        self._db, self._celsius = db, celsius
        self._chosen = {name: known_unit(unit) or unit for name, unit in chosen.items()}

    def stored(self) -> dict[str, str]:
        with self._db.read() as connection:
            return dict(fetch_rows(connection, _ALL))

    def all(self) -> dict[str, str]:
        """The units that the site's users see."""
        return {name: like(self._chosen.get(name, unit), unit) for name, unit in self.stored().items()}

    def require(self, name: str) -> str:
        if name not in (units := self.all()):
            raise NotFound(f"This site has no quantity named {name!r}, only: {', '.join(units) or 'none'}.")
        return units[name]

    def adopt(self, seen: Mapping[str, str]) -> dict[str, str]:
        """A new quantity keeps the first unit, and the first gas, that it is seen in. Returns `stored()`."""
        stored = self.stored()
        if all(stored.get(name) == _adopted(name, stored.get(name), unit) for name, unit in seen.items()):
            return stored
        with self._db.write() as connection:
            stored = self.stored()
            rows = {name: _adopted(name, stored.get(name), unit) for name, unit in seen.items()}
            insert_rows(connection, quantities, list(rows.items()), "replace")
        return stored | rows

    def from_stored(self) -> dict[str, tuple[float, float]]:
        """Scale and offset, for each quantity that users see in another unit than it is stored in."""
        stored, shown = (self.stored(), self.all()) if self._chosen else ({}, {})
        return {
            name: conversion(name, stored[name], unit, celsius=self._celsius)
            for name, unit in shown.items()
            if unit != stored[name]
        }

    def conversion(self, layout: Layout, quantity: Quantity, units: Mapping[str, str]) -> Conversion | None:
        """From a box's unit to the one in `units`, or None if there is no way."""
        source = layout.unit_of(quantity)
        return _conversion(quantity.name, source, units.get(quantity.name, source), self._celsius)
