"""Seeded properties of the wire format, and of delivery between the real outbox and the real ingest."""

import shutil
import struct
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from support.fake_box import DAY, T0, Clock, FakeBox, received
from vocsense_core import topics, wire
from vocsense_core.ranges import Ranges
from vocsense_core.readings import pack, packed_sizes, unpack
from vocsense_core.records import (
    Anchor,
    CommandResult,
    Event,
    Gap,
    Health,
    Layout,
    Quantity,
    Reading,
    Routine,
    Signal,
    layout_id,
)
from vocsense_edge.delivery.dispatch import Dispatch
from vocsense_edge.delivery.outbox import Outbox
from vocsense_gateway.ingest.ingest import Ingest
from vocsense_gateway.reports.exports import Selection, means_frames, reading_frames
from vocsense_gateway.site import Site
from vocsense_gateway.store.packing import compress_words, expand_words
from vocsense_gateway.store.schema import new_epoch

BOX = FakeBox("a")
likely, few = st.integers(T0, T0 + DAY), st.integers(0, 2)
whole = st.integers(-(2**63), 2**64 - 1) | likely | few
real, text, truth = st.floats(allow_nan=False), st.text(max_size=6), st.booleans()
name = st.sampled_from(["voc", "wind_direction", "voc_peak"]) | text
layouts = st.builds(
    Layout,
    st.just("a") | text,
    st.just(10.0) | real,
    st.lists(st.builds(Quantity, name, st.just("ppb") | text, text), max_size=2).map(tuple),
    st.lists(st.builds(Signal, name, text), max_size=1).map(tuple),
)
readings = st.builds(
    Reading,
    st.just(layout_id(BOX.layout)) | whole,
    *(whole, truth, whole, whole),
    st.binary(min_size=8, max_size=8) | st.binary(max_size=12),
    st.just(b"") | st.binary(min_size=4, max_size=4),
)
records = st.one_of(
    layouts,
    readings,
    st.builds(
        Reading, st.just(layout_id(BOX.layout)), likely, truth, few, few, st.binary(min_size=8, max_size=8)
    ),
    st.builds(Anchor, few, few, likely),
    st.builds(Anchor, whole, whole, whole),
    st.builds(
        Health, whole, truth, text, real, whole, checks_due_ms=st.dictionaries(text, whole, max_size=1)
    ),
    st.builds(Routine, text, st.just("zero"), text, st.just("passed"), whole, whole, truth, whole, whole),
    st.builds(Gap, whole, whole, whole, text),
    st.builds(Event, whole, text, text),
    st.builds(CommandResult, whole, text, truth, text),
)
anything = st.recursive(
    st.none() | truth | whole | real | text | st.binary(max_size=4), st.lists, max_leaves=8
)


def decode(message):
    return wire.decode_body(wire.decode_header(message), message)


@given(st.lists(records, max_size=8), st.integers(0, 2**63 - 1), st.integers(0, 2**32 - 1), truth)
def test_a_message_gives_back_its_records(sent, stream, first, compress):
    message = wire.encode_message(stream, first, list(map(wire.encode_record, sent)), compress=compress)
    assert wire.decode_header(message)[2:] == (stream, first, len(sent))
    assert decode(message) == sent


@given(st.lists(records, min_size=1, max_size=4), anything, st.data())
def test_a_stranger_among_records_takes_none_with_it(sent, stranger, data):
    encoded = list(map(wire.encode_record, sent))
    place = data.draw(st.integers(0, len(sent)))
    encoded.insert(place, msgspec.msgpack.encode(stranger))
    found = list(decode(wire.encode_message(1, 0, encoded)))
    del found[place]
    assert found == sent


@given(st.lists(records, min_size=1, max_size=4), truth, st.data())
def test_a_changed_or_cut_message_is_read_or_refused_and_never_a_crash(sent, compress, data):
    message = bytearray(wire.encode_message(1, 0, list(map(wire.encode_record, sent)), compress=compress))
    with pytest.raises(wire.WireError):
        decode(bytes(message[: data.draw(st.integers(0, len(message) - 1))]))
    message[data.draw(st.integers(0, len(message) - 1))] ^= data.draw(st.integers(1, 255))
    with suppress(wire.WireError):
        assert len(decode(bytes(message))) == len(sent)


@pytest.mark.parametrize("body", [bytes(50_000_000), b"\x91" * 100_000], ids=["bomb", "deep"])
def test_a_body_that_would_swell_is_refused(body):
    with pytest.raises(wire.WireError):
        decode(struct.pack(">BBqIH", 1, 1, 1, 0, 1) + zlib.compress(body))


def test_a_later_release_may_add_fields():
    longer = msgspec.msgpack.encode([*msgspec.msgpack.decode(wire.encode_record(Anchor(1, 2, 3))), "new"])
    assert wire.decode_record(longer) == Anchor(1, 2, 3)


@given(st.lists(st.tuples(st.floats(width=32), st.integers(0, 2**32 - 1)), min_size=1, max_size=5))
def test_packed_numbers_come_back(pairs):
    values, flags = zip(*pairs, strict=True)
    layout = Layout("a", 10, tuple(Quantity(f"q{i}", "ppb") for i in range(len(pairs))), (Signal("s", "mV"),))
    numbers, masks = pack(values, values[::-1], [7], flags)
    block = unpack(layout, [0], [numbers], [masks])
    assert len(numbers) == packed_sizes(layout)[0]
    np.testing.assert_array_equal([block.values[0], block.uncertainties[0, ::-1]], [values] * 2)
    assert (tuple(block.flags[0]), block.signal("s")) == (flags, [7])


