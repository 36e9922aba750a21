"""Making a new store, and bringing an older one up to this release's format."""

import secrets
from pathlib import Path

from sqlalchemy import Column, Connection, MetaData, String, Table, func, inspect, select

from vocsense_core.errors import VocsenseError
from vocsense_gateway.store.database import Database, insert_rows
from vocsense_gateway.store.tables import counters, metadata

MIGRATIONS = Path(__file__).with_name("migrations")
_SCHEMA_LOCK = 0x766F6301  # PostgreSQL's advisory locks are named by numbers

_version = Table("alembic_version", MetaData(), Column("version_num", String(32), primary_key=True))


class MissingStore(VocsenseError):
    """A site's settings are there, and its store is not."""


def new_epoch() -> int:
    return secrets.randbits(62) + 1


def format_of(connection: Connection) -> str | None:
    """None for an empty database."""
    return connection.scalar(select(_version)) if inspect(connection).has_table(_version.name) else None


def prepare(database: Database, migrations: Path = MIGRATIONS, *, create: bool = False) -> None:
    """All in one transaction, so an upgrade that is interrupted leaves the older store as it was."""
    # Revisions are numbered in their file names, which spares every command the import of Alembic.
    known = sorted(file.name[:4] for file in migrations.glob("versions/[0-9]*.py"))
    if database.file and not (database.file.exists() and database.file.stat().st_size):
        if not create:
            raise _missing(database)
        database.file.touch(0o600)  # it holds the hashes of passwords
    with database.engine.connect() as connection:
        found = format_of(connection)
    if found == known[-1]:
        return
    if found is None and not create:
        raise _missing(database)
    with database.engine.execution_options(writing=True).begin() as connection:
        if not database.file:
            connection.execute(select(func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
        found = format_of(connection)
        if found is None:
            _create(database, connection, known[-1])
        elif found in known:
            _upgrade(connection, migrations)
        else:
            raise VocsenseError(
                f"The store {database.name} has format {found}, newer than this release's {known[-1]}: "
                "upgrade vocsense."
            )


def _missing(database: Database) -> VocsenseError:
    """An empty store in its place would let revoked boxes back in, and the next backup replace a good one."""
    return MissingStore(
        f"The store {database.name} is missing or empty: restore a backup, "
        "or start an empty one with `vocsense gateway init`."
    )


def _create(database: Database, connection: Connection, newest: str) -> None:
    if inspect(connection).get_table_names():
        raise VocsenseError(f"{database.name} holds tables that are not vocsense's: give an empty database.")
    metadata.create_all(connection, checkfirst=False)
    _version.create(connection)
    connection.execute(_version.insert().values(version_num=newest))
    insert_rows(connection, counters, [("epoch", new_epoch()), ("term", 0)])


def _upgrade(connection: Connection, migrations: Path) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(migrations).replace("%", "%%"))
    command.upgrade(config, "head")
