"""How metrics are named and written for people."""

import pytest

from fedwild.tasks.metric_names import by_target, headline_named, main_metrics, metric_named


@pytest.mark.parametrize(
    ("name", "value", "title", "text"),
    [
        ("accuracy", 0.5, "Accuracy", "50.0%"),
        ("map50", 0.612, "mAP@0.5", "61.2%"),
        ("delta1", None, "δ<1.25", "n/a"),
        ("rmse", 0.5, "RMSE", "0.500"),
        ("rmse", 1234.5, "RMSE", "1,234"),
        ("abs_rel", 0.25, "Relative error", "0.250"),
        ("mean_angle", 31.26, "Mean angle", "31.3°"),
        ("threshold", -0.25, "Threshold", "-0.250"),
        ("edge_texture_mae", 0.05, "Edge_texture: MAE", "0.0500"),
        ("boundary_length", 0.5, "Boundary length", "0.500"),
    ],
)
def test_only_shares_are_percentages(name, value, title, text):
    metric = metric_named(name)
    assert (metric.title, metric.text(value)) == (title, text)


def test_an_unknown_headline_is_a_share():
    assert headline_named("panoptic_quality").text(0.5) == "50.0%"


def test_a_name_means_what_it_does_in_its_task():
    assert "search" in metric_named("map", "reid").meaning
    assert "IoU" in metric_named("map", "detection").meaning


def test_short_tables_leave_out_details_the_guard_and_what_is_never_defined():
    scores = [{"map": 0.2, "map50": None, "recall": None, "map50_error": 0.0, "flagged": 0.1}]
    assert list(main_metrics("map50", scores)) == ["map50", "map"]


def test_metrics_are_grouped_by_target():
    names = ["mean_score", "depth_delta1", "depth_rmse", "edge_occlusion_r2"]
    assert by_target(names) == {"depth": names[1:3], "edge_occlusion": names[3:]}
    assert list(main_metrics("mean_score", [dict.fromkeys(names, 0.5)])) == ["mean_score"]
