"""`fedwild export`"""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from fedwild.errors import InputError, missing_extra


def export(
    run: Annotated[Path, typer.Argument(help="A finished run's folder.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder to write to.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[OVERRIDE]...", help="With --level: settings of its training, as in rounds=5."
        ),
    ] = None,
    level: Annotated[
        int | None,
        typer.Option(
            help="The device level, from 1 (the full model) to 5 (a fifth of it). The run's "
            "simulated sites train and calibrate a narrower one first. Default: the run's own."
        ),
    ] = None,
) -> None:
    """Write a run's model as ONNX, with its detector, its thresholds and a model card."""
    from fedwild.runs.folder import RunFolder
    from fedwild_cli.exporting.bundle import ExportFolder
    from server_app.report.record import Record

    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise missing_extra("fedwild export", "export")
    folder, target = RunFolder(run), ExportFolder(out)
    record = None if folder.summary().get("model_only") else Record.load(folder)
    target.require_free()

    from fedwild.runs.trained_model import TrainedModel

    trained = TrainedModel.load(folder)
    if level is not None and level != trained.config.model.level:
        from fedwild_cli.exporting.level import train_level

        folder.whole_summary()
        train_level(folder, level, overrides or [], target.level_run)
        folder = target.level_run
        record, trained = Record.load(folder), TrainedModel.load(folder)
    elif overrides:
        raise InputError(
            f"'{overrides[0]}' would only apply to training a narrower level. Add --level, or "
            "leave it out."
        )

    from fedwild_cli.exporting.bundle import write_export
    from fedwild_cli.exporting.volumes import write_volume_export

    print("Writing the model as ONNX, and checking it. That takes about a minute.", file=sys.stderr)
    write = write_volume_export if trained.config.input_spec.is_volume else write_export
    about = write(trained, folder, record, target)
    print(
        f"Exported level {about['level']} to {target.path}: {about['parameters']:,} trained "
        f"parameters, {target.model_file.stat().st_size / 1e6:.1f} MB, within "
        f"{max(about['agreement'].values()):.0e} of PyTorch. Read {target.card_file.name} first."
    )
