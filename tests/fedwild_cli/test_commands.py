import csv
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

FEDWILD = str(Path(sys.executable).with_name("fedwild"))


@pytest.fixture(scope="module")
def static(tmp_path_factory):
    folder = tmp_path_factory.mktemp("static")
    for index, pixels in enumerate(np.random.default_rng(0).integers(256, size=(20, 12, 12, 3))):
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{index}.png")
    return folder


def predictions(command, run, *paths):
    code, out, _ = command("predict", run, *paths, "--format", "jsonl")
    assert code == 0
    return [json.loads(line) for line in out.splitlines()]


def test_run_puts_results_on_stdout_and_progress_on_stderr(command, small_overrides, tmp_path):
    code, out, err = command("run", *small_overrides("recipe=fedavg"), "--out", tmp_path / "a")
    assert code == 0
    assert "Round 1/2: 3 of 3 sites, about" in err
    assert "Round 1" not in out
    assert "better than guessing on the unseen zoo" in out.strip().splitlines()[-1]
    assert [line.split()[0] for line in out.split("\n\n")[-3].splitlines()[2:-1]] == [
        "zoo",
        "dusk",
        "paper",
        "rust",
    ]

    assert (
        command("run", "--config", tmp_path / "a" / "config.yaml", "--out", tmp_path / "b")[0] == 0
    )
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in "ab"}) == 1
    assert command("run", "--resume", "--out", tmp_path / "a")[1] == out


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.holdot=zoo", "Did you mean 'holdout'?"),
        ("recipe=best", "Unknown recipe 'best'"),
        ("data.path=nowhere", "no file or folder at"),
        ("data.path=.", "lies inside data.path"),
        ("data.holdout=zooo", "Did you mean 'zoo'?"),
        ("dapperfl.prune_at=server", "recipe=edge weighs sites by size"),
    ],
)
def test_a_mistake_is_one_line_before_anything_starts(stripes, tmp_path, override, message):
    script = "import sys, atexit; from fedwild_cli.main import main\n"
    script += "atexit.register(lambda: print('torch' in sys.modules)); main()"
    arguments = [sys.executable, "-c", script, "run", f"data.path={stripes}", override]
    result = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "False\n")
    assert message in result.stderr
    assert result.stderr.count("\n") == 1
    assert list(tmp_path.iterdir()) == []


def test_run_leaves_a_folder_with_other_files_alone(command, small_overrides, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    code, _, err = command("run", *small_overrides(), "--out", tmp_path)
    assert (code, [each.name for each in tmp_path.iterdir()]) == (2, ["thesis.txt"])
    assert "not empty" in err


def test_predict_evaluate_and_the_run_agree(command, default_run, stripes, static):
    run = default_run.folder.path
    seen, foreign = predictions(command, run, stripes / "zoo"), predictions(command, run, static)
    assert list(seen[0]) == [
        "path",
        "label",
        "probabilities",
        "prediction_set",
        "ood_score",
        "is_ood",
        "needs_review",
        "shift",
    ]
    assert sum(seen[0]["probabilities"].values()) == pytest.approx(1)
    assert all(each["needs_review"] for each in seen + foreign if each["is_ood"])

    result = json.loads(command("evaluate", run, stripes / "zoo", "--ood", static, "--json")[1])
    truth = [Path(each["path"]).parent.name for each in seen]
    by_hand = {
        "balanced_accuracy": balanced_accuracy_score(truth, [each["label"] for each in seen]),
        "accuracy": np.mean([each["label"] == y for each, y in zip(seen, truth, strict=True)]),
        "coverage": np.mean(
            [y in each["prediction_set"] for each, y in zip(seen, truth, strict=True)]
        ),
        "flagged": np.mean([each["is_ood"] for each in seen]),
    }
    for metrics in (result["metrics"], default_run.summary["domains"]["zoo"]["metrics"]):
        assert {name: metrics[name] for name in by_hand} == pytest.approx(by_hand)
    expected = roc_auc_score([0] * 60 + [1] * 20, [each["ood_score"] for each in seen + foreign])
    assert result["ood"][result["detector"]]["auroc"] == pytest.approx(expected)
    assert (result["format"], result["headline"]) == (1, "accuracy")
    assert "sensitivity" in result["by_class"]["down"]
    assert set(result["ood"]) >= {"score_norm", "mahalanobis", "energy", "msp"}


def test_names_stay_text_and_unreadable_files_are_named(
    command, default_run, static, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(static / "0.png", "=cmd.png")
    Path("torn.png").write_bytes((static / "0.png").read_bytes()[:60])
    code, out, err = command(
        "predict", default_run.folder.path, "=cmd.png", "torn.png", "--format", "csv"
    )
    assert [row["path"] for row in csv.DictReader(io.StringIO(out))] == ["'=cmd.png"]
    assert code == 2
    assert "torn.png" in err


def test_an_uncalibrated_model_claims_no_verdict(command, train, static):
    run = train("recipe=fedavg", "without=[calibration]").folder.path
    assert {each["needs_review"] for each in predictions(command, run, static)} == {None}
    assert "not calibrated" in command("predict", run, static)[1]


def test_a_guard_fitted_to_other_weights_is_refused(command, train, default_run, static):
    other = train("recipe=fedavg").folder
    shutil.copy(default_run.folder.guard_file, other.guard_file)
    code, _, err = command("predict", other.path, static)
    assert code == 2
    assert "fitted to other weights" in err


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("summary.json", '{"format": 2}', "has format 2"),
        ("summary.json", "{", "is damaged"),
        ("summary.json", '{"format": 1, "status": "failed"}', "--resume"),
        ("model.safetensors", "", "missing or damaged"),
    ],
)
def test_a_run_that_cannot_be_used_says_why(
    command, default_run, static, tmp_path, name, content, message
):
    shutil.copytree(
        default_run.folder.path,
        tmp_path / "run",
        ignore=shutil.ignore_patterns("sites", "plan.json"),
    )
    (tmp_path / "run" / name).write_text(content)
    code, _, err = command("predict", tmp_path / "run", static)
    assert code == 2
    assert message in err


def test_list_names_every_kind_of_part(command):
    parts = json.loads(command("list", "--json")[1])
    assert list(parts) == ["recipes", "methods", "tasks", "models"]
    assert {"default", "fedavg", "group_dro", "dapperfl", "foogd", "private"} <= set(
        parts["recipes"]
    )
    listing = command("list")[1]
    assert all(f"  {name} " in listing for names in parts.values() for name in names)


def test_a_users_own_models_module_spares_the_command_and_is_named_in_python(tmp_path, monkeypatch):
    (tmp_path / "models.py").write_text("raise SystemExit('the wrong models')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert subprocess.run([FEDWILD, "list"], capture_output=True).returncode == 0
    imported = subprocess.run(
        [sys.executable, "-c", "import fedwild"], capture_output=True, text=True
    )
    assert "models.py hides FedWild's own 'models' package" in imported.stderr


def test_inspect_warns_of_shrinking_only_where_no_plan_will_choose_the_size(command, tmp_path):
    for shade in (0, 255):
        (tmp_path / str(shade)).mkdir()
        Image.new("L", (200, 200), shade).save(tmp_path / str(shade) / "a.png")
    assert "shrunk" not in command("inspect", tmp_path)[2]
    assert "shrunk to 32 px" in command("inspect", tmp_path, "--image-size", "32")[2]
