import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.receiver import Receiver
from vocsense_core import wire
from vocsense_core.errors import VocsenseError
from vocsense_core.ranges import Ranges
from vocsense_core.records import Event, Gap, Layout, Quantity, Reading, Routine, layout_id
from vocsense_edge.delivery import outbox as outbox_module
from vocsense_edge.delivery.dispatch import Dispatch
from vocsense_edge.delivery.outbox import Outbox

LAYOUT = Layout("b1", 10.0, (Quantity("voc", "ppb"),))
ROUTINE = Routine("r1", "zero", "voc", "passed", 0, 1, True, 1, 1)


def opened(path, max_bytes=10**9):
    outbox = Outbox(path, max_bytes, lambda: 1_800_000_000_000, durable=False)
    outbox.append(LAYOUT)
    return outbox


def measure(outbox, numbers, every=50):
    for number in numbers:
        outbox.append(Reading(layout_id(LAYOUT), number * 10_000, True, 1, number, bytes(200)), 10_000)
        if number % every == 0:
            outbox.commit()
    outbox.commit()


def numbers(receiver):
    return sorted(reading.uptime_ms for reading in receiver.of(Reading))


def fill_disk(outbox):
    db = outbox._file._db
    db.execute(f"PRAGMA max_page_count = {db.execute('PRAGMA page_count').fetchone()[0]}")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "outbox.db"


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 40), st.integers(0, 40))))
def test_ranges_behave_as_a_set(changes):
    ranges, plain = Ranges(), set()
    for adding, start, stop in changes:
        (ranges.add if adding else ranges.remove)(range(start, stop))
        (plain.update if adding else plain.difference_update)(range(start, stop))
    assert [n for span in ranges for n in span] == sorted(plain) == [n for n in range(41) if n in ranges]
    assert ranges.edges == sorted(set(ranges.edges))


STEPS = [
    "measure",
    "burst",
    "send",
    "deliver",
    "lose",
    "repeat",
    "answer",
    "wait",
    "crash",
    "stop",
    "restore",
]


@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 99)), min_size=20, max_size=80))
def test_every_reading_is_stored_once_whatever_is_lost_repeated_or_restarted(tmp_path_factory, steps):
    path = tmp_path_factory.mktemp("outbox") / "outbox.db"
    outbox, receiver, made, now, up, down = opened(path), Receiver(), 0, 0.0, [], []
    dispatch = Dispatch(outbox)
    for step, choice in steps:
        if step in ("measure", "burst"):
            count = 1 if step == "measure" else 7 * choice
            measure(outbox, range(made, made + count), every=1000)
            made += count
            dispatch.release()
        elif step == "send":
            up += dispatch.due(now)
        elif step in ("deliver", "repeat") and up:
            down.append(receiver.take(up[choice % len(up)] if step == "repeat" else up.pop(choice % len(up))))
        elif step == "lose" and (queue := up if choice % 2 else down):
            queue.pop(choice % len(queue))
        elif step == "answer" and down:
            dispatch.acknowledged(down.pop(choice % len(down)), now)
        elif step == "wait":
            now += choice
        elif step in ("crash", "stop"):
            (outbox.close if step == "stop" else outbox._file.close)()
            outbox = opened(path)
            outbox.commit()
            dispatch = Dispatch(outbox)
        elif step == "restore":
            receiver = Receiver(receiver.epoch + 1)
    measure(outbox, [made])
    receiver.drain(dispatch, now + 1000).drain(dispatch, now + 2000)
    assert numbers(receiver) == list(range(made + 1))
    assert not outbox.pending()
    assert outbox.backlog_hours() == 0
    outbox.close()


def test_fault_23_an_outage_is_kept_on_disk_and_survives_a_restart(path):
    outbox = opened(path)
    measure(outbox, range(70_200), every=5000)  # more than paho's queue holds
    assert not outbox._unwritten
    outbox.close()
    outbox = opened(path)
    assert outbox.backlog_hours() == pytest.approx(195)
    assert numbers(Receiver().drain(Dispatch(outbox))) == list(range(70_200))


