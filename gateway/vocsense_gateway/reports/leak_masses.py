"""A period's leaks, with the mass that each let out within it, and the sums by equipment."""

from collections.abc import Collection
from dataclasses import astuple

import numpy as np
import pandas as pd

from vocsense_analysis.leaks.estimate import Estimate
from vocsense_gateway.leaks import queries
from vocsense_gateway.leaks.queries import Leak
from vocsense_gateway.site import Site
from vocsense_gateway.store.store import Store

RATE = ["rate", "rate_lower90", "rate_upper90"]
MASS = ["mass", "mass_lower90", "mass_upper90"]
UNNAMED = "Not identified"
_NAMED = 0.5  # the probability from which a leak's mass is put down to its likeliest equipment
_COLUMNS = [
    *("leak", "incident", "start", "end", "end_measured", "origin", "equipment", "probability"),
    *("latitude", "longitude", "radius", *RATE, *MASS, "quantity", "gas", "boxes", "doubt", "sentence"),
]


def leak_table(
    site: Site, store: Store, start_ms: int, end_ms: int, boxes: Collection[str] = ()
) -> pd.DataFrame:
    """Those that any of `boxes` saw, or all. Rates are in kg/h, and masses in kg within the period."""
    rows = [
        _row(store, leak, _share(leak.estimate, start_ms / 1000, end_ms / 1000))
        for leak in queries.during(store, start_ms, end_ms)
        if not boxes or not set(boxes).isdisjoint(leak.estimate.boxes)
    ]
    numbers = dict.fromkeys(
        ["incident", "probability", "latitude", "longitude", "radius", *RATE, *MASS], float
    )
    table = pd.DataFrame(rows, columns=_COLUMNS).astype(numbers)
    for name in ("start", "end"):
        table[name] = pd.to_datetime(table[name].astype(float), unit="s", utc=True).dt.tz_convert(site.zone)
    return table


def by_equipment(table: pd.DataFrame) -> pd.DataFrame:
    """The site's own leaks, the most mass first. Bounds are added up, as the model's errors are shared."""
    ours = table[table["origin"] == "site"]
    ours = ours.assign(equipment=ours["equipment"].where(ours["probability"] >= _NAMED, UNNAMED))
    groups = ours.groupby(["equipment", "gas"])
    sums = groups[MASS].sum(min_count=1).assign(leaks=groups.size(), weighed=groups["mass"].count())
    return sums.reset_index().sort_values("mass", ascending=False)


def _share(estimate: Estimate, start_s: float, end_s: float) -> float:
    """Of its mass, which is taken to have come at a steady rate."""
    last_s = estimate.end_s or estimate.issued_s
    return max(min(last_s, end_s) - max(estimate.start_s, start_s), 0) / max(last_s - estimate.start_s, 1)


def _row(store: Store, leak: Leak, share: float) -> dict[str, object]:
    estimate, place = leak.estimate, leak.estimate.place
    row: dict[str, object] = {
        "leak": estimate.leak,
        "incident": leak.incident,
        "start": estimate.start_s,
        "origin": "unknown" if place is None else "outside" if estimate.is_outside else "site",
        "quantity": leak.quantity,
        "gas": leak.gas,
        "boxes": " ".join(estimate.boxes),
        "doubt": estimate.doubt,
        "sentence": leak.sentence(store.zone, leak.start_ms),
    }
    if estimate.end_s is not None:
        row |= {"end": estimate.end_s, "end_measured": "yes" if estimate.end_measured else "no"}
    if place:
        row |= {"latitude": round(place.latitude, 6), "longitude": round(place.longitude, 6)}
        row["radius"] = np.ceil(place.radius)
    if estimate.equipment:
        row |= {"equipment": estimate.equipment[0], "probability": round(estimate.equipment[1], 3)}
    for names, found, part in ((RATE, estimate.rate, 1), (MASS, estimate.mass, share)):
        if found:
            row |= {
                name: float(f"{part * value:.4g}") for name, value in zip(names, astuple(found), strict=True)
            }
    return row
