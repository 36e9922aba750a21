"""What is said about an incident: its title, and the message that every route carries."""

import uuid
from dataclasses import dataclass, field
from datetime import datetime, tzinfo

from vocsense_core.spelling import amount
from vocsense_gateway.alarms.episodes import Alarm
from vocsense_gateway.config.alarms import Priority

# kind: its priority, and its name in a title
CONDITIONS: dict[str, tuple[Priority, str]] = {
    "forecast": ("medium", "Forecast to pass a level"),
    "aggregation": ("low", "High aggregation"),
    "silent": ("medium", "Silent"),
    "fault": ("medium", "Sensor fault"),
    "blind": ("medium", "Possibly blind"),
    "failed_check": ("medium", "Failed check"),
    "drift": ("low", "Drifting from its neighbours"),
    "missed_events": ("medium", "Missing events that its neighbours see"),
    "reference_drift": ("low", "Drifting from the reference"),
    "overdue": ("low", "Calibration overdue"),
    "certificate": ("medium", "Certificate expiring"),
    "disk": ("medium", "Disk filling"),
    "disk_full": ("high", "Disk full, so no leak can be seen"),
    "setup": ("medium", "A level cannot be applied"),
    "route": ("medium", "Alarms are not getting through"),
}
MOST_NAMED = 20


@dataclass(frozen=True, slots=True, kw_only=True)
class Message:
    format: int = 1
    id: str = field(default_factory=lambda: uuid.uuid4().hex)  # the same in every retry
    event: str
    time: datetime
    site: str = ""
    title: str
    page: bool = False  # someone should answer
    priority: Priority
    incident: int | None = None
    kind: str = ""
    quantity: str = ""
    boxes: list[str] = field(default_factory=list)  # the worst first
    start: datetime | None = None
    end: datetime | None = None
    peak: float | None = None
    level: float | None = None
    unit: str = ""
    gas: str = ""
    details: list[str] = field(default_factory=list)
    who: str = ""
    note: str = ""
    link: str = ""

    def subject(self) -> str:
        label = self.priority.upper() if self.page else self.event.capitalize()
        return " ".join(f"[{self.site}] {label}: {self.title}".split())  # a header is one line

    def body(self, zone: tzinfo) -> str:
        lines = [self.title, "", *self.details, ""]
        for label, time in (("Began", self.start), ("Ended", self.end)):
            lines += [f"{label} {time.astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"] if time else []
        if self.incident:
            lines.append(f"Incident {self.incident} {self.event}" + (f" by {self.who}" if self.who else ""))
        return "\n".join([*lines, *filter(None, [self.note, self.link])]).strip()


def title(worst: Alarm, subjects: int) -> str:
    where = worst.subject + (f" and {subjects - 1} more" if subjects > 1 else "")
    if worst.kind != "level":
        return f"{CONDITIONS[worst.kind][1]}: {where}"
    if worst.level is None:
        return f"{worst.quantity} over the sensor's range at {where}"
    damp = ", in damp air" if worst.damp else ""
    return f"{worst.quantity} above {amount(worst.level)} {worst.unit} at {where}{damp}"


def detail(alarm: Alarm) -> str:
    peak = ""
    if alarm.peak:
        peak = f"{'at least' if alarm.at_least else 'up to'} {amount(alarm.peak)} {alarm.unit}. "
    return f"{alarm.subject}: {peak}{alarm.text}"
