"""A run's clinical evidence, from the sites' counts to what a site keeps for itself."""

import csv
import json
import runpy
import shutil
import subprocess
import sys
from itertools import product

import nbclient
import nbformat
import numpy as np
import onnxruntime
import pytest
from PIL import Image
from sklearn import metrics

import fedwild
from client_app.handlers import respond
from fedwild.errors import InputError
from fedwild.installation import ROOT
from fedwild.messages import wire
from fedwild.planning.compose import compose_config
from fedwild.tasks.evidence import subgroups
from server_app.shortcuts import site_shortcut
from tests.conftest import CLASSES

SOLVED = ("recipe=closed_form", "rounds=0", "sites.policy=standard", "data.image_size=16")


def rows_of(file):
    return list(csv.DictReader(file.read_text("utf-8-sig").splitlines()))


def write_tints(folder, name, count, seed, spread=4):
    """Images of about one colour for each class, which even the tiny encoder tells apart."""
    rng, tint = np.random.default_rng([seed, *name.encode()]), 100 + 50 * np.equal(CLASSES, name)
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        pixels = tint + rng.normal(0, spread, 3) + rng.normal(0, 3, (12, 12, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{index}.png")


@pytest.fixture(scope="module")
def wards(tmp_path_factory):
    """Classes that overlap, with two images to a patient. `rust` calls two by each other's name."""
    root, rows = tmp_path_factory.mktemp("wards"), ["path,label,domain,patient_id,Sex"]
    for domain, name in product(("dusk", "paper", "rust", "zoo"), CLASSES):
        write_tints(root / domain / name, name, 40, seed=len(rows), spread=20)
        label = CLASSES[::-1][CLASSES.index(name)] if domain == "rust" else name
        rows += [
            f"{domain}/{name}/{n}.png,{label},{domain},{domain}{name}{n // 2},{'FM'[n // 2 % 2]}"
            for n in range(40)
        ]
    (root / "manifest.csv").write_text("\n".join(rows))
    return root


@pytest.fixture(scope="module")
def tinted(train, tmp_path_factory):
    """A run on clear classes. `paper` has a wrong label, a copy and an image of something else."""
    data = tmp_path_factory.mktemp("tinted")
    for seed, (domain, name) in enumerate(product(("paper", "rust", "zoo"), CLASSES)):
        write_tints(data / domain / name, name, 40, seed)
    (data / "paper/down/3.png").rename(data / "paper/across/=slip.png")
    shutil.copy(data / "paper/checks/1.png", data / "paper/checks/again.png")
    Image.new("RGB", (12, 12), "black").save(data / "paper/down/odd.png")
    return train(*SOLVED, f"data.path={data}", "data.image_size=12")


@pytest.fixture(scope="module")
def run(train, wards):
    own = (f"data.path={wards}", "data.image_size=12", "report.by=[sex]")
    return train(*SOLVED, *own, "decision.positive=[across,checks]", "decision.sensitivity=0.8")


@pytest.fixture(scope="module")
def unseen(run, wards):
    """The held-out site's table, with what `predict` says of each row."""
    rows = [row for row in rows_of(wards / "manifest.csv") if row["domain"] == "zoo"]
    said = fedwild.load(run.folder.path).predict([wards / row["path"] for row in rows])
    return [row | {"said": own} for row, own in zip(rows, said, strict=True)]


def mean_auroc(labels, probabilities):
    return metrics.roc_auc_score(labels, probabilities, multi_class="ovr")


def probabilities_in(rows):
    return np.array([[row["said"]["probabilities"][name] for name in CLASSES] for row in rows])


def test_the_figures_are_scikit_learns_by_image_by_patient_and_by_column(run, unseen):
    score, labels = run.summary["domains"]["zoo"], [row["label"] for row in unseen]
    probabilities, said = probabilities_in(unseen), [row["said"]["label"] for row in unseen]
    assert 0.55 < score["metrics"]["auroc"] < 0.999
    assert score["metrics"]["auroc"] == pytest.approx(mean_auroc(labels, probabilities), abs=0.005)
    ppv = [row["ppv"] for row in score["by_class"].values()]
    assert ppv == pytest.approx(metrics.precision_score(labels, said, average=None))
    by_patient = mean_auroc(labels[::2], probabilities.reshape(-1, 2, 3).mean(axis=1))
    assert score["by_patient"]["n"] == 60
    assert score["by_patient"]["metrics"]["auroc"] == pytest.approx(by_patient, abs=0.005)
    women = [row for row in unseen if row["Sex"] == "F"]
    expected = mean_auroc([row["label"] for row in women], probabilities_in(women))
    assert score["by_column"]["sex"]["F"]["metrics"]["auroc"] == pytest.approx(expected, abs=0.005)


def test_the_operating_point_is_stored_applied_and_reported(run, unseen):
    threshold, point = (
        run.summary["decision"]["threshold"],
        run.summary["domains"]["zoo"]["decision"],
    )
    said = [row["said"]["positive"] for row in unseen]
    assert said == (probabilities_in(unseen)[:, :2].sum(axis=1) >= threshold).tolist()
    truths = [row["label"] != "down" for row in unseen]
    assert point["sensitivity"] == pytest.approx(metrics.recall_score(truths, said))
    assert point["specificity"] == pytest.approx(metrics.recall_score(truths, said, pos_label=0))
    assert run.summary["decision"]["calibration_sensitivity"] >= 0.8
    assert "positive images (across or checks)" in run.folder.report_file.read_text()


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        (["decision.positive=acros"], "no class 'acros'.*across"),
        (["decision.positive=[across,checks,down]"], "names every class"),
        (["decision.sensitivity=0.9"], "needs the class"),
        (["report.by=[sex]"], "no free column 'sex'"),
        (["report.by=[sex]", "methods=[secure_sum]"], "exact counts"),
    ],
)
def test_what_cannot_be_given_is_refused_before_any_work(train, settings, fault):
    def watch(request, reply):
        assert request["step"] in ("hello", "enrol")

    with pytest.raises(InputError, match=fault):
        train(*SOLVED, *settings, tamper=watch)


