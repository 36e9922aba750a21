"""A site is a folder: gateway.toml, its keys and models, and the store unless that is in PostgreSQL."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self
from zoneinfo import ZoneInfo

from vocsense_core.errors import VocsenseError
from vocsense_core.files import replacing
from vocsense_core.settings import read_settings
from vocsense_core.times import local_text
from vocsense_gateway.config.site import FORMAT, SiteSettings, settings_text
from vocsense_gateway.store.store import Store

SETTINGS_FILE = "gateway.toml"


class Site:
    def __init__(self, folder: Path) -> None:
        if not (folder / SETTINGS_FILE).is_file():
            raise VocsenseError(f"{folder} has no {SETTINGS_FILE}: make a site with `vocsense gateway init`.")
        if not (folder / SETTINGS_FILE).stat().st_size:  # or it would run on, with a new store and no alarms
            raise VocsenseError(f"{folder / SETTINGS_FILE} is empty: take it from a backup.")
        self.folder = folder
        self.settings = read_settings(folder / SETTINGS_FILE, SiteSettings, newest_format=FORMAT)
        self.zone = ZoneInfo(self.settings.zone)

    @classmethod
    def create(cls, folder: Path, **settings: Any) -> Self:
        """A new site with these top-level keys, and sections as dictionaries."""
        path = folder / SETTINGS_FILE
        if path.exists():
            raise VocsenseError(f"{folder} is a site already.")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(path, secret=True) as draft:  # routes and the store's URL hold passwords
            draft.write_text(settings_text(settings), encoding="utf-8", errors="replace")
            try:
                read_settings(draft, SiteSettings)
            except VocsenseError as error:
                raise VocsenseError(str(error).replace(str(draft), str(path))) from error
        site = cls(folder)
        try:
            site.open_store(create=True).close()
        except BaseException:
            path.unlink()  # so that it can be tried again
            raise
        return site

    def open_store(self, clock: Callable[[], float] = time.time, *, create: bool = False) -> Store:
        settings = self.settings
        address = settings.store.address(self.folder)
        return Store(
            address,
            clock,
            create=create,
            settings=settings.store,
            units=settings.units,
            celsius=settings.celsius,
            zone=self.zone,
        )

    def when(self, time_ms: int | None) -> str:
        return local_text(time_ms, self.zone)
