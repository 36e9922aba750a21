"""A whole site in one file: a tar of its folder, with the store as SQLite whichever database it is in."""

import gzip
import json
import os
import re
import shutil
import sqlite3
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import func, select

from vocsense_core import __version__
from vocsense_core.errors import VocsenseError
from vocsense_core.files import replacing, write_whole
from vocsense_core.times import iso
from vocsense_gateway.config.store import SQLITE_FILE, sqlite_address
from vocsense_gateway.fleet.mosquitto import relocate
from vocsense_gateway.site import SETTINGS_FILE, Site
from vocsense_gateway.store import schema, tables
from vocsense_gateway.store.store import Store

FORMAT = 1
_MANIFEST = "backup.json"


@contextmanager
def _scratch(beside: Path) -> Iterator[Path]:
    """On the same disk, since the system's temporary folder is often small, or in memory."""
    with tempfile.TemporaryDirectory(prefix=".vocsense-", dir=beside.resolve().parent) as name:
        yield Path(name)


def _copy(source: Store, target: Store) -> None:
    """Every table as of one moment, into a new store."""
    with source.read() as reader, target.write() as writer:
        writer.execute(tables.counters.delete())
        for table in tables.metadata.sorted_tables:
            for rows in (
                reader.execute(select(table).execution_options(yield_per=500)).mappings().partitions()
            ):
                writer.execute(table.insert(), [dict(row) for row in rows])
            if not target.file and (number := table.autoincrement_column) is not None:
                sequence = func.pg_get_serial_sequence(table.name, number.name)
                writer.execute(select(func.setval(sequence, func.max(number))))


def _copy_file(source: Path, target: Path) -> None:
    """Checked, so that a damaged store never takes the place of a good backup."""
    try:
        with closing(sqlite3.connect(source)) as live, closing(sqlite3.connect(target)) as copy:
            live.backup(copy)
            if copy.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise sqlite3.DatabaseError("it is damaged")
    except sqlite3.Error as error:
        raise VocsenseError(f"{source} cannot be backed up: {error}.") from error


