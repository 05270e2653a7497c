"""An alarm, and the retraining that answers it, through a real SuperLink."""

import json
import shutil

import pytest
from loopback import Loopback, provision_trial

pytestmark = [pytest.mark.flower, pytest.mark.slow, pytest.mark.xdist_group("deployment")]

CLASSES = ("across", "checks", "down")
SWAPPED = ("down", "checks", "across")
SETTINGS = [
    *("recipe=fedavg", "methods=[drift]", "without=[mahalanobis]", "drift.window=90", "rounds=1"),
    *("data.image_size=12", "model.width=0.5", "train.epochs=10", "train.batch_size=8"),
]


@pytest.mark.drill
def test_a_sites_alarm_and_nothing_else_makes_the_server_retrain(tmp_path, images, write_stripes):
    provision_trial(["clinic"], tmp_path / "kits")
    with Loopback(tmp_path / "kits" / "compose.yaml", tmp_path / "logs", images) as project:
        data, runs = project.path("site-clinic") / "data", project.path("superlink", "/kit/runs")

        def replace_images(folders, seed):
            for pattern, folder in zip(CLASSES, folders, strict=True):
                shutil.rmtree(data / folder, ignore_errors=True)
                write_stripes(data / folder, pattern, "paper", 30, seed)

        def fedwild(*arguments):
            ended = project.run("superlink", "fedwild", *arguments, "--superlink", "deployment")
            assert ended.returncode == 0, ended.stderr
            return ended.stdout

        replace_images(CLASSES, seed=0)
        project.start_server()
        project.start("site-clinic")
        fedwild("run", *SETTINGS, "--out", "runs/old")
        monitor = ["monitor", "runs/old", "--retrain", "runs/new", "--json"]

        replace_images(CLASSES, seed=1)
        quiet = json.loads(fedwild(*monitor))
        assert quiet["sites"]["clinic"]["windows_tested"] == {"input": 1, "concept": 1}
        assert (quiet["alarm"], (runs / "new").exists()) == (False, False)

        replace_images(SWAPPED, seed=2)
        result = json.loads(fedwild(*monitor))
        assert (result["input_shift"], result["concept_drift"]) == (False, True)
        old, new = (json.loads((runs / run / "summary.json").read_text()) for run in ("old", "new"))
        assert new["parent"]["run"] == old["run"]
        assert new["domains"]["clinic"]["metrics"]["accuracy"] > 0.9
