"""`fedwild monitor RUN DATA`, as one site uses it."""

import itertools
import json
import os
import shutil

import pytest

CLASSES = ("across", "checks", "down")
SWAPPED = ("down", "checks", "across")


@pytest.fixture(scope="module")
def data(tmp_path_factory, write_stripes):
    root = tmp_path_factory.mktemp("data")
    for domain, pattern in itertools.product(("paper", "rust", "zoo"), CLASSES):
        write_stripes(root / domain / pattern, pattern, domain, 40)
    return root


@pytest.fixture(scope="module")
def trained(train, data):
    settings = ["rounds=6", "model.width=0.5", "train.batch_size=8", "data.test_share=0.4"]
    return train("recipe=fedavg", f"data.path={data}", *settings).folder.path


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


@pytest.fixture
def new(tmp_path, write_stripes):
    def new(name="new", count=20, folders=CLASSES, palette="paper", seed=1):
        for pattern, folder in zip(CLASSES, folders, strict=True):
            write_stripes(drawn := tmp_path / "drawn" / pattern, pattern, palette, count, seed)
            (target := tmp_path / name / folder).mkdir(parents=True, exist_ok=True)
            for image in drawn.iterdir():
                image.rename(target / f"{pattern}-{seed}-{image.name}")
        return tmp_path / name

    return new


@pytest.fixture
def check(command, run):
    def check(*arguments):
        code, output, errors = command("monitor", run, *arguments, "--json")
        assert code == 0, errors
        return json.loads(output) | {"warnings": errors}

    return check


def kinds(result):
    return result["input_shift"], result["concept_drift"]


def test_a_daily_check_counts_each_image_once_and_goes_on_spending(check, new):
    first = check(folder := new(), "--site", "paper", "--window", 40)
    assert (first["alarm"], first["images"]["new"], len(first["windows"])) == (False, 60, 2)
    shutil.copytree(folder / "down", folder / "copies" / "down")
    assert check(folder, "--site", "PAPER")["images"] == {
        "read": 80,
        "new": 0,
        "new_labelled": 0,
        "relabelled": 0,
    }
    third = check(new(count=10, seed=2), "--site", "paper")
    assert [(each["number"], each["alpha"]) for each in third["windows"]] == [(2, 0.025 / 6)] * 2
    assert (third["alarm"], third["tests"]["input"]["waiting"]) == (False, 10)


def test_swapped_labels_are_concept_drift_and_fail_only_a_script_that_asks(command, run, new):
    arguments = ["monitor", run, new("paper", folders=SWAPPED), "--window", 60]
    code, output, _ = command(*arguments)
    assert (code, output.split("\n")[0]) == (0, "ALARM: concept drift.")
    assert "'down' taken for 'across' (20)" in output
    assert "fedwild run --from" in output
    assert command(*arguments, "--fail-on-alarm")[0] == 1


def test_another_camera_is_input_shift_without_labels(check, new):
    result = check(new(folders=[""] * 3, palette="rust"), "--site", "paper", "--window", 60)
    assert (kinds(result), result["images"]["new_labelled"]) == ((True, False), 0)


@pytest.mark.parametrize("folders", [CLASSES, [""] * 3], ids=["labelled", "unlabelled"])
@pytest.mark.parametrize("order", [[], ["--order", "name"], ["--order", "time"]], ids=str)
def test_images_sorted_by_class_raise_no_alarm(check, new, folders, order):
    result = check(new(count=40, folders=folders), "--site", "paper", "--window", 40, *order)
    assert (result["alarm"], result["tests"]["input"]["windows_tested"]) == (False, 3)
    assert ("shuffled" in result["warnings"]) == bool(order)


@pytest.mark.parametrize("order", ["name", "time", "manifest"])
def test_an_order_shows_when_the_drift_began(check, new, tmp_path, order):
    rows = ["path,label"]
    for day, folders in enumerate([CLASSES, SWAPPED]):
        images = sorted(new(f"all/day{day}", folders=folders, seed=day + 1).rglob("*.png"))
        for image in sorted(images, key=lambda image: image.name.split("-")[-1]):
            moved = image.rename(image.with_name(f"{len(rows)}.png"))
            os.utime(moved, (len(rows), len(rows)))
            rows.append(f"{moved.relative_to(tmp_path)},{moved.parent.name}")
    (tmp_path / "list.csv").write_text("\n".join(rows))
    source = tmp_path / ("list.csv" if order == "manifest" else "all")
    result = check(source, "--site", "paper", "--window", 60, "--order", order)
    alarms = [each["alarm"] for each in result["windows"] if each["test"] == "concept"]
    assert alarms == [False, True]


def test_the_runs_own_images_are_not_new_and_other_domains_are_left_out(check, data):
    result = check(data, "--site", "paper")
    assert (result["images"]["read"], result["images"]["new"]) == (120, 0)
    assert "outside the folder 'paper'" in result["warnings"]


def test_a_given_reference_loses_what_was_trained_on_and_cannot_change(
    check, command, run, new, data
):
    result = check(new(), "--reference", data / "paper")
    trained_on = json.loads((run / "summary.json").read_text())["sites"]["paper-0"]["train_images"]
    assert result["tests"]["input"]["reference"] == 120 - trained_on
    assert check(new(seed=2))["tests"]["input"]["waiting"] == 120
    code, _, errors = command("monitor", run, new(), "--reference", data / "rust")
    assert (code, "began with another reference" in errors) == (2, True)


def test_each_model_has_its_own_state_in_a_shared_folder(check, command, new, train, tmp_path):
    arguments = [new(), "--reference", new("old", seed=2), "--state", tmp_path / "state"]
    assert check(*arguments)["images"]["new"] == 60
    other_run = train("recipe=fedavg", "rounds=1").folder.path
    other = json.loads(command("monitor", other_run, *arguments, "--json")[1])
    assert (other["images"]["new"], check(*arguments)["images"]["new"]) == (60, 0)


def test_damaged_files_and_unknown_folders_are_named(check, new):
    folder = new(folders=["across", "checks", "unsorted"])
    (folder / "across" / "torn.png").write_bytes(b"\x89PNG")
    result = check(folder, "--site", "paper")
    assert (result["images"]["new"], result["images"]["new_labelled"]) == (60, 40)
    assert "torn.png" in result["warnings"]
    assert "no such class: unsorted" in result["warnings"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["NEW"], "add --site with one of paper, rust, zoo"),
        (["NEW", "--site", "papr"], "Did you mean 'paper'?"),
        (["NEW", "--site", "paper", "--order", "manifest"], "needs a manifest"),
        (["NEW", "--site", "paper", "--false-alarms", "5"], "between 0 and 1"),
        (["NEW", "--reference", "FEW"], "has 3 independent images"),
        (["NEW", "--retrain", "again"], "--retrain is for asking the run's sites"),
        (["missing"], "There is no file or folder"),
        (["--site", "paper"], "Add DATA"),
        ([], "methods=[drift]"),
        (["--retrain", "again", "--set", "ruonds=3"], "Did you mean 'rounds'?"),
        (["--retrain", "NEW"], "is not empty"),
    ],
)
def test_a_mistake_is_explained_and_leaves_no_state(command, run, new, arguments, message):
    paths = {"NEW": new(count=2), "FEW": new("few", count=1, seed=2)}
    code, output, errors = command("monitor", run, *(paths.get(each, each) for each in arguments))
    assert (code, output) == (2, "")
    assert message in errors
    assert not list(run.glob("monitor/**/*.safetensors"))