def test_the_commands_print_every_class(run, wards, command):
    header = command("predict", run.folder.path, wards / "zoo/down/0.png", "--format", "csv")[1]
    assert {f"probability_{name}" for name in CLASSES} <= set(header.split()[0].split(","))
    text = command("evaluate", run.folder.path, wards)[1]
    starts = [line.split()[0] for line in text.splitlines() if line]
    assert {*CLASSES, "Positive", "By", "F", "M"} <= set(starts)


def test_a_site_that_the_shared_model_fails_gets_a_head_of_its_own(run, wards):
    site, state = run.summary["sites"]["rust-0"], run.folder.sites_folder / "rust-0"
    told = site["joining"]["metrics"]["accuracy"]
    assert told["shared"] == pytest.approx(site["metrics"]["accuracy"])
    assert told["shared"] < site["alone"] - 0.15
    assert site["joined"] >= site["alone"] - 0.1
    assert told["low"] < site["joined"] - site["alone"] < told["high"]
    [used], [own] = state.glob("used/*/*.csv"), state.glob("personal/*")
    tested = [row for row in rows_of(used) if row["split"] == "test"]
    said = fedwild.load(own).predict([wards / row["path"] for row in tested])
    right = [each["label"] == row["label"] for each, row in zip(said, tested, strict=True)]
    assert np.mean(right) == pytest.approx(site["joined"])


def test_a_sites_own_model_is_exported_with_its_operating_point(run, wards, command, tmp_path):
    [own], image = run.folder.sites_folder.glob("rust-0/personal/*"), wards / "rust/down/0.png"
    assert command("export", own, "--out", tmp_path)[0] == 0
    assert "own model, and comes without results" in (tmp_path / "MODEL_CARD.md").read_text()
    assert_exported_as_predicted(own, tmp_path, image, "positive", "positive_probability", "label")


