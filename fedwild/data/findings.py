"""What a user should know about their data, in sentences. Many name files or people.

A deployed site's findings therefore stay at the site.

- Hidden files, `__MACOSX`, `Thumbs.db` and files that are not the task's data are ignored and
  counted.
- A damaged, missing or oversized image is named and skipped. If their share of a domain is above
  `data.max_damaged`, the run stops.
- An image outside any class folder is named and left out. An image of one colour is named and kept.
- A class that is empty, or absent at a site, keeps its index. A class that only the held-out domain
  has is named, and left out of the score.
- Names that differ only in case, spaces or Unicode form are one name. Two such folders side by side
  are refused, since `A` and `a` may be two classes.
- A simulated site without a training image is named and left out.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from fedwild.data.classes import class_key
from fedwild.data.domain import DomainImages, name_problems
from fedwild.data.listing import Listing, Problem, some_of
from fedwild.data.near_duplicates import LEAST_SIDE
from fedwild.data.options import DataOptions
from fedwild.data.raster import REMARKS
from fedwild.data.splits import LEFT_OUT, SPLITS, TRAIN, SplitImages, shares_to_split_off
from fedwild.text import counted

_MUCH_LARGER = 4


class Finding(str):
    """A sentence, with a form of it that names no file and no person."""

    without_names: str

    def __new__(cls, text: str, names: str = "") -> Self:
        finding = super().__new__(cls, f"{text}: {names}." if names else text)
        finding.without_names = f"{text}. `fedwild inspect` names them." if names else text
        return finding


class SizeFinding(Finding):
    """One that does not hold if a plan has yet to choose the image size."""


def without_names(sentence: str) -> str:
    """Return what a run's summary and report, which get passed around, may say in its place."""
    if isinstance(sentence, Finding):
        return sentence.without_names
    return "Some notes on the data may name files or people. `fedwild inspect` gives them."


def about_listing(listing: Listing) -> Iterator[str]:
    """Say how the source was understood, and which of its files were left out."""
    yield from about_layout(listing)
    if problems := listing.problems:
        yield Finding(f"Left out {counted(len(problems), 'file')}", name_problems(problems))
    yield from _about_faults(listing.faults)


def about_layout(listing: Listing) -> Iterator[str]:
    """Say how the source was understood, and what in it is not data."""
    yield from listing.notes
    if ignored := listing.ignored:
        count = counted(len(ignored), "file")
        yield Finding(f"Ignored {count}, hidden or not this task's data", some_of(ignored))
    if skipped := [Problem(*each) for each in listing.files.skipped.items()]:
        yield Finding(
            f"Did not look into {counted(len(skipped), 'folder')}", name_problems(skipped)
        )
    if empty := [name for name, domain in listing.domains.items() if not domain.entries]:
        yield Finding("Left out for having no labelled image", some_of(empty))


def about_images(images: DomainImages) -> Iterator[str]:
    """Say which images are damaged, blank or read only in part."""
    if damaged := images.damaged:
        yield Finding(
            f"Skipped {counted(len(damaged), 'damaged image')} in '{images.name}'",
            name_problems(damaged),
        )
    yield from _about_faults(images.faults(), "volume" if images.holds_volumes else "annotation")
    if flat := images.paths_with("constant"):
        yield Finding(
            f"'{images.name}' has {counted(len(flat), 'image')} of one colour", some_of(flat)
        )
    for remark, how in REMARKS.items():
        if paths := images.paths_with(remark):
            count = counted(len(paths), "image")
            yield Finding(f"'{images.name}' has {count} {how}", some_of(paths))
    if stacks := images.paths_with("several_frames"):
        yield Finding(
            f"Only the first frame is read of {counted(len(stacks), 'file')}", some_of(stacks)
        )


def about_classes(images: DomainImages, classes: Sequence[str]) -> Iterator[str]:
    """Say which of the federation's classes the domain lacks, and which others it has."""
    counts = images.per_class()
    absent = [name for name in classes if not counts[class_key(name)]]
    if unlabelled := int((~images.has_label()).sum()):
        learners = "the recipes fixmatch, semifl, byol and mocosfl learn"
        learners = learners if images.labels_images else "methods=[pseudo_labels] learns"
        count = counted(unlabelled, "unlabelled image")
        yield Finding(f"'{images.name}' has {count}, which only {learners} from.")
    if absent and images.labels_images:
        yield Finding(
            f"'{images.name}' has no image of: {some_of(absent, 8)}. Each class keeps its index."
        )
    elif absent:
        yield Finding(
            f"'{images.name}' has no annotation of {len(absent):,} of the {len(classes):,} "
            f"classes: {some_of(absent)}. Each class keeps its index."
        )
    known = set(map(class_key, classes))
    shown = [name for name in images.named_classes if counts[class_key(name)]]
    unknown = [name for name in shown if class_key(name) not in known]
    if unknown:
        yield Finding(f"'{images.name}' has classes that no site trains on: {some_of(unknown, 8)}.")


