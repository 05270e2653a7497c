"""recipe=scratch against FedAvg and against itself unpruned, on digits with SVHN unseen.

DATA holds digits.zip (mnist, mnist_m, usps, svhn) and ood.zip (fashion_mnist, cifar100).
Exits with 1 if a requirement is missed.
"""

import argparse
import json
import sys
import tempfile
import zipfile
from pathlib import Path
from statistics import mean, stdev

from harness import accuracies, digits_protocol, fedwild, train_all

from fedwild.text import table

VARIANTS = {
    "scratch": ["recipe=scratch"],
    "unpruned": ["recipe=scratch", "sites.levels=[1]"],
    "fedavg": ["recipe=fedavg"],
}
SEEN = ("mnist", "mnist_m", "usps")
OOD_SETS = ("fashion_mnist", "cifar100")


def detector_aurocs(runs: list[Path], data: Path) -> dict[str, dict[str, float]]:
    """Return each detector's mean AUROC on each foreign set, against the seen test images."""
    with tempfile.TemporaryDirectory() as scratch:
        digits, foreign = Path(scratch, "digits"), Path(scratch, "ood")
        with zipfile.ZipFile(data / "digits.zip") as archive:
            wanted = tuple(f"{domain}/test/" for domain in SEEN)
            archive.extractall(digits, [n for n in archive.namelist() if n.startswith(wanted)])
        with zipfile.ZipFile(data / "ood.zip") as archive:
            archive.extractall(foreign)
        results = {
            name: [
                json.loads(fedwild("evaluate", run, digits, "--ood", foreign / name, "--json"))
                for run in runs
            ]
            for name in OOD_SETS
        }
    return {
        detector: {n: mean(each["ood"][detector]["auroc"] for each in results[n]) for n in OOD_SETS}
        for detector in results[OOD_SETS[0]][0]["ood"]
    }


def spread(values: list[float]) -> str:
    """Return a mean and standard deviation in percent."""
    return f"{100 * mean(values):.1f}" + (f" ± {100 * stdev(values):.1f}" if values[1:] else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--out", type=Path, default=Path("runs/main_job"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()

    folders = {name: [args.out / f"{name}-{s}" for s in range(args.seeds)] for name in VARIANTS}
    runs = {
        folders[name][seed]: [*digits_protocol(args.data), *overrides, f"seed={seed}"]
        for seed in range(args.seeds)
        for name, overrides in VARIANTS.items()
    }
    summaries = train_all(runs, args.jobs)
    scores: dict[str, dict[str, list[float]]] = {}
    for name in VARIANTS:
        by_seed = [accuracies(summaries[folder]) for folder in folders[name]]
        scores[name] = {domain: [each[domain] for each in by_seed] for domain in ("svhn", *SEEN)}
        scores[name]["mean"] = [mean(each.values()) for each in by_seed]
    rows = [[name, *map(spread, each.values())] for name, each in scores.items()]
    print(*table(["Accuracy, %", "svhn (unseen)", *SEEN, "mean"], rows), "", sep="\n")

    aurocs = detector_aurocs(folders["scratch"], args.data)
    average = {detector: mean(each.values()) for detector, each in aurocs.items()}
    rows = [[d, *(f"{v:.3f}" for v in (*each.values(), average[d]))] for d, each in aurocs.items()]
    print(*table(["AUROC", *OOD_SETS, "mean"], rows), "", sep="\n")

    gain = mean(scores["scratch"]["svhn"]) - mean(scores["fedavg"]["svhn"])
    cost = mean(scores["unpruned"]["mean"]) - mean(scores["scratch"]["mean"])
    checks = {
        f"gain over FedAvg on SVHN, {100 * gain:.1f} points, is at least 8": gain >= 0.08,
        f"cost of pruning, {100 * cost:.1f} points, is at most 2": cost <= 0.02,
        "score-norm AUROC is at least 0.88": average["score_norm"] >= 0.88,
        "score-norm AUROC is above maximum softmax": average["score_norm"] > average["msp"],
    }
    for text, met in checks.items():
        print("met:   " if met else "MISSED:", text)
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
