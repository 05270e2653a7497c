"""Images that shaped a model are kept out of what it is later scored or recalibrated on."""

import csv
import json
import shutil

import pytest
from PIL import Image

from client_app.handlers import respond
from fedwild.data.sites import simulate
from fedwild.messages import wire
from fedwild.messages.wire import unpack_json
from fedwild.tasks.classes.reader import LABELLED_IMAGES
from tests.conftest import CLASSES, write_stripes_into

QUICK = ("recipe=fedavg", "rounds=1", "train.epochs=1")


@pytest.fixture(scope="module")
def run(train):
    return train(*QUICK).folder


@pytest.fixture
def evaluate(command):
    def evaluate(*arguments):
        code, out, err = command("evaluate", *arguments, "--json")
        assert code == 0, err
        return json.loads(out) | {"warnings": err}

    return evaluate


def sizes(folder, site="rust-0"):
    config = folder.config()
    own = simulate(config.data, config.data_seed, LABELLED_IMAGES).site(site)
    return {split: own.count(split) for split in ("train", "val", "calibration", "test")}


def fresh(folder, seed, count=8):
    for pattern in CLASSES:
        write_stripes_into(folder / pattern, pattern, "rust", count, seed)
    return folder


def test_a_training_domain_gets_the_runs_own_test_score(run, stripes, evaluate):
    result, split = evaluate(run.path, stripes / "rust"), sizes(run)
    own = run.summary()["domains"]["rust"]
    assert (result["n"], result["confusion"]) == (own["n"], own["confusion"])
    assert result["already_seen"] == {
        "left_out": 60 - own["n"],
        "trained": split["train"],
        "validated": split["val"],
        "calibrated": split["calibration"],
        "same_group": 0,
        "checked": "all",
        "unchecked": [],
    }
    assert f"Left out {60 - own['n']} images" in result["warnings"]
    unseen = evaluate(run.path, stripes / "zoo")
    assert (unseen["n"], unseen["warnings"]) == (60, "")


def test_renamed_copies_in_a_test_split_are_known_once_the_data_is_gone(
    train, stripes, tmp_path, evaluate
):
    data = shutil.copytree(stripes, tmp_path / "data")
    folder = train(*QUICK, f"data.path={data}").folder
    shutil.rmtree(data)
    new = fresh(tmp_path / "new" / "test", seed=1)
    for file in (stripes / "rust").glob("*/*.png"):
        Image.open(file).save(new / file.parent.name / f"{int(file.stem) + 100}.bmp")
    result = evaluate(folder.path, new.parent)
    assert result["n"] == 24 + folder.summary()["domains"]["rust"]["n"]
    assert result["already_seen"]["checked"] == "all"


def test_no_digest_is_outside_the_sites_own_state(run):
    config = run.config()
    images, rows = (
        simulate(config.data, config.data_seed, LABELLED_IMAGES).site("rust-0").portions["train"][0]
    )
    digest = images.digests[rows[0]]
    forms = (digest.tobytes(), str(digest).encode(), f"{digest:016x}".encode())
    files = (each for each in run.path.rglob("*") if each.is_file())
    [holder] = [each for each in files if any(form in each.read_bytes() for form in forms)]
    assert holder.is_relative_to(run.sites_folder / "rust-0")


def test_without_records_the_data_tells_and_without_either_nothing_is_claimed(
    run, stripes, tmp_path, evaluate
):
    copy = shutil.copytree(run.path, tmp_path / "copy", ignore=shutil.ignore_patterns("used"))
    assert evaluate(copy, stripes / "rust")["n"] == sizes(run)["test"]
    (copy / "checkpoint.bin").unlink()
    result = evaluate(copy, stripes / "rust")
    assert (result["n"], result["already_seen"]["checked"]) == (60, "none")
    assert "Nothing could be checked" in result["warnings"]


def test_a_deployed_site_knows_its_own_images_and_says_whose_it_does_not(
    train, stripes, tmp_path, evaluate, command
):
    policy = tmp_path / "policy.yaml"
    policy.write_text(
        f"name: rust-0\nstate: state\napps: any\ndata: {{default: {stripes / 'rust'}}}"
    )

    def also_deployed(body, node):
        request = unpack_json(wire.decode(body)["request"])
        if (request["site"], request["step"]) == ("rust-0", "enrol"):
            respond(body, {"policy": str(policy)})
        return respond(body, node)

    folder = train(*QUICK, respond=also_deployed).folder
    shutil.rmtree(folder.sites_folder)
    folder.checkpoint_file.unlink()
    result = evaluate(folder.path, stripes / "rust", "--state", tmp_path / "state")
    assert (result["n"], result["already_seen"]["checked"]) == (sizes(folder)["test"], "some")
    assert "Not checked against the images of: dusk-0, paper-0." in result["warnings"]
    assert command("evaluate", folder.path, stripes / "rust", "--state", tmp_path)[0] == 2
    next((tmp_path / "state/used").glob("*/*")).write_bytes(b"?")
    code, _, err = command("evaluate", folder.path, stripes / "rust", "--state", tmp_path / "state")
    assert (code, "damaged" in err) == (2, True)


def test_a_parents_images_count_even_when_its_folder_is_gone(
    run, train, stripes, tmp_path, evaluate
):
    parent = shutil.copytree(run.path, tmp_path / "parent")
    for domain in ("paper", "zoo"):
        shutil.copytree(stripes / domain, tmp_path / "data" / domain)
    child = train(*QUICK, f"start_from={parent}", f"data.path={tmp_path / 'data'}").folder

    def scored():
        result = evaluate(child.path, stripes / "rust")
        return result["n"], result["already_seen"]["checked"]

    assert scored() == (sizes(run)["test"], "all")
    shutil.rmtree(parent)
    assert scored() == (sizes(run)["test"], "some")


def test_another_image_of_a_patient_who_was_trained_on_is_left_out(
    run, stripes, tmp_path, evaluate
):
    config = run.config()
    images, rows = (
        simulate(config.data, config.data_seed, LABELLED_IMAGES).site("rust-0").portions["train"][0]
    )
    old, new = stripes / images.entries[rows[0]].path, fresh(tmp_path / "new", seed=1, count=3)
    shutil.copy(old, new / "old.png")
    with (new / "manifest.csv").open("w") as file:
        lines = [(f"down/{index}.png", "down", name) for index, name in enumerate("aab")]
        csv.writer(file).writerows([("path", "label", "group"), ("old.png", "across", "a"), *lines])
    result = evaluate(run.path, new / "manifest.csv")
    seen = result["already_seen"]
    assert (result["n"], seen["trained"], seen["same_group"]) == (1, 1, 2)


def test_a_recalibrated_copy_knows_its_sample_and_its_source(
    run, stripes, tmp_path, command, evaluate
):
    sample, out = fresh(tmp_path / "sample", seed=1), tmp_path / "out"
    assert command("recalibrate", run.path, sample, "--out", out)[0] == 0
    code, _, err = command("evaluate", out, sample)
    assert (code, "nothing left to score" in err, "24 set its thresholds" in err) == (2, True, True)
    assert evaluate(out, stripes / "rust")["n"] == sizes(run)["test"]
    fresh(sample, seed=2)
    result = evaluate(out, sample)
    assert (result["n"], result["already_seen"]["unchecked"]) == (24, ["the recalibration"])
