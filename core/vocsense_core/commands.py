"""What all commands share: late imports, so that `--help` is quick, and errors without tracebacks."""

import errno
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vocsense_core.errors import VocsenseError
from vocsense_core.files import STANDARD_OUTPUT, check_folder

if TYPE_CHECKING:
    from rich.progress import Progress


class _File(click.Path):
    """Refuses, before any work, an output that cannot be written or that would replace another argument."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        path = Path(os.fsdecode(super().convert(value, param, ctx)))
        if path.exists() and not path.is_file():
            return path  # a folder, a pipe or /dev/null may well be named twice
        if not self.exists:
            check_folder(path)
            if not os.access(path.resolve().parent, os.W_OK) and path != STANDARD_OUTPUT:
                raise VocsenseError(f"{path} cannot be written: its folder is read-only to this user.")
        if ctx:
            named = ctx.meta.setdefault("vocsense.files", {})
            other, was_read = named.setdefault(path.resolve(), (param, self.exists))
            if other is not param and not (was_read and self.exists) and (path.suffix or path.exists()):
                raise VocsenseError(f"{path} is named twice, and would be written over.")
        return path


INPUT_FILE = _File(exists=True, dir_okay=False, path_type=Path)
OUTPUT_FILE = _File(dir_okay=False, path_type=Path)
OUTPUT_FILE_OR_FOLDER = _File(path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)

# Libraries that come with a narrower extra than their command's.
_EXTRA_OF = {
    **dict.fromkeys(["jax", "jax2onnx", "optax"], "graph"),
    **dict.fromkeys(["arch", "catboost"], "outlook"),
    "psycopg": "postgres",
}


class Command(click.Command):
    """Turns errors into one sentence. `extra` names the install that brings the command's libraries."""

    def __init__(self, *args: Any, extra: str = "", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._extra = extra

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except VocsenseError as error:
            raise click.ClickException(str(error)) from error
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise  # click ends quietly when a pager closes
            place = f"{os.fsdecode(error.filename)}: " if error.filename else ""
            raise click.ClickException(f"{place}{error.strerror or error}.") from error
        except ModuleNotFoundError as error:
            library = (error.name or "").partition(".")[0]
            extra = _EXTRA_OF.get(library, self._extra)
            if not extra or library.startswith("vocsense"):
                raise
            raise click.ClickException(
                f"This needs {library}, from the [{extra}] extra: in the vocsense folder, "
                f"run `pip install '.[{extra}]'`."
            ) from error


class LazyGroup(Command, click.Group):
    """Commands named as `"module:attribute"`. Such a module imports heavy libraries inside its commands."""

    def __init__(self, *args: Any, lazy: dict[str, str] | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._lazy = lazy or {}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *self._lazy]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._lazy:
            return self.commands.get(cmd_name)
        module, attribute = self._lazy[cmd_name].split(":")
        return getattr(import_module(module), attribute)


def with_options[F: Callable[..., Any]](command: F, options: Sequence[Callable[[F], F]]) -> F:
    """`command` with these click options, which its help lists in this order."""
    for option in reversed(options):
        command = option(command)
    return command


def from_option[F: Callable[..., Any]](remark: str = "", required: bool = False) -> Callable[[F], F]:
    """`--from`, given as `start`, for `times.parse_period`."""
    text = f"The start: an ISO 8601 time or date. {remark}"
    return click.option("--from", "start", metavar="TIME", required=required, help=text)


def to_option[F: Callable[..., Any]](remark: str = "") -> Callable[[F], F]:
    """`--to`, given as `end`, for `times.parse_period`."""
    text = f"The end, which is not included. {remark}"
    return click.option("--to", "--until", "end", metavar="TIME", help=text)


def note(*texts: str) -> None:
    """Tell the user something on standard error, which leaves standard output to results."""
    for text in texts:
        click.echo(text, file=sys.stderr)


def progress_bar() -> Progress:
    """A rich progress display on standard error, drawn only at a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False)


@contextmanager
def working(task: str) -> Iterator[None]:
    """Shows that work of unknown length is going on."""
    with progress_bar() as bar:
        bar.add_task(task, total=None)
        yield
