"""Other tasks meet the rest of the product: resuming, studies, methods and privacy."""

import json

import pytest

from fedwild.errors import InputError
from fedwild.planning.compose import compose_config

QUICK = ("train.epochs=1", "train.max_steps=2")
FAMILIES = ("detection", "segmentation", "pose", "face", "reid", "pointcloud")


@pytest.mark.parametrize("task", FAMILIES)
def test_resuming_changes_nothing(train_and_resume, task_overrides, task):
    overrides = (*task_overrides(task), *QUICK, "without=[foogd]")
    unbroken, resumed = train_and_resume(*overrides)
    assert resumed.folder.model_file.read_bytes() == unbroken.folder.model_file.read_bytes()


@pytest.mark.parametrize("task", ["detection", "segmentation"])
def test_the_default_recipe_does_all_of_its_work(train, task_overrides, task):
    methods = "methods=[random_conv,fedprox,weight_averaging]"
    run = train(*task_overrides(task), *QUICK, methods, "data.max_per_site=16")

    wide, narrow = run.summary["sites"].values()
    assert narrow["parameters"] < 0.65 * wide["parameters"]
    assert wide["train_images"] == narrow["train_images"]
    assert wide["weight"] != narrow["weight"], "DRO follows the task's loss"
    assert wide["epsilon"] > 0, "descriptors were released"
    assert run.summary["domains"]["zoo"]["metrics"]["flagged"] is not None


def test_dense_targets_train_under_dp_sgd(train, task_overrides):
    run = train(*task_overrides("segmentation"), "recipe=fedavg", "methods=[dp_sgd]", "rounds=1")
    assert "weights" in run.summary["privacy"]["covered_by_dp"]
    assert "metrics" in run.summary["privacy"]["not_covered_by_dp"]
    assert all(7 < site["epsilon"] <= 8 for site in run.summary["sites"].values())


def test_detectors_train_under_secure_sums(train, task_overrides):
    overrides = (*task_overrides("detection"), *QUICK, "recipe=fedavg", "data.holdout=null")
    masked, plain = (
        train(*overrides, "methods=[secure_sum]", "rounds=1"),
        train(*overrides, "rounds=1"),
    )
    assert (
        max(float((masked.weights[k] - each).abs().max()) for k, each in plain.weights.items())
        < 1e-5
    )


def test_no_name_or_layer_of_a_person_leaves_a_site(train, task_overrides):
    few = train(*task_overrides("reid"), *QUICK, "recipe=fedavg", "data.max_per_site=20")
    many = train(*task_overrides("reid"), *QUICK, "recipe=fedavg")

    def shapes(run):
        replies = [
            sent for step in ("enrol", "train", "evaluate") for *_, sent in run.messages(step)
        ]
        return {
            (name, key, t.shape)
            for sent in replies
            for name in sent
            for key, t in sent[name].items()
        }

    assert shapes(few) == shapes(many)
    assert "classes" not in {name for name, *_ in shapes(many)}
    assert many.summary["classes"] == []


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        (["task=detection", "methods=[cross_mixup]"], "one class for each example"),
        (["task=detection", "recipe=fedavg", "methods=[dp_sgd]"], "one example alone"),
        (["task=autoencoder", "methods=[random_optics]"], "changes colours"),
        (["task=pointcloud", "methods=[contours]"], "works on images"),
        (["task=segmentation", "methods=[fedmtl]"], "several targets"),
        (["task=pose", "model=unet"], "Set model to one of: heatmap_resnet"),
        (["task=detection", "model=resnet18"], "model.backbone=resnet18"),
    ],
)
def test_a_pair_that_means_nothing_is_refused_with_the_reason(overrides, reason):
    with pytest.raises(InputError, match=reason):
        compose_config(overrides)


@pytest.mark.drill
def test_holdout_scores_each_domain_by_the_tasks_headline(command, task_overrides, tmp_path):
    quick = ("engine=inprocess", "recipe=fedavg", "rounds=1", "data.sites_per_domain=1", *QUICK)
    code, out, _ = command("holdout", *task_overrides("segmentation"), *quick, "--out", tmp_path)

    study = json.loads((tmp_path / "summary.json").read_text())
    scores = [fold["metrics"]["miou"] for fold in study["folds"].values()]
    assert (code, len(scores), study["worst"]) == (0, 3, min(scores))
    assert "mIoU" in out
