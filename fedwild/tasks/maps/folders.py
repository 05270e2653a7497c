"""Sorts a domain's files by what they hold, and pairs each image with its targets' files.

    [<domain>/][<split>/]images/a.jpg      [<domain>/]images/<split>/a.jpg
    [<domain>/][<split>/]masks/a.png       [<domain>/]masks/<split>/a_mask.png
    [<domain>/][<split>/]depth/a.png       classes.txt, groups.csv (optional)

Files are matched by stem, and tags such as `_mask`, `_gt` or `img_` may differ. `images` may also
be called `img` or `rgb`, and `masks` may be `labels`, `annotations` or `gt`. Each other target has
a folder of its own name, except that `autoencoder` needs only `images`. These layouts are read too:

- **VOC** has `JPEGImages`, `SegmentationClass`, and the splits in `ImageSets/Segmentation`.
- **labelme's exports** have VOC's folders with `class_names.txt`, or a folder for each image with
  `img.png`, `label.png` and `label_names.txt`.
- **Roboflow** and others keep `[<split>/]a.jpg` beside `a_mask.png`, with `_classes.csv`. The tag
  may also be `_seg` or `_gt`.
- **ISIC** has `*_Training_Input` or `*_Training_Data` beside `*_Training_GroundTruth`, and the same
  for the other splits.
- **nnU-Net** has `imagesTr/case_0000.png`, `labelsTr/case.png` and `dataset.json`. `imagesTs` is
  the test split if there is a `labelsTs`, and is otherwise ignored. Several pictures for one case,
  and overlapping regions, are refused.
- **Taskonomy** has `<task>/[taskonomy/]<building>/` or `<building>/<task>/`, with files named
  `point_X_view_Y_domain_<task>.png`. Each building is a domain.
- **labelme, CVAT and COCO** need no mask files, since masks are painted from their shapes.

A domain's folder `unlabelled/` holds images without masks, for `methods=[pseudo_labels]`.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from fedwild.data.annotated.layout import Paths, split_of_name
from fedwild.data.classes import class_key
from fedwild.data.contract import Split
from fedwild.data.files import Files
from fedwild.data.formats import is_image, is_volume, suffix_of
from fedwild.data.listing import split_named
from fedwild.errors import InputError

IMAGE = "image"
SEGMENTATION = "segmentation"
DEPTH = "depth"
AUTOENCODER = "autoencoder"

_FOLDERS = {
    IMAGE: "images image imgs img rgb jpegimages leftimg8bit img_dir imagestr imagests",
    SEGMENTATION: "segmentationclass segment_semantic 1st_manual masks mask segmentation "
    "segmentations seg labels label annotations annotation ann_dir gt gts gtfine ground_truth "
    "groundtruth segmentationclasspng labelstr labelsts",
    DEPTH: "depth depths depth_zbuffer depth_euclidean",
    "normals": "normals normal",
    "keypoints2d": "keypoints2d",
    "edge_texture": "edge_texture",
    "edge_occlusion": "edge_occlusion",
    "reshading": "reshading",
    "curvature": "curvature principal_curvature",
}
FOLDERS = {role: names.split() for role, names in _FOLDERS.items()}
"""Of several folders for one role, the one that comes first here is read."""
TARGETS = (*(role for role in FOLDERS if role != IMAGE), AUTOENCODER)
DERIVED_FROM = {
    "keypoints2d": IMAGE,
    "edge_texture": IMAGE,
    "normals": DEPTH,
    "edge_occlusion": DEPTH,
    "reshading": DEPTH,
    "curvature": DEPTH,
}
_ROLES = {name: role for role, names in FOLDERS.items() for name in names}

_TAGS = (
    "masks?|seg|segmentation|labels?|gt|annotation|manual1|1stho|gtfine_labelids|leftimg8bit|"
    "image|img|rgb|sat|training|test|depth|normals?|keypoints2d|edge_texture|edge_occlusion|"
    "reshading|curvature"
)
_TAGGED = re.compile(rf"^({_TAGS})[_-]|[_.-]({_TAGS}|jpe?g|png|tiff?|bmp)$|_domain_\w+$")
MASK_NAME = re.compile(r"(.+?)[_-](?:mask|seg|segmentation|gt)(?:[_-]?\d+)?\.\w+", re.IGNORECASE)
"""A mask among images. It is one only if the image that it names is there too."""
_EXPORTED = re.compile(r"(.+/)?([^/]+)/(img|label)\.png")
"""labelme's export of single files gives each image a folder."""
_NNUNET_IMAGES = ("imagestr", "imagests")
_NNUNET_CHANNEL = re.compile(r"(.+)_(\d{4})")
_TASKONOMY = re.compile(r"(point_\d+)_view_\d+_domain_\w+")


