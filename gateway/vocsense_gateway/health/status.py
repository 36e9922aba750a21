"""How each box stands: the one judgement behind alarms, the Fleet page, metrics and exports.

`assess` reads what the store last had from each box, and gives findings. A finding with a `kind` is also
an alarm of that kind, once it has lasted for `after_ms`; the others are only shown.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import Literal

from vocsense_core.flags import TABLE, Flag, flag_names
from vocsense_core.readings import Block
from vocsense_core.records import Health
from vocsense_core.times import DAY_MS, HOUR_MS, MINUTE_MS, to_datetime
from vocsense_gateway.site import Site
from vocsense_gateway.store.places import Placement
from vocsense_gateway.store.store import Store

Severity = Literal["alarm", "warning"]  # an alarm needs a visit; a warning can wait

RETURN_MS = 10 * MINUTE_MS  # for a box to send current readings once it can be heard again
_FAULT_MS = 2 * MINUTE_MS  # one failed read of a bus wakes nobody
_CURRENT_MS, _CURRENT_PERIODS = 2 * MINUTE_MS, 3
_OLD_REPORT_MS = 2 * HOUR_MS
_CHECK_NOTICE_MS = 7 * DAY_MS
_BACKLOG_HOURS = 0.25
_CLOCK_AHEAD_MS = 30_000
_DISK_LOW_BYTES = 200_000_000
_FLAGS: dict[Flag, tuple[Severity, str]] = {
    Flag.FAULT: ("alarm", "fault"),
    Flag.STUCK: ("alarm", "fault"),
    Flag.POSSIBLY_BLIND: ("alarm", "blind"),
    Flag.OUT_OF_RANGE: ("alarm", "fault"),
    Flag.SUSPECT: ("alarm", ""),  # `checks` raises its alarm
    Flag.WARM_UP: ("warning", ""),
    Flag.CALIBRATING: ("warning", ""),
    Flag.MAINTENANCE: ("warning", ""),
    Flag.UNCALIBRATED: ("warning", ""),
    Flag.INVALIDATED: ("warning", ""),
    Flag.MISSING_INPUT: ("warning", ""),
    Flag.CALIBRATION_OVERDUE: ("warning", "overdue"),
}


@dataclass(frozen=True, slots=True)
class Finding:
    severity: Severity
    topic: str
    summary: str
    kind: str = ""
    sentences: Mapping[str, str] = field(default_factory=dict)  # of its alarms, by quantity or device
    after_ms: int = 0


@dataclass(slots=True)
class BoxStatus:
    name: str
    service: Literal["box", "imported", "revoked"]
    place: Placement | None
    heard_ms: int | None  # by the gateway's clock
    newest: Block | None  # one row, with overlays
    current: bool  # that reading still describes the present
    recent: bool  # it is new enough to judge the sensors by
    report: Health | None
    report_ms: int | None  # when that came
    findings: list[Finding] = field(default_factory=list)

    @property
    def clock_ahead_ms(self) -> int:
        """A clock that is behind cannot be told from a report that was late."""
        ahead_ms = self.report.time_ms - self.report_ms if self.report and self.report_ms else 0
        return ahead_ms if ahead_ms > _CLOCK_AHEAD_MS else 0


def assess(site: Site, store: Store, now_ms: int) -> list[BoxStatus]:
    """Every box and station, by name."""
    silent_ms, boxes = site.settings.alarms.silent_minutes * MINUTE_MS, []
    with store.read():
        places, heard, revoked = store.places.at(now_ms), store.boxes.heard(), store.boxes.revoked()
        readings, reports = store.readings.newest(), store.records.health()
        for name in store.boxes.names():
            newest, (report, report_ms) = readings.get(name), reports.get(name, (None, None))
            age_ms = now_ms - int(newest.time_ms[0]) if newest else float("inf")
            current = abs(age_ms) <= _current_for_ms(newest)
            recent = current or age_ms <= silent_ms
            box = BoxStatus(
                name, "box", places.get(name), heard.get(name), newest, current, recent, report, report_ms
            )
            if name in revoked:
                box.service = "revoked"
            elif box.heard_ms is None and store.means.span(None, [name]):
                box.service = "imported"
            else:
                box.findings = list(_findings(site, store, box, now_ms))
            boxes.append(box)
    return boxes


def certificate_finding(site: Site, holder: str, expires_ms: int, now_ms: int) -> Finding | None:
    """It has no `kind`, as the fleet raises one alarm for boxes and other holders alike."""
    if expires_ms - now_ms >= site.settings.fleet.certificate_warning_days * DAY_MS:
        return None
    valid = f"is valid until {to_datetime(expires_ms):%Y-%m-%d}: run `vocsense gateway renew`"
    sentences = {"": f"The certificate of {holder.lstrip('@')} {valid}."}
    if expires_ms < now_ms:
        return Finding("alarm", "certificate", "Certificate expired", sentences=sentences)
    return Finding("warning", "certificate", "Certificate ending", sentences=sentences)


def _current_for_ms(newest: Block | None) -> float:
    return max(_CURRENT_MS, _CURRENT_PERIODS * 1000 * newest.layout.period_s if newest else 0)


def _findings(site: Site, store: Store, box: BoxStatus, now_ms: int) -> Iterator[Finding]:
    link = None if box.current else _link(site, store, box, now_ms)
    if link:
        yield link
    if box.newest and box.recent:
        yield from _sensors(box.newest)
    if box.report and not (link and link.summary == "Silent"):
        yield from _reported(site, box, box.report, now_ms)
    if box.place is None:
        yield Finding("warning", "place", "No place on the map")


def _link(site: Site, store: Store, box: BoxStatus, now_ms: int) -> Finding:
    """Why the box has no current reading."""
    if box.heard_ms is None:
        return Finding("warning", "heard", "Never heard")
    unheard_ms, usual_ms = now_ms - box.heard_ms, _current_for_ms(box.newest)
    if unheard_ms > max(site.settings.alarms.silent_minutes * MINUTE_MS, usual_ms):
        return Finding("alarm", "heard", "Silent", "silent", {"": f"Last heard {site.when(box.heard_ms)}."})
    if box.recent:
        late = unheard_ms > usual_ms
        return Finding("warning", *(("heard", "Late") if late else ("reading", "No current reading")))
    refused = any(now_ms - one.received_ms < HOUR_MS for one in store.records.set_aside(box.name, 1))
    cause = "Its records are set aside: see `vocsense gateway set-aside`." if refused else "Check its clock."
    sentences = {"": f"It is heard, but none of its readings is current. {cause}"}
    return Finding("alarm", "reading", "No current reading", "silent", sentences, RETURN_MS)


def _sensors(newest: Block) -> Iterator[Finding]:
    flags = dict(zip((q.name for q in newest.layout.quantities), newest.flags[0].tolist(), strict=True))
    present = reduce(or_, flags.values())
    for flag, (severity, kind) in _FLAGS.items():
        if not present & flag.value:
            continue
        names = [name for name, mask in flags.items() if mask & flag.value]
        which = "" if len(names) == len(flags) else f": {', '.join(names)}"
        summary = flag_names(flag)[0].replace("_", " ").capitalize() + which
        sentences = {
            name: f"{name}: {TABLE[flag][1]}" for name in names if not flags[name] & Flag.MAINTENANCE
        }
        yield Finding(severity, "reading", summary, kind, sentences, _FAULT_MS if kind == "fault" else 0)


def _reported(site: Site, box: BoxStatus, report: Health, now_ms: int) -> Iterator[Finding]:
    # Old news, such as a backlog's, says nothing of the devices now.
    old = report.clock_trusted and now_ms - report.time_ms > _OLD_REPORT_MS
    for device, cause in () if old else report.failing.items():
        text = f"{device}: {cause}"
        yield Finding("alarm", "failing", text.rstrip("."), "fault", {device[:64]: text}, _FAULT_MS)
    if report.backlog_hours > _BACKLOG_HOURS:
        yield Finding("warning", "backlog", "Backlog")
    if not report.clock_trusted or box.clock_ahead_ms:
        yield Finding("warning", "clock", "Clock ahead" if report.clock_trusted else "Clock not synchronised")
    if report.disk_free_bytes < _DISK_LOW_BYTES:
        yield Finding("warning", "disk", "Disk nearly full")
    due = {name: due_ms for name, due_ms in report.checks_due_ms.items() if due_ms and not old}
    if overdue := {q: f"{q}: its check was due {site.when(ms)}." for q, ms in due.items() if ms < now_ms}:
        yield Finding("warning", "check", "Check overdue", "overdue", overdue)
    elif due and min(due.values()) - now_ms < _CHECK_NOTICE_MS:
        yield Finding("warning", "check", "Check due")
    expires_ms = report.certificate_expires_ms
    if expires_ms and (finding := certificate_finding(site, box.name, expires_ms, now_ms)):
        yield finding
