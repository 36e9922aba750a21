"""TOML settings files, read into frozen structs that refuse unknown keys."""

import re
import tomllib
import unicodedata
from pathlib import Path

import msgspec

from vocsense_core.errors import VocsenseError
from vocsense_core.files import read_text
from vocsense_core.formats import check_format


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Base of every settings section. A ValueError from `__post_init__` is shown with the key's place."""


def read_settings[T](path: Path, kind: type[T], *, newest_format: int = 1) -> T:
    try:
        table = tomllib.loads(text := read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise VocsenseError(f"{path} is not valid TOML: {error}{_hint(text, str(error))}.") from error
    check_format(table.get("format"), newest_format, path)
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        cause = str(error).replace("Object contains unknown field", "unknown key")
        cause = cause.replace("Object missing required field", "missing key").replace(" - at `$.", " in `")
        raise VocsenseError(f"{path}: {cause}.") from error


def _hint(text: str, error: str) -> str:
    """Name the slips that are hard to see. The line itself is not shown, as it may hold a password."""
    if not (place := re.search(r"at line (\d+), column (\d+)", error)):
        return ""
    line, at = text.split("\n")[int(place[1]) - 1], int(place[2]) - 1
    if not (character := line[at : at + 1]).isascii():
        return f", where it has a {unicodedata.name(character, 'special character').lower()}"
    if "\\" in line[:at]:
        return "; put text that has a backslash in single quotes"
    if re.match(r"\d,\d", line[at - 1 :]):
        return "; write numbers with a decimal point and no comma"
    return ""
