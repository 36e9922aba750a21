"""What a record must keep to. Each check returns the reason to set it aside, or an empty string."""

import re

from vocsense_core.gases import parse_gas
from vocsense_core.records import GAS, Anchor, CommandResult, Event, Gap, Health, Layout, Routine
from vocsense_core.times import END_MS, HOUR_MS, iso
from vocsense_core.units import check_quantity
from vocsense_core.wire import encode_record

FUTURE_MS = HOUR_MS  # how far a trusted time may be ahead of the gateway's clock
MAX_ID = 2**63 - 1
MAX_RECORD_BYTES = 64 * 1024
MAX_QUANTITIES, MAX_SIGNALS = 64, 256
MAX_NEW_QUANTITIES = 128  # over all of a box's layouts
MAX_READING_BYTES = 4 * (3 * MAX_QUANTITIES + MAX_SIGNALS)
MAX_TEXT = 200
SHORTEST_PERIOD_S, LONGEST_PERIOD_S = 0.1, 3600

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_RESERVED = {"time", "station", "flags"}  # columns of exported tables


def check_layout(layout: Layout, box: str) -> str:
    if layout.box != box:
        return f"The layout names the box {layout.box[:80]!r}, but came on the topic of {box}."
    if not SHORTEST_PERIOD_S <= layout.period_s <= LONGEST_PERIOD_S:
        return f"The period of {layout.period_s} s is outside {SHORTEST_PERIOD_S} to {LONGEST_PERIOD_S} s."
    if not 1 <= len(layout.quantities) <= MAX_QUANTITIES or len(layout.signals) > MAX_SIGNALS:
        return f"A layout has 1 to {MAX_QUANTITIES} quantities and at most {MAX_SIGNALS} signals."
    names = [quantity.name for quantity in layout.quantities] + [signal.name for signal in layout.signals]
    for name in names:
        if not _NAME.fullmatch(name) or name in _RESERVED:
            return f"{name[:80]!r} cannot name a quantity or signal."
        try:
            check_quantity(name)
        except ValueError as error:  # under another spelling it would meet no alarm level
            return f"The layout must {error}."
    if len(set(names)) < len(names):
        return "The layout has one name twice."
    texts = [text for q in layout.quantities for text in (q.unit, q.calibration, q.sensor)]
    if not all(len(t) <= MAX_TEXT and t.isprintable() for t in (*texts, *(s.unit for s in layout.signals))):
        return (
            f"A unit, calibration id or serial number is not printable text of up to {MAX_TEXT} characters."
        )
    if not all(q.molar_mass is None or 1 <= q.molar_mass <= 1000 for q in layout.quantities):
        return "A molar mass is outside 1 to 1000 g/mol."
    for quantity in layout.quantities:
        label = layout.sampling.get(GAS.format(quantity.name))
        if label and not quantity.molar_mass and not parse_gas(str(label)):
            return f"The gas {str(label)[:80]!r} is not known, and its molar mass is not given."
    return _check_size(layout)


def check_record(record: Anchor | Health | Routine | Gap | Event | CommandResult, now_ms: int) -> str:
    past = [getattr(record, name, 0) for name in ("time_ms", "start_ms", "end_ms")]
    others = [getattr(record, name, 0) or 0 for name in ("uptime_ms", "end_uptime_ms", "next_due_ms")]
    if isinstance(record, Health):
        others += [*record.checks_due_ms.values(), record.certificate_expires_ms or 0]
    if not all(0 <= time_ms < END_MS for time_ms in past + others):
        return out_of_range(type(record).__name__)
    if not 0 <= getattr(record, "boot", 0) <= MAX_ID:
        return "The boot id is not a number of 63 bits."
    if getattr(record, "clock_trusted", True) and max(past) > now_ms + FUTURE_MS:
        return in_future(max(past), now_ms)
    return _check_size(record)


def out_of_range(kind: str) -> str:
    return f"A time in the {kind} record is outside the years 1970 to 2243."


def in_future(time_ms: int, now_ms: int) -> str:
    return f"Its time, {iso(time_ms)}, is over an hour ahead of the gateway's clock, {iso(now_ms)}."


def _check_size(record: Layout | Anchor | Health | Routine | Gap | Event | CommandResult) -> str:
    too_large = len(encode_record(record)) > MAX_RECORD_BYTES
    return f"The record is over the limit of {MAX_RECORD_BYTES} bytes." if too_large else ""
