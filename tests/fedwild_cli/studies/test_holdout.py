import csv
import shutil
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from PIL import Image
from safetensors.torch import load_file
from scipy import stats

from fedwild_cli.launch import capacity
from fedwild_cli.studies import workers
from fedwild_cli.studies.holdout import run_holdout
from fedwild_cli.studies.holdout_plan import Plan
from fedwild_cli.studies.holdout_scores import summarise
from fedwild_cli.studies.settings import study_config

VARIANTS = {"fedavg": [], "slow": ["train.lr=0.0001"]}
ONE_FOLD = "runs/fedavg/zoo/seed-0"


@pytest.fixture(scope="module")
def study(tmp_path_factory, quick):
    out = tmp_path_factory.mktemp("holdout")
    run_holdout(out, quick, VARIANTS, seeds=[0, 1], domains=["dusk", "zoo"])
    return out


@pytest.fixture
def copy(study, tmp_path):
    return shutil.copytree(study, tmp_path / "study")


def model_in(folder):
    return load_file(folder / "model.safetensors")


def test_the_summary_is_what_the_folds_own_folders_give(study, summary_in):
    def scores(name):
        return np.array(
            [
                [
                    summary_in(study / f"runs/{name}/{domain}/seed-{seed}")["domains"][domain][
                        "metrics"
                    ]["accuracy"]
                    for seed in (0, 1)
                ]
                for domain in ("dusk", "zoo")
            ]
        )

    summary, plain, slow = summary_in(study), scores("fedavg"), scores("slow")
    assert (summary["format"], summary["status"]) == (1, "completed")
    assert summary["mean"] == pytest.approx(plain.mean())
    assert summary["worst"] == pytest.approx(plain.mean(axis=1).min())
    assert summary["folds"]["zoo"]["metrics"]["accuracy"] == pytest.approx(plain[1].mean())
    assert summary["variants"]["slow"]["difference"]["mean"] == pytest.approx((slow - plain).mean())
    assert summary["cost"]["cpu_seconds"] > 0
    assert summary["cost"]["bytes_up"] > 0
    rows = list(csv.DictReader((study / "results.csv").read_text().splitlines()))
    assert [float(row["score"]) for row in rows] == [*plain.flat, *slow.flat]


def test_a_fold_is_the_run_that_its_config_gives_alone(study, train, same_weights):
    alone = train("recipe=fedavg", "train.epochs=1", "seed=1")
    assert same_weights(alone.weights, model_in(study / "runs/fedavg/zoo/seed-1"))


def test_each_domain_is_left_out_once(command, quick, tmp_path, summary_in):
    code, out, _ = command("holdout", *quick, "rounds=1", "--out", tmp_path)
    folds = summary_in(tmp_path)["folds"]
    assert code == 0
    assert list(folds) == ["dusk", "paper", "rust", "zoo"]
    for domain, fold in folds.items():
        run = summary_in(tmp_path / fold["runs"][0]["path"])
        assert {site["domain"] for site in run["sites"].values()} == folds.keys() - {domain}
        assert domain in out


def test_a_runs_own_config_can_be_studied_on_another_domain(command, study, tmp_path, same_weights):
    stored = study / "runs/slow/zoo/seed-1/config.yaml"
    choices = ["--recipes", "fedavg", "--domains", "dusk"]
    code, _, _ = command("holdout", "--config", stored, *choices, "--out", tmp_path)
    assert code == 0
    made, known = tmp_path / "runs/fedavg/dusk/seed-1", study / "runs/slow/dusk/seed-1"
    assert same_weights(model_in(made), model_in(known))


def test_the_held_out_images_touch_nothing_that_is_trained(
    small_overrides, stripes, tmp_path, same_weights, summary_in
):
    other = shutil.copytree(stripes, tmp_path / "other")
    rng = np.random.default_rng(0)
    (other / "zoo/down").rename(other / "zoo/a new class")
    for path in sorted(other.glob("zoo/*/*.png"))[::2]:
        path.unlink()
    for path in sorted(other.glob("zoo/*/*.png")):
        Image.fromarray(rng.integers(256, size=(9, 30, 3), dtype=np.uint8)).save(path)
    first = run_holdout(tmp_path / "a", small_overrides())
    second = run_holdout(tmp_path / "b", small_overrides(f"data.path={other}"))
    a, b = (tmp_path / name / "runs/default/zoo/seed-0" for name in "ab")
    assert first["folds"]["zoo"]["n"] != second["folds"]["zoo"]["n"]
    assert "descriptor" in summary_in(a)["privacy"]["covered_by_dp"]
    for name in ("model.safetensors", "guard.safetensors"):
        assert load_file(a / name)
        assert same_weights(load_file(a / name), load_file(b / name))
    assert first["validation"] == second["validation"]


