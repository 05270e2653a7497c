"""Whether runs were scored on the same test images, as far as their stored files can tell."""

from collections.abc import Iterator, Sequence

from fedwild.documents import Notes
from server_app.report.record import Record
from server_app.report.wording import listed

DECIDE_TEST_IMAGES = ("task", "data.path", "data.name", "data.test_share")
DECIDE_THE_HEADLINE = ("pose.tolerance", "multitask.targets")


def mismatches(runs: Sequence[Record]) -> list[str]:
    """Return a sentence for each run that was not scored as the first was."""
    first, *others = runs
    return [
        f"{run.name} differs from {first.name} in {'; '.join(found)}."
        for run in others
        if (found := list(_differences(first, run)))
    ]


def _differences(first: Record, second: Record) -> Iterator[str]:
    yield from (
        key for key in DECIDE_TEST_IMAGES if first.config.get(key) != second.config.get(key)
    )
    # A config without the key is from the release that had only this rule.
    if len({run.config.get("data.split_rule", "balanced") for run in (first, second)}) > 1:
        yield "data.split_rule"
    if first.task == second.task:
        yield from (
            key for key in DECIDE_THE_HEADLINE if first.config.get(key) != second.config.get(key)
        )
    if set(first.summary["classes"]) != set(second.summary["classes"]):
        yield "its classes"
    ours, theirs = first.summary["domains"], second.summary["domains"]
    if alone := sorted(ours.keys() ^ theirs.keys()):
        yield f"its domains ({listed(alone)})"
    shared = sorted(ours.keys() & theirs.keys())
    if swapped := [name for name in shared if ours[name]["seen"] != theirs[name]["seen"]]:
        yield f"what was held out ({listed(swapped)})"
    exact = [] if first.noise or second.noise else [name for name in shared if name not in swapped]
    if changed := [
        name for name in exact if not _same_counts(ours[name], theirs[name], first.has_labels)
    ]:
        yield f"the number of test images ({listed(changed)})"


def _same_counts(first: Notes, second: Notes, has_labels: bool) -> bool:
    # Without labels a class's n counts pixels or the like, which vary with the image size.
    ours, theirs = first.get("by_class", {}) if has_labels else {}, second.get("by_class", {})
    return bool(first["n"] == second["n"]) and all(
        ours[label]["n"] == theirs[label]["n"] for label in ours.keys() & theirs.keys()
    )
