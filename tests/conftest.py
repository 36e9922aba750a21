import os
import uuid
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from support import servers
from vocsense.cli import main
from vocsense_gateway.site import Site

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


# These mostly wait on real daemons. Started last, they would leave the other workers idle.
_SLOWEST = (
    "test_working_life",
    "test_outages",
    "test_daemons",
    "test_end_to_end",
    "test_chaos",
    "test_daemon",
)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem not in _SLOWEST)


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("VOCSENSE_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nVOCSENSE_NO_SKIPS is set, and a test was skipped", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def data():
    """The folder of public data."""
    if not os.environ.get("VOCSENSE_DATA"):
        pytest.skip("VOCSENSE_DATA does not name the folder of public data")
    return Path(os.environ["VOCSENSE_DATA"]).resolve()


@pytest.fixture(scope="session")
def program():
    """Gives a system program's path, or skips the test."""
    return lambda name: servers.find_program(name) or pytest.skip(f"{name} is not installed")


@pytest.fixture(scope="session")
def vocsense():
    """Runs the command in this process, checks its exit status, and returns click's result."""

    def run(*words, status=0, input=None):
        result = CliRunner().invoke(main, [str(word) for word in words], input=input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def mosquitto(program, tmp_path):
    program("mosquitto")
    with servers.mosquitto(tmp_path) as broker:
        yield broker


@pytest.fixture(scope="session")
def postgres_server(program):
    program("initdb")
    with servers.postgres("fsync=off") as url:
        yield url


@pytest.fixture
def postgres_url(postgres_server):
    """The URL of a new, empty database."""
    import psycopg

    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(postgres_server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{postgres_server.rpartition('/')[0]}/{name}"


@pytest.fixture(params=["sqlite", "postgresql"])
def site(request, tmp_path):
    url = request.getfixturevalue("postgres_url") if request.param == "postgresql" else None
    return Site.create(tmp_path / "site", store={"url": url}, mqtt={"port": 0}, web={"port": 0})


@pytest.fixture
def store(site):
    """On the real clock; set `store.clock` for another."""
    with site.open_store() as store:
        yield store
