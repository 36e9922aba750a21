"""Cells to UTC times, from one column, from date and time columns, or from a column for each part."""

import re
import unicodedata
from collections.abc import Callable
from datetime import date
from functools import cache

import numpy as np
import pandas as pd
from dateutil import parser

from vocsense_analysis.tables.names import column_name
from vocsense_analysis.tables.sheet import Sheet
from vocsense_core.times import DAY_S, HOUR_S, parse_zone

_PARTS = ("year", "month", "day", "hour", "minute", "second")
_CLOCK_OF = {"utc": "utc", "gmt": "utc", "local": "local", "lst": "local", "lt": "local"}
_STAMP = re.compile(
    r"(?P<date>\d{1,4}[-/.年]\d\d?[-/.月]\d{1,4}日?|\d{8}|[\w ,./-]*[a-z]{3}[\w ,./-]*?\d)"
    r"(?:[T\s,]+(?P<hour>\d\d?)(?:[:.h]?(?P<minute>[0-5]\d)(?:[:.]?(?P<second>[0-5]\d(?:[.,]\d+)?))?)?"
    r"\s*(?P<half>[ap]\.?m\.?)?\s*(?P<offset>Z|(?:UTC|GMT)?[-+]\d\d?(?::?\d\d)?|UTC|GMT)?)?",
    re.IGNORECASE,
)
_ISO = re.compile(r"(?:19|2[01])\d\d-\d\d-\d\d[T ](?:[01]\d|2[0-3]):\d\d:\d\d(?:Z|[-+]\d\d:\d\d)")
_EPOCH = date(1970, 1, 1).toordinal()
_SPREADSHEET_EPOCH = date(1899, 12, 30).toordinal()

Refuse = Callable[[int, str], Exception]  # from the index of a stamp and the cause


def is_time_column(name: str) -> bool:
    return _role(name)[0] in ("time", "date", *_PARTS)


def names_a_time(names: list[str]) -> bool:
    roles = {_role(name)[0] for name in names}
    return bool(roles & {"time", "date"}) or roles >= set(_PARTS[:3])


def read_times(sheet: Sheet, series: pd.DataFrame) -> tuple[pd.Series, int]:
    """UTC times and the first one's offset in seconds. Rows with equal `series` run forward in time."""
    cells, clock = _stamps(sheet)
    if cells.isna().any():
        raise sheet.refuse("the row has values and no time", cells.isna().idxmax())
    codes, distinct = pd.factorize(cells)
    stamps = distinct.tolist()

    def refuse(index: int, cause: str) -> Exception:
        return sheet.refuse(f"{stamps[index][:40]!r} {cause}", cells.index[np.argmax(codes == index)])

    wall, offsets = _iso(stamps) or _any_format(stamps, sheet.options.day_first, refuse)
    if clock == "utc":
        offsets = np.nan_to_num(offsets)
    elif np.isnan(offsets).any() and sheet.options.zone is None:
        raise refuse(
            int(np.isnan(offsets).argmax()), "has no UTC offset: give --zone, as Europe/Rome or +05:30"
        )
    written = pd.Series(np.round(wall * 1e3).astype("datetime64[ms]")[codes], cells.index).dt.as_unit("ns")
    shift = pd.Series(offsets[codes], cells.index)
    times = (written - pd.to_timedelta(shift, unit="s")).dt.tz_localize("UTC")
    if shift.isna().any():
        times = times.fillna(_localised(sheet, written[shift.isna()], series[shift.isna()]))
    return times, int((written.iloc[0] - times.iloc[0].tz_localize(None)).total_seconds())


def _role(name: str) -> tuple[str, str]:
    """`utc_date_time` gives `("time", "utc")`."""
    words = name.split("_")
    clock = next((_CLOCK_OF[word] for word in words if word in _CLOCK_OF), "")
    return column_name("_".join(word for word in words if word not in _CLOCK_OF)), clock


def _stamps(sheet: Sheet) -> tuple[pd.Series, str]:
    """One text for each row's time, and its clock: from the UTC columns where there is a choice."""
    roles = {_role(name): sheet.cells[name] for name in sheet.cells}
    for clock in ("utc", "", "local"):
        part = {role: cells for (role, its_clock), cells in roles.items() if its_clock == clock}
        if "date" not in part and ("date", "") in roles:
            part["date"] = roles["date", ""]
        if (
            "time" in part
            and not part["time"].dropna().head(1).str.match(r"\d\d?([:.h]\d\d|$)(?!\.\d{4})").any()
        ):
            return part["time"], clock
        if all(name in part for name in _PARTS[:3]):
            part.setdefault("date", part["year"] + "-" + part["month"] + "-" + part["day"])
        if "hour" in part:
            rest = [":" + part[name].str.zfill(2) for name in _PARTS[4:] if name in part]
            part.setdefault("time", sum(rest, part["hour"]))
        if "date" in part and "time" in part:
            # A spreadsheet may write a bare date with a midnight after it.
            return part["date"].str.replace(r"[ T]0?0:00(:00)?$", "", regex=True) + " " + part["time"], clock
        if "time" in part:
            return part["time"], clock
        if "date" in part and (("date", clock) in roles or "day" in part):
            return part["date"], clock
    raise sheet.refuse("it has no time column (see --rename)")


