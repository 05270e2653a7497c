"""A finished run in use: predictions from Python, its summary, and recalibration."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from sklearn.metrics import confusion_matrix

import fedwild
from fedwild.data.scoring import read_images
from fedwild.data.sites import simulate
from fedwild.runs.assessment import pool
from fedwild.runs.folder import RunFolder
from fedwild.runs.predictor import Predictor
from fedwild.runs.trained_model import TrainedModel
from fedwild.tasks.classes.reader import LABELLED_IMAGES
from fedwild.trust.calibration import (
    calibration_counts,
    grid_losses,
    temperature_channels,
    threshold_channels,
)
from fedwild.trust.corruptions import CORRUPTIONS
from fedwild.trust.gaussians import all_depths, class_moments, gaussian_channels
from fedwild.trust.guard import Guard

UNCERTAIN = (
    "rounds=2",
    "methods=[mc_dropout,temperature]",
    "data.calibration_share=0.4",
    "sites.levels=[1,3,5]",
)


@pytest.fixture(scope="module")
def grainy(stripes, tmp_path_factory):
    """A shifted site: the held-out domain through a noisy camera."""
    rng, root = np.random.default_rng(0), tmp_path_factory.mktemp("shifted") / "grainy"
    for path in sorted(shutil.copytree(stripes / "zoo", root).rglob("*.png")):
        pixels = np.asarray(Image.open(path)) + rng.normal(0, 90, (12, 12, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)
    return root


@pytest.fixture(scope="module")
def run(train, grainy):
    return train(*UNCERTAIN, f"data.ood={grainy.parent}")


@pytest.fixture(scope="module")
def model(run):
    return fedwild.load(run.folder.path)


@pytest.fixture(scope="module")
def zoo(model, stripes):
    predictions = model.predict(stripes / "zoo")
    return predictions, [each["path"].split("/")[-2] for each in predictions]


def scores(predictions):
    return [each["ood_score"] for each in predictions]


def test_python_and_the_command_predict_alike(command, run, stripes, zoo):
    out = command("predict", run.folder.path, stripes / "zoo", "--format", "jsonl")[1]
    assert list(map(json.loads, out.splitlines())) == zoo[0]
    assert all(each["epistemic"] > 0 and len(each["variance"]) == 3 for each in zoo[0])


def test_images_in_memory_are_read_as_their_files_are(model, stripes, tmp_path):
    colour = np.asarray(Image.open(stripes / "zoo" / "down" / "0.png").resize((20, 15)))
    arrays = [
        colour,
        colour[..., 1],
        colour[..., 1] * np.uint16(13),
        np.dstack([colour, colour])[..., :4],
    ]
    paths = [tmp_path / f"{index}.png" for index in range(len(arrays))]
    for array, path in zip(arrays, paths, strict=True):
        Image.fromarray(array).save(path)
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    Image.fromarray(colour).save(tmp_path / "turned.jpg", exif=turned)
    paths.append(tmp_path / "turned.jpg")

    expected = scores(model.predict(paths))
    assert scores(model.predict(map(Image.open, paths))) == expected
    assert scores(model.predict(arrays)) == pytest.approx(expected[:-1], abs=1e-4)
    batch = torch.tensor(np.stack([colour] * 2) / 255)
    assert scores(model.predict(batch)) == pytest.approx(expected[:1] * 2, abs=1e-4)
    assert model.predict([]) == []


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.zeros((3, 12, 12), np.uint8), "channels last"),
        (np.full((12, 12), 200.0), "no known black and white"),
        (np.full((12, 12), np.nan), "no known black and white"),
        (b"\x89PNG", "Give paths"),
        ("nowhere.png", "nowhere.png"),
    ],
)
def test_what_is_not_an_image_is_refused(model, source, message):
    with pytest.raises(fedwild.InputError, match=message):
        model.predict(source)


def test_the_summarys_tables_are_those_of_the_predictions(run, zoo):
    (predictions, truth), summary = zoo, run.summary
    score, guard = summary["domains"]["zoo"], summary["guard"]
    labels = [each["label"] for each in predictions]
    assert score["confusion"] == confusion_matrix(truth, labels, labels=summary["classes"]).tolist()
    bins = np.searchsorted(guard["ood_edges"], scores(predictions))
    assert score["ood_histogram"] == np.bincount(bins, minlength=50).tolist()
    confidence = [each["probabilities"][each["label"]] for each in predictions]
    assert score["reliability"]["n"] == np.histogram(confidence, 15, (0, 1))[0].tolist()


def test_the_histograms_bins_above_the_threshold_hold_the_flagged_images(run, model, grainy):
    foreign, guard = run.summary["ood"]["grainy"], run.summary["guard"]
    above = sum(foreign["ood_histogram"][guard["ood_edges"].index(guard["ood_threshold"]) + 1 :])
    flagged = [each for each in model.predict(grainy) if each["is_ood"]]
    assert above == len(flagged) == round(60 * foreign["flagged"]) > 5
    assert {each["shift"] for each in flagged} <= {"semantic", "covariate"}


def test_the_guarded_module_gives_the_same_verdicts(run, stripes, zoo):
    trained = TrainedModel.load(run.folder)
    pixels = np.stack(
        [each for _, each in read_images([stripes / "zoo"], trained.config.data, LABELLED_IMAGES)]
    )
    with torch.no_grad():
        verdict = trained.guarded()(torch.tensor(pixels).permute(0, 3, 1, 2) / 255)
    assert verdict.ood_score.tolist() == pytest.approx(scores(zoo[0]), abs=1e-5)
    assert verdict.needs_review.tolist() == [each["needs_review"] for each in zoo[0]]


def test_a_fit_on_pooled_images_gives_the_federations_guard(run):
    trained, config = TrainedModel.load(run.folder), run.folder.config()
    sites = [
        site
        for site in simulate(config.data, config.seed, LABELLED_IMAGES).sites
        if not site.held_out
    ]
    predictor = Predictor(trained)

    def read(split):
        parts = (predictor.read_labelled(site.examples(split, trained.classes)) for site in sites)
        return pool(parts)

    (latents, _, _, spreads), labels = read("train")
    moments = class_moments(all_depths(latents, spreads), labels, len(trained.classes))
    pooled = gaussian_channels(moments, latents.shape[1])
    reading, labels = read("val")
    pooled |= temperature_channels(grid_losses(reading.draws, labels), pytest.fail)
    counts = calibration_counts(Guard.of(config, trained.guard), *read("calibration"))
    pooled |= threshold_channels(counts, config.methods["calibration"], pytest.fail)
    for name in ("gaussians", "latent_gaussians", "temperature", "thresholds"):
        torch.testing.assert_close(pooled[name], trained.guard[name], atol=1e-6, rtol=0)


def test_other_weights_need_a_guard_of_their_own(run):
    trained = TrainedModel.load(run.folder)
    others = trained.weights | {"neck.bias": trained.weights["neck.bias"] + 1}
    with pytest.raises(fedwild.InputError, match="fitted to other weights"):
        replace(trained, weights=others)


def test_dropout_in_training_follows_the_seed(train, run, same_weights):
    torch.manual_seed(1)
    assert same_weights(train(*UNCERTAIN).weights, run.weights)


def test_secure_sums_keep_a_sites_class_counts_hidden(train):
    run = train("recipe=fedavg", "methods=[secure_sum,temperature]", "rounds=1")
    assert not any("confusion" in reply for _, _, reply in run.messages("evaluate"))
    assert "by_class" not in run.summary["domains"]["rust"]
    seen = run.summary["all_seen"]
    covered = sum(row["coverage"] * row["sets"] for row in seen["by_class"].values())
    assert covered == pytest.approx(seen["metrics"]["coverage"] * seen["n"])
    assert "temperature_losses" in run.summary["privacy"]["masked"]


def test_evaluate_scores_the_chosen_corruptions(command, run, stripes):
    def corrupted(*options):
        code, out, err = command("evaluate", run.folder.path, stripes / "zoo", "--json", *options)
        return json.loads(out)["corruptions"] if code == 0 else (code, err)

    some, every = corrupted("--only-corruption", "fog", "--severity", 2), corrupted("--corruptions")
    assert list(every["kinds"]) == list(CORRUPTIONS)
    assert some["kinds"]["fog"]["severities"] == {"2": every["kinds"]["fog"]["severities"]["2"]}
    cells = [list(each["severities"].values()) for each in every["kinds"].values()]
    assert (np.shape(cells), every["accuracy"]) == ((12, 5), pytest.approx(np.mean(cells)))
    several = corrupted("--only-corruption=fog,contrast", "--severity=1,2", "--severity=4")
    assert [list(each["severities"]) for each in several["kinds"].values()] == [["1", "2", "4"]] * 2
    assert corrupted("--severity", "1,6")[0] == 2
    assert corrupted("--only-corruption", "brightnes") == (
        2,
        "Error: There is no corruption 'brightnes'. Did you mean 'brightness'?\n",
    )


def test_recalibration_fits_a_copy_to_the_site(command, run, model, grainy, tmp_path, zoo):
    def contents():
        return {each: each.read_bytes() for each in run.folder.path.rglob("*") if each.is_file()}

    before, out = contents(), tmp_path / "zoo"
    code, _, err = command("recalibrate", run.folder.path, grainy, "--out", out)
    assert (code, "more foreign ones too" in err) == (0, True)
    assert contents() == before
    predictions = fedwild.load(out).predict(grainy)
    covered = [y in each["prediction_set"] for each, y in zip(predictions, zoo[1], strict=True)]
    assert sum(covered) >= 55  # ceil(0.9 * 61)
    assert sum(each["is_ood"] for each in predictions) <= 2
    assert [each["probabilities"] for each in predictions] == [
        each["probabilities"] for each in model.predict(grainy)
    ]
    summary = RunFolder(out).summary()
    assert summary["recalibrated"]["after"]["coverage"] == pytest.approx(np.mean(covered))
    old = summary["domains"]["rust"], summary["sites"]["rust-0"], summary["held_out_sites"]["zoo"]
    assert {each["metrics"]["coverage"] for each in old} == {None}
    assert not any("coverage" in row for each in old for row in each["by_class"].values())
    for name in set(zoo[1]):
        own = [held for held, y in zip(covered, zoo[1], strict=True) if y == name]
        assert sum(own) >= 19  # ceil(0.9 * 21)


def test_evaluate_gives_each_classs_coverage(command, run, model, grainy, zoo):
    by_class = json.loads(command("evaluate", run.folder.path, grainy, "--json")[1])["by_class"]
    sets = [each["prediction_set"] for each in model.predict(grainy)]
    for name, row in by_class.items():
        own = [name in each for each, y in zip(sets, zoo[1], strict=True) if y == name]
        assert (row["sets"], row["coverage"]) == (20, pytest.approx(np.mean(own)))


def test_recalibration_spares_the_test_split_and_can_keep_the_flags(
    command, run, stripes, grainy, tmp_path
):
    shutil.copytree(grainy, tmp_path / "site" / "train")
    shutil.copytree(stripes / "rust", tmp_path / "site" / "test")
    arguments = run.folder.path, tmp_path / "site", "--out", tmp_path / "out"
    notes = json.loads(command("recalibrate", *arguments, "--keep-detector", "--json")[1])
    assert (notes["format"], notes["n"]) == (1, 60)
    unseen = run.summary["ood"]["grainy"]["flagged"]
    assert notes["before"]["flagged"] == notes["after"]["flagged"] == unseen


def test_recalibration_names_missing_classes_and_leaves_out_training_images(
    command, run, stripes, tmp_path, write_stripes
):
    for pattern in ("down", "across"):
        shutil.copytree(stripes / "rust" / pattern, tmp_path / "site" / pattern)
        write_stripes(tmp_path / "site" / pattern / "new", pattern, "rust", 10, seed=1)
        for file in (tmp_path / "site" / pattern / "new").iterdir():
            file.rename(file.parents[1] / f"new-{file.name}")
        (tmp_path / "site" / pattern / "new").rmdir()
    arguments = run.folder.path, tmp_path / "site", "--out", tmp_path / "out", "--json"
    _, out, err = command("recalibrate", *arguments)
    config = run.folder.config()
    site = simulate(config.data, 0, LABELLED_IMAGES).site("rust-0")
    old = sum(len(site.examples(split, ["down", "across"])) for split in ("train", "val"))
    assert (json.loads(out)["n"], "no image of checks" in err) == (60 - old, True)
    assert old > 0


def test_recalibration_refuses_what_would_mislead_or_overwrite(
    command, run, stripes, tmp_path, write_stripes
):
    for pattern in ("down", "across"):
        write_stripes(tmp_path / "few" / pattern, pattern, "zoo", 9)
    for data, out, message in [
        (tmp_path / "few", tmp_path / "out", "needs 19 labelled images"),
        (stripes, tmp_path / "out", "--domain"),
        (stripes / "zoo", run.folder.path / "inside", "outside it"),
        (stripes / "zoo", tmp_path / "few", "not empty"),
    ]:
        code, _, err = command("recalibrate", run.folder.path, data, "--out", out)
        assert (code, message in err) == (2, True), err
    assert not (tmp_path / "out").exists()


def test_the_distance_between_latents_can_be_the_detector(train, stripes):
    run = train(
        "recipe=fedavg",
        "methods=[mahalanobis,calibration]",
        "calibration.detector=latent_mahalanobis",
    )
    assert run.summary["guard"]["detector"] == "latent_mahalanobis"
    predictions = fedwild.load(run.folder.path).predict(inputs=stripes / "zoo")
    limit = run.summary["guard"]["ood_threshold"]
    assert all(each["is_ood"] == (each["ood_score"] > limit) for each in predictions)
