"""The store as the rest of the gateway sees it: one object, with a part for each kind of data."""

import copy
import time
from collections.abc import Callable, Mapping
from datetime import UTC, tzinfo
from typing import Self

from sqlalchemy import URL
from sqlalchemy.exc import DBAPIError

from vocsense_core.errors import VocsenseError
from vocsense_core.units import like
from vocsense_gateway.config.store import StoreSettings
from vocsense_gateway.store import schema
from vocsense_gateway.store.audit import Audit
from vocsense_gateway.store.boxes import Boxes
from vocsense_gateway.store.changes import Changes
from vocsense_gateway.store.database import Database, StoreUnavailable, connect
from vocsense_gateway.store.disk import Disk, measure_disk
from vocsense_gateway.store.gas_log import GasLog
from vocsense_gateway.store.means import Means
from vocsense_gateway.store.overlays import Overlays
from vocsense_gateway.store.places import Places
from vocsense_gateway.store.readings import Readings
from vocsense_gateway.store.records import Records
from vocsense_gateway.store.rollups import Rollups
from vocsense_gateway.store.units import Units


class Store(Database):
    def __init__(
        self,
        url: URL,
        clock: Callable[[], float] = time.time,
        *,
        create: bool = False,
        settings: StoreSettings | None = None,
        units: Mapping[str, str] | None = None,
        celsius: float = 20.0,
        zone: tzinfo = UTC,
    ) -> None:
        super().__init__(connect(url), clock)
        self.settings = settings or StoreSettings()
        self.celsius = celsius  # at which ppb and µg/m³ are converted
        self.zone = zone  # in which alarms tell the time
        self._chosen_units = dict(units or {})
        self._attach()
        try:
            schema.prepare(self, create=create)
            self.units.adopt(self._chosen_units)
            self._check_units("[units]")
        except BaseException as error:
            self.close()
            if isinstance(error, DBAPIError):
                raise self.unavailable(error) from error
            raise

    def _attach(self) -> None:
        """Each part is given the parts below it."""
        self.audit, self.boxes, self.changes = Audit(self), Boxes(self), Changes(self)
        self.records, self.units = Records(self), Units(self, self._chosen_units, self.celsius)
        self.places = Places(self, self.boxes, self.changes)
        self.overlays = Overlays(self, self.boxes, self.places, self.units, self.audit, self.changes)
        self.readings = Readings(self, self.overlays)
        gases = GasLog(self, self.audit, self.records, self.units)
        self.rollups = Rollups(
            self, self.readings, self.overlays, self.units, self.records, self.changes, gases
        )
        self.means = Means(self, self.overlays, self.rollups, self.units)

    def _check_units(self, origin: str) -> None:
        try:
            self.units.from_stored()
        except StoreUnavailable:
            raise
        except VocsenseError as error:
            raise VocsenseError(f"{origin} does not fit this site's data: {error}") from error

    def in_units(self, units: Mapping[str, str]) -> Self:
        """The same store, read with these units in place of the site's."""
        other = copy.copy(self)
        other._chosen_units = self._chosen_units | {
            q: like(u, self.units.require(q)) for q, u in units.items()
        }
        other._attach()
        other._check_units("That unit")
        return other

    def fenced(self, term: int) -> Self:
        """The same store, but refusing to write once another gateway has taken the lease."""
        fenced = copy.copy(self)
        fenced.term = term
        fenced._attach()
        return fenced

    def disk(self) -> Disk:
        return measure_disk(self, self.settings)

    def close(self) -> None:
        self.engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
