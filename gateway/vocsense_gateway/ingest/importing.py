"""History from a table, such as a reference station's, as hourly means beside the boxes' own."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from vocsense_analysis.tables import TableOptions, read_places, read_series, read_stations
from vocsense_analysis.tables.hourly import station_hours, times_ms
from vocsense_core import averaging
from vocsense_core.errors import VocsenseError
from vocsense_core.gases import ISOBUTYLENE
from vocsense_core.spelling import twins
from vocsense_core.times import END_MS, HOUR_MS, iso
from vocsense_core.units import VOC, as_gas, conversion, default_unit, like, split_unit
from vocsense_gateway.store.database import insert_rows, storable
from vocsense_gateway.store.rollups import hour_rows
from vocsense_gateway.store.store import Store
from vocsense_gateway.store.tables import hours

_ROWS_A_COMMIT = 20_000  # a running gateway waits for each
_DERIVED = ("uncertainty", "minimum", "peak", "completeness")


def _refuse_twins(store: Store, names: Iterable[str]) -> None:
    if pair := twins(names, store.boxes.names()):
        raise VocsenseError(f"This site has {pair[0]!r}, and the table has {pair[1]!r}: spell them alike.")


def import_stations(store: Store, stations: pd.DataFrame) -> list[str]:
    """Place the stations. Returns notes for the user."""
    _refuse_twins(store, stations.index)
    with store.write():
        heard, places = store.boxes.heard(), store.places.at(END_MS)
        kept = []
        for name, latitude, longitude in stations[["latitude", "longitude"]].itertuples():
            place = places.get(name)
            if place is None or not (name in heard or place.since_ms):
                store.places.add(storable(name), latitude, longitude)
            elif place.coordinates != (latitude, longitude):
                kept.append(name)
        if "height" in stations:
            store.boxes.set_heights(stations["height"].dropna().to_dict())
    return [f"Left where they are, as `gateway move` moves a box: {', '.join(kept)}."] if kept else []


def import_series(
    store: Store,
    frame: pd.DataFrame,
    units: Mapping[str, str],
    text: pd.DataFrame | None = None,
    progress: Callable[[float], object] = float,
) -> list[str]:
    """`frame` has `time`, `station` and a column for each quantity. Returns notes for the user.

    An hour imported before is replaced, so an import that was interrupted can simply be run again.
    `text` may have an export's flags for the same rows. `progress` is told the share that is done.
    """
    names = [name for name in frame.columns if name not in ("time", "station") and frame[name].notna().any()]
    notes = []
    if derived := [name for name in names if name in {f"{n}_{end}" for n in names for end in _DERIVED}]:
        notes.append(f"Left out, as they describe another column: {', '.join(derived)}.")
        names = [name for name in names if name not in derived]
    if not names:
        raise VocsenseError("The table has no values to import.")
    time_ms = times_ms(frame)
    if time_ms.min() < 0 or time_ms.max() > store.now_ms() + HOUR_MS:
        wrong = "before 1970" if time_ms.min() < 0 else f"in the future, up to {iso(int(time_ms.max()))}"
        raise VocsenseError(f"The table has times {wrong}: check its dates and zone.")
    _refuse_twins(store, map(str, frame["station"].unique()))
    stated = {name: units.get(name) or default_unit(name) for name in names}
    if assumed := [f"{name} in {stated[name]}" for name in names if name not in units]:
        notes.append(f"No unit is stated, so taken as: {', '.join(assumed)}.")
    with store.write():  # a unit that cannot be converted leaves nothing behind
        stored, site_units = store.units.adopt(stated), store.units.all()
        if VOC in stated and stored[VOC] != stated[VOC] and not split_unit(stored[VOC])[1]:
            # Converting takes it as isobutylene, so no box may give the series another gas later.
            store.units.adopt({VOC: as_gas(stored[VOC], ISOBUTYLENE.name)})
            stored, site_units = store.units.stored(), store.units.all()
        given = {name: like(unit, site_units[name]) for name, unit in stated.items()}
        factors = [conversion(name, given[name], stored[name], celsius=store.celsius) for name in names]
    notes += [
        f"No gas is stated, so {name} is taken in {given[name]}."
        for name in names
        if given[name] != stated[name]
    ]
    if converted := [f"{name} to {site_units[name]}" for name in names if site_units[name] != given[name]]:
        notes.append(f"Converted to the site's units: {', '.join(converted)}.")
    scale, offset = np.transpose(factors)
    frame = frame.copy(deep=False)
    frame[names] = frame[names] * scale + offset
    remarks: list[str] = []
    count = frame["station"].nunique()
    for done, (station, spans) in enumerate(station_hours(frame, names, text, remarks.append), 1):
        _store_hours(store, storable(station), names, spans)
        progress(done / count)
    return [*notes, *dict.fromkeys(remarks)]


def _store_hours(store: Store, station: str, names: list[str], spans: averaging.Spans) -> None:
    rows = hour_rows(station, names, [()] * len(names), spans, imported=True)
    store.boxes.add(station)
    for at in range(0, len(rows), _ROWS_A_COMMIT):
        with store.write() as connection:
            insert_rows(connection, hours, rows[at : at + _ROWS_A_COMMIT], "replace")
    store.changes.note(spans.time_ms.tolist())


def _read_stations(path: Path, options: TableOptions) -> tuple[pd.DataFrame, list[str]]:
    """With notes for the user. An agency's `height` may be above the sea, and must not stop an import."""
    try:
        return read_places(path, "station", options, ["height"]), []
    except VocsenseError as error:
        return read_stations(path, options), [f"Heights are left out. {error}"]


def import_files(
    store: Store,
    readings: Path | None,
    stations: Path | None,
    station: str | None,
    options: TableOptions,
    who: str,
    progress: Callable[[float], object] = float,
) -> tuple[list[str], list[str]]:
    """What was imported, and notes for the user. `station` names readings that have no such column."""
    places, notes = _read_stations(stations, options) if stations else (None, [])
    done, names = [], set()
    if readings:
        series = read_series(readings, options)
        frame = series.frame
        if "station" not in frame:
            if not station and places is not None and len(places) == 1:
                station = places.index[0]
            if not station:
                raise VocsenseError(f"{readings} has no station column: name its station with --station.")
            frame = frame.assign(station=station)
        elif station:
            raise VocsenseError(f"{readings} names its own stations: leave out --station.")
        names = set(frame["station"])
        units = series.units
        if series.gas and VOC in frame:
            units = {VOC: as_gas(default_unit(VOC), series.gas)} | units
        notes += series.notes + import_series(store, frame, units, series.text, progress)
        first, last = (f"{time:%Y-%m-%d %H:%M}" for time in frame["time"].agg(["min", "max"]))
        whose = min(names) if len(names) == 1 else f"{len(names)} stations"
        done.append(f"{len(frame):,} rows of {whose} from {readings.name}, {first} to {last} UTC")
    if stations and places is not None:
        notes += import_stations(store, places)
        done.append(f"{len(places)} place{'s' * (len(places) != 1)} from {stations.name}")
    if unplaced := sorted(names - store.places.at(store.now_ms()).keys()):
        notes.append(
            f"These have no place, so stay off the map until --stations gives one: {', '.join(unplaced)}."
        )
    store.audit.add(who, "import", "site", "; ".join(done))
    return done, notes
