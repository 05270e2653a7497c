"""Group DRO where one site is small, and again beside a site whose labels are shuffled.

python benchmarks/unequal_sites.py DATA [OVERRIDE ...] [--seeds N] [--jobs N]
"""

import argparse
from pathlib import Path
from random import Random
from statistics import mean
from zipfile import ZipFile

from harness import accuracies, train_all

from fedwild.text import percent, table

SITES = {"mnist": 2000, "usps": 1800, "mnist_m": 200}
SHUFFLED, TEST_IMAGES = 1000, 1000
SHARED = [
    "recipe=scratch",
    "without=[mahalanobis,temperature,calibration]",
    "data.sites_per_domain=1",
    "data.calibration_share=0",
    "data.test_share=0",
    "sites.levels=[1]",
]
WEIGHTS = {
    "By size": ["group_dro.size_share=1"],
    "Equal": ["group_dro.step_size=0", "group_dro.size_share=0", "group_dro.holds_back=false"],
    "Group DRO": [],
}


def write_sites(digits: Path, copy: Path, with_shuffled: bool) -> Path:
    """Each site also has a tenth as many validation images."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    random = Random(0)
    with ZipFile(digits) as whole, ZipFile(copy, "w") as part:

        def drawn(domain: str, split: str) -> list[str]:
            names = [n for n in whole.namelist() if f"{domain}/{split}/" in n and ".png" in n]
            return Random(0).sample(sorted(names), len(names))

        def add(site: str, split: str, names: list[str]) -> None:
            for index, name in enumerate(names):
                label = name.split("/")[-2] if site in SITES else random.randrange(10)
                part.writestr(f"{site}/{split}/{label}/{index}.png", whole.read(name))

        pools = {site: (drawn(site, "train"), count) for site, count in SITES.items()}
        pools |= {"shuffled": (drawn("mnist", "train")[::-1], SHUFFLED)} if with_shuffled else {}
        for site, (names, count) in pools.items():
            add(site, "train", names[:count])
            add(site, "val", names[count:][: count // 10])
            add(site, "test", drawn(site, "test")[:TEST_IMAGES])
    return copy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("overrides", nargs="*", help="added to every run")
    parser.add_argument("--out", type=Path, default=Path("runs/unequal_sites"))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1)
    args, rows = parser.parse_args(), []
    for setting, with_shuffled in (("Three sites", False), ("With shuffled labels", True)):
        out = args.out.absolute() / ("shuffled" if with_shuffled else "clean")
        data = write_sites(args.data / "digits.zip", out / "digits.zip", with_shuffled)
        for name, own in WEIGHTS.items():
            own = [*SHARED, *own, f"data.path={data}", *args.overrides]
            runs = {out / f"{name} {seed}": [*own, f"seed={seed}"] for seed in range(args.seeds)}
            found = [accuracies(summary) for summary in train_all(runs, args.jobs).values()]
            rows.append([setting, name, *(percent(mean(e[site] for e in found)) for site in SITES)])
            print(*table(["Setting", "Weights", *SITES], rows), sep="\n", flush=True)


if __name__ == "__main__":
    main()
