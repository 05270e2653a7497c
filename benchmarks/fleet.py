"""DapperFL where weak devices hold domains of their own, against a fleet's other choices.

    python benchmarks/fleet.py DATA [OVERRIDE ...] [--sets NAME ...] [--seeds N]

Every choice trains the ResNet-18 that the plan gives such a fleet, for the same rounds. The figure
is balanced accuracy, as a mean over the four domains. `--tuning` spares the test images.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from random import Random
from statistics import mean

import numpy as np
from evidence import balanced_accuracy, unpacked
from sites import finished

from fedwild.text import as_csv, percent, table

SETS = {"pacs": 300, "office_caltech10": 100}
"""The images that a domain trains on."""
SCORED = 100
FLEET = "sites.levels=[1,2,3,5,4]"
SHARED = [
    *("model=pretrained", "model.frozen=false", "model.encoder=timm/resnet18.a1_in1k"),
    *("data.image_size=112", "rounds=12", "train.epochs=1", "train.class_weights=equal"),
    *("train.optimizer=adamw", "train.lr=0.002", "train.encoder_lr_share=0.25"),
    *("train.batch_size=16", "data.test_share=0", "data.calibration_share=0", "data.val_share=0"),
    *("workers=1", "data.near_duplicates=false"),
]
UNUSED = "contours,random_conv,dp_descriptors,foogd,mahalanobis,temperature,calibration"
PLAIN = [f"without=[{UNUSED},dapperfl,group_dro]", "sites.levels=[1]"]
CHOICES = {
    "dapperfl": [FLEET, f"without=[{UNUSED}]"],
    "slices": [FLEET, f"without=[{UNUSED},group_dro]", "dapperfl.prune_at=server"],
    "strong": PLAIN,
    "smallest": [*PLAIN, "model.level=5"],
    "unpruned": PLAIN,
}


def write_fleet(images: list[Path], most: int, seed: int, file: Path, *, strong_only: bool) -> None:
    """The seed decides which domain has which device. The third has two, so that there are five."""
    domains = divided(images, most)
    order = [*domains][seed % 4 :] + [*domains][: seed % 4]
    rows = [
        [str(image), image.parent.name, f"{at}{domain}", str(number % 2 * (at == 2))]
        for at, domain in enumerate(order[: 1 if strong_only else 4])
        for number, image in enumerate(domains[domain][0])
    ]
    file.write_bytes(as_csv(["path", "label", "domain", "site"], rows))


def divided(images: list[Path], most: int) -> dict[str, tuple[list[Path], list[Path], list[Path]]]:
    """Return each domain's images to train on, to tune on and to test on."""
    domains, parts = defaultdict(list), {}
    for image in images:
        domains[image.parts[-3]].append(image)
    for name, own in domains.items():
        Random(0).shuffle(own)
        scored = min(SCORED, len(own) // 4)
        parts[name] = own[2 * scored :][:most], own[:scored], own[scored : 2 * scored]
    return parts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("overrides", nargs="*", help="added to every run")
    parser.add_argument("--sets", nargs="+", default=list(SETS))
    parser.add_argument("--choices", nargs="+", default=list(CHOICES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("runs/fleet"))
    args, rows = parser.parse_args(), []
    (out := args.out.absolute()).mkdir(parents=True, exist_ok=True)
    for name in args.sets:
        images, scores = unpacked(args.data, name, out), defaultdict(list)
        scored = [parts[1 if args.tuning else 2] for parts in divided(images, SETS[name]).values()]
        for seed in range(args.seeds):
            for choice in args.choices:
                folder = out / "runs" / " ".join([name, choice, str(seed), *args.overrides])
                file = out / f"{name} {choice} {seed}.csv"
                write_fleet(images, SETS[name], seed, file, strong_only=choice == "strong")
                own = [*SHARED, *CHOICES[choice], f"data.path={file}", f"seed={seed}"]
                run = finished(folder, [*own, *args.overrides]).path
                scores[choice].append(mean(balanced_accuracy(run, each) for each in scored))
                print(name, choice, seed, *args.overrides, percent(scores[choice][-1]), flush=True)
        cells = (f"{percent(mean(each))} ± {100 * np.std(each):.1f}" for each in scores.values())
        rows.append([name, *cells])
    print(*table(["Set", *args.choices], rows), sep="\n")


if __name__ == "__main__":
    main()
