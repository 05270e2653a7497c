"""Balanced accuracy at an unseen site on real images, leaving each domain out in turn.

    python benchmarks/sites.py DATA [OVERRIDE ...] [--sets NAME ...]

Each fold runs `recipe=closed_form` unless an override names another. Beside it stands a logistic
regression on the same features, pooled in one place.
"""

import argparse
import json
from itertools import groupby
from pathlib import Path
from random import Random
from statistics import mean
from zipfile import ZipFile

import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score

from client_app.context import feature_cache
from fedwild.data.cache import cache_root
from fedwild.data.sites import simulate
from fedwild.planning.compose import compose_config
from fedwild.runs.folder import RunFolder
from fedwild.runs.trained_model import TrainedModel
from fedwild.tasks.classes.reader import LABELLED_IMAGES
from fedwild.text import percent, table
from fedwild_cli.launch.simulation import run_in_process
from server_app.reporting import Reporter

SETS = ("skin_ham", "breast_us", "wbc_classify", "clothing", "office_caltech10", "pacs")
CAPS = {"pacs": 400, "office_caltech10": 200}
"""Images of a domain, drawn at random, to keep the encoding short."""
HEADER = ["Set", "Guessing", "Unseen", "Pooled probe", "Estimated", "In its interval", "Coverage"]
HEADER += ["Set size", "Seen accuracy", "Membership: ood_score", "loss"]


def capped(source: Path, most: int, copy: Path) -> Path:
    """Return a copy of a zip of `<domain>/<class>/<image>`, with a sample of each domain."""
    if not copy.exists():
        copy.parent.mkdir(parents=True, exist_ok=True)
        with ZipFile(source) as whole, ZipFile(copy, "w") as part:
            images = sorted(name for name in whole.namelist() if name.endswith(".jpg"))
            for _, own in groupby(images, key=lambda name: name.split("/")[-3]):
                names = list(own)
                for name in Random(0).sample(names, min(most, len(names))):
                    part.writestr(name, whole.read(name))
    return copy


def pooled_probe(folder: RunFolder) -> float:
    """Return the unseen domain's score under a probe of all that the run was fitted to."""
    trained = TrainedModel.load(folder)
    config, cpu = folder.config(), torch.device("cpu")
    cache = feature_cache(config.model.frozen_encoder, trained.model_spec, cache_root(), cpu)
    *seen, unseen = simulate(config.data, config.data_seed, LABELLED_IMAGES).sites
    splits = ("train", "val", "calibration")
    fitted = [site.examples(split, trained.classes) for site in seen for split in splits]
    probe = LogisticRegression(C=0.01, class_weight="balanced", max_iter=1000)
    labels = [label for each in fitted for label in each.labels]
    probe.fit(torch.cat([cache.features_of(each) for each in fitted]), labels)
    test = unseen.examples("test", trained.classes)
    return balanced_accuracy_score(test.labels, probe.predict(cache.features_of(test)))


def fold(out: Path, overrides: list[str]) -> list[float]:
    folder = RunFolder(out)
    if not folder.summary_file.exists():
        run_in_process(compose_config(overrides), folder, Reporter(lambda event: None))
    summary = json.loads(folder.summary_file.read_text())
    unseen, expected = summary["all_unseen"]["metrics"], summary["new_site"]
    score, members = unseen["balanced_accuracy"], summary["privacy"]["membership_auroc"]
    return [
        1 / len(summary["classes"]),
        score,
        pooled_probe(folder) if folder.config().model.is_frozen else torch.nan,
        expected["estimate"] if expected else torch.nan,
        expected["low"] <= score <= expected["high"] if expected else torch.nan,
        unseen["coverage"],
        unseen["set_size"],
        summary["all_seen"]["metrics"]["accuracy"],
        members["ood_score"],
        members["loss"],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("overrides", nargs="*", help="added to every run")
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--out", type=Path, default=Path("runs/sites"))
    args, rows = parser.parse_args(), []
    for name in args.sets:
        path = (args.data / f"{name}.zip").absolute()
        if name in CAPS:
            path = capped(path, CAPS[name], args.out.absolute() / path.name)
        common = ["recipe=closed_form", f"data.path={path}", *args.overrides]
        folds = [
            fold(args.out / name / domain, [*common, f"data.holdout={domain}"])
            for domain in LABELLED_IMAGES.list(path, cache_root()).domains
        ]
        *shares, size, seen, by_score, by_loss = map(mean, zip(*folds, strict=True))
        cells = [*map(percent, shares), f"{size:.1f}", percent(seen)]
        rows.append([name, *cells, f"{by_score:.2f}", f"{by_loss:.2f}"])
        print(*table(HEADER, rows), sep="\n", flush=True)


if __name__ == "__main__":
    main()
