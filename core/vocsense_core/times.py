"""Lengths of time, and times to and from text. A time is UTC since 1970, and a period is [start, end)."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from vocsense_core.errors import VocsenseError

MINUTE_S = 60
HOUR_S = 60 * MINUTE_S
DAY_HOURS = 24
DAY_S = DAY_HOURS * HOUR_S
MINUTE_MS, HOUR_MS, DAY_MS = 1000 * MINUTE_S, 1000 * HOUR_S, 1000 * DAY_S
END_MS = 100_000 * DAY_MS  # in the year 2243: later than any reading, and still a date to pandas


def hour_of(time_ms: int) -> int:
    """The start of the UTC hour that holds the time."""
    return time_ms - time_ms % HOUR_MS


def to_datetime(time_ms: float, zone: tzinfo = UTC) -> datetime:
    """To the whole second."""
    return datetime.fromtimestamp(min(time_ms, END_MS) // 1000, zone)


def iso(time_ms: float) -> str:
    return f"{to_datetime(time_ms):%Y-%m-%dT%H:%M:%SZ}"


def local_text(time_ms: int | None, zone: tzinfo) -> str:
    """For people, with the zone named."""
    if time_ms == END_MS:
        return "further notice"
    return "" if time_ms is None else f"{to_datetime(time_ms, zone):%Y-%m-%d %H:%M %Z}"


def parse_zone(zone: str) -> tzinfo:
    """An IANA name, or a fixed offset such as `+05:30` or `UTC-5`."""
    fixed = re.fullmatch(r"(?:UTC|GMT|Z)?(?:([+-])(\d\d?):?([0-5]\d)?)?", zone.strip(), re.IGNORECASE)
    try:
        if fixed is None:
            return ZoneInfo(zone)
        sign, hours, minutes = fixed.groups(default="0")
        return timezone((-1 if sign == "-" else 1) * timedelta(hours=int(hours), minutes=int(minutes)))
    except (KeyError, ValueError, OSError) as error:
        raise VocsenseError(f"{zone!r} is not a time zone such as Europe/Rome or +05:30.") from error


def parse_time(text: str, zone: tzinfo | None) -> int:
    """Milliseconds, from an ISO 8601 time or date. `zone` serves where the text has no offset."""
    try:
        given = datetime.fromisoformat(text.strip())
        if given.tzinfo is None and zone is None:
            raise VocsenseError(f"{text} has no offset: write it as {given:%Y-%m-%dT%H:%M}Z, or give --zone.")
        local = given.replace(tzinfo=given.tzinfo or zone)
        ambiguous = local.utcoffset() != local.replace(fold=1).utcoffset()
        time_ms = round(local.astimezone(UTC).timestamp() * 1000)
    except (ValueError, OverflowError) as error:
        raise VocsenseError(f"{text!r} is not a time such as 2026-03-01 or 2026-03-01T14:30.") from error
    if ambiguous:
        raise VocsenseError(f"Clocks in {zone} change at {text}: add an offset, as in {local:%FT%R%z}.")
    if not 0 <= time_ms < END_MS:
        raise VocsenseError(f"{text} is outside the years 1970 to 2243.")
    return time_ms


def parse_period(
    start: str | None, end: str | None, zone: tzinfo | None, default_end_ms: int = END_MS
) -> tuple[int, int]:
    """A command's `--from` and `--to`, in milliseconds."""
    start_ms = parse_time(start, zone) if start else 0
    end_ms = parse_time(end, zone) if end else default_end_ms
    if start_ms >= end_ms:
        raise VocsenseError("The period must end after it starts.")
    return start_ms, end_ms
