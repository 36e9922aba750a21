"""How readings and minutes are laid out in the store's blobs. All of it is lossless."""

import zlib
from collections.abc import Sequence
from functools import lru_cache

import msgspec
import numpy as np
from numpy.typing import NDArray

from vocsense_core.flags import Flag
from vocsense_core.possible import possible_range
from vocsense_core.readings import Block, unpack
from vocsense_core.records import Layout, Quantity, Reading

encode_readings = msgspec.msgpack.Encoder().encode
decode_readings = msgspec.msgpack.Decoder(list[Reading]).decode


def compress_words(words: NDArray[np.uint32]) -> bytes:
    """A table of 32-bit words, with time running down its columns.

    Neighbours in time differ in their low bits. So each word becomes its signed step from the one above,
    and bytes of like weight are gathered, which leaves zlib long runs of zeros.
    """
    steps = words.T.astype("<u4", order="C")
    steps[:, 1:] -= words.T[:, :-1]
    folded = (steps << 1) ^ (steps.view("<i4") >> 31).view("<u4")
    planes = np.ascontiguousarray(folded.view(np.uint8).reshape(-1, 4).T)
    deflater = zlib.compressobj(1, strategy=zlib.Z_RLE, memLevel=6)
    return deflater.compress(planes.data) + deflater.flush()


def expand_words(data: bytes, columns: int) -> NDArray[np.uint32]:
    planes = np.frombuffer(zlib.decompress(data), np.uint8).reshape(4, -1)
    folded = np.stack(list(planes), axis=1).view("<u4").reshape(columns, -1)
    return np.cumsum((folded >> 1) ^ -(folded & 1), axis=1, dtype=np.uint32).T


def pack_hour(block: Block, hour_ms: int) -> bytes:
    numbers = np.hstack([block.values, block.uncertainties, block.signals]).view(np.uint32)
    return compress_words(
        np.column_stack([(block.time_ms - hour_ms).astype(np.uint32), block.flags, numbers])
    )


def unpack_hour(data: bytes, layout: Layout, hour_ms: int) -> Block:
    count = len(layout.quantities)
    words = expand_words(data, 1 + 3 * count + len(layout.signals))
    values, uncertainties, signals = np.split(words[:, 1 + count :].view(np.float32), [count, 2 * count], 1)
    time_ms = words[:, 0].astype(np.int64) + hour_ms
    return Block(layout, time_ms, values, uncertainties, words[:, 1 : 1 + count], signals)


def flag_impossible(block: Block) -> Block:
    """In place, and whoever made the box: another maker's may send -9999 for no value."""
    low, high = _possible(block.layout.quantities)
    block.flags[(block.values < low) | (block.values > high)] |= np.uint32(Flag.OUT_OF_RANGE)
    return block


@lru_cache(maxsize=4096)
def _possible(quantities: tuple[Quantity, ...]) -> NDArray[np.float32]:
    ranges = np.array([possible_range(quantity.name, quantity.unit) for quantity in quantities], np.float32)
    return np.nan_to_num(ranges).T  # so that infinity is beyond any range


def block_of(layout: Layout, readings: Sequence[Reading]) -> Block:
    times, numbers = [r.time_ms for r in readings], [r.numbers for r in readings]
    return unpack(layout, times, numbers, [r.flags for r in readings])


def rows_of(block: Block, rows: slice | NDArray[np.intp] | NDArray[np.bool_]) -> Block:
    arrays = (block.time_ms, block.values, block.uncertainties, block.flags, block.signals)
    return Block(block.layout, *(array[rows] for array in arrays))  # type: ignore[arg-type]


def joined(blocks: Sequence[Block]) -> Block:
    """Blocks of one layout as one, in order of time, in arrays of its own."""
    arrays = zip(*((b.time_ms, b.values, b.uncertainties, b.flags, b.signals) for b in blocks), strict=True)
    block = Block(blocks[0].layout, *map(np.concatenate, arrays))
    in_order = (block.time_ms[1:] >= block.time_ms[:-1]).all()
    return block if in_order else rows_of(block, np.argsort(block.time_ms, kind="stable"))
