"""Reading stored data that carry a format number. Data without one are of format 1.

A struct that is stored is either used for nothing else, or gives each field's key as `field(name=...)`. So
renaming in the code never changes a file. Add keys with defaults; any other change takes a new number.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from vocsense_core.errors import VocsenseError


class _Numbered(msgspec.Struct):
    format: int = 1


def check_format(found: object, newest: int, name: object) -> None:
    if isinstance(found, int) and found > newest:
        raise VocsenseError(f"{name} has format {found}, newer than this release's {newest}: upgrade.")


def decode_stored[T](decode: Callable[..., Any], data: bytes, kind: type[T], newest: int, name: object) -> T:
    """`decode` is msgspec's, for JSON or MessagePack. Damaged data raise its DecodeError."""
    check_format(decode(data, type=_Numbered).format, newest, name)
    return decode(data, type=kind)
