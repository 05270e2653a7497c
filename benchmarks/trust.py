"""Detection, false alarms, coverage and calibration, on digits, CIFAR-10 and real sites.

    python benchmarks/trust.py DATA [--digits RUN] [--cifar RUN] [--only PART ...]

A run that is not given is trained into --out, and kept. Exits with 1 if a requirement is missed.
"""

import argparse
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from random import Random
from zipfile import ZipFile

import numpy as np
import torch
from harness import digits_protocol, train
from torch import Tensor

from client_app.encoding import feature_cache
from fedwild.data.cache import cache_root
from fedwild.data.contract import Examples, Split
from fedwild.data.scoring import read_images, scoring_sets
from fedwild.data.sites import simulate
from fedwild.methods.calibration import CalibrationOptions
from fedwild.runs.assessment import Labelled, pool, read_foreign, separation
from fedwild.runs.folder import RunFolder
from fedwild.runs.predictor import Predictor
from fedwild.runs.trained_model import TrainedModel
from fedwild.tasks.classes.reader import LABELLED_IMAGES
from fedwild.text import percent, table
from fedwild.trust.calibration import (
    calibration_counts,
    grid_losses,
    temperature_channels,
    threshold_channels,
)
from fedwild.trust.corruptions import Corrupted
from fedwild.trust.guard import Guard
from fedwild.trust.metrics import auroc
from fedwild.trust.readings import Probe, Reading, joined
from fedwild.trust.scoring import trust_counts, trust_metrics

RESAMPLINGS = 200
LOCAL_LABELS = 200
PARTS = ("digits", "membership", "cifar", "dropout", "foogd", "hospitals")
NEW_SITES = {
    "skin_ham": ("rosendahl", "vidir_modern", "vidir_molemax", "vienna_dias"),
    "breast_us": ("busi",),
    "wbc_classify": ("cellavision",),
}
LEAST_AUROC = {"SVHN": 0.93, "CIFAR-100": 0.88}
OTHER_KINDS = ("breast_us", "nih_cxr", "clothing")
Checks = dict[str, bool]


class Subject:
    """A finished run, with the sites that it was simulated on."""

    def __init__(self, run: Path, data: Path) -> None:
        self.trained = TrainedModel.load(RunFolder(run))
        self.predictor = Predictor(self.trained)
        self.guard, config = self.predictor.guard, self.trained.config
        options = config.data.model_copy(update={"path": str(data)})
        self.sites = simulate(options, config.data_seed, LABELLED_IMAGES).sites
        self.tests, self.unseen = self.read("test"), self.read("test", held_out=True)
        self.seen = pool(self.tests)

    def read(self, split: Split, *, held_out: bool = False) -> list[Labelled]:
        """Return each training site's reading of a split, or each held-out site's."""
        return [
            self.predictor.read_labelled(site.examples(split, self.trained.classes))
            for site in self.sites
            if site.held_out == held_out
        ]


class Frozen:
    """A finished `recipe=closed_form` run. It reads through the sites' cache of features."""

    def __init__(self, run: Path, overrides: Sequence[str]) -> None:
        self.summary = train(run, ["recipe=closed_form", *overrides])
        self.trained = trained = TrainedModel.load(folder := RunFolder(run))
        self.config, model, cpu = folder.config(), trained.guarded(), torch.device("cpu")
        self.guard, self._probe = model.guard, Probe(model.probe.network)
        encoder = self.config.model.frozen_encoder
        self._cache = feature_cache(encoder, trained.model_spec, cache_root(), cpu)
        self.sites = simulate(self.config.data, self.config.data_seed, LABELLED_IMAGES).sites

    def examples(self, split: Split, *, held_out: bool = False) -> list[Examples]:
        sites = [site for site in self.sites if site.held_out == held_out]
        return [site.examples(split, self.trained.classes) for site in sites]

    def read(self, examples: Iterable[Examples]) -> Reading:
        return self._probe.read(torch.cat([self._cache.features_of(each) for each in examples]))

    def read_files(self, path: Path) -> Reading:
        found = read_images([path], self.config.data, LABELLED_IMAGES)
        return self.read([Unlabelled(pixels for _, pixels in found)])