def test_more_seeds_and_variants_reuse_finished_folds(command, quick, copy, requests, summary_in):
    more = ["--seeds", 3, "--variant", "wide: model.width=0.25", "--baseline", "wide"]
    code, out, _ = command("holdout", *quick, *more, "--domains", "ZOO", "--out", copy)
    assert code == 0
    assert len({each["run"] for each in requests}) == 1 + 3
    assert summary_in(copy)["difference"]["pairs"] == 3
    assert "Gain on wide" in out
    assert list(summary_in(copy / "earlier/1")["variants"]) == list(VARIANTS)


def test_a_killed_fold_goes_on_from_its_checkpoint(study, quick, tmp_path, requests, same_weights):
    def kill(request):
        if request["round"] == 2:
            raise KeyboardInterrupt

    requests.before = kill
    with pytest.raises(KeyboardInterrupt):
        run_holdout(tmp_path, quick, domains=["zoo"])
    requests.before = lambda request: None
    requests.clear()
    assert run_holdout(tmp_path, quick, domains=["zoo"])["status"] == "completed"
    assert requests.trained_rounds() == [2]
    assert same_weights(model_in(tmp_path / ONE_FOLD), model_in(study / ONE_FOLD))


def test_a_changed_config_is_refused_even_for_a_new_fold(command, quick, copy):
    before = (copy / "summary.json").read_bytes()
    code, _, error = command("holdout", *quick, "rounds=3", "--domains", "rust", "--out", copy)
    assert code == 2
    assert "rounds was 2 and is now 3" in error
    assert (copy / "summary.json").read_bytes() == before


def test_changed_data_is_refused(command, quick, stripes, tmp_path):
    data = shutil.copytree(stripes, tmp_path / "data")
    arguments = [*quick, "rounds=1", f"data.path={data}", "data.holdout=zoo"]
    assert command("holdout", *arguments, "--out", tmp_path / "out")[0] == 0
    (data / "zoo/down/0.png").unlink()
    code, _, error = command("holdout", *arguments, "--out", tmp_path / "out")
    assert code == 2
    assert "the data has changed" in error


def test_a_failed_fold_loses_no_other_and_can_be_mended(command, quick, tmp_path, summary_in):
    arguments = ["holdout", *quick, "--domains", "zoo", "--out", tmp_path]
    diverges = "wild: train.lr=1e30 train.max_grad_norm=null"
    code, _, error = command(*arguments, "--variant", diverges, "--variant", "last: rounds=1")
    summary = summary_in(tmp_path)
    assert (code, summary["status"]) == (1, "failed")
    assert "runs/wild/zoo/seed-0" in error
    assert [each["mean"] is None for each in summary["variants"].values()] == [False, True, False]
    assert command(*arguments, "--variant", "wild: train.lr=0.1")[0] == 0


@pytest.mark.slow
def test_workers_give_the_same_weights_and_one_may_be_killed(
    study, quick, tmp_path, monkeypatch, same_weights
):
    start = workers._Worker.__init__
    started = []

    def start_and_kill_the_first(self):
        start(self)
        started.append(psutil.Process(self._process.pid))
        if len(started) == 1:
            started[0].kill()

    monkeypatch.setattr(workers._Worker, "__init__", start_and_kill_the_first)
    folds = run_holdout(tmp_path, quick, domains=["dusk", "zoo"], jobs=2)["folds"]
    assert "killed" in folds["dusk"]["runs"][0]["error"]
    assert same_weights(model_in(tmp_path / ONE_FOLD), model_in(study / ONE_FOLD))
    assert not any(each.is_running() for each in started)


