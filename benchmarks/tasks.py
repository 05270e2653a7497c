"""Each task on its real data, beside the trivial predictor.

python benchmarks/tasks.py DATA --out runs/tasks [--only NAME...] [--jobs 2] [--pooled]
"""

import argparse
from pathlib import Path

from harness import train_all
from task_baselines import trivial

from fedwild.runs.folder import RunFolder
from fedwild.text import percent, table

ROOMS = "task=multitask recipe=fedavg data.sites_per_domain=3 rounds=8"
MASKS = "task=segmentation without=[refits]"
"""Refits change no score, and would triple the time."""
FROM_SCRATCH = "recipe=scratch train.epochs=3 group_dro.sample=64"
OF_COLOURS = ("keypoints2d", "edge_texture", "edge_occlusion", "autoencoder")
OF_DEPTH = ("normals", "reshading", "curvature")
# Each case's data set and overrides.
CASES = {
    **{
        f"breast-{name}": ("breast_us_segment", f"{MASKS} data.holdout={name}")
        for name in ("busi", "bus_uclm", "breast_usg")
    },
    **{
        f"retina-{name}": ("retina_vessels", f"{MASKS} data.holdout={name}")
        for name in ("stare", "hrf", "chase_db1")
    },
    "camvid": ("camvid", MASKS),
    "bccd": ("bccd_voc", ""),
    "pose": ("lsp_pose", ""),
    "reid": ("reid", ""),
    "face": ("orl_faces", "task=face"),
    "depth": ("nyuv2", "task=depth rounds=6 random_geometry.views=2"),
    "pointcloud": ("modelnet10_points", "task=pointcloud data.sites_per_domain=2 recipe=scratch"),
    "all_in_one": ("nyuv2", ROOMS),
    **{name: ("nyuv2", f"task={name} {FROM_SCRATCH}") for name in OF_DEPTH},
    **{name: ("nyuv2", f"task={name} recipe=fedavg rounds=6") for name in OF_COLOURS},
}


def row(case: str, run: RunFolder) -> list[str]:
    summary = run.summary()
    metric = summary["headline"]
    score = summary.get("all_unseen") or summary["all_seen"]
    figures = (percent(each.get(metric)) for each in (trivial(run), score["metrics"]))
    minutes = f"{summary['usage']['seconds'] / 60:.1f}"
    return [case, metric, str(len(summary["sites"])), str(score["n"]), *figures, minutes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with the data sets' zips")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--pooled", action="store_true", help="put all images at one site")
    given = parser.parse_args()
    runs = {
        given.out / (case + "-pooled" * given.pooled): overrides_of(case, given.data, given.pooled)
        for case in given.only
    }
    train_all(runs, given.jobs)
    rows = [row(case, RunFolder(folder)) for case, folder in zip(given.only, runs, strict=True)]
    print(
        "\n".join(table(["Case", "Metric", "Sites", "Test", "Trivial", "Score", "Minutes"], rows))
    )


def overrides_of(case: str, data: Path, pooled: bool) -> list[str]:
    name, text = CASES[case]
    return [f"data.path={data.absolute() / name}.zip", *text.split(), *["data.pool=true"] * pooled]


if __name__ == "__main__":
    main()
