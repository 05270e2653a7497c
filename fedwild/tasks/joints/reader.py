"""People with joints, from COCO keypoints, MPII or LSP. An example is one person."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedwild.data.annotated.label_formats import list_formats, recognise
from fedwild.data.decoding import Decoded
from fedwild.data.files import Files, Unreadable
from fedwild.data.listing import Entry, Listing
from fedwild.data.options import DataOptions
from fedwild.data.reader import Reader
from fedwild.tasks.joints.coco import COCO
from fedwild.tasks.joints.lsp import LSP
from fedwild.tasks.joints.mpii import MPII_JSON, MPII_MAT
from fedwild.tasks.joints.people import decode_person

FORMATS = (LSP, MPII_MAT, COCO, MPII_JSON)


@dataclass(frozen=True)
class Joints(Reader):
    """Pose estimation's reader."""

    layout = (
        "images with annotations/person_keypoints_*.json (COCO), mpii_human_pose_*.mat or "
        "annot/*.json (MPII), or joints.mat (LSP)"
    )
    least_classes = 1

    def recognises(self, files: Files, paths: Sequence[str]) -> bool:
        return recognise(FORMATS, files, paths)

    def list(self, source: str | Path, cache_dir: Path, own_domain: str | None = None) -> Listing:
        return list_formats(FORMATS, self.layout, source, cache_dir, own_domain)

    def decode(
        self, files: Files, entry: Entry, classes: Sequence[str], options: DataOptions
    ) -> Decoded | str:
        try:
            return decode_person(files, entry.path, entry.details, classes, options)
        except Unreadable as error:
            return str(error)
