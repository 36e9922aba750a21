"""How each box stands: the one judgement behind alarms, the Fleet page, metrics, reports and exports.

`assess` reads what the store last had from each box, and gives findings: here of its link and of what it
says of itself, and in `watching` of its sensors. `BoxStatus.watch` then says what each box is watching.
"""

from collections.abc import Iterator

from vocsense_core.readings import Block
from vocsense_core.records import Health
from vocsense_core.times import DAY_MS, HOUR_MS, MINUTE_MS, to_datetime
from vocsense_gateway.health import watching
from vocsense_gateway.health.findings import FAULT_MS, BoxStatus, Finding
from vocsense_gateway.site import Site
from vocsense_gateway.store.store import Store

_CURRENT_MS, _CURRENT_PERIODS = 2 * MINUTE_MS, 3
_LAG_MS = 5 * MINUTE_MS  # a box that is heard for this long, with readings this old, is not watching
_BATCHES_MS = 10 * MINUTE_MS  # a metered box still watches between its batches
_OLD_REPORT_MS = 2 * HOUR_MS
_CHECK_NOTICE_MS = 7 * DAY_MS
_BACKLOG_HOURS = 0.25
_DISK_LOW_BYTES = 200_000_000


def assess(site: Site, store: Store, now_ms: int) -> list[BoxStatus]:
    """Every box and station, by name."""
    silent_ms, every = site.settings.alarms.silent_minutes * MINUTE_MS, []
    with store.read():
        places, heard, revoked = store.places.at(now_ms), store.boxes.heard(), store.boxes.revoked()
        readings, reports, names = store.readings.newest(), store.records.health(), store.boxes.names()
        enrolled = store.audit.newest("enroll") if len(heard) < len(names) else {}
        for name in names:
            newest, (report, report_ms) = readings.get(name), reports.get(name, (None, None))
            age_ms = now_ms - int(newest.time_ms[0]) if newest else float("inf")
            current = abs(age_ms) <= _current_for_ms(newest)
            recent = current or age_ms <= silent_ms
            box = BoxStatus(
                name, "box", places.get(name), heard.get(name), newest, current, recent, report, report_ms
            )
            if name in revoked:
                box.service = "revoked"
            elif box.heard_ms is None and name not in enrolled and store.means.span(None, [name]):
                box.service = "imported"
            every.append(box)
        boxes = [box for box in every if box.service == "box"]
        watching.add_watched(site, store, boxes, now_ms)
        for box in boxes:
            if not box.current:
                box.findings.append(_link(site, store, box, enrolled.get(box.name), now_ms))
        watching.add_sensor_findings(store, boxes, now_ms)
        watching.add_station_findings(
            site, store, [box for box in every if box.service == "imported"], now_ms
        )
    for box in boxes:
        if box.report and not (box.findings and box.findings[0].summary == "Silent"):
            box.findings += _reported(site, box, box.report, now_ms)
        if box.place is None:
            box.findings.append(Finding("warning", "place", "No place on the map"))
    return every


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


def _link(site: Site, store: Store, box: BoxStatus, enrolled_ms: int | None, now_ms: int) -> Finding:
    """Why the box has no current reading."""
    usual_ms, stops = _current_for_ms(box.newest), box.watched
    silent_ms = max(site.settings.alarms.silent_minutes * MINUTE_MS, usual_ms)
    if box.heard_ms is None:
        if enrolled_ms is None or now_ms - enrolled_ms <= silent_ms:
            return Finding("warning", "heard", "Never heard", stops=stops)
        sentences = {"": f"It was enrolled {site.when(enrolled_ms)}, and has never been heard."}
        return Finding("alarm", "heard", "Never heard", "silent", sentences, stops=stops)
    if now_ms - box.heard_ms > silent_ms:
        sentences = {"": f"Last heard {site.when(box.heard_ms)}."}
        return Finding("alarm", "heard", "Silent", "silent", sentences, stops=stops)
    if box.newest and box.heard_ms - int(box.newest.time_ms[0]) <= max(usual_ms, _LAG_MS):
        if (unheard_ms := now_ms - box.heard_ms) <= usual_ms:
            return Finding("warning", "reading", "No current reading")
        return Finding("warning", "heard", "Late", stops=stops if unheard_ms > _BATCHES_MS else ())
    refused = any(now_ms - one.received_ms < HOUR_MS for one in store.records.set_aside(box.name, 1))
    cause = "Its records are set aside: see `vocsense gateway set-aside`." if refused else "Check its clock."
    sentences = {"": f"It is heard, but none of its readings is current. {cause}"}
    return Finding("alarm", "reading", "No current reading", "silent", sentences, _LAG_MS, stops)


def _reported(site: Site, box: BoxStatus, report: Health, now_ms: int) -> Iterator[Finding]:
    # Old news, such as a backlog's, says nothing of the devices now.
    old = report.clock_trusted and now_ms - report.time_ms > _OLD_REPORT_MS
    for device, cause in () if old else report.failing.items():
        text = f"{device}: {cause}"
        yield Finding("alarm", "failing", text.rstrip("."), "fault", {device[:64]: text}, FAULT_MS)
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
