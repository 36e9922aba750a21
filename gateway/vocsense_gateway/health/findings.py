"""What is known of a box, and what is found amiss with it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from vocsense_core.readings import Block
from vocsense_core.records import Health
from vocsense_core.times import MINUTE_MS
from vocsense_gateway.store.places import Placement

Severity = Literal["alarm", "warning"]  # an alarm needs a visit; a warning can wait

WATCHING = "watching"
FAULT_MS = 2 * MINUTE_MS  # one failed read of a bus wakes nobody
_CLOCK_AHEAD_MS = 30_000


@dataclass(frozen=True, slots=True)
class Finding:
    """One with a `kind` is also an alarm of that kind, once it has lasted for `after_ms`."""

    severity: Severity
    topic: str
    summary: str
    kind: str = ""
    sentences: Mapping[str, str] = field(default_factory=dict)  # of its alarms, by quantity or device
    after_ms: int = 0
    stops: Collection[str] = ()  # the quantities that the box does not watch because of it

    @property
    def reason(self) -> str:
        return self.summary.partition(":")[0].lower().replace(" ", "_")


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
    watched: list[str] = field(default_factory=list)  # the quantities whose leaks it should page
    findings: list[Finding] = field(default_factory=list)

    @property
    def clock_ahead_ms(self) -> int:
        """A clock that is behind cannot be told from a report that was late."""
        ahead_ms = self.report.time_ms - self.report_ms if self.report and self.report_ms else 0
        return ahead_ms if ahead_ms > _CLOCK_AHEAD_MS else 0

    def watch(self) -> dict[str, str]:
        """For each quantity that it should watch: `WATCHING`, or the reason why it does not."""
        return {q: next((f.reason for f in self.findings if q in f.stops), WATCHING) for q in self.watched}