def folder_key(name: str) -> str:
    """Return a folder's name as `FOLDERS` spells it."""
    return "_".join(name.casefold().replace("-", " ").split())


def role_of(folder: str) -> str | None:
    """Return the target that a folder of this name holds, or IMAGE."""
    return _ROLES.get(folder_key(folder))


def roles_to_read(targets: Sequence[str], present: Collection[str]) -> list[str]:
    """Return the targets whose files are needed, given the roles that have a folder."""
    needed = (each if each in present else DERIVED_FROM.get(each, each) for each in targets)
    return [role for role in dict.fromkeys(needed) if role not in (IMAGE, AUTOENCODER)]


def usual_folder(role: str) -> str:
    """Return the folder to recommend for a target."""
    return "masks/" if role == SEGMENTATION else f"{role}/"


class Placed(NamedTuple):
    """A file, and what its place says of it."""

    path: str
    role: str
    folder: str
    """The folder that gave the role, as `FOLDERS` spells it."""
    split: Split | None
    below: tuple[str, ...]
    """The further folders that it lies in."""
    stem: str

    @property
    def point(self) -> str:
        """What a view of Taskonomy looks at. Empty for any other file."""
        found = _TASKONOMY.fullmatch(self.stem)
        return found[1] if found else ""

    @property
    def building(self) -> str:
        """The folder below the task's in which Taskonomy keeps a building's views, if any."""
        return self.below[-1] if self.point and self.below else ""


def is_domain(paths: Paths) -> bool:
    """Say whether a folder of images begins here, alone or under a split."""
    placed = [each for path in paths if (each := _place("", path))]
    # A folder named 'images' may also be only a wrapper around the domains.
    return any(each.role == IMAGE and not any(map(role_of, each.below)) for each in placed)


def has_loose_masks(paths: Paths) -> bool:
    """Say whether images and their masks lie together here, or in this folder's splits."""
    return any(each.role == SEGMENTATION for each in _with_masks(_loose("", paths)))


def first_volume(paths: Paths) -> str | None:
    """Return a file that shows the images to be 3D. nnU-Net gives a 3D TIFF a JSON of spacings."""
    images = (each for path in paths if (each := _place("", path)) and each.role == IMAGE)
    for each in images:
        has_spacing = each.folder in _NNUNET_IMAGES and suffix_of(each.path) == "json"
        if has_spacing or is_volume(each.path):
            return each.path
    return None


def sort_files(files: Files, prefix: str, paths: Paths) -> dict[str, list[Placed]]:
    """Return each role's files, from one folder for each role and split."""
    placed = [each for path in sorted(paths) if (each := _place(prefix, path))]
    if not any(each.role == IMAGE for each in placed):
        placed = _loose(prefix, sorted(paths))
    placed = [each for each in placed if _is_array(files, each)]
    if not any(each.role == SEGMENTATION for each in placed):
        placed = _with_masks(placed)
    by_role: dict[str, list[Placed]] = {}
    for each in placed:
        by_role.setdefault(each.role, []).append(each)
    return {role: _from_first_folder(own, FOLDERS[role]) for role, own in by_role.items()}


def as_cases(images: Sequence[Placed], masks: Sequence[Placed]) -> list[Placed]:
    """Take nnU-Net's channel number off each stem, and leave out its test images without masks."""
    stems, splits = {each.stem for each in masks}, {each.split for each in masks}
    cases = []
    for image in images:
        found = image.folder in _NNUNET_IMAGES and _NNUNET_CHANNEL.fullmatch(image.stem)
        if found and found[1] in stems and image.stem not in stems:
            if int(found[2]):
                raise InputError(
                    f"{image.path} is a further channel of the case {found[1]}, and an example is "
                    "read from one file. Keep one channel, or join them in the file _0000."
                )
            cases.append(image._replace(stem=found[1]))
        elif image.folder != "imagests" or image.split in splits or not masks:
            cases.append(image)
    return cases


