"""FedWild beside its peers, on the same model, data, steps and two cores. Use a quiet machine.

python benchmarks/speed.py [--data DATA] [--quick] [--json] [--only GROUP...]

DATA is a folder that holds `pacs.zip`, and $FEDWILD_TEST_DATA by default. Without it, the groups
that need real images are left out. The group `rounds` needs `pip install pfl`. It exits with 1 if
a ratio is above its limit.
"""

import argparse
import io
import json
import os
import statistics
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import speed_runs as runs
from PIL import Image
from race import Runner, abreast, race
from speed_waits import Figures, Waits

from fedwild.planning.compose import compose_config
from fedwild.runs.folder import RunFolder
from fedwild.text import table
from fedwild_cli.launch.simulation import run_in_process
from server_app.reporting import Reporter

# Ours over theirs: the limit, and the aim.
BOUNDS = {
    "time_to_quality_vs_flower": (0.33, 0.1),
    "encode_vs_timm": (0.8, 0.5),
    "holdout_vs_run": (1.5, 1.1),
    "predict_vs_onnxruntime": (1.2, 1.0),
    "tenfold_time": (10.5, 9),
    "tenfold_memory": (1.5, 1.1),
    "round_vs_floor": (1.25, 1.05),
    "round_vs_flower": (0.85, 0.6),
    "round_vs_pfl": (1.0, 0.67),
    "round_vs_plain_flower": (0.85, 0.6),
    "round_vs_plain_pfl": (1.0, 0.67),
    "many_sites_vs_flower": (0.25, 0.1),
    "deployed_vs_flower": (0.5, 0.33),
    "default_vs_fedavg": (1.3, 0.9),
    "default_vs_fedavg_on_flower": (1.3, 0.9),
    "default_vs_fedavg_resnet10": (1.3, 0.9),
    "level5_bytes": (0.22, None),
    "level5_bytes_quantised": (None, 0.06),
    "site_time_1000_vs_100": (1.0, None),
    "run_mb_10000": (4000, None),
}
# Peers neither validate nor clip in a round.
PLAIN = (
    "engine=flower",
    "recipe=fedavg",
    "without=[mahalanobis,calibration]",
    "train.max_grad_norm=null",
)
UNSPLIT = ("data.val_share=0", "data.calibration_share=0", "data.test_share=0")
TINY = ("model=mlp", "model.width=0.1", "model.neck=null", "data.image_size=8", "train.epochs=1")
TINY_SITES = "sites.policy=open"


