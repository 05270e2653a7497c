"""Runs `fedwild run` for benchmarks, and keeps finished runs so that a benchmark can go on."""

import json
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

FEDWILD = str(Path(sys.executable).with_name("fedwild"))


def fedwild(*arguments: object) -> str:
    """Return what the command prints; on failure, end the benchmark with its message."""
    result = subprocess.run([FEDWILD, *map(str, arguments)], capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(result.stderr)
    return result.stdout


def train(folder: Path, overrides: Sequence[str]) -> dict[str, Any]:
    """Return a run's summary. A run that is already in the folder is finished, not repeated."""
    resume = ["--resume"] if (folder / "summary.json").exists() else []
    fedwild("run", "workers=1", *overrides, "--out", folder, *resume)
    print(f"finished {folder}", file=sys.stderr)
    return json.loads((folder / "summary.json").read_text())


def train_all(runs: dict[Path, list[str]], jobs: int) -> dict[Path, dict[str, Any]]:
    """Train several runs, `jobs` at a time, and return their summaries."""
    with ThreadPoolExecutor(jobs) as pool:
        return dict(zip(runs, pool.map(train, runs, runs.values()), strict=True))


def digits_protocol(data: Path) -> list[str]:
    """Return the overrides for six sites of 500 digits, at the default levels, with SVHN unseen."""
    return [
        f"data.path={data / 'digits.zip'}",
        "data.holdout=svhn",
        "data.sites_per_domain=2",
        "data.max_per_site=500",
    ]


def accuracies(summary: dict[str, Any]) -> dict[str, float]:
    """Return each domain's accuracy."""
    return {name: domain["metrics"]["accuracy"] for name, domain in summary["domains"].items()}
