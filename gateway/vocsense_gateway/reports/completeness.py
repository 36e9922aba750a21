"""How much of a period each box covered, its gaps with their reasons, and its detection limits."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vocsense_analysis.sources import series
from vocsense_analysis.sources.baseline import detection_limit
from vocsense_core.flags import Flag, Use, barred_from, flag_names
from vocsense_core.records import Event, Gap
from vocsense_core.times import DAY_MS, END_MS, HOUR_MS, hour_of
from vocsense_gateway.store.neighbours import wide
from vocsense_gateway.store.overlays import FlagPeriod
from vocsense_gateway.store.records import Stored
from vocsense_gateway.store.store import Store

SAMPLED_DAYS = 7
NO_REASON = "No readings arrived, and no reason is on record"


@dataclass(frozen=True, slots=True)
class Outage:
    box: str
    quantities: tuple[str, ...]  # none means all
    start_ms: int
    end_ms: int
    reason: str


@dataclass(frozen=True, slots=True)
class _Evidence:
    """What might explain one box's gaps."""

    first_ms: int | None
    revoked_ms: int
    periods: list[FlagPeriod]
    losses: list[Stored[Gap]]
    events: list[Stored[Event]]


def on_site(means: pd.DataFrame) -> pd.DataFrame:
    """Hours beside a reference elsewhere say nothing of this site's air, so they count as left out."""
    away = means["flags"] & int(Flag.COLOCATED) != 0
    return means.assign(
        mean=means["mean"].mask(away),
        peak=means["peak"].mask(away),
        completeness=means["completeness"].mask(away, 0.0),
        left_out=means["left_out"].mask(away, int(Flag.COLOCATED)),
    )


def coverage(
    store: Store, box: str, means: pd.DataFrame, hours: NDArray[np.int64]
) -> tuple[list[dict[str, object]], list[Outage]]:
    """From the box's hourly `means`: a row for each quantity, and every run of hours without a valid mean."""
    start_ms, end_ms = int(hours[0]), int(hours[-1]) + HOUR_MS
    span = store.means.span(boxes=[box])
    evidence = _Evidence(
        span[0] if span else None,
        store.boxes.revoked().get(box, END_MS),
        store.overlays.periods(box, start_ms, end_ms),
        store.records.find(Gap, box, start_ms, end_ms),
        store.records.find(Event, box, start_ms, end_ms + HOUR_MS),
    )
    rows: list[dict[str, object]] = []
    runs: dict[tuple[int, int, str], list[str]] = defaultdict(list)
    groups = list(means.groupby("quantity")) or [("", means)]
    for quantity, own in groups:
        at = np.searchsorted(hours, own["time_ms"])
        valid, left_out = np.zeros(len(hours), bool), np.full(len(hours), -1)
        valid[at], left_out[at] = own["mean"].notna(), own["left_out"]
        rows.append(
            {
                "box": box,
                "quantity": quantity,
                "valid": int(valid.sum()),
                "readings": own["completeness"].sum() / len(hours),
                "suspect": int((own["mean"].notna() & (own["flags"] & int(Flag.SUSPECT) != 0)).sum()),
                "mean": own["mean"].mean(),
                "highest": own["mean"].max(),
                "peak": own["peak"].max(),
            }
        )
        # A run ends where its cause changes, so that each line has one reason.
        out_of_service = (hours < (evidence.first_ms or end_ms)) | (hours >= hour_of(evidence.revoked_ms))
        cause = np.where(valid, -2, np.where(out_of_service, -3, np.maximum(left_out, 0)))
        edges = np.r_[0, np.flatnonzero(np.diff(cause)) + 1, len(hours)]
        for first, end in pairwise(edges):
            if not valid[first]:
                period = int(hours[first]), int(hours[end - 1]) + HOUR_MS
                runs[*period, _reason(evidence, quantity, *period, int(cause[first]))].append(quantity)
    outages = [
        Outage(box, () if len(names) == len(groups) else tuple(names), *run)
        for run, names in sorted(runs.items())
    ]
    return rows, outages


def _reason(evidence: _Evidence, quantity: str, start_ms: int, end_ms: int, left_out: int) -> str:
    if evidence.first_ms is None or start_ms < evidence.first_ms:
        return "Not yet in service"
    if start_ms >= hour_of(evidence.revoked_ms):
        return "Revoked"
    if left_out == Flag.COLOCATED:
        return "Away for co-location"
    stated = [
        f"{period.reason} ({period.who})"
        for period in evidence.periods
        if period.quantity in (None, quantity)
        and period.flag & barred_from(Use.MEANS)
        and period.start_ms < end_ms
        and period.end_ms > start_ms
    ]
    stated += [
        f.record.reason for f in evidence.losses if f.record.start_ms < end_ms and f.time_ms > start_ms
    ]
    flags = left_out & barred_from(Use.MEANS) & ~(Flag.INVALIDATED if stated else 0)
    stated += [name.replace("_", " ").capitalize() for name in flag_names(flags)]
    if stated:
        return "; ".join(dict.fromkeys(stated))
    if start_ms == evidence.first_ms:
        return "Came into service"
    told = [f.record.text for f in evidence.events if start_ms <= f.time_ms < end_ms + HOUR_MS]
    return f"No readings arrived; the box reported: {told[-1]}" if told else NO_REASON


def detection_limits(
    store: Store, quantities: Collection[str], boxes: Sequence[str], start_ms: int, end_ms: int
) -> pd.DataFrame:
    """Each box's limit on some days spread over the period, with `hourly` set where it had no minutes."""
    days = np.arange(start_ms, end_ms - min(HOUR_MS, end_ms - start_ms - 1), DAY_MS)
    rows = []
    for day_ms in np.unique(days[np.linspace(0, len(days) - 1, SAMPLED_DAYS).round().astype(int)]).tolist():
        period = day_ms, min(day_ms + DAY_MS, end_ms), quantities, boxes
        minutes, hours = store.means.minutes(*period), store.means.hours(*period)
        for quantity in quantities:
            fine, coarse = (wide(means, quantity, barred_from(Use.MEANS)) for means in (minutes, hours))
            for box in fine.columns.union(coarse.columns):
                own, make = (
                    (fine[box], series.from_minutes) if box in fine else (coarse[box], series.from_hours)
                )
                calm = series.Wind(*np.full((2, len(own)), np.nan))
                limits = detection_limit(make(own.index.to_numpy() // 1000, own.to_numpy(float), calm))
                if len(limits) and np.isfinite(limits[-1]):
                    rows.append((box, quantity, limits[-1], box not in fine))
    return pd.DataFrame(rows, columns=["box", "quantity", "limit", "hourly"])
