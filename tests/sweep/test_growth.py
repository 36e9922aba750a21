"""What `make bench-all` takes for a miss."""

import pytest

from support.commands.costs import Cost, misses


def costs(time_power, memory_power):
    return [Cost(0.1, 0.4 + 0.3 * n**time_power, 90 + 20 * n**memory_power) for n in (0.1, 1, 10)]


@pytest.mark.parametrize(
    ("powers", "found"),
    [((1, 1), []), ((1.5, 1), ["time outgrows the job"]), ((0, 2), ["memory outgrows the job"])],
)
def test_growth_beyond_proportion_is_seen_behind_the_start_up(powers, found):
    assert misses(costs(*powers)) == found


def test_a_slow_start_and_a_long_silence_are_misses():
    assert misses([Cost(6, 6, 20, silent_s=5)], limit_s=0.3) == ["over 0.3 s", "no progress for 5 s"]
