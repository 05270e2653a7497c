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
    known, wanted = model.resolved, (model.encoder, size, model.pooling == "token_and_patches")
    if (
        known
        and (known.source, known.image_size, known.joins_patches) == wanted
        and store.holds(known)
    ):
        return config
    from fedwild.encoders.checkpoints import prepare

    model = model.model_copy(update={"resolved": prepare(*wanted)})
    config = config.model_copy(update={"model": model})
    require_sound(config)
    return config
