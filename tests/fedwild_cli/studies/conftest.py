import json

import pytest

from fedwild.messages import wire
from fedwild.messages.wire import unpack_json
from fedwild_cli.launch import capacity


@pytest.fixture(autouse=True)
def one_core(monkeypatch):
    """Folds train in this process, where the tests can watch them."""
    monkeypatch.setattr(capacity, "usable_cores", lambda: 1)


@pytest.fixture(scope="session")
def quick(small_overrides):
    """Plain averaging on the stripes, with no domain held out."""
    chosen = small_overrides("recipe=fedavg", "train.epochs=1")
    return [each for each in chosen if not each.startswith(("data.holdout", "engine"))]


@pytest.fixture
def requests(monkeypatch):
    """Every request that sites get. `requests.before(request)` may raise, as a crash would."""
    import client_app.handlers

    class Requests(list):
        def before(self, request):
            pass

        def trained_rounds(self):
            found = [(each["run"], each["round"]) for each in self if each["step"] == "train"]
            return [number for _, number in dict.fromkeys(found)]

    seen, respond = Requests(), client_app.handlers.respond

    def watched(body, node_config):
        request = unpack_json(wire.decode(body)["request"])
        seen.before(request)
        seen.append(request)
        return respond(body, node_config)

    monkeypatch.setattr(client_app.handlers, "respond", watched)
    return seen


@pytest.fixture(scope="session")
def summary_in():
    return lambda folder: json.loads((folder / "summary.json").read_text())
