"""The register of alarms and incidents: all that happens to them goes through here.

One is made for each piece of work, from the incidents that it may touch and the time. It changes them in
place, and gathers the timeline's lines and the messages to send. `alarms.storage` loads and saves one.

Readings, findings, estimates and endings first change alarms and leaks. `settle` then sums each touched
incident up again, and has `incidents` judge what is new in it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from vocsense_core import topics
from vocsense_core.errors import VocsenseError
from vocsense_core.times import DAY_MS, HOUR_MS, MINUTE_MS
from vocsense_core.units import as_gas, like
from vocsense_gateway.alarms.rules import episodes, grouping, incidents, messages
from vocsense_gateway.alarms.rules.episodes import Alarm, Sample
from vocsense_gateway.alarms.rules.incidents import Event, Incident, Surroundings
from vocsense_gateway.alarms.rules.leaks import Leak, Origin
from vocsense_gateway.alarms.rules.messages import Message
from vocsense_gateway.alarms.rules.scope import Scope, is_within
from vocsense_gateway.config.alarms import MQTT_ROUTE, RANK, AlarmSettings, Level

_SAMPLE_WITHIN_MS = 5 * MINUTE_MS  # after that a canister would fill with other air

Findings = Mapping[tuple[str, str], str]  # subject and quantity: a sentence


class Line(NamedTuple):
    """Of an incident's timeline."""

    incident: int
    time_ms: int
    event: str
    who: str
    text: str


class Notice(NamedTuple):
    message: Message
    routes: list[str]
    topic: str = topics.ALARMS
    lifetime_ms: int = DAY_MS


