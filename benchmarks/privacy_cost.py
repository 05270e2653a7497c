"""Accuracy of recipe=private against epsilon, on digits with SVHN unseen.

DATA holds digits.zip. "none" is the same recipe without DP, at the default training settings.
"""

import argparse
import json
from pathlib import Path
from statistics import mean

from harness import accuracies, digits_protocol, fedwild, train_all

from fedwild.config.sections import TrainOptions
from fedwild.planning.overrides import as_overrides
from fedwild.text import percent, table

USUAL = as_overrides({"train": TrainOptions().model_dump()})
VARIANTS = {str(epsilon): [f"dp_sgd.epsilon={epsilon}"] for epsilon in (1, 3, 8)} | {
    "none": ["without=[dp_sgd,dp_statistics]", *USUAL]
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("overrides", nargs="*", help="added to every run")
    parser.add_argument("--out", type=Path, default=Path("runs/privacy_cost"))
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()

    # A cap on a site's images would double the noise.
    common = ["recipe=private", *digits_protocol(args.data), "data.max_per_site=null"]
    common += args.overrides
    runs = {args.out / name: [*common, *overrides] for name, overrides in VARIANTS.items()}
    rows = []
    for folder in train_all(runs, args.jobs):
        # A private run's own metrics are noised, so the model is scored again without noise.
        scores = accuracies(
            json.loads(fedwild("evaluate", folder, args.data / "digits.zip", "--json"))
        )
        unseen = scores.pop("svhn")
        rows.append([folder.name, *map(percent, (*scores.values(), mean(scores.values()), unseen))])
    print(*table(["Epsilon", *scores, "mean of seen", "svhn (unseen)"], rows), sep="\n")


if __name__ == "__main__":
    main()
