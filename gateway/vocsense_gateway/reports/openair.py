"""Exported tables in the layout of R's openair."""

import pandas as pd

from vocsense_core.flags import Use, barred_from, flag_names

_OPENAIR_NAMES = {
    "time": "date",
    "station": "site",
    "wind_speed": "ws",
    "wind_direction": "wd",
    "temperature": "air_temp",
    "humidity": "RH",
}


def for_openair(frame: pd.DataFrame) -> pd.DataFrame:
    """The date is UTC, and has a space: R's `as.POSIXct` drops the time of day that follows a T."""
    bare = frame.rename(columns=lambda header: header.partition(" (")[0]).rename(columns=_OPENAIR_NAMES)
    return bare.assign(date=pd.to_datetime(bare["date"], utc=True).dt.strftime("%Y-%m-%d %H:%M:%S"))


def without_left_out(readings: pd.DataFrame) -> pd.DataFrame:
    """openair knows no flags, and would take span gas for air."""
    barred = "|".join(flag_names(barred_from(Use.MEANS)))
    for column in readings.columns:
        if (flags := readings.get(f"{column.partition(' (')[0]}_flags")) is not None:
            readings[column] = readings[column].mask(flags.fillna("").astype(str).str.contains(barred))
    return readings
