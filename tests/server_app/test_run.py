"""Whole runs, through the real wire format."""

import pytest
import torch
import yaml

from fedwild.data.sites import simulate
from fedwild.errors import InputError
from fedwild.runs.trained_model import TrainedModel
from fedwild.tasks.classes.reader import LABELLED_IMAGES
from fedwild.training.task import batches, load_task

CPU = torch.device("cpu")


def test_the_default_recipe_learns_and_leaves_the_promised_files(default_run):
    folder, summary = default_run.folder, default_run.summary
    assert (summary["format"], summary["status"], summary["rounds"]) == (1, "completed", 12)
    assert summary["classes"] == ["across", "checks", "down"]
    assert {name: each["seen"] for name, each in summary["domains"].items()} == {
        "dusk": True,
        "paper": True,
        "rust": True,
        "zoo": False,
    }
    assert summary["domains"]["zoo"]["n"] == 60
    assert summary["domains"]["zoo"]["metrics"]["accuracy"] > 0.6
    assert any("only 144 training steps" in text for text in summary["warnings"])
    assert [line["round"] for line in folder.metrics()] == list(range(1, 13))
    assert yaml.safe_load(folder.config_file.read_text())["dapperfl"]["aggregation"] == "coverage"
    assert "unseen" in folder.report_file.read_text()
    assert {each["privacy"] for each in summary["shift"].values()} == {"dp"}


def test_the_summary_counts_what_each_site_really_sent(default_run):
    sites = default_run.summary["sites"]
    for request, _, reply in default_run.messages("train"):
        sent = [
            each for name, each in reply["weights"].items() if name.endswith(("weight", "bias"))
        ]
        assert sum(each.numel() for each in sent) == sites[request["site"]]["parameters"]
    for name, site in sites.items():
        assert site["bytes_up"] == sum(
            len(up) for r, _, up in default_run.traffic if r["site"] == name
        )
        assert (site["rounds_joined"], site["epsilon"]) == (12, pytest.approx(1, abs=0.01))
    assert sites["rust-0"]["parameters"] < 0.21 * sites["dusk-0"]["parameters"]
    assert sum(site["weight"] for site in sites.values()) == pytest.approx(1)
    assert len(default_run.messages("train")) == 12 * 3


def test_the_seed_decides_the_weights(train, same_weights):
    assert same_weights(train().weights, train().weights)
    assert not same_weights(train().weights, train("seed=1").weights)


def test_the_held_out_domain_shapes_nothing(train, stripes, tmp_path, write_stripes):
    for domain in ("dusk", "paper", "rust"):
        (tmp_path / domain).symlink_to(stripes / domain)
    write_stripes(tmp_path / "zoo" / "novel", "down", "rust", 7, seed=1)
    write_stripes(tmp_path / "zoo" / "down", "across", "paper", 5, seed=1)
    usual, changed = train(), train(f"data.path={tmp_path}")
    models = [TrainedModel.load(run.folder) for run in (usual, changed)]
    torch.testing.assert_close(*((each.weights, each.guard) for each in models), rtol=0, atol=0)
    assert {r["step"] for r, _, _ in changed.traffic if r["site"] == "zoo"} == {"hello", "evaluate"}
    assert (
        changed.summary["domains"]["zoo"]["n"],
        changed.summary["domains"]["zoo"]["left_out"],
    ) == (5, 7)


def test_statistics_merged_from_unequal_sites_equal_those_of_the_weighted_images(default_run):
    trained, config = TrainedModel.load(default_run.folder), default_run.folder.config()
    model, task = (
        trained.model_spec.loaded(trained.weights, CPU).eval(),
        load_task(config, trained.classes),
    )
    sites = [
        site
        for site in simulate(config.data, config.seed, LABELLED_IMAGES).sites
        if not site.held_out
    ]
    shares = [site.examples("train", trained.classes) for site in sites]

    features = torch.cat([b.images for each in shares for b in batches(task, each, CPU)]) * 2 - 1
    weights = [default_run.summary["sites"][site.name]["weight"] for site in sites]
    of_images = torch.cat(
        [torch.full([len(e)], w / len(e)) for e, w in zip(shares, weights, strict=True)]
    )
    for layer in model.backbone:
        if isinstance(layer, torch.nn.BatchNorm2d):
            mean = of_images @ features.mean(dim=(2, 3))
            variance = of_images @ (features - mean[:, None, None]).square().mean(dim=(2, 3))
            torch.testing.assert_close((layer.running_var, layer.running_mean), (variance, mean))
        features = layer(features)