def back_up(site: Site, path: Path) -> None:
    """Safe while the gateway runs. The file holds the site's keys, so only its owner can read it."""
    if path.resolve().is_relative_to(site.folder.resolve()):
        raise VocsenseError(f"{path} is inside the site, and would be lost with it: choose another folder.")
    with site.open_store() as store, replacing(path, secret=True) as draft, _scratch(path) as scratch:
        manifest = {"format": FORMAT, "software": __version__, "time": iso(store.now_ms())}
        (scratch / _MANIFEST).write_text(json.dumps(manifest))
        (scratch / SQLITE_FILE).touch(0o600)
        if store.file:
            _copy_file(store.file, scratch / SQLITE_FILE)
        else:
            with Store(sqlite_address(scratch / SQLITE_FILE), create=True) as copy:
                _copy(store, copy)

        def wanted(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
            live = member.name.startswith((SQLITE_FILE, _MANIFEST)) or member.name.endswith(".pid")
            return member if not live and (member.isfile() or member.isdir()) else None

        # Compressed for its checksum: the readings are packed already.
        with tarfile.open(draft, "w:gz", compresslevel=1, dereference=True) as archive:
            archive.add(scratch / _MANIFEST, _MANIFEST)
            for entry in sorted(site.folder.iterdir()):
                archive.add(entry, entry.name, filter=wanted)
            archive.add(scratch / SQLITE_FILE, SQLITE_FILE)


def restore(path: Path, folder: Path, url: str | None, who: str) -> str:
    """Make a site of a backup, and return its time. `url` moves the store; if empty, to SQLite."""
    if folder.exists() and any(folder.iterdir()):
        raise VocsenseError(f"{folder} is not empty: restore into a new folder, or move this one away first.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with _scratch(folder) as scratch:
        draft = scratch / "site"
        made = _unpack(path, draft)
        if url is not None:
            _set_url(draft / SETTINGS_FILE, url)
        site = Site(draft)
        with Store(sqlite_address(draft / SQLITE_FILE)) as saved:
            with saved.write():
                # Boxes that see a new epoch resend all that they hold, which fills the gap.
                saved.set_counter("epoch", schema.new_epoch())
                saved.audit.add(who, "restore", "site", f"From the backup of {made}.")
            if site.settings.store.url:
                with Store(site.settings.store.address(draft), create=True) as target:
                    if (
                        target.counter("term")
                        or target.boxes.names()
                        or target.units.all()
                        or target.audit.entries()
                    ):
                        raise VocsenseError(
                            f"The database {target.name} is in use: give an empty one with --store."
                        )
                    _copy(saved, target)
        if site.settings.store.url:
            (draft / SQLITE_FILE).unlink()
        _move_in(draft, folder)
    relocate(folder)
    return made


def _move_in(draft: Path, folder: Path) -> None:
    """All or nothing. A folder that is there already may be a mount point, so it is filled, not replaced."""
    if not folder.exists():
        draft.chmod(0o700)
        draft.rename(folder)
        return
    try:
        # The settings go last: without them, a folder is not taken for a site.
        for entry in sorted(draft.iterdir(), key=lambda entry: entry.name == SETTINGS_FILE):
            shutil.move(entry, folder)
    except BaseException:
        for entry in folder.iterdir():
            (shutil.rmtree if entry.is_dir() else Path.unlink)(entry)
        raise


def _unpack(path: Path, folder: Path) -> str:
    try:
        with gzip.open(path) as stream:
            with tarfile.open(fileobj=stream, mode="r|") as archive:
                first = archive.next()
                file = archive.extractfile(first) if first and first.name == _MANIFEST else None
                manifest = json.loads(file.read(4096)) if file else {}
                if manifest["format"] > FORMAT:
                    raise VocsenseError(
                        f"{path} has format {manifest['format']}: upgrade vocsense to restore it."
                    )
                while member := archive.next():
                    _extract(archive, member, folder)
            while stream.read(1 << 20):  # gzip checks its sum only at the end
                pass
        if not (folder / SQLITE_FILE).is_file():
            raise EOFError
        return str(manifest["time"])
    except (
        gzip.BadGzipFile,
        zlib.error,
        tarfile.TarError,
        EOFError,
        KeyError,
        TypeError,
        ValueError,
    ) as error:
        raise VocsenseError(f"{path} is damaged, or is not from `vocsense gateway backup`.") from error


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    """Debian 12's Python has no safe `extract`."""
    target = folder / member.name
    if not (target.resolve().is_relative_to(folder.resolve()) and (member.isfile() or member.isdir())):
        raise tarfile.ExtractError(member.name)
    target.parent.mkdir(parents=True, exist_ok=True)
    if content := archive.extractfile(member):
        target.touch(member.mode & 0o644 | 0o600)
        with target.open("wb") as file:
            shutil.copyfileobj(content, file)
            file.flush()
            os.fsync(file.fileno())
    else:
        target.mkdir(member.mode & 0o755 | 0o700, exist_ok=True)


def _set_url(settings: Path, url: str) -> None:
    """Edited as text, to keep the site's comments."""
    text = settings.read_text(encoding="utf-8-sig")
    section = re.search(r"^\s*\[store\].*\n?((?:(?!\s*\[).*\n?)*)", text, re.MULTILINE)
    line = f"url = {json.dumps(url)}\n" if url else ""
    if section:
        rest = re.sub(r"^[ \t]*url\s*=.*\n?", "", section[1], flags=re.MULTILINE)
        text = f"{text[: section.start(1)].rstrip()}\n{line}{rest}{text[section.end(1) :]}"
    else:
        text += f"\n[store]\n{line}"
    write_whole(settings, text, secret=True)
