"""Options for reading a table. They are outside `tables` so that `--help` does not import pandas."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import click

from vocsense_core.commands import with_options


@dataclass(frozen=True)
class TableOptions:
    zone: str | None = None  # for times without an offset
    day_first: bool | None = None  # for dates that could be either
    rename: Mapping[str, str] = field(default_factory=dict)  # an empty new name leaves the column out
    missing: tuple[str, ...] = ()
    decimal: str | None = None
    encoding: str = "utf-8-sig"


def _renames(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not of the form OLD=NEW.")
    return {old: new for old, _, new in (pair.rpartition("=") for pair in pairs)}


_OPTIONS = [
    click.option("--zone", help="Zone of times that have no offset, as Europe/Rome or +05:30."),
    click.option("--day-first/--month-first", default=None, help="Order of dates such as 01/02/2024."),
    click.option(
        "--rename",
        multiple=True,
        metavar="OLD=NEW",
        callback=_renames,
        help="Rename a column, as 'NO2(GT)=no2 (ppb)'; with no NEW, leave it out. Repeatable.",
    ),
    click.option("--missing", multiple=True, metavar="TEXT", help="A cell that means no value. Repeatable."),
    click.option("--decimal", type=click.Choice([".", ","]), help="Decimal mark of numbers such as 1,234."),
    click.option("--encoding", default="utf-8-sig", help="Encoding of a file that is not UTF-8, as cp1252."),
]


def table_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a click command the reader's options, which it receives as `table`."""

    @functools.wraps(command)
    def with_table(**given: Any) -> Any:
        options = TableOptions(**{name: given.pop(name) for name in TableOptions.__dataclass_fields__})
        return command(table=options, **given)

    return with_options(with_table, _OPTIONS)
