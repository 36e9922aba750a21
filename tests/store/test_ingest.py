import struct

import msgspec
import numpy as np
import pytest
from sqlalchemy import func, select

from support.fake_box import DAY, HOUR, MINUTE, T0, Clock, FakeBox, Listener, deliver, received
from vocsense_core import topics, wire
from vocsense_core.flags import Flag
from vocsense_core.records import Anchor, CommandResult, Event, Gap, Health, Quantity, Routine, layout_id
from vocsense_gateway.ingest.ingest import Ingest
from vocsense_gateway.site import Site
from vocsense_gateway.store import tables
from vocsense_gateway.store.database import StoreUnavailable

replace = msgspec.structs.replace


def take(ingest, messages):
    return {topics.box_of(topic): wire.decode_ack(ack) for topic, ack in ingest.take(messages)}


def values(store, box="a"):
    return [value for _, value in received(store, box)]


def reasons(store):
    return [row.reason for row in reversed(store.records.set_aside())]


def health(time_ms, software, trusted=True):
    return Health(time_ms, trusted, software, 0.0, 10**9)


def test_one_commit_acknowledges_each_box_by_ranges(store):
    a, b, ingest = FakeBox("a"), FakeBox("b"), Ingest(store)
    first, second, third, live = a.messages(a.readings(T0, range(7)), size=2)
    acks = take(ingest, [live, first, *b.messages(b.readings(T0, [9])), second])

    assert acks["a"].ranges == [(a.stream, 6, 2), (a.stream, 0, 4)]
    assert acks["b"].ranges == [(b.stream, 0, 2)]
    assert acks["a"].epoch == store.counter("epoch") != 0
    assert ingest.counts["commits"] == 1
    assert values(store) == [0, 1, 2, 5, 6]
    assert take(ingest, [third])["a"].ranges == [(a.stream, 4, 2)]
    assert values(store) == list(range(7))


def test_duplicates_are_acknowledged_again_and_stored_once_across_a_restart(store):
    box, listener = FakeBox("a"), Listener()
    readings = box.readings(T0, range(10))
    messages = box.messages(readings[:6])
    Ingest(store, listener).take(messages * 2)
    store.rollups.catch_up()
    box.sequence = 3  # a resend cut differently, which overlaps what has come
    again = Ingest(store, listener)

    assert take(again, messages + box.messages(readings[2:]))["a"].ranges == [
        (box.stream, 0, 7),
        (box.stream, 3, 8),
    ]
    assert values(store) == list(range(10))
    assert listener.fresh == readings
    assert again.counts["duplicates"] == 11


def test_the_key_is_never_the_time(store):
    for value in (1, 2):  # two starts of one box, each from sequence number 0
        box = FakeBox("a")
        deliver(store, box, box.readings(T0, [value]))
    assert received(store, "a") == [(T0, 1), (T0, 2)]


def test_a_failed_commit_stores_and_remembers_nothing(store, mocker):
    box, ingest = FakeBox("a"), Ingest(store)
    messages = box.messages(box.readings(T0, [1, 2]))
    failure = mocker.patch.object(ingest, "_observe", side_effect=StoreUnavailable("The disk is full."))
    with pytest.raises(StoreUnavailable):
        ingest.take(messages)
    assert store.boxes.names() == []
    mocker.stop(failure)
    ingest.take(messages)
    assert values(store) == [1, 2]


def test_a_fault_in_the_observer_neither_loses_readings_nor_keeps_half_its_work(store):
    class Faulty(Listener):
        def observe(self, connection, fresh):
            store.audit.add("service", "half", "done")
            connection.exec_driver_sql("INSERT INTO boxes VALUES (NULL, NULL)")

    box = FakeBox("a")
    ingest = Ingest(store, Faulty())
    ingest.take(box.messages(box.readings(T0, [1])))
    assert (values(store), store.audit.entries(), ingest.counts["screen_failures"]) == ([1], [], 1)
    assert not ingest.observed


def test_readings_wait_for_their_layout_which_is_asked_for(store):
    box, listener = FakeBox("a"), Listener()
    ingest = Ingest(store, listener)
    layout, *readings = box.messages(box.readings(T0, [1, 2]), size=1)

    for _ in range(2):  # the first acknowledgement may be lost
        ack = take(ingest, readings)["a"]
        assert (ack.ranges, ack.unknown_layouts) == ([(box.stream, 1, 2)], [layout_id(box.layout)])
    assert (values(store), listener.fresh) == ([], [])
    assert take(Ingest(store, listener), [layout])["a"].unknown_layouts == []
    assert values(store) == [1, 2]
    assert len(listener.fresh) == 2


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (1, 2, 0), (2, 1, 0), (1, 0, 2), (2, 0, 1)])
def test_an_anchor_dates_the_readings_of_its_boot_in_any_order(store, order):
    box, listener = FakeBox("a"), Listener()
    early = box.readings(T0 - 200 * DAY, [5] * 360, trusted=False, uptime_ms=30_000)
    anchor = Anchor(box.boot, 30_000 + 2 * HOUR, T0 + 2 * HOUR)
    parts = [box.messages([]), box.messages(early), box.messages([anchor])]
    for i in order:
        Ingest(store, listener).take(parts[i])
    store.rollups.catch_up()

    (block,) = store.readings.blocks("a", 0, T0 + DAY)
    assert block.time_ms.tolist() == list(range(T0, T0 + HOUR, 10_000))
    assert not block.flags.any()
    assert store.means.hours(0, T0 + DAY)[["time_ms", "mean"]].values.tolist() == [[T0, 5]]
    assert len(listener.fresh) == 360


