import pytest

from support.simulated.network import START, town
from vocsense_training.forecast.train import train

TEST_FROM = START + 32 * 24


@pytest.fixture(scope="session")
def history():
    return town(stations=8, days=45)


@pytest.fixture(scope="session")
def trained(history):
    """Gives the model of a method, trained once on the first 32 days."""
    models = {}

    def model(method="auto"):
        if method not in models:
            models[method] = train(history.until(TEST_FROM - 1), "pm25", method, (1, 3, 24, 30), quick=True)
        return models[method]

    return model
