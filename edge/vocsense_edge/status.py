"""The daemon's report as text. Plain formatting, since importing rich would double the time on a Pi."""

from vocsense_core.times import to_datetime
from vocsense_core.units import as_gas
from vocsense_edge.control import Report


def day(time_ms: int) -> str:
    return f"{to_datetime(time_ms):%Y-%m-%d}"


def describe(report: Report) -> str:
    health = report.health
    clock = f"{to_datetime(health.time_ms):%Y-%m-%d %H:%M:%S} UTC"
    facts = [
        ("Box", f"{report.box}{' (simulated)' * report.simulated}, vocsense {health.software}"),
        (
            "Clock",
            clock if health.clock_trusted else f"{clock}, NOT SYNCHRONISED: readings are dated once it is",
        ),
        ("Link", f"DOWN: {report.link}" if report.link else "connected"),
        ("Backlog", f"{health.backlog_hours:.2f} h"),
        ("Disk", f"{health.disk_free_bytes / 1e9:.1f} GB free"),
    ]
    if health.certificate_expires_ms:
        facts.append(("Certificate", f"expires {day(health.certificate_expires_ms)}"))
    if health.checks_due_ms:
        facts.append(
            ("Checks due", ", ".join(f"{name} {day(due)}" for name, due in health.checks_due_ms.items()))
        )
    if report.activity:
        facts.append(("Now", report.activity))
    facts += [("FAILING", f"{part}: {why}") for part, why in health.failing.items()]
    age_s = report.reading_age_s
    facts.append(("Reading", "none yet" if age_s is None else f"{age_s:.0f} s ago"))
    lines = [f"{label:<13}{text}" for label, text in facts]
    for value in report.values if age_s is not None else ():
        number = "missing" if value.value is None else f"{value.value:.1f}"
        uncertainty = "" if value.uncertainty is None else f"± {value.uncertainty:.1f}"
        remarks = ", ".join([*value.flags, *([f"model {value.model}"] if value.model else [])])
        unit = as_gas(value.unit, value.gas)
        lines.append(f"  {value.quantity:<15}{number:>9} {uncertainty:<10}{unit:<7}  {remarks}".rstrip())
    return "\n".join(lines)
