"""The report of a day, a quarter or any other period, for an auditor."""

import html
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from vocsense_analysis.report import COLOURS, Report
from vocsense_core.errors import VocsenseError
from vocsense_core.flags import flag_names
from vocsense_core.records import Routine
from vocsense_core.spelling import amount
from vocsense_core.times import DAY_MS, HOUR_MS, MINUTE_MS, hour_of, to_datetime
from vocsense_core.units import WEATHER_UNITS, as_gas, like, split_unit
from vocsense_gateway.alarms import queries
from vocsense_gateway.config.alarms import NO_LEVEL
from vocsense_gateway.health.checks import by_sensor, distinct
from vocsense_gateway.health.wear import wear_of
from vocsense_gateway.leaks import fenceline
from vocsense_gateway.reports import completeness
from vocsense_gateway.reports.completeness import NO_REASON, SAMPLED_DAYS, Outage
from vocsense_gateway.reports.leak_cover import cover
from vocsense_gateway.reports.leak_masses import leak_table
from vocsense_gateway.reports.leak_report import add_leaks, leak_facts
from vocsense_gateway.reports.plumes import add_plumes
from vocsense_gateway.site import Site
from vocsense_gateway.store.store import Store

LONGEST_DAYS = 366
MOST_BOXES = 500
_ENDS = {True: "measured", False: "not measured", None: "not recorded"}
_MOST_ROWS = 5000  # of one table
_MOST_POLAR_BOXES = 50
_AT_ONCE = 25  # boxes in memory


def period_report(
    site: Site,
    store: Store,
    start_ms: int,
    end_ms: int,
    boxes: Sequence[str] | None = None,
    progress: Callable[[float], object] = float,
) -> Report:
    """Completeness counts the whole UTC hours that start in the period and have ended."""
    if not 0 < end_ms - start_ms <= LONGEST_DAYS * DAY_MS + HOUR_MS:
        raise VocsenseError(f"A report's period must end after it starts, and within {LONGEST_DAYS} days.")
    names = sorted({store.boxes.require(box) for box in boxes}) if boxes else store.boxes.names()
    if not 0 < len(names) <= MOST_BOXES:
        raise VocsenseError(f"A report covers 1 to {MOST_BOXES} boxes, and this would have {len(names)}.")
    hours = np.arange(hour_of(start_ms - 1) + HOUR_MS, min(end_ms, hour_of(store.now_ms())), HOUR_MS)
    if not len(hours):
        raise VocsenseError("No hour of this period has ended yet.")
    return _Writer(site, store, start_ms, end_ms, names, hours, whole_site=not boxes).write(progress)


