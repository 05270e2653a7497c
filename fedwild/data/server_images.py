"""Labelled images that the server holds, and trains on between rounds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedwild.data.assignment import first_of_each_class, ranks, split_domains
from fedwild.data.cache import cache_root
from fedwild.data.classes import distinct_names
from fedwild.data.domain import Portion, Site, usable_domain
from fedwild.data.options import DataOptions
from fedwild.data.reader import Reader
from fedwild.data.splits import LEFT_OUT, TRAIN, SplitImages
from fedwild.errors import InputError

SERVER = "server"


def own_images(path: str, options: DataOptions, reader: Reader) -> Site:
    """Return all labelled images at the path, but for those that it marks as val or test."""
    listing = reader.using(options).list(path, cache_root())
    if options.holdout and listing.find(options.holdout):
        raise InputError(
            f"data.server_path has the held-out domain '{options.holdout}'. Remove it there."
        )
    unsplit = options.model_copy(update={"val_share": 0, "calibration_share": 0, "test_share": 0})
    domains = [
        usable_domain(listing.files, each, options, cache_root(), reader)
        for each in listing.domains.values()
        if each.entries
    ]
    server = _holding(_drawn(split_domains(domains, unsplit), None, options, 0), options)
    if not server.count("train"):
        raise InputError(f"data.server_path: {path} has no labelled training image. Add some.")
    return server


def set_aside(
    domains: Sequence[SplitImages], options: DataOptions, seed: int
) -> tuple[Site, list[SplitImages]]:
    """Return `data.server_labels` training images of each class, and the domains without them."""
    drawn, rest = _drawn(domains, options.server_labels, options, seed), []
    for divided, (_, taken) in zip(domains, drawn, strict=True):
        splits = divided.splits.copy()
        splits[taken] = LEFT_OUT
        rest.append(replace(divided, splits=splits))
    return _holding(drawn, options), rest


def _drawn(
    domains: Sequence[SplitImages], most: int | None, options: DataOptions, seed: int
) -> list[Portion]:
    training = [Portion(each.images, np.flatnonzero(each.splits == TRAIN)) for each in domains]
    chosen = first_of_each_class(training, most, ranks(training, options, SERVER, seed))
    return [Portion(each.images, each.indices[k]) for each, k in zip(training, chosen, strict=True)]


def _holding(portions: list[Portion], options: DataOptions) -> Site:
    classes = distinct_names(name for images, _ in portions for name in images.named_classes)
    return Site(SERVER, SERVER, False, classes, options.image_size, {"train": portions})