class Bench:
    """Each public method measures a group of figures."""

    def __init__(self, folder: Path, quick: bool) -> None:
        self._folder, self._quick = folder, quick

    def rounds(self) -> Figures:
        def peers(workload: Path) -> dict[str, Runner]:
            threaded = {} if self._quick else {"threaded_floor": runs.floor_runner(workload, 1)}
            return {
                "floor": runs.floor_runner(workload, processes=runs.CORES),
                "flower": runs.flower_runner(workload),
                "pfl": runs.pfl_runner(workload),
                **threaded,
            }

        return self._rounds_beside("round", peers)

    def plain(self) -> Figures:
        def peers(workload: Path) -> dict[str, Runner]:
            plain = runs.in_plain_layout(workload)
            return {"plain_flower": runs.flower_runner(plain), "plain_pfl": runs.pfl_runner(plain)}

        return self._rounds_beside("plain_round", peers)

    def many_sites(self) -> Figures:
        own = [*PLAIN, *TINY, TINY_SITES, *self._sites(1000, 4)]
        runners = {
            "fedwild": runs.fedwild_runner(self._folder / "many-fedwild", own),
            "flower": runs.flower_runner(runs.write_workload(self._folder / "many", own)),
        }
        if not self._quick:
            runners["100"] = runs.fedwild_runner(self._folder / "100", [*own, *self._sites(100, 4)])
        times = race(runners, turns=1 if self._quick else 5)
        figures = {"many_sites_vs_flower": _ratio(times, "fedwild", "flower")}
        figures["server_mb_1000"] = runs.server_memory(runners["fedwild"])
        if not self._quick:
            figures["server_mb_100"] = runs.server_memory(runners["100"])
            figures["site_time_1000_vs_100"] = _ratio(times, "fedwild", "100") / 10
        return figures | _seconds("many_sites", times)

    def sampled(self) -> Figures:
        own = [*PLAIN, *TINY, TINY_SITES, *self._sites(10_000, 2)]
        own += ["round.selection=random", "round.sites=100"]
        seconds, memory = runs.whole_run(self._folder / "sampled", [*own, "rounds=5"])
        return {"run_mb_10000": memory, "run_seconds_10000": seconds}

    def deployed(self) -> Figures:
        own = [*PLAIN, "model=resnet18", "train.epochs=1", "train.batch_size=16"]
        own += ["data.test_share=0", "data.calibration_share=0"]
        own += ["data.near_duplicates=false"]  # Its validation images mirror its training images.
        own += ["classes=[0,1,2,3,4,5,6,7,8,9]"]  # No site has the images to name one itself.
        workload = runs.write_workload(self._folder / "deployed", [*own, *self._sites(2, 16)])
        ours, theirs = runs.deployed_rounds(workload, own, rounds=1 if self._quick else 2)
        seconds = {"deployed_seconds_fedwild": ours, "deployed_seconds_flower": theirs}
        return {"deployed_vs_flower": ours / theirs, **seconds}

    def default(self) -> Figures:
        """The Stein penalty starts after round 5, and every fifth round ends with a refit."""
        alone = [*self._sites(5, 256, shares=()), "workers=1"]
        default, fedavg = abreast(*self._recipes("alone", alone).values(), rounds=5)
        figures = {"default_vs_fedavg": default / fedavg}
        figures |= {"recipe_seconds_default": default, "recipe_seconds_fedavg": fedavg}
        if not self._quick:
            times = race(
                self._recipes("flower", [*self._sites(10, 256, shares=()), "engine=flower"]),
                turns=10,
            )
            figures["default_vs_fedavg_on_flower"] = sum(times["default"]) / sum(times["fedavg"])
        return figures

    def larger(self) -> Figures:
        own = [*self._sites(5, 64, shares=()), "model=resnet10", "workers=1"]
        default, fedavg = abreast(*self._recipes("larger", own).values(), rounds=5)
        seconds = {"resnet_seconds_default": default, "resnet_seconds_fedavg": fedavg}
        return {"default_vs_fedavg_resnet10": default / fedavg, **seconds}

    def traffic(self) -> Figures:
        own = [*PLAIN, *self._sites(2, 10), "model=resnet10", "rounds=1", "data.image_size=8"]
        pruned = [*own, "methods=[dapperfl]", "dapperfl.prune_at=server", "sites.levels=[5]"]
        kinds = {"full": own, "pruned": pruned, "packed": [*pruned, "methods=[dapperfl,quantise]"]}
        sizes = {}
        for name, overrides in kinds.items():
            folder = RunFolder(self._folder / name)
            run_in_process(compose_config(overrides), folder, Reporter(lambda event: None))
            usage = folder.metrics()[0]["usage"]
            sizes[name] = usage["bytes_up"] + usage["bytes_down"]
        return {
            "level5_bytes": sizes["pruned"] / sizes["full"],
            "level5_bytes_quantised": sizes["packed"] / sizes["full"],
        }

    def _rounds_beside(self, group: str, peers: Callable[[Path], dict[str, Runner]]) -> Figures:
        own = [*PLAIN, *self._sites(10, 160), "model.norm=group", "train.epochs=1"]
        usual = [each for each in own if each != "engine=flower"]
        theirs = peers(runs.write_workload(self._folder / group, own))
        ours = {
            # The default engine starts its workers only after some seconds of work.
            "fedwild": runs.fedwild_runner(self._folder / f"{group}-fedwild", usual, warm=12),
            "on_flower": runs.fedwild_runner(self._folder / f"{group}-on-flower", own),
        }
        times = race(ours | theirs, *((5, 2) if self._quick else (12, 3)))
        ratios = {f"round_vs_{k}": _ratio(times, "fedwild", k) for k in theirs}
        ratios |= {f"round_on_flower_vs_{k}": _ratio(times, "on_flower", k) for k in theirs}
        return ratios | _seconds(group, times)

    def _recipes(self, name: str, own: list[str]) -> dict[str, Runner]:
        return {
            key: runs.fedwild_runner(self._folder / name / key, [*own, f"recipe={recipe}"], warm)
            for key, recipe, warm in (("default", "scratch", 5), ("fedavg", "fedavg", 1))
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
        # A hash would give the sites uneven numbers of images, and some none.
        return [f"data.path={file}", "data.split_rule=balanced", *shares, *shape]


def _ratio(times: dict[str, list[float]], ours: str, theirs: str) -> float:
    return statistics.median(a / b for a, b in zip(times[ours], times[theirs], strict=True))


def _seconds(group: str, times: dict[str, list[float]]) -> Figures:
    return {f"{group}_seconds_{name}": statistics.median(each) for name, each in times.items()}


OF_REAL_IMAGES = ("quality", "encoding", "holdout", "predicting")
OF_WAITS = (*OF_REAL_IMAGES, "tenfold")
QUICK_GROUPS = ("rounds", "many_sites", "deployed", "default", "traffic", *OF_WAITS)
GROUPS = (*QUICK_GROUPS, "plain", "larger", "sampled")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer rounds, and less scaling")
    parser.add_argument("--data", type=Path, default=os.environ.get("FEDWILD_TEST_DATA"))
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--only", nargs="+", choices=GROUPS)
    given = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: runs.CORES])
    figures: Figures = {}
    with tempfile.TemporaryDirectory(prefix="speed") as folder:
        os.environ["FEDWILD_CACHE"] = f"{folder}/cache"
        bench = Bench(Path(folder), given.quick)
        waits = Waits(Path(folder), given.data, given.quick)
        for group in given.only or (QUICK_GROUPS if given.quick else GROUPS):
            if group in OF_REAL_IMAGES and not given.data:
                print(f"'{group}' is left out, since it needs --data.", file=sys.stderr)
                continue
            started = time.monotonic()
            figures |= (found := getattr(waits if group in OF_WAITS else bench, group)())
            print(f"{time.monotonic() - started:.0f} s: {json.dumps(found)}", file=sys.stderr)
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
