"""A person as a file gives them, and which people become examples."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from fedwild.data.contract import Split
from fedwild.data.listing import Entry, some_of
from fedwild.data.readers.frames import Size
from fedwild.data.readers.label_formats import DomainFolder


class Joint(NamedTuple):
    """A marked joint, in pixels from the image's top left corner."""

    name: str
    x: float
    y: float


class Person(NamedTuple):
    """An entry's `details`, in the pixels of the picture that was annotated."""

    joints: tuple[Joint, ...]
    box: tuple[float, float, float, float] | None = None
    """Left, top, right, bottom; it may be unsound. None: the whole image is the example."""
    size: Size | None = None
    head_size: float = 0.0


Sighting = tuple[str, Split | None, Person]
"""A person, with their photo's path and its split."""


def joint_at_pixel(name: str, column: float, row: float, first_pixel: int) -> Joint:
    """Return the joint at the centre of a pixel, where the first has this number."""
    return Joint(name, column - first_pixel + 0.5, row - first_pixel + 0.5)


def add_people(folder: DomainFolder, names: Iterable[str], sightings: Iterable[Sighting]) -> None:
    """Add an example for each person with a marked joint."""
    folder.domain.classes.update(names)
    seen, unmarked = set(), []
    for path, split, person in sightings:
        folder.used.add(path)
        joints = tuple(j for j in person.joints if math.isfinite(j.x) and math.isfinite(j.y))
        if len(joints) < len(person.joints):
            folder.fault(path, "a joint's position is not a number; dropped")
        if not joints:
            unmarked.append(path)
        elif (path, split, joints) in seen:
            folder.fault(path, "a person is there twice; kept once")
        else:
            seen.add((path, split, joints))
            details = person._replace(joints=joints)
            photo = f"{folder.domain.name}/{path.removeprefix(folder.prefix)}"
            folder.domain.entries.append(Entry(path, "", split, group=photo, details=details))
    if unmarked:
        count = "1 person is" if len(unmarked) == 1 else f"{len(unmarked):,} people are"
        photos = some_of(dict.fromkeys(unmarked))
        folder.note(f"{count} left out for having no marked joint: {photos}.")