def about_numbers(classes: Sequence[str]) -> Iterator[str]:
    """Say when classes are one number spelt two ways, as after a trip through a spreadsheet."""
    spellings: dict[str, list[str]] = {}
    for name in classes:
        if number := re.fullmatch(r"0*([0-9]+)([.,]0+)?", name):
            spellings.setdefault(number[1], []).append(name)
    if alike := [" and ".join(names) for names in spellings.values() if len(names) > 1]:
        yield Finding(
            f"These are different classes: {some_of(alike)}. If they are one, spell them alike."
        )


def about_size(domains: Sequence[DomainImages], image_size: int) -> Iterator[str]:
    """Say when resizing discards most of the detail."""
    facts = np.concatenate([images.cache.facts[images.rows] for images in domains])
    typical = int(np.median(np.minimum(facts["width"], facts["height"])))
    if typical >= _MUCH_LARGER * image_size and not domains[0].holds_volumes:
        yield SizeFinding(
            f"Images of about {typical} px are shrunk to {image_size} px. "
            "If fine detail matters, raise data.image_size."
        )


def grouping(images: DomainImages) -> dict[str, dict[str, int]]:
    """Return, for each thing that groups the domain's images, how many it groups, and into what."""
    sizes: dict[str, Counter[str]] = {}
    for entry in (entry for entry in images.entries if entry.group):
        sizes.setdefault(entry.grouped_by or "layout", Counter())[entry.group] += 1
    return {by: {"images": own.total(), "groups": len(own)} for by, own in sorted(sizes.items())}


def about_groups(images: DomainImages, options: DataOptions) -> Iterator[str]:
    """Say which groups were found without being asked for."""
    for by, count in grouping(images).items():
        is_asked_for = class_key(by) in ("layout", "group", class_key(options.group_by or ""))
        if not is_asked_for and count["groups"] < count["images"]:
            yield Finding(
                f"Kept {counted(count['images'], 'image')} of '{images.name}' together in "
                f"{counted(count['groups'], 'group')}, by {by}."
            )


def about_ungrouped(domains: Sequence[DomainImages], options: DataOptions) -> Iterator[str]:
    """Say when related images were not looked for."""
    if not any((each.cache.facts["width"] >= LEAST_SIDE).any() for each in domains):
        return
    if not (options.checks_layout and options.near_duplicates):
        what = "near-duplicates" if options.checks_layout else "patients or near-duplicates"
        yield Finding(
            f"This run does not look for {what} to keep in one split, which can flatter its "
            "scores. `fedwild inspect` finds them, and a `group` column keeps them together."
        )


def about_leaks(divided: SplitImages) -> Iterator[str]:
    """Say which images were left out to keep the splits apart."""
    leaking = np.flatnonzero(divided.splits == LEFT_OUT)
    if paths := sorted(divided.images.entries[index].path for index in leaking):
        yield Finding(
            f"Left out {counted(len(paths), 'image')} of '{divided.images.name}' with a copy or a "
            "group in a split that is not trained on",
            some_of(paths),
        )


def about_splits(domains: Sequence[SplitImages], options: DataOptions) -> Iterator[str]:
    """Say where too few images or groups left a split empty, or a class without training."""
    labelled = [each for each in domains if each.images.has_label().any()]
    for split in shares_to_split_off((), options):
        if empty := [each.images.name for each in labelled if split not in each.splits]:
            yield Finding(
                f"No image of {some_of(empty)} fell in the {SPLITS[split]} split. Add images or "
                f"groups, or raise data.{SPLITS[split]}_share."
            )
    shown: dict[str, str] = {}
    trained: set[str] = set()
    for each in (each for each in domains if each.images.labels_images):
        names, labels = each.images.classes, each.images.labels
        shown |= {class_key(names[i]): names[i] for i in np.unique(labels[each.images.has_label()])}
        trained |= {class_key(names[i]) for i in np.unique(labels[each.splits == TRAIN])}
    if untrained := [name for key, name in shown.items() if key not in trained]:
        yield Finding(
            f"No image of {some_of(untrained, 8)} fell in the train split. Add images or groups "
            "of each class."
        )


def about_overlap(domains: Sequence[DomainImages]) -> Iterator[str]:
    """Say when domains hold the same images, which flatters the scores."""
    digests = np.concatenate([np.unique(images.digests) for images in domains])
    values, counts = np.unique(digests, return_counts=True)
    if len(repeated := values[counts > 1]):
        names = [images.name for images in domains if np.isin(images.digests, repeated).any()]
        yield Finding(
            f"Found {counted(len(repeated), 'image')} in more than one domain ({some_of(names)}), "
            "which can flatter scores. `fedwild inspect` lists them."
        )


def about_holdout(holdout: DomainImages, training: Sequence[DomainImages]) -> Iterator[str]:
    """Say when the held-out domain is not wholly unseen."""
    trained_on = {entry.group for domain in training for entry in domain.entries}
    if both := sorted({entry.group for entry in holdout.entries if entry.group} & trained_on):
        yield Finding(
            f"Held-out '{holdout.name}' shares {counted(len(both), 'group')} with other domains, "
            "which can flatter its score",
            some_of(both),
        )


def _about_faults(faults: list[Problem], of: str = "annotation") -> Iterator[str]:
    if faults:
        yield Finding(f"Handled {counted(len(faults), f'{of} fault')}", name_problems(faults))
