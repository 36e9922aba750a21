import pytest

from support.daemon_plant import daemon_plant
from support.outages import OUTAGES


@pytest.mark.parametrize("name", OUTAGES)
def test_through_the_daemon(tmp_path, program, name):
    program("mosquitto")
    with daemon_plant(tmp_path) as site:
        OUTAGES[name](site)
        assert site.pages()
