"""Writing files so that Ctrl-C or a power cut leaves the old one or the new one, never half of either."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vocsense_core.errors import VocsenseError

STANDARD_OUTPUT = Path("/dev/stdout")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise VocsenseError(
            f"{path} is not UTF-8 text: if it is the right file, save it as UTF-8."
        ) from error


def check_folder(path: Path) -> None:
    if not path.resolve().parent.is_dir():
        raise VocsenseError(f"{path.name} cannot be written: there is no folder {path.parent}.")


@contextmanager
def replacing(path: Path, *, secret: bool = False) -> Iterator[Path]:
    """A temporary file beside `path`, with the same suffix, that replaces it if the block succeeds."""
    if path.exists() and not path.is_file():
        yield path  # a pipe or a terminal is written to, not replaced
        return
    if path == STANDARD_OUTPUT:  # redirected to a file, which opening it again would empty
        from tempfile import NamedTemporaryFile

        with NamedTemporaryFile() as kept, open(1, "wb", closefd=False) as output:
            yield Path(kept.name)
            output.writelines(kept)
        return
    check_folder(path)
    path = path.resolve()
    draft = path.with_name(f".{os.urandom(4).hex()}.{path.name}")
    try:
        draft.touch(0o600 if secret else 0o666, exist_ok=False)
        yield draft
        _sync(draft)
        draft.replace(path)
        _sync(path.parent)
    except OSError as error:
        # A full disk names no file, and the draft's name means nothing to the user.
        if error.strerror and error.filename in (None, str(draft)):
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):  # it is gone already, or could not be made
            draft.unlink()


def write_whole(path: Path, content: bytes | str, *, secret: bool = False) -> None:
    with replacing(path, secret=secret) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
