"""Images with boxes, from the files of COCO, BDD100K, CVAT, VOC, YOLO or labelme.

The data is a folder or a zip in one of these layouts, with or without a `<domain>/` above it.
Domains may differ in format, since classes are matched by name. Where a domain has several formats,
the first in this list is read.

- **COCO** has `annotations/instances_<split>.json` beside the image folders, or
  `<split>/_annotations.coco.json`. A box is left, top, width and height in pixels, turned by CVAT's
  `rotation`. An `iscrowd` object is neither trained on nor scored, except for CVAT's brushed masks.
  A file that has nothing but crowds is refused.
- **BDD100K** has `labels/det_20/det_<split>.json` or `labels/bdd100k_labels_images_<split>.json`,
  and `images/`. Pixels count from 0, with both ends included. A `crowd` is neither trained on nor
  scored. `weather`, `scene` and `timeofday` are attributes, for `data.partition=attributes`.
- **CVAT** has `annotations.xml` ("CVAT for images") and `images/[<subset>/]`. Each shape gives the
  box around it.
- **VOC** has `JPEGImages/`, `Annotations/` and `ImageSets/Main/<split>.txt`, or each XML file
  beside its image. Pixels count from 1, with both ends included, and CVAT's and roLabelImg's
  rotations are applied. A `difficult` object is neither trained on nor scored.
- **YOLO** has `images/[<split>/]` and `labels/[<split>/]`, or `<split>/images/` and
  `<split>/labels/`, or each text file beside its image. A box is its centre and size in shares of
  the image, and a polygon gives its box.
- **labelme** has `[<split>/]a.json` beside `a.jpg`, or `images/` with `annotations/` or `labels/`.
  Each shape gives the box around it, and shapes of one label and `group_id` share a box.

Splits come from the names of files and folders, and from lists such as `val.txt`. `trainval.txt`
adds to training only what no other list names. A domain's folder `unlabelled/` holds images for
`methods=[pseudo_labels]`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedwild.data.annotated import shape_files
from fedwild.data.annotated.frames import find_frame
from fedwild.data.annotated.label_formats import Format, list_formats, recognise
from fedwild.data.annotated.layout import with_tables
from fedwild.data.decoding import Decoded
from fedwild.data.files import Files, Unreadable
from fedwild.data.listing import Entry, Listing
from fedwild.data.options import DataOptions
from fedwild.data.reader import Reader
from fedwild.tasks.boxes.annotations import add_drawings, box_annotations
from fedwild.tasks.boxes.bdd import BDD, UNDEFINED
from fedwild.tasks.boxes.coco import COCO
from fedwild.tasks.boxes.voc import VOC
from fedwild.tasks.boxes.yolo import YOLO

CVAT = Format(
    "CVAT",
    shape_files.cvat_files,
    "<(box|polygon|mask|ellipse) ",
    lambda folder, labels: add_drawings(folder, shape_files.read_cvat(folder, labels)),
)
LABELME = Format(
    "labelme",
    shape_files.labelme_files,
    r'"shapes"\s*:\s*\[\s*\{',
    lambda folder, labels: add_drawings(folder, shape_files.read_labelme(folder, labels)),
)
FORMATS = (COCO, BDD, CVAT, VOC, YOLO, LABELME)


@dataclass(frozen=True)
class Boxes(Reader):
    """Detection's reader."""

    layout = (
        "images with annotations/instances_*.json (COCO), Annotations/*.xml (VOC), "
        "labels/*.txt (YOLO), labels/*.json (BDD100K), annotations.xml (CVAT) or a JSON file "
        "beside each (labelme)"
    )
    least_classes = 1

    def recognises(self, files: Files, paths: Sequence[str]) -> bool:
        return recognise(FORMATS, files, paths)

    def list(self, source: str | Path, cache_dir: Path, own_domain: str | None = None) -> Listing:
        listing = list_formats(
            FORMATS, self.layout, source, cache_dir, own_domain, takes_unlabelled=True
        )
        if unknown := (UNDEFINED,) * len(listing.attributes):  # For domains in other formats.
            for domain in listing.domains.values():
                domain.entries = [
                    entry._replace(attributes=entry.attributes or unknown)
                    for entry in domain.entries
                ]
        return with_tables(listing, self.options)

    def decode(
        self, files: Files, entry: Entry, classes: Sequence[str], options: DataOptions
    ) -> Decoded | str:
        image = self.decode_input(files, entry.path, options)
        if isinstance(image, str) or entry.details is None:
            return image
        try:
            frame = find_frame(files, entry.path, (image.width, image.height), entry.details.size)
            annotations, faults = box_annotations(entry.details, frame, classes)
        except Unreadable as error:
            return str(error)
        return image._replace(annotations=annotations, faults=(*frame.faults, *faults))
