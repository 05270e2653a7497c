"""A run says how good its model is, and calls a useless one useless."""

import shutil

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import balanced_accuracy_score

from fedwild.config.schema import Config
from fedwild.runs.summary import better_than_guessing
from fedwild_cli.exporting.card import model_card
from server_app.report.cautions import first_cautions
from server_app.report.quality import quality_lines
from server_app.report.record import Record
from server_app.summary import result_lines

USELESS = "This model is no better than guessing on the unseen"
PLAIN = ("recipe=fedavg", "rounds=1")


@pytest.fixture(scope="module")
def lopsided(stripes, tmp_path_factory):
    root = shutil.copytree(stripes, tmp_path_factory.mktemp("lopsided") / "data")
    for domain in root.iterdir():
        for image in sorted((domain / "down").iterdir())[9:]:
            image.unlink()
    return f"data.path={root}"


def from_confusion(matrix):
    truth, given = np.indices(np.shape(matrix)).reshape(2, -1).repeat(np.ravel(matrix), axis=1)
    return balanced_accuracy_score(truth, given)


def card_of(record):
    about = dict.fromkeys(("fedwild", "level", "run", "weights_hash", "parameters", "guard"), 1)
    about |= {
        "classes": [],
        "positive": [],
        "outputs": [],
        "input": {"image_size": 12},
        "agreement": {"a": 0.0},
    }
    return model_card(about, Config(), record)


def set_classes(score, **counts):
    score["n"] = sum(n for _, n in counts.values())
    for name, (right, n) in counts.items():
        score["by_class"][name] |= {"n": n, "sensitivity": right / n}


def test_every_score_has_scikit_learns_balanced_accuracy(train, lopsided):
    summary = train(*PLAIN, lopsided, "train.lr=1e-9").summary
    scores = [summary["all_seen"], summary["all_unseen"]]
    scores += [s for key in ("domains", "sites", "held_out_sites") for s in summary[key].values()]
    for score in scores:
        expected = from_confusion(score["confusion"])
        assert score["metrics"]["balanced_accuracy"] == pytest.approx(expected)
    unseen = summary["all_unseen"]["metrics"]
    assert unseen["balanced_accuracy"] != pytest.approx(unseen["accuracy"])
    assert summary["better_than_guessing"] is False
    assert result_lines(summary)[-2].startswith(f"{USELESS} zoo")


def test_high_accuracy_on_lopsided_classes_is_called_useless_everywhere(made_up, read):
    record = made_up()
    set_classes(record.summary["all_unseen"], cat=(940, 950), dog=(1, 50))
    assert read(record)["brief"].startswith(f"In brief {USELESS} new")
    assert f"**{USELESS} new" in card_of(record).partition("| Classes")[0]
    set_classes(record.summary["all_unseen"], cat=(940, 950), dog=(10, 50))
    assert better_than_guessing(record.summary) is True
    assert "no better" not in read(record)["brief"] + card_of(record)


def test_the_words_keep_the_unseen_domain_apart_and_name_the_weakest(made_up, read):
    record = made_up()
    summary = record.summary
    set_classes(summary["all_unseen"], cat=(90, 100), dog=(10, 20))
    set_classes(summary["all_seen"], cat=(80, 100), dog=(100, 100))
    set_classes(summary["sites"]["b-1"], cat=(20, 100), dog=(10, 10))
    summary["all_unseen"]["metrics"]["needs_review"] = 0.25
    cat, dog = np.array(
        [binomtest(*each).proportion_ci(method="wilsoncc") for each in ((90, 100), (10, 20))]
    )
    low, high = 0.7 + np.hypot(cat - 0.9, dog - 0.5) / [-2, 2]
    unseen, seen, new_site, _ = quality_lines(summary)
    assert unseen == (
        f"On the unseen new, balanced accuracy is 70.0% (95% interval: {low:.1%} to {high:.1%}) on "
        "120 test images; always guessing scores 50.0%. The weakest class is “dog”, with 10 of 20 "
        "images found. 25.0% of the images need review."
    )
    assert seen.startswith("Where it was trained, balanced accuracy is 90.0%")
    assert "“cat”, with 80 of 100 images found. The weakest site is b-1, at 60.0%." in seen
    assert "no estimate for a new site" in new_site
    assert unseen in read(record)["verdict"]
    assert "plan" not in read(record)


