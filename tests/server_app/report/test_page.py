import itertools
import math
from dataclasses import replace

import pytest
from scipy.stats import binomtest

import server_app.report
from fedwild.trust.estimates import wilson
from server_app.report import page
from server_app.report.comparison import comparison_page, differing_settings, mismatches
from server_app.report.plot import Axis
from server_app.report.record import Record
from server_app.report.sections.shift import layout
from server_app.report.sections.training import validation_curve


def set_result(record, domain, accuracy, n):
    record.summary["domains"][domain] |= {"n": n, "metrics": {"accuracy": accuracy}}


def test_the_verdict_gives_plain_accuracy_with_interval_and_support(made_up, read):
    record = made_up()
    for domain, accuracy in {"new": 0.52, "a": 0.9, "b": 0.8, "c": 0.85}.items():
        set_result(record, domain, accuracy, 1500)
    low, high = binomtest(780, 1500).proportion_ci(method="wilson")
    assert (
        "On new, a domain that it never trained on, the model got 52.0% of 1,500 test "
        f"images right (95% interval: {low:.1%} to {high:.1%}). That is 33.0 points below its "
        "85.0% where it was trained. Of the 3 training domains, b scored lowest: 80.0%"
    ) in read(record)["verdict"]


def test_a_sound_run_has_no_cautions(made_up, read):
    record = made_up()
    set_result(record, "new", 0.8, 1500)
    assert "The run gave 1 warning" in read(record)["verdict"]
    record.summary["warnings"].clear()
    assert "Before you rely" not in read(record)["verdict"]


def test_the_verdict_admits_that_nothing_was_held_out(made_up, read):
    verdict = read(made_up(unseen=None))["verdict"]
    assert "does not show how the model does at a site that it has never seen" in verdict
    assert "data.holdout=DOMAIN" in verdict


def test_the_verdict_admits_small_support(made_up, read):
    record = made_up()
    set_result(record, "new", 0.75, 4)
    verdict = read(record)["verdict"]
    assert "few test images for new (4)" in verdict
    assert "points below" not in verdict


def test_a_domain_without_results_is_named_and_not_ranked(made_up, read):
    record = made_up()
    set_result(record, "new", None, 0)
    record.summary["all_unseen"] = {"seen": False, "n": 0, "metrics": {}}
    record.summary["domains"]["new"]["reason"] = "none of its sites answered"
    verdict = read(record)["verdict"]
    assert "does not show how the model does at a site that it has never seen" in verdict
    assert "new (none of its sites answered)" in verdict


def test_a_class_without_images_has_no_sensitivity(made_up, read):
    record = made_up(classes=list("abcdefghij"), images=1)
    assert "n = 0 n/a" in read(record)["classes"]


def test_a_shifted_site_is_shown_to_fall_short(made_up, read):
    record = made_up()
    for site in record.summary["sites"].values():
        site["metrics"]["coverage"] = 0.89
    record.summary["held_out_sites"]["new"]["metrics"]["coverage"] = 0.6
    coverage = read(record)["coverage"]
    assert coverage.count("▼") == 1
    assert "new unseen, 600 images 60.0% 56.0–63.8 ▼ short" in coverage
    assert "A single site has no guarantee" in coverage


def test_a_class_that_the_sets_miss_is_shown(made_up, read):
    record = made_up()
    record.summary["guard"]["calibrated_by_class"] = [
        name != "dog" for name in record.summary["classes"]
    ]
    for name, row in record.summary["domains"]["new"]["by_class"].items():
        row |= {"sets": 100, "coverage": 0.57 if name == "dog" else 0.9}
    coverage = read(record)["coverage"]
    assert "dog 100 images, shared threshold 57.0% 47.2–66.3 ▼ short" in coverage
    assert coverage.count("images, shared threshold") == 1


def test_a_recalibrated_copy_says_whose_thresholds_it_has(made_up, read):
    record = made_up()
    record.summary["recalibrated"] = {"domain": "ward", "n": 200}
    assert "refitted to 200 images of ward" in read(record)["verdict"]


def test_absences_are_counted_with_their_reason(made_up, read):
    assert "a-0 it missed the deadline of 60 s 6" in read(made_up())["sites"]


def test_the_page_names_no_folder_of_the_machine(made_up, tmp_path):
    html = page.run_page(made_up(), pytest.fail)
    assert "scans.zip" in html
    assert "/home/ann" not in html
    assert str(tmp_path) not in html


def test_a_run_without_rounds_has_a_page(made_up, read):
    sections = read(replace(made_up(), lines=[]))
    assert sections["learning"] == "Learning This run has no record of training rounds."


def test_a_solved_head_has_no_sections_about_rounds(made_up, read):
    record = made_up()
    sections = read(replace(record, lines=[], summary=record.summary | {"rounds": 0}))
    assert not sections.keys() & {"learning", "weights"}


