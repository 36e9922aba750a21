"""`vocsense gateway user` and `vocsense gateway token`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from vocsense_core.commands import note
from vocsense_gateway.cli.options import opened, site_argument, who

if TYPE_CHECKING:
    from vocsense_gateway.web.accounts import Accounts, Role, Visitor

_ROLES = click.Choice(["viewer", "operator"])
_name_argument = click.argument("name")
_role_option = click.option(
    "--role",
    type=_ROLES,
    default="viewer",
    show_default=True,
    help="A viewer reads everything. An operator also acknowledges, shelves and annotates incidents.",
)


@contextmanager
def _accounts(folder: Path) -> Iterator[Accounts]:
    from vocsense_gateway.web.accounts import Accounts

    with opened(folder) as (_, store):
        yield Accounts(store)


def _new_password() -> str:
    """Never an option, which would show in the process list and the shell's history."""
    if sys.stdin.isatty():
        return click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    return sys.stdin.readline().rstrip("\r\n")


def _show(holders: list[Visitor], plural: str) -> None:
    if not holders:
        note(f"This site has no {plural}.")
    for holder in holders:
        click.echo(f"{holder.name}\t{holder.role}")


@click.group()
def user() -> None:
    """Manage who may log in to the dashboard.

    Once a site has a user, it asks for a login on loopback too. Changes need no restart.
    """


@user.command("add")
@site_argument
@_name_argument
@_role_option
def add_user(folder: Path, name: str, role: Role) -> None:
    """Add a user. The password is asked for, or read from standard input."""
    with _accounts(folder) as accounts:
        accounts.add_user(name, role, _new_password(), who())
    note(f"Added {name} as {role}. The dashboard asks for a login.")


@user.command("password")
@site_argument
@_name_argument
def change_password(folder: Path, name: str) -> None:
    """Set a new password, and end the user's sessions."""
    with _accounts(folder) as accounts:
        accounts.set_password(name, _new_password(), who())
    note(f"Changed the password of {name}.")


@user.command("role")
@site_argument
@_name_argument
@click.argument("role", type=_ROLES)
def change_role(folder: Path, name: str, role: Role) -> None:
    """Change a user's role, and end their sessions."""
    with _accounts(folder) as accounts:
        accounts.set_role(name, role, who())
    note(f"The role of {name} is now {role}.")


@user.command("remove")
@site_argument
@_name_argument
def remove_user(folder: Path, name: str) -> None:
    """Remove a user, and end their sessions."""
    with _accounts(folder) as accounts:
        accounts.remove_user(name, who())
        note(f"Removed {name}.")
        if not accounts.users():
            note("No user is left: a dashboard on loopback asks for no login, and any other lets nobody in.")


@user.command("list")
@site_argument
def list_users(folder: Path) -> None:
    """List users and their roles."""
    with _accounts(folder) as accounts:
        _show(accounts.users(), "users")


@click.group()
def token() -> None:
    """Manage API tokens, for scripts and Prometheus."""


@token.command("add")
@site_argument
@_name_argument
@_role_option
def add_token(folder: Path, name: str, role: Role) -> None:
    """Make a token, and print it once."""
    with _accounts(folder) as accounts:
        click.echo(accounts.add_token(name, role, who()))
    note("Send it as `Authorization: Bearer TOKEN`. It cannot be shown again.")


@token.command("remove")
@site_argument
@_name_argument
def remove_token(folder: Path, name: str) -> None:
    """Withdraw a token at once."""
    with _accounts(folder) as accounts:
        accounts.remove_token(name, who())
    note(f"Removed the token {name}.")


@token.command("list")
@site_argument
def list_tokens(folder: Path) -> None:
    """List tokens and their roles."""
    with _accounts(folder) as accounts:
        _show(accounts.tokens(), "tokens")
