"""Every task learns generated data through a whole federation, with pruning and DRO."""

import pytest
from task_baselines import trivial, untrained

from fedwild.config.schema import task_names

LONGER = ("rounds=5", "train.epochs=3", "train.lr=0.01", "without=[foogd]")
# The least score on the unseen domain.
CASES = {
    "detection": (0.6, ()),
    "detection faster_rcnn": (0.5, ("model=faster_rcnn",)),
    "segmentation": (0.8, ()),
    "segmentation deeplabv3": (0.65, ("model=deeplabv3",)),
    "pose": (0.7, ()),
    "face": (0.7, ()),
    "reid": (0.4, ()),
    "pointcloud": (0.85, ()),
    "depth": (0.7, ()),
    "normals": (0.9, ()),
    "keypoints2d": (0.6, ()),
    "edge_texture": (0.7, ()),
    "edge_occlusion": (0.7, ()),
    "reshading": (0.3, ()),
    "curvature": (0.4, ()),
    "autoencoder": (0.6, ()),
    "multitask": (0.6, ()),
}


def test_no_task_is_left_out():
    covered = {case.split()[0] for case in CASES}
    elsewhere = {"classification", "representation", "multilabel", "regression"}
    elsewhere |= {"segmentation3d", "classification3d"}
    assert covered | elsewhere == set(task_names())


# `multitask` learns the other maps too, and test_planned_places.py has boxes and masks.
IN_CI = ("pose", "face", "reid", "pointcloud", "multitask")


@pytest.mark.parametrize(
    "case", [pytest.param(c, marks=[pytest.mark.drill] * (c not in IN_CI)) for c in CASES]
)
def test_it_beats_the_trivial_predictor_and_the_untrained_model(train, task_overrides, case):
    least, own = CASES[case]
    run = train(*task_overrides(case.split()[0]), *LONGER, *own)

    headline, floors = run.summary["headline"], (trivial(run.folder), untrained(run.folder))
    score = run.summary["domains"]["zoo"]["metrics"][headline]
    assert score > max(least, *(each[headline] + 0.05 for each in floors))
    assert [len(line["contributed"]) for line in run.folder.metrics()] == [2] * 5
    assert not [
        text for text in run.summary["warnings"] if "went without" in text or "report" in text
    ]
