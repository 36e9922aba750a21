"""Levels and units are changed in a text editor, so the audit log gets them when the gateway starts."""

from contextlib import suppress

from sqlalchemy import select

from vocsense_core.times import iso
from vocsense_gateway.site import SETTINGS_FILE, Site
from vocsense_gateway.store import tables
from vocsense_gateway.store.store import Store


def log_settings(site: Site, store: Store) -> None:
    settings = site.settings
    _log(site, store, "level", sorted(level.describe() for level in settings.alarms.levels))
    _log(site, store, "unit", sorted(f"{name} in {unit}" for name, unit in settings.units.items()))


def _log(site: Site, store: Store, noun: str, now: list[str]) -> None:
    table, subject = tables.logged_settings, f"{noun}s"
    with store.write() as connection:
        before = (connection.scalar(select(table.c.value).where(table.c.name == subject)) or "").splitlines()
        if before == now:
            return
        # A file does not say who saved it: its owner and time are all that there is.
        path, who, saved = site.folder / SETTINGS_FILE, "unknown", ""
        with suppress(KeyError, OSError):
            saved = f" ({SETTINGS_FILE} saved {iso(path.stat().st_mtime * 1000)})"
            who = f"{path.owner()} (owner of {SETTINGS_FILE})"
        for action, lines, others in ((f"remove {noun}", before, now), (f"set {noun}", now, before)):
            for line in lines:
                if line not in others:
                    store.audit.add(who, action, subject, line + saved)
        store.upsert(connection, table, [{"name": subject, "value": "\n".join(now)}])
