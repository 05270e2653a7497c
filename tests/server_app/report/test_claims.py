"""A result comes with the share that needs review, and a sentence claims only what was measured."""

import json
import re

import pytest

from fedwild.config.schema import Config
from fedwild.text import percent
from fedwild_cli.exporting.card import model_card
from fedwild_cli.monitoring.wording import federation_lines
from server_app.report.comparison import comparison_page
from server_app.report.record import Record
from server_app.summary import remarks, result_lines


@pytest.fixture(scope="module")
def unsure(train):
    """A model that has barely trained, and so seldom settles on one class."""
    run = train("recipe=fedavg", "rounds=1", "train.epochs=1", "train.lr=0.0001")
    zoo = run.summary["domains"]["zoo"]["metrics"]
    rust = run.summary["domains"]["rust"]["metrics"]
    assert min(zoo["needs_review"], rust["needs_review"]) > 0.5 > rust["flagged"]
    return run


def cell(lines, row, column, gap=r" {2,}"):
    header = next(line for line in lines if column in line)
    found = next(line for line in lines[lines.index(header) :] if line.lstrip("| ").startswith(row))
    return re.split(gap, found)[re.split(gap, header).index(column)]


def review(summary, domain):
    return percent(summary["domains"][domain]["metrics"]["needs_review"])


def test_the_terminal_gives_the_share_that_needs_review(unsure, command, stripes):
    share, path = review(unsure.summary, "rust"), unsure.folder.path
    assert cell(result_lines(unsure.summary), "rust ", "Needs review") == share
    options = ("--only-corruption=fog", "--severity=1")
    lines = command("evaluate", path, stripes / "rust", *options)[1].splitlines()
    assert cell(lines, "rust", "Needs review") == share
    result = json.loads(command("evaluate", path, stripes / "rust", *options, "--json")[1])
    assert result["corruptions"]["needs_review"] > 0.5
    assert lines[-1].endswith(f"{percent(result['corruptions']['needs_review'])} need review")


def test_the_card_and_the_report_give_it_too(unsure, read):
    record, about = Record.load(unsure.folder), {"guard": unsure.summary["guard"]}
    about |= dict.fromkeys(("fedwild", "level", "run", "weights_hash", "parameters"), 1)
    about |= {"classes": [], "positive": [], "outputs": ["is_ood"], "input": {"image_size": 12}}
    method = model_card(about | {"agreement": {"is_ood": 0.0}}, Config(), record).splitlines()
    assert cell(method, "rust", "Needs review", r" \| ") == review(unsure.summary, "rust")
    verdict = read(record)["verdict"]
    assert f"need a person's review is {review(unsure.summary, 'zoo')} on zoo" in verdict
    assert "leaves most images for a person to review" in verdict


def test_a_comparison_gives_it_beside_each_verdict(made_up, read):
    runs = [made_up("a"), made_up("b")]
    verdict = read(comparison_page(runs))["verdict"]
    assert f"new, {review(runs[0].summary, 'new')} need review" in verdict
    assert "leaves most images" not in read(made_up("c", unseen=None))["verdict"]


def compare_only(record, *names, distance=0.0):
    table = {a: {b: distance * (a != b) for b in names} for a in names}
    record.summary["shift"]["mmd"]["value"] = table


def test_two_halves_of_one_hospital_say_nothing_of_the_others(made_up, read):
    record = made_up(sites=6)
    assert "All 6 training sites were compared." in read(record)["shift"]
    compare_only(record, "a-0", "a-3")
    text = read(record)["shift"]
    assert "Only 2 of the 6 training sites were compared: a-0 and a-3." in text
    assert "no two domains were compared" in text
    assert "No two sites" not in text
    compare_only(record, "a-0", "b-1", distance=0.4)
    assert "Nothing here shows how c may differ." in read(record)["shift"]


def test_a_site_that_sent_no_descriptor_is_not_said_to_differ(unsure):
    shift = {"found_domains": {"a": "like a", "b": None}, "too_small_to_compare": []}
    summary = unsure.summary | {"shift": {key: {"value": each} for key, each in shift.items()}}
    assert not [line for line in remarks(summary) if "descriptors" in line]


def test_what_gave_no_result_is_not_counted_among_what_did(made_up, read):
    record = made_up()
    nothing = {"n": 0, "metrics": {"accuracy": None}}
    record.summary["domains"]["c"] = {"seen": True, **nothing}
    record.summary["sites"]["c-2"] |= nothing | {"rounds_joined": 0}
    record.summary["domains"]["new"]["by_class"]["dog"] |= {"n": 0, "sensitivity": None}
    page = read(record)
    assert "Of the 2 training domains with a result" in page["verdict"]
    assert "At 2 of the 3 training sites" in page["coverage"]
    assert "There was no test image of “dog”. On a and b," in page["classes"]
    assert "2 sites trained. Enrolled, but in no round: c-2." in page["sites"]


def test_no_one_class_is_called_the_worst_when_several_were_never_found(made_up, read):
    record = made_up(classes=("cat", "dog", "owl"))
    for name in ("cat", "owl"):
        record.summary["domains"]["new"]["by_class"][name]["sensitivity"] = 0
    assert "On unseen data, the model found no image of “cat” and “owl”." in read(record)["classes"]


def test_results_of_sites_own_models_are_not_passed_off_as_the_shared_ones(made_up, read):
    record = made_up()
    record.summary["personalised_by"] = ["fedrep"]
    assert "not those of the shared model" in read(record)["verdict"]


def test_a_site_that_has_tested_nothing_is_not_said_to_be_free_of_drift():
    quiet = {"input_shift": False, "concept_drift": False}
    sites = {
        name: quiet | {"windows_tested": {"input": n, "concept": 0}} for n, name in enumerate("ab")
    }
    lines = list(federation_lines({"sites": sites}, []))
    assert lines[0] == "No drift found at 1 of the 2 sites that answered."
    assert "Concept drift is untested at: a, b." in lines
