"""How the time and memory of `inspect` and of loading grow with the number of images.

    python benchmarks/data_scale.py [COUNT...]

Each measurement runs in a new process. Memory is that process's peak resident size.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from fedwild.data.options import DataOptions
from fedwild.data.sites import simulate
from fedwild.data.survey import survey
from fedwild.tasks.classes.reader import LABELLED_IMAGES

DOMAINS, CLASSES, SIZE = 4, 10, 32
# A name, the job, and which cache it uses: a cache is empty the first time that it is named.
STEPS = (
    ("inspect, first", "inspect", "a"),
    ("inspect, again", "inspect", "a"),
    ("load, first", "load", "b"),
    ("load, again", "load", "b"),
)


def write_images(root: Path, count: int) -> None:
    """Write different PNGs into class folders."""
    rng = np.random.default_rng(0)
    for index in range(count):
        folder = root / f"domain{index % DOMAINS}" / f"class{index // DOMAINS % CLASSES}"
        folder.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(256, size=(SIZE, SIZE, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{index}.png", compress_level=1)


def measure(job: str, root: Path, cache: Path) -> tuple[float, float, float]:
    """Return the job's seconds on the clock and on the processor, and the peak memory in MB."""
    os.environ["FEDWILD_CACHE"] = str(cache)
    options = DataOptions(path=str(root), image_size=SIZE)
    clock, processor = time.perf_counter(), time.process_time()
    if job == "inspect":
        survey(root, options, LABELLED_IMAGES).to_json()
    else:
        simulate(options, seed=0, reader=LABELLED_IMAGES)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
    return time.perf_counter() - clock, time.process_time() - processor, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[10_000, 100_000])
    counts = parser.parse_args().counts
    print("| Images | Step | Seconds | CPU seconds | Peak MB |\n|--:|---|--:|--:|--:|")
    for count in counts:
        with tempfile.TemporaryDirectory() as scratch:
            write_images(root := Path(scratch, "data"), count)
            for name, job, cache in STEPS:
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    clock, processor, peak = pool.apply(measure, (job, root, Path(scratch, cache)))
                print(f"| {count:,} | {name} | {clock:.1f} | {processor:.1f} | {peak:.0f} |")


if __name__ == "__main__":
    main()
