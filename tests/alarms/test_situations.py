import pytest

from support.leak_situations import PAGING, QUIET

SITUATIONS = PAGING | QUIET


@pytest.mark.parametrize("name", SITUATIONS)
def test_it_pages_or_stays_quiet(plant, name):
    situation, levels = SITUATIONS[name]
    site = plant(levels=levels)
    site.health = site.finding = True
    situation(site)
    assert site.pages() or name in QUIET
