"""The result of `fedwild evaluate`, for people."""

from typing import Any

from fedwild.text import percent, table

Score = dict[str, Any]
OF_LABELS = ("ece", "coverage", "set_size", "empty_sets", "needs_review")
"""Trust metrics that say nothing, or nothing new, of a task without a class for each image."""
MOST_METRICS_ACROSS = 7


def score_lines(result: Score) -> list[str]:
    """Return the tables of a result, with a blank line between them."""
    scores = list(result["domains"].items())
    scores += [("(all)", result)] * (len(scores) > 1)
    lines = _metric_lines(scores) if "headline" in result else _label_lines(scores)
    if by_class := result.get("by_class"):
        lines += ["", *_class_lines(by_class)]
    if detectors := result.get("ood"):
        lines += ["", *_detector_lines(detectors, result["detector"])]
    if corrupted := result.get("corruptions"):
        lines += ["", *_corruption_lines(corrupted, result.get("headline", "accuracy"))]
    return lines


def _label_lines(scores: list[tuple[str, Score]]) -> list[str]:
    rows = [_label_row(name, score) for name, score in scores]
    return table(["Domain", "Images", "Accuracy", "ECE", "Coverage", "Set size", "Flagged"], rows)


def _label_row(name: str, score: Score) -> list[str]:
    metrics = score["metrics"]
    size = "n/a" if metrics["set_size"] is None else f"{metrics['set_size']:.2f}"
    shares = [percent(metrics[key]) for key in ("accuracy", "ece", "coverage")]
    return [name, str(score["n"]), *shares, size, percent(metrics["flagged"])]


def _metric_lines(scores: list[tuple[str, Score]]) -> list[str]:
    keys = [key for key in scores[0][1]["metrics"] if key not in (*OF_LABELS, "flagged")]
    cells = [["Domain", "Images", *keys, "Flagged"]]
    for name, score in scores:
        numbers = (_number(score["metrics"][key]) for key in keys)
        cells.append([name, str(score["n"]), *numbers, percent(score["metrics"]["flagged"])])
    if len(keys) > MOST_METRICS_ACROSS:
        cells = [list(column) for column in zip(*cells, strict=True)]
    return table(cells[0], cells[1:])


def _class_lines(by_class: dict[str, Score]) -> list[str]:
    keys = [key for key in next(iter(by_class.values())) if key != "n"]
    rows = [
        [name, row["n"], *(_number(row[key]) for key in keys)] for name, row in by_class.items()
    ]
    return table(["Class", "n", *keys], rows)


def _detector_lines(detectors: dict[str, Score], in_use: str) -> list[str]:
    rows = [
        [name + " (in use)" * (name == in_use), f"{each['auroc']:.3f}", percent(each["fpr95"])]
        for name, each in detectors.items()
    ]
    return table(["Detector", "AUROC", "FPR95"], rows)


def _corruption_lines(corrupted: Score, metric: str) -> list[str]:
    kinds, shown = corrupted["kinds"], percent if metric == "accuracy" else _number
    severities = [f"Severity {each}" for each in next(iter(kinds.values()))["severities"]]
    rows = [
        [name, *map(shown, [*each["severities"].values(), each[metric]])]
        for name, each in kinds.items()
    ]
    title = f"{metric} under corruption"
    if metric == "accuracy":
        title = "Accuracy under corruption (ACC-IN-C)"
    closing = f"{title}: {shown(corrupted[metric])}"
    return [*table(["Corruption", *severities, "Mean"], rows), "", closing]


def _number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"