def test_with_server_side_pruning_no_weak_site_ever_gets_the_full_model(train):
    run = train("recipe=edge", "sites.levels=[1,5,5]")
    full = run.weights["backbone.0.1.weight"].shape[0]
    widths = {
        (request["site"], len(inbox["weights"]["backbone.0.1.weight"]))
        for step in {request["step"] for request, _, _ in run.traffic}
        for request, inbox, _ in run.messages(step)
        if "weights" in inbox
    }
    assert widths == {("dusk-0", full), ("zoo", full), ("paper-0", 2), ("rust-0", 2)}
    assert any("Only dusk-0 may run the full model" in text for text in run.summary["warnings"])
    with pytest.raises(InputError, match="only level 1 sites"):
        train("recipe=edge", "sites.levels=[5]")


def test_dro_raises_the_worst_domain_when_a_small_one_conflicts(train, tmp_path, write_stripes):
    # In the small domain the two patterns swap labels, so only its colours can tell.
    for domain, count in (("dusk", 60), ("rust", 60), ("paper", 8)):
        patterns = ("down", "across") if domain == "paper" else ("across", "down")
        for label, pattern in zip("ab", patterns, strict=True):
            write_stripes(tmp_path / domain / "train" / label, pattern, domain, count)
            write_stripes(tmp_path / domain / "test" / label, pattern, domain, 20, seed=1)

    def worst(recipe, seed):
        data = [f"data.path={tmp_path}", "data.holdout=null", "without=[mahalanobis,calibration]"]
        model = ["model.norm=group", "model.width=0.375"]
        steps = ["rounds=30", "train.batch_size=128", "train.lr=0.1"]
        run = train(f"recipe={recipe}", f"seed={seed}", *data, *model, *steps)
        return min(each["metrics"]["accuracy"] for each in run.summary["domains"].values())

    gains = [worst("group_dro", seed) - worst("fedavg", seed) for seed in range(3)]
    assert min(gains) > 0
    assert sum(gains) / 3 >= 0.4


def test_descriptors_give_dro_its_groups_when_domains_are_not_declared(
    train, tmp_path, write_stripes
):
    rows = ["path,label,site"]
    for site, palette in enumerate(["dusk", "dusk", "paper"]):
        for label in ("across", "down"):
            write_stripes(tmp_path / str(site) / label, label, palette, 40, seed=site)
            rows += [f"{site}/{label}/{index}.png,{label},s{site}" for index in range(40)]
    (tmp_path / "fleet.csv").write_text("\n".join(rows))
    source = [f"data.path={tmp_path / 'fleet.csv'}", "data.holdout=null"]
    run = train("recipe=group_dro", "methods=[dp_descriptors]", "dp_descriptors.epsilon=8", *source)
    line = run.folder.metrics()[0]
    assert list(line["group_losses"]) == ["like fleet-s0", "like fleet-s2"]
    sizes = [site["train_images"] for site in run.summary["sites"].values()]
    assert line["weights"]["fleet-s2"] == pytest.approx(0.9 / 2 + 0.1 * sizes[2] / sum(sizes))


@pytest.mark.parametrize(("count", "size"), [(33, 32), (33, 8), (1, 8)])
def test_no_site_size_breaks_batch_norm(train, tmp_path, write_stripes, count, size):
    write_stripes(tmp_path / "odd" / "a", "down", "dusk", count)
    write_stripes(tmp_path / "other" / "b", "across", "rust", 4)
    shares = [f"data.{split}_share=0" for split in ("val", "calibration", "test")]
    shape = ["model=resnet18", "model.width=0.06", "train.batch_size=32", f"data.image_size={size}"]
    run = train(
        f"data.path={tmp_path}", "data.holdout=null", "without=[bn_recalibration]", *shares, *shape
    )
    site = run.summary["sites"]["odd-0"]
    assert (site["train_images"], site["rounds_joined"]) == (count, 2)
    assert run.summary["domains"]["odd"]["metrics"]["accuracy"] is None
    assert run.summary["domains"]["odd"]["reason"] == "it has no test images"


def test_names_stay_text_in_the_report(train, tmp_path, write_stripes):
    for domain, palette in (("<script>alert(1)", "dusk"), ("=1+1", "rust")):
        for label in ("across", "down"):
            write_stripes(tmp_path / domain / label, label, palette, 10)
    page = train(f"data.path={tmp_path}", "data.holdout=null").folder.report_file.read_text()
    assert "&lt;script&gt;alert(1)-0" in page
    assert "<script" not in page


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "holdout", "classes"),
    [
        ("wbc_classify", "cellavision", 5),
    ],
)
def test_real_zips_train_as_they_are(train, real_data, name, holdout, classes):
    source = [
        f"data.path={real_data / name}.zip",
        f"data.holdout={holdout}",
        "data.max_per_site=200",
    ]
    # On a sample of the images, the loss is noisier than a few rounds' gain.
    shape = ("data.image_size=16", "model.width=0.5", "rounds=8", "group_dro.sample=null")
    run = train(*source, *shape)
    losses = [sum(line["group_losses"].values()) for line in run.folder.metrics()]
    assert len(run.summary["classes"]) == classes
    assert losses[-1] < losses[0]
    assert all(each["n"] for each in run.summary["domains"].values())
