"""Under a default policy, nothing but a metric's count leaves that few images made."""

import json
import shutil

import numpy as np
import pytest
import torch

import fedwild
from client_app.handlers import respond
from client_app.policy import Policy
from fedwild.errors import FedWildError
from fedwild.messages import wire
from fedwild.messages.protocol import Request
from fedwild.messages.wire import pack_json, unpack_json
from fedwild.planning.compose import compose_config
from fedwild.trust.metrics import rank_counts
from tests.conftest import CLASSES

STANDARD = "sites.policy=standard"
PLAIN = (STANDARD, "recipe=fedavg")
SITES = ("dusk", "paper", "rust")


def write_sites(root, write_stripes, counts, val=0, calibration=0):
    """Splits are given, so that each has exactly so many images of each class."""
    for domain in (*SITES, "zoo"):
        for pattern, count in zip(CLASSES, counts, strict=True):
            write_stripes(root / domain / "train" / pattern, pattern, domain, count)
            write_stripes(root / domain / "test" / pattern, pattern, domain, 2, seed=1)
            if val:
                write_stripes(root / domain / "val" / pattern, pattern, domain, val, seed=2)
    return f"data.path={root}", f"data.calibration_share={calibration}", "data.val_share=0"


@pytest.fixture(scope="module")
def rare(tmp_path_factory, write_stripes):
    """Every site has four training images of the class `down`."""
    return write_sites(tmp_path_factory.mktemp("rare"), write_stripes, (20, 16, 4), val=1)


def sent(run, channel):
    replies = (wire.decode(answer) for _, _, answer in run.traffic)
    return [reply[channel] for reply in replies if channel in reply]


@pytest.mark.parametrize(
    ("overrides", "channel", "counts"),
    [
        ([], "class_moments", [24, 16, 0, 0]),
        (["methods=[prototypes]"], "class_sums", [20, 16, 0]),
        (["methods=[adversarial_align]"], "latent_moments", [20, 16, 0]),
        (["methods=[mmd_align]", "mmd_align.per_class=true"], "latent_sketch", [20, 16, 0]),
    ],
)
def test_a_rare_class_has_no_sum_of_its_own(train, rare, overrides, channel, counts):
    replies = sent(train(*PLAIN, *rare, "rounds=1", *overrides), channel)
    assert len(replies) >= len(SITES)
    for reply in replies:
        assert reply["counts"].tolist() == counts
        assert not reply["sums"][reply["counts"] == 0].any()


@pytest.mark.parametrize("methods", ["[]", "[prototypes]"])
def test_a_class_that_is_rare_at_every_site_is_still_learnt(train, rare, methods):
    longer = ("rounds=12", "train.epochs=3", "train.batch_size=8", "model.width=0.5")
    run = train(*PLAIN, *rare, *longer, f"methods={methods}")
    assert run.summary["all_seen"]["by_class"]["down"]["sensitivity"] >= 5 / 6


def test_small_splits_send_counts_and_no_sums(train, rare):
    run = train(*PLAIN, *rare, "methods=[temperature,generalization_adjustment]")
    assert not any(reply["losses"].any() for reply in sent(run, "temperature_losses"))
    assert not sent(run, "gap")
    assert run.summary["all_seen"]["n"] == 18
    assert [int(each["right"] + each["wrong"]) for each in sent(run, "progress")] == [3] * 6
    for images, confidence, _ in (reply["reliability"] for reply in sent(run, "trust")):
        torch.testing.assert_close(confidence, images * (torch.arange(15) + 0.5) / 15)


@pytest.mark.parametrize(("val", "counted"), [(1, 0), (4, 12)])
def test_validation_images_make_up_for_too_few_calibration_images(
    train, write_stripes, tmp_path, val, counted
):
    data = write_sites(tmp_path, write_stripes, (8, 8, 8), val=val)
    run = train(*PLAIN, *data, "rounds=1", "methods=[temperature]")
    assert [int(reply["ood"].sum()) for reply in sent(run, "histograms")] == [counted] * 3
    # A temperature fitted to the same images would void the prediction sets' guarantee.
    assert not any(reply["losses"].any() for reply in sent(run, "temperature_losses"))