def assert_exported_as_predicted(run, export, image, *keys):
    example, about = (
        runpy.run_path(export / "predict.py"),
        json.loads((export / "model.json").read_text()),
    )
    session = onnxruntime.InferenceSession(export / "model.onnx")
    exported = example["predict"](
        session, about["classes"], example["read"](str(image), about["input"])
    )
    [predicted] = fedwild.load(run).predict(image)
    for key in (*keys, "needs_review"):
        is_text = key.startswith("label")
        assert exported[key] == (
            predicted[key] if is_text else pytest.approx(predicted[key], 1e-3, 1e-6)
        )


def test_wrong_labels_copies_and_outliers_are_named_only_at_their_site(tinted):
    run = tinted
    state = run.folder.sites_folder / "paper-0"
    worst = {row["path"]: row for row in rows_of(state / "suspects.csv")[:2]}
    assert worst["paper/across/=slip.png"]["expected"] == "down"
    copies = {row["path"] for row in rows_of(state / "near_duplicates.csv")}
    assert copies == {"paper/checks/1.png", "paper/checks/again.png"}
    assert rows_of(state / "outliers.csv")[0]["path"] == "paper/down/odd.png"
    assert run.summary["sites"]["paper-0"]["data_problems"]["near_duplicates"] == 2
    shared = [run.folder.summary_file.read_bytes(), *(reply for *_, reply in run.traffic)]
    assert not any(b"slip" in each for each in shared)


class Table:
    def __init__(self, patients=None, **columns):
        self.column, self._count = columns.get, len(next(iter(columns.values())))
        self.units = lambda: np.arange(self._count) if patients is None else np.array(patients)

    def __len__(self):
        return self._count


@pytest.mark.parametrize(
    ("table", "told"),
    [
        (Table(a=["x"] * 20 + ["y"] * 12), ["x", "y"]),
        (Table(a=["x"] * 20 + ["y"] * 3), []),
        (Table(a=["x"] * 30 + ["y"] * 12 + ["z"] * 3), ["x"]),
        (Table(a=["x"] * 20 + ["y"] * 20, patients=[*range(20), *[99] * 20]), ["x"]),
        (Table(a=["x"] * 20 + ["y"] * 20, b=["p"] * 21 + ["q"] * 19), ["x", "y"]),
        (Table(age=[str(30 + n) for n in range(20)]), ["30 to under 40", "40 to under 50"]),
    ],
)
def test_no_subgroup_and_no_difference_of_two_has_under_the_minimum(table, told):
    columns = [name for name in ("a", "b", "age") if table.column(name)]
    assert [value for _, value, _ in subgroups(table, columns, 10)] == told


@pytest.mark.parametrize("permitted", [[], ["Sex"]])
def test_a_deployed_site_tells_only_the_columns_in_its_policy(run, wards, tmp_path, permitted):
    policy = {"name": "zoo", "domain": "zoo", "state": "state", "data": {"default": str(wards)}}
    (file := tmp_path / "policy.yaml").write_text(json.dumps(policy | {"report_by": permitted}))
    digest = run.folder.config().model.resolved.digest
    (cache := tmp_path / "state/cache/encoders").mkdir(parents=True)
    shutil.copy(run.folder.path / "encoder.safetensors", cache / f"{digest}.safetensors")
    [body] = [b for r, b, _ in run.traffic if (r["site"], r["step"]) == ("zoo", "evaluate")]
    reply = wire.decode(respond(body, {"policy": str(file)}))
    assert bool(reply["subgroup_counts"]["names"].any()) == bool(permitted)


def test_secure_sums_give_the_figures_of_all_sites_and_of_none(train, wards):
    own = (f"data.path={wards}", "data.image_size=12", "decision.positive=checks")
    plain, secure = (
        train(*SOLVED, *own, f"methods=[early_stopping{more}]").summary
        for more in ("", ",secure_sum")
    )
    assert "auroc" not in secure["sites"]["dusk-0"]["metrics"]
    assert secure["all_seen"]["decision"]["n"] == plain["all_seen"]["decision"]["n"]
    areas = [each["all_seen"]["metrics"]["auroc"] for each in (plain, secure)]
    assert areas[1] == pytest.approx(areas[0], abs=0.05)


