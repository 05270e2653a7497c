"""Turns `model.encoder`, a hub name or a folder, into a description that sites can build."""

from fedwild.config.schema import Config
from fedwild.config.sections import PRETRAINED
from fedwild.planning.soundness import require_sound


def with_encoder(config: Config) -> Config:
    """Return the config with `model.resolved` filled in, and put the weights in the store."""
    from fedwild.encoders import store

    model, size = config.model, config.data.image_size
    if model.backbone_name != PRETRAINED:
        return config
    known = model.resolved
    if known and (known.source, known.image_size) == (model.encoder, size) and store.holds(known):
        return config
    from fedwild.encoders.checkpoints import prepare

    model = model.model_copy(update={"resolved": prepare(model.encoder, size)})
    config = config.model_copy(update={"model": model})
    require_sound(config)
    return config
