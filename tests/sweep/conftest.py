import pytest

from support.commands.workspace import Size, Workspace
from vocsense_gateway.runtime.broker import EmbeddedBroker

TINY = Size("tiny", 3, 14, 0.02, 2, 2, 2)


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    broker = EmbeddedBroker("127.0.0.1", 0)
    yield Workspace(tmp_path_factory.mktemp("workspace"), TINY, broker.port)
    broker.stop()
