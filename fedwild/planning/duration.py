"""Estimates how long a site will compute under a plan."""

from fedwild.config.schema import Config, Trait
from fedwild.config.sections import CONVOLUTIONAL_ENCODER, LIGHT_ENCODER, PRETRAINED
from fedwild.planning.draft import SiteStatistics

USUAL_SIZE = 168
ENCODING_GIGAFLOPS = 16.0
"""DINOv2-small on an image of 168 pixels, with what falls short of a matrix product's speed."""
LIGHT_GIGAFLOPS, RESNET_GIGAFLOPS = 2.0, 4.0
"""The same for the other encoders."""
TRAINING_GIGAFLOPS = {"small_cnn": 0.12, "lora": 20.0, PRETRAINED: 9.0}
"""The same for one image in one epoch: at 32 pixels for the first, else at 168."""


def site_seconds(config: Config, site: SiteStatistics) -> float | None:
    """Return roughly how long a site will compute, with nothing cached."""
    size, model = config.data.image_size, config.model
    if model.tile and model.backbone_name != PRETRAINED:
        return site.gigaflops and _of_a_decoder(config, site, 0) / site.gigaflops
    kind = "lora" if config.providers(Trait.TUNES_ENCODER) else model.backbone_name
    if site.gigaflops is None or kind not in TRAINING_GIGAFLOPS:
        return None
    encoding = LIGHT_GIGAFLOPS if model.encoder == LIGHT_ENCODER else ENCODING_GIGAFLOPS
    encoding = RESNET_GIGAFLOPS if model.encoder == CONVOLUTIONAL_ENCODER else encoding
    if config.caches_features:
        work = encoding * (size / USUAL_SIZE) ** 2
    elif model.backbone and kind == PRETRAINED:
        return _of_a_decoder(config, site, encoding) / site.gigaflops
    else:
        passes = config.rounds * config.train.epochs * 0.7 + 2
        usual = 32 if kind == "small_cnn" else USUAL_SIZE
        work = TRAINING_GIGAFLOPS[kind] * (size / usual) ** 2 * passes
    return site.images * work / site.gigaflops


DECODER_GIGAFLOPS = 2.0
"""Training a decoder on one image's map, at 168 pixels."""


def _of_a_decoder(config: Config, site: SiteStatistics, encoding: float) -> float:
    train, geometry = config.train, config.methods.get("random_geometry")
    seen = config.rounds * train.epochs * train.steps_in_epoch(site.trained_on) * train.batch_size
    seen *= 3 if "refits" in config.methods else 1
    size, views = config.data.image_size, getattr(geometry, "views", None) or 1
    area = (size / USUAL_SIZE) ** 2
    if config.caches_maps:
        encoded = site.images + (views - 1) * site.trained_on
        return area * (encoded * encoding + seen * DECODER_GIGAFLOPS)
    window = ((getattr(geometry, "crop", None) or size) / USUAL_SIZE) ** 2
    windows = seen * getattr(geometry, "crops", 1) * window
    return TRAINING_GIGAFLOPS[PRETRAINED] * (windows + site.images * area)
