"""Prints predictions of any task: as a table, as CSV, or as lines of JSON."""

import csv
import json
import sys
from collections.abc import Iterable, Sequence
from itertools import product

from fedwild.runs.describers import Describer
from fedwild.runs.predictions import Prediction
from fedwild.text import as_cell, table

FLAGS = ("ood_score", "is_ood", "needs_review", "shift")


def print_jsonl(predictions: Iterable[Prediction], describers: Sequence[Describer]) -> None:
    """Print a line for each image."""
    for prediction in predictions:
        print(json.dumps(prediction))


def print_csv(predictions: Iterable[Prediction], describers: Sequence[Describer]) -> None:
    """Print a row for each box or joint, and at least one for each image."""
    first = (column for each in describers for column in each.columns())
    last = (column for each in describers for column in each.last_columns)
    columns = ["path", *first, *FLAGS, *last]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(as_cell, columns))
    for prediction in predictions:
        shared = {key: prediction[key] for key in ("path", *FLAGS)}
        for parts in product(*(each.rows(prediction) or [{}] for each in describers)):
            row = shared | {column: value for part in parts for column, value in part.items()}
            writer.writerow(_cell(row.get(column)) for column in columns)


def print_table(predictions: Iterable[Prediction], describers: Sequence[Describer]) -> None:
    """Print a row for each image."""
    rows = [
        {"Image": prediction["path"]}
        | {title: cell for each in describers for title, cell in each.cells(prediction).items()}
        | {"Needs review": _review(prediction, describers)}
        for prediction in predictions
    ]
    if rows:
        print("\n".join(table(list(rows[0]), [list(row.values()) for row in rows])))


PRINTERS = {"table": print_table, "csv": print_csv, "jsonl": print_jsonl}


def _cell(value: str | float | None) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return as_cell(value)
    return "" if value is None else f"{value:.4f}"


def _review(prediction: Prediction, describers: Sequence[Describer]) -> str:
    if prediction["needs_review"] is None:
        return "not calibrated"
    if prediction["is_ood"]:
        return "yes: unlike the training images"
    if not prediction["needs_review"]:
        return "no"
    return "yes: " + "; ".join(filter(None, (each.doubt(prediction) for each in describers)))
