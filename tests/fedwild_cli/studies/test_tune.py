import json
import math
import shlex
import shutil

import numpy as np
import pytest
from PIL import Image

from fedwild.planning.compose import compose_config
from fedwild.privacy.accounting import epsilon_of
from fedwild.runs.folder import RunFolder
from fedwild_cli.studies.search_space import read_space, untuned_point
from fedwild_cli.studies.tune import Search, propose

SEARCHES = ["train.lr=log(0.001,0.5)", "train.batch_size=int(4,16)"]
SPACE = read_space(SEARCHES, None)


@pytest.fixture(scope="module")
def split_data(tmp_path_factory, write_stripes):
    root = tmp_path_factory.mktemp("split")
    for domain in ("paper", "rust", "zoo"):
        for seed, split in enumerate(("train", "val", "test")):
            for pattern in ("across", "down"):
                write_stripes(root / domain / split / pattern, pattern, domain, 10, seed)
    return root


@pytest.fixture(scope="module")
def settings(quick, split_data):
    return [*quick, f"data.path={split_data}", "data.holdout=zoo", "without=[mahalanobis]"]


@pytest.fixture(scope="module")
def searched(tmp_path_factory, settings):
    out = tmp_path_factory.mktemp("tune")
    return out, Search(out, settings, SPACE).run(3)


def course(summary):
    return [(each["values"], each["score"]) for each in summary["trials"]]


def test_the_printed_command_is_the_best_trial(command, searched, settings, requests):
    out, summary = searched
    searches = [word for each in SEARCHES for word in ("--search", each)]
    code, printed, _ = command("tune", *settings, *searches, "--trials", 3, "--out", out)
    assert (code, requests) == (0, [])
    runs = [RunFolder(out / each["path"]) for each in summary["trials"]]
    scores = [run.summary()["validation"]["accuracy"] for run in runs]
    assert [each["score"] for each in summary["trials"]] == scores
    pasted = compose_config(shlex.split(printed.splitlines()[-1])[2:])
    assert pasted.train == runs[np.argmax(scores)].config().train
    assert runs[0].config().train == compose_config(settings).train


def test_a_broken_search_on_other_test_and_unseen_images_takes_the_same_course(
    searched, settings, split_data, tmp_path, requests, summary_in
):
    other = shutil.copytree(split_data, tmp_path / "data")
    rng = np.random.default_rng(0)
    for path in sorted({*other.glob("*/test/*/*.png"), *other.glob("zoo/*/*/*.png")})[1:]:
        Image.fromarray(rng.integers(256, size=(12, 12, 3), dtype=np.uint8)).save(path)
    (other / "rust/test/down/3.png").unlink()
    changed = [*settings, f"data.path={other}"]

    def kill_in_the_second_trial(request):
        if len({each["run"] for each in requests}) == 2 and request["round"] == 2:
            raise KeyboardInterrupt

    requests.before = kill_in_the_second_trial
    with pytest.raises(KeyboardInterrupt):
        Search(tmp_path / "out", changed, SPACE).run(2)
    requests.before = lambda request: None
    requests.clear()
    summary = Search(tmp_path / "out", changed, SPACE).run(3)
    assert requests.trained_rounds() == [2, 1, 2]
    assert course(summary) == course(searched[1])
    tested = [
        summary_in(out / "runs/trial-0")["domains"] for out in (searched[0], tmp_path / "out")
    ]
    assert tested[0] != tested[1]


def test_a_changed_search_is_refused(command, searched, settings):
    arguments = ["tune", *settings, "--out", searched[0], "--search", SEARCHES[0]]
    assert "space was" in command(*arguments)[2]
    assert (
        "rounds was 2 and is now 5" in command(*arguments, "--search", SEARCHES[1], "rounds=5")[2]
    )


