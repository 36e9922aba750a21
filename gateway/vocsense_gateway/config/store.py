"""The [store] section of gateway.toml."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from vocsense_core.settings import Settings

SQLITE_FILE = "store.db"

TEMPLATE = """\
[store]
# SQLite in this folder, unless this names a PostgreSQL database (14 or later).
# url = "postgresql://vocsense:password@db.example.org/vocsense"

# Readings are kept for ever unless this is set. Minute and hourly means always are.
# keep_readings_days = 400

# warn_days = 14         # raise an incident when the disk will be full sooner than this
# reserve_mb = 64        # stop taking readings here, so that alarms and logins still have room
# capacity_gb = 500      # PostgreSQL does not say how large its disk is
"""


class StoreSettings(Settings, frozen=True):
    url: str = ""
    keep_readings_days: Annotated[float, Meta(ge=1, le=100_000)] | None = None
    warn_days: Annotated[float, Meta(ge=0)] = 14
    reserve_mb: Annotated[float, Meta(ge=0, le=1e9)] = 64
    capacity_gb: Annotated[float, Meta(gt=0, le=1e9)] | None = None

    def __post_init__(self) -> None:
        self.address(Path())

    def address(self, folder: Path) -> URL:
        if not self.url:
            return sqlite_address(folder / SQLITE_FILE)
        try:
            url = make_url(self.url)
        except ArgumentError, ValueError:
            url = None
        if url is None or url.get_backend_name() not in ("postgresql", "postgres"):
            # The text itself stays out of the message: it may hold a password.
            raise ValueError("`url` must look like postgresql://USER:PASSWORD@HOST/DATABASE")
        return url.set(drivername="postgresql+psycopg")


def sqlite_address(file: Path) -> URL:
    return URL.create("sqlite", database=str(file.absolute()))
