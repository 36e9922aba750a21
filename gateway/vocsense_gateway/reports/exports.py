"""Tables out of the store, a part at a time, so that memory stays flat. All parts have the same columns."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vocsense_analysis.tables import header, write_table, write_tables
from vocsense_core.errors import VocsenseError
from vocsense_core.flags import Use, barred_from, flag_names
from vocsense_core.readings import Block, unpack
from vocsense_core.records import GAS
from vocsense_core.times import END_MS, HOUR_MS, MINUTE_MS
from vocsense_core.units import VOC, conversion, known_unit, split_unit
from vocsense_gateway.store.audit import Entry
from vocsense_gateway.store.places import Placement
from vocsense_gateway.store.store import Store

Resolution = Literal["hour", "minute", "reading"]
_USUAL_PERIOD_MS = 10_000
_CELLS = 200_000  # means in one part
_WITHHELD = "Means that are not for the map ({}) are left empty: --flags or --box gives them."


@dataclass(frozen=True)
class Selection:
    """Empty means all."""

    boxes: Sequence[str] = ()
    quantities: Sequence[str] = ()
    start_ms: int = 0
    end_ms: int = END_MS

    @property
    def period(self) -> tuple[int, int]:
        return self.start_ms, self.end_ms

    def resolve(self, store: Store) -> tuple[list[str], dict[str, str]]:
        """The boxes, and the quantities with the site's units."""
        boxes = sorted({store.boxes.require(box) for box in self.boxes}) or store.boxes.names()
        return boxes, {name: store.units.require(name) for name in self.quantities} or store.units.all()


def parse_units(pairs: Sequence[str]) -> dict[str, str]:
    """From texts such as `voc=ug/m3 as benzene`."""
    units = {}
    for name, _, text in (pair.partition("=") for pair in pairs):
        if not (unit := known_unit(text)):
            raise VocsenseError(
                f"{f'{name}={text}'!r} is not a quantity and a known unit, such as voc=ug/m3."
            )
        units[name.strip()] = unit
    return units


def most_rows(store: Store, resolution: Resolution, selection: Selection) -> int:
    """How many rows a table could have."""
    boxes, step_ms = selection.resolve(store)[0], HOUR_MS if resolution == "hour" else MINUTE_MS
    steps_ms = [step_ms] * len(boxes)
    if resolution == "reading":
        newest = store.readings.newest()
        steps_ms = [newest[box].layout.period_ms if box in newest else _USUAL_PERIOD_MS for box in boxes]
    return int(sum((selection.end_ms - selection.start_ms) / step for step in steps_ms))


def _header(name: str, unit: str) -> str:
    return header(name, split_unit(unit)[0])


def _gas_column(units: Mapping[str, str]) -> dict[str, str]:
    """The gas has a column of its own, which comes last, so that headers stay as programs know them."""
    gas = split_unit(units.get(VOC, ""))[1]
    return {GAS.format(VOC): gas} if gas else {}


def _times(time_ms: NDArray[np.int64]) -> pd.DatetimeIndex:
    return pd.to_datetime(time_ms, unit="ms", utc=True)


def _flag_texts(flags: NDArray[Any]) -> NDArray[np.object_]:
    masks, which = np.unique(flags, return_inverse=True)
    return np.array([" ".join(flag_names(int(mask))) for mask in masks], object)[which]


