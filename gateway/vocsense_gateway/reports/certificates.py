"""The printable certificate of a technician's routine."""

from datetime import date

import pandas as pd
import plotly.graph_objects as go

from vocsense_analysis.report import COLOURS, Report
from vocsense_core.errors import NotFound
from vocsense_core.gases import ISOBUTYLENE
from vocsense_core.records import Layout, Routine
from vocsense_core.times import HOUR_MS, to_datetime
from vocsense_core.units import VOC, split_unit
from vocsense_gateway.health.checks import by_sensor, distinct
from vocsense_gateway.health.wear import WORN_OUT, Wear, wear_of
from vocsense_gateway.site import Site
from vocsense_gateway.store.records import Stored
from vocsense_gateway.store.store import Store

_TITLES = {
    "zero": "Certificate of zero",
    "span": "Certificate of span",
    "check": "Certificate of check",
    "multipoint": "Certificate of multipoint calibration",
    "capture": "Record of captured windows",
    "replace": "Record of replacement",
    "maintenance": "Record of maintenance",
}
_OUTCOMES = {
    "failed": "Failed. This sensor's data are suspect from its last pass to its next.",
    "refused": "Refused. The earlier calibration stays in force.",
    "aborted": "Not completed. The earlier calibration stays in force.",
}


def routines_of(store: Store, box: str) -> list[Stored[Routine]]:
    return distinct(store.records.find(Routine, store.boxes.require(box)))


def certificate(site: Site, store: Store, box: str, routine_id: str) -> Report:
    """It shows nothing later than the routine, so that it reads the same whenever it is printed."""
    routines = routines_of(store, box)
    stored = next((one for one in routines if one.record.id == routine_id), None)
    if stored is None:
        raise NotFound(f"{box} has sent no routine {routine_id!r}.")
    routine = stored.record
    subject = f"{box}, {routine.quantity}" if routine.quantity else box
    report = Report(_TITLES[routine.kind], f"{subject} · {site.settings.name} · {site.when(stored.time_ms)}")
    near = store.readings.layouts(box, stored.time_ms - HOUR_MS, stored.time_ms + HOUR_MS)
    for warning in _warnings(site, near or store.readings.layouts(box), stored):
        report.warning(warning)
    report.facts(_facts(site, near, stored))
    if routine.points:
        report.heading("Results").table(_points(routine))
        adjusted = "Nothing was adjusted." if routine.kind == "check" or routine.outcome != "passed" else ""
        report.text(f"As found is under the earlier calibration; the limit applies to as left. {adjusted}")
    history = by_sensor(routines[: routines.index(stored) + 1]).get((box, routine.quantity))
    if history and len((worn := wear_of(history)).points) > 1:
        report.heading("Sensitivity over time").text(wear_sentence(site, worn)).figure(
            _wear_figure(site, worn)
        )
    return report.heading("Signed").facts(dict.fromkeys(["Technician", "Approved by"], "_" * 40))


def wear_sentence(site: Site, worn: Wear) -> str:
    text = f"{worn.share_left:.0%} of the first sensitivity is left"
    if worn.per_month is not None:
        text += f", changing by {worn.per_month:+.1%} a month"
    if worn.worn_out_ms is not None:
        text += (
            f"; at that rate it is down to {WORN_OUT:.0%} in {to_datetime(worn.worn_out_ms, site.zone):%B %Y}"
        )
    return f"{text}."


def _warnings(site: Site, layouts: list[Layout], stored: Stored[Routine]) -> list[str]:
    routine, found = stored.record, []
    if any(layout.simulated for layout in layouts):
        found.append("Simulated: no real sensor or gas was used.")
    if routine.outcome in _OUTCOMES:
        found.append(_OUTCOMES[routine.outcome])
    if not routine.clock_trusted:
        found.append("The box's clock was not synchronised, so the times are the gateway's reckoning.")
    try:
        if date.fromisoformat(routine.cylinder_expiry) < to_datetime(stored.time_ms, site.zone).date():
            found.append("The cylinder was past its expiry date.")
    except ValueError:
        pass  # none was given
    return found


def _facts(site: Site, layouts: list[Layout], stored: Stored[Routine]) -> dict[str, object]:
    routine = stored.record
    own = [(one, q) for one in layouts for q in one.quantities if q.name == routine.quantity]
    # Those that the routine left in force, where the box has sent any.
    after = [
        (one, q) for one, q in own if routine.calibration and q.calibration.startswith(routine.calibration)
    ]
    gases = {split_unit(one.unit_of(quantity))[1] for one, quantity in after or own}
    facts = {
        "Outcome": routine.outcome.upper(),
        "Number": routine.id,
        "Sensor serial number": routine.sensor,
        "Technician": routine.technician,
        "Began": site.when(stored.time_ms - (routine.end_ms - routine.start_ms)),
        "Ended": site.when(stored.time_ms),
        "Calibration gas": (ISOBUTYLENE.name if routine.quantity == VOC else routine.quantity)
        * bool(routine.points),
        "The box reports as": " and ".join(sorted(gases)),
        "Cylinder": routine.cylinder,
        "Cylinder expiry": routine.cylinder_expiry,
        "Zero as left (mV)": routine.zero_mv,
        "Sensitivity as measured (mV/ppb)": routine.sensitivity_mv_per_ppb,
        "Calibration in force afterwards": routine.calibration,
        "Next check due": routine.next_due_ms and f"{to_datetime(routine.next_due_ms, site.zone):%Y-%m-%d}",
        "Note": routine.note,
    }
    return {name: value for name, value in facts.items() if value not in (None, "")}


def _points(routine: Routine) -> pd.DataFrame:
    unit = routine.unit
    return pd.DataFrame(
        {
            f"Gas ({unit})": point.applied,
            "Signal (mV)": point.signal_mv,
            f"As found ({unit})": round(point.as_found, 1),
            f"As left ({unit})": round(point.as_left, 1),
            f"Error ({unit})": round(point.as_left - point.applied, 1),
            f"Limit (± {unit})": point.limit,
            "T90 (s)": float("nan") if point.t90_s is None else round(point.t90_s, 1),
            "Result": "pass" if point.passed else "FAIL",
        }
        for point in routine.points
    )


def _wear_figure(site: Site, worn: Wear) -> go.Figure:
    times = [to_datetime(point.time_ms, site.zone) for point in worn.points]
    shares = [100 * point.share for point in worn.points]
    figure = go.Figure(go.Scatter(x=times, y=shares, mode="lines+markers", name=""))
    figure.add_hline(100 * WORN_OUT, line={"color": COLOURS[1], "dash": "dot"}, annotation_text="worn out")
    axis = {"title": "% of first sensitivity", "range": [0, 1.1 * max(shares)]}
    return figure.update_layout(height=220, yaxis=axis, margin={"t": 10, "b": 30})
