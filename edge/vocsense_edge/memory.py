"""`memory.msgpack`: what the detectors and models have learnt. If it is unreadable, they learn it again."""

from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import field

from vocsense_core.errors import VocsenseError
from vocsense_core.files import write_whole
from vocsense_core.formats import decode_stored
from vocsense_core.zero import ZeroState
from vocsense_edge.measuring.quality import VariabilityHistory

FORMAT = 1


class Memory(msgspec.Struct, kw_only=True):
    format: int = field(name="format", default=FORMAT)
    variability: VariabilityHistory = field(name="liveliness", default_factory=VariabilityHistory)
    models: dict[str, bytes] = field(name="models", default_factory=dict)  # quantity: its run's snapshot
    # The PID's learnt zero, under the name of the zero that it started from.
    zeros: dict[str, ZeroState] = field(name="zeros", default_factory=dict)


def read_memory(path: Path) -> Memory:
    with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError, VocsenseError):
        return decode_stored(msgspec.msgpack.decode, path.read_bytes(), Memory, FORMAT, path)
    return Memory()


def write_memory(path: Path, memory: Memory) -> None:
    with suppress(OSError):  # the outbox reports a failing disk
        write_whole(path, msgspec.msgpack.encode(memory))