@pytest.mark.parametrize(
    ("cores", "gigabytes", "overrides", "expected"),
    [
        (2, 64, ["recipe=scratch"], 2),
        (64, 64, ["recipe=scratch"], 4),
        (6, 64, ["recipe=scratch", "threads=2"], 3),
        (8, 7, ["recipe=scratch"], 2),
        (8, 1, ["recipe=scratch"], 1),
        (8, 64, ["recipe=scratch", "engine=flower"], 1),
        (8, 64, [], 1),
        (8, 64, ["recipe=pretrained"], 1),
    ],
)
def test_folds_fill_the_cores_that_memory_allows(
    monkeypatch, cores, gigabytes, overrides, expected
):
    memory = SimpleNamespace(available=gigabytes * 2**30)
    monkeypatch.setattr(capacity, "usable_cores", lambda: cores)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    assert workers.default_workers(study_config(["device=cpu", *overrides])) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--variant", "b: train.lrr=1"], "Variant b: Unknown key 'train.lrr'"),
        (["--variant", "b: seed=4"], "Use --seeds"),
        (["--variant", "b: data.path=nowhere"], "nowhere"),
        (["--variant", "b: methods=[secure_sum] data.pool=true"], "secure_sum"),
        (["--variant", "b: start_from=elsewhere"], "may have seen"),
        (["--variant", "train.lr=1"], "give a name and overrides"),
        (["--variant", "../b: rounds=1"], "cannot name a variant"),
        (["--variant", "FedAvg: rounds=1"], "Two variants"),
        (["--recipes", "default"], "Keep one"),
        (["--baseline", "fedav"], "Did you mean 'fedavg'"),
        (["--domains", "zoo,rusty"], "Did you mean 'rust'"),
        (["--seeds", "0"], "write seed=0"),
        (["--seeds", "1..3"], "a list such as"),
    ],
)
def test_mistakes_are_named_before_anything_trains(command, quick, tmp_path, arguments, message):
    code, _, error = command("holdout", *quick, *arguments, "--out", tmp_path / "out")
    assert code == 2
    assert message in error
    assert not (tmp_path / "out").exists()


def test_a_run_is_not_overwritten(command, quick, copy):
    code, _, error = command("holdout", *quick, "--out", copy / ONE_FOLD)
    assert code == 2
    assert "a single run" in error


def test_names_stay_text_in_folders_and_tables(quick, stripes, tmp_path):
    data = shutil.copytree(stripes, tmp_path / "data")
    (data / "zoo").rename(data / (name := "=1|<b>%"))
    summary = run_holdout(
        tmp_path / "out", [*quick, "rounds=1", f"data.path={data}"], domains=[name]
    )
    assert summary["folds"][name]["runs"][0]["path"] == "runs/fedavg/%3D1%7C%3Cb%3E%25/seed-0"
    assert r"| =1\|\<b\>% |" in (tmp_path / "out/results.md").read_text()
    assert f",'{name}," in (tmp_path / "out/results.csv").read_text()


def test_a_variant_adds_to_the_shared_methods():
    config = study_config(["recipe=fedavg", "methods=[random_conv]"], ["methods=[group_dro]"])
    assert {"random_conv", "group_dro"} <= config.methods.keys()
    assert (config.engine, study_config(["engine=flower"]).engine) == ("inprocess", "flower")


def test_a_variant_can_drop_a_method_whose_options_are_shared():
    assert (
        "moon" not in study_config(["methods=[moon]", "moon.weight=2"], ["without=[moon]"]).methods
    )


def test_gains_are_paired_by_seed():
    plain = np.array([[0.5, 0.7, 0.6], [0.2, 0.4, 0.3]])
    better = plain + np.array([[0.02, 0.03, -0.01], [0.04, 0.03, 0.05]])
    about = {"status": "completed", "headline": "accuracy", "n": 100, "noised": False}
    about |= {"validation": None, "cpu_seconds": 1, "bytes_up": 1}
    results = {
        (name, "xy"[domain], seed): about
        | {"metrics": {"accuracy": score, "balanced_accuracy": 1 - score}}
        for name, scores in (("plain", plain), ("better", better))
        for (domain, seed), score in np.ndenumerate(scores)
    }
    plan = Plan({"better": [], "plain": []}, "plain", ["x", "y"], [0, 1, 2], {})
    summary = summarise(plan, results)
    paired = stats.ttest_rel(better.mean(axis=0), plain.mean(axis=0))
    assert summary["difference"]["interval"] == pytest.approx(paired.confidence_interval())
    assert summary["difference"]["wins"] == 5
    alone = stats.ttest_1samp(better.mean(axis=0), 0).confidence_interval()
    assert summary["intervals"]["seeds"] == pytest.approx(alone)
    assert summary["worst_domain"] == "y"
    assert summary["balanced_worst_domain"] == "x"
    assert summary["balanced_worst"] == pytest.approx(1 - better[0].mean())
    assert summary["balanced_mean"] == pytest.approx(1 - better.mean())
    results["better", "x", 0]["metrics"]["balanced_accuracy"] = None
    assert summarise(plan, results)["balanced_mean"] is None


def test_json_and_another_format_are_refused(command, tmp_path):
    code, _, errors = command("holdout", "--json", "--format", "csv", "--out", tmp_path / "study")
    assert (code, "Keep one" in errors) == (2, True)
