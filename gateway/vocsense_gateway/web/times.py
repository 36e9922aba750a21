"""Times as the API takes them."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import Query
from pydantic import AfterValidator, AwareDatetime

from vocsense_core.errors import VocsenseError
from vocsense_core.times import DAY_MS, END_MS


def _plausible(time: datetime) -> datetime:
    if not 1970 <= time.year < 2200:
        raise ValueError("the year must be from 1970 to 2199")
    return time.astimezone(UTC)


_Time = Annotated[AwareDatetime, AfterValidator(_plausible)]
Time = Annotated[_Time | None, Query(description="ISO 8601 with an offset, or Unix seconds.")]


def ms(time: datetime | None) -> int | None:
    return None if time is None else round(time.timestamp() * 1000)


def period(
    start: datetime | None, end: datetime | None, now_ms: int, *, usual_ms: int, longest_ms: int = END_MS
) -> tuple[int, int]:
    """The period asked for. Unless given, it ends now and lasts `usual_ms`."""
    start_ms, end_ms = ms(start), ms(end)
    end_ms = now_ms if end_ms is None else end_ms
    start_ms = end_ms - usual_ms if start_ms is None else start_ms
    if start_ms >= end_ms:
        raise VocsenseError("start must be before end.")
    if end_ms - start_ms > longest_ms:
        raise VocsenseError(
            f"That period is too long: ask for at most {longest_ms / DAY_MS:g} days at a time."
        )
    return start_ms, end_ms
