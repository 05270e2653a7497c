"""The examples that a finished run is scored on, and what could mislead about them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fedwild.config.schema import TaskOptions
from fedwild.data.annotations import classes_present
from fedwild.data.classes import class_key, is_background
from fedwild.data.contract import Examples
from fedwild.data.domain import Portion, Site
from fedwild.data.listing import some_of
from fedwild.data.used import REASONS, SAME_GROUP, UsedImages
from fedwild.documents import Notes
from fedwild.errors import InputError
from fedwild.runs.predictor import Predictor
from fedwild.text import counted

WHY_LEFT_OUT = {
    "trained": "trained it",
    "validated": "validated it",
    "calibrated": "set its thresholds",
    SAME_GROUP: "share a group, such as a patient, with one that did",
}


def scored_examples(
    predictor: Predictor, data: str, used: UsedImages, warn: Callable[[str], None]
) -> tuple[dict[str, Examples], Notes]:
    """Return each domain's fresh test examples, under the model's classes, and `already_seen`."""
    classes, sites = predictor.classes, predictor.scoring_sets(data)
    domains: dict[str, Examples] = {}
    left_out = []
    for site in sites:
        [(images, scored)] = site.portions["test"]
        fresh, counts = used.sift(images, scored)
        left_out.append(counts)
        rest = replace(site, portions={"test": [Portion(images, fresh)]})
        for warning in (*site.warnings, *_about_unknown_classes(rest, classes)):
            warn(warning)
        if len(examples := rest.examples("test", classes)):
            domains[site.name] = examples
        elif any(counts.values()):
            warn(f"{site.name} is not scored: none of its images is new to the model.")
    seen = already_seen(left_out, used)
    if not domains and seen["left_out"]:
        raise InputError(
            f"{data} has nothing left to score. {' '.join(about_used_images(seen))} Give images "
            "that the model has not seen. The run's own report has its results on test images."
        )
    if not domains:
        raise InputError(
            f"{data} has no image of the model's classes ({some_of(classes)}). "
            "Name its class folders after them, or pass it as --ood."
        )
    found = [name for site in sites for name in site.classes]
    require_a_known_class(found, classes, predictor.task.options, data)
    return domains, seen


def already_seen(domains: Sequence[Mapping[str, int]], used: UsedImages) -> Notes:
    """Return how many images were left out and why, and how much could be checked."""
    counts = {reason: sum(each[reason] for each in domains) for reason in REASONS}
    checks = {"checked": used.checked, "unchecked": list(dict.fromkeys(used.unknown))}
    return {"left_out": sum(counts.values()), **counts, **checks}


def about_used_images(seen: Notes) -> Iterator[str]:
    """Yield `already_seen` in words, unless all was checked and nothing found."""
    if seen["left_out"]:
        parts = (f"{seen[reason]:,} {why}" for reason, why in WHY_LEFT_OUT.items() if seen[reason])
        count = counted(seen["left_out"], "image")
        yield f"Left out {count} as not new to the model: {', '.join(parts)}."
    if seen["checked"] == "none":
        yield (
            "Nothing could be checked: which images the run used is not known here. If it used "
            "any of these, the figures are too good. At one of its sites, add --state with the "
            "site's state folder."
        )
    elif seen["checked"] == "some":
        yield (
            f"Not checked against the images of: {some_of(seen['unchecked'], 6)}. If any of those "
            "are among these, the figures are too good."
        )


def require_a_known_class(
    found: Sequence[str], classes: Sequence[str], task: TaskOptions, data: str
) -> None:
    """Raise InputError if the data has classes, and the model none of them."""
    # Every mask has a background, so that a match of it alone shows nothing.
    has_masks = task.name in ("segmentation", "segmentation3d")
    own = [name for name in dict.fromkeys(found) if not (has_masks and is_background(name))]
    if classes and own and set(map(class_key, own)).isdisjoint(map(class_key, classes)):
        raise InputError(
            f"None of the classes in {data} ({some_of(own)}) is one of the model's "
            f"({some_of(classes)}). They are matched by name: rename them, or name a mask's values "
            "in a classes.txt or dataset.json. Images of another kind go to `evaluate --ood`."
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
