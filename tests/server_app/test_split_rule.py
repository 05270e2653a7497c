"""A run keeps the splits that it began with, and says what they do to its epsilon."""

import shutil
from pathlib import Path

import pytest

from fedwild.runs.folder import RunFolder
from fedwild.runs.trained_model import TrainedModel
from server_app.launching import config_for, starting_from, with_config_file
from server_app.summary import remarks

STORED = Path(__file__).parents[1] / "stored/0.1.0/finished"


def test_what_0_1_0_trained_keeps_its_rule_and_a_new_run_does_not(tmp_path):
    old = RunFolder(shutil.copytree(STORED, tmp_path / "old"))
    overrides, copied = with_config_file(old.config_file, [])
    kept = [
        old.config_to_resume(),
        TrainedModel.load(old).config,
        config_for([starting_from(old.path)]),
        config_for([starting_from(old.path), "recipe=fedavg"]),
        config_for([starting_from(old.path), *overrides], copied),
    ]
    assert {config.data.split_rule for config in kept} == {"balanced"}
    assert {(c.data.aspect, c.data.intensity) for c in kept} == {("stretch", "per_file")}
    assert config_for(overrides, copied).input_spec.keeps_aspect
    assert config_for(overrides, copied).data.split_rule == "hashed"


@pytest.mark.parametrize("rule", ["hashed", "balanced"])
def test_only_the_balanced_rule_is_said_to_understate_epsilon(train, rule):
    run = train("recipe=fedavg", "methods=[dp_descriptors]", "rounds=1", f"data.split_rule={rule}")
    for text in (" ".join(remarks(run.summary)), run.folder.report_file.read_text()):
        assert ("is understated" in text) == (rule == "balanced")


def test_a_run_whose_scored_splits_are_empty_finishes_and_says_so(train):
    splits = ("val", "calibration", "test")
    run = train("rounds=1", *(f"data.{split}_share=0.000001" for split in splits))
    assert [score["n"] for score in run.summary["domains"].values()] == [0, 0, 0, 60]
    for split in splits:
        assert f"fell in the {split} split" in " ".join(run.summary["warnings"])
