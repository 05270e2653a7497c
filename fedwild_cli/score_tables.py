"""The result of `fedwild evaluate`, for people."""

from typing import Any

from fedwild.tasks.metric_names import CLINICAL, headline_named, metric_named, task_metrics
from fedwild.text import percent, table

Score = dict[str, Any]
MOST_METRICS_ACROSS = 7
REVIEW = "Needs review"


def score_lines(result: Score, has_labels: bool) -> list[str]:
    """Return the tables of a result, with a blank line between them."""
    scores = list(result["domains"].items())
    scores += [("(all)", result)] * (len(scores) > 1)
    lines = _label_lines(scores) if has_labels else _metric_lines(scores)
    if by_class := result.get("by_class"):
        lines += ["", *_class_lines(by_class)]
    if point := result.get("decision"):
        lines += ["", *_class_lines({" or ".join(point["positive"]): point}, "Positive")]
    if patients := result.get("by_patient"):
        lines += ["", *_group_lines("", {"By patient": patients})]
    for title, groups in result.get("by_column", {}).items():
        lines += ["", *_group_lines(title, groups)]
    if detectors := result.get("ood"):
        lines += ["", *_detector_lines(detectors, result["detector"])]
    if corrupted := result.get("corruptions"):
        lines += ["", *_corruption_lines(corrupted, result["headline"])]
    return lines


def _label_lines(scores: list[tuple[str, Score]]) -> list[str]:
    rows = [_label_row(name, score) for name, score in scores]
    header = ["Domain", "Images", "Accuracy", "Balanced accuracy", REVIEW, "ECE", "Coverage"]
    return table([*header, "Set size", "Flagged"], rows)


def _label_row(name: str, score: Score) -> list[str]:
    metrics = score["metrics"]
    size = "n/a" if metrics["set_size"] is None else f"{metrics['set_size']:.2f}"
    keys = ("accuracy", "balanced_accuracy", "needs_review", "ece", "coverage")
    shares = [percent(metrics[key]) for key in keys]
    return [name, str(score["n"]), *shares, size, percent(metrics["flagged"])]


def _metric_lines(scores: list[tuple[str, Score]]) -> list[str]:
    keys = task_metrics(score["metrics"] for _, score in scores)
    keys += ["coverage"] * any(score["metrics"]["coverage"] is not None for _, score in scores)
    cells = [["Domain", "Images", *_titles(keys), REVIEW, "Flagged"]]
    for name, score in scores:
        metrics = score["metrics"]
        shares = [percent(metrics[key]) for key in ("needs_review", "flagged")]
        cells.append([name, str(score["n"]), *_values(metrics, keys), *shares])
    if len(keys) > MOST_METRICS_ACROSS:
        cells = [list(column) for column in zip(*cells, strict=True)]
    return table(cells[0], cells[1:])


def _class_lines(by_class: dict[str, Score], title: str = "Class") -> list[str]:
    first = next(iter(by_class.values()))
    keys = list(CLINICAL) if "intervals" in first else [key for key in first if key != "n"]
    rows = [[name, row["n"], *_values(row, keys)] for name, row in by_class.items()]
    return table([title, "n", *_titles(keys)], rows)


def _group_lines(title: str, groups: dict[str, Score]) -> list[str]:
    keys = task_metrics(each["metrics"] for each in groups.values())
    rows = [[name, each["n"], *_values(each["metrics"], keys)] for name, each in groups.items()]
    rates = ["sensitivity", "specificity"] * all("decision" in each for each in groups.values())
    for row, group in zip(rows, groups.values(), strict=True):
        row += _values(group.get("decision", {}), rates)
    return table(
        [title, "n", *_titles(keys), *(f"{each} at the threshold" for each in _titles(rates))], rows
    )


def _detector_lines(detectors: dict[str, Score], in_use: str) -> list[str]:
    rows = [
        [name + " (in use)" * (name == in_use), f"{each['auroc']:.3f}", percent(each["fpr95"])]
        for name, each in detectors.items()
    ]
    return table(["Detector", "AUROC", "FPR95"], rows)


def _corruption_lines(corrupted: Score, headline: str) -> list[str]:
    kinds = corrupted["kinds"]
    severities = [f"Severity {each}" for each in next(iter(kinds.values()))["severities"]]
    rows = [
        [name, *map(percent, [*each["severities"].values(), each[headline], each["needs_review"]])]
        for name, each in kinds.items()
    ]
    title = f"{headline_named(headline).title} under corruption"
    closing = f"{title}: {percent(corrupted[headline])}"
    if (review := corrupted["needs_review"]) is not None:
        closing += f", and {percent(review)} need review"
    return [*table(["Corruption", *severities, "Mean", REVIEW], rows), "", closing]


def _titles(keys: list[str]) -> list[str]:
    return [metric_named(key).title for key in keys]


def _values(metrics: Score, keys: list[str]) -> list[str]:
    """Return each value, with its 95% interval if it has one."""
    intervals = metrics.get("intervals", {})
    ends = {key: f" ({100 * low:.0f}-{100 * high:.0f})" for key, (low, high) in intervals.items()}
    return [metric_named(key).text(metrics[key]) + ends.get(key, "") for key in keys]
