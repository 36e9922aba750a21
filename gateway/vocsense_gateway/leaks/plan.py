"""A site's equipment and fence, from the files that its settings name."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from vocsense_analysis.leaks.layout import Ring, Spot
from vocsense_analysis.leaks.listings import read_spots, spots_of_outlines
from vocsense_analysis.outlines import collection, feature, read_outlines
from vocsense_core.errors import VocsenseError
from vocsense_gateway.site import Site


@dataclass(frozen=True, slots=True)
class Plan:
    equipment: tuple[Spot, ...] = ()
    fences: tuple[Ring, ...] = ()
    problems: tuple[str, ...] = ()  # a file that cannot be used is left out, as leaks must still be found


def plan_of(site: Site) -> Plan:
    """A table's equipment takes the place of the outlines'. A file is read again when it changes."""
    outlines = _plan_in(site, site.settings.web.outlines, table=False)
    table = _plan_in(site, site.settings.leaks.equipment, table=True)
    return Plan(table.equipment or outlines.equipment, outlines.fences, outlines.problems + table.problems)


def outlines_of(site: Site) -> dict[str, Any]:
    """What maps draw: the outlines, and a table's equipment. `plan_of` tells what is wrong with either."""
    name = site.settings.web.outlines
    features: list[dict[str, Any]] = []
    with suppress(VocsenseError, OSError):
        features = read_outlines(site.folder / name)["features"] if name else []
    drawn = {one["properties"]["name"] for one in features}
    listed = (
        one
        for one in _plan_in(site, site.settings.leaks.equipment, table=True).equipment
        if one.name not in drawn
    )
    return collection(
        features + [feature("Point", [one.longitude, one.latitude], {"name": one.name}) for one in listed]
    )


def _plan_in(site: Site, name: str, *, table: bool) -> Plan:
    if not name:
        return Plan()
    path = site.folder / name
    try:
        status = path.stat()
        return _read(path, table, (status.st_mtime_ns, status.st_size))
    except OSError as error:
        return Plan(problems=(f"{name} cannot be read: {error.strerror}.",))


@lru_cache(maxsize=8)
def _read(path: Path, table: bool, _version: tuple[int, int]) -> Plan:
    try:
        if table:
            return Plan(tuple(read_spots(path, "equipment")))
        equipment, fences = spots_of_outlines(read_outlines(path, all_properties=True))
        return Plan(tuple(equipment), tuple(map(tuple, fences)))
    except VocsenseError as error:
        text = str(error).replace(str(path), path.name)
        return Plan(problems=(text if path.name in text else f"{path.name}: {text}",))