def test_undated_readings_are_flagged_stay_out_of_means_and_reach_alarms_as_current(store):
    store.clock = Clock(T0)
    box, other, listener = FakeBox("a"), FakeBox("a"), Listener()
    deliver(store, box, box.readings(T0 - 90 * DAY, [7] * 360, trusted=False), listener)
    deliver(store, other, [Anchor(other.boot, 0, T0)])

    (block,) = store.readings.blocks("a", 0, T0)
    assert (block.flags == Flag.CLOCK_UNSYNCED).all()
    assert store.means.hours(0, T0 + DAY).empty
    assert [reading.time_ms for reading in listener.fresh[-2:]] == [T0 - 10_000, T0]
    assert store.readings.newest()["a"].flags.tolist() == [[Flag.CLOCK_UNSYNCED]]


def test_bad_records_are_set_aside_with_reasons_and_take_no_good_ones_with_them(store):
    store.clock = Clock(T0)
    box, ingest = FakeBox("a"), Ingest(store)
    good = box.readings(T0 - HOUR, [1, 2])
    bad = [
        msgspec.msgpack.encode([1, "not a reading"]),
        msgspec.msgpack.encode([99]),
        Event(T0, "note", "x" * 70_000),
        Anchor(1, 0, T0 + 2 * HOUR),
        Gap(-5, T0, 1, "lost"),
        replace(good[0], time_ms=T0 + 400 * DAY),
        replace(good[0], time_ms=2**64 - 1),
        replace(good[0], numbers=b"short"),
        replace(good[0], layout=2**64 - 1),
    ]
    ack = take(ingest, box.messages([good[0], *bad, good[1]]))["a"]

    assert (ack.ranges, ack.unknown_layouts) == ([(box.stream, 0, 12)], [])
    assert values(store) == [1, 2]
    expected = ["decoded", "decoded", "65536 bytes", "ahead", "1970", "ahead", "1970", "not fit", "63 bits"]
    assert [word in reason for word, reason in zip(expected, reasons(store), strict=True)] == [True] * 9
    assert ingest.counts["set_aside"] == store.counter("set_aside") == 9


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda m: b"\x02" + m[1:], "format 2, and this release reads format 1"),
        (lambda m: m[:-3], "not an array of records"),
        (lambda m: m + bytes(wire.MAX_MESSAGE_BYTES), "over the limit"),
        (lambda m: m[:1] + b"\x01" + m[2:], "cannot be decompressed"),
    ],
)
def test_an_unreadable_message_is_acknowledged_and_a_sound_copy_still_stored(store, change, reason):
    box, ingest = FakeBox("a"), Ingest(store)
    ((topic, message),) = box.messages(box.readings(T0, [1, 2]))
    for _ in range(2):
        assert take(ingest, [(topic, change(message))])["a"].ranges == [(box.stream, 0, 3)]
    (found,) = reasons(store)
    assert reason in found
    ingest.take([(topic, message)])
    assert values(store) == [1, 2]


def test_rubbish_without_a_header_or_a_box_name_blocks_nothing(store):
    box = FakeBox("a")
    messages = box.messages(box.readings(T0, [1]))
    header = struct.pack(">BBqIH", 1, 0, -1, 2**32 - 1, 65535)
    rubbish = [(topics.records("a"), b""), (topics.records("x y"), messages[0][1])]
    Ingest(store).take([*rubbish, (topics.records("a"), header), *messages])
    assert values(store) == [1]
    assert store.boxes.names() == ["a"]
    assert len(reasons(store)) == 3


@pytest.mark.parametrize("readings_first", [False, True])
def test_a_box_cannot_speak_for_another(store, readings_first):
    victim, forger, ingest = FakeBox("a"), FakeBox("a"), Ingest(store)
    deliver(store, victim, victim.readings(T0, [1]))
    forged = [(topics.records("b"), m) for _, m in forger.messages(forger.readings(T0, [666]), size=1)]
    for message in reversed(forged) if readings_first else forged:
        ack = take(ingest, [message])["b"]

    assert ack.unknown_layouts == []
    assert (values(store, "a"), values(store, "b")) == ([1], [])
    assert reasons(store) == [
        "The layout names the box 'a', but came on the topic of b.",
        "The reading's layout was set aside.",
    ]


