"""Learning from unlabelled images, with a few labels or with none."""

import json
import math

import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm
from sklearn.neighbors import KNeighborsClassifier

import fedwild
from client_app.methods.byol import RIDGE, crossed_loss, whitened
from client_app.methods.fixmatch import matching_loss
from fedwild.data.options import DataOptions
from fedwild.data.sites import simulate
from fedwild.errors import InputError
from fedwild.planning.compose import compose_config
from fedwild.tasks.classes.reader import LABELLED_IMAGES
from fedwild.tasks.classes.representation import neighbours_votes
from fedwild.training.contrast import follow
from tests.conftest import CLASSES


def digests(site, split):
    return {int(d) for images, rows in site.portions.get(split, ()) for d in images.digests[rows]}


def unlabel(domain, classes=CLASSES):
    (domain / "unlabelled").mkdir()
    for name in classes:
        for file in (domain / name).iterdir():
            file.rename(domain / "unlabelled" / f"{name}-{file.name}")
        (domain / name).rmdir()


def test_labels_are_set_aside_within_the_training_images_alone(stripes):
    plain = simulate(DataOptions(path=str(stripes), image_size=12), 0, LABELLED_IMAGES)
    options = DataOptions(path=str(stripes), image_size=12, labels_per_class=2, server_labels=5)
    few = simulate(options, 0, LABELLED_IMAGES)

    def everywhere(simulation, *splits):
        return [d for site in simulation.sites for split in splits for d in digests(site, split)]

    for site in few.sites:
        assert np.bincount(site.examples("train", CLASSES).labels).tolist() == [2, 2, 2]
        assert not site.without_labels().labels.any()
    assert np.bincount(few.server.examples("train", CLASSES).labels).tolist() == [5, 5, 5]
    trained_on = [*everywhere(few, "train", "unlabelled"), *digests(few.server, "train")]
    assert sorted(trained_on) == sorted(everywhere(plain, "train"))


def test_a_folder_named_unlabelled_is_no_class_and_is_never_scored(own_stripes):
    unlabel(own_stripes / "dusk", CLASSES[:1])
    unlabel(own_stripes / "zoo", CLASSES[:1])
    options = DataOptions(path=str(own_stripes), image_size=12, holdout="zoo", sites_per_domain=1)
    dusk, *_, zoo = simulate(options, 0, LABELLED_IMAGES).sites

    assert list(dusk.classes) == list(zoo.classes) == ["checks", "down"]
    labelled = sum(map(dusk.count, ("train", "val", "calibration", "test")))
    assert (dusk.count("unlabelled"), labelled, zoo.count("test")) == (20, 40, 40)


def test_the_matching_loss_counts_unsure_images_as_zero():
    guesses = torch.tensor([[0.96, 0.04], [0.1, 0.9], [0.01, 0.99]]).log()
    logits = torch.tensor([[0.5, 0.5], [0.9, 0.1], [0.75, 0.25]]).log()
    expected = (math.log(2) + 0 + math.log(4)) / 3
    assert float(matching_loss(logits, guesses, 0.95)) == pytest.approx(expected)


def test_under_fixmatch_a_site_without_any_label_still_teaches(train, own_stripes):
    unlabel(own_stripes / "rust")
    run = train("recipe=fixmatch", f"data.path={own_stripes}", "fixmatch.threshold=0.34")

    _, got, sent = next(each for each in run.messages("train") if each[0]["site"] == "rust-0")
    assert not sent["weights"]["neck.weight"].equal(got["weights"]["neck.weight"])
    assert (run.summary["sites"]["rust-0"]["train_images"], run.summary["classes"]) == (
        60,
        list(CLASSES),
    )


@pytest.mark.parametrize("overrides", [["recipe=byol"], ["recipe=semifl", "semifl.threshold=0.4"]])
def test_sites_train_the_same_when_their_labels_are_shuffled(
    train, stripes, same_weights, monkeypatch, overrides
):
    if "recipe=semifl" in overrides:
        overrides = [*overrides, f"data.server_path={stripes / 'paper'}"]
    usual = train(*overrides)
    monkeypatch.setattr("fedwild.data.domain.Site.examples", relabelling("rust"))
    assert same_weights(train(*overrides).weights, usual.weights)
    _, got, sent = usual.messages("train")[-1]
    assert not sent["weights"]["neck.weight"].equal(got["weights"]["neck.weight"])


def relabelling(domain):
    from fedwild.data.domain import Site

    examples = Site.examples
    return lambda site, split, classes: examples(
        site, split, classes[::-1] if site.domain == domain else classes
    )