class Unlabelled(list):
    def pixels(self, rows: np.ndarray) -> np.ndarray:
        return np.stack([self[row] for row in rows])


def sampled(source: Path, counts: dict[str, int], copy: Path) -> Path:
    """Return a copy of a zip, with so many of the images whose path holds each text."""
    if not copy.exists():
        copy.parent.mkdir(parents=True, exist_ok=True)
        with ZipFile(source) as whole, ZipFile(copy, "w") as part:
            images = sorted(name for name in whole.namelist() if name.endswith((".jpg", ".png")))
            for text, count in counts.items():
                for name in Random(0).sample([each for each in images if text in each], count):
                    part.writestr(name, whole.read(name))
    return copy


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n", *table(header, list(rows)), sep="\n", flush=True)


def rows_of(labelled: Labelled, rows: Tensor) -> Labelled:
    return Reading(*(each[rows] for each in labelled[0])), labelled[1][rows]


def metrics_of(guard: Guard, labelled: Labelled) -> dict[str, float]:
    verdict, labels = guard(labelled[0]), labelled[1]
    truth = verdict.probabilities.gather(1, labels[:, None])
    return trust_metrics(trust_counts(guard, verdict, labels)) | {
        "accuracy": float((verdict.probabilities.argmax(dim=1) == labels).float().mean()),
        "nll": float(-truth.clamp_min(1e-30).log().mean()),
    }


def detection(guard: Guard, title: str, cases: dict[str, tuple[Reading, Reading]]) -> dict:
    """Show each detector on each pair of familiar and foreign images, and return the figures."""
    results = {name: separation(guard, *pair) for name, pair in cases.items()}
    rows = [
        [name, *(f"{r[name]['auroc']:.3f} / {r[name]['fpr95']:.3f}" for r in results.values())]
        for name in next(iter(results.values()))
    ]
    show(f"{title}: AUROC / FPR95. In use: {guard.detector}", ["Detector", *results], rows)
    return results


def flags(guard: Guard, readings: dict[str, Reading]) -> None:
    rows = []
    for name, verdict in zip(readings, map(guard, readings.values()), strict=True):
        flagged, restyled = int(verdict.is_ood.sum()), int(verdict.is_covariate.sum())
        semantic = 1 - restyled / flagged if flagged else None
        rows.append([name, percent(flagged / len(verdict.is_ood)), percent(semantic)])
    show("At the run's threshold", ["Images", "Flagged", "Of those, called semantic"], rows)


def resampled(guard: Guard, sites: Sequence[Labelled], sizes: Sequence[int]) -> Tensor:
    """Return coverage and set size on the other images, each time that `sizes` are drawn anew."""
    generator, results = torch.Generator().manual_seed(0), []
    everything = pool(sites)
    scores, labels = guard.nonconformity(everything[0]), everything[1]
    starts = torch.tensor([0, *(len(each[1]) for each in sites)]).cumsum(dim=0)
    for _ in range(RESAMPLINGS):
        drawn = torch.cat(
            [
                start + torch.randperm(len(site[1]), generator=generator)[:size]
                for site, size, start in zip(sites, sizes, starts[:-1], strict=True)
            ]
        )
        counts = calibration_counts(guard, *rows_of(everything, drawn))
        limit = threshold_channels(counts, CalibrationOptions(), print)["thresholds"]["conformal"]
        others = torch.ones(len(labels), dtype=torch.bool).index_fill(0, drawn, False)
        sets = (scores[others] <= limit).float()
        results.append([sets.gather(1, labels[others, None]).mean(), sets.sum(dim=1).mean()])
    return torch.tensor(results)