def test_fault_24_a_reconnect_sends_live_readings_first_and_a_small_window_of_backlog(path):
    outbox, receiver = opened(path), Receiver()
    dispatch = Dispatch(outbox)
    measure(outbox, range(5000))
    dispatch.release()
    for message in dispatch.due(0):
        receiver.take(message)
    layout, live, backlog = receiver.messages
    assert (layout, live[-1].uptime_ms, backlog[0].uptime_ms, len(backlog)) == ([LAYOUT], 4999, 0, 100)
    assert dispatch.due(1) == []
    receiver.drain(dispatch, 100)
    assert max(map(len, receiver.messages)) == 500
    assert numbers(receiver) == list(range(5000))


def test_fault_25_what_the_broker_drops_is_sent_again(path):
    outbox = opened(path)
    dispatch = Dispatch(outbox)
    measure(outbox, range(3))
    dispatch.release()
    assert dispatch.due(0) and outbox.pending()
    assert numbers(Receiver().drain(dispatch, 60)) == [0, 1, 2]


def test_a_silent_gateway_is_not_sent_the_same_backlog_over_and_over(path):
    outbox, receiver = opened(path), Receiver()
    dispatch = Dispatch(outbox)
    for number in range(720):
        measure(outbox, [number])
        dispatch.release()
        for message in dispatch.due(number * 10):
            receiver.take(message)
    assert numbers(receiver) == list(range(720))  # live readings are still offered
    assert sum(map(len, receiver.messages)) < 3 * 720


def test_a_new_epoch_brings_back_acknowledged_records_even_after_a_restart(path):
    outbox = opened(path)
    measure(outbox, range(900))
    Receiver().drain(Dispatch(outbox))
    outbox.close()
    outbox = opened(path)
    assert outbox.backlog_hours() == 0
    assert numbers(Receiver(epoch=2).drain(Dispatch(outbox))) == list(range(900))


def test_a_layout_that_the_gateway_lacks_is_sent_again_once(path):
    outbox = opened(path)
    dispatch = Dispatch(outbox)
    measure(outbox, [0])
    Receiver().drain(dispatch)
    for _ in range(3):
        dispatch.acknowledged(wire.Ack(1, 1, [], [layout_id(LAYOUT), 12345]), 0)
    assert list(Receiver().drain(dispatch).stored.values()) == [LAYOUT]


def test_acknowledgements_for_a_cloned_card_settle_nothing_of_ours(path, tmp_path):
    first = opened(path)
    measure(first, range(10))
    first._file.checkpoint()
    shutil.copy(path, tmp_path / "clone.db")
    clone, receiver = opened(tmp_path / "clone.db"), Receiver()
    measure(first, range(10, 50))
    measure(clone, range(100, 130))
    ours, theirs = Dispatch(clone), Dispatch(first)
    for message in theirs.due(0):
        ours.acknowledged(receiver.take(message), 0)
    assert numbers(receiver.drain(ours)) == [*range(50), *range(100, 130)]


def test_a_full_outbox_drops_acknowledged_records_first(path):
    outbox = opened(path, 400_000)
    measure(outbox, range(1000))
    receiver = Receiver().drain(Dispatch(outbox))
    measure(outbox, range(1000, 2200))
    assert numbers(receiver.drain(Dispatch(outbox))) == list(range(2200))
    assert not receiver.of(Gap)


def test_a_full_outbox_then_drops_the_oldest_readings_and_records_the_gap(path):
    outbox = opened(path, 400_000)
    outbox.append(ROUTINE)
    measure(outbox, range(4000))
    outbox.close()
    assert path.stat().st_size < 430_000
    receiver = Receiver().drain(Dispatch(opened(path)))
    kept, gaps = numbers(receiver), receiver.of(Gap)
    assert kept == list(range(kept[0], 4000))
    assert sum(gap.readings for gap in gaps) == kept[0] > 2000
    assert (min(g.start_ms for g in gaps), max(g.end_ms for g in gaps)) == (0, kept[0] * 10_000)
    assert receiver.of(Routine) == [ROUTINE]


def test_a_power_cut_between_making_room_and_writing_is_not_taken_for_damage(path):
    outbox = opened(path)
    measure(outbox, range(1000))
    outbox.close()
    outbox = opened(path)
    assert outbox._drop(outbox._file, unsent_too=True)
    outbox._file.close()
    assert not Receiver().drain(Dispatch(opened(path))).of(Event)


