"""Alarms from the boxes' health, and from levels and routes that cannot work as they are set up."""

from collections import defaultdict

from sqlalchemy import select

from vocsense_core.errors import VocsenseError
from vocsense_core.times import MINUTE_MS
from vocsense_gateway.alarms import conditions
from vocsense_gateway.health.status import RETURN_MS, BoxStatus, assess
from vocsense_gateway.site import Site
from vocsense_gateway.store import tables
from vocsense_gateway.store.store import Store

_UNDELIVERED_MS = 10 * MINUTE_MS


class HealthAlarms:
    def __init__(self, site: Site, store: Store) -> None:
        self._site, self._store, self._settings = site, store, site.settings.alarms
        self._started_ms = store.now_ms()
        self._since_ms: dict[tuple[str, str, str], int] = {}  # of each finding, by kind, box and key

    def check(self, now_ms: int) -> None:
        boxes = [b for b in assess(self._site, self._store, now_ms) if b.service == "box" and b.heard_ms]
        # Boxes need time to come back after the gateway itself was away.
        settled = now_ms - self._started_ms >= min(self._settings.silent_minutes * MINUTE_MS, RETURN_MS)
        found: dict[str, dict[tuple[str, str], str]] = defaultdict(dict)
        # An alarm neither begins nor clears for a box of which nothing new is known.
        stale = {box.name for box in boxes if not box.recent}
        unknown, since_ms = defaultdict[str, set[str]](stale.copy), {}
        for box in boxes:
            for finding in box.findings:
                for key, text in finding.sentences.items() if finding.kind else ():
                    known = finding.kind, box.name, key
                    # A box that sent only old readings must go on being heard for that to last.
                    at_ms = (box.heard_ms or 0) if finding.kind == "silent" else now_ms
                    since_ms[known] = self._since_ms.get(known, at_ms)
                    if at_ms - since_ms[known] >= finding.after_ms and (settled or finding.kind != "silent"):
                        found[finding.kind].setdefault((box.name, key), text)
                    else:
                        unknown[finding.kind].add(box.name)
        self._since_ms = since_ms
        found["setup"] = self._unusable_levels(boxes, settled) if boxes else {}
        found["route"] = self._undelivered(now_ms)
        unknown["setup"] = set() if settled else {level.quantity for level in self._settings.levels}
        unknown["route"] = set()
        for kind in ("silent", "fault", "blind", "overdue", "setup", "route"):
            conditions.report(self._store, self._settings, kind, found[kind], now_ms, unknown[kind])

    def _unusable_levels(self, states: list[BoxStatus], settled: bool) -> dict[tuple[str, str], str]:
        """A misspelt quantity or box would otherwise be a level that silently never alarms."""
        units, misfits = self._store.units.all(), {}
        measured = {s.name: {q.name for q in s.newest.layout.quantities} for s in states if s.newest}
        known = set[str]().union(*measured.values())  # the site's units name imported quantities too
        for level in self._settings.levels:
            key = level.quantity, f"{level.level:g} {level.unit}"
            if level.quantity in known:
                try:
                    level.in_unit(units[level.quantity])
                except VocsenseError as error:
                    misfits[key] = str(error)
                missing = [box for box in level.boxes if level.quantity not in measured.get(box, ())]
                if settled and missing:
                    misfits[key] = f"Its level names {', '.join(missing)}, from which none of it is heard."
            elif settled and known:
                misfits[key] = f"No box measures this quantity; they measure {', '.join(sorted(known))}."
        return misfits

    def _undelivered(self, now_ms: int) -> dict[tuple[str, str], str]:
        sent = tables.deliveries.c
        stuck = sent.due_ms.is_not(None), sent.queued_ms < now_ms - _UNDELIVERED_MS, sent.problem != ""
        with self._store.read() as connection:
            rows = connection.execute(select(sent.route, sent.problem).where(*stuck).order_by(sent.id))
            return {(route, ""): problem for route, problem in rows}