@given(st.lists(st.tuples(*[st.integers(0, 2**32 - 1)] * 3), min_size=1))
def test_squeezing_is_lossless(rows):
    assert expand_words(compress_words(np.array(rows, np.uint32)), 3).tolist() == list(map(list, rows))


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 8))))
def test_ranges_tell_what_is_new_as_a_set_would(spans):
    ranges, seen = Ranges(), set()
    for first, length in spans:
        span = range(first, first + length)
        assert [number for new in ranges.gain(span) for number in new] == sorted({*span} - seen)
        seen.update(span)
        assert [number for part in ranges for number in part] == sorted(seen)


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_any_records_are_acknowledged_and_leave_the_store_readable(request, tmp_path, database):
    url = request.getfixturevalue("postgres_url") if database == "postgresql" else None
    with Site.create(tmp_path, store={"url": url}).open_store(Clock()) as store:
        ingest, goods = Ingest(store), []

        @given(st.lists(records | anything.map(msgspec.msgpack.encode), max_size=12))
        def send(sent):
            box = FakeBox("a")
            good = box.readings(T0 + len(goods) * 10_000, [len(goods)])
            goods.append((good[0].time_ms, len(goods)))
            ((_, ack),) = ingest.take(box.messages([*sent, *good]))
            assert wire.decode_ack(ack).ranges == [(box.stream, 0, len(sent) + 2)]

        send()
        assert set(goods) <= set(received(store, "a"))
        store.rollups.catch_up()
        assert store.readings.newest()["a"] is not None
        assert sum(map(len, reading_frames(store, Selection()))) == len(received(store, "a")) > 0
        assert sum(map(len, means_frames(store, "minute", Selection(), detail=True))) > 0


class Delivery(RuleBasedStateMachine):
    """A network that drops, repeats and reorders both ways, between two ends that crash."""

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.site = Site.create(self.folder / "site")
        self.store = self.site.open_store(Clock())
        self.ingest = Ingest(self.store)
        self.made, self.now, self.upward, self.downward, self.saved = [], 0.0, [], [], None
        self.start_box()

    def start_box(self):
        self.outbox = Outbox(self.folder / "outbox.db", 10**9, lambda: T0, durable=False)
        self.outbox.append(BOX.layout)
        self.outbox.commit()
        self.dispatch = Dispatch(self.outbox)

    @rule(count=st.sampled_from([1, 2, 7, 600]))
    def measure(self, count):
        first = len(self.made)
        for value, reading in enumerate(
            BOX.readings(T0 + first * 10_000, range(first, first + count)), first
        ):
            self.outbox.append(reading, 10_000)
            self.made.append((reading.time_ms, value))
        self.outbox.commit()
        self.send(0)

    @rule(wait_s=st.sampled_from([0, 5, 100]))
    def send(self, wait_s):
        self.now += wait_s
        self.dispatch.release()
        self.upward += self.dispatch.due(self.now)

    @staticmethod
    def pick(queue, place, repeat):
        return queue[place % len(queue)] if repeat else queue.pop(place % len(queue))

    @precondition(lambda self: self.upward)
    @rule(place=st.integers(0, 9), repeat=truth)
    def arrive(self, place, repeat):
        message = self.pick(self.upward, place, repeat)
        self.downward += [ack for _, ack in self.ingest.take([(topics.records("a"), message)])]

    @precondition(lambda self: self.downward)
    @rule(place=st.integers(0, 9), repeat=truth)
    def acknowledge(self, place, repeat):
        self.dispatch.acknowledged(wire.decode_ack(self.pick(self.downward, place, repeat)), self.now)

    @rule(upward=truth)
    def drop(self, upward):
        del (self.upward if upward else self.downward)[::2]

    @rule()
    def crash_box(self):
        self.outbox._file.close()
        self.start_box()

    @rule(roll_up=truth)
    def crash_gateway(self, roll_up):
        if roll_up:
            self.store.rollups.catch_up()
        self.ingest = Ingest(self.store)

    @rule()
    def back_up_or_restore(self):
        self.store.close()
        if self.saved is None:
            self.saved = self.store.file.read_bytes()
        else:
            self.store.file.write_bytes(self.saved)
            self.store.set_counter("epoch", new_epoch())
            self.ingest, self.saved = Ingest(self.store), None

    @invariant()
    def nothing_is_doubled_or_made_up(self):
        stored = received(self.store, "a")
        assert len(set(stored)) == len(stored)
        assert set(stored) <= set(self.made)

    def teardown(self):
        self.downward.clear()
        self.measure(1)  # a box learns of a restore from its next acknowledgement
        for _ in range(50):
            self.send(100)
            while self.upward:
                self.arrive(0, False)
                self.acknowledge(0, False)
            if not self.outbox.pending():
                break
        try:
            assert not self.outbox.pending()
            assert received(self.store, "a") == self.made
        finally:
            self.outbox.close()
            self.store.close()
            shutil.rmtree(self.folder)


TestDelivery = Delivery.TestCase
TestDelivery.settings = settings(max_examples=30, stateful_step_count=30)