def test_on_a_full_disk_readings_are_still_sent_and_are_written_when_there_is_room(path):
    outbox = opened(path)
    measure(outbox, range(100))
    fill_disk(outbox)
    measure(outbox, range(100, 600))
    assert "full" in outbox.problem
    assert outbox.backlog_hours() == pytest.approx(600 / 360)
    assert numbers(Receiver().drain(Dispatch(outbox))) == list(range(600))
    outbox._file._db.execute("PRAGMA max_page_count = 100000")
    outbox.close()
    assert not outbox.problem
    assert numbers(Receiver(epoch=2).drain(Dispatch(opened(path)))) == list(range(600))


def test_on_a_full_disk_memory_is_bounded_and_every_loss_is_in_a_gap(path, monkeypatch):
    monkeypatch.setattr(outbox_module, "IN_MEMORY", 500)
    outbox = opened(path)
    measure(outbox, range(300))
    fill_disk(outbox)
    measure(outbox, range(300, 3000))
    assert len(outbox._unwritten) <= 550
    receiver = Receiver().drain(Dispatch(outbox))
    assert len(numbers(receiver)) + sum(gap.readings for gap in receiver.of(Gap)) == 3000
    assert numbers(receiver)[-200:] == list(range(2800, 3000))


@pytest.mark.parametrize(
    ("damage", "fewest"),
    [
        (lambda data: data[:80_000] + b"\xa5" * 8192 + data[88_192:], 940),
        (lambda data: data[:150_000], 450),
        (lambda data: b"not a database" * 1000, 0),
        (lambda data: data[:100_000] + b"\x01" + data[100_001:], 999),
    ],
    ids=["bad pages", "cut short", "overwritten", "one byte"],
)
def test_fault_18_a_damaged_outbox_is_salvaged_and_reported(path, damage, fewest):
    outbox = opened(path)
    measure(outbox, range(1000))
    outbox.close()
    path.write_bytes(damage(path.read_bytes()))
    outbox, receiver = opened(path), Receiver()
    dispatch = Dispatch(outbox)
    for number in range(1000, 1004):
        measure(outbox, [number])
        receiver.drain(dispatch, number * 200)
    found = numbers(receiver)
    assert found[-4:] == [1000, 1001, 1002, 1003]
    assert fewest <= len(found) - 4 < 1000 and len(found) == len(set(found))
    assert {reading.numbers for reading in receiver.of(Reading)} == {bytes(200)}
    assert "outbox damaged" in [event.kind for event in receiver.of(Event)]
    assert not outbox.problem and not outbox.pending()


def page_of(path, table):
    """Where a table's root page starts."""
    with closing(sqlite3.connect(path)) as db:
        return (
            4096 * db.execute("SELECT rootpage - 1 FROM sqlite_master WHERE name = ?", [table]).fetchone()[0]
        )


