"""What the gateway's commands share. Light, so that `--help` is quick."""

import os
import pwd
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from vocsense_core.commands import FOLDER, progress_bar

if TYPE_CHECKING:
    from vocsense_gateway.site import Site
    from vocsense_gateway.store.store import Store

IN_SITE_ZONE = "Without an offset, it is in the site's zone."
site_argument = click.argument("folder", metavar="SITE", type=FOLDER)


def who() -> str:
    """The person at the keyboard, for the audit log: under sudo, the one who called it."""
    try:
        return os.environ.get("SUDO_USER") or pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # a container may run as a number with no name
        return f"uid {os.getuid()}"


@contextmanager
def opened(folder: Path) -> Iterator[tuple[Site, Store]]:
    from vocsense_gateway.site import Site

    site = Site(folder)
    with site.open_store() as store:
        yield site, store


@contextmanager
def progress(task: str) -> Iterator[Callable[[float], object]]:
    """A bar, and the function that is told the share done."""
    with progress_bar() as bar:
        number = bar.add_task(task, total=None)
        yield lambda share: bar.update(number, total=1, completed=share)
