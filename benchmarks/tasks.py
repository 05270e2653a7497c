"""Each task on its real data: federated, pooled, untrained, and the trivial predictor.

python benchmarks/tasks.py DATA --out runs/tasks [--only NAME...] [--jobs 2]
"""

import argparse
from pathlib import Path

from harness import train_all
from task_baselines import baselines

from fedwild.runs.folder import RunFolder
from fedwild.text import percent, table

CELLS = "data.sites_per_domain=3 data.image_size=288 train.batch_size=4 random_geometry.crop=160"
CELLS += " random_geometry.quarter_turns=true"
EYES = "recipe=fedavg methods=[contours,random_optics] data.holdout=stare data.sites_per_domain=1"
EYES += " data.image_size=512 model.width=0.5 rounds=100 train.epochs=8 train.batch_size=4"
EYES += " contours.window=25 random_optics.probability=0.5 random_geometry.crop=96"
EYES += " random_geometry.zoom=0.6 random_geometry.quarter_turns=true"
EYES += " sites.policy=open"  # One clinic has twelve images.
ROOMS = "task=multitask recipe=fedavg data.sites_per_domain=3 rounds=8"
DEPTH = "task=depth recipe=fedavg model.backbone=pretrained model.frozen=false data.image_size=96"
DEPTH += " model.encoder=timm/resnet18.a1_in1k random_geometry.zoom=0 rounds=20 train.epochs=2"
EASY_TARGETS = ("keypoints2d", "edge_texture", "edge_occlusion", "autoencoder")
HARD_TARGETS = ("normals", "reshading", "curvature")
# Each case's data set and overrides.
CASES = {
    "fcos": ("bccd_voc", f"task=detection recipe=fedavg {CELLS} rounds=40 train.epochs=3"),
    "faster_rcnn": (
        "bccd_voc",
        f"task=detection model=faster_rcnn {CELLS} rounds=10 train.epochs=4",
    ),
    "retina": ("retina_vessels", f"task=segmentation {EYES}"),
    "wbc": (
        "wbc_segment",
        "task=segmentation recipe=fedavg methods=[bn_recalibration] data.image_size=64 "
        "rounds=100 train.epochs=1",
    ),
    "camvid": (
        "camvid",
        "task=segmentation model=deeplabv3 data.holdout=Seq05VD data.sites_per_domain=1 "
        "data.image_size=128 train.epochs=4",
    ),
    "pose": ("lsp_pose", "task=pose data.sites_per_domain=3 train.epochs=4"),
    "face": (
        "orl_faces",
        "task=face recipe=fedavg data.test_share=0.3 data.val_share=0 data.calibration_share=0.03",
    ),
    "reid": ("reid", "task=reid data.sites_per_domain=1"),
    "pointcloud": ("modelnet10_points", "task=pointcloud"),
    "all_in_one": ("nyuv2", ROOMS),
    "fedmtl": ("nyuv2", f"{ROOMS} methods=[fedmtl]"),
    "one_by_one": ("nyuv2", f"{ROOMS} methods=[one_by_one]"),
    "depth": ("nyuv2", DEPTH),
    **{name: ("nyuv2", f"task={name} train.epochs=3") for name in HARD_TARGETS},
    **{name: ("nyuv2", f"task={name} recipe=fedavg rounds=6") for name in EASY_TARGETS},
}
DEFAULT_RECIPE = "group_dro.sample=64"
"""For the cases that name no recipe."""
WITHOUT_CEILING = ("faster_rcnn", "fedmtl", "one_by_one")
METRICS = {"retina": "dice"}


def overrides_of(case: str, data: Path, *, pooled: bool) -> list[str]:
    name, text = CASES[case]
    own = text.split() + ([] if "recipe=" in text else [DEFAULT_RECIPE])
    return [f"data.path={data / name}.zip", *own, *["data.pool=true"] * pooled]


def row(case: str, federated: RunFolder, pooled: RunFolder) -> list[str]:
    summary = federated.summary()
    metric = METRICS.get(case, summary["headline"])
    group = "all_unseen" if "all_unseen" in summary else "all_seen"
    scores = [*baselines(federated).values(), summary[group]["metrics"]]
    scores.append(pooled.summary()[group]["metrics"] if pooled.summary_file.exists() else {})
    about = [case, metric, str(len(summary["sites"])), str(summary[group]["n"])]
    minutes = f"{summary['usage']['seconds'] / 60:.1f}"
    return [*about, *(percent(each.get(metric)) for each in scores), minutes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with the data sets' zips")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--jobs", type=int, default=1)
    given = parser.parse_args()
    folders = {case: (given.out / case, given.out / f"{case}-pooled") for case in given.only}
    runs = {
        folder: overrides_of(case, given.data.absolute(), pooled=pooled)
        for case, both in folders.items()
        for pooled, folder in zip((False, True), both, strict=True)
        if not (pooled and case in WITHOUT_CEILING)
    }
    train_all(runs, given.jobs)
    header = ["Case", "Metric", "Sites", "Test", "Trivial", "Untrained", "Federated", "Pooled"]
    rows = [row(case, *map(RunFolder, both)) for case, both in folders.items()]
    print("\n".join(table([*header, "Minutes"], rows)))


if __name__ == "__main__":
    main()
