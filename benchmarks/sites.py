"""Balanced accuracy at an unseen site on real images, leaving each domain out in turn.

    python benchmarks/sites.py DATA [OVERRIDE ...] [--sets NAME ...] [--columns NAME ...]

The default has no settings but the data. Beside it run two federated baselines, and a logistic
regression on the default's frozen features, pooled in one place. Finished runs are not repeated.
"""

import argparse
from itertools import groupby
from pathlib import Path
from random import Random
from statistics import mean
from zipfile import ZipFile

import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score

from client_app.encoding import feature_cache
from fedwild.data.cache import cache_root
from fedwild.data.sites import simulate
from fedwild.model_spec import ModelSpec
from fedwild.runs.folder import RunFolder
from fedwild.tasks.classes.reader import LABELLED_IMAGES
from fedwild.text import percent, table
from fedwild_cli.launch.simulation import run_in_process
from server_app.launching import config_for
from server_app.reporting import Reporter

SETS = ("digits", "pacs", "office_caltech10", "clothing", "skin_ham", "breast_us", "wbc_classify")
CAPS = {"digits": 1000, "pacs": 400, "office_caltech10": 200}
"""Images of a domain, or of each of its given splits, drawn at random."""
COLUMNS = {
    "default": [],
    "scratch": ["recipe=scratch"],
    # Six passes at this size take a CPU a little longer than the default's one.
    "resnet18": [
        "recipe=fedavg",
        "without=[mahalanobis,calibration]",
        "data.sites_per_domain=1",
        "data.image_size=96",
        "model=pretrained",
        "model.encoder=timm/resnet18.a1_in1k",
        "model.frozen=false",
        "model.neck=null",
        "rounds=6",
        "train.epochs=1",
        "train.optimizer=adamw",
        "train.lr=0.001",
        "train.encoder_lr_share=1",
    ],
}
TRUST = ["Estimated", "In its interval", "Coverage", "Set size", "Seen accuracy", "Membership"]


def capped(source: Path, most: int, copy: Path) -> Path:
    """Return a copy of a zip, with a sample of each folder that holds class folders."""
    if not copy.exists():
        copy.parent.mkdir(parents=True, exist_ok=True)
        with ZipFile(source) as whole, ZipFile(copy, "w") as part:
            images = sorted(name for name in whole.namelist() if name.endswith((".jpg", ".png")))
            for _, own in groupby(images, key=lambda name: name.split("/")[:-2]):
                names = list(own)
                for name in Random(0).sample(names, min(most, len(names))):
                    part.writestr(name, whole.read(name))
    return copy


def pooled_probe(folder: RunFolder) -> float:
    """Return the unseen domain's score under a probe of the features that the plan began with."""
    plan, classes = folder.plan(), folder.results()["classes"]
    config, cpu = folder.config_from(plan["first"] or plan["config"]), torch.device("cpu")
    spec = ModelSpec.of(config, len(classes), cache_root())
    cache = feature_cache(config.model.frozen_encoder, spec, cache_root(), cpu)
    *seen, unseen = simulate(config.data, config.data_seed, LABELLED_IMAGES).sites
    splits = ("train", "val", "calibration")
    fitted = [site.examples(split, classes) for site in seen for split in splits]
    probe = LogisticRegression(C=0.01, class_weight="balanced", max_iter=1000)
    labels = [label for each in fitted for label in each.labels]
    probe.fit(torch.cat([cache.features_of(each) for each in fitted]), labels)
    test = unseen.examples("test", classes)
    return balanced_accuracy_score(test.labels, probe.predict(cache.features_of(test)))


def finished(out: Path, overrides: list[str]) -> RunFolder:
    folder, config = RunFolder(out), config_for(overrides)
    resume = folder.summary_file.exists()
    if not resume or folder.summary()["status"] != "completed":
        run_in_process(config, folder, Reporter(lambda event: None), resume=resume)
    return folder


def unseen_score(folder: RunFolder) -> float:
    return folder.results()["all_unseen"]["metrics"]["balanced_accuracy"]


def trust_cells(folders: list[RunFolder]) -> list[str]:
    summaries = [folder.results() for folder in folders]
    unseen = [each["all_unseen"]["metrics"] for each in summaries]
    pairs = [(e, unseen_score(f)) for f in folders if (e := f.results()["new_site"])]
    within = sum(each["low"] <= score <= each["high"] for each, score in pairs)
    return [
        percent(mean(each["estimate"] for each, _ in pairs) if pairs else None),
        f"{within} of {len(pairs)}",
        percent(mean(each["coverage"] for each in unseen)),
        f"{mean(each['set_size'] for each in unseen):.1f}",
        percent(mean(each["all_seen"]["metrics"]["accuracy"] for each in summaries)),
        f"{mean(each['privacy']['membership_auroc']['ood_score'] for each in summaries):.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("overrides", nargs="*", help="added to every run")
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--columns", nargs="+", default=list(COLUMNS), choices=list(COLUMNS))
    parser.add_argument("--folds", type=int, help="leave out only the first so many domains")
    parser.add_argument("--out", type=Path, default=Path("runs/sites"))
    args, rows = parser.parse_args(), []
    for name in args.sets:
        path = (args.data / f"{name}.zip").absolute()
        if name in CAPS:
            path = capped(path, CAPS[name], args.out.absolute() / path.name)
        domains, cells = LABELLED_IMAGES.list(path, cache_root()).domains, {"Set": name}
        for column in args.columns:
            own = [*COLUMNS[column], f"data.path={path}", *args.overrides]
            folders = [
                finished(args.out / name / column / each, [*own, f"data.holdout={each}"])
                for each in list(domains)[: args.folds]
            ]
            cells["Guessing"] = percent(1 / len(folders[0].results()["classes"]))
            cells[column] = percent(mean(map(unseen_score, folders)))
            if column == "default":
                cells["Pooled probe"] = percent(mean(map(pooled_probe, folders)))
                cells |= zip(TRUST, trust_cells(folders), strict=True)
        rows.append(list(cells.values()))
        print(*table(list(cells), rows), sep="\n", flush=True)


if __name__ == "__main__":
    main()