def partners(images: Sequence[Placed], targets: Sequence[Placed]) -> Iterator[list[Placed]]:
    """Yield for each image the files that match it: by stem, or else by stem without tags."""
    exact: dict[object, list[Placed]] = {}
    loose: dict[object, list[Placed]] = {}
    stems = set(map(_exact_key, images))
    for each in targets:
        exact.setdefault(_exact_key(each), []).append(each)
        if _exact_key(each) not in stems:
            for key in {_exact_key(each), *_untagged_keys(each)}:
                loose.setdefault(key, []).append(each)
    rivals = Counter(key for image in images for key in _untagged_keys(image))
    for image in images:
        keys = [_exact_key(image), *(key for key in _untagged_keys(image) if rivals[key] == 1)]
        yield exact.get(keys[0]) or next((loose[key] for key in keys if key in loose), [])


def stem_of(path: str) -> str:
    """Return a file's name without folders and suffix."""
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def _place(prefix: str, path: str) -> Placed | None:
    folders = path.split("/")[:-1]
    split = _split(folders[0]) if folders else None
    if split:
        folders = folders[1:]
    elif folders and (joined := _split_and_role(folders[0])):
        split, folders[0] = joined
    if not folders or (role := role_of(folders[0])) is None:
        return None
    folder, *below = folders
    if below and not split and (split := _split(below[0])):
        below = below[1:]
    if folder_key(folder) in ("imagests", "labelsts"):
        split = "test"
    return Placed(prefix + path, role, folder_key(folder), split, tuple(below), stem_of(path))


def _loose(prefix: str, paths: Paths) -> list[Placed]:
    """Place the files that lie in no role's folder."""
    placed = []
    for path in paths:
        role, folder, stem = IMAGE, path.rpartition("/")[0], stem_of(path)
        if own := _EXPORTED.fullmatch(path):
            role = IMAGE if own[3] == "img" else SEGMENTATION
            folder, stem = (own[1] or "").rstrip("/"), own[2]
        if not folder or _split(folder):
            placed.append(Placed(prefix + path, role, FOLDERS[role][0], _split(folder), (), stem))
    return placed


def _with_masks(placed: list[Placed]) -> list[Placed]:
    """Give the role of a mask to each image that is named as another one, with a mask's tag."""
    names = [MASK_NAME.fullmatch(each.path.rpartition("/")[2]) for each in placed]
    keys = {_exact_key(each) for each in placed if each.role == IMAGE} if any(names) else ()
    masks = (
        name and each._replace(role=SEGMENTATION, folder="masks", stem=name[1])
        for each, name in zip(placed, names, strict=True)
    )
    return [
        mask if mask and each.role == IMAGE and _exact_key(mask) in keys else each
        for each, mask in zip(placed, masks, strict=True)
    ]


def _split(folder: str) -> Split | None:
    return split_named(folder.rstrip("0123456789"))


def _split_and_role(folder: str) -> tuple[Split, str] | None:
    """Read a name such as 'train_masks', 'images_val' or 'Task1_Training_GroundTruth'."""
    words = folder_key(folder).split("_")
    rest = "_".join(word for word in words if not split_named(word))
    split = split_of_name(folder)
    if split and not role_of(rest) and len(words) > 2:
        rest = "images" if words[-1] in ("input", "data") else words[-1]
    return (split, rest) if split and role_of(rest) else None


def _is_array(files: Files, file: Placed) -> bool:
    return is_image(files, file.path) or (file.role != IMAGE and suffix_of(file.path) == "npy")


def _from_first_folder(placed: list[Placed], order: list[str]) -> list[Placed]:
    first: dict[Split | None, str] = {}
    for each in sorted(placed, key=lambda each: order.index(each.folder)):
        first.setdefault(each.split, each.folder)
    return [each for each in placed if each.folder == first[each.split]]


def _exact_key(file: Placed) -> tuple[object, ...]:
    return file.split, file.below, class_key(file.stem)


def _untagged_keys(file: Placed) -> list[tuple[object, ...]]:
    """Return the stem without its last tag, then without its first, then without both."""
    stem = class_key(file.stem)
    spans = [found.span() for found in _TAGGED.finditer(stem)]
    stems = [stem[:start] + stem[end:] for start, end in reversed(spans)]
    return [(file.split, file.below, s) for s in dict.fromkeys([*stems, _TAGGED.sub("", stem)])]