@pytest.mark.parametrize(
    "change",
    [
        {"period_s": float("nan")},
        {"period_s": 0.0},
        {"quantities": ()},
        {"quantities": (Quantity("time", "ppb"),)},
        {"quantities": (Quantity("VOC", "ppb"),)},
        {"quantities": (Quantity("=cmd()", "ppb"),)},
        {"quantities": (Quantity("voc", "ppb"),) * 2},
        {"quantities": (Quantity("voc", "ppb", "a\0b"),)},
        {"quantities": (Quantity("voc", "ppb", molar_mass=-1.0),)},
    ],
)
def test_a_layout_past_the_limits_is_set_aside(tmp_path, change):
    with Site.create(tmp_path / "site").open_store() as store:
        box = FakeBox("a")
        box.layout = replace(box.layout, **change)
        assert deliver(store, box, []) == []
        assert (len(reasons(store)), store.units.all()) == (1, {})


def test_what_a_slow_gateway_clock_set_aside_can_be_stored_later(store):
    store.clock = clock = Clock(T0 - DAY)
    box = FakeBox("a")
    deliver(store, box, [*box.readings(T0, range(5)), msgspec.msgpack.encode([99])])
    Ingest(store).take([(topics.records("a"), b"junk")])
    assert values(store) == []
    clock.now_ms = T0 + DAY
    for _ in range(2):
        Ingest(store).retry_set_aside()
    assert values(store) == list(range(5))
    assert len(reasons(store)) == store.counter("set_aside") == 2


def test_set_aside_data_is_bounded(store):
    Ingest(store).take([(topics.records("a"), bytes([i]) * 1000) for i in range(10)])
    store.records.trim_set_aside(4000)
    with store.read() as connection:
        kept = connection.scalars(select(func.substr(tables.set_aside.c.data, 1, 1))).all()
    assert sorted(kept) == [b"\x07", b"\x08", b"\x09"]


def test_old_health_from_a_backlog_does_not_replace_the_newest(store):
    store.clock = Clock(T0 + HOUR)
    before, now = FakeBox("a"), FakeBox("a")
    earlier = now.messages([health(T0 - DAY, "unsynchronised", trusted=False)])
    for messages in (now.messages([health(T0, "new")]), earlier, before.messages([health(T0 - HOUR, "old")])):
        Ingest(store).take(messages)
    assert store.records.health() == {"a": (health(T0, "new"), T0 + HOUR)}


def test_other_records_are_filed_and_routines_dated(store):
    box = FakeBox("a")
    routine = Routine("r", "zero", "voc", "passed", 1000, 61_000, False, box.boot, 90_000, next_due_ms=DAY)
    others = [Gap(T0, T0 + HOUR, 360, "full"), Event(T0, "start", "a\0b"), CommandResult(T0, "c", True, "")]
    committed = deliver(store, box, [routine, routine, *others])
    deliver(store, box, [Anchor(box.boot, 90_000, T0)])

    assert [record for _, record in committed] == [box.layout, *others, routine]
    (dated,) = store.records.find(Routine, "a")
    assert (dated.time_ms, dated.record.start_ms) == (T0, T0 - MINUTE)
    assert dated.record.next_due_ms == T0 - 61_000 + DAY
    assert [store.records.find(type(record))[0].record for record in others] == others
    assert len(store.records.find(Gap, start_ms=T0 + 1, end_ms=T0 + 2)) == 1
    assert store.records.find(Gap, end_ms=T0) == store.records.find(Routine, after_id=dated.id) == []


def test_packing_keeps_every_bit(store):
    box = FakeBox("a", {"voc": "ppb", "pm25": "µg/m³"}, signals={"pid_mv": "mV", "voc_peak": "ppb"})
    random = np.random.default_rng(1)
    numbers = random.integers(0, 2**32, (3, 400, 2), np.uint32).view(np.float32)
    flags = random.integers(0, 2**32, (400, 2), np.uint32)
    deliver(store, box, box.readings(T0, numbers[0], flags, numbers[1], numbers[2]))

    with store.read() as connection:
        assert connection.scalar(select(func.count()).select_from(tables.arrivals)) == 0
    (block,) = store.readings.blocks("a", T0, T0 + DAY)
    assert np.stack([block.values, block.signals, block.uncertainties]).tobytes() == numbers.tobytes()
    impossible = (numbers[0] < -900) | (numbers[0] > 1e8)
    assert (block.flags == flags | impossible * int(Flag.OUT_OF_RANGE)).all()
    assert store.readings.newest()["a"].values.tobytes() == numbers[0, -1].tobytes()
