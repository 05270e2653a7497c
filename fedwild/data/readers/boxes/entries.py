"""Which images become examples: an image without objects differs from one that nobody labelled."""

from collections.abc import Iterable

from fedwild.data.contract import Split
from fedwild.data.listing import Entry, some_of
from fedwild.data.readers.boxes.marks import Marks
from fedwild.data.readers.label_formats import DomainFolder, folder_of

PRECEDENCE: tuple[Split | None, ...] = (None, "train", "val", "test")
"""An image that is given two splits stays in the later one."""


def add_entries(folder: DomainFolder, entries: Iterable[Entry]) -> None:
    """Add the images to the domain. The `details` of one that has no label file are None."""
    kept = _without_unlabelled(folder, _once_each(folder, entries))
    if missing := [entry.path for entry in kept if entry.details is None]:
        folder.note(f"images without a label file are kept as background: {some_of(missing)}.")
    if empty := [entry.path for entry in kept if entry.details and not entry.details.boxes]:
        folder.note(f"images without objects are kept as background: {some_of(empty)}.")
    for entry in kept:
        marks = entry.details or Marks()
        folder.domain.entries.append(entry._replace(details=marks))
        folder.domain.classes.update(box.name for box in marks.boxes)


def _once_each(folder: DomainFolder, entries: Iterable[Entry]) -> list[Entry]:
    by_path: dict[str, Entry] = {}
    for entry in entries:
        if (other := by_path.setdefault(entry.path, entry)) is entry:
            continue
        last = max(other, entry, key=lambda each: PRECEDENCE.index(each.split))
        more = tuple(box for box in entry.details.boxes if box not in other.details.boxes)
        marks = other.details._replace(boxes=other.details.boxes + more)
        by_path[entry.path] = last._replace(details=marks)
        where = f" in {last.split}" if last.split else ""
        folder.fault(entry.path, f"listed twice; kept once{where}, with the boxes of both")
    folder.used.update(by_path)
    return list(by_path.values())


def _without_unlabelled(folder: DomainFolder, entries: list[Entry]) -> list[Entry]:
    """Taken as background, a test set whose labels are withheld would ruin the scores."""
    labelled = {(folder_of(entry.path), entry.split) for entry in entries if entry.details}
    with_objects = {entry.split for entry in entries if entry.details and entry.details.boxes}
    kept, others = [], []
    for entry in entries:
        if entry.split in with_objects and (folder_of(entry.path), entry.split) in labelled:
            kept.append(entry)
        else:
            others.append(entry.path)
    if others:
        folder.note(
            "a folder without label files or a split without objects is taken as unlabelled, "
            f"and left out: {some_of(others)}."
        )
    return kept
