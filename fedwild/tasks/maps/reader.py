"""The reader of segmentation and of the other per-pixel tasks."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedwild.data.annotated.frames import find_frame
from fedwild.data.annotated.label_formats import holds_any, recognise
from fedwild.data.annotated.layout import Paths, domain_folders, list_domains, with_tables
from fedwild.data.annotations import MAP_CHANNELS, Annotations, in_runs
from fedwild.data.decoding import Decoded, in_rgb, read_picture, to_input
from fedwild.data.files import Files, Unreadable, is_leftover
from fedwild.data.formats import is_image
from fedwild.data.listing import Entry, Listing
from fedwild.data.options import DataOptions, InputSpec
from fedwild.data.raster import Picture
from fedwild.data.reader import Reader
from fedwild.errors import InputError, suggest
from fedwild.tasks.maps import painted, quantities
from fedwild.tasks.maps.folders import (
    DEPTH,
    DERIVED_FROM,
    IMAGE,
    SEGMENTATION,
    TARGETS,
    Placed,
    first_volume,
    has_loose_masks,
    is_domain,
    partners,
    roles_to_read,
    sort_files,
)
from fedwild.tasks.maps.legend import read_classes
from fedwild.tasks.maps.listing import Lister, Recipe
from fedwild.tasks.maps.quantities import Map, Surface, bilinear, nearest, read_quantity, unit
from fedwild.tasks.maps.stored import aligned, codes_of, read_stored

_FROM_IMAGE = {"keypoints2d": quantities.keypoints2d, "edge_texture": quantities.edge_texture}
_LEAST_WORKING_SIZE = 128


def decode_example(
    files: Files, entry: Entry, targets: Sequence[str], classes: Sequence[str], options: DataOptions
) -> Decoded:
    """Return the example at the model's size, or raise Unreadable."""
    recipe: Recipe = entry.details
    size, spec = options.image_size, options.input_spec()
    picture = read_picture(files, entry.path, spec)
    annotations: Annotations = {}
    maps, faults = {}, []
    for role, folder, path in zip(recipe.roles, recipe.folders, entry.companions, strict=True):
        kind = "mask" if role == SEGMENTATION else role
        try:
            stored, found = aligned(read_stored(files, path), picture.content.size, picture.turn)
            if role == SEGMENTATION and recipe.legend:
                codes = codes_of(stored, recipe.legend.by_colour)
                pixel_classes, strays = read_classes(codes, recipe.legend, classes)
                annotations |= _at_both_sizes(pixel_classes, size)
                found += strays
            else:
                maps[role] = read_quantity(role, stored, folder, recipe.taskonomy)
                if np.isnan(maps[role]).all():
                    found.append("all unknown, so it teaches nothing")
        except Unreadable as error:
            raise Unreadable(f"its {kind} {posixpath.basename(path)}: {error}") from None
        faults += [f"{kind}: {fault}" for fault in found]
    maps |= _derived([each for each in targets if each not in maps], picture, maps.get(DEPTH), spec)
    annotations |= {
        name: _final(name, maps[name], size) for name in targets if name in MAP_CHANNELS
    }
    decoded = to_input(picture, spec)
    return decoded._replace(annotations=annotations, faults=tuple(faults))


def _decode_painted(
    files: Files, entry: Entry, classes: Sequence[str], options: DataOptions
) -> Decoded:
    size, spec = options.image_size, options.input_spec()
    picture = read_picture(files, entry.path, spec)
    frame = find_frame(files, entry.path, picture.content.size, entry.details.size)
    masks = _at_both_sizes(painted.painted_classes(entry.details, frame, classes), size)
    return to_input(picture, spec)._replace(annotations=masks, faults=frame.faults)


def _at_both_sizes(mask: NDArray[np.int16], size: int) -> Annotations:
    return {"pixel_classes": nearest(mask, size, size), **in_runs(mask)}


def _are_loose_masks(files: Files, paths: Paths) -> bool:
    """Folders of images and masks side by side are as likely classes, unless they have splits."""
    domains = domain_folders(paths, has_loose_masks)
    masks = (m for own in domains.items() for m in sort_files(files, *own).get(SEGMENTATION, ()))
    if (first := next(masks, None)) is None:
        return False
    others = (path for path in paths if not path.startswith(tuple(domains)))
    return bool(first.split) or (len(domains) == 1 and not any(is_image(files, p) for p in others))