def test_the_curve_gives_each_score_to_the_round_that_made_the_model(made_up):
    curve = dict(validation_curve(made_up()))
    assert (curve[0], curve[1], curve[20]) == pytest.approx((0.15, 0.5, 0.83))


def test_the_map_keeps_distances_that_fit_a_plane():
    places = {"a": (0, 0), "b": (0.3, 0), "c": (0, 0.4), "d": (0.5, 0.6)}
    distances = {a: {b: math.dist(places[a], places[b]) for b in places} for a in places}
    drawn = dict(zip(places, layout(distances, list(places)), strict=True))
    for a, b in itertools.combinations(places, 2):
        assert math.dist(drawn[a], drawn[b]) == pytest.approx(distances[a][b])


@pytest.mark.parametrize("top", [0, 1e-4, 0.011, 0.3, 1, 7, 12345.6])
def test_a_scale_holds_its_values_between_a_few_ticks(top):
    ticks = (axis := Axis.around(0, top)).ticks()
    assert axis.high >= top
    assert (ticks[0], ticks[-1][0]) == ((0, "0"), 100)
    assert 3 <= len({text for _, text in ticks}) == len(ticks) <= 7


def test_a_section_that_fails_takes_no_other_with_it(made_up, read):
    record, warnings = made_up(), []
    record.summary["shift"]["mmd"]["value"]["a-0"] = {}
    sections = read(page.run_page(record, warnings.append))
    assert [name for name, text in sections.items() if "could not be drawn" in text] == ["shift"]
    assert len(warnings) == 1


def test_a_page_that_fails_loses_no_run(train, monkeypatch):
    monkeypatch.setattr(server_app.report, "run_page", lambda *_: 1 / 0)
    run = train("recipe=fedavg", "rounds=1")
    assert run.summary["status"] == "completed"
    assert "report.html could not be written" in run.summary["warnings"][-1]
    assert run.events[-1].kind == "done"


def test_the_default_recipe_fills_the_sections(default_run, read):
    sections = read(default_run.folder.report_file.read_text())
    assert "Group DRO is meant to move weight" in sections["weights"]
    assert "Level 5" in sections["cost"]
    assert "Sensitivity Specificity" in sections["classes"]
    assert "threshold" in sections["unfamiliar"]
    assert "sure on average" in sections["calibration"]
    assert "zoo unseen" in sections["coverage"]
    assert "The model is not differentially private" in sections["privacy"]


def test_the_private_recipe_says_what_is_noised_and_what_is_missing(train, read):
    record = Record.load(train("recipe=private", "rounds=1").folder)
    sections = read(record)
    assert "added noise to its counts" in sections["verdict"]
    noised = record.result(record.domains(seen=True))
    plain = wilson(noised.value, noised.n)
    assert noised.high - noised.low > 1.5 * (plain.high - plain.low)
    assert "no validation curve" in sections["learning"]
    for anchor in ("classes", "unfamiliar", "calibration", "coverage"):
        assert "did not send" in sections[anchor] or "sent no" in sections[anchor]
    assert "covers everything" in sections["privacy"]
    assert "protects no one" not in sections["privacy"]


def test_a_comparison_gives_the_gap_and_only_what_differs(made_up, read):
    first, second = made_up("first"), made_up("second")
    first.config.update({"methods": ["group_dro", "moon"], "moon.weight": 1})
    set_result(first, "new", 48 / 80, 80)
    set_result(second, "new", 64 / 80, 80)
    assert differing_settings([first, second]) == ["methods"]
    sections = read(comparison_page([first, second]))
    assert "second is 20.0 points ahead" in sections["verdict"]
    assert "same data" not in sections["verdict"]
    set_result(second, "new", 52 / 80, 80)
    assert "cannot tell them apart" in read(comparison_page([first, second]))["verdict"]


@pytest.mark.parametrize(
    ("shape", "fault"),
    [
        ({"images": 100}, "the number of test images"),
        ({"classes": ("cat", "fox")}, "its classes"),
        ({"unseen": "other"}, "its domains (new and other)"),
        ({"unseen": "c", "domains": ["a", "b", "new"]}, "what was held out (c and new)"),
    ],
)
def test_runs_scored_on_other_data_are_not_ranked(made_up, read, shape, fault):
    runs = [made_up("first"), made_up("second", **shape)]
    assert fault in mismatches(runs)[0]
    assert "second cannot be ranked against first" in read(comparison_page(runs))["verdict"]


def test_sites_without_results_are_not_each_compared_with_all_others(made_up, read, monkeypatch):
    passes, scorers = [], Record.scorers
    monkeypatch.setattr(Record, "scorers", lambda record: passes.append(record) or scorers(record))
    counts = []
    for sites in (30, 60):
        record = made_up(f"of-{sites}", sites=sites, images=20)
        for site in list(record.summary["sites"].values())[3:]:
            site |= {"n": 0, "metrics": {}, "reason": "it has no test images"}
        assert "No test results came from" in " ".join(read(record).values())
        counts.append(sum(each is record for each in passes))
    assert counts[0] == counts[1]
