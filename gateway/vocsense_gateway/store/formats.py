"""The formats of the blobs that hold alarms' work, leaks, source areas, maps and forecasts.

These classes are the stored form, as MessagePack maps, and no other code works with them. Their field names
never change: add a field with a default, or else raise `FORMAT` and migrate. A `Codec` pairs each with the
class that the code uses, field by field in order, so that class and its fields can be renamed freely.

Records keep the wire's format (`vocsense_core.records`), and alarm messages the webhook's. Readings and
minutes have theirs in `packing` and `minutes`.
"""

import dataclasses
import zlib
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from msgspec import Struct, msgpack, structs
from numpy.typing import NDArray

from vocsense_core.formats import check_format

FORMAT = 1
Array = NDArray[Any]  # stored as its dtype, shape and bytes


class _Blob(Struct, kw_only=True):
    format: int = FORMAT  # the first release wrote none


class Level(_Blob):
    """In the alarm queue, which is a list of a box, this, and its samples as arrays."""

    quantity: str
    level: float
    unit: str
    duration_s: float
    clear: float | None
    priority: str
    boxes: tuple[str, ...]


class Scope(_Blob):
    boxes: dict[str, tuple[float, float]]  # a reading and a level
    leak: tuple[float, float] | None = None  # a rate and a peak


class Origin(_Blob):
    side: str
    name: str
    rate: float


# Start, end, whether it was damp, and its multiple of the level, which the first release left off.
SPAN = tuple[Any, ...]
HEIGHT = tuple[int, float]  # a reading's end and value


class Range(Struct):
    best: float
    lower90: float
    upper90: float


class Plume(Struct):
    latitude: float
    longitude: float
    height: float
    rate: float
    turn: float
    spread: float


class LeakPlace(Struct):
    latitude: float
    longitude: float
    radius: float
    outline: list[tuple[float, float]]
    outside: float
    equipment: list[tuple[str, float]]


class Estimate(_Blob):
    leak: int
    issued_s: int
    start_s: int
    seen_s: int
    end_s: int | None
    end_measured: bool
    boxes: list[str]
    peak: float
    bearing: float | None
    place: LeakPlace | None
    rate: Range | None
    mass: Range | None
    plume: Plume | None
    doubt: str
    turns: list[float]


class PolarCell(Struct):
    direction: float
    speed_from: float
    speed_to: float | None
    rows: int
    median: float
    mean: float
    peak: float
    detected: float


class PolarEvent(Struct):
    start_ms: int
    end_ms: int
    peak: float
    wind_direction: float | None


class Polar(Struct, kw_only=True):
    box: str
    quantity: str
    unit: str
    gas: str = ""
    start_ms: int
    end_ms: int
    wind_from: str | None
    sector_width: float
    cells: list[PolarCell]
    calm: float
    strongest: float | None
    detection_limit: float | None
    baseline: float | None
    events: list[PolarEvent]


class SourceArea(Struct):
    latitude: float
    longitude: float
    outline: list[tuple[float, float]]
    radius_m: float
    boxes: list[str]
    explained: float
    at_edge: bool


class Source(_Blob):
    quantity: str
    start_ms: int
    end_ms: int
    computed_ms: int
    area: SourceArea | None
    note: str
    polars: list[Polar]
    revision: int


class GridArea(Struct):
    south: float
    west: float
    north: float
    east: float


class GridSettings(Struct):
    name: str
    boxes: tuple[str, ...]
    area: GridArea | None
    cell_m: float | None
    reach_m: float | None
    method: str


class MapSpec(_Blob):
    quantity: str
    unit: str
    grids: tuple[GridSettings, ...]
    edges: tuple[float, ...]
    edges_source: str
    edges_hours: int


class Projection(Struct):
    latitude: float
    longitude: float


class Grid(Struct):
    projection: Projection
    west_m: float
    south_m: float
    cell_m: float
    columns: int
    rows: int


class Position(Struct):
    box: str
    latitude: float
    longitude: float
    stays: tuple[tuple[int, int], ...]


class Variogram(Struct):
    nugget: float
    range_m: float


class Recipe(Struct):
    method: str
    knee: float
    variogram: Variogram
    spacing_m: float
    reach_m: float
    contrast: float
    error: float | None
    mae: dict[str, float]


class MapLayout(_Blob):
    spots: tuple[Position, ...]
    grid: Grid
    recipe: Recipe
    hours: int


class Surface(Struct):
    value: Array
    error_below: Array
    error_above: Array
    knee: float


class MapCells(_Blob):
    grid: Grid
    method: str
    surface: Surface
    duration: Array
    edges: tuple[float, ...]


class Forecast(Struct):
    origin: int
    stations: tuple[str, ...]
    horizons: tuple[int, ...]
    quantiles: Array
    persistence: Array
    silent_h: Array
    offset: float


class LatestForecast(_Blob):
    forecast: Forecast
    latitudes: Array
    longitudes: Array
    unit: str
    issued_ms: int


class Issued(_Blob):
    """In the unit that the quantity's means are stored in."""

    places: tuple[tuple[str, float, float], ...]
    horizons: tuple[int, ...]
    value: Array
    lower90: Array
    upper90: Array
    last_measured: Array


class Codec[T]:
    """For blobs of the type `stored`. `classes` gives the stored class for each that the code uses."""

    def __init__(self, stored: Any, classes: Mapping[type, type], *, compressed: bool = True) -> None:
        self._to_stored, self._to_used = classes, {form: used for used, form in classes.items()}
        self._compressed = compressed
        self._encoder = msgpack.Encoder(enc_hook=lambda a: (a.dtype.str, a.shape, a.tobytes()))
        self._decoder = msgpack.Decoder(stored, dec_hook=lambda _, a: np.frombuffer(a[2], a[0]).reshape(a[1]))

    def encode(self, value: T) -> bytes:
        data = self._encoder.encode(_translated(value, self._to_stored))
        return zlib.compress(data, 1) if self._compressed else data

    def decode(self, data: bytes) -> T:
        return _translated(
            self._decoder.decode(zlib.decompress(data) if self._compressed else data), self._to_used
        )


def _translated(value: Any, classes: Mapping[type, type]) -> Any:
    kind: Any = type(value)
    if kind in (list, tuple):
        return kind([_translated(item, classes) for item in value])
    if kind not in classes:
        return value.item() if isinstance(value, np.generic) else value
    if isinstance(value, _Blob):
        check_format(value.format, FORMAT, "A record in the store")
    fields = (_translated(getattr(value, name), classes) for name in _field_names(kind))
    return classes[kind](**dict(zip(_field_names(classes[kind]), fields, strict=True)))


@cache
def _field_names(kind: Any) -> tuple[str, ...]:
    fields = structs.fields(kind) if issubclass(kind, Struct) else dataclasses.fields(kind)
    return tuple(field.name for field in fields if field.name != "format")
