"""FedWild beside its peers, on the same model, data, steps and two cores. Use a quiet machine.

python benchmarks/speed.py [--quick] [--json] [--only GROUP...]

It needs `pip install pfl`. It exits with 1 if a ratio is above its limit.
"""

import argparse
import io
import json
import os
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import speed_runs as runs
from harness import train
from PIL import Image

from fedwild.text import table

# Ours over theirs: the limit, and the aim.
BOUNDS = {
    "round_vs_floor": (1.25, 1.05),
    "round_vs_flower": (0.85, 0.6),
    "round_vs_pfl": (1.0, 0.67),
    "many_sites_vs_flower": (0.25, 0.1),
    "deployed_vs_flower": (0.5, 0.33),
    "default_vs_fedavg": (1.3, 0.9),
    "level5_bytes": (0.22, None),
    "level5_bytes_quantised": (None, 0.06),
    "site_time_1000_vs_100": (1.0, None),
}
# Peers neither validate nor clip in a round.
PLAIN = ("recipe=fedavg", "without=[mahalanobis,calibration]", "train.max_grad_norm=null")
UNSPLIT = ("data.val_share=0", "data.calibration_share=0", "data.test_share=0")
TINY = ("model=mlp", "model.width=0.1", "model.neck=null", "data.image_size=8", "train.epochs=1")
Figures = dict[str, float]


class Bench:
    """Each public method measures a group of figures."""

    def __init__(self, folder: Path, quick: bool) -> None:
        self._folder, self._quick = folder, quick

    def rounds(self) -> Figures:
        """Each simulator takes several turns, and its best counts: noise only ever adds time."""
        own = [*PLAIN, *self._sites(10, 160), "model.norm=group", "train.epochs=1", "rounds=9"]
        workload = runs.write_workload(self._folder / "rounds", own)
        turns = [
            {
                "fedwild": runs.fedwild_round(workload / f"run{turn}", own)[0],
                "floor": runs.floor_round(workload),
                "flower": runs.flower_round(workload),
                "pfl": runs.pfl_round(workload),
            }
            for turn in range(1 if self._quick else 3)
        ]
        seconds = {name: min(turn[name] for turn in turns) for name in turns[0]}
        ratios = {
            f"round_vs_{peer}": seconds["fedwild"] / seconds[peer] for peer in list(seconds)[1:]
        }
        return ratios | {f"round_seconds_{name}": each for name, each in seconds.items()}

    def many_sites(self) -> Figures:
        own = [*PLAIN, *TINY, *self._sites(1000, 4), f"rounds={2 if self._quick else 3}"]
        workload = runs.write_workload(self._folder / "many", own)
        ours, memory, _ = runs.fedwild_round(workload / "run", own)
        theirs = runs.flower_round(workload)
        figures = {"many_sites_vs_flower": ours / theirs, "many_sites_seconds_fedwild": ours}
        figures |= {"many_sites_seconds_flower": theirs, "server_mb_1000": memory}
        if self._quick:
            return figures
        fewer, memory, _ = runs.fedwild_round(
            workload / "100", [*own, *self._sites(100, 4), "rounds=6"]
        )
        sampled = [*own, *self._sites(10_000, 2), "round.selection=random", "round.sites=100"]
        seconds, _, everything = runs.fedwild_round(workload / "10000", sampled)
        figures |= {"site_time_1000_vs_100": ours / fewer / 10, "server_mb_100": memory}
        return figures | {"seconds_100_of_10000": seconds, "all_processes_mb_10000": everything}

    def deployed(self) -> Figures:
        own = [
            *PLAIN,
            "model=resnet18",
            "train.epochs=1",
            "train.batch_size=16",
            "data.test_share=0",
        ]
        own += ["data.calibration_share=0", f"rounds={2 if self._quick else 3}"]
        workload = runs.write_workload(self._folder / "deployed", [*own, *self._sites(2, 16)])
        ours, theirs = runs.deployed_rounds(workload, own)
        seconds = {"deployed_seconds_fedwild": ours, "deployed_seconds_flower": theirs}
        return {"deployed_vs_flower": ours / theirs, **seconds}

    def default(self) -> Figures:
        """The rounds that are timed have the Stein penalty, and their share of its refits."""
        own = [*self._sites(10, 256, shares=()), "rounds=11"]
        default = runs.fedwild_round(self._folder / "default", own, warm=6)[0]
        fedavg = runs.fedwild_round(self._folder / "fedavg", [*own, "recipe=fedavg", "rounds=6"])[0]
        return {"default_vs_fedavg": default / fedavg, "default_seconds": default}

    def traffic(self) -> Figures:
        own = [*PLAIN, *self._sites(2, 10), "model=resnet10", "rounds=1", "data.image_size=8"]
        pruned = [*own, "methods=[dapperfl]", "dapperfl.prune_at=server", "sites.levels=[5]"]
        kinds = {"full": own, "pruned": pruned, "packed": [*pruned, "methods=[dapperfl,quantise]"]}
        sizes = {}
        for name, overrides in kinds.items():
            train(self._folder / name, overrides)
            usage = json.loads((self._folder / name / "metrics.jsonl").read_text())["usage"]
            sizes[name] = usage["bytes_up"] + usage["bytes_down"]
        return {
            "level5_bytes": sizes["pruned"] / sizes["full"],
            "level5_bytes_quantised": sizes["packed"] / sizes["full"],
        }

    def _sites(self, count: int, images: int, shares: tuple[str, ...] = UNSPLIT) -> list[str]:
        """Speed does not depend on what images show, so they are noise."""
        # What is carved for validation, calibration and test comes on top.
        total = count * images * (1 if shares else 2)
        if not (file := self._folder / f"{total}.zip").exists():
            rng = np.random.default_rng(0)
            with zipfile.ZipFile(file, "w") as archive:
                for index in range(total):
                    pixels = rng.integers(256, size=(8, 8, 3), dtype=np.uint8)
                    Image.fromarray(pixels).save(content := io.BytesIO(), "BMP")
                    archive.writestr(f"{index % 10}/{index}.bmp", content.getvalue())
        shape = [f"data.sites_per_domain={count}", f"data.max_per_site={images}"]
        return [f"data.path={file}", *shares, *shape]


GROUPS = ("rounds", "many_sites", "deployed", "default", "traffic")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer rounds, and no scaling")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    given = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: runs.CORES])
    figures: Figures = {}
    with tempfile.TemporaryDirectory(prefix="speed") as folder:
        os.environ["FEDWILD_CACHE"] = f"{folder}/cache"
        bench = Bench(Path(folder), given.quick)
        for group in given.only:
            figures |= (found := getattr(bench, group)())
            print(json.dumps(found), file=sys.stderr)
    bounds = {name: BOUNDS.get(name, (None, None)) for name in figures}
    rows = [
        [name, f"{figures[name]:.3f}", *(str(b or "") for b in bounds[name])] for name in figures
    ]
    print(
        json.dumps(figures)
        if given.json
        else "\n".join(table(["", "Measured", "Limit", "Aim"], rows))
    )
    sys.exit(any(limit and figures[name] > limit for name, (limit, _) in bounds.items()))


if __name__ == "__main__":
    main()
