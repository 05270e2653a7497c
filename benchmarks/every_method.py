"""Each training method added alone to FedAvg, with digit domains left out in turn."""

import argparse
from pathlib import Path

from fedwild.discovery import part_names
from fedwild.text import percent
from fedwild_cli.studies.holdout import run_holdout

SMALL = [
    "rounds=10",
    "data.sites_per_domain=2",
    "data.max_per_site=150",
    "data.image_size=20",
    "model.width=0.5",
    "train.batch_size=16",
    "data.val_share=0.025",
]
PLAIN = ["recipe=fedavg", "without=[mahalanobis,calibration]"]
# These leave the weights as they are, or have a benchmark of their own.
LEFT_OUT = {"calibration", "mahalanobis", "temperature", "drift", "dp_descriptors", "secure_sum"}
LEFT_OUT |= {"sliced_wasserstein", "dp_sgd", "dp_statistics", "deep_ensemble", "quantise"}
LEFT_OUT |= {"fedmtl", "one_by_one", "fixmatch", "semifl", "byol", "continual", "target", "lora"}
LEFT_OUT |= {"fedicon", "bn_adapt", "split", "mocosfl", "ifca", "fedrep", "fedbn", "finetune"}
LEFT_OUT |= {"closed_form", "private_head", "early_stopping", "target_scale"}
VARIANTS = {
    "fedavg": PLAIN,
    **{
        name: [*PLAIN, f"methods=[{name}]"]
        for name in part_names("fedwild.methods")
        if name not in LEFT_OUT
    },
    "scratch": ["recipe=scratch"],
}


def row(name: str, variant: dict, plain: dict) -> str:
    if variant["mean"] is None:
        return f"| `{name}` | failed |"
    gain = variant["difference"] or {"mean": 0, "wins": "–", "pairs": "–"}
    cells = [
        f"`{name}`",
        percent(variant["mean"]),
        percent(variant["worst"]),
        f"{100 * gain['mean']:+.1f}",
        f"{gain['wins']} of {gain['pairs']}",
        *(
            f"{variant['cost'][key] / plain['cost'][key]:.2f}"
            for key in ("cpu_seconds", "bytes_up")
        ),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("overrides", nargs="*", help="in place of the small protocol's")
    parser.add_argument("--out", type=Path, default=Path("runs/every_method"))
    parser.add_argument("--domains", nargs="+", help="default: all four")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()

    summary = run_holdout(
        args.out,
        [f"data.path={args.data / 'digits.zip'}", *SMALL, *args.overrides],
        VARIANTS,
        seeds=list(range(args.seeds)),
        domains=args.domains,
        jobs=args.jobs,
    )
    results = summary["variants"]
    print("| Method | Unseen | Worst | Gain | Folds won | CPU | Upload |\n|---|" + "--:|" * 6)
    for name in sorted(results, key=lambda name: -(results[name]["mean"] or 0)):
        print(row(name, results[name], results["fedavg"]))


if __name__ == "__main__":
    main()