def test_the_plan_and_the_estimate_for_a_new_site_are_shown(made_up, read):
    record = made_up()
    record.summary["plan"] = {"model.encoder": {"value": "/home/ann/<b>", "reason": "It is small."}}
    expected = {"metric": "balanced_accuracy", "estimate": 0.48, "low": 0.39, "high": 0.57}
    record.summary["new_site"] = expected
    assert "model.encoder <b> It is small." in read(record)["plan"]
    for text in (read(record)["verdict"], result_lines(record.summary)[-3], card_of(record)):
        assert "At a new site, expect about 48% balanced accuracy (39% to 57%), estimated" in text


def test_secure_sums_give_the_open_runs_figures_but_no_sites_classes(train, lopsided, read):
    trained = train("recipe=fedavg", "rounds=10", "train.epochs=4", lopsided)
    again = (f"start_from={trained.folder.path}", "recipe=fedavg", "rounds=0", lopsided)
    plain, run = train(*again).summary, train(*again, "methods=[secure_sum]")
    assert run.summary["all_seen"]["confusion"] == plain["all_seen"]["confusion"]
    assert "confusion_sum" in run.summary["privacy"]["masked"]
    for name, score in run.summary["domains"].items():
        exact = plain["domains"][name]["metrics"]["balanced_accuracy"]
        assert score["metrics"]["balanced_accuracy"] == round(exact, 2)
        assert "by_class" not in score
    assert run.summary["better_than_guessing"] is plain["better_than_guessing"] is True
    for _, _, reply in run.messages("secure_sum.score"):
        assert reply["confusion_sum"]["counts"].abs().min() > 1000
    assert "Sensitivity" in read(Record.load(run.folder))["classes"]


def test_a_run_finishes_without_the_masked_sum(train):
    def bar(request, reply):
        return {name: each for name, each in reply.items() if name != "confusion_sum"}

    summary = train(*PLAIN, "methods=[secure_sum]", tamper=bar).summary
    assert summary["all_seen"]["metrics"]["balanced_accuracy"] is None
    assert any("no results by class" in text for text in summary["warnings"])


def test_a_private_run_states_its_true_noise_and_no_figure_that_it_drowns(train):
    run = train("recipe=private", "rounds=1")
    counts = [reply["class_scores"] for _, _, reply in run.messages("evaluate")]
    largest = max(float(each.max()) for site in counts for each in site.values())
    noise, config = run.summary["privacy"]["metrics_noise"], run.folder.config()
    multiplier = config.methods["dp_statistics"].mechanism(config, "evaluate").noise_multiplier
    assert noise == pytest.approx(2**0.5 * multiplier)
    assert largest > 20  # No class has more images.
    assert "class_scores" in run.summary["privacy"]["covered_by_dp"]
    assert run.summary["all_unseen"]["metrics"]["balanced_accuracy"] is None
    assert run.summary["better_than_guessing"] is False


@pytest.mark.parametrize(
    ("found", "cleared", "words"),
    [(34, 24, "not clearly better than chance"), (37, 70, "clears few images"), (34, 130, None)],
)
def test_an_operating_point_that_flags_nearly_everything_is_said_to(made_up, found, cleared, words):
    record, rates = made_up(), {"sensitivity": (found, 37), "specificity": (cleared, 152)}
    point = {name: right / n for name, (right, n) in rates.items()} | {"n": 37, "negatives": 152}
    point["intervals"] = {
        k: binomtest(*each).proportion_ci(method="wilson") for k, each in rates.items()
    }
    record.summary["all_unseen"]["decision"] = point
    assert [words in each for each in first_cautions(record)] == [True] * bool(words)
    assert set(first_cautions(record)) <= set(quality_lines(record.summary))