def coverage(subject: Subject, domains: dict[str, Labelled]) -> Checks:
    guard, calibration = subject.guard, subject.read("calibration")
    both = [pool(pair) for pair in zip(calibration, subject.tests, strict=True)]
    seen = resampled(guard, both, [len(labels) for _, labels in calibration])
    local = resampled(guard, subject.unseen, [LOCAL_LABELS])
    rows = [
        [name, "the run's", f"{metrics['coverage']:.3f}", f"{metrics['set_size']:.2f}"]
        for name, each in domains.items()
        for metrics in [metrics_of(guard, each)]
    ]
    for name, source, draws in [
        ("seen", f"{RESAMPLINGS} resamplings", seen),
        ("unseen", f"{RESAMPLINGS} draws of {LOCAL_LABELS} local labels", local),
    ]:
        (mean, size), deviation = draws.mean(dim=0), draws[:, 0].std()
        rows.append([name, source, f"{mean:.4f} (sd {deviation:.3f})", f"{size:.2f}"])
    show("90% prediction sets", ["Images", "Threshold", "Coverage", "Set size"], rows)
    # The expected coverage is 181/201, so the mean of the draws falls on either side of 0.9.
    error = 2 * float(local[:, 0].std()) / RESAMPLINGS**0.5
    return {
        "seen coverage is 0.90 to 0.96": 0.9 <= float(seen[:, 0].mean()) <= 0.96,
        "local labels restore 0.90, within two standard errors": float(local[:, 0].mean())
        >= 0.9 - error,
    }


def calibration_rows(name: str, subject: Subject) -> list[list[str]]:
    """Return the quality of the probabilities, without and with a temperature."""
    reading, labels = pool(subject.read("val"))
    rows = []
    for guard in (
        Guard({}),
        Guard(temperature_channels(grid_losses(reading.draws, labels), print)),
    ):
        cells = [name, f"{guard.temperature:.2f}"]
        for metrics in (metrics_of(guard, each) for each in (subject.seen, *subject.unseen)):
            cells.append(" / ".join(f"{metrics[key]:.3f}" for key in ("accuracy", "ece", "nll")))
        rows.append(cells)
    return rows


def show_calibration(subjects: dict[str, Subject]) -> None:
    rows = [row for name, each in subjects.items() for row in calibration_rows(name, each)]
    header = ["Model", "Temperature", "Seen", "Unseen"][: len(rows[0])]
    show("Accuracy / ECE / negative log-likelihood", header, rows)


def on_digits(run: Path, data: Path) -> Checks:
    subject = Subject(run, data / "digits.zip")
    guard, predictor, (unseen,) = subject.guard, subject.predictor, subject.unseen
    foreign = {
        each.name: predictor.read_labelled(each.examples("test", each.classes))[0]
        for each in scoring_sets(data / "ood.zip", subject.trained.config.data, LABELLED_IMAGES)
    }
    seen, strange = subject.seen[0], joined(foreign.values())
    cases = {name: (seen, each) for name, each in foreign.items()} | {"both": (seen, strange)}
    cases["both; the unseen domain familiar too"] = joined([seen, unseen[0]]), strange
    found = detection(guard, "Digits", cases)["both"][guard.detector]["auroc"]

    training = [site for site in subject.sites if not site.held_out]
    domains = {"seen": subject.seen, "unseen": unseen} | {
        domain: pool(t for s, t in zip(training, subject.tests, strict=True) if s.domain == domain)
        for domain in sorted({site.domain for site in training})
    }
    corrupted = {
        f"seen, {kind} 5": joined(
            predictor.read_labelled(Corrupted(s.examples("test", predictor.classes), kind, 5))[0]
            for s in training[::2]
        )
        for kind in ("gaussian_noise", "defocus_blur")
    }
    flags(guard, {name: each[0] for name, each in domains.items()} | corrupted | foreign)
    show_calibration({"digits": subject})
    return coverage(subject, domains) | {
        "digits: AUROC is at least 0.95": found >= 0.95,
        "3% to 7% of seen domains' test images are flagged": (
            0.03 <= metrics_of(guard, subject.seen)["flagged"] <= 0.07
        ),
    }