def test_a_diverged_trial_does_not_end_the_search(command, settings, tmp_path):
    search = ["--search", "train.lr=choice(1e30,0.05,0.01)", "train.max_grad_norm=null"]
    code, out, _ = command("tune", *settings, "train.lr=1e30", *search, "--out", tmp_path, "--json")
    summary = json.loads(out)
    assert code == 0
    assert [each["status"] for each in summary["trials"]] == ["failed", "completed", "completed"]
    assert "Every point" in summary["stopped"]


def test_trials_add_up_in_the_ledger_until_the_budget_ends_the_search(settings, tmp_path):
    private = [*settings, "methods=[dp_descriptors]", "rounds=1"]
    one = compose_config(private).planned_releases()
    two, three = (epsilon_of(one * count, 1e-5) for count in (2, 3))
    summary = Search(tmp_path, [*private, f"privacy.budget={(two + three) / 2}"], SPACE).run(5)
    assert [each["status"] for each in summary["trials"]] == ["completed"] * 2
    assert summary["privacy"]["epsilon"] == pytest.approx(two)
    assert "privacy.budget" in summary["stopped"]


def test_proposals_close_in_on_the_best_and_away_from_failures():
    space, history = read_space(["train.lr=log(1e-5,10)"], None), []
    for _ in range(40):
        rate = (point := propose(space, history, seed=0))["train.lr"]
        history.append((point, None if rate > 0.1 else 1 / (1 + math.log10(rate / 0.01) ** 2)))
    late = np.log10([point["train.lr"] for point, _ in history[20:]])
    # A random search's median miss would be 1.5 decades, and a third of it would fail.
    assert np.median(abs(late + 2)) < 0.7
    assert np.mean(late > -1) < 0.2
    assert propose(space, history[:25], seed=0) == history[25][0]


def test_the_preset_starts_from_the_recipes_own_four_values():
    method = compose_config(["recipe=dapperfl"]).methods["dapperfl"]
    space = read_space([], "dapperfl")
    point = untuned_point(space, ["recipe=dapperfl"])
    names = ("alpha_start", "alpha_min", "alpha_decay", "dar_weight")
    assert point == {f"dapperfl.{name}": getattr(method, name) for name in names}
    assert all(each.holds(point[each.key]) for each in space)


def test_methods_and_models_can_be_choices():
    space = read_space(["methods=choice([],[random_conv])", "model=choice(hog, small_cnn)"], None)
    assert untuned_point(space, ["recipe=fedavg"]) == {"methods": "[]", "model": "small_cnn"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--search", "train.lr=0.1..1"], "Write KEY=uniform"),
        (["--search", "train.lr=log(0,1)"], "starts above 0"),
        (["--search", "train.lr=uniform(1,0.1)"], "lower one first"),
        (["--search", "rounds=int(1,2.5)"], "whole numbers"),
        (["--search", "train.momentum=uniform(0,2)"], "Cannot search train.momentum"),
        (["--search", "train.rate=log(1,2)"], "Unknown key"),
        (["--search", "seed=int(0,9)"], "luckiest"),
        (["--search", "data.holdout=choice(zoo,rust)"], "which images are scored"),
        (["--search", "rounds=int(1,2)", "data.val_share=0"], "no validation images"),
        (["--preset", "dapper"], "Did you mean 'dapperfl'"),
        ([], "Add methods=[dapperfl]"),
    ],
)
def test_mistakes_are_named_before_anything_trains(command, quick, tmp_path, arguments, message):
    code, _, error = command("tune", *quick, *arguments, "--out", tmp_path / "out")
    assert code == 2
    assert message in error
    assert not (tmp_path / "out").exists()


def test_a_search_can_start_from_a_file_of_settings(command, settings, tmp_path):
    (file := tmp_path / "mine.yaml").write_text("train: {momentum: 0.5}")
    search = ["--search", SEARCHES[0], "--trials", "1", "--json"]
    _, out, _ = command("tune", *settings, "--config", file, *search, "--out", tmp_path / "out")
    assert compose_config(json.loads(out)["best"]["overrides"]).train.momentum == 0.5
