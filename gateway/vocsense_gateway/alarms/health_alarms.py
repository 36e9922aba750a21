"""Alarms from the boxes' health, and from levels and routes that cannot work as they are set up."""

from collections import defaultdict
from collections.abc import Callable

from vocsense_core.errors import VocsenseError
from vocsense_core.times import MINUTE_MS
from vocsense_gateway.alarms import conditions
from vocsense_gateway.alarms.delivery.queue import route_faults
from vocsense_gateway.health.findings import FAULT_MS, BoxStatus
from vocsense_gateway.health.status import assess
from vocsense_gateway.site import Site
from vocsense_gateway.store.store import Store

_RETURN_MS = 5 * MINUTE_MS  # for a box to be heard again after the gateway itself was away


class HealthAlarms:
    """`why_unheard` says why the gateway takes no readings at present, which is not the boxes' fault."""

    def __init__(self, site: Site, store: Store, why_unheard: Callable[[], str] = str) -> None:
        self._site, self._store, self._settings, self._why_unheard = (
            site,
            store,
            site.settings.alarms,
            why_unheard,
        )
        self._hearing_ms = store.now_ms()  # since when
        # By kind, box and key: how long a finding has lasted, and when it was last looked for.
        self._lasted: dict[tuple[str, str, str], tuple[int, int]] = {}

    def check(self, now_ms: int) -> None:
        boxes = [box for box in assess(self._site, self._store, now_ms) if box.service != "revoked"]
        self._hearing_ms = now_ms if self._why_unheard() else min(self._hearing_ms, now_ms)
        settled = now_ms - self._hearing_ms >= min(self._settings.silent_minutes * MINUTE_MS, _RETURN_MS)
        found: dict[str, dict[tuple[str, str], str]] = defaultdict(dict)
        # An alarm neither begins nor clears for a box of which nothing new is known.
        stale = {box.name for box in boxes if not box.recent}
        unknown, lasted = defaultdict[str, set[str]](stale.copy), {}
        for box in boxes:
            for finding in box.findings:
                unheard = finding.kind == "silent" and box.service == "box"
                # A box that sent only old readings must go on being heard for that to last.
                at_ms = (box.heard_ms or 0) if unheard else now_ms
                for key, text in finding.sentences.items() if finding.kind else ():
                    for_ms, looked_ms = self._lasted.get((finding.kind, box.name, key), (0, at_ms))
                    for_ms = min(for_ms + max(at_ms - looked_ms, 0), finding.after_ms)
                    lasted[finding.kind, box.name, key] = for_ms, at_ms
                    if for_ms >= finding.after_ms and (settled or not unheard):
                        found[finding.kind].setdefault((box.name, key), text)
                    else:
                        unknown[finding.kind].add(box.name)
        # A good reading takes its time off, so that a sensor that fails most of the time still alarms.
        for (kind, name, key), (for_ms, looked_ms) in self._lasted.items():
            if (kind, name, key) not in lasted and kind != "silent" and for_ms > now_ms - looked_ms:
                lasted[kind, name, key] = for_ms - (now_ms - looked_ms), now_ms
                unknown[kind].add(name)
        self._lasted = lasted
        found["setup"] = self._unusable_levels(boxes, settled) if any(box.heard_ms for box in boxes) else {}
        found["route"] = {
            (fault.route, fault.recipient): f"{fault.recipient} {fault.problem}".strip()
            for fault in route_faults(self._store)
            if now_ms - fault.since_ms >= FAULT_MS
        }
        unknown["setup"] = set() if settled else {level.quantity for level in self._settings.levels}
        unknown["route"] = set()
        for kind in ("silent", "fault", "blind", "unwatched", "overdue", "setup", "route"):
            conditions.report(self._store, self._settings, kind, found[kind], now_ms, unknown[kind])

    def _unusable_levels(self, states: list[BoxStatus], settled: bool) -> dict[tuple[str, str], str]:
        """A misspelt quantity or box would otherwise be a level that silently never alarms."""
        units, misfits = self._store.units.all(), {}
        measured = {s.name: {q.name for q in s.newest.layout.quantities} for s in states if s.newest}
        measured |= {s.name: set(s.watched) for s in states if s.service == "imported"}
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