@pytest.mark.parametrize(("ill", "warns"), [((40, 5), True), ((26, 22), False), ((3, 0), False)])
def test_a_site_that_predicts_the_label_is_pointed_out(ill, warns):
    domains = {
        name: {"by_class": {"ill": {"n": n, "negatives": 50 - n}}}
        for name, n in zip("ab", ill, strict=True)
    }
    found = site_shortcut(domains)
    assert bool(found) == warns
    if found:
        truths = [at < n for n in ill for at in range(50)]
        assert found["score"] == pytest.approx(metrics.roc_auc_score(truths, np.repeat(ill, 50)))


@pytest.mark.parametrize("swapped", [True, False])
def test_adapt_replaces_the_head_only_for_a_gain(tinted, command, tmp_path, swapped):
    run, names = (
        tinted.folder.path,
        CLASSES[::-1] if swapped else CLASSES,
    )
    for split, seed in (("train", 5), ("test", 6)):
        for name, label in zip(CLASSES, names, strict=True):
            write_tints(tmp_path / "new" / split / label, name, 12, 100 + seed)
    out = tmp_path / "adapted"
    code, text, _ = command(
        "adapt", run, tmp_path / "new", "decision.positive=down", "--out", out, "--json"
    )
    assert (code, bool(json.loads(text)["head"]["own_weight"])) == (0, swapped)
    result = json.loads(command("evaluate", out, tmp_path / "new", "--json")[1])
    assert result["metrics"]["balanced_accuracy"] > 0.9
    assert result["decision"]["sensitivity"] > 0.7
    is_same = (run / "model.safetensors").read_bytes()[-400:] == (
        out / "model.safetensors"
    ).read_bytes()[-400:]
    assert is_same != swapped
    assert ("of the original head" in (out / "report.html").read_text()) == swapped


@pytest.fixture(scope="module")
def tabled(train, task_overrides):
    def run(task, *more):
        return train(*task_overrides(task)[:2], *SOLVED, "sites.levels=[1]", *more)

    return {task: run(task) for task in ("multilabel", "regression")} | {"more": run}


def unseen_rows(run):
    data = run.folder.path / run.folder.config().data.path
    rows = [row for row in rows_of(data / "manifest.csv") if row["domain"] == "zoo"]
    return data, rows, fedwild.load(run.folder.path).predict([data / row["path"] for row in rows])


def test_findings_are_learnt_and_scored_as_scikit_learn_does(tabled):
    run = tabled["multilabel"]
    (_, rows, said), score = unseen_rows(run), run.summary["domains"]["zoo"]
    for name, row in score["by_class"].items():
        truths = [name in each["label"] for each in rows]
        expected = metrics.roc_auc_score(truths, [each["probabilities"][name] for each in said])
        assert row["auroc"] == pytest.approx(expected, abs=0.005)
        assert row["sensitivity"] == metrics.recall_score(
            truths, [name in e["labels"] for e in said]
        )
    assert score["metrics"]["auroc"] > 0.7
    assert (run.summary["better_than_guessing"], run.summary["new_site"]["metric"]) == (
        True,
        "auroc",
    )


def test_values_are_learnt_and_their_intervals_counted(tabled):
    run = tabled["regression"]
    (_, rows, said), score = unseen_rows(run), run.summary["domains"]["zoo"]["metrics"]
    truths, values = [float(row["value"]) for row in rows], [each["value"] for each in said]
    assert score["r2"] == pytest.approx(metrics.r2_score(truths, values), abs=1e-3)
    assert score["mae"] == pytest.approx(metrics.mean_absolute_error(truths, values), rel=1e-3)
    held = [
        e["interval"][0] <= truth <= e["interval"][1] for e, truth in zip(said, truths, strict=True)
    ]
    assert score["coverage"] == np.mean(held) > 0.75
    assert run.summary["all_seen"]["metrics"]["r2"] > 0.5


