"""The model that a site fits to itself at the end of a run, and keeps."""

from collections.abc import Sequence
from typing import Any

from client_app.methods import SitePart
from client_app.visit import Visit
from fedwild.errors import InputError
from fedwild.payload import Payload, stamp_of, weights_of
from fedwild.runs.folder import RunFolder
from fedwild.runs.trained_model import TrainedModel
from fedwild.trust.guard import Guard
from fedwild.trust.readings import Probe
from models.network import Network

FOLDER = "personal"


def personal_model(visit: Visit, parts: Sequence[SitePart[Any]]) -> tuple[Network, Guard]:
    """Return the site's own model and guard, which are stored like a run in its state folder."""
    folder = RunFolder(visit.site.policy.state / FOLDER / visit.request.run)
    shared = stamp_of(visit.inbox["weights"])
    if (trained := _stored(folder, shared)) is None:
        trained = _fitted(visit, parts)
        folder.path.mkdir(parents=True, exist_ok=True, mode=0o700)
        about = {"site": visit.site.policy.name, "made_from": shared}
        trained.save_alone(folder, visit.request.run, visit.site.cache, **about)
    model = visit.blueprint.loaded(trained.weights, visit.device)
    return model, Guard.of(visit.config, trained.guard)


def _stored(folder: RunFolder, shared: str) -> TrainedModel | None:
    """A step that is asked again finds the model, but no longer the memory that it came from."""
    try:
        return TrainedModel.load(folder) if folder.summary()["made_from"] == shared else None
    except InputError:
        return None


def _fitted(visit: Visit, parts: Sequence[SitePart[Any]]) -> TrainedModel:
    for part in parts:
        visit.weights = part.adopt(visit.weights)
    model = visit.model()
    for part in parts:
        part.personalise(model)
    guard: Payload = {}
    for part in parts:
        guard |= part.fit_guard(Probe(model), guard)
    return TrainedModel(visit.config, visit.request.classes, weights_of(model), guard)