@pytest.mark.parametrize("by_class", [True, False])
def test_a_rare_classs_scores_leave_in_bands_or_unnamed(
    train, write_stripes, tmp_path, monkeypatch, by_class
):
    monkeypatch.setattr(Policy, "permits", lambda _, spec: by_class or spec.name != "confusion")
    data = write_sites(tmp_path, write_stripes, (8, 8, 8), val=4)
    run = train(*PLAIN, *data, "rounds=1")
    rows = torch.stack([reply["conformal"] for reply in sent(run, "histograms")])
    assert rows.sum(dim=2).tolist() == [[4, 4, 4, 0] if by_class else [0, 0, 0, 12]] * 3
    assert (rows[:, :-1, ::8].sum(), run.summary["guard"]["calibrated_by_class"]) == (
        36 * by_class,
        [by_class] * 3,
    )


def test_summed_errors_of_a_few_depth_maps_stay_at_the_site(train, task_overrides):
    run = train(*task_overrides("depth"), STANDARD, "data.test_share=0.1", "data.val_share=0.1")
    tallies = [reply for request, _, reply in run.messages("evaluate") if request["count"]]
    assert tallies
    assert not any(each.any() for reply in tallies for each in reply["metrics"].values())


def test_a_loss_is_measured_on_enough_images_whatever_the_run_asks(train, rare):
    run = train(*PLAIN, *rare, "rounds=1", "methods=[group_dro]", "group_dro.sample=1")
    assert [round(float(each["share"] + each["rest"])) for each in sent(run, "loss")] == [10] * 3


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["model=mlp", "data.max_per_site=1"], "fewer than 10 training images.*sites.policy=open"),
        (["train.max_steps=1", "train.batch_size=2"], "update would come from fewer than 10"),
        (
            ["methods=[dp_sgd]", "dp_sgd.epsilon=500", "train.max_steps=1", "train.batch_size=1"],
            "update would come from fewer than 10",
        ),
        (["recipe=fixmatch", "data.labels_per_class=1"], "fewer than 10 labelled images"),
    ],
)
def test_no_config_gets_an_update_from_a_few_images(train, rare, overrides, words):
    def no_weights(request, reply):
        assert "weights" not in reply

    with pytest.raises(FedWildError, match=words):
        train(*PLAIN, *rare, *overrides, tamper=no_weights)


def test_a_stage_with_a_few_images_leaves_the_model_as_it_came(train, rare):
    run = train(STANDARD, *rare, "recipe=continual", "continual.stages=3", "rounds=3")
    changed = [
        any(not reply["weights"][name].equal(each) for name, each in asked["weights"].items())
        for _, asked, reply in run.messages("train")
    ]
    assert sorted(changed) == [False] * 3 + [True] * 6


def test_slight_noise_does_not_pass_for_hiding_a_rare_class(train, rare):
    run = train(*PLAIN, *rare, "rounds=1", "methods=[dp_descriptors]", "dp_descriptors.epsilon=500")
    assert not sent(run, "descriptor")


def test_a_simulation_can_study_tiny_sites(train, rare):
    run = train("recipe=fedavg", "sites.policy=open", *rare, "data.max_per_site=3")
    assert {site["train_images"] for site in run.summary["sites"].values()} == {3}


def test_the_released_detector_does_not_name_its_training_images(train, write_stripes, tmp_path):
    from PIL import Image
    from sklearn.metrics import roc_auc_score

    data = write_sites(tmp_path / "data", write_stripes, (30, 30, 30), val=30)
    run = train(*PLAIN, *data, "model.width=0.5")
    model, measured = fedwild.load(run.folder.path), []
    for domain in SITES:
        files = sorted((tmp_path / "data" / domain).glob("*/*/*.png"))
        scores = model.predict([np.array(Image.open(file)) for file in files])
        is_fresh = [file.parts[-3] != "train" for file in files]
        measured.append(roc_auc_score(is_fresh, [each["ood_score"] for each in scores]))
    assert np.mean(measured) < 0.62
    stated = run.summary["privacy"]["membership_auroc"]
    assert stated["ood_score"] == pytest.approx(np.mean(measured), abs=0.005)
    assert f"{stated['loss']:.2f} ± " in run.folder.report_file.read_text()


