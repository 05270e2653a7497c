"""The model that a site fits to itself at the end of a run, and keeps."""

from collections.abc import Sequence
from typing import Any

from client_app.context import SiteContext
from client_app.methods import ClientMethod
from fedwild.errors import InputError
from fedwild.payload import Payload, stamp_of, weights_of
from fedwild.runs.folder import RunFolder
from fedwild.runs.trained_model import TrainedModel
from fedwild.trust.guard import Guard
from fedwild.trust.readings import Probe
from models.network import Network

FOLDER = "personal"


def personal_model(
    context: SiteContext, methods: Sequence[ClientMethod[Any]]
) -> tuple[Network, Guard]:
    """Return the site's own model and guard, which are stored like a run in its state folder."""
    folder = RunFolder(context.site.policy.state / FOLDER / context.request.run)
    shared = stamp_of(context.inbox["weights"])
    if (trained := _stored(folder, shared)) is None:
        trained = _fitted(context, methods)
        folder.path.mkdir(parents=True, exist_ok=True, mode=0o700)
        about = {"site": context.site.policy.name, "made_from": shared}
        trained.save_alone(folder, context.request.run, context.site.cache, **about)
    model = context.model_spec.loaded(trained.weights, context.device)
    return model, Guard.of(context.config, trained.guard)


def _stored(folder: RunFolder, shared: str) -> TrainedModel | None:
    """A step that is asked again finds the model, but no longer the memory that it came from."""
    try:
        return TrainedModel.load(folder) if folder.summary()["made_from"] == shared else None
    except InputError:
        return None


def _fitted(context: SiteContext, methods: Sequence[ClientMethod[Any]]) -> TrainedModel:
    for method in methods:
        context.weights = method.adopt(context.weights)
    model = context.model()
    for method in methods:
        method.personalise(model)
    guard: Payload = {}
    for method in methods:
        guard |= method.fit_guard(Probe(model), guard)
    return TrainedModel(context.config, context.request.classes, weights_of(model), guard)
