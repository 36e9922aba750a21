import pytest

from support import servers
from vocsense_core.enrolment import read_enrolment
from vocsense_core.mqtt import Link, tls_context
from vocsense_edge.folder import BoxFolder
from vocsense_gateway.site import Site


class Network:
    """A site made by `gateway init --host`, with real mosquitto on the configuration that it wrote."""

    def __init__(self, root, vocsense, mosquitto):
        self.root, self.folder, self.port, self._vocsense = root, root / "site", servers.free_port(), vocsense
        self.gateway("init", "--host", "127.0.0.1", "--mqtt-port", self.port)
        self.site = Site(self.folder)
        command = [mosquitto, "-c", self.folder / "broker/mosquitto.conf"]
        self.broker = servers.Daemon(command, root / "mosquitto.log", self.port)
        self.links = []

    def gateway(self, command, *words, status=0):
        return self._vocsense("gateway", command, self.folder, *words, status=status).output

    def enroll(self, name, *words, folder=None):
        """Enrols a box and makes its folder."""
        box, file = BoxFolder(self.root / (folder or name)), self.root / f"{folder or name}.json"
        self.gateway("enroll", name, *(words or ["--latitude", 54.5, "--longitude", 3]), "-o", file)
        assert read_enrolment(file).port == self.port
        self._vocsense("edge", "init", file, "--folder", box.path, "--simulated")
        return box

    def link(self, box, *subscriptions):
        """As the box in this folder, or with None as the gateway."""
        keys = [self.folder / "keys" / name for name in ("authority.crt", "gateway.crt", "gateway.key")]
        keys = [keys[0], box.certificate, box.key] if box else keys
        self.links.append(Link("127.0.0.1", self.port, "test", subscriptions, tls=tls_context(*keys)))
        return self.links[-1]


@pytest.fixture
def network(tmp_path, vocsense, program):
    network = Network(tmp_path, vocsense, program("mosquitto"))
    with network.broker:
        yield network
        for link in network.links:
            link.close()
