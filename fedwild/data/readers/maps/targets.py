"""The targets, the folders that hold them, and what each can be derived from."""

from collections.abc import Collection, Sequence

IMAGE = "image"
SEGMENTATION = "segmentation"
DEPTH = "depth"
AUTOENCODER = "autoencoder"

_FOLDERS = {
    IMAGE: "images image imgs img rgb jpegimages leftimg8bit img_dir",
    SEGMENTATION: "segmentationclass segment_semantic 1st_manual masks mask segmentation "
    "segmentations seg labels label annotations annotation ann_dir gt gts gtfine ground_truth "
    "groundtruth",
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