def _derived(
    targets: Sequence[str], picture: Picture, depth: Map | None, spec: InputSpec
) -> dict[str, Map]:
    maps: dict[str, Map] = {}
    size = spec.side
    if from_image := [name for name in targets if name in _FROM_IMAGE]:
        grey = np.asarray(in_rgb(picture, spec).convert("L"), np.float32)[..., None] / 255
        brightness = _at_working_size(grey, size)
        maps |= {name: _FROM_IMAGE[name](brightness)[..., None] for name in from_image}
    from_depth = [name for name in targets if DERIVED_FROM.get(name) == DEPTH]
    if from_depth and depth is not None:
        surface = Surface(_at_working_size(depth, size))
        maps |= {name: getattr(surface, name) for name in from_depth}
    return maps


def _at_working_size(values: Map, size: int) -> Map:
    """Shrink one channel to about the model's number of pixels, keeping the pixels square."""
    height, width = values.shape[:2]
    scale = min(1, max(size, _LEAST_WORKING_SIZE) / (height * width) ** 0.5)
    return bilinear(values, max(1, round(height * scale)), max(1, round(width * scale)))[..., 0]


def _final(name: str, values: Map, size: int) -> NDArray[np.float16]:
    resized = bilinear(values, size, size)
    return (unit(resized) if name == "normals" else resized).astype(np.float16)


@dataclass(frozen=True)
class Maps(Reader):
    """Images with a folder for each target. A target without one is derived, where it can be."""

    targets: tuple[str, ...] = (SEGMENTATION,)

    layout = (
        "[<split>/]images/ with masks/, depth/ and so on beside it, or the layout of VOC, "
        "nnU-Net, Roboflow, labelme, CVAT, COCO or Taskonomy"
    )

    def __post_init__(self) -> None:
        for name in self.targets:
            if name not in TARGETS:
                raise InputError(f"There is no target '{name}'. {suggest(name, TARGETS)}")

    @property
    def least_classes(self) -> int:
        return 2 if SEGMENTATION in self.targets else 0

    def recognises(self, files: Files, paths: Sequence[str]) -> bool:
        visible = [path for path in paths if not path.endswith("/") and not is_leftover(path)]
        domains = domain_folders(visible, is_domain)
        if any(self._suffices(sort_files(files, *domain)) for domain in domains.items()):
            return True
        return self.targets == (SEGMENTATION,) and (
            any(map(first_volume, domains.values()))
            or _are_loose_masks(files, visible)
            or recognise(painted.FORMATS, files, visible)
        )

    def list(self, source: str | Path, cache_dir: Path, own_domain: str | None = None) -> Listing:
        lister = Lister(self.targets, cache_dir)
        try:
            listing = list_domains(
                source,
                own_domain,
                self.layout,
                self._is_domain,
                lister.fill,
                takes_unlabelled=self.targets == (SEGMENTATION,),
            )
        except InputError:
            lister.refuse_lacking()
            raise
        # The lister knows only entries with masks.
        unlabelled = {
            name: [e for e in own.entries if e.label] for name, own in listing.domains.items()
        }
        for domain in listing.domains.values():
            domain.entries = [entry for entry in domain.entries if not entry.label]
        lister.finish(listing)
        for name, entries in unlabelled.items():
            listing.domains[name].entries += entries
        return with_tables(listing, self.options)

    def decode(
        self, files: Files, entry: Entry, classes: Sequence[str], options: DataOptions
    ) -> Decoded | str:
        if entry.details is None:
            return self.decode_input(files, entry.path, options)
        try:
            if isinstance(entry.details, painted.Outlines):
                return _decode_painted(files, entry, classes, options)
            return decode_example(files, entry, self.targets, classes, options)
        except Unreadable as error:
            return str(error)

    def _is_domain(self, paths: Paths) -> bool:
        if is_domain(paths):
            return True
        has_shapes = self.targets == (SEGMENTATION,) and holds_any(painted.FORMATS)(paths)
        return (has_shapes or has_loose_masks(paths)) and not domain_folders(paths, is_domain)

    def _suffices(self, by_role: Mapping[str, Sequence[Placed]]) -> bool:
        images = by_role.get(IMAGE, ())
        if any(each.folder == "imagestr" for each in images):
            return set(roles_to_read(self.targets, by_role)) <= by_role.keys()
        needed = roles_to_read(self.targets, by_role)
        return bool(images) and all(any(partners(images, by_role.get(r, ()))) for r in needed)
