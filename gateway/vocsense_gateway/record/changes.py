"""Changes to alarm levels, which are made in a text editor and so have to be noticed."""

from contextlib import suppress

from sqlalchemy import select

from vocsense_core.times import iso
from vocsense_gateway.alarms import tables
from vocsense_gateway.alarms.settings import Level
from vocsense_gateway.site import Site
from vocsense_gateway.store.store import Store


def describe(level: Level) -> str:
    return (
        f"{level.quantity} above {level.level:.10g} {level.unit} for {level.duration_s:g} s, "
        f"clearing below {level.clear_below:.10g}, {level.priority} priority, "
        f"at {', '.join(level.boxes) or 'every box'}"
    )


def log_levels(site: Site, store: Store) -> None:
    """Called as the settings come into force."""
    now = sorted(map(describe, site.settings.alarms.levels))
    with store.write() as connection:
        stored = connection.scalar(select(tables.marks.c.value).where(tables.marks.c.name == "levels"))
        before = (stored or "").splitlines()
        if before == now:
            return
        # A file does not say who saved it: its owner and time are all that there is.
        path, who, saved = site.folder / "gateway.toml", "unknown", ""
        with suppress(KeyError, OSError):
            saved = f" (gateway.toml saved {iso(round(path.stat().st_mtime * 1000))})"
            who = f"{path.owner()} (owner of gateway.toml)"
        for action, lines, others in (("remove level", before, now), ("set level", now, before)):
            for line in lines:
                if line not in others:
                    store.audit.add(who, action, "levels", line + saved)
        store.upsert(connection, tables.marks, [{"name": "levels", "value": "\n".join(now)}])