@pytest.mark.parametrize(
    ("table", "offset", "garbage", "fewest"),
    [
        ("records", 20 * 4096, b"\xa5" * 8192, 940),
        ("records", 0, b"\xa5" * 4096, 100),
        ("records", 0, b"\x0d" + bytes(4095), 100),
        ("streams", 0, b"\xa5" * 4096, 1000),
        ("streams", 0, b"\x0d" + bytes(4095), 1000),
    ],
    ids=["bad pages", "bad root", "root looks empty", "bad streams", "streams look empty"],
)
def test_readings_lost_to_damage_are_in_a_gap_that_outlasts_a_power_cut(path, table, offset, garbage, fewest):
    outbox = opened(path)
    measure(outbox, range(100))
    receiver = Receiver().drain(Dispatch(outbox))
    measure(outbox, range(100, 1000))
    outbox.close()
    place = page_of(path, table) + offset
    with path.open("r+b") as file:
        file.seek(place)
        file.write(garbage)
    opened(path)._file.close()
    outbox = opened(path)
    dispatch = Dispatch(outbox)
    for number in range(1000, 1004):
        measure(outbox, [number])
        receiver.drain(dispatch, number * 200)
    kept, gaps = numbers(receiver), receiver.of(Gap)
    lost = [number for gap in gaps for number in range(gap.start_ms // 10_000, gap.end_ms // 10_000)]
    assert sorted(kept + lost) == list(range(1004)) and len(kept) >= fewest + 4
    assert sum(gap.readings for gap in gaps) == len(lost)
    assert [event.kind for event in receiver.of(Event)] == ["outbox damaged"]


def test_no_damage_anywhere_in_the_file_stops_new_readings_or_changes_an_old_one(path, tmp_path):
    outbox = opened(path)
    measure(outbox, range(20))
    Receiver().drain(Dispatch(outbox))
    measure(outbox, range(20, 60))
    outbox.close()
    sound, chance = path.read_bytes(), random.Random(0)
    places = [place for place in range(64, len(sound)) if sound[place]]  # most of the rest is padding
    for trial in range(200):
        data = bytearray(sound)
        for place in chance.sample(places, chance.choice([1, 3, 20])):
            data[place] = chance.randrange(256)
        copy = tmp_path / f"{trial}.db"
        copy.write_bytes(data)
        outbox, receiver = opened(copy), Receiver()
        dispatch = Dispatch(outbox)
        for number in range(100, 104):
            measure(outbox, [number])
            receiver.drain(dispatch, number * 200)
            outbox.backlog_hours()
        outbox.close()
        assert numbers(receiver)[-4:] == [100, 101, 102, 103], trial
        assert set(range(20, 60)) <= set(numbers(receiver)) or receiver.of(Event), trial
        assert all(
            r.time_ms == r.uptime_ms * 10_000 and r.numbers == bytes(200) for r in receiver.of(Reading)
        )


def test_an_outbox_that_cannot_be_opened_at_first_loses_nothing(path, mocker):
    outbox = opened(path)
    measure(outbox, range(10))
    outbox.close()
    mocker.patch("sqlite3.connect", side_effect=sqlite3.OperationalError("disk I/O error"))
    outbox = opened(path)
    measure(outbox, range(10, 20))
    assert "I/O error" in outbox.problem
    assert numbers(Receiver().drain(Dispatch(outbox))) == list(range(10, 20))
    mocker.stopall()
    measure(outbox, range(20, 30))
    outbox.close()
    assert numbers(Receiver(epoch=2).drain(Dispatch(opened(path)))) == list(range(30))


def test_new_readings_are_sent_while_the_disk_cannot_be_read(path, mocker):
    outbox = opened(path)
    measure(outbox, range(10))
    dispatch = Dispatch(outbox)
    for method in ("rows", "write"):
        mocker.patch.object(outbox._file, method, side_effect=sqlite3.OperationalError("disk I/O error"))
    measure(outbox, [10])
    receiver = Receiver().drain(dispatch)
    assert numbers(receiver) == [10]
    mocker.stopall()
    assert numbers(receiver.drain(dispatch)) == list(range(11))


def test_a_slow_link_drains_a_backlog_with_few_repeats_and_live_readings_stay_fresh(path):
    outbox, receiver, bytes_a_second = opened(path), Receiver(), 150
    measure(outbox, range(10_000))
    dispatch, queue, free_at, delays = Dispatch(outbox), [], 0.0, {}
    for now in range(1200):
        if now % 10 == 0:
            measure(outbox, [10_000 + now])
            dispatch.release()
        for message in dispatch.due(now):
            free_at = max(free_at, now) + len(message) / bytes_a_second
            queue.append((free_at + 1, message))
        while queue and queue[0][0] <= now:
            dispatch.acknowledged(receiver.take(queue.pop(0)[1]), now)
            for reading in (
                r for r in receiver.messages[-1] if isinstance(r, Reading) and r.uptime_ms >= 10_000
            ):
                delays.setdefault(reading.uptime_ms, now - (reading.uptime_ms - 10_000))
    assert numbers(receiver)[:10_000] == list(range(10_000))
    assert sum(map(len, receiver.messages)) < 1.1 * len(receiver.stored)
    assert len(delays) >= 119 and max(delays.values()) < 30


def test_an_outbox_of_the_first_format_opens(path):
    shutil.copy(Path(__file__).parent.parent / "formats/format-1/outbox.db", path)
    assert numbers(Receiver().drain(Dispatch(opened(path)))) == [3, 4]  # 0 to 2 were acknowledged


def test_an_outbox_of_a_newer_format_is_refused_and_left_alone(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 2")
    before = path.read_bytes()
    with pytest.raises(VocsenseError, match="format 2, newer"):
        opened(path)
    assert path.read_bytes() == before