def _iso(stamps: list[str]) -> tuple[np.ndarray, np.ndarray] | None:
    """As `_any_format`, many times faster, where every stamp has the documented form."""
    if not all(map(_ISO.fullmatch, stamps)):
        return None
    try:
        wall = np.array([stamp[:19] for stamp in stamps], "datetime64[s]").astype(np.float64)
    except ValueError:
        return None
    return wall, np.array([_offset(stamp[19:]) for stamp in stamps])


def _any_format(stamps: list[str], day_first: bool | None, refuse: Refuse) -> tuple[np.ndarray, np.ndarray]:
    """Seconds since 1970 on each stamp's own clock, and that clock's offset or NaN."""
    wall, offsets = np.zeros(len(stamps)), np.full(len(stamps), np.nan)
    dates: dict[str, list[int]] = {}
    for index, stamp in enumerate(stamps):
        if re.fullmatch(r"\d{9,10}(\.\d+)?|\d{12,13}", stamp) and not re.fullmatch(r"20\d{8,10}", stamp):
            wall[index], offsets[index] = float(stamp) / (1e3 if float(stamp) > 1e11 else 1), 0
        elif re.fullmatch(r"[3-6]\d{4}([.,]\d+)?", stamp):  # a spreadsheet's count of days
            wall[index] = round((float(stamp.replace(",", ".")) + _SPREADSHEET_EPOCH - _EPOCH) * DAY_S)
        else:
            spaced = re.sub(r"^(20\d{6})(?=\d\d)", r"\1 ", unicodedata.normalize("NFKC", stamp))
            found = _STAMP.fullmatch(spaced)
            if found is None or int(found["hour"] or 0) > (12 if found["half"] else 24):
                raise refuse(index, "is not a date and time")
            hour = int(found["hour"] or 0)
            if found["half"]:
                hour = hour % 12 + 12 * (found["half"][0] in "pP")
            second = float((found["second"] or "0").replace(",", "."))
            wall[index] = HOUR_S * hour + 60 * int(found["minute"] or 0) + second
            offsets[index] = _offset(found["offset"]) if found["offset"] else np.nan
            dates.setdefault(found["date"], []).append(index)
    first_use = {text: indices[0] for text, indices in dates.items()}
    for text, day in _days(first_use, day_first, refuse).items():
        wall[dates[text]] += (day.toordinal() - _EPOCH) * DAY_S
    return wall, offsets


@cache
def _offset(text: str) -> float:
    offset = parse_zone(text).utcoffset(None)
    return offset.total_seconds() if offset else 0.0


def _days(dates: dict[str, int], day_first: bool | None, refuse: Refuse) -> dict[str, date]:
    fields = {text: [int(n) for n in re.findall(r"\d+", text)] for text in dates}
    year_last = {text: fields[text] for text in dates if re.fullmatch(r"\d\d?\D\d\d?\D\d+", text)}
    if year_last:
        example = dates[next(iter(year_last))]
        firsts, seconds, years = map(set, zip(*year_last.values(), strict=True))
        if max(years) < 100 and len(years) > max(len(firsts), len(seconds)):
            raise refuse(example, "may have its year first or last: write the year in full")
        if (max(firsts) > 12) != (max(seconds) > 12):
            day_first = max(firsts) > 12
        elif day_first is None and max(firsts) <= 12 and any(a != b for a, b, _ in year_last.values()):
            raise refuse(example, "may have its day or its month first: give --day-first or --month-first")
        elif day_first is None and max(firsts) > 12:
            raise refuse(example, "is among dates of which some have the day first and some the month")
    days = {}
    for text, index in dates.items():
        try:
            if text in year_last:
                first, second, year = fields[text]
                year += 2000 if year < 70 else 1900 if year < 100 else 0
                day = date(year, second, first) if day_first else date(year, first, second)
            elif text.isdigit() or len(fields[text]) == 2:  # 20240310, or a month by name
                day = parser.parse(text).date()
            else:
                day = date(*fields[text])
        except (ValueError, TypeError, OverflowError) as error:
            raise refuse(index, "is not a date") from error
        if not 1900 <= day.year < 2200:
            raise refuse(index, "is not between the years 1900 and 2200")
        days[text] = day
    return days


def _localised(sheet: Sheet, written: pd.Series, series: pd.DataFrame) -> pd.Series:
    zone = parse_zone(sheet.options.zone or "")
    summer, winter = (
        written.dt.tz_localize(zone, ambiguous=np.full(len(written), dst), nonexistent="NaT").dt.tz_convert(
            "UTC"
        )
        for dst in (True, False)
    )
    advice = f"in {zone}; if the clock ignores summer time, give --zone a fixed offset"
    if summer.isna().any():
        line = summer.isna().idxmax()
        raise sheet.refuse(f"{written[line]} does not exist {advice}", line)
    # The hour that comes twice: the second pass starts where a series steps back.
    twice = written[summer != winter]
    for _, run in twice.groupby([twice.dt.date, *(series.loc[twice.index, name] for name in series)]):
        back = run.diff() < pd.Timedelta(0)
        back = back if back.any() else run.diff() == pd.Timedelta(0)
        if back.sum() != 1:
            raise sheet.refuse(f"{run.iloc[0]} comes twice {advice}", run.index[0])
        later = run.index[back.cummax()]
        summer[later] = winter[later]
    return summer
