"""A box beside a reference analyser, whose readings are corrected for drift as the reference comes in."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sqlalchemy import Row, delete, select, update

from vocsense_analysis.drift import DriftTracker
from vocsense_core.calibrating import evidence_units, layout_misfit
from vocsense_core.calibrator import Calibrator
from vocsense_core.errors import VocsenseError
from vocsense_core.flags import Use, barred_from
from vocsense_core.readings import Block
from vocsense_core.times import DAY_MS, END_MS, HOUR_MS, HOUR_S, hour_of
from vocsense_gateway.fleet.commands import keep_payload, payload_of
from vocsense_gateway.fleet.recalibration import as_received, overlay, target_of
from vocsense_gateway.store.database import LeaseLost, StoreUnavailable
from vocsense_gateway.store.store import Store
from vocsense_gateway.store.tables import followers

_REFERENCE_MS = 30 * DAY_MS  # how late a reference hour may be imported and still count
_BESIDE_M = 250  # allows for a station whose coordinates are published to three decimals


def follow(store: Store, box: str, reference: str, model: bytes, start_ms: int, who: str) -> None:
    card = Calibrator(model, "The model").card
    store.boxes.require(box)
    store.boxes.require(reference)
    quantity = card.target
    if box == reference:
        raise VocsenseError(f"{box} cannot be its own reference.")
    newest = store.readings.newest().get(box)
    if newest and (misfit := layout_misfit(card, newest.layout)):
        raise VocsenseError(f"{box}: {misfit}")
    if store.means.span(quantity, [reference]) is None:
        raise VocsenseError(f"{reference} has no {quantity}: import some of its hours first.")
    with store.write() as connection:
        row = {"box": box, "quantity": quantity, "reference": reference, "sha256": keep_payload(store, model)}
        store.upsert(connection, followers, [{**row, "done_ms": start_ms, "state": None, "finding": ""}])
        store.audit.add(who, "follow", box, f"{quantity} of {reference}, with model {row['sha256'][:12]}")


def stop_following(store: Store, box: str, quantity: str, who: str) -> None:
    store.boxes.require(box)
    with store.write() as connection:
        row = delete(followers).where(followers.c.box == box, followers.c.quantity == quantity)
        if not connection.execute(row).rowcount:
            raise VocsenseError(f"{box} follows no reference for {quantity}.")
        store.audit.add(who, "stop following", box, quantity)


def correct_followers(store: Store) -> dict[tuple[str, str], str]:
    """Correct each follower's closed hours. Returns what is amiss, by box and quantity."""
    with store.read() as connection:
        rows = connection.execute(select(followers)).all()
    findings = {(row.box, row.quantity): _review(store, row) for row in rows}
    return {key: finding for key, finding in findings.items() if finding}


def _review(store: Store, row: Row[Any]) -> str:
    try:
        finding = _correct(store, row)
    except LeaseLost, StoreUnavailable:
        raise
    except VocsenseError as error:  # one follower's trouble must not hold up the others
        return f"{row.box} is not corrected against {row.reference}. {error}"
    if not _beside(store, row, np.array([store.now_ms()]))[0]:
        return (
            f"{row.box} is no longer beside {row.reference}, so its drift is not followed: "
            "`vocsense gateway move` records where each stands, and `follow --stop` ends this."
        )
    return finding


def _beside(store: Store, row: Row[Any], hours_ms: NDArray[np.int64]) -> NDArray[np.bool_]:
    """For each hour, whether the box and its reference shared their air throughout it."""
    own, other = (store.places.history([name]) for name in (row.box, row.reference))
    beside = np.ones(len(hours_ms), bool)
    for since_ms, until_ms in pairwise([*sorted({place.since_ms for place in own + other}), END_MS]):
        box, reference = (
            next((p for p in known if p.since_ms <= since_ms < p.until_ms), None) for known in (own, other)
        )
        here, there = box and box.point, reference and reference.point
        # With no distance to go by, a box is beside it while away, or until it first moves.
        moved = box and box != own[0] and not box.away
        if math.dist(here, there) > _BESIDE_M if here and there else moved:
            beside &= (hours_ms + HOUR_MS <= since_ms) | (hours_ms >= until_ms)
    return beside


def _reference(store: Store, row: Row[Any], start_ms: int, end_ms: int) -> pd.Series[float]:
    """The reference's hours that can tell of the box's drift."""
    hours = store.means.hourly(row.quantity, start_ms, end_ms, Use.TRAINING, [row.reference])
    means = hours.reindex(columns=[row.reference])[row.reference].dropna()
    hours_ms = means.index.to_numpy(np.int64)
    marks = store.overlays.marks([row.box], start_ms, end_ms).flags(row.box, row.quantity, hours_ms, HOUR_MS)
    return means[_beside(store, row, hours_ms) & (marks & barred_from(Use.MEANS) == 0)]


def _correct(store: Store, row: Row[Any]) -> str:
    span = store.readings.span(row.box)
    health = store.records.health().get(row.box)
    # The tracker takes each reading once and in order, so it waits for a backlog to come in.
    if span is None or (health is not None and health[0].backlog_hours > 0.25):
        return row.finding
    start_ms, end_ms = max(row.done_ms, span[0]), hour_of(min(span[1], store.now_ms()) - HOUR_MS // 4)
    if end_ms <= start_ms:
        return row.finding
    with store.read() as connection:
        calibrator = Calibrator(payload_of(connection, row.sha256), f"The model that {row.box} follows with")
    reference = _reference(store, row, start_ms - _REFERENCE_MS, end_ms)
    state, finding = row.state, row.finding
    for block in as_received(store, row.box, start_ms, end_ms):
        if misfit := layout_misfit(calibrator.card, block.layout):
            finding = f"{row.box} is not corrected against {row.reference}. {misfit}"
            continue
        target = target_of(block.layout, calibrator)
        to_site, unit = (
            store.units.conversion(block.layout, target, store.units.all()),
            block.layout.unit_of(target),
        )
        if to_site is None or to_site.flags:
            finding = f"{row.box} is not corrected, as {unit} does not convert to the site's unit."
            continue
        scale, offset, _ = to_site
        tracker = DriftTracker(calibrator, evidence_units(block.layout), unit, state)
        tracker.add_reference(
            reference.index.to_numpy() / 1000, (reference.to_numpy() - offset) / scale, HOUR_S
        )
        corrected = overlay(store, row.box, block, calibrator, tracker, f"{calibrator.id}+drift")
        state, finding = tracker.snapshot(), _drift(row, block, corrected, unit)
    with store.write() as connection:
        unchanged = [column == getattr(row, column.name) for column in followers.c if column.name != "state"]
        connection.execute(
            update(followers).where(*unchanged).values(done_ms=end_ms, state=state, finding=finding)
        )
    return finding


def _drift(row: Row[Any], block: Block, corrected: Block, unit: str) -> str:
    """A finding where the correction exceeds the uncertainty of the box, whose live alarms go without it."""
    column = block.column(row.quantity) or 0
    error = block.values[:, column] - corrected.values[:, column]
    counted = np.isfinite(error) & (corrected.flags[:, column] & barred_from(Use.TRAINING) == 0)
    if not counted.any():
        return row.finding
    bias, allowed = error[counted].mean(), block.uncertainties[counted, column].mean()
    if not abs(bias) > allowed:
        return ""
    return (
        f"{row.box} reads {row.quantity} {abs(bias):.3g} {unit} too {'high' if bias > 0 else 'low'} by "
        f"{row.reference}, more than its uncertainty of {allowed:.3g}: train and push a new model."
    )
