import pytest
from hypothesis import given
from hypothesis import strategies as st

from vocsense_gateway.alarms.rules.episodes import Sample, absorb
from vocsense_gateway.config.alarms import Level

LEVEL = Level(quantity="voc", level=500, unit="ppb")
HOLD_MS = 300_000


def near_level(values):
    return [
        Sample(i * 10_000, 10_000, v, False, False) for i, v in enumerate(values) if v >= LEVEL.clear_below
    ]


def raised(*batches):
    episodes = []
    for batch in batches:
        absorb(episodes, batch, "box", LEVEL, HOLD_MS)
    return [episode for episode in episodes if episode.text]


@pytest.mark.parametrize(
    ("values", "alarms"),
    [
        ([600, 600], 0),
        ([600, 600, 600], 1),
        ([600, 0, 600, 0, 600], 1),
        ([550, 0, 0, 550, 0, 0, 550], 0),
        ([5000, 5000], 0),
        ([490, 490, 490, 740] * 3, 1),
        ([490, 490, 490, 510] * 30, 0),
        ([5000, *[0] * 25, 5000, *[0] * 25, 5000], 1),
        ([499] * 50, 0),
        ([600] * 3 + [450] * 100 + [600] * 3, 1),
        ([600] * 3 + [0] * 29 + [600] * 3, 1),
        ([600] * 3 + [0] * 30 + [600] * 3, 2),
    ],
)
def test_duration_and_hysteresis(values, alarms):
    assert len(raised(near_level(values))) == alarms


def test_two_streams_of_a_cloned_card_do_not_add_up():
    assert not raised(near_level([600, 600]), near_level([700, 700]))


@given(st.lists(st.sampled_from([0] * 12 + [450, 510, 610, 2010]), max_size=30), st.randoms())
def test_any_order_of_arrival_raises_what_the_plain_rule_raises(values, random):
    above = [value * (value >= 500) for value in values]
    stretches = [slice(first, end) for end in range(len(above) + 1) for first in range(end)]
    expected = any(
        sum(map(bool, above[some])) >= 3
        and max(2 * sum(above[some]), sum(values[some])) >= 500 * len(values[some])
        for some in stretches
    )
    samples = near_level(values)
    random.shuffle(samples)
    assert bool(raised(*([sample] for sample in samples))) == expected
