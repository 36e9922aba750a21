"""A box's minutes: made from its readings, and stored an hour and a quantity to a row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter

import msgspec
import numpy as np

from vocsense_core import averaging
from vocsense_core.averaging import Spans
from vocsense_core.readings import Block
from vocsense_core.times import HOUR_MS, MINUTE_MS
from vocsense_gateway.store.overlays import Overlay
from vocsense_gateway.store.packing import compress_words, expand_words
from vocsense_gateway.store.units import Conversion

# The stored format: after the minute of the hour, six float32 columns and three masks, in this order.
_NUMBERS = attrgetter("covered_ms", "mean", "minimum", "peak", "uncertainty", "strength")
_MASKS = attrgetter("flags", "left_out", "calibrations")
_COLUMNS = 10
_decode = msgspec.msgpack.Decoder(tuple[tuple[str, ...], bytes]).decode

Converted = tuple[Block, Sequence[Conversion | None]]  # with each quantity's way to the stored unit


@lru_cache(maxsize=4096)
def calibration_text(ids: tuple[str, ...], mask: int) -> str:
    return " ".join(name for bit, name in enumerate(ids) if name and mask >> min(bit, 31) & 1)


@dataclass(slots=True)
class Minutes:
    names: list[str]
    ids: list[tuple[str, ...]]  # for each quantity, the calibration ids that its masks refer to
    spans: Spans

    def encode(self) -> list[bytes]:
        """A blob for each quantity, from minutes of one hour."""
        time_ms, arrays = self.spans.time_ms, _NUMBERS(self.spans) + _MASKS(self.spans)
        words = np.empty((len(self.names), len(time_ms), _COLUMNS), np.uint32)
        words[:, :, 0] = time_ms % HOUR_MS // MINUTE_MS
        with np.errstate(over="ignore"):
            for i, array in enumerate(arrays, 1):
                (words if array.dtype == np.uint32 else words.view(np.float32))[:, :, i] = array.T
        return [
            msgspec.msgpack.encode((ids, compress_words(w))) for ids, w in zip(self.ids, words, strict=True)
        ]


def decode_minutes(name: str, hour_ms: int, data: bytes) -> Minutes:
    ids, squeezed = _decode(data)
    words = expand_words(squeezed, _COLUMNS).T[:, :, None]
    time_ms = words[0, :, 0].astype(np.int64) * MINUTE_MS + hour_ms
    return Minutes([name], [ids], Spans(time_ms, *words[1:7].view(np.float32).astype(float), *words[7:]))


def make_minutes(
    box: str, blocks: Sequence[Converted], kept: Sequence[Minutes], overlay: Overlay
) -> Minutes | None:
    """`blocks` are already recalibrated; `kept` stands in for readings that retention deleted."""
    ids: dict[str, dict[str, int]] = {}
    for part in kept:
        ids[part.names[0]] = {name: bit for bit, name in enumerate(part.ids[0])}
    for block, conversions in sorted(blocks, key=lambda pair: int(pair[0].time_ms[0])):
        for quantity, conversion in zip(block.layout.quantities, conversions, strict=True):
            if conversion:
                known = ids.setdefault(quantity.name, {})
                known.setdefault(quantity.calibration, len(known))
    if not ids:
        return None
    names = list(ids)

    def flagged(spans: Spans, span_ms: int) -> Spans:
        if box in overlay.marks:
            spans.add_flags(np.column_stack([overlay.flags(box, n, spans.time_ms, span_ms) for n in names]))
        return spans

    parts = [flagged(_widened(part, names), MINUTE_MS) for part in kept]
    if blocks:
        readings = averaging.concatenate(
            [
                flagged(_spans(block, ids, conversions), block.layout.period_ms)
                for block, conversions in blocks
            ]
        )
        averaging.weigh_directions(readings, names)
        averaging.share_overlaps(readings)
        parts.append(readings)
    spans = averaging.combine(averaging.concatenate(parts), MINUTE_MS, names)
    return Minutes(names, [tuple(ids[name]) for name in names], spans)


def _spans(block: Block, ids: dict[str, dict[str, int]], conversions: Sequence[Conversion | None]) -> Spans:
    """The block's readings in the stored units, with a column for each quantity in `ids`."""
    layout, names = block.layout, list(ids)
    usable = [(i, q) for i, q in enumerate(layout.quantities) if conversions[i]]
    source, target = [i for i, _ in usable], [names.index(q.name) for _, q in usable]
    scale, offset, earned = np.reshape([conversions[i] for i in source], (-1, 3)).T
    spans = averaging.empty(block.time_ms, len(names))
    with np.errstate(invalid="ignore"):  # a box may send any bits, signalling NaNs too
        values, peaks = block.values[:, source] * scale + offset, spans.peak[:, target]
        for column, (_, quantity) in enumerate(usable):
            if (peak := block.peak(quantity.name)) is not None:
                peaks[:, column] = peak.astype(float) * scale[column] + offset[column]
        spans.uncertainty[:, target] = block.uncertainties[:, source] * scale
    spans.mean[:, target] = spans.minimum[:, target] = values
    spans.peak[:, target] = np.fmax(values, np.where(np.isfinite(peaks), peaks, np.nan))
    spans.covered_ms[:, target] = np.isfinite(values) * layout.period_s * 1000
    spans.calibrations[:, target] = [1 << min(ids[q.name][q.calibration], 31) for _, q in usable]
    flags = np.zeros_like(spans.flags)
    flags[:, target] = block.flags[:, source] | earned.astype(np.uint32)
    spans.add_flags(flags)
    return spans


def _widened(part: Minutes, names: Sequence[str]) -> Spans:
    spans = averaging.empty(part.spans.time_ms, len(names))
    for wide, narrow in zip(spans.arrays()[1:], part.spans.arrays()[1:], strict=True):
        wide[:, names.index(part.names[0])] = narrow[:, 0]
    return spans
