"""What users wait for under the default plan, each beside its peer. `speed.py` runs these.

Every FedWild command starts with empty caches, and is timed from its start to its end.
"""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
import speed_runs as runs
import torch
from PIL import Image
from safetensors.torch import save_file
from sites import capped, unseen_score

from client_app.encoding import feature_cache
from fedwild.config.sections import CONVOLUTIONAL_ENCODER
from fedwild.data.scoring import scoring_sets
from fedwild.encoders import store
from fedwild.encoders.hub import fetch
from fedwild.machine import prepare_device, reuse_freed_memory
from fedwild.runs.folder import RunFolder
from fedwild.runs.trained_model import TrainedModel

Figures = dict[str, float]
IMAGES_OF_A_DOMAIN, BASELINE_ROUNDS = 250, 8


class Waits:
    """Each public method measures a group of figures. All but `tenfold` need `pacs`."""

    def __init__(self, folder: Path, data: Path | None, quick: bool) -> None:
        self._folder, self._data, self._quick = folder, data, quick

    def quality(self) -> Figures:
        folder, ours = self._default_run
        unseen, *domains = self._domains
        (workload := self._folder / "fine-tuning").mkdir()
        about = {"domains": [*map(str, domains)], "unseen": str(unseen), "cores": runs.CORES}
        about |= {"classes": len(folder.results()["classes"]), "rounds": BASELINE_ROUNDS}
        about |= {"weights": str(fetch(CONVOLUTIONAL_ENCODER, "model.safetensors"))}
        about |= {"size": folder.config().data.image_size, "curve": str(workload / "curve.json")}
        (workload / "workload.json").write_text(json.dumps(about))
        app, began = runs.flower_app(workload, "flower_fine_tuning"), time.time()
        log = _peer("stock_flower.py", app, len(domains), runs.CORES)
        if not (workload / "curve.json").exists():
            raise SystemExit(f"Flower did not finish its rounds:\n{log[-3000:]}")
        end, best = max(json.loads((workload / "curve.json").read_text()), key=lambda e: e[1])
        score = unseen_score(folder)
        return {
            "time_to_quality_vs_flower": ours / (end - began) if score >= best else math.inf,
            "quality_seconds_fedwild": ours,
            "quality_seconds_flower": end - began,
            "quality_score_fedwild": score,
            "quality_score_flower": best,
        }

    def encoding(self) -> Figures:
        """The two take turns by domains, so that a machine whose speed drifts is fair to both."""
        trained, cpu = TrainedModel.load(self._default_run[0]), prepare_device("cpu", 1)
        config, encoder = trained.config, trained.model_spec.backbone().loaded_encoder(cpu)
        save_file(encoder.network.state_dict(), weights := self._folder / "timm.safetensors")
        reuse_freed_memory()
        ours = theirs = images = 0.0
        stored = store.read(config.model.frozen_encoder)
        for domain in self._domains:
            theirs += float(
                _peer("timm_loop.py", domain, weights, config.data.image_size, runs.CORES)
            )
            with self._empty_cache() as cache:
                store.put(stored, cache)
                began = time.monotonic()
                [site] = scoring_sets(domain, config.data, config.task_options.reader())
                own = feature_cache(
                    config.model.frozen_encoder, trained.model_spec, cache, cpu, runs.CORES
                )
                images += len(own.features_of(site.examples("test", trained.classes)))
                ours += time.monotonic() - began
        rate = images * _matrix_flops(encoder.network) / ours
        return {
            "encode_vs_timm": ours / theirs,
            "encode_ms_fedwild": 1000 * ours / images,
            "encode_ms_timm": 1000 * theirs / images,
            "encode_share_of_peak": rate / _peak_flops(),
        }

    def holdout(self) -> Figures:
        with self._empty_cache():
            study = runs.whole_run(self._folder / "study", [f"data.path={self._pacs}"], "holdout")
        return {"holdout_vs_run": study[0] / self._default_run[1], "holdout_seconds": study[0]}

    def predicting(self) -> Figures:
        run, export = self._default_run[0].path, self._folder / "export"
        runs.timed([runs.FEDWILD, "export", run, "--out", export])
        loop = [runs.PEERS / "onnx_loop.py", export / "model.onnx", self._pacs, runs.CORES]
        theirs = runs.timed([sys.executable, *loop])[0]
        ours = runs.timed([runs.FEDWILD, "predict", run, self._pacs])[0]
        seconds = {"predict_seconds_fedwild": ours, "predict_seconds_onnxruntime": theirs}
        return {"predict_vs_onnxruntime": ours / theirs, **seconds}

    def tenfold(self) -> Figures:
        """The quick form has the encoder for weak devices, which hides less of all other work."""
        found = []
        for count in (2_000, 20_000):
            own = [f"data.path={self._generated(count)}", *["sites.levels=[5]"] * self._quick]
            with self._empty_cache():
                found.append(runs.whole_run(self._folder / f"run-{count}", own))
        (seconds, memory), (more_seconds, more_memory) = found
        return {
            "tenfold_time": more_seconds / seconds,
            "tenfold_memory": more_memory / memory,
            "tenfold_seconds_20000": more_seconds,
            "tenfold_mb_20000": more_memory,
        }

    @cached_property
    def _pacs(self) -> Path:
        part = capped(self._data / "pacs.zip", IMAGES_OF_A_DOMAIN, self._folder / "pacs.zip")
        shutil.unpack_archive(part, self._folder / "pacs")
        return self._folder / "pacs"

    @cached_property
    def _domains(self) -> list[Path]:
        return sorted(self._pacs.iterdir())

    @cached_property
    def _default_run(self) -> tuple[RunFolder, float]:
        """The run that leaves out the first domain, and its seconds."""
        own = [f"data.path={self._pacs}", f"data.holdout={self._domains[0].name}"]
        with self._empty_cache():
            seconds, _ = runs.whole_run(self._folder / "default", own)
        return RunFolder(self._folder / "default"), seconds

    @contextmanager
    def _empty_cache(self) -> Iterator[Path]:
        usual = os.environ["FEDWILD_CACHE"]
        with tempfile.TemporaryDirectory(dir=self._folder) as cache:
            os.environ["FEDWILD_CACHE"] = cache
            try:
                yield Path(cache)
            finally:
                os.environ["FEDWILD_CACHE"] = usual

    def _generated(self, count: int) -> Path:
        """Speed does not depend on what images show, so they are blurred noise, at four sites."""
        root, rng = self._folder / f"noise-{count}", np.random.default_rng(0)
        for index in range(count):
            (folder := root / f"site-{index % 4}" / f"class-{index % 5}").mkdir(0o700, True, True)
            noise = Image.fromarray(rng.integers(256, size=(12, 16, 3), dtype=np.uint8))
            noise.resize((320, 240), Image.Resampling.BICUBIC).save(folder / f"{index}.jpg")
        return root


def _peer(script: str, *arguments: object) -> str:
    command = [sys.executable, *map(str, [runs.PEERS / script, *arguments])]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def _matrix_flops(transformer: torch.nn.Module) -> float:
    """Return the operations of its blocks' matrix products for one image."""
    tokens, width = transformer.pos_embed.shape[1:]
    weights = sum(each.numel() for each in transformer.blocks.parameters() if each.ndim == 2)
    return 2 * tokens * weights + len(transformer.blocks) * 4 * tokens**2 * width


def _peak_flops(side: int = 2048) -> float:
    torch.set_num_threads(runs.CORES)
    matrix, best = torch.randn(side, side), math.inf
    for _ in range(20):
        began = time.perf_counter()
        matrix @ matrix
        best = min(best, time.perf_counter() - began)
    return 2 * side**3 / best
