import msgspec
from hypothesis import given
from hypothesis import strategies as st

from support.fake_box import T0, FakeBox, deliver
from vocsense_core import wire
from vocsense_core.records import Quantity
from vocsense_gateway.ingest.turns import Turns
from vocsense_gateway.site import Site


def message(box, first, records):
    return box, wire.encode_message(1, first, [b"\x90"] * records)


@given(st.lists(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 500)), max_size=12), max_size=5))
def test_each_box_gets_a_bounded_turn_in_every_commit_and_loses_nothing(batches):
    turns, numbers, sent, taken = Turns(), iter(range(100)), [], []
    while batches or turns:
        arrived = [
            message(box, next(numbers), records) for box, records in (batches.pop() if batches else ())
        ]
        sent += arrived
        waiting = {box for box, _ in set(sent) - set(taken)}
        commit = turns.take(arrived)
        taken += commit
        assert {box for box, _ in commit} == waiting
        assert all(sum(wire.record_count(data) for b, data in commit if b == box) < 1000 for box in waiting)
    assert sorted(taken, key=lambda one: one[0]) == sorted(sent, key=lambda one: one[0])


def test_one_box_cannot_fill_the_site_with_quantities(tmp_path):
    box = FakeBox("a")
    layouts = [
        msgspec.structs.replace(box.layout, quantities=(Quantity(f"q{i}", "ppb"),)) for i in range(200)
    ]
    with Site.create(tmp_path).open_store() as store:
        deliver(store, box, layouts)
        other = FakeBox("b", {"voc": "ppb", "h2s": "ppb"})
        deliver(store, other, other.readings(T0, [[1, 2]]))
        assert len(store.units.all()) == 129 and "b" in store.readings.newest()
        assert "at most 128 quantities" in store.records.set_aside("a")[0].reason