def _with_heading(columns: Sequence[str], frames: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """At least one frame, so that an empty table still has its header."""
    empty = True
    for frame in frames:
        empty = False
        yield frame.reindex(columns=columns)
    if empty:
        yield pd.DataFrame(columns=columns)


def means_frames(
    store: Store,
    resolution: Literal["hour", "minute"],
    selection: Selection,
    detail: bool = False,
    remark: Callable[[str], object] = str,
) -> Iterator[pd.DataFrame]:
    """In order of time, then station. A mean is empty where under 75 % of its interval counted.

    A plain table cannot say that a mean is not for the map, as while a box is away, so there it is empty too,
    unless boxes are chosen by name.
    """
    boxes, units = selection.resolve(store)
    fields = {"mean": "{}"}
    if detail:
        extras = ("minimum", "peak", "uncertainty", "completeness", "flags", "left_out", "calibration")
        fields |= {name: f"{{}}_{name}" for name in extras} | {"left_out": "{}_left_out_flags"}
    measured = ("mean", "minimum", "peak", "uncertainty")
    headers = {
        (name, field): _header(form.format(name), unit) if field in measured else form.format(name)
        for name, unit in units.items()
        for field, form in fields.items()
    }
    read, interval_ms = (
        (store.means.hours, HOUR_MS) if resolution == "hour" else (store.means.minutes, MINUTE_MS)
    )
    chosen = boxes if selection.boxes else None
    barred = 0 if detail or chosen else barred_from(Use.MAP)

    def frames() -> Iterator[pd.DataFrame]:
        start_ms, end_ms = selection.period
        step_ms = max(_CELLS * interval_ms // max(len(boxes) * len(units), 1) // HOUR_MS, 1) * HOUR_MS
        while (first_ms := store.means.next_hour(start_ms, chosen)) is not None and first_ms < end_ms:
            long = read(max(first_ms, start_ms), min(first_ms + step_ms, end_ms), list(units), chosen)
            start_ms = first_ms + step_ms
            withheld = (long["flags"] & barred != 0) & long["mean"].notna()
            if withheld.any():
                remark(_WITHHELD.format(", ".join(flag_names(np.bitwise_or.reduce(long["flags"]) & barred))))
            # Readings have single precision, so further digits would be noise.
            long = long.assign(mean=long["mean"].mask(withheld)).astype(dict.fromkeys(measured, np.float32))
            if len(long):
                yield _widened(long, headers).assign(**_gas_column(units))

    return _with_heading(["time", "station", *headers.values(), *_gas_column(units)], frames())


def _widened(long: pd.DataFrame, headers: dict[tuple[str, str], str]) -> pd.DataFrame:
    places, stations = pd.factorize(long["box"], sort=True)
    keys, rows = np.unique(
        long["time_ms"].to_numpy() // MINUTE_MS * len(stations) + places, return_inverse=True
    )
    columns = {"time": _times(keys // len(stations) * MINUTE_MS), "station": stations[keys % len(stations)]}
    of_quantity = long.groupby("quantity").indices
    fields = {field: long[field].to_numpy() for field in {field for _, field in headers}}
    fields |= {field: _flag_texts(fields[field]) for field in ("flags", "left_out") if field in fields}
    for (name, field), title in headers.items():
        values, chosen = fields[field], of_quantity.get(name, [])
        columns[title] = np.full(len(keys), None if values.dtype == object else np.nan, values.dtype)
        columns[title][rows[chosen]] = values[chosen]
    return pd.DataFrame(columns)


def _days(store: Store, box: str, selection: Selection, *, recalibrated: bool) -> Iterator[list[Block]]:
    return store.readings.days(box, *selection.period, recalibrated=recalibrated)


def _in_order(tables: Sequence[dict[str, Any]]) -> pd.DataFrame:
    frame = pd.concat(map(pd.DataFrame, tables), ignore_index=True)
    return frame.sort_values("time", kind="stable", ignore_index=True)


def reading_frames(store: Store, selection: Selection, original: bool = False) -> Iterator[pd.DataFrame]:
    """Every reading, flagged or not, in the site's units, box by box.

    `original` undoes recalibration, and leaves each reading as its box's own gas.
    """
    boxes, units = selection.resolve(store)

    targets = {name: split_unit(unit)[0] for name, unit in units.items()} if original else units

    def titles(name: str) -> list[str]:
        unit = units[name]
        return [
            _header(name, unit),
            _header(f"{name}_uncertainty", unit),
            f"{name}_flags",
            f"{name}_calibration",
        ]

    def table(block: Block) -> dict[str, Any]:
        columns = {"time": _times(block.time_ms), "station": block.layout.box}
        for i, quantity in enumerate(block.layout.quantities):
            if quantity.name in units and (
                factors := store.units.conversion(block.layout, quantity, targets)
            ):
                scale, offset, earned = factors
                if quantity.name == VOC:
                    columns |= _gas_column(
                        {VOC: block.layout.unit_of(quantity)} if original or earned else units
                    )
                numbers = block.values[:, i] * scale + offset, block.uncertainties[:, i] * scale
                cells = [*numbers, _flag_texts(block.flags[:, i] | earned), quantity.calibration]
                columns |= zip(titles(quantity.name), cells, strict=True)
        return columns

    frames = (
        _in_order([table(block) for block in blocks])
        for box in boxes
        for blocks in _days(store, box, selection, recalibrated=not original)
    )
    return _with_heading(
        ["time", "station", *(title for name in units for title in titles(name)), *_gas_column(units)], frames
    )


def evidence_frames(store: Store, selection: Selection) -> Iterator[pd.DataFrame]:
    """One box's raw signals and physical values, as `calibrator train` reads them.

    `flags` are those of the chosen quantities, or of all.
    """
    if len(set(selection.boxes)) != 1:
        raise VocsenseError("Raw signals are exported for one box at a time: name it.")
    (box,), flagged = selection.resolve(store)
    layouts = store.readings.layouts(box, *selection.period)
    units = {
        name: unit for layout in layouts for name, (_, unit) in unpack(layout, [], [], []).evidence().items()
    }
    serials = list(
        dict.fromkeys(f"{q.name}_serial" for layout in layouts for q in layout.quantities if q.sensor)
    )

    def table(block: Block) -> dict[str, Any]:
        quantities = block.layout.quantities
        columns: dict[str, Any] = {"time": _times(block.time_ms)}
        for name, (values, unit) in block.evidence().items():
            if name in units:
                scale, offset = conversion(name, unit, split_unit(units[name])[0], celsius=store.celsius)
                columns[_header(name, units[name])] = values * scale + offset
                columns |= _gas_column({name: unit})
        flags = block.flags[:, [i for i, q in enumerate(quantities) if q.name in flagged]]
        columns["flags"] = _flag_texts(np.bitwise_or.reduce(flags, axis=1))
        return columns | {f"{q.name}_serial": q.sensor for q in quantities}

    frames = (
        _in_order(list(map(table, blocks))) for blocks in _days(store, box, selection, recalibrated=False)
    )
    return _with_heading(
        ["time", *(_header(*pair) for pair in units.items()), "flags", *serials, *_gas_column(units)], frames
    )


def has_simulated(store: Store, selection: Selection) -> bool:
    boxes, newest = selection.resolve(store)[0], store.readings.newest()
    return any(newest[box].layout.simulated for box in boxes if box in newest)


class Stations:
    """Where the boxes stood. A table has one place for a name, so earlier ones are `BOX@1` and on."""

    def __init__(self, store: Store, selection: Selection) -> None:
        boxes, stays = selection.boxes or None, defaultdict[str, list[Placement]](list)
        for place in store.places.history(boxes):
            if not place.away and place.since_ms < selection.end_ms:
                if place.since_ms <= selection.start_ms:
                    stays[place.box].clear()
                stays[place.box].append(place)
        rows = []
        self._moved: dict[str, tuple[pd.DatetimeIndex, NDArray[np.object_]]] = {}
        for box, own in stays.items():
            points = [(place.latitude, place.longitude) for place in own]
            distinct = dict.fromkeys([points[-1], *points])
            names = {point: f"{box}@{i}" if i else box for i, point in enumerate(distinct)}
            rows += [(name, *point) for point, name in names.items()]
            if len(names) > 1:
                moves = _times(np.array([place.since_ms for place in own[1:]]))
                self._moved[box] = moves, np.array([names[point] for point in points], object)
        self.frame = pd.DataFrame(rows, columns=["station", "latitude", "longitude"])

    def remarks(self) -> list[str]:
        return [
            f"{box} has moved: its rows from earlier places are named {box}@1 and on." for box in self._moved
        ]

    def named(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Each row under the name of the place at which it began."""
        if "station" not in frame or not self._moved:
            return frame
        stations = frame["station"].to_numpy(object, copy=True)
        for box, rows in frame.groupby("station").indices.items():
            if box in self._moved:
                moves, names = self._moved[str(box)]
                stations[rows] = names[moves.searchsorted(frame["time"].iloc[rows], side="right")]
        return frame.assign(station=stations)


def write_export(
    store: Store,
    kind: Resolution | Literal["original", "raw"],
    selection: Selection,
    output: Path,
    stations: Path | None = None,
    detail: bool = False,
) -> tuple[int, list[str]]:
    """The number of rows, and notes for the user. `stations` is a second file, for the boxes' places."""
    notes: set[str] = set()
    if kind == "hour" or kind == "minute":
        store.rollups.catch_up()
        frames = means_frames(store, kind, selection, detail, notes.add)
    else:
        frames = (
            evidence_frames(store, selection)
            if kind == "raw"
            else reading_frames(store, selection, kind == "original")
        )
    if has_simulated(store, selection):
        advice = ": give `forecaster train` --simulated with it" if kind in ("hour", "minute") else ""
        notes.add(f"This has simulated boxes{advice}.")
    places = Stations(store, selection) if stations else None
    rows = write_tables(map(places.named, frames) if places else frames, output)
    if places and stations:
        write_table(places.frame, stations)
        notes.update(places.remarks())
    return rows, sorted(notes)


def audit_frame(entries: Sequence[Entry]) -> pd.DataFrame:
    frame = pd.DataFrame(entries, columns=["number", "time", "who", "action", "subject", "detail"])
    return frame.assign(time=_times(frame["time"].to_numpy(np.int64)))