def on_membership(out: Path, data: Path) -> Checks:
    """Set each run's own figures beside those from every image's score."""
    rows, checks = [], {}
    for images in (300, 2000):
        shape = ["data.sites_per_domain=1", f"data.max_per_site={round(images / 3)}"]
        summary = train(run := out / f"digits-{images}", [*digits_protocol(data), *shape])
        subject, stated = Subject(run, data / "digits.zip"), summary["privacy"]["membership_auroc"]
        fresh = pool([*subject.read("val"), *subject.read("calibration")])[0]
        members = separation(subject.guard, pool(subject.read("train"))[0], fresh)
        foreign = read_foreign(subject.predictor, data / "ood.zip", print)
        found = separation(subject.guard, subject.seen[0], foreign)[subject.guard.detector]
        figures = [stated["ood_score"], stated["loss"]]
        figures += [members[name]["auroc"] for name in (subject.guard.detector, "score_norm")]
        rows.append([images, *(f"{each:.3f}" for each in (*figures, found["auroc"]))])
        checks[f"membership AUROC is at most 0.62 at {images} images"] = max(figures[::2]) <= 0.62
    header = ["Images", "ood_score", "loss", "ood_score, pooled", "score_norm, pooled", "OOD"]
    show("Membership AUROC, and the detector's own", header, rows)
    return checks


def on_cifar(run: Path, data: Path) -> Checks:
    subject = Subject(run, data / "cifar10.zip")
    domains = scoring_sets(data / "digits.zip", subject.trained.config.data, LABELLED_IMAGES)
    [svhn] = [each.examples("test", each.classes) for each in domains if each.name == "svhn"]
    cases = {"SVHN": (subject.seen[0], subject.predictor.read_labelled(svhn)[0])}
    found = detection(subject.guard, "CIFAR-10", cases)["SVHN"]
    flags(subject.guard, dict(zip(("CIFAR-10", "SVHN"), cases["SVHN"], strict=True)))
    show_calibration({"cifar10": subject})
    beats = found[subject.guard.detector]["auroc"] > found["msp"]["auroc"]
    return {"CIFAR-10: the detector beats maximum softmax": beats}


def on_foogd(out: Path, data: Path) -> Checks:
    """FOOGD's CIFAR-10 experiment, with the solved score model on a frozen encoder."""
    cifar = sampled(data / "cifar10.zip", {"/train/": 2500, "/test/": 500}, out / "cifar10.zip")
    svhn = sampled(data / "digits.zip", {"svhn/test/": 500}, out / "svhn.zip")
    cifar100 = sampled(data / "ood.zip", {"cifar100/": 500}, out / "cifar100.zip")
    common = [f"data.path={cifar}", "data.image_size=112", "data.sites_per_domain=10"]
    shapes = {"0.1": ["data.alpha=0.1"], "0.5": [], "0.5-small": ["data.max_per_site=30"]}
    checks = {}
    for name, shape in shapes.items():
        run = Frozen(out / f"foogd-{name}", [*common, "data.partition=dirichlet", *shape])
        trained, seen = run.read(run.examples("train")), run.read(run.examples("test"))
        foreign = {"SVHN": run.read_files(svhn), "CIFAR-100": run.read_files(cifar100)}
        cases = {kind: (seen, each) for kind, each in foreign.items()}
        title = f"Dirichlet {name}, {len(trained.latents)} training images"
        found = detection(run.guard, title, cases | {"Membership": (trained, seen)})
        flags(run.guard, {"CIFAR-10": seen} | foreign)
        stated = run.summary["privacy"]["membership_auroc"]["ood_score"]
        print(f"The run's own membership AUROC: {stated:.3f}")
        pooled = found["Membership"][run.guard.detector]["auroc"]
        checks[f"{title}: membership AUROC is at most 0.62"] = max(stated, pooled) <= 0.62
        for kind, least in {} if "small" in name else LEAST_AUROC.items():
            own, softmax = (found[kind][score]["auroc"] for score in ("score_norm", "msp"))
            checks[f"{title}: {kind} reaches {least}, and beats softmax"] = least <= own > softmax
    return checks