class Register:
    """`known` come with all their alarms, `unraised` have no incident yet, and `numbers` are unused ids."""

    def __init__(
        self,
        settings: AlarmSettings,
        around: Surroundings,
        now_ms: int,
        known: Iterable[Incident],
        unraised: Iterable[Alarm],
        numbers: Iterator[int],
    ) -> None:
        self.incidents = {incident.id: incident for incident in known}
        self.alarms = [*(alarm for one in self.incidents.values() for alarm in one.alarms), *unraised]
        self.lines: list[Line] = []
        self.notices: list[Notice] = []
        self._around, self._settings, self._now_ms, self._numbers = around, settings, now_ms, numbers
        self._episodes: dict[tuple[str, str, float | None, str], list[Alarm]] = defaultdict(list)
        for alarm in self.alarms:
            self._episodes[alarm.subject, alarm.quantity, alarm.level, alarm.unit].append(alarm)
        self._touched: set[Incident] = set()
        self._heights: dict[Alarm, float] = {}  # the highest new reading of each alarm that has one
        self._raised: list[Alarm] = []  # or found to be gas after all
        self._withdrawals: list[tuple[Incident, str]] = []

    # What boxes and checks tell

    def absorb(self, box: str, level: Level, samples: Iterable[Sample]) -> None:
        """Readings near a level."""
        own = self._episodes[box, level.quantity, level.level, level.unit]
        before = {episode: (bool(episode.text), episode.damp) for episode in own}
        grown = episodes.absorb(own, samples, box, level, self._settings.hold_ms)
        self.alarms += [episode for episode in own if episode not in before]
        for episode, height in grown.items():
            episode.touched_ms = self._now_ms
            if episode.text and before.get(episode) == (True, episode.damp):
                self._heights[episode] = max(height, self._heights.get(episode, 0.0))
            elif episode.text:
                self._raise(episode)

    def confirm(self, alarm: Alarm, level: Level, why: str) -> None:
        """A rise in damp air has turned out to be gas."""
        episodes.confirm(alarm, level, why)
        self._raise(alarm)

    def end(self, alarm: Alarm, *, measured: bool | None = None) -> None:
        alarm.active, alarm.end_measured = False, measured
        if alarm.incident is not None:
            self._touched.add(self.incidents[alarm.incident])

    def report(self, kind: str, findings: Findings, unknown: Collection[str] = ()) -> None:
        """All that is now true of one kind of condition. The rest ends, but for `unknown` subjects."""
        new = dict(findings)
        for alarm in [alarm for alarm in self.alarms if alarm.active and alarm.kind == kind]:
            text = new.pop((alarm.subject, alarm.quantity), None)
            if text != alarm.text and (text or alarm.subject not in unknown):
                alarm.text, alarm.last_ms, alarm.touched_ms = text or alarm.text, self._now_ms, self._now_ms
                if text is None:
                    self.end(alarm)
        for (subject, quantity), text in sorted(new.items()):
            alarm = Alarm(
                kind=kind, subject=subject, quantity=quantity, start_ms=self._now_ms, last_ms=self._now_ms
            )
            alarm.text, alarm.priority, alarm.damp = text, messages.CONDITIONS[kind][0], False
            self.alarms.append(alarm)
            self._raise(alarm)

    def revise(self, leak: Leak, note: str = "") -> None:
        """A leak's newest estimate, or its withdrawal. Its incident so far must be among the known."""
        incident = None if leak.incident is None else self.incidents[leak.incident]
        stood = incident and any(other.number == leak.number for other in incident.standing_leaks)
        if incident:
            incident.leaks = [other for other in incident.leaks if other.number != leak.number]
            self._touched.add(incident)
        first = incident and all(leak.start_ms < other.start_ms for other in incident.standing_leaks)
        if not (incident and (leak.withdrawn or first or grouping.may_keep(incident, leak))):
            incident = self._place_leak(leak)
            incident.cover = replace(incident.cover, leak=None)  # that was of an earlier one, which ended
        incident.leaks.append(replace(leak, incident=incident.id))
        self._touched.add(incident)
        if leak.withdrawn:
            self._withdrawals += [(incident, note)] if stood else []
            return
        for other in self.incidents.values():
            for alarm in grouping.misplaced(leak, other) if other is not incident else ():
                other.alarms.remove(alarm)
                incident.alarms.append(alarm)
                alarm.incident = incident.id
                self._touched.add(other)

    def settle(self) -> None:
        for alarm in sorted(self._heights, key=lambda alarm: alarm.start_ms):
            self._place(alarm)
        for incident in sorted(self._touched, key=lambda incident: incident.id):
            if incident.parts:
                self._sum_up(incident)
            else:  # a past one, whose alarms have moved to another
                del self.incidents[incident.id]
        for incident, why in self._withdrawals:  # people hear of it only if nothing is left of the incident
            gone = incident.leak is None and not incident.alarms and incident.closed_ms is None
            self._tell(incident, [Event("updated" if gone else "note", reason=why)])
        for alarm in self._raised:
            if alarm.level and alarm.priority == "high" and self._now_ms - alarm.last_ms < _SAMPLE_WITHIN_MS:
                topic = f"{topics.ALARMS}/sample/{alarm.subject}"
                message = messages.sample(alarm, self._now_ms)
                self.notices.append(Notice(message, [MQTT_ROUTE], topic, _SAMPLE_WITHIN_MS))
        self._touched, self._heights, self._raised, self._withdrawals = set(), {}, [], []

    def pass_time(self) -> None:
        for incident in self.incidents.values():
            if incident.closed_ms is None:
                self._tell(incident, incidents.due(incident, self._around, self._now_ms, self._settings))

    # What operators do. `seen` is the incident's scope as it was shown to them.

    def acknowledge(self, incident: Incident, who: str, note: str, seen: Scope | None = None) -> None:
        if incident.answer == "acknowledged":
            by = incident.acknowledged_by
            raise VocsenseError(f"Incident {incident.id} has been acknowledged by {by}.")
        incident.cover = self._answered(incident, seen)
        if not incident.is_alarming:
            incidents.lapse(incident)
        incident.answer = "acknowledged"
        incident.acknowledged_by, incident.acknowledged_ms = who, self._now_ms
        if incident.told_end and incident.shelved_until_ms is None:
            incident.closed_ms = self._now_ms
        self._tell(incident, [Event("acknowledged")], who, note)
        self._after_answer(incident)

    def shelve(
        self, incident: Incident, who: str, note: str, hours: float, seen: Scope | None = None
    ) -> None:
        if not 0 < hours <= (longest := self._settings.longest_shelf_hours):
            raise VocsenseError(f"An incident can be shelved for up to {longest:g} hours.")
        incident.shelf, incident.cover = self._answered(incident, seen), Scope()
        incident.answer, incident.told_end = "shelved", False
        incident.shelved_until_ms = self._now_ms + round(hours * HOUR_MS)
        self._tell(incident, [Event("shelved")], who, note)
        self._after_answer(incident)

    def unshelve(self, incident: Incident, who: str, note: str) -> None:
        if incident.shelved_until_ms is None:
            raise VocsenseError(f"Incident {incident.id} is not shelved.")
        first, *rest = incidents.unshelve(incident, self._around, self._now_ms)
        self._tell(incident, [first], who, note)
        self._tell(incident, rest)

    def annotate(self, incident: Incident, who: str, note: str) -> None:
        self._tell(incident, [Event("note")], who, note)

    def _answered(self, incident: Incident, seen: Scope | None) -> Scope:
        """What an answer covers. Rises far from all that was seen leave, to become another incident."""
        if seen is None:  # nobody is taken to have seen a box that joined a moment ago
            since_ms = max(incident.opened_ms, self._now_ms - incidents.SPREAD_MS)
            boxes = {alarm.member for alarm in incident.alarms if alarm.raised_ms <= since_ms}
        else:
            boxes = set(seen.boxes)
        boxes &= {alarm.member for alarm in incident.alarms}
        far = {a.member for a in incident.alarms if boxes and self._is_far(incident, a, boxes)}
        for alarm in [alarm for alarm in incident.alarms if alarm.member in far and incident.counts(alarm)]:
            incident.alarms.remove(alarm)
            alarm.incident, self._heights[alarm] = None, alarm.height
        self._describe(incident)
        now = incident.scope(self._around)
        return now if seen is None else now & seen

    def _after_answer(self, incident: Incident) -> None:
        news = incidents.present(incident, self._around)
        self._tell(incident, incidents.review(incident, news, self._around, self._now_ms))
        self._touched.add(incident)
        self.settle()

    def _is_far(self, incident: Incident, alarm: Alarm, boxes: Collection[str]) -> bool:
        if alarm.kind != "level" or alarm.member in boxes:
            return False
        points = self._around.points
        return not (is_within(alarm.subject, boxes, points) or grouping.is_in_plume(incident, alarm, points))

    def _raise(self, alarm: Alarm) -> None:
        alarm.raised_ms = alarm.touched_ms = self._now_ms
        self._heights[alarm] = alarm.height
        self._raised.append(alarm)

    def _place(self, alarm: Alarm) -> None:
        past = alarm.kind == "level" and self._is_past(alarm)
        if alarm.incident is not None:
            self._touched.add(incident := self.incidents[alarm.incident])
            if past or not incident.past:
                return
            incident.alarms.remove(alarm)  # it has turned out to go on until lately
        quantity = alarm.quantity if alarm.kind == "level" else ""
        alike = self._alike(alarm.kind, quantity, past)
        found = grouping.fitting(alarm, alike, self._around.points, self._settings, self._now_ms)
        incident = found[0] if found else self._open(alarm, alarm.kind, quantity, alarm.unit, past)
        if incident.kind == "leak" and not incident.alarms:
            incident.unit = alarm.unit
        moving = [alarm]
        for other in found[1:] if past else ():  # it shows that they were one leak
            moving, other.alarms = moving + other.alarms, []
            self._touched.add(other)
        for one in moving:
            one.incident, incident.start_ms = incident.id, min(incident.start_ms, one.start_ms)
        incident.alarms += moving
        self._touched.add(incident)

    def _place_leak(self, leak: Leak) -> Incident:
        past = not leak.active and self._is_past(leak)
        found = grouping.for_leak(leak, self._alike("level", leak.quantity, past))
        return found or self._open(leak, "leak", leak.quantity, as_gas(leak.unit, leak.gas), past)

    def _is_past(self, part: Alarm | Leak) -> bool:
        return self._now_ms - part.last_ms > self._settings.late_hours * HOUR_MS

    def _alike(self, kind: str, quantity: str, past: bool) -> Iterator[Incident]:
        """An incident is of the kind "leak" only until it has a level alarm."""
        kinds = ("level", "leak") if kind == "level" else (kind,)
        for one in self.incidents.values():
            if one.kind in kinds and (one.quantity, one.past) == (quantity, past) and one.parts:
                yield one

    def _open(self, first: Alarm | Leak, kind: str, quantity: str, unit: str, past: bool) -> Incident:
        incident = Incident(
            id=next(self._numbers),
            kind=kind,
            quantity=quantity,
            unit=unit,
            past=past,
            start_ms=first.start_ms,
            end_ms=first.last_ms if past else None,
            opened_ms=self._now_ms,
            closed_ms=self._now_ms if past else None,
        )
        self.incidents[incident.id] = incident
        return incident

    def _describe(self, incident: Incident) -> None:
        """Its priority and times, and its title and size from what has that priority."""
        parts, leak = incident.parts, incident.leak
        priorities = [part.priority for part in parts] + ([] if incident.leaks else [incident.priority])
        incident.priority = max(priorities, key=RANK.__getitem__)
        incident.reached_priority = max(incident.reached_priority, incident.priority, key=RANK.__getitem__)
        incident.start_ms = min(part.start_ms for part in parts)
        over = incident.past or not any(part.active for part in parts)
        incident.end_ms = incident.last_ms if over else None
        if incident.alarms:
            self._describe_alarms(incident)
        else:
            incident.kind, incident.peak, incident.level = "leak", None, None
        if incident.leaks and not any(map(incident.counts, incident.alarms)):
            incident.title = messages.leak_title(incident.quantity, leak)
            incident.subjects = len(leak.estimate.boxes) if leak else 0

    def _describe_alarms(self, incident: Incident) -> None:
        alarms = messages.leading_first(incident, self._around.celsius)
        worst = alarms[0]
        leading = [alarm for alarm in alarms if alarm.priority == worst.priority]
        celsius = self._around.celsius
        peaks = [incident.in_unit(alarm, alarm.peak, celsius) for alarm in leading if alarm.peak is not None]
        incident.subjects, incident.peak = len({alarm.subject for alarm in leading}), max(peaks, default=None)
        incident.title = messages.title(worst, incident.subjects)
        incident.level = worst.level if like(incident.unit, worst.unit) == worst.unit else incident.level
        incident.kind = worst.kind

    def _sum_up(self, incident: Incident) -> None:
        new, priority, now_ms = not incident.title, incident.priority, self._now_ms
        self._describe(incident)
        if incident.past:
            self._tell(incident, [Event("recorded")] if new else [])
            return
        raised = {alarm for alarm in self._raised if alarm.incident == incident.id and incident.counts(alarm)}
        if incidents.follows_clean_air(incident, raised, now_ms):
            incidents.lapse(incident)
        heights = ((alarm, self._heights[alarm]) for alarm in incident.alarms if alarm in self._heights)
        news = incident.marks(heights, self._around.celsius)
        if new or RANK[incident.priority] > RANK[priority]:
            event = Event("opened", True) if new else Event("promoted", True, True)
            events = [incidents.page(incident, event, incident.scope(self._around) | news, now_ms)]
        else:
            events = incidents.review(incident, news, self._around, now_ms)
            events = events or incidents.review_leak(incident, self._around, now_ms)
        if (incident.cleared_ms is None) != (incident.end_ms is None):
            incident.cleared_ms = None if incident.end_ms is None else now_ms
            unseen = "When the gas ended was not measured." * (incident.end_measured is False)
            events.append(Event("returned") if incident.end_ms is None else Event("cleared", reason=unseen))
        elif any(event.page for event in events) and incident.cleared_ms is not None:
            incident.cleared_ms = now_ms
        self._tell(incident, events)

    def _tell(self, incident: Incident, events: Iterable[Event], who: str = "", note: str = "") -> None:
        for event in events:
            text, leak = note or event.reason, incident.leak
            if leak and (event.page or event.name == "updated"):
                incident.told_origin = Origin.of(leak).after(incident.told_origin)
                incident.updated_ms = self._now_ms
                text = f"{text} {leak.sentence(self._around.zone, self._now_ms)}".strip()
            self.lines.append(Line(incident.id, self._now_ms, event.name, who, text))
            if routes := incidents.audience(incident, event, self._settings):
                message = messages.about(incident, event, self._now_ms, self._around, who, note)
                self.notices.append(Notice(message, routes))
