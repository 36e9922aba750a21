"""`memory.msgpack`: what the detectors and models have learnt. If it is unreadable, they learn it again."""

from contextlib import suppress
from pathlib import Path

import msgspec

from vocsense_core.errors import VocsenseError
from vocsense_core.files import write_whole
from vocsense_core.formats import decode_stored
from vocsense_edge.measuring.quality import VariabilityHistory

FORMAT = 1


class _Stored(msgspec.Struct):
    format: int = 1
    liveliness: VariabilityHistory = msgspec.field(default_factory=VariabilityHistory)
    models: dict[str, bytes] = {}  # quantity: its run's snapshot


def read_memory(path: Path) -> tuple[VariabilityHistory, dict[str, bytes]]:
    stored = _Stored()
    with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError, VocsenseError):
        stored = decode_stored(msgspec.msgpack.decode, path.read_bytes(), _Stored, FORMAT, path)
    return stored.liveliness, stored.models


def write_memory(path: Path, variability: VariabilityHistory, snapshots: dict[str, bytes]) -> None:
    with suppress(OSError):  # the outbox reports a failing disk
        write_whole(path, msgspec.msgpack.encode(_Stored(FORMAT, variability, snapshots)))
