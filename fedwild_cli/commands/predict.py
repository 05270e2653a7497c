"""`fedwild predict`"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from fedwild.errors import InputError
from fedwild.machine import reuse_freed_memory
from fedwild.preloading import preload
from fedwild_cli.commands.options import Adapt


class Format(StrEnum):
    """How predictions are written."""

    TABLE = "table"
    CSV = "csv"
    JSONL = "jsonl"


def predict(
    run: Annotated[Path, typer.Argument(help="A finished run's folder.")],
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Images, volumes or point clouds; folders or zips."),
    ],
    output: Annotated[Format, typer.Option("--format", help="The output's form.")] = Format.TABLE,
    out: Annotated[
        Path | None,
        typer.Option(help="A new or empty folder for drawn pictures, masks and maps."),
    ] = None,
    explain: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A new or empty folder for a heatmap of each answer."),
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(
            help="Detection: the confidence from which a box is given. Default: the run's."
        ),
    ] = None,
    adapt: Adapt = None,
) -> None:
    """Apply a run's model to images, and say which of them need review."""
    from fedwild.runs.folder import RunFolder

    RunFolder(run).summary()  # A wrong path is answered before PyTorch loads.
    preload("fedwild_cli.predicting")
    from fedwild.data.scoring import find_inputs
    from fedwild.runs.predictor import Predictor
    from fedwild.runs.trained_model import TrainedModel
    from fedwild_cli.predicting import PRINTERS, Job, ResultFolder, predict_volumes, require_none

    reuse_freed_memory()
    folder = ResultFolder(out) if out else None
    heatmaps = ResultFolder(explain, "--explain") if explain else None
    if folder and heatmaps and folder.path == heatmaps.path:
        raise InputError("--out and --explain name the same folder. Give each its own.")
    predictor = Predictor(TrainedModel.load(RunFolder(run)), adapt)
    describers = predictor.describers(threshold)
    if heatmaps:
        predictor.require_heatmaps()
    if predictor.task.input.is_volume:
        unreadable: list[str] = []
        PRINTERS[output](predict_volumes(predictor, paths, folder, unreadable), describers)
        require_none(unreadable)
        return
    inputs = find_inputs(paths, predictor.reader)
    if heatmaps:
        heatmaps.begin(())
    if folder:
        folder.begin(predictor.classes)
    job = Job(predictor, describers, folder, heatmaps)
    PRINTERS[output](job.predictions(inputs), describers)
    job.require_all_read()
