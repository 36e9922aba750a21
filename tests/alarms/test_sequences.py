"""`make bench-alarms` plays thousands."""

import pytest

from support.alarm_sequences import ALARMS, BROKEN_RULES, OnStore, RulesAlone, play, sequences_to_catch


def test_the_oracle_finds_no_page_missing_or_needless():
    events = {event for seed in range(200) for event in play(seed, RulesAlone())}
    assert events >= {"opened", "repeated", "worsened", "spread", "reopened", "unshelved", "shelved", "ended"}


@pytest.mark.parametrize("seed", [1, 2])
def test_nor_through_the_store(plant, seed):
    assert "acknowledged" in play(seed, OnStore(plant(**ALARMS)))


@pytest.mark.parametrize("rule", BROKEN_RULES)
def test_it_catches_a_broken_rule(rule):
    assert sequences_to_catch(rule, 200)
