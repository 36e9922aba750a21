"""Real servers on loopback, for tests and benchmarks."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

VOCSENSE = [sys.executable, "-m", "vocsense"]


def find_program(name):
    folders = [os.environ["PATH"], "/usr/sbin", *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    return shutil.which(name, path=os.pathsep.join(folders))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what, seconds=120):
    """Return the condition's first true value. The limit only ends a hang: it is not a timing."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.05)
    return result


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Daemon:
    """A process that can be killed and started again, with its output in `log`."""

    def __init__(self, command, log, port=None, **popen):
        self.command, self.log, self.port, self._popen = [str(word) for word in command], log, port, popen
        self.process = None

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, **self._popen)
        if self.port:
            wait_until(self._ready, f"{self.command} to listen")
        return self

    def _ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.command} ended:\n{self.log.read_text()}")
        return listening(self.port)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(60)
        except subprocess.TimeoutExpired:
            self.kill()
            raise

    __enter__ = start

    def __exit__(self, *_):
        self.stop()


def mosquitto(folder, extra=""):
    """Plain mosquitto with its default limits, not yet started."""
    port = free_port()
    config = folder / "mosquitto.conf"
    config.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n{extra}")
    return Daemon([find_program("mosquitto"), "-c", config], folder / "mosquitto.log", port)


@contextmanager
def postgres(*settings):
    """A new PostgreSQL cluster; yields the URL of its `postgres` database."""
    user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        if user:
            shutil.chown(folder, user)

        def run(program, *words):
            command = [find_program(program), "-D", folder / "data", *words]
            subprocess.run(command, user=user, cwd=folder, check=True, capture_output=True)

        run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync")
        options = " ".join([f"-h 127.0.0.1 -p {port} -k {folder}", *(f"-c {s}" for s in settings)])
        run("pg_ctl", "start", "-w", "-t", "120", "-l", folder / "log", "-o", options)
        try:
            yield f"postgresql://postgres@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")
