"""The numbers inside readings, packed for one and unpacked for many at once.

`numbers` is little-endian float32: the values, their uncertainties (95 % half-widths), then the signals,
each in layout order, with NaN for missing. `flags` is a little-endian uint32 per quantity, or empty for none.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vocsense_core.records import Layout
from vocsense_core.units import VOC

# Signals named after a quantity, in that quantity's unit.
PHYSICAL = "{}_physical"  # the value before any learnt zero or model; present wherever they may differ
ZERO = "{}_zero"  # the learnt zero, by which physical values read high
RECENT = "{}_recent"  # physical mean of the newest period alone, where the value describes a longer window
PEAK = "{}_peak"  # physical peak of the newest period


def quantity_of(name: str) -> str:
    """The quantity whose gas a column is expressed as: `voc` for `voc_peak` and the like, else its own."""
    return VOC if name.startswith(f"{VOC}_") else name


def pack(
    values: ArrayLike, uncertainties: ArrayLike, signals: ArrayLike, flags: Sequence[int]
) -> tuple[bytes, bytes]:
    """A reading's `numbers` and `flags`."""
    numbers = b"".join(np.asarray(part, "<f4").tobytes() for part in (values, uncertainties, signals))
    return numbers, np.asarray(flags, "<u4").tobytes() if any(flags) else b""


def packed_sizes(layout: Layout) -> tuple[int, int]:
    """The lengths of `numbers`, and of `flags` where it is not empty."""
    return 4 * (2 * len(layout.quantities) + len(layout.signals)), 4 * len(layout.quantities)


@dataclass(frozen=True, slots=True)
class Block:
    """Readings of one layout: a row for each, and a column for each quantity or signal."""

    layout: Layout
    time_ms: NDArray[np.int64]
    values: NDArray[np.float32]
    uncertainties: NDArray[np.float32]
    flags: NDArray[np.uint32]
    signals: NDArray[np.float32]

    def column(self, quantity: str) -> int | None:
        return next((i for i, q in enumerate(self.layout.quantities) if q.name == quantity), None)

    def signal(self, name: str) -> NDArray[np.float32] | None:
        return next((self.signals[:, i] for i, s in enumerate(self.layout.signals) if s.name == name), None)

    def peak(self, quantity: str) -> NDArray[np.float32] | None:
        """The physical peak, less the learnt zero where there is one."""
        peak, zero = self.signal(PEAK.format(quantity)), self.signal(ZERO.format(quantity))
        return peak if peak is None or zero is None else peak - zero

    def evidence(self) -> dict[str, tuple[NDArray[np.float32], str]]:
        """All that a calibrator may take, with units. A quantity's name stands for its physical value."""
        found = {s.name: (self.signals[:, i], s.unit) for i, s in enumerate(self.layout.signals)}
        for i, quantity in enumerate(self.layout.quantities):
            physical, _ = found.pop(PHYSICAL.format(quantity.name), (self.values[:, i], ""))
            found[quantity.name] = physical, self.layout.unit_of(quantity)
        return found


def unpack(layout: Layout, time_ms: ArrayLike, numbers: Sequence[bytes], flags: Sequence[bytes]) -> Block:
    """Readings whose sizes fit `packed_sizes(layout)`, as arrays."""
    count = len(layout.quantities)
    table = np.frombuffer(b"".join(numbers), "<f4").reshape(len(numbers), 2 * count + len(layout.signals))
    clear = bytes(4 * count)
    masks = np.frombuffer(bytearray().join([f or clear for f in flags]), "<u4").reshape(len(flags), count)
    times = np.asarray(time_ms, np.int64)
    return Block(layout, times, table[:, :count], table[:, count : 2 * count], masks, table[:, 2 * count :])
