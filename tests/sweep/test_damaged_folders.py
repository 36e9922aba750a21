"""Sites, boxes and captures with a damaged file inside."""

from pathlib import Path

import pytest

from support.commands.jobs import JOBS
from tests.sweep.trials import SPOILS, assert_none, copy_of, refusal_fault


def bad_pages(data):
    """All but the first page of every table's tree, so that the store opens and fails later."""
    size = int.from_bytes(data[16:18])
    pages = [data[at : at + size] for at in range(0, len(data), size)]
    kept = (b"CREATE ", b"0001")
    return b"".join(page if any(word in page for word in kept) else b"\xff" * size for page in pages)


def on(folder):
    return [job.line for job in JOBS if folder in job.line.split() and not job.needs_daemon]


def named(*names):
    return [job.line for job in JOBS if job.name in names]


ISSUING = named("gateway enroll", "gateway renew")
CASES = [
    *(("site/gateway.toml", line) for line in on("site")),
    *(("site/store.db", line) for line in on("site")),
    *(("secure/store.db", line) for line in on("secure")),
    *((f"secure/keys/{name}", line) for name in ("authority.crt", "authority.key") for line in ISSUING),
    *(("secure/broker/broker.crt", line) for line in ISSUING),
    *(("box/box.toml", line) for line in named("edge run", "edge doctor")),
    ("box/box.toml", "edge init enrolment.json --folder box"),
    *((f"windows/{name}", *on("windows")) for name in ("capture.json", "window-00001.npz")),
]


@pytest.fixture(autouse=True)
def daemons_stop_once_started(monkeypatch):
    def serve(daemon, _port):
        with daemon:
            pass

    monkeypatch.setattr("vocsense_gateway.cli.site.serve", serve)


@pytest.mark.parametrize(
    ("file", "line"), CASES, ids=[f"{f}: {' '.join(line.split()[:3])}" for f, line in CASES]
)
def test_a_damaged_file_is_named(workspace, file, line):
    words, path, faults = workspace.words(line), Path(file), {}
    with copy_of(workspace, words):
        data = path.read_bytes()
        for how, spoil in (SPOILS | ({"bad pages": bad_pages} if path.suffix == ".db" else {})).items():
            path.write_bytes(spoil(data))
            faults[how] = refusal_fault(words, 1, path.name)
        if path.suffix != ".npz" and "init" not in words:
            path.unlink()
            faults["missing"] = refusal_fault(words, 1, path.name, "There is no box")
    assert_none(faults)