class _Writer:
    def __init__(
        self,
        site: Site,
        store: Store,
        start_ms: int,
        end_ms: int,
        boxes: list[str],
        hours: Any,
        whole_site: bool,
    ) -> None:
        self._site, self._store, self._boxes, self._hours = site, store, boxes, hours
        self._period, self._whole_site = (start_ms, end_ms), whole_site
        self._units, self._settings = store.units.all(), site.settings.alarms
        watched = [self._settings.source_quantity, *(level.quantity for level in self._settings.levels)]
        pollutants = [name for name in self._units if name not in WEATHER_UNITS]
        self._watched = [name for name in dict.fromkeys(watched) if name in self._units] or pollutants[:3]
        period = f"{site.when(start_ms)} to {site.when(end_ms)}"
        self._report = Report(f"Monitoring report: {site.settings.name}", period)

    def write(self, progress: Callable[[float], object]) -> Report:
        rows, outages, watched, limits = [], [], [], []
        until_ms = min(self._period[1], self._store.now_ms())
        for at in range(0, len(self._boxes), _AT_ONCE):
            some = self._boxes[at : at + _AT_ONCE]
            means = self._store.means.hours(int(self._hours[0]), int(self._hours[-1]) + HOUR_MS, boxes=some)
            means = completeness.on_site(means)
            of_box = dict(list(means.groupby("box")))
            for box in some:
                covered, gaps = completeness.coverage(
                    self._store, box, of_box.get(box, means[:0]), self._hours
                )
                rows += covered
                outages += gaps
            watched.append(
                means.loc[
                    means["quantity"].isin(self._watched), ["box", "quantity", "time_ms", "mean", "peak"]
                ]
            )
            limits.append(
                completeness.detection_limits(self._store, self._watched, some, self._period[0], until_ms)
            )
            progress((at + len(some)) / len(self._boxes))
        covered_frame, hourly = pd.DataFrame(rows), pd.concat(watched)
        incidents = [
            one for one in queries.incidents_during(self._store, *self._period) if self._ours(one.boxes)
        ]
        alarms = [
            one
            for one in queries.alarms_during(self._store, ["level"], *self._period)
            if self._ours([one.box])
        ]
        chosen = () if self._whole_site else self._boxes
        leaks = leak_table(self._site, self._store, *self._period, chosen)
        leak_cover = cover(self._site, self._store, self._period[0], until_ms, chosen)
        self._summary(covered_frame, outages, incidents, alarms, leak_facts(leaks, leak_cover))
        for quantity in self._watched:
            self._chart(quantity, hourly[hourly["quantity"] == quantity])
        add_leaks(self._report, leaks, leak_cover, self._when)
        self._exceedances(alarms, hourly)
        self._unwatched()
        self._incidents(incidents)
        if self._watched and len(self._boxes) <= _MOST_POLAR_BOXES:
            start_ms = max(self._period[0], until_ms - LONGEST_DAYS * DAY_MS)
            polars = fenceline.polars(
                self._store, self._settings, self._boxes, self._watched[0], start_ms, until_ms
            )
            add_plumes(self._report, polars)
        self._completeness(covered_frame, outages)
        self._limits(pd.concat(limits))
        self._certificates()
        self._changes()
        return self._report

    def _ours(self, boxes: Iterable[str]) -> bool:
        return self._whole_site or not set(boxes).isdisjoint(self._boxes)

    def _when(self, time_ms: int | None) -> str:
        return self._site.when(time_ms).replace(" ", "\u00a0").replace("-", "\u2011", 2)

    def _table(self, rows: Sequence[dict[str, object]], otherwise: str = "None.") -> None:
        if not rows:
            self._report.text(otherwise)
            return
        if len(rows) > _MOST_ROWS:
            self._report.warning(
                f"The first {_MOST_ROWS} of {len(rows)}: take fewer boxes or days for the rest."
            )
        self._report.table(pd.DataFrame(rows[:_MOST_ROWS]))

    def _summary(
        self,
        covered: pd.DataFrame,
        outages: list[Outage],
        incidents: list[queries.Incident],
        alarms: list[queries.Alarm],
        leaks: dict[str, str],
    ) -> None:
        report, store = self._report, self._store
        simulated = [
            b for b in self._boxes if any(one.simulated for one in store.readings.layouts(b, *self._period))
        ]
        if simulated:
            report.warning(f"Simulated data, from {len(simulated)} of these {len(self._boxes)} boxes.")
        if not self._settings.levels:
            report.warning(NO_LEVEL)
        if self._period[1] > store.now_ms():
            report.warning("The period is not over: this covers it so far.")
        waiting = sum(one.state == "unacknowledged" for one in incidents)
        valid = np.floor(1000 * covered["valid"].mean() / len(self._hours)) / 1000
        unexplained = sum(outage.reason == NO_REASON for outage in outages)
        report.facts(
            {
                "Boxes and stations": len(self._boxes),
                **{f"{name} is in": unit for name, unit in self._units.items() if split_unit(unit)[1]},
                "Valid hourly means": f"{valid:.1%} of {len(self._hours)} hours",
                "Gaps": f"{len(outages)}, of which {unexplained} have no reason on record",
                "Exceedances": len(alarms),
                **leaks,
                "Incidents": f"{len(incidents)}, of which {waiting} wait for an acknowledgement",
                "Written": self._site.when(store.now_ms()),
            }
        )

    def _chart(self, quantity: str, means: pd.DataFrame) -> None:
        if means["mean"].isna().all():
            return
        by_hour, unit = means.groupby("time_ms"), self._units[quantity]
        times = [to_datetime(int(hour), self._site.zone) for hour in self._hours]
        lines = [
            ("Highest reading", by_hour["peak"].max(), COLOURS[7]),
            ("Highest box's hourly mean", by_hour["mean"].max(), COLOURS[4]),
            ("Median box's hourly mean", by_hour["mean"].median(), COLOURS[0]),
        ]
        mode = "lines" if len(times) > 72 else "lines+markers"
        figure = go.Figure(
            [
                go.Scatter(
                    x=times,
                    y=line.reindex(self._hours).round(3),
                    name=name,
                    mode=mode,
                    line={"color": colour, "width": 1.5},
                )
                for name, line, colour in lines
                if line.notna().any()
            ]
        )
        for level in self._settings.level_values(quantity, unit, self._store.celsius):
            figure.add_hline(level, line={"color": COLOURS[1], "dash": "dot"}, annotation_text="level")
        axis = {"title": html.escape(f"{quantity} ({unit})"), "rangemode": "tozero"}
        self._report.figure(
            figure.update_layout(height=320, yaxis=axis, legend={"orientation": "h", "y": 1.15})
        )

    def _exceedances(self, alarms: list[queries.Alarm], hourly: pd.DataFrame) -> None:
        self._report.heading("Exceedances")
        for level in self._settings.levels:
            self._report.text(f"Level now set: {level.describe(self._units.get(level.quantity, ''))}.")
        rows: list[dict[str, object]] = [
            {
                "Box": one.box,
                "Level": one.quantity
                + (f" {amount(one.level)} {as_gas(one.unit, one.gas)}" if one.level else ", top of range"),
                "From": self._when(one.start_ms),
                "Minutes": round((one.last_ms - one.start_ms) / MINUTE_MS, 1),
                "End": "going on" if one.active else _ENDS[one.end_measured],
                "Peak": f"{'≥ ' if one.at_least else ''}{amount(one.peak or 0)} {one.unit}",
                "Priority": one.priority,
                "Incident": one.incident,
            }
            for one in alarms
        ]
        self._table(rows, "No reading raised a level alarm.")
        # Imported hours, and hours from before a level was set, have raised no alarm.
        above: list[dict[str, object]] = []
        for quantity in self._watched:
            unit, own = self._units[quantity], hourly[hourly["quantity"] == quantity]
            for value, level in self._settings.levels_in(quantity, unit, self._store.celsius):
                name = f"{quantity} {amount(level.level)} {like(level.unit, unit)}"
                counts = own[own["mean"] > value].groupby("box").size()
                above += [
                    {"Box": b, "Level": name, "Hours above": n}
                    for b, n in counts.items()
                    if level.covers(str(b))
                ]
        if above:
            self._report.text("Hourly means above the levels now set, imported ones included:")
            self._table(above)

    def _unwatched(self) -> None:
        alarms = queries.alarms_during(self._store, ["silent", "fault", "blind", "unwatched"], *self._period)
        self._report.heading("Not watching")
        rows: list[dict[str, object]] = [
            {
                "Box": one.box,
                "Alarm raised": self._when(one.start_ms),
                "Until": "going on" if one.active else self._when(one.last_ms),
                "Reason": one.text,
                "Incident": one.incident,
            }
            for one in alarms
            if self._ours([one.box])
        ]
        self._table(rows, "No box raised an alarm for not watching.")

    def _incidents(self, incidents: list[queries.Incident]) -> None:
        rows: list[dict[str, object]] = []
        for one in incidents[: _MOST_ROWS + 1]:
            steps = [step for step in queries.incident(self._store, one.id).timeline if step.who]
            rows.append(
                {
                    "No.": one.id,
                    "Incident": one.title,
                    "From": self._when(one.start_ms),
                    "State": f"{one.priority}, {one.state}",
                    "Response": " · ".join(
                        f"{self._when(s.time_ms)}, {s.who}, {s.event}: {s.text}" for s in steps
                    ),
                }
            )
        self._report.heading("Incidents")
        self._table(rows)

    def _completeness(self, covered: pd.DataFrame, outages: list[Outage]) -> None:
        self._report.heading("Completeness").text(
            "An hourly mean is valid with 75 % of its readings. Faults, warm-up, calibration gas, "
            "invalidated periods and time away for co-location do not count. "
            "This is the share of hours with a valid mean, in per cent:"
        )
        shares = covered.pivot(index="box", columns="quantity", values="valid") * 100 / len(self._hours)
        shares = shares.rename(columns=lambda name: name.replace("_", " ") or "(no data)").rename_axis("Box")
        self._report.table(np.floor(shares * 10) / 10)  # so that 99.96 is not shown as 100
        self._report.heading("Concentrations")
        self._table(
            [
                {
                    "Box": row.box,
                    "Quantity": f"{row.quantity} ({self._units[row.quantity]})",
                    "Mean": row.mean,
                    "Highest hour": row.highest,
                    "Highest reading": row.peak,
                    "Readings counted (%)": round(100 * row.readings, 1),
                    "Suspect hours": row.suspect,
                }
                for row in covered[covered["quantity"].isin(self._watched)].itertuples()
            ]
        )
        self._report.heading("Gaps")
        self._table(
            [
                {
                    "Box": outage.box,
                    "Quantities": ", ".join(outage.quantities) or "all",
                    "From": self._when(outage.start_ms),
                    "Hours": (outage.end_ms - outage.start_ms) // HOUR_MS,
                    "Reason": outage.reason,
                }
                for outage in outages
            ]
        )

    def _limits(self, limits: pd.DataFrame) -> None:
        self._report.heading("Detection limits").text(
            "Three times the day's median standard deviation of minute means within five minutes, on up to "
            f"{SAMPLED_DAYS} days spread over the period. From hourly means it includes the air's swings."
        )
        self._table(
            [
                {
                    "Box": box,
                    "Quantity": f"{quantity} ({self._units[quantity]})",
                    "From": "hourly means" if hourly else "minute means",
                    "Days": len(days),
                    "Median": days["limit"].median(),
                    "Highest": days["limit"].max(),
                }
                for (box, quantity, hourly), days in limits.groupby(["box", "quantity", "hourly"])
            ],
            "There are too few readings to give one.",
        )

    def _certificates(self) -> None:
        found = self._store.records.find(Routine, end_ms=self._period[1])
        routines = [stored for stored in distinct(found) if self._ours([stored.box])]
        self._report.heading("Certificates")
        self._table(
            [
                {
                    "Number": stored.record.id,
                    "Sensor": f"{stored.box} {stored.record.quantity}",
                    "Routine": stored.record.kind,
                    "Ended": self._when(stored.time_ms),
                    "Outcome": stored.record.outcome,
                    "Technician": stored.record.technician,
                    "Cylinder": stored.record.cylinder,
                }
                for stored in routines
                if stored.time_ms >= self._period[0]
            ],
            "No routine took place.",
        )
        worn = {key: wear_of(history) for key, history in sorted(by_sensor(routines).items())}
        if worn:
            self._report.text("Each sensor at the period's end:")
            self._table(
                [
                    {
                        "Sensor": f"{box} {quantity} {one.sensor}",
                        "Last pass": self._when(one.last_pass_ms),
                        "Next check due": self._when(one.next_due_ms),
                        "Sensitivity left (%)": round(100 * one.share_left, 1) if one.share_left else np.nan,
                        "Change (% a month)": np.nan
                        if one.per_month is None
                        else round(100 * one.per_month, 1),
                    }
                    for (box, quantity), one in worn.items()
                ]
            )

    def _changes(self) -> None:
        self._report.heading("Flag periods")
        self._table(
            [
                {
                    "No.": period.id,
                    "Sensor": f"{period.box} {period.quantity or '(all)'}",
                    "From": self._when(period.start_ms),
                    "To": self._when(period.end_ms),
                    "Flag": " ".join(flag_names(period.flag))
                    + (", since removed" if period.removed_ms else ""),
                    "Reason": f"{period.reason} ({period.who})",
                }
                for period in self._store.overlays.periods(None, *self._period, removed=True)
                if self._ours([period.box])
            ]
        )
        others = set(self._store.boxes.names()) - set(self._boxes)
        self._report.heading("Changes")
        self._table(
            [
                {
                    "Time": self._when(e.time_ms),
                    "Who": e.who,
                    "Action": e.action,
                    "Subject": e.subject,
                    "Detail": e.detail,
                }
                for e in self._store.audit.entries(*self._period)
                if e.subject not in others
            ]
        )
