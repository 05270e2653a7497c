"""What the page, the terminal and the tables say of tasks other than classification."""

import csv
import io
from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace

import pytest

from fedwild_cli.studies import holdout_tables
from fedwild_cli.studies.holdout_scores import summarise
from server_app.report.comparison import comparison_page
from server_app.report.csv_tables import csv_files
from server_app.report.record import Record
from server_app.summary import result_lines
from server_app.tracking.contract import final_scalars

OWN_SECTIONS = {"metrics", "groups", "samples", "by_class", "joints"}
OF_LABELS = {"classes", "calibration", "coverage"}


@pytest.fixture
def record_of(task_run):
    """Return a task's record, with a summary that the test may change."""

    def record_of(task):
        record = Record.load(task_run(task).folder)
        return replace(record, summary=deepcopy(record.summary))

    return record_of


@pytest.mark.parametrize(
    ("task", "label", "sections"),
    [
        ("detection", "mAP@0.5", {"metrics", "samples", "by_class"}),
        ("pose", "PCK", {"metrics", "samples", "joints"}),
        ("multitask", "mean score", {"metrics", "samples", "by_class"}),
        ("face", "verification accuracy", {"metrics"}),
        ("pointcloud", "accuracy", OF_LABELS),
    ],
)
def test_a_page_has_what_applies_to_its_task(record_of, read, task, label, sections):
    page = read(record := record_of(task))
    assert page.keys() & (OWN_SECTIONS | OF_LABELS) == sections
    assert f"Test {label}" in page["sites"]
    words = " ".join([page["verdict"], page["shift"], page["privacy"], page["sites"]])
    for phrase in ("95% interval", "one class", "mixes of classes", "private recipe", "intervals"):
        assert record.has_labels or phrase not in words


def test_domains_are_merged_exactly_and_not_averaged(record_of, read):
    record = record_of("detection")
    for name, value in {"dusk": 0.8, "rust": 0.6}.items():
        record.summary["domains"][name]["metrics"]["map50"] = value
    record.summary["all_seen"]["metrics"]["map50"] = 0.555
    assert "All training domains 55.5% mAP@0.5" in read(record)["verdict"]
    assert "55.5%" in next(line for line in result_lines(record.summary) if "together" in line)
    assert final_scalars(record.summary)["all_seen/map50"] == 0.555
    assert record.result(["dusk", "zoo"]) is None


def test_the_weakest_class_comes_first(record_of, read):
    record = record_of("detection")
    rows = record.summary["domains"]["zoo"]["by_class"]
    rows["ball"]["ap50"], rows["crate"]["ap50"] = 0.9, 0.2
    text = read(record)["by_class"]
    assert "the weakest class is “crate”, with AP@0.5 20.0%" in text
    assert "Recall crate 40 objects 20.0%" in text


def test_errors_are_never_percentages(record_of, read):
    record = record_of("multitask")
    errors = {"depth_delta1": 0.5, "depth_abs_rel": 0.25, "depth_rmse": 0.75}
    record.summary["domains"]["zoo"]["metrics"] |= errors
    record.summary["all_unseen"]["metrics"] |= errors
    assert "δ<1.25 Relative error RMSE zoo unseen 50.0% 0.250 0.750" in read(record)["metrics"]
    rows = [line.split()[:3] for line in result_lines(record.summary)]
    assert ["depth", "δ<1.25", "50.0%"] in rows


def test_an_undefined_headline_is_not_zero(record_of, read):
    record = record_of("face")
    record.summary["domains"]["zoo"]["metrics"]["verification_accuracy"] = None
    assert "zoo (its test images leave verification accuracy undefined)" in read(record)["verdict"]


def test_affinities_stand_in_the_order_of_the_groups(record_of, read):
    record = record_of("multitask")
    record.summary["fedmtl"] = {
        "targets": ["depth", "segmentation", "normals"],
        "groups": [["depth", "normals"], ["segmentation"]],
        "affinity": [[0.9, -0.01, 0.02], [0.03, 0.9, 0.04], [0.05, 0.1, 0.9]],
    }
    text = read(record)["groups"]
    assert "depth and normals segmentation" in text
    assert "depth 1 20 -10 normals 2 50 100 segmentation 3 30 40" in text
    assert "100 stands for 10% of the loss" in text
    assert "Targets that share an encoder: depth, normals | segmentation." in result_lines(
        record.summary
    )


def test_a_target_alone_is_compared_with_itself_among_others(record_of, read):
    together, alone = record_of("multitask"), replace(record_of("multitask"), name="alone")
    together.summary["all_seen"]["metrics"]["depth_rmse"] = 0.75
    alone.summary.update(task="depth", headline="delta1")
    alone.summary["all_seen"]["metrics"] = {"delta1": 0.5, "rmse": 0.25}
    assert "RMSE depth 0.750 0.250" in read(comparison_page([together, alone]))["metrics"]


def test_csv_tables_have_the_tasks_own_figures(record_of):
    record = record_of("detection")
    tables = {
        name: list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))
        for name, content in csv_files([record]).items()
    }
    assert float(tables["runs.csv"][0]["seen_map"]) == record.summary["all_seen"]["metrics"]["map"]
    assert {"map50", "recall"} < tables["domains.csv"][0].keys()
    assert not {"map50_low", "coverage"} & tables["domains.csv"][0].keys()
    row = next(row for row in tables["classes.csv"] if row["domain"] == "zoo")
    assert (row["class"], row["n"], "ap50" in row) == ("ball", "40", True)


def test_a_holdout_study_names_its_metrics():
    fold = {"status": "completed", "headline": "delta1", "n": 9, "noised": False, "seed": 0}
    fold |= {"validation": 0.5, "cpu_seconds": 1, "bytes_up": 1}
    fold["metrics"] = {"delta1": 0.4, "rmse": 0.25, "ece": None, "flagged": 0.1}
    plan = SimpleNamespace(variants={"a": []}, baseline="a", seeds=[0], domains=["x"])
    summary = summarise(plan, {("a", "x", 0): fold})
    text = holdout_tables.markdown(summary)
    assert "| x | 9 | 40.0 | 50.0 | 0.250 |" in text
    assert "| Source validation | RMSE |" in text
    assert "no interval over images" in text
    assert holdout_tables.comma_separated(summary).splitlines()[1].endswith(",0.25,")
