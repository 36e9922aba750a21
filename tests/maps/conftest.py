import numpy as np
import pytest


@pytest.fixture
def networks(tmp_path):
    """Makes sites, and closes their stores."""
    from tests.maps.network import Network

    made = []

    def make(**settings):
        made.append(Network(tmp_path / f"site-{len(made)}", **settings))
        return made[-1]

    yield make
    for network in made:
        network.store.close()


@pytest.fixture(params=["sqlite", "postgresql"])
def network(request, networks):
    if request.param == "sqlite":
        return networks()
    return networks(store={"url": request.getfixturevalue("postgres_url")})


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    """A forecaster of voc in µg/m³, from three weeks that end well before the tests' own hours."""
    from tests.maps.network import FENCE, HERE, START, air
    from vocsense_analysis.forecast.history import NetworkHistory
    from vocsense_training.forecast.train import train

    places = HERE.to_degrees(np.array(list(FENCE.values())))
    history = NetworkHistory(START - 2400, tuple(FENCE), *places, {"voc": air(504, seed=9)}, {"voc": "µg/m³"})
    path = tmp_path_factory.mktemp("model") / "voc.onnx"
    path.write_bytes(train(history, "voc", horizons=[1, 2, 3, 6], quick=True, simulated=True).data)
    return path
