"""Every job that the leader runs, in one list. `docs/architecture.md` has them as a table."""

import logging
import threading
from collections.abc import Callable
from functools import partial

from vocsense_core.mqtt import Publish
from vocsense_core.times import HOUR_S, MINUTE_MS, MINUTE_S
from vocsense_gateway.alarms import conditions
from vocsense_gateway.alarms.damp_check import DampCheck
from vocsense_gateway.alarms.delivery import http, notifier, queue, routes
from vocsense_gateway.alarms.delivery.outage import OUTAGE_MS
from vocsense_gateway.alarms.health_alarms import HealthAlarms
from vocsense_gateway.alarms.monitor import LevelMonitor
from vocsense_gateway.alarms.rules.register import Findings
from vocsense_gateway.alarms.stations import StationLevels
from vocsense_gateway.fleet.commands import CommandSender
from vocsense_gateway.fleet.drift_correction import correct_followers
from vocsense_gateway.fleet.membership import expiring
from vocsense_gateway.health.checks import mark_failed_checks
from vocsense_gateway.health.drift import drift_findings
from vocsense_gateway.leaks import sources
from vocsense_gateway.leaks.live import LeakFinder
from vocsense_gateway.runtime.cycle import ForecastCycle
from vocsense_gateway.runtime.rollups import HourWorker
from vocsense_gateway.runtime.scheduler import Job, Scheduler
from vocsense_gateway.site import Site
from vocsense_gateway.store.disk import note_growth
from vocsense_gateway.store.store import Store

_log = logging.getLogger(__name__)
_LIGHT = 0.05  # share of the time, for jobs that read the whole fleet


