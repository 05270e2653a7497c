"""COCO's keypoints: x, y and a flag for each joint, which is 0 where it is not marked."""

import re

from fedwild.data.annotated.coco import Photo, Record, json_files, read_documents
from fedwild.data.annotated.label_files import number, numbers
from fedwild.data.annotated.label_formats import DomainFolder, Format
from fedwild.data.annotated.layout import Paths
from fedwild.data.classes import class_key
from fedwild.data.files import Unreadable
from fedwild.tasks.joints.people import Person, Sighting, add_people, joint_at_pixel

_SIDES = {"l": "left", "r": "right", "left": "left", "right": "right"}
_SYNONYMS = {"upper_neck": "neck", "top_head": "head_top"}


def _fill(folder: DomainFolder, labels: Paths) -> None:
    names: list[str] = []
    sightings: list[Sighting] = []
    for source in labels:
        for categories, photos in read_documents(folder, [source]):
            with folder.relying_on(source):
                for category in categories:
                    category["keypoints"] = _joint_names(category)
                    names += category["keypoints"]
            sightings += [each for photo in photos for each in _people(folder, photo)]
    add_people(folder, names, sightings)


def _people(folder: DomainFolder, photo: Photo) -> list[Sighting]:
    sightings = []
    for annotation, category in photo.objects:
        if not (names := category["keypoints"]):
            continue
        values = annotation.get("keypoints") or [0] * 3 * len(names)
        if not isinstance(values, list) or len(values) != 3 * len(names):
            folder.fault(photo.path, f"a person's keypoints are not 3 x {len(names)}; left out")
            continue
        joints = tuple(
            joint_at_pixel(name, number(x), number(y), first_pixel=0)
            for name, x, y, flag in zip(names, values[::3], values[1::3], values[2::3], strict=True)
            if number(flag) > 0
        )
        left, top, width, height = numbers(annotation.get("bbox"), 4)
        person = Person(joints, (left, top, left + width, top + height), photo.size)
        sightings.append((photo.path, photo.split, person))
    return sightings


def _joint_names(category: Record) -> list[str]:
    given = category.get("keypoints") or []
    names = [_usual_name(str(name)) for name in given] if isinstance(given, list) else [""]
    if not all(names) or len(set(map(class_key, names))) < len(names):
        raise Unreadable(f"the keypoints of '{category['name']}' must be a list of distinct names")
    return names


def _usual_name(name: str) -> str:
    """Spell 'Left Wrist', 'leftWrist' and 'wrist-l' as 'left_wrist', which a flip goes by."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    if words and words[0] in _SIDES:
        words[0] = _SIDES[words[0]]
    elif words and words[-1] in _SIDES:
        words = [_SIDES[words[-1]], *words[:-1]]
    joined = "_".join(words)
    return _SYNONYMS.get(joined, joined)


COCO = Format("COCO", lambda paths: json_files(paths, "keypoints"), r'"keypoints"\s*:', _fill)
