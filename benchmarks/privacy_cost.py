"""What DP costs in balanced accuracy at an unseen site, leaving each domain out in turn.

    python benchmarks/privacy_cost.py DATA [OVERRIDE ...] [--sets NAME ...] [--epsilons EPS ...]

It compares `private_head` with `dp_sgd` on the same frozen features. A private run's own metrics
are noised, so each model is scored again without noise. The noise is secret, and so differs from
one run to the next.
"""

import argparse
from itertools import product
from pathlib import Path
from statistics import mean

import torch
from sites import CAPS, capped

from client_app.encoding import feature_cache
from fedwild.data.cache import cache_root
from fedwild.data.sites import simulate
from fedwild.planning.compose import compose_config
from fedwild.runs.folder import RunFolder
from fedwild.runs.trained_model import TrainedModel
from fedwild.tasks.classes.reader import LABELLED_IMAGES
from fedwild.text import percent, table
from fedwild_cli.launch.simulation import run_in_process
from server_app.reporting import Reporter

SAME_FEATURES = ["model=pretrained", "model.neck=null", "model.pooling=token_and_patches"]
SAME_FEATURES += ["data.image_size=168", "data.sites_per_domain=1", "without=[dapperfl]"]
METHODS = {"private_head": ["recipe=private_head"], "dp_sgd": ["recipe=private", *SAME_FEATURES]}


def unseen_score(out: Path, overrides: list[str]) -> float:
    """Return a run's exact balanced accuracy on its held-out domain."""
    folder, cpu = RunFolder(out), torch.device("cpu")
    if not folder.summary_file.exists():
        run_in_process(compose_config(overrides), folder, Reporter(lambda event: None))
    trained, config = TrainedModel.load(folder), folder.config()
    *_, unseen = simulate(config.data, config.data_seed, LABELLED_IMAGES).sites
    test = unseen.examples("test", trained.classes)
    cache = feature_cache(config.model.frozen_encoder, trained.model_spec, cache_root(), cpu)
    weight, bias = trained.weights["head.weight"], trained.weights["head.bias"]
    said = (cache.features_of(test) @ weight.T + bias).argmax(dim=1).numpy()
    return mean(float((said[test.labels == each] == each).mean()) for each in set(test.labels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("overrides", nargs="*", help="added to every run")
    parser.add_argument("--sets", nargs="+", default=["pacs", "clothing", "skin_ham"])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--epsilons", nargs="+", type=float, default=[8.0, 1.0])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("runs/privacy_cost"))
    args, rows = parser.parse_args(), []
    for name, method, epsilon in product(args.sets, args.methods, args.epsilons):
        path = (args.data / f"{name}.zip").absolute()
        if name in CAPS:
            path = capped(path, CAPS[name], args.out.absolute() / path.name)
        common = [*METHODS[method], f"{method}.epsilon={epsilon}", f"data.path={path}"]
        by_seed = [
            mean(
                unseen_score(
                    args.out / name / f"{method}-{epsilon:g}-{seed}" / domain,
                    [*common, f"seed={seed}", f"data.holdout={domain}", *args.overrides],
                )
                for domain in LABELLED_IMAGES.list(path, cache_root()).domains
            )
            for seed in range(args.seeds)
        ]
        scores = mean(by_seed), min(by_seed), max(by_seed)
        rows.append([name, method, f"{epsilon:g}", *map(percent, scores)])
    print(*table(["Set", "Method", "Epsilon", "Unseen", "Worst seed", "Best seed"], rows), sep="\n")


if __name__ == "__main__":
    main()