def test_under_semifl_the_servers_labels_serve_sites_that_have_none(train, own_stripes, stripes):
    for domain in ("dusk", "paper", "rust"):
        unlabel(own_stripes / domain)
    own = (f"data.path={own_stripes}", f"data.server_path={stripes / 'rust'}", "model.width=0.4")
    run = train("recipe=semifl", *own, "semifl.threshold=0.6")

    assert run.summary["classes"] == list(CLASSES)
    said = [each["label"] for each in fedwild.load(run.folder.path).predict(stripes / "rust")]
    assert np.mean(np.array(said) == np.repeat(CLASSES, 20)) > 0.9


def test_byols_loss_pairs_each_view_with_the_other():
    predicted = torch.tensor([[1.0, 0], [0, 2], [0, 3], [-1, 0]])
    wanted = torch.tensor([[0, 1.0], [1, 0], [5, 0], [1, 0]])
    # Rows 0 and 2 are one image. The squared distances at unit length are 0, 2, 0 and 4.
    assert float(crossed_loss(predicted, wanted)) == pytest.approx(1.5)


def test_whitening_is_the_inverse_root_of_the_covariance():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(50, 4)) @ rng.normal(size=(4, 4)) + 3
    covariance = np.cov(points.T, bias=True)
    root = sqrtm(covariance + RIDGE * np.trace(covariance) / 4 * np.eye(4))
    expected = np.linalg.solve(root, (points - points.mean(axis=0)).T).T
    np.testing.assert_allclose(whitened(torch.tensor(points).float()), expected, atol=1e-4)
    assert not whitened(torch.ones(4, 3)).any()


def test_the_slower_copy_is_a_moving_average():
    follower, leader = torch.nn.Linear(1, 1, bias=False), torch.nn.Linear(1, 1, bias=False)
    follower.weight.data.fill_(0), leader.weight.data.fill_(1)
    for _ in range(3):
        follow(follower, leader, 0.9)
    assert follower.weight.item() == pytest.approx(1 - 0.9**3)


def test_neighbours_vote_as_in_scikit_learn():
    generator = torch.Generator().manual_seed(0)
    points = torch.nn.functional.normalize(torch.randn(600, 4, generator=generator))
    labels = torch.randint(3, (600,), generator=generator)
    oracle = KNeighborsClassifier(7, weights=lambda far: np.exp((1 - far) / 0.1), metric="cosine")
    expected = oracle.fit(points.numpy(), labels.numpy()).predict(None)
    assert neighbours_votes(points, labels, 7).tolist() == expected.tolist()


def test_features_learnt_without_labels_start_a_classifier(train, command, own_stripes, tmp_path):
    for domain in ("dusk", "paper", "rust", "zoo"):
        unlabel(own_stripes / domain)
    blind = train("recipe=byol", f"data.path={own_stripes}", "data.holdout=null")
    [line] = command(
        "predict", blind.folder.path, own_stripes / "zoo/unlabelled/down-0.png", "--format", "jsonl"
    )[1].splitlines()
    assert np.linalg.norm(json.loads(line)["embedding"]) == pytest.approx(1)

    labelled = f"data.path={own_stripes.with_name('labelled')}"
    for name in CLASSES[:2]:
        for file in (own_stripes / "zoo" / "unlabelled").glob(f"{name}-*"):
            (folder := own_stripes.with_name("labelled") / name).mkdir(parents=True, exist_ok=True)
            file.rename(folder / file.name)
    frozen = ("recipe=fedavg", labelled, "rounds=1", "train.lr=1e-12")
    code, _, errors = command(
        "run", "--from", blind.folder.path, *frozen, "--out", tmp_path / "new"
    )

    assert code == 0, errors
    child = type(blind)(type(blind.folder)(tmp_path / "new"))
    assert child.summary["classes"] == list(CLASSES[:2])
    torch.testing.assert_close(
        child.weights["backbone.0.weight"], blind.weights["backbone.0.weight"]
    )


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        (["recipe=byol", "task=detection"], "is for task=representation"),
        (["methods=[byol]"], "a loss of its own"),
        (["task=representation", "recipe=fedavg"], "no loss of its own"),
        (["recipe=semifl", "methods=[group_dro]"], "no labels to measure"),
        (["recipe=semifl", "methods=[irm]"], "needs labels at the sites"),
        (["data.server_labels=3"], "No method of this run trains at the server"),
    ],
)
def test_what_cannot_work_is_refused(overrides, reason):
    with pytest.raises(InputError, match=reason):
        compose_config(overrides)


def test_semifl_needs_images_at_the_server_but_not_the_held_out_ones(train, stripes):
    with pytest.raises(InputError, match=r"Set data\.server_path"):
        train("recipe=semifl")
    with pytest.raises(InputError, match="has the held-out domain"):
        train("recipe=semifl", f"data.server_path={stripes}")