def on_hospitals(out: Path, data: Path) -> Checks:
    """A new hospital should pass, other kinds of image should not, and `shift` tell which."""
    kinds = {n: sampled(data / f"{n}.zip", {"": 150}, out / f"{n}.zip") for n in OTHER_KINDS}
    checks = {}
    for name, holdout in ((name, each) for name, own in NEW_SITES.items() for each in own):
        overrides = [f"data.path={data / name}.zip", f"data.holdout={holdout}"]
        run = Frozen(out / f"{name}-{holdout}", overrides)
        seen, unseen = (run.read(run.examples("test", held_out=each)) for each in (False, True))
        foreign = {kind: run.read_files(path) for kind, path in kinds.items() if kind != name}
        stated = run.summary["privacy"]["membership_auroc"]["ood_score"]
        print(f"\n{name} without {holdout}. Membership AUROC: {stated:.3f}")
        flags(run.guard, {"training sites": seen, holdout: unseen} | foreign)
        if name == "skin_ham":
            passed, *caught = (
                run.guard(e).is_ood.float().mean() for e in (unseen, *foreign.values())
            )
            checks[f"at most 25% of {holdout} is flagged"] = passed <= 0.25
            checks[f"without {holdout}, 95% of each other kind is flagged"] = min(caught) >= 0.95
    return checks


def on_dropout(out: Path, data: Path) -> Checks:
    """Compare two short FedAvg runs that differ in nothing else."""
    subjects, short = {}, [*digits_protocol(data), "recipe=fedavg", "rounds=8"]
    for name, methods in {"plain": "[]", "mc_dropout": "[mc_dropout]"}.items():
        train(out / name, [*short, f"methods={methods}"])
        subjects[name] = Subject(out / name, data / "digits.zip")
    show_calibration(subjects)
    subject = subjects["mc_dropout"]
    foreign = read_foreign(subject.predictor, data / "ood.zip", print)
    inside, outside = subject.guard(subject.seen[0]), subject.guard(foreign)
    right = inside.probabilities.argmax(dim=1) == subject.seen[1]
    rows = [
        [name, f"{auroc(own[right], own[~right]):.3f}", f"{auroc(own, other):.3f}"]
        for name, (own, other) in {
            "epistemic": (inside.epistemic, outside.epistemic),
            "1 - confidence": (-each.probabilities.amax(dim=1) for each in (inside, outside)),
        }.items()
    ]
    show("mc_dropout: AUROC", ["Score", "Finding errors", "Finding foreign images"], rows)
    return {}


def finished(given: Path | None, folder: Path, overrides: list[str]) -> Path:
    if given is None:
        train(folder, overrides)
    return given or folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/trust"))
    parser.add_argument("--digits", type=Path, help="A finished run on digits.zip, with a holdout.")
    parser.add_argument("--cifar", type=Path, help="A finished run on cifar10.zip.")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    data, out, checks = options.data.absolute(), options.out.absolute(), {}
    if "digits" in options.only:
        scratch = ["recipe=scratch", *digits_protocol(data)]
        checks |= on_digits(finished(options.digits, out / "digits", scratch), data)
    if "membership" in options.only:
        checks |= on_membership(out, data)
    if "cifar" in options.only:
        sites = ["data.sites_per_domain=4", "data.max_per_site=1000", "rounds=6"]
        overrides = ["recipe=scratch", f"data.path={data / 'cifar10.zip'}", *sites]
        checks |= on_cifar(finished(options.cifar, out / "cifar10", overrides), data)
    for name, part in {"dropout": on_dropout, "foogd": on_foogd, "hospitals": on_hospitals}.items():
        if name in options.only:
            checks |= part(out, data)
    print(
        "", *(f"{'met   ' if met else 'MISSED'} {name}" for name, met in checks.items()), sep="\n"
    )
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