@pytest.fixture
def enrol(tmp_path, stripes, write_stripes):
    """Enrol a deployed site that has a stray folder, and a class of two images."""
    data = shutil.copytree(stripes / "rust", tmp_path / "data")
    (data / "Jane Roe").mkdir()
    write_stripes(data / "rare disease", "down", "dusk", 2)

    def enrol(**policy):
        document = {"name": "a", "state": "state", "data": {"default": "data"}} | policy
        (tmp_path / "policy.yaml").write_text(json.dumps(document))
        config = compose_config(["data.image_size=12"]).to_document()
        request = Request(run="0" * 32, round=0, step="enrol", config=config)
        body = wire.encode({"request": pack_json(request.model_dump(mode="json"))})
        return wire.decode(respond(body, {"policy": str(tmp_path / "policy.yaml")}))

    return enrol


def test_only_the_names_of_large_or_declared_classes_leave(enrol, capsys):
    classes = enrol()["classes"]
    assert (unpack_json(classes), int(classes["withheld"])) == (list(CLASSES), 1)
    assert "their names stay here: rare disease." in capsys.readouterr().err
    declared = enrol(classes=["Rare Disease"])["classes"]
    assert (unpack_json(declared), int(declared["withheld"])) == ([*CLASSES, "rare disease"], 0)


def test_a_sites_own_minimum_holds(enrol):
    assert (
        "fewer than 100 training images" in unpack_json(enrol(min_images=100)["refusal"])["reason"]
    )


def test_a_report_names_no_file_and_no_person(train, task_overrides, tmp_path):
    others = task_overrides("face")
    source = next(each for each in others if each.startswith("data.path=")).partition("=")[2]
    data = shutil.copytree(source, tmp_path / "data")
    image = next(data.rglob("*.png"))
    (alone := image.parent.with_name("Jane Roe")).mkdir()
    shutil.move(image, alone / "a.png")
    (alone / "Jane Roe.png").write_bytes(b"damaged")
    run = train(*others, f"data.path={data}")
    assert any("Jane Roe" in event.text for event in run.events)
    assert any("1 damaged image" in warning for warning in run.summary["warnings"])
    assert "Jane Roe" not in run.folder.report_file.read_text() + json.dumps(run.summary)
    assert not any(b"Jane Roe" in answer for _, _, answer in run.traffic)


def test_a_model_that_gives_its_images_away_is_called_that(train):
    def telling(request, reply):
        if "membership" in reply:
            reply["membership"]["loss"] = rank_counts(torch.zeros(50), torch.ones(50))
            return reply
        return None

    warnings = train("recipe=fedavg", "rounds=1", tamper=telling).summary["warnings"]
    assert any("loss tells its training images from others" in each for each in warnings)


@pytest.mark.parametrize(
    ("settings", "trained_on"), [((), 12), (("data.near_duplicates=false",), None)]
)
def test_a_site_with_barely_enough_images_trains_on_all_of_them(
    train, stripes, write_stripes, tmp_path, settings, trained_on
):
    data = shutil.copytree(stripes, tmp_path / "data", ignore=lambda *_: ["rust"])
    for pattern in CLASSES:
        write_stripes(data / "rust" / pattern, pattern, "rust", 4)
    own = (f"data.path={data}", "data.sites_per_domain=1", "data.test_share=0.4", "rounds=1")
    summary = train(*PLAIN, *own, *settings).folder.summary()
    assert summary["sites"].get("rust-0", {}).get("train_images") == trained_on
    assert not summary["domains"].get("rust", {}).get("n")