@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_rounds_can_follow_the_solved_head(tabled, task):
    trained, solved = tabled["more"](task, "rounds=1", "methods=[early_stopping]"), tabled[task]
    after, before = (
        each.summary["all_seen"]["metrics"][each.summary["headline"]] for each in (trained, solved)
    )
    assert after == pytest.approx(before, abs=0.15)
    assert not [
        text for text in trained.summary["warnings"] if "went without" in text or "report" in text
    ]


@pytest.mark.parametrize(
    ("task", "keys"),
    [("multilabel", ["labels", "probabilities"]), ("regression", ["value", "interval"])],
)
def test_both_are_adapted_explained_and_exported(tabled, command, tmp_path, task, keys):
    run = tabled[task].folder.path
    image = (data := unseen_rows(tabled[task])[0]) / "zoo/images/0.png"
    assert command("adapt", run, data, "--domain", "zoo", "--out", tmp_path / "adapted")[0] == 0
    code, text, _ = command(
        "predict", run, image, "--explain", tmp_path / "maps", "--format", "csv"
    )
    assert (code, np.load(tmp_path / "maps/0.npy").shape) == (0, (40, 48))
    assert text.startswith(f"path,{keys[0]}")
    assert command("export", tmp_path / "adapted", "--out", tmp_path / "export")[0] == 0
    assert_exported_as_predicted(tmp_path / "adapted", tmp_path / "export", image, *keys)


def test_a_network_learns_values_from_scratch_in_any_unit(train, task_overrides):
    run = train(*task_overrides("regression"), "recipe=fedavg", "rounds=4", "train.lr=0.02")
    assert float(run.weights["centre"]) == pytest.approx(1115, abs=15)
    assert run.summary["all_seen"]["metrics"]["r2"] > 0.5


def test_a_heatmap_lies_on_the_evidence(train, task_overrides, command, tmp_path):
    settings = ("recipe=fedavg", "rounds=5", "train.lr=0.02", "data.image_size=32")
    run = train(*task_overrides("multilabel"), *settings)
    data, rows, _ = unseen_rows(run)
    places = {"nose": slice(0, 16), "left_wrist": slice(16, 32), "right_ankle": slice(32, 48)}
    single = [row for row in rows if row["label"] in places]
    command(
        "predict", run.folder.path, *(data / row["path"] for row in single), "--explain", tmp_path
    )
    lines = [json.loads(line) for line in (tmp_path / "predictions.jsonl").read_text().splitlines()]
    inside = []
    for row, line in zip(single, lines, strict=True):
        heat = np.load(tmp_path / line["files"][1]).astype(float)
        inside.append(heat[:16, places[row["label"]]].sum() / heat.sum())
    assert np.mean(inside) > 0.5  # The patch is 13% of the image.
    assert Image.open(tmp_path / lines[0]["files"][0]).size == (48, 40)


def test_a_script_without_a_main_guard_runs_once(small_overrides, tmp_path):
    overrides = small_overrides("recipe=fedavg", "workers=2")
    (script := tmp_path / "train.py").write_text(
        "import fedwild, strategies.sites.in_process as grid\n"
        "grid.SECONDS_ALONE = 0\n"
        f"run = fedwild.run(*{overrides!r}, out={str(tmp_path / 'run')!r})\n"
        "is_alike = type(run) is type(fedwild.load(run.path))\n"
        "print('domains', *run.tables['domains'].domain, is_alike)\n"
    )
    output = subprocess.run(
        [sys.executable, script], capture_output=True, text=True, check=True
    ).stdout
    assert output.count("domains dusk paper rust zoo True") == 1


def test_overrides_that_are_no_text_are_refused():
    with pytest.raises(InputError, match="text of its own"):
        fedwild.run(["rounds=1"])
    assert compose_config(["decision.positive=1"]).decision.positive == ["1"]


@pytest.mark.slow
def test_the_example_notebook_runs(tmp_path):
    notebook = nbformat.read(ROOT / "examples/first_run.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = json.dumps([cell.get("outputs") for cell in notebook.cells])
    assert all(text in outputs for text in ("Round 1/", "What does it miss?", "<table"))