class Jobs:
    """`flooded` says whether ingest is falling behind, and `why_unheard` why it does not work at all."""

    def __init__(
        self,
        site: Site,
        store: Store,
        publish: Publish,
        scheduler: Scheduler,
        flooded: Callable[[], bool],
        why_unheard: Callable[[], str],
    ) -> None:
        self._site, self._store, self._scheduler, self._why_unheard = site, store, scheduler, why_unheard
        self._settings = settings = site.settings.alarms
        self.monitor, self.cycle, self.disk = (
            LevelMonitor(store, settings),
            ForecastCycle(site, store),
            store.disk(),
        )
        self.delivering = True  # a page would reach someone at once
        self._disk_reported_ms = self._heard_ms = 0
        rollups = store.rollups
        worker = partial(HourWorker, flooded=flooded, stopping=scheduler.stopping, turn=threading.Lock())
        closed, current, old = self.hour_workers = [
            worker(rollups.closed_batches, rollups.roll_up),
            worker(rollups.open_batches, rollups.roll_up),
            worker(
                partial(rollups.retention_batches, store.settings.keep_readings_days), rollups.delete_readings
            ),
        ]
        senders = [*routes.senders(site), routes.mqtt_sender(site, publish)]
        self._recipients = {sender.name: sender.recipients for sender in senders}
        queue.abandon_others(store, self._recipients)
        self._notifiers = [
            Job(f"Route {one.name}", "alarms", partial(self._notify, one), 1, patience_s=2 * MINUTE_S)
            for one in senders
        ]
        # A pause between looks at a busy queue, so that each takes many commits' readings.
        self._levels = Job(
            "Level alarms",
            "alarms",
            self._judge,
            1,
            least_pause_s=0.1,
            patience_s=MINUTE_S,
            stepped=True,
            wake=self.monitor.readings_queued,
        )
        self._leaks = Job("Leaks", "leaks", LeakFinder(site, store).judge, 2, 0.25, stepped=True)
        commands = CommandSender(store, publish)
        self.all = [
            self._levels,
            *self._notifiers,
            Job("Damp rises", "alarms", DampCheck(store, settings).check, 10, 0.25, stepped=True),
            Job("Imported hours", "alarms", StationLevels(store, settings).check, 5, _LIGHT),
            Job("Health alarms", "alarms", HealthAlarms(site, store, why_unheard).check, 5, _LIGHT),
            Job("Outage alarm", "alarms", self._watch_gateway, 2, patience_s=MINUTE_S),
            Job("Failed checks", "health", self._checks, MINUTE_S, _LIGHT, wake=self.monitor.routine_stored),
            Job("Drift from neighbours", "health", self._drift, 6 * HOUR_S),
            self._leaks,
            Job("Source areas", "leaks", partial(sources.refresh, site, store), 20, _LIGHT),
            Job("Maps and forecasts", "forecast", self.cycle.tick, 5, stepped=True),
            Job("Commands", "fleet", lambda _: commands.send_due(), 1, stepped=True),
            Job("Certificates and references", "fleet", self._fleet, 5 * MINUTE_S, stepped=True),
            Job("Closed hours", "means", lambda _: closed.run(), 1),
            Job("Open hours", "means", lambda _: current.run() and None, 20, _LIGHT),
            Job("Retention", "means", lambda _: old.run(), 10 * MINUTE_S),
            # PostgreSQL visits every file to say how large it is.
            Job("Disk", "store", self._watch_disk, 1 if store.file else 20),
        ]
        if settings.heartbeat_url:
            self.all.append(Job("Heartbeat", "heartbeat", self._beat, MINUTE_S * settings.heartbeat_minutes))

    def why_unable_to_page(self) -> str:
        """Why an incident cannot be stored or sent, or nothing while it can."""
        for job in self.all:
            if job.part in ("alarms", "store") and not job.working:
                return f"The gateway's job '{job.name}' does not work. {job.problem}".strip()
        return ""

    def _judge(self, now_ms: int) -> bool:
        more = self.monitor.judge(now_ms)
        for job in self._notifiers:
            job.wake.set()
        return more

    def _notify(self, sender: routes.Sender, _now_ms: int) -> bool:
        return notifier.deliver_next(self._store, sender)

    def _report(self, kind: str, findings: Findings, now_ms: int) -> None:
        conditions.report(self._store, self._settings, kind, findings, now_ms)

    def _checks(self, now_ms: int) -> None:
        self._report("failed_check", mark_failed_checks(self._store), now_ms)

    def _drift(self, now_ms: int) -> None:
        for kind, findings in drift_findings(self._store, self._settings, now_ms).items():
            self._report(kind, findings, now_ms)

    def _fleet(self, now_ms: int) -> None:
        self._report("certificate", expiring(self._site, self._store, now_ms), now_ms)
        self._report("reference_drift", correct_followers(self._store), now_ms)

    def _watch_gateway(self, now_ms: int) -> None:
        failing = {(fault.route, fault.recipient) for fault in queue.route_faults(self._store)}
        first = [route.name for route in self._settings.routes if not route.after_minutes]
        self.delivering = not first or any(
            (r, one) not in failing for r in first for one in self._recipients[r]
        )
        why = "" if self.disk.full else self._why_unheard()
        self._heard_ms = self._heard_ms or now_ms if why else now_ms
        if not why or now_ms - self._heard_ms >= OUTAGE_MS:
            self._report("outage", {("gateway", ""): why} if why else {}, now_ms)

    def _watch_disk(self, now_ms: int) -> None:
        store, was_full = self._store, self.disk.full
        self.disk = disk = store.disk()
        finding = disk.finding(store.settings.warn_days)
        if disk.full != was_full:
            _log.warning(finding or "The store's disk has room again.")
        elif abs(now_ms - self._disk_reported_ms) < MINUTE_MS:
            return
        self._disk_reported_ms = 0  # until it has been stored
        for kind, applies in (("disk_full", disk.full), ("disk", finding and not disk.full)):
            self._report(kind, {("gateway", ""): finding} if applies else {}, now_ms)
        store.records.trim_set_aside()
        note_growth(store, disk)
        self._disk_reported_ms = now_ms

    def _beat(self, _now_ms: int) -> bool:
        """Only while a leak would be heard. Otherwise it looks again each second."""
        judging = self._levels.done and self._leaks.working and self._scheduler.parts()["alarms"]
        working = judging and self.delivering
        if working and not (self.disk.full or self._why_unheard()):
            http.request("GET", self._settings.heartbeat_url)
            return False
        self._scheduler.stopping.wait(1)
        return True
