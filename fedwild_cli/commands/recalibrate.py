"""`fedwild adapt` and `fedwild recalibrate`

Both write a copy of the run, which `predict`, `evaluate`, `export` and `fedwild.load` take like any
other. The original is not changed. `DATA` is a random sample of the site's images, and its `test`
split is spared if there are other images.

`fedwild adapt` needs at least 10 labels. For classes, findings and numbers, it blends the run's
head with one that is solved from the sample, and keeps the blend only if cross-validation on the
sample shows a clear gain. For boxes, masks, joints and maps, it trains the decoder on three fifths
of the patients, and keeps it only if the others show a clear gain. It then fits the thresholds, and
any prediction sets, operating point or margin, and writes a report.

`fedwild recalibrate` works for every task, and changes only thresholds. It needs at least 19
images, and about 200 are better. A class needs 9 images for a threshold of its own. Labels and
probabilities stay as they were, so where the model is weak, coverage comes back as larger sets.
A classifier also takes images without labels, which change only what is flagged. The copy's summary
drops the figures that were measured with the old thresholds.

The detector's threshold moves too, to flag 5% of the site's images. At a very different site that
lets many more foreign images pass, which `--keep-detector` prevents.
"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedwild.errors import InputError
from fedwild.text import percent, print_warning, printable, table
from fedwild_cli.commands.options import SiteState

if TYPE_CHECKING:
    from fedwild.config.sections import DecisionOptions

Source = Annotated[Path, typer.Argument(help="A finished run's folder. It is not changed.")]
Sample = Annotated[
    str,
    typer.Argument(
        help="A random sample of the site's images, labelled, that the model has not trained on. "
        "A test split is spared if there are other images."
    ),
]
Target = Annotated[Path, typer.Option(help="A new folder for the site's copy of the run.")]
Domain = Annotated[str | None, typer.Option(help="Which, if the data has several.")]
KeepDetector = Annotated[
    bool,
    typer.Option("--keep-detector", help="Leave the threshold for unfamiliar images as it is."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def adapt(
    run: Source,
    data: Sample,
    out: Target,
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="[decision.KEY=VALUE]...", help="Another operating point."),
    ] = None,
    domain: Domain = None,
    keep_detector: KeepDetector = False,
    state: SiteState = None,
    as_json: AsJson = False,
) -> None:
    """Fit a model's head, thresholds and prediction sets to a new site. Nothing is sent."""
    from fedwild.runs.folder import RunFolder
    from fedwild.runs.recalibration import recalibrate_run
    from fedwild_cli.used_images import used_images
    from server_app.report import write_report

    source, target = RunFolder(run), RunFolder(out)
    source.whole_summary()
    decision, used = _decision(source.config().decision, settings or []), used_images(source, state)
    notes = recalibrate_run(
        source,
        target,
        data,
        domain,
        keep_detector,
        print_warning,
        used,
        fits_head=True,
        decision=decision,
    )
    write_report(target, target.results(), print_warning)
    print(json.dumps({"format": 1, **notes}) if as_json else "\n".join(_lines(notes, out)))


def _decision(before: "DecisionOptions", settings: list[str]) -> "DecisionOptions":
    from fedwild.config.validation import validate
    from fedwild.planning.overrides import parse_overrides

    values = parse_overrides(settings)
    for key in (each for each in values if not each.startswith("decision.")):
        raise InputError(
            f"adapt takes only decision.positive and decision.sensitivity. Remove {key}."
        )
    changes = {key.removeprefix("decision."): value for key, value in values.items()}
    return validate(type(before), before.model_dump() | changes, prefix="decision")


def recalibrate(
    run: Source,
    data: Sample,
    out: Target,
    domain: Domain = None,
    keep_detector: KeepDetector = False,
    state: SiteState = None,
    as_json: AsJson = False,
) -> None:
    """Fit a model's thresholds to a new site, from a few of its labelled images."""
    from fedwild.runs.folder import RunFolder
    from fedwild.runs.recalibration import recalibrate_run
    from fedwild_cli.used_images import used_images

    source, target = RunFolder(run), RunFolder(out)
    notes = recalibrate_run(
        source, target, data, domain, keep_detector, print_warning, used_images(source, state)
    )
    print(json.dumps({"format": 1, **notes}) if as_json else "\n".join(_lines(notes, out)))


def _lines(notes: dict[str, Any], out: Path) -> list[str]:
    rows = [
        [
            when.capitalize(),
            percent(notes[when]["coverage"]),
            "n/a" if (size := notes[when]["set_size"]) is None else f"{size:.2f}",
            percent(notes[when]["flagged"]),
            percent(notes[when]["needs_review"]),
        ]
        for when in ("before", "after")
    ]
    header = ["", "Coverage", "Set size", "Flagged", "Needs review"]
    if not (has_sets := notes["after"]["set_size"] is not None):
        header, *rows = ([row[0], row[header.index("Flagged")]] for row in [header, *rows])
    if "margin_recall" in notes["before"] | notes["after"]:
        header.append("Within margin")
        for row, when in zip(rows, ("before", "after"), strict=True):
            row.append(percent(notes[when].get("margin_recall")))
    answers = f"{'labels' if has_sets else 'predictions'} are unchanged, and its thresholds suit"
    if (head := notes.get("head", {})).get("own_weight"):
        answers = f"{_part_of(head)} and its thresholds suit"
    count = head.get("judged_on", notes["n"]) if head.get("own_weight") else notes["n"]
    return [
        *_head_lines(head),
        f"On the {count} images of {printable(notes['domain'])} that set the new thresholds, "
        "which therefore meet their targets by construction:",
        "",
        *table(header, rows),
        "",
        f"The {'adapted' if head else 'recalibrated'} model is in {printable(str(out))}. Its "
        f"{answers} this site alone.",
    ]


def _part_of(head: dict[str, Any]) -> str:
    return "decoder" if "judged_on" in head else "head"


def _head_lines(head: dict[str, Any]) -> list[str]:
    from fedwild.tasks.metric_names import metric_named

    if "before" not in head:
        return []
    part = _part_of(head)
    rows = [
        [name, *map(percent, head[when].values())]
        for name, when in ((f"The run's {part}", "before"), (f"The best fitted {part}", "after"))
    ]
    titles = [metric_named(name).title for name in head["before"]]
    verdict = (
        f"That is a clear gain, so the {part} is now {head['own_weight']:.0%} the site's own."
        if head["own_weight"]
        else f"That is no clear gain, so the run's {part} is kept."
    )
    return [
        f"On {head['judged_on']} of the site's images that neither had trained on:"
        if "judged_on" in head
        else "By cross-validation on the site's images:",
        "",
        *table(["", *titles], rows),
        "",
        verdict,
        "",
    ]
