"""`fedwild evaluate`

It reads any layout that the task trains on. Classes are matched to the run's by name, and
annotations of other classes are left out with a warning. The figures over all domains come from the
summed counts, and are not a mean of the domains' own. Faces and people are compared within their
own domain only.

`--json` has `format`, `headline` (the name of the leading metric), and these keys for each domain
and for all together. A run's `summary.json` has the same for each domain and site.

- `metrics` has the task's metrics, and the shares `flagged` and `needs_review`. A classifier adds
  `ece`, over 15 bins of confidence, and its sets' `coverage`, `set_size` and `empty_sets`.
- `by_class` has each class's figures, where `n` counts images, objects, joints or pixels.
  `sensitivity` is over `n` images, `specificity` over `negatives`, and `coverage` over the `sets`
  that the class's images were given. A figure without cases is `null`.
- `confusion` has a row for each true class, up to 50 classes.
- `reliability` has `n`, `confidence` and `accuracy` in each bin.
- `ood_histogram` has counts between the `guard.ood_edges` of the run's summary, with an open bin at
  each end.

`--ood` adds each detector's AUROC and FPR95, with all of the labelled data as the familiar images.
It works for every task, if the run fitted a detector.

`--corruptions` adds the headline metric and the share that needs review under 12 corruptions at
five severities, which takes 60 more passes over the data. They are seeded, and applied at the
model's image size. They follow the idea of CIFAR-10-C but are not its images, so the figures are
not interchangeable. Boxes, joints, masks and maps go without `zoom_blur` and `elastic`, which move
pixels. It is refused for point clouds, and for `keypoints2d`, `edge_texture` and `autoencoder`,
whose targets are made of colours.
"""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from fedwild.errors import InputError
from fedwild.text import print_warning
from fedwild_cli.commands.options import Adapt, SiteState, listed


def evaluate(
    run: Annotated[Path, typer.Argument(help="A finished run's folder.")],
    data: Annotated[
        str, typer.Argument(help="Labelled data: its test split if it has one, else all.")
    ],
    ood: Annotated[
        Path | None, typer.Option(help="A folder or zip of inputs that should be flagged.")
    ] = None,
    corruptions: Annotated[
        bool, typer.Option("--corruptions", help="Also score corrupted copies (ACC-IN-C).")
    ] = False,
    only_corruption: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Only these corruptions, such as brightness."),
    ] = None,
    severity: Annotated[
        list[str] | None, typer.Option(metavar="N,M", help="Only these severities, from 1 to 5.")
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Also by these columns. Default: the run's report.by."),
    ] = None,
    adapt: Adapt = None,
    state: SiteState = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Score a finished run on labelled data, less the images that it is known to have used."""
    from fedwild.runs.folder import RunFolder

    RunFolder(run).summary()  # A wrong path is answered before PyTorch loads.
    from fedwild.runs.assessment import CorruptionSuite, assess
    from fedwild.runs.predictor import Predictor
    from fedwild.runs.scored_data import about_used_images, scored_examples
    from fedwild.runs.trained_model import TrainedModel
    from fedwild_cli.score_tables import score_lines
    from fedwild_cli.used_images import used_images

    kinds, severities = listed(only_corruption), _severities(listed(severity))
    folder, suite = RunFolder(run), None
    predictor = Predictor(trained := TrainedModel.load(folder), adapt)
    if ood is not None:
        predictor.require_detector("--ood")
    if corruptions or only_corruption or severity:
        suite = CorruptionSuite.of(predictor, kinds, severities, print_warning)
    domains, seen = scored_examples(predictor, data, used_images(folder, state), print_warning)
    for warning in about_used_images(seen):
        print_warning(warning)
    columns = listed(by) or trained.config.report.by
    result = assess(predictor, domains, ood, print_warning, columns) | {"already_seen": seen}
    for title in (each for each in listed(by) if each not in result.get("by_column", ())):
        raise InputError(f"--by: the data's table has no filled column '{title}'. Check its name.")
    if "decision" in result:
        result["decision"]["positive"] = trained.config.decision.positive
    if suite:
        result["corruptions"] = suite.score(predictor, list(domains.values()))
    if "adapted_by" in result:
        print(f"Adapted to each domain's images by {result['adapted_by']}.", file=sys.stderr)
    print(json.dumps(result) if as_json else "\n".join(score_lines(result, predictor.gives_labels)))


def _severities(given: list[str]) -> list[int]:
    from fedwild.trust.corruptions import SEVERITIES

    for each in given:
        if each not in map(str, SEVERITIES):
            raise InputError(f"--severity {each} is no severity. Give whole numbers from 1 to 5.")
    return [int(each) for each in given]
