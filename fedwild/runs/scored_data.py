"""The examples that a finished run is scored on, and what could mislead about them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache

import numpy as np

from fedwild.data.annotations import classes_present
from fedwild.data.classes import class_key
from fedwild.data.contract import Examples
from fedwild.data.holdings import Site
from fedwild.data.listing import some_of
from fedwild.data.scoring import scoring_sets
from fedwild.errors import InputError
from fedwild.runs.predictor import Predictor

Digests = Callable[[], Collection[int]]


def scored_examples(
    predictor: Predictor, data: str, trained_on: Digests, warn: Callable[[str], None]
) -> dict[str, Examples]:
    """Return each domain's test examples, under the model's classes.

    `trained_on` gives the digests of the run's training images, or none if they are unknown. It
    reads the run's data, so it is called only for a domain without a test split.
    """
    classes, trained_on = predictor.classes, cache(trained_on)
    sites = scoring_sets(data, predictor.options, predictor.reader)
    domains: dict[str, Examples] = {}
    for site in sites:
        for warning in (*site.warnings, *_about_unknown_classes(site, classes)):
            warn(warning)
        if len(examples := site.examples("test", classes)):
            domains[site.name] = examples
            for warning in _about_training_images(site, trained_on):
                warn(warning)
    if not domains:
        raise InputError(
            f"{data} has no image of the model's classes ({some_of(classes)}). "
            "Name its class folders after them, or pass it as --ood."
        )
    _require_a_known_class(sites, classes, data)
    return domains


def _require_a_known_class(sites: Sequence[Site], classes: Sequence[str], data: str) -> None:
    own = list(dict.fromkeys(name for site in sites for name in site.classes))
    if classes and own and set(map(class_key, own)).isdisjoint(map(class_key, classes)):
        raise InputError(
            f"None of the classes in {data} ({some_of(own)}) is one of the model's "
            f"({some_of(classes)}). They are matched by name: rename them, or pass it as --ood."
        )


def _about_unknown_classes(site: Site, classes: Sequence[str]) -> Iterator[str]:
    known, [(images, scored)] = set(map(class_key, classes)), site.portions["test"]
    unknown = {i: name for i, name in enumerate(images.classes) if class_key(name) not in known}
    if not unknown:
        return
    if images.labels_images:
        if left_out := np.isin(images.labels[scored], list(unknown)).sum():
            names = some_of(unknown.values())
            yield f"{site.name}: left out {left_out} images of unknown classes: {names}."
        return
    present = (classes_present(images.annotations(index)).tolist() for index in scored.tolist())
    if found := [strange for own in present if (strange := unknown.keys() & own)]:
        names = some_of(unknown[index] for index in sorted(set().union(*found)))
        yield (
            f"{site.name}: {len(found)} images are annotated with classes that the model does not "
            f"know: {names}. Those annotations are left out, and the images are scored."
        )


def _about_training_images(site: Site, trained_on: Digests) -> Iterator[str]:
    [(images, scored)] = site.portions["test"]
    if images.entries[scored[0]].split == "test":
        return
    opening = f"{site.name} has no test split, so all {len(scored)} of its images are scored."
    if not (digests := trained_on()):
        yield f"{opening} If the run trained on any of them, the scores are too good."
    elif seen := np.isin(images.digests[scored], np.fromiter(digests, np.uint64)).sum():
        yield (
            f"{opening} The run trained on {seen} of them, which flatters the scores. Its "
            "summary.json has those on held-out images."
        )
